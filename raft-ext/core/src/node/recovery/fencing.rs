//! Spreading the records of emergencies, and acting on one that arrives.

use std::sync::Arc;

use crate::emergency::{Bearing, DecisionRecord, EmergencyRecord, Participation};
use crate::message::{Header, Reach, Signal};
use crate::node::admission::histories::Alarms;
use crate::node::changes::notices;
use crate::node::event::{Event, Exclusion};
use crate::node::greetings;
use crate::node::parts::{Act, Parts, Wait};
use crate::node::recovery::Recovering;
use crate::node::storage::Storage;
use crate::registry::Role;
use crate::types::{Alarm, Epoch, MemberId, Refusal, Rule, StepError};

/// Answers a member of another epoch, so that whichever of the two is behind finds out.
#[cold]
pub(crate) fn tell_epoch(parts: &mut Parts<impl Storage>, header: &Header) {
    if !parts.may_tell(header) {
        return;
    }
    let signal = match parts.promises().head().filter(|head| head.epoch() != header.epoch) {
        Some(head) => answer_with(parts, head.clone()),
        None => greetings::hello(parts),
    };
    parts.send(header.from, signal);
}

/// The record of the newest emergency that this member took part in or was fenced by.
pub(crate) fn latest_record(parts: &Parts<impl Storage>) -> Option<EmergencyRecord> {
    Some(EmergencyRecord { record: parts.promises().head()?.clone() })
}

/// A record in answer to a message. Only such a one tells a fenced member to give up its log. It has
/// then reached the new epoch and been heard, so there is something to take that log's place.
fn answer_with(parts: &Parts<impl Storage>, record: Arc<DecisionRecord>) -> Signal {
    let live = record.epoch() == parts.epoch() && parts.raft.leader().is_some();
    Signal::Record { record, live }
}

/// A record that nobody has asked for. It fences, and no more.
fn news_of(record: Arc<DecisionRecord>) -> Signal {
    Signal::Record { record, live: false }
}

impl<S: Storage> Recovering<'_, S> {
    fn answer_with_record(&mut self, to: MemberId, record: Arc<DecisionRecord>) {
        self.parts.send(to, answer_with(self.parts, record));
    }

    pub(super) fn broadcast_record(&mut self, record: Arc<DecisionRecord>) {
        self.parts.broadcast(&news_of(record));
    }

    /// Ends the wait of a member that is sealed for `epoch`, with a record that settles it.
    pub(super) fn pass_on_past(&mut self, to: MemberId, epoch: Epoch) {
        let mut records =
            self.parts.promises().head().into_iter().chain(&self.parts.promises().rivals);
        if let Some(record) = records
            .find(|record| record.epoch() == epoch || record.plan().supersedes(epoch))
            .cloned()
        {
            self.answer_with_record(to, record);
        }
    }

    /// Acts on a record that was carried here by hand. That shows no link to the survivors, so a
    /// member that it fences keeps its log.
    pub fn accept_record(&mut self, carried: EmergencyRecord) -> Result<(), Refusal> {
        self.parts.may(Act::Listen)?;
        let EmergencyRecord { record } = carried;
        let bearing = self.bearing(&record)?;
        self.verify(&record, bearing)?;
        self.act_on_record(record, bearing);
        // The caller takes the next `Ready` to make this durable. An install may have to wait longer.
        let waits = self.state.entering.as_ref().is_some_and(|due| !due.has_write(self.parts));
        if bearing == Bearing::Install && waits { Err(Refusal::Busy) } else { Ok(()) }
    }

    fn bearing(&self, record: &DecisionRecord) -> Result<Bearing, Refusal> {
        if record.plan().cluster() != self.parts.local.cluster {
            return Err(Refusal::WrongCluster);
        }
        Ok(match self.parts.promises().bearing(record.plan(), self.parts.id()) {
            Bearing::Fence if self.has_disowned(record.epoch()) => Bearing::Rival,
            bearing => bearing,
        })
    }

    fn has_disowned(&self, epoch: Epoch) -> bool {
        self.parts.registry().disowned.contains(&epoch)
    }

    /// A plan that this member is sealed for was checked then, and its key may have gone since.
    fn verify(&self, record: &DecisionRecord, bearing: Bearing) -> Result<(), Refusal> {
        let changes_nothing = matches!(bearing, Bearing::Old | Bearing::Wait);
        if changes_nothing || self.parts.promises().seals.contains(&record.signed) {
            return Ok(());
        }
        record.signed.verify(self.parts.settings.operators())
    }

    fn act_on_record(&mut self, record: Arc<DecisionRecord>, bearing: Bearing) {
        match bearing {
            // A coordinator decides its own plan.
            Bearing::Install if record.plan().coordinator() == self.parts.id() => {}
            Bearing::Install => self.begin_entering(record),
            Bearing::Wait | Bearing::Old => {}
            Bearing::Forgotten => self.exclude(Exclusion::DiskLost),
            Bearing::Fence => self.fence(record),
            Bearing::Rival => self.meet_rival(record),
        }
    }

    /// Until the epoch that fenced it is known to work, the old log may be all that the cluster has.
    fn return_if_live(&mut self, header: &Header, epoch: Epoch, live: bool) {
        let fence = self.parts.promises().fence.clone().filter(|fence| fence.epoch() == epoch);
        let Some(fence) = fence else { return };
        if live {
            self.begin_entering(fence);
        } else if header.epoch == epoch && !self.is_peer(header.from) && self.parts.may_tell(header)
        {
            // It asks its peers all the time. But they may all be gone, and the sender be new.
            self.parts.send(header.from, greetings::hello(self.parts));
        }
    }

    fn is_peer(&self, id: MemberId) -> bool {
        self.parts.peers().iter().any(|peer| peer.id == id)
    }

    pub fn on_record(
        &mut self,
        header: &Header,
        record: Arc<DecisionRecord>,
        live: bool,
    ) -> Result<(), StepError> {
        let (epoch, bearing) = (record.epoch(), self.bearing(&record)?);
        if let Err(refusal) = self.verify(&record, bearing) {
            self.on_unverified(header, record, bearing);
            return Err(refusal.into());
        }
        self.act_on_record(record, bearing);
        self.return_if_live(header, epoch, live);
        // This side has no record to show for its history, so it says so instead.
        if self.has_disowned(epoch)
            && self.parts.promises().is_rival(epoch)
            && header.epoch == epoch
        {
            Alarms::tell(self.parts, header, Alarm::Disowned { member: self.parts.id() });
        }
        match bearing {
            // The sender may be a member that this side has never heard of.
            Bearing::Rival => {
                if let Some(head) = self.parts.promises().head().cloned() {
                    self.answer_with_record(header.from, head);
                }
            }
            Bearing::Old if self.parts.promises().is_rival(epoch) => self.remind_rival(header),
            // All the members that it knows of may be gone, and the sender be the only way back.
            Bearing::Old if header.epoch == self.parts.epoch() && epoch == self.parts.epoch() => {
                notices::ask_to_rejoin(self.parts, header)
            }
            Bearing::Old => self.correct(header, epoch),
            Bearing::Install | Bearing::Wait | Bearing::Forgotten | Bearing::Fence => {}
        }
        Ok(())
    }

    /// Acts on a record whose signature this member cannot check.
    ///
    /// Members do not lie, so the record is most likely true and the key is missing here. Going on
    /// would make two histories in silence. But only a signature can fence a member, so it stops
    /// in memory and leaves its disk as it is.
    fn on_unverified(&mut self, header: &Header, record: Arc<DecisionRecord>, bearing: Bearing) {
        if !Rule::UnverifiedRecord.holds() {
            return;
        }
        let epoch = record.epoch();
        let alarm = Alarm::CannotVerify { member: self.parts.id(), epoch };
        self.alarms.raise(self.parts, alarm);
        Alarms::tell(self.parts, header, alarm);
        // A member that was removed can raise the alarm, but not stop the cluster.
        let is_stranger = self.parts.registry().retired().contains(&header.from);
        // A rival of its fence may still end an epoch that it is sealed for, and would enter.
        let mut sealed_for = self.parts.promises().seals.iter().map(|seal| seal.plan().epoch());
        let ends_seal = sealed_for.any(|sealed_for| record.plan().supersedes(sealed_for));
        if is_stranger || bearing == Bearing::Rival && !ends_seal {
            // The other side may hold this side's key, and can then record the conflict.
            return tell_epoch(self.parts, header);
        }
        let is_news = self.parts.local.stop_unverified(&record);
        if is_news {
            self.leave_epoch();
            self.abort_sealing(Refusal::CannotVerify { epoch });
        }
        // Only news from the epoch itself is passed on again. Otherwise neighbours would keep
        // stopping each other for ever, through every restart.
        if is_news || header.epoch == epoch && self.parts.may_tell(header) {
            self.broadcast_record(record);
        }
    }

    /// Peers are sent this side's record again and again, but the rival's side may have members that
    /// this one never heard of. One of those that lacks the key keeps its alarm only while it is reminded.
    fn remind_rival(&mut self, header: &Header) {
        if !self.is_peer(header.from) {
            tell_epoch(self.parts, header);
        }
    }

    /// Answers a record that is out of date with the one that followed it.
    fn correct(&mut self, header: &Header, old: Epoch) {
        if self.parts.promises().head().is_some_and(|head| head.epoch() != old)
            && self.parts.may_tell(header)
        {
            self.pass_on_past(header.from, old);
        }
    }

    /// Whether this member has nothing to lose: it has never held an entry.
    pub(super) fn is_newcomer(&self) -> bool {
        self.parts.raft.last_index() == 0
            && !self.parts.promises().is_returning()
            && self.parts.promises().lost.is_empty()
    }

    fn fence(&mut self, record: Arc<DecisionRecord>) {
        let (by, newcomer) = (record.epoch(), self.is_newcomer());
        self.abort_sealing(Refusal::PlanOutdated { epoch: by });
        self.parts.promise().add_fence(record.clone());
        self.leave_epoch();
        self.parts.emit(Event::PeersChanged);
        if newcomer {
            self.begin_entering(record);
        } else {
            self.parts.emit(Event::Fenced { by });
            self.broadcast_record(record);
            greetings::say_hello(self.parts);
        }
    }

    /// Takes no further part in an epoch that is over, and takes back what it was about to say there.
    fn leave_epoch(&mut self) {
        self.requests.withdraw(self.parts);
        self.parts.raft.outgoing().clear();
        self.parts.outbox.withdraw_signals(|signal| signal.reach() == Reach::ThisEpoch);
        self.requests.changes.abandon(self.parts);
    }

    fn meet_rival(&mut self, rival: Arc<DecisionRecord>) {
        self.abort_sealing(Refusal::Conflict);
        self.parts.promise().add_rival(rival.clone());
        self.parts.emit_all([Event::Conflict { rival: rival.epoch() }, Event::PeersChanged]);
        self.spread_conflict();
    }

    /// Everyone gets this side's record, and this side gets its rivals', so that all raise the alarm.
    fn spread_conflict(&mut self) {
        if let Some(head) = self.parts.promises().head().cloned() {
            self.broadcast_record(head);
        }
        let own_side = self.parts.contacts.iter().filter(|contact| contact.heard != 0);
        for id in own_side.map(|contact| contact.id).collect::<Vec<_>>() {
            // A member that has yet to apply the disowning would take that record for a fence.
            let rivals = self
                .parts
                .promises()
                .rivals
                .iter()
                .filter(|rival| !self.has_disowned(rival.epoch()));
            for rival in rivals.cloned().collect::<Vec<_>>() {
                self.parts.send(id, news_of(rival));
            }
        }
    }

    pub(super) fn tick_records(&mut self) {
        if !self.parts.clock.is_every(Wait::Timeout) {
            return;
        }
        if !self.parts.promises().rivals.is_empty() {
            self.spread_conflict();
        } else if self.parts.is_established() && self.parts.may(Act::Replicate).is_ok() {
            self.tell_fenced_members();
        }
    }

    /// A fenced member that is up but cut off finds out as soon as a link returns.
    fn tell_fenced_members(&mut self) {
        let Some(record) = self.parts.promises().record.clone() else { return };
        let registry = self.parts.registry().clone();
        for id in registry
            .members()
            .iter()
            .filter(|member| member.role == Role::Fenced)
            .map(|member| member.info.id)
        {
            if !self.parts.liveness().hears(id) {
                self.parts.send(id, news_of(record.clone()));
            }
        }
    }

    /// Clears what the local record no longer needs, now that the registry has moved on.
    pub fn review_promises(&mut self) {
        // The record may reach the disk before the rest of its write. So it rests only on a log that
        // is there already, and says itself how much of that is committed.
        let committed = self.parts.timeline.index();
        if !self.parts.is_established() || committed > self.parts.raft.persisted() {
            return;
        }
        // Any later source holds this epoch's entry, and with it all that earlier plans decided.
        let (epoch, promises) = (self.parts.epoch(), self.parts.promises());
        let is_settled = |part: &Participation| part.epoch.number() <= epoch.number();
        let has_rejoined = promises.returning.is_some()
            && promises.fence.is_none()
            && self.parts.registry().has_rejoined(self.parts.id());
        if !has_rejoined && !promises.took_part.iter().any(is_settled) {
            return;
        }
        if has_rejoined && promises.is_returning() {
            self.parts.emit(Event::Rejoined { epoch });
        }
        let promises = self.parts.promise();
        promises.took_part.retain(|part| !is_settled(part));
        (promises.passage, promises.committed) = (None, committed);
        if has_rejoined {
            promises.returning = None;
            self.state.rejoin_refusal = None;
        }
    }
}
