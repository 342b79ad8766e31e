//! What was last heard from each peer, and when.

use crate::message::{Activity, Header, Vitals};
use crate::types::limits::MAX_MEMBERS;
use crate::types::{Epoch, MemberId, MemberInfo, ProtocolLevel, ReleaseLine, Tick};

#[derive(Clone, Debug)]
pub(crate) struct Contact {
    pub id: MemberId,
    pub activity: Activity,
    pub line: ReleaseLine,
    pub max_level: ProtocolLevel,
    pub knows_marks: bool,
    pub vitals: Vitals,
    /// Its last answer to a hello, which proves both directions too.
    pub greeted: Tick,
    /// raft-rs's election priority, as of its last answer to a heartbeat.
    pub priority: i64,
    /// The plan that it was sealed for when it last said hello.
    pub sealed_for: Option<Epoch>,
    /// Its last envelope in this member's epoch.
    pub heard: Tick,
    /// Its last answer to this member as leader. Unlike `heard`, that proves both directions.
    pub answered: Tick,
    /// Its last answer to a heartbeat, if that was a bare member's with this one's settings.
    pub answered_bare: Tick,
    /// Since when it has been close enough to the leader to be promoted.
    pub caught_up: Tick,
    /// The last term for which this member held back its own campaign in that one's favour.
    pub favoured_for: u64,
    /// The last round of reads that it confirmed.
    pub read_round: u64,
    /// Where it says that it is.
    pub announced: Option<Box<MemberInfo>>,
    /// When it was last told that it is out of step.
    told: Tick,
    /// When it was last told to raise an alarm.
    alarmed: Tick,
}

impl Contact {
    /// When its last envelope came, admitted or not.
    pub fn last_sign(&self) -> Tick {
        self.heard.max(self.told).max(self.alarmed)
    }
}

#[derive(Debug, Default)]
pub(crate) struct Contacts(Vec<Contact>);

impl Contacts {
    #[inline]
    pub fn get(&self, id: MemberId) -> Option<&Contact> {
        self.0.iter().find(|contact| contact.id == id)
    }

    pub fn get_mut(&mut self, id: MemberId) -> Option<&mut Contact> {
        self.0.iter_mut().find(|contact| contact.id == id)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Contact> {
        self.0.iter()
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Contact> {
        self.0.iter_mut()
    }

    /// Notes an envelope from a member of this epoch.
    #[inline]
    pub fn hear(&mut self, header: &Header, now: Tick) {
        self.hear_without_vitals(header, now).vitals = header.vitals;
    }

    /// The same for one that may have been long on its way.
    #[inline]
    pub fn hear_without_vitals(&mut self, header: &Header, now: Tick) -> &mut Contact {
        let contact = self.entry(header);
        contact.heard = now;
        contact.activity = header.activity;
        contact.line = header.line;
        contact.max_level = header.max_level;
        contact.knows_marks = header.knows_marks;
        contact
    }

    /// Notes where a sender says that it is. False if that is no news.
    pub fn note_address(&mut self, header: &Header, sender: &MemberInfo) -> bool {
        let announced = &mut self.entry(header).announced;
        let is_news = sender.id == header.from && announced.as_deref() != Some(sender);
        if is_news {
            *announced = Some(Box::new(sender.clone()));
        }
        is_news
    }

    /// Allows one reply a tick to a sender whose envelopes are being dropped.
    pub fn may_tell(&mut self, header: &Header, now: Tick) -> bool {
        std::mem::replace(&mut self.entry(header).told, now) != now
    }

    /// The same for alarms, which other replies must not crowd out.
    pub fn may_alarm(&mut self, header: &Header, now: Tick) -> bool {
        std::mem::replace(&mut self.entry(header).alarmed, now) != now
    }

    #[inline]
    fn entry(&mut self, header: &Header) -> &mut Contact {
        let known = self.0.iter().position(|contact| contact.id == header.from);
        let position = known.unwrap_or_else(|| self.add(header));
        &mut self.0[position]
    }

    #[cold]
    fn add(&mut self, header: &Header) -> usize {
        if self.0.len() == 2 * MAX_MEMBERS {
            self.0.sort_by_key(|contact| std::cmp::Reverse(contact.heard));
            self.0.pop();
        }
        let Header { from: id, activity, line, max_level, knows_marks, .. } = *header;
        self.0.reserve_exact(1);
        self.0.push(Contact {
            id,
            activity,
            line,
            max_level,
            knows_marks,
            vitals: Vitals::default(),
            greeted: 0,
            priority: 0,
            sealed_for: None,
            heard: 0,
            answered: 0,
            answered_bare: 0,
            caught_up: 0,
            favoured_for: 0,
            read_round: 0,
            announced: None,
            told: 0,
            alarmed: 0,
        });
        self.0.len() - 1
    }
}
