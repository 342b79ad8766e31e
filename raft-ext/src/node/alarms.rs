//! Noticing a peer with another history, and making sure that both sides say so.

use std::sync::Arc;

use raft::eraftpb::{Message, MessageType};

use super::Node;
use crate::emergency::Record;
use crate::emergency::promises::Bearing;
use crate::envelope::{Header, Signal, Standing};
use crate::mutants::Rule;
use crate::{
    Alarm, Checkpoint, Epoch, Event, MemberId, ProtocolLevel, Refusal, StepError, Storage,
};

/// Election time-outs for which an alarm outlasts its last sign.
const MEMORY: u64 = 10;
/// Election time-outs that a leader which was given up has to act on the record.
const GRACE: u64 = 2;

impl<S: Storage> Node<S> {
    /// Refuses a sender whose history is not this member's. Between epochs only the founders are
    /// compared: there the histories are meant to differ, and the records settle which is kept.
    #[inline]
    pub(super) fn check_lineage(&mut self, header: &Header) -> Result<(), StepError> {
        if header.lineage == self.registry().lineage() && self.trouble.is_none() {
            return Ok(());
        }
        self.compare_lineage(header)
    }

    #[cold]
    fn compare_lineage(&mut self, header: &Header) -> Result<(), StepError> {
        let (registry, theirs) = (self.registry(), &header.lineage);
        if registry.has_other_founders(theirs) {
            return Err(self.dispute(header, |member| Alarm::OtherFounders { member }));
        }
        let is_shunned = self.trouble.as_ref().is_some_and(|own| own.alarms.shuns(header.sender()));
        if header.epoch == self.epoch()
            && (is_shunned || registry.has_other_history(self.ledger.index(), theirs))
        {
            return Err(self.dispute(header, |member| Alarm::OtherHistory { member }));
        }
        self.leadership.is_founded |= theirs.term != 0;
        Ok(())
    }

    /// Refuses a leader that contradicts a committed entry. This finds a leader that has committed
    /// nothing yet, or whose envelopes name no history. raft-rs would acknowledge it unread.
    #[inline]
    pub(super) fn check_against_committed(
        &mut self,
        header: &Header,
        message: &Message,
    ) -> Result<(), StepError> {
        let (registry, applied) = (self.registry(), self.ledger.index());
        let differs = |index, term| {
            index <= applied
                && term != 0
                && registry.founded
                && registry.term_at(index).is_some_and(|own| own != term)
        };
        let mut committed = message.entries.iter().take_while(|entry| entry.index <= applied);
        let is_append = message.msg_type == MessageType::MsgAppend;
        let index = if is_append { message.index } else { message.commit };
        if differs(index, message.log_term)
            || committed.any(|entry| differs(entry.index, entry.term))
        {
            self.shun(header)?;
        }
        Ok(())
    }

    /// Refuses a snapshot that would replace committed entries with others.
    pub(super) fn check_replacement(
        &mut self,
        header: &Header,
        with: &Checkpoint,
    ) -> Result<(), StepError> {
        let (own, theirs, applied) = (self.registry(), with.registry(), self.ledger.index());
        let covers = own.founded && theirs.founded && with.index() >= applied;
        let differs = || {
            theirs.term_at(applied).is_some_and(|term| term != own.term())
                || theirs.has_other_history(with.index(), &own.lineage())
        };
        if covers && differs() { self.shun(header) } else { Ok(()) }
    }

    /// Refuses a second leader of this member's term, whatever its envelopes say of its history.
    #[inline]
    pub(super) fn check_sole_leader(
        &mut self,
        header: &Header,
        term: u64,
    ) -> Result<(), StepError> {
        if term == self.term() && self.leader().is_some_and(|leader| leader != header.from) {
            self.shun(header)?;
        }
        Ok(())
    }

    /// Stops listening to a sender that has shown, in one message, that its history is another.
    pub(super) fn shun(&mut self, header: &Header) -> Result<(), StepError> {
        if !Rule::SameHistory.holds() {
            return Ok(());
        }
        self.trouble().alarms.shun(header.sender());
        Err(self.dispute(header, |member| Alarm::OtherHistory { member }))
    }

    /// Raises an alarm about the sender, and has the sender raise the same about this member.
    fn dispute(&mut self, header: &Header, about: fn(MemberId) -> Alarm) -> StepError {
        self.raise(about(header.from));
        self.tell_alarm(header, about(self.id()));
        StepError::OtherHistory(about(header.from))
    }

    pub(super) fn tell_alarm(&mut self, to: &Header, alarm: Alarm) {
        if to.max_level > ProtocolLevel::ONE && self.contacts.may_alarm(to, self.clock.now) {
            self.send(to.from, Signal::Alarm { alarm });
        }
    }

    pub(super) fn on_alarm(&mut self, from: MemberId, alarm: Alarm) -> Result<(), StepError> {
        if alarm.member() != from {
            return Err(StepError::Invalid("its alarm names another member"));
        }
        self.raise(alarm);
        Ok(())
    }

    fn raise(&mut self, alarm: Alarm) {
        self.raise_after(alarm, 0);
    }

    fn raise_after(&mut self, alarm: Alarm, grace: u64) {
        let now = self.clock.now;
        if self.trouble().alarms.sight(alarm, now, grace) {
            self.emit(Event::Alarm(alarm));
        }
    }

    /// A leader of an epoch that is over is sent the record for each of its messages. If it goes
    /// on, it does not get them, or is on level 1 without the key and cannot say so.
    pub(super) fn watch_superseded(&mut self, header: &Header) {
        let is_over = self.local.head().is_some_and(|head| head.plan().supersedes(header.epoch));
        if is_over && header.standing == Standing::Committing && header.epoch != self.epoch() {
            let alarm = Alarm::StillCommits { member: header.from };
            self.raise_after(alarm, GRACE * self.election_ticks());
        }
    }

    /// Acts on a record whose signature this member cannot check.
    ///
    /// Members do not lie, so the record is most likely true and the key is missing here. Going on
    /// would make two histories in silence. But only a signature can fence a member, so it stops
    /// in memory and leaves its disk as it is.
    pub(super) fn on_unverified(&mut self, header: &Header, record: Arc<Record>, bearing: Bearing) {
        if !Rule::UnverifiedRecord.holds() {
            return;
        }
        let alarm = Alarm::CannotVerify { member: self.id(), epoch: record.epoch() };
        self.raise(alarm);
        self.tell_alarm(header, alarm);
        if bearing == Bearing::Rival {
            // The other side may hold this side's key, and can then record the conflict.
            return self.tell_epoch(header);
        }
        let is_news = self.unverified().is_none();
        if is_news {
            self.trouble().unverified = Some(record.epoch());
            self.leave_epoch();
            self.abort_sealing(Refusal::CannotVerify { epoch: record.epoch() });
        }
        // Only news from the epoch itself is passed on again. Otherwise neighbours would keep
        // stopping each other for ever, through every restart.
        if is_news
            || header.epoch == record.epoch() && self.contacts.may_tell(header, self.clock.now)
        {
            self.broadcast(&Signal::Record { record, live: false });
        }
    }

    /// The epoch that claims to have left this member out, on a signature that it cannot check.
    #[inline]
    pub(super) fn unverified(&self) -> Option<Epoch> {
        self.trouble.as_ref()?.unverified
    }

    pub(super) fn tick_alarms(&mut self) {
        if let Some(epoch) = self.unverified() {
            self.raise(Alarm::CannotVerify { member: self.id(), epoch });
        }
        let cutoff = self.clock.now.saturating_sub(MEMORY * self.election_ticks());
        self.trouble().alarms.expire(cutoff);
    }

    pub(super) fn alarms(&self) -> impl Iterator<Item = Alarm> {
        self.trouble.iter().flat_map(|trouble| trouble.alarms.raised())
    }
}
