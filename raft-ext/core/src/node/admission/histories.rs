//! Noticing a peer with another history, and making sure that both sides say so.

use raft::eraftpb::{Message, MessageType};

use super::sightings::Sightings;
use crate::message::{Activity, Header, Signal};
use crate::node::event::Event;
use crate::node::replica::Replica;
use crate::node::storage::Storage;
use crate::registry::Checkpoint;
use crate::types::{Alarm, MemberId, ProtocolLevel, Refusal, Rule, StepError, Tick};

/// Election time-outs for which an alarm outlasts its last sign.
const MEMORY: u64 = 10;
/// Election time-outs that a leader which was given up has to act on the record.
const GRACE: u64 = 2;

/// The alarms that this member has raised, and the envelopes that it has turned away for their
/// epoch or their cluster.
#[derive(Default)]
pub(crate) struct Alarms {
    sightings: Option<Box<Sightings>>,
    /// When a member of another cluster was last reported.
    warned: Tick,
    pub fenced_messages: u64,
}

/// Checks on what a peer sends.
impl Alarms {
    /// Refuses a build of the first release, between which and this one no promise holds.
    #[inline]
    pub fn check_level(
        &mut self,
        replica: &mut Replica<impl Storage>,
        header: &Header,
    ) -> Result<(), StepError> {
        let (member, level) = (header.from, ProtocolLevel::TWO);
        if header.max_level >= level {
            return Ok(());
        }
        // It is alive all the same, so no emergency may give it up.
        if header.epoch == replica.epoch() {
            replica.contacts.hear(header, replica.now);
        }
        self.raise(replica, Alarm::TooOld { member });
        Err(Refusal::LevelTooLow { member, level }.into())
    }

    /// Refuses a sender whose history is not this member's. Between epochs only the founders are
    /// compared: there the histories are meant to differ, and the records settle which is kept.
    #[inline]
    pub fn check_lineage(
        &mut self,
        replica: &mut Replica<impl Storage>,
        header: &Header,
    ) -> Result<(), StepError> {
        if header.lineage == replica.registry().lineage() && self.sightings.is_none() {
            return Ok(());
        }
        self.compare_lineage(replica, header)
    }

    #[cold]
    fn compare_lineage(
        &mut self,
        replica: &mut Replica<impl Storage>,
        header: &Header,
    ) -> Result<(), StepError> {
        let (registry, theirs) = (replica.registry(), &header.lineage);
        if registry.has_other_founders(theirs) {
            return Err(self.dispute(replica, header, |member| Alarm::OtherFounders { member }));
        }
        let is_shunned = self.sightings.as_ref().is_some_and(|seen| seen.shuns(header.sender()));
        if header.epoch == replica.epoch()
            && (is_shunned || registry.has_other_history(replica.timeline.index(), theirs))
        {
            return Err(self.dispute(replica, header, |member| Alarm::OtherHistory { member }));
        }
        replica.leadership.is_founded |= theirs.term != 0;
        Ok(())
    }

    /// Refuses a leader that contradicts a committed entry. This finds a leader that has committed
    /// nothing yet, or whose envelopes name no history. raft-rs would acknowledge it unread.
    #[inline]
    pub fn check_against_committed(
        &mut self,
        replica: &mut Replica<impl Storage>,
        header: &Header,
        message: &Message,
    ) -> Result<(), StepError> {
        let (registry, applied) = (replica.registry(), replica.timeline.index());
        let differs = |index, term| {
            index <= applied && term != 0 && registry.term_at(index).is_some_and(|own| own != term)
        };
        let mut committed = message.entries.iter().take_while(|entry| entry.index <= applied);
        let is_append = message.get_msg_type() == MessageType::MsgAppend;
        let index = if is_append { message.index } else { message.commit };
        if differs(index, message.log_term)
            || committed.any(|entry| differs(entry.index, entry.term))
        {
            self.shun(replica, header)?;
        }
        Ok(())
    }

    /// Refuses a snapshot that would replace committed entries with others.
    pub fn check_replacement(
        &mut self,
        replica: &mut Replica<impl Storage>,
        header: &Header,
        with: &Checkpoint,
    ) -> Result<(), StepError> {
        let (own, applied) = (replica.registry(), replica.timeline.index());
        if with.registry().may_replace(with.index(), own, applied) {
            Ok(())
        } else {
            self.shun(replica, header)
        }
    }

    /// Refuses a second leader of this member's term, whatever its envelopes say of its history.
    #[inline]
    pub fn check_sole_leader(
        &mut self,
        replica: &mut Replica<impl Storage>,
        header: &Header,
        term: u64,
    ) -> Result<(), StepError> {
        if term == replica.term() && replica.leader().is_some_and(|leader| leader != header.from) {
            self.shun(replica, header)?;
        }
        Ok(())
    }

    /// Stops listening to a sender that has shown, in one message, that its history is another.
    #[cold]
    pub fn shun(
        &mut self,
        replica: &mut Replica<impl Storage>,
        header: &Header,
    ) -> Result<(), StepError> {
        if !Rule::SameHistory.holds() {
            return Ok(());
        }
        self.sightings.get_or_insert_default().shun(header.sender());
        Err(self.dispute(replica, header, |member| Alarm::OtherHistory { member }))
    }

    /// A leader of an epoch that is over is sent the record for each of its messages. If it goes
    /// on, it does not get them.
    pub fn on_other_epoch(&mut self, replica: &mut Replica<impl Storage>, header: &Header) {
        self.fenced_messages += 1;
        let is_over =
            replica.promises().head().is_some_and(|head| head.plan().supersedes(header.epoch));
        if is_over && header.activity == Activity::Committing && header.epoch != replica.epoch() {
            let grace = GRACE * replica.election_ticks();
            self.raise_after(replica, Alarm::StillCommits { member: header.from }, grace);
        }
    }

    pub fn on_other_cluster(&mut self, replica: &mut Replica<impl Storage>, header: &Header) {
        if !replica.is_fresh(self.warned) {
            self.warned = replica.now;
            replica.emit(Event::ForeignCluster { from: header.from, cluster: header.cluster });
        }
    }
}

/// Raising alarms, here and on the other side.
impl Alarms {
    fn dispute(
        &mut self,
        replica: &mut Replica<impl Storage>,
        header: &Header,
        about: fn(MemberId) -> Alarm,
    ) -> StepError {
        self.raise(replica, about(header.from));
        Self::tell(replica, header, about(replica.id()));
        StepError::OtherHistory(about(header.from))
    }

    /// Has the sender of `to` raise an alarm.
    pub fn tell(replica: &mut Replica<impl Storage>, to: &Header, alarm: Alarm) {
        if replica.contacts.may_alarm(to, replica.now) {
            replica.send(to.from, Signal::Alarm { alarm });
        }
    }

    pub fn on_alarm(
        &mut self,
        replica: &mut Replica<impl Storage>,
        from: MemberId,
        alarm: Alarm,
    ) -> Result<(), StepError> {
        if alarm.member() != from {
            return Err(StepError::Invalid("its alarm names another member"));
        }
        self.raise(replica, alarm);
        Ok(())
    }

    pub fn raise(&mut self, replica: &mut Replica<impl Storage>, alarm: Alarm) {
        self.raise_after(replica, alarm, 0);
    }

    fn raise_after(&mut self, replica: &mut Replica<impl Storage>, alarm: Alarm, grace: u64) {
        if self.sightings.get_or_insert_default().sight(alarm, replica.now, grace) {
            replica.emit(Event::Alarm(alarm));
        }
    }

    #[inline]
    pub fn tick(&mut self, replica: &mut Replica<impl Storage>) {
        if let Some(epoch) = replica.unverified {
            self.raise(replica, Alarm::CannotVerify { member: replica.id(), epoch });
        }
        if let Some(sightings) = &mut self.sightings {
            sightings.expire(replica.now.saturating_sub(MEMORY * replica.election_ticks()));
        }
    }

    pub fn raised(&self) -> impl Iterator<Item = Alarm> {
        self.sightings.iter().flat_map(|sightings| sightings.raised())
    }

    /// Forgets what this member held against others, which was about a history that it has left.
    pub fn clear(&mut self) {
        self.sightings = None;
    }
}
