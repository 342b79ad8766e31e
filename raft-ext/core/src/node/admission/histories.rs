//! Noticing a peer with another history, and making sure that both sides say so.

use super::sightings::Sightings;
use crate::message::{Activity, Header, Signal};
use crate::node::event::Event;
use crate::node::parts::{Parts, Wait};
use crate::node::storage::Storage;
use crate::registry::Checkpoint;
use crate::types::{Alarm, MemberId, ProtocolLevel, Refusal, Rule, StepError, Tick};

/// The alarms that this member has raised, and the envelopes that it has turned away for their
/// epoch or their cluster.
#[derive(Default)]
pub(crate) struct Alarms {
    sightings: Option<Box<Sightings>>,
    /// When a member of another cluster was last reported.
    warned: Tick,
    fenced_messages: u64,
}

/// Checks on what a peer sends.
impl Alarms {
    /// Refuses a build of the first release, between which and this one no promise holds.
    #[inline]
    pub fn check_level(
        &mut self,
        parts: &mut Parts<impl Storage>,
        header: &Header,
    ) -> Result<(), StepError> {
        let (member, level) = (header.from, ProtocolLevel::TWO);
        if header.max_level >= level {
            return Ok(());
        }
        // It is alive all the same, so no emergency may give it up.
        if header.epoch == parts.epoch() {
            parts.contacts.hear(header, parts.clock.now());
        }
        self.raise(parts, Alarm::TooOld { member });
        Err(Refusal::LevelTooLow { member, level }.into())
    }

    /// Refuses a sender whose history is not this member's. Between epochs only the founders are
    /// compared: there the histories are meant to differ, and the records settle which is kept.
    #[inline]
    pub fn check_lineage(
        &mut self,
        parts: &mut Parts<impl Storage>,
        header: &Header,
    ) -> Result<(), StepError> {
        if header.lineage == parts.registry().lineage() && self.sightings.is_none() {
            return Ok(());
        }
        self.compare_lineage(parts, header)
    }

    #[cold]
    fn compare_lineage(
        &mut self,
        parts: &mut Parts<impl Storage>,
        header: &Header,
    ) -> Result<(), StepError> {
        let (registry, theirs) = (parts.registry(), &header.lineage);
        if registry.has_other_founders(theirs) {
            return Err(self.dispute(parts, header, |member| Alarm::OtherFounders { member }));
        }
        let is_shunned = self.sightings.as_ref().is_some_and(|seen| seen.shuns(header.sender()));
        if header.epoch == parts.epoch()
            && (is_shunned || registry.has_other_history(parts.timeline.index(), theirs))
        {
            return Err(self.dispute(parts, header, |member| Alarm::OtherHistory { member }));
        }
        if theirs.term != 0 {
            parts.leadership.note_founding();
        }
        Ok(())
    }

    /// Refuses a leader that contradicts a committed entry, with an index and term that it `names`.
    /// This finds one that has committed nothing yet. raft-rs would acknowledge it unread.
    #[inline]
    pub fn check_against_committed(
        &mut self,
        parts: &mut Parts<impl Storage>,
        header: &Header,
        names: impl IntoIterator<Item = (u64, u64)>,
    ) -> Result<(), StepError> {
        let (timeline, applied) = (&parts.timeline, parts.timeline.index());
        let differs =
            |(index, term)| term != 0 && timeline.term_at(index).is_some_and(|own| own != term);
        if names.into_iter().take_while(|(index, _)| *index <= applied).any(differs) {
            self.shun(parts, header)?;
        }
        Ok(())
    }

    /// Refuses a snapshot that would replace committed entries with others.
    pub fn check_replacement(
        &mut self,
        parts: &mut Parts<impl Storage>,
        header: &Header,
        with: &Checkpoint,
    ) -> Result<(), StepError> {
        let (own, applied) = (parts.registry(), parts.timeline.index());
        if with.registry().may_replace(with.index(), own, applied) {
            Ok(())
        } else {
            self.shun(parts, header)
        }
    }

    /// Refuses a second leader of this member's term, whatever its envelopes say of its history.
    #[inline]
    pub fn check_sole_leader(
        &mut self,
        parts: &mut Parts<impl Storage>,
        header: &Header,
        term: u64,
    ) -> Result<(), StepError> {
        if term == parts.raft.term()
            && parts.raft.leader().is_some_and(|leader| leader != header.from)
        {
            self.shun(parts, header)?;
        }
        Ok(())
    }

    /// Stops listening to a sender that has shown, in one message, that its history is another.
    #[cold]
    pub fn shun(
        &mut self,
        parts: &mut Parts<impl Storage>,
        header: &Header,
    ) -> Result<(), StepError> {
        if !Rule::SameHistory.holds() {
            return Ok(());
        }
        self.sightings.get_or_insert_default().shun(header.sender());
        Err(self.dispute(parts, header, |member| Alarm::OtherHistory { member }))
    }

    /// A leader of an epoch that is over is sent the record for each of its messages. If it goes
    /// on, it does not get them.
    pub fn on_other_epoch(&mut self, parts: &mut Parts<impl Storage>, header: &Header) {
        self.fenced_messages += 1;
        let is_over =
            parts.promises().head().is_some_and(|head| head.plan().supersedes(header.epoch));
        if is_over && header.activity == Activity::Committing && header.epoch != parts.epoch() {
            let grace = parts.clock.ticks(Wait::Fence);
            self.raise_after(parts, Alarm::StillCommits { member: header.from }, grace);
        }
    }

    pub fn on_other_cluster(&mut self, parts: &mut Parts<impl Storage>, header: &Header) {
        if !parts.clock.is_within(self.warned, Wait::Timeout) {
            self.warned = parts.clock.now();
            parts.emit(Event::ForeignCluster { from: header.from, cluster: header.cluster });
        }
    }
}

/// Raising alarms, here and on the other side.
impl Alarms {
    fn dispute(
        &mut self,
        parts: &mut Parts<impl Storage>,
        header: &Header,
        about: fn(MemberId) -> Alarm,
    ) -> StepError {
        self.raise(parts, about(header.from));
        Self::tell(parts, header, about(parts.id()));
        StepError::OtherHistory(about(header.from))
    }

    /// Has the sender of `to` raise an alarm.
    pub fn tell(parts: &mut Parts<impl Storage>, to: &Header, alarm: Alarm) {
        if parts.contacts.may_alarm(to, parts.clock.now()) {
            parts.send(to.from, Signal::Alarm { alarm });
        }
    }

    pub fn on_alarm(
        &mut self,
        parts: &mut Parts<impl Storage>,
        from: MemberId,
        alarm: Alarm,
    ) -> Result<(), StepError> {
        if alarm.member() != from {
            return Err(StepError::Invalid("its alarm names another member"));
        }
        self.raise(parts, alarm);
        Ok(())
    }

    pub fn raise(&mut self, parts: &mut Parts<impl Storage>, alarm: Alarm) {
        self.raise_after(parts, alarm, 0);
    }

    fn raise_after(&mut self, parts: &mut Parts<impl Storage>, alarm: Alarm, grace: u64) {
        if self.sightings.get_or_insert_default().sight(alarm, parts.clock.now(), grace) {
            parts.emit(Event::Alarm(alarm));
        }
    }

    #[inline]
    pub fn tick(&mut self, parts: &mut Parts<impl Storage>) {
        if let Some(epoch) = parts.local.unverified() {
            self.raise(parts, Alarm::CannotVerify { member: parts.id(), epoch });
        }
        if let Some(sightings) = &mut self.sightings {
            sightings.expire(parts.clock.before(Wait::Alarm));
        }
    }

    /// Whether it holds nothing against any peer.
    #[inline]
    pub fn shuns_nobody(&self) -> bool {
        self.sightings.as_ref().is_none_or(|seen| seen.shuns_nobody())
    }

    pub fn fenced_messages(&self) -> u64 {
        self.fenced_messages
    }

    pub fn raised(&self) -> impl Iterator<Item = Alarm> {
        self.sightings.iter().flat_map(|sightings| sightings.raised())
    }

    /// Forgets what this member held against others, which was about a history that it has left.
    pub fn clear(&mut self) {
        self.sightings = None;
    }
}
