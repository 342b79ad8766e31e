//! What was last heard from each peer, and when.

use raft::eraftpb::Message;
use smallvec::SmallVec;

use crate::message::envelope::may_be_old;
use crate::message::{Activity, Header, Vitals};
use crate::types::limits::MAX_MEMBERS;
use crate::types::{DiskId, Epoch, MemberId, MemberInfo, ProtocolLevel, ReleaseLine, Tick};

/// Anyone can send, so the number of peers that a member keeps anything about is bounded.
const MAX_CONTACTS: usize = 2 * MAX_MEMBERS;

/// A peer's own word. [`Contacts`] lends it only to be read.
#[derive(Clone, Debug)]
pub(crate) struct Contact {
    pub id: MemberId,
    pub activity: Activity,
    pub line: ReleaseLine,
    pub max_level: ProtocolLevel,
    pub knows_marks: bool,
    pub vitals: Vitals,
    /// raft-rs's election priority, as of its last answer to a heartbeat.
    pub priority: i64,
    /// The plan that it was sealed for when it last said hello.
    pub sealed_for: Option<Epoch>,
    /// Where it says that it is.
    pub announced: Option<Box<MemberInfo>>,
    /// Its last envelope in this member's epoch.
    pub heard: Tick,
    /// Its last answer to this member as leader, and to a hello. These prove both directions.
    pub answered: Tick,
    pub greeted: Tick,
    /// When it was last told that it is out of step, and to raise an alarm.
    told: Tick,
    alarmed: Tick,
    starts: Starts,
    /// The disk and the line that the present registry is known to admit it with.
    admitted: Option<(DiskId, ReleaseLine)>,
}

/// How often a peer has started while this member's commit index stood still. Only the low halves
/// of the peer's nonce and of that index are kept, since no safety rule rests on the count.
#[derive(Clone, Copy, Debug, Default)]
struct Starts {
    nonce: u32,
    commit: u32,
    count: u8,
    last: Tick,
}

impl Contact {
    /// How many of its runs have begun since this member's commit index reached `commit`.
    pub fn starts_at(&self, commit: u64) -> u8 {
        if self.starts.commit == commit as u32 { self.starts.count } else { 0 }
    }

    /// When it was first heard in its present run.
    pub fn started(&self) -> Tick {
        self.starts.last
    }

    /// When its last envelope came, admitted or not.
    pub fn last_sign(&self) -> Tick {
        self.heard.max(self.told).max(self.alarmed)
    }
}

#[derive(Debug, Default)]
pub(crate) struct Contacts {
    /// Those of a group of three lie in the node itself, since every tick reads them.
    contacts: SmallVec<[Contact; 2]>,
    /// The members that the answers to open probes name, some of which this log may lack.
    probed: Box<[MemberInfo]>,
}

impl Contacts {
    #[inline]
    pub fn get(&self, id: MemberId) -> Option<&Contact> {
        self.contacts.iter().find(|contact| contact.id == id)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Contact> {
        self.contacts.iter()
    }

    pub fn probed(&self) -> &[MemberInfo] {
        &self.probed
    }

    pub fn set_probed(&mut self, members: Box<[MemberInfo]>) {
        self.probed = members;
    }

    /// Notes a signal from a member of this epoch.
    pub fn hear(&mut self, header: &Header, now: Tick) {
        self.note(header, now).vitals = header.vitals;
    }

    /// Notes one of raft-rs's messages, which may be an answer to this member in its present term.
    #[inline]
    pub fn hear_raft(&mut self, header: &Header, message: &Message, is_answer: bool, now: Tick) {
        let contact = self.note(header, now);
        if !may_be_old(message) {
            contact.vitals = header.vitals;
        }
        if is_answer {
            contact.answered = now;
        }
    }

    #[inline]
    pub fn note_priority(&mut self, id: MemberId, priority: i64) {
        self.update(id, |contact| contact.priority = priority);
    }

    pub fn note_seal(&mut self, id: MemberId, sealed_for: Option<Epoch>) {
        self.update(id, |contact| contact.sealed_for = sealed_for);
    }

    /// Notes the nonce of a hello, which each run draws afresh.
    pub fn note_run(&mut self, id: MemberId, nonce: u64, commit: u64, now: Tick) {
        self.update(id, |contact| {
            if nonce != 0 && nonce as u32 != contact.starts.nonce {
                let count = contact.starts_at(commit).saturating_add(1);
                contact.starts =
                    Starts { nonce: nonce as u32, commit: commit as u32, count, last: now };
            }
        });
    }

    pub fn note_greeting(&mut self, id: MemberId, now: Tick) {
        self.update(id, |contact| contact.greeted = now);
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
    pub(super) fn was_admitted(&self, header: &Header) -> bool {
        self.get(header.from).is_some_and(|peer| peer.admitted == Some((header.disk, header.line)))
    }

    pub(super) fn note_admitted(&mut self, header: &Header) {
        self.update(header.from, |contact| contact.admitted = Some((header.disk, header.line)));
    }

    pub(super) fn forget_admissions(&mut self) {
        self.contacts.iter_mut().for_each(|contact| contact.admitted = None);
    }

    /// Forgets what was heard in an epoch that this member has left.
    pub fn forget(&mut self) {
        self.contacts = SmallVec::new();
    }

    #[inline]
    fn note(&mut self, header: &Header, now: Tick) -> &mut Contact {
        let contact = self.entry(header);
        contact.heard = now;
        contact.activity = header.activity;
        contact.line = header.line;
        contact.max_level = header.max_level;
        contact.knows_marks = header.knows_marks;
        contact
    }

    #[inline]
    fn update(&mut self, id: MemberId, change: impl FnOnce(&mut Contact)) {
        if let Some(contact) = self.contacts.iter_mut().find(|contact| contact.id == id) {
            change(contact);
        }
    }

    #[inline]
    fn entry(&mut self, header: &Header) -> &mut Contact {
        let known = self.contacts.iter().position(|contact| contact.id == header.from);
        let position = known.unwrap_or_else(|| self.add(header));
        &mut self.contacts[position]
    }

    #[cold]
    fn add(&mut self, header: &Header) -> usize {
        if self.contacts.len() == MAX_CONTACTS {
            self.contacts.sort_by_key(|contact| std::cmp::Reverse(contact.heard));
            self.contacts.pop();
        }
        let Header { from: id, activity, line, max_level, knows_marks, .. } = *header;
        self.contacts.reserve_exact(1);
        self.contacts.push(Contact {
            id,
            activity,
            line,
            max_level,
            knows_marks,
            vitals: Vitals::default(),
            priority: 0,
            sealed_for: None,
            announced: None,
            heard: 0,
            answered: 0,
            greeted: 0,
            told: 0,
            alarmed: 0,
            starts: Starts::default(),
            admitted: None,
        });
        self.contacts.len() - 1
    }
}

/// What one concern remembers of each peer.
#[derive(Debug, Default)]
pub(crate) struct PerPeer<T>(Vec<(MemberId, T)>);

impl<T: Copy + Default> PerPeer<T> {
    #[inline]
    pub fn get(&self, id: MemberId) -> T {
        self.0.iter().find(|(known, _)| *known == id).map_or_else(T::default, |(_, value)| *value)
    }

    /// Returns the value before.
    pub fn set(&mut self, id: MemberId, value: T) -> T {
        if let Some((_, old)) = self.0.iter_mut().find(|(known, _)| *known == id) {
            return std::mem::replace(old, value);
        }
        self.0.drain(..(self.0.len() + 1).saturating_sub(MAX_CONTACTS));
        self.0.push((id, value));
        T::default()
    }
}
