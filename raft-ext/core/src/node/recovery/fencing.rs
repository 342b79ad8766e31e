//! Spreading the records of emergencies, and acting on one that arrives.

use std::sync::Arc;

use crate::emergency::{Bearing, DecisionRecord, EmergencyRecord};
use crate::message::{Header, Reach, Signal};
use crate::node::admission::histories::Alarms;
use crate::node::changes::notices;
use crate::node::event::{Event, Exclusion};
use crate::node::recovery::Recovering;
use crate::node::replica::Replica;
use crate::node::storage::Storage;
use crate::registry::Role;
use crate::types::{Alarm, Epoch, MemberId, Refusal, Rule, StepError};

/// Answers a member of another epoch, so that whichever of the two is behind finds out.
#[cold]
pub(crate) fn tell_epoch(replica: &mut Replica<impl Storage>, header: &Header) {
    if !replica.may_tell(header) {
        return;
    }
    let signal = match replica.promises().head().filter(|head| head.epoch() != header.epoch) {
        Some(head) => answer_with(replica, head.clone()),
        None => replica.hello(),
    };
    replica.send(header.from, signal);
}

/// The record of the newest emergency that this member took part in or was fenced by.
pub(crate) fn latest_record(replica: &Replica<impl Storage>) -> Option<EmergencyRecord> {
    Some(EmergencyRecord { record: replica.promises().head()?.clone() })
}

/// A record in answer to a message. Only such a one tells a fenced member to give up its log. It has
/// then reached the new epoch and been heard, so there is something to take that log's place.
fn answer_with(replica: &Replica<impl Storage>, record: Arc<DecisionRecord>) -> Signal {
    let live = record.epoch() == replica.epoch() && replica.leader().is_some();
    Signal::Record { record, live }
}

/// A record that nobody has asked for. It fences, and no more.
fn news_of(record: Arc<DecisionRecord>) -> Signal {
    Signal::Record { record, live: false }
}

impl<S: Storage> Recovering<'_, S> {
    fn answer_with_record(&mut self, to: MemberId, record: Arc<DecisionRecord>) {
        self.replica.send(to, answer_with(self.replica, record));
    }

    pub(super) fn broadcast_record(&mut self, record: Arc<DecisionRecord>) {
        self.replica.broadcast(&news_of(record));
    }

    /// Ends the wait of a member that is sealed for `epoch`, with a record that settles it.
    pub(super) fn pass_on_past(&mut self, to: MemberId, epoch: Epoch) {
        let mut records =
            self.replica.promises().head().into_iter().chain(&self.replica.promises().rivals);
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
        if self.replica.is_frozen() {
            self.replica.check_active()?;
        }
        let EmergencyRecord { record } = carried;
        let bearing = self.bearing(&record)?;
        self.verify(&record, bearing)?;
        self.act_on_record(record, bearing);
        Ok(())
    }

    fn bearing(&self, record: &DecisionRecord) -> Result<Bearing, Refusal> {
        if record.plan().cluster() != self.replica.local.cluster {
            return Err(Refusal::WrongCluster);
        }
        Ok(match self.replica.promises().bearing(record.plan(), self.replica.id()) {
            Bearing::Fence if self.has_disowned(record.epoch()) => Bearing::Rival,
            bearing => bearing,
        })
    }

    fn has_disowned(&self, epoch: Epoch) -> bool {
        self.replica.registry().disowned.contains(&epoch)
    }

    /// A plan that this member is sealed for was checked then, and its key may have gone since.
    fn verify(&self, record: &DecisionRecord, bearing: Bearing) -> Result<(), Refusal> {
        let changes_nothing = matches!(bearing, Bearing::Old | Bearing::Wait);
        if changes_nothing || self.replica.promises().seals.contains(&record.signed) {
            return Ok(());
        }
        record.signed.verify(&self.replica.settings.operators)
    }

    fn act_on_record(&mut self, record: Arc<DecisionRecord>, bearing: Bearing) {
        match bearing {
            // A coordinator decides its own plan.
            Bearing::Install if record.plan().coordinator() == self.replica.id() => {}
            Bearing::Install => self.begin_entering(record),
            Bearing::Wait | Bearing::Old => {}
            Bearing::Forgotten => self.exclude(Exclusion::DiskLost),
            Bearing::Fence => self.fence(record),
            Bearing::Rival => self.meet_rival(record),
        }
    }

    /// Until the epoch that fenced it is known to work, the old log may be all that the cluster has.
    fn return_if_live(&mut self, header: &Header, epoch: Epoch, live: bool) {
        let fence = self.replica.promises().fence.clone().filter(|fence| fence.epoch() == epoch);
        let Some(fence) = fence else { return };
        if live {
            self.begin_entering(fence);
        } else if header.epoch == epoch
            && !self.is_peer(header.from)
            && self.replica.may_tell(header)
        {
            // It asks its peers all the time. But they may all be gone, and the sender be new.
            self.replica.send(header.from, self.replica.hello());
        }
    }

    fn is_peer(&self, id: MemberId) -> bool {
        self.replica.peers().iter().any(|peer| peer.id == id)
    }

    pub fn on_record(
        &mut self,
        header: &Header,
        record: Arc<DecisionRecord>,
        live: bool,
    ) -> Result<(), StepError> {
        let (epoch, bearing) = (record.epoch(), self.bearing(&record)?);
        if let Err(refusal) = self.verify(&record, bearing) {
            // A member that was removed can raise the alarm, but not stop the cluster.
            let is_stranger = self.replica.registry().retired().contains(&header.from);
            self.on_unverified(header, record, if is_stranger { Bearing::Rival } else { bearing });
            return Err(refusal.into());
        }
        self.act_on_record(record, bearing);
        self.return_if_live(header, epoch, live);
        // This side has no record to show for its history, so it says so instead.
        if self.has_disowned(epoch)
            && self.replica.promises().is_rival(epoch)
            && header.epoch == epoch
        {
            Alarms::tell(self.replica, header, Alarm::Disowned { member: self.replica.id() });
        }
        match bearing {
            // The sender may be a member that this side has never heard of.
            Bearing::Rival => {
                if let Some(head) = self.replica.promises().head().cloned() {
                    self.answer_with_record(header.from, head);
                }
            }
            Bearing::Old if self.replica.promises().is_rival(epoch) => self.remind_rival(header),
            // All the members that it knows of may be gone, and the sender be the only way back.
            Bearing::Old
                if header.epoch == self.replica.epoch() && epoch == self.replica.epoch() =>
            {
                notices::ask_to_rejoin(self.replica, header)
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
        let alarm = Alarm::CannotVerify { member: self.replica.id(), epoch };
        self.alarms.raise(self.replica, alarm);
        Alarms::tell(self.replica, header, alarm);
        if bearing == Bearing::Rival {
            // The other side may hold this side's key, and can then record the conflict.
            return tell_epoch(self.replica, header);
        }
        let is_news = self.replica.unverified.is_none();
        if is_news {
            self.replica.unverified = Some(epoch);
            self.leave_epoch();
            self.abort_sealing(Refusal::CannotVerify { epoch });
        }
        // Only news from the epoch itself is passed on again. Otherwise neighbours would keep
        // stopping each other for ever, through every restart.
        if is_news || header.epoch == epoch && self.replica.may_tell(header) {
            self.broadcast_record(record);
        }
    }

    /// Peers are sent this side's record again and again, but the rival's side may have members that
    /// this one never heard of. One of those that lacks the key keeps its alarm only while it is reminded.
    fn remind_rival(&mut self, header: &Header) {
        if !self.is_peer(header.from) {
            tell_epoch(self.replica, header);
        }
    }

    /// Answers a record that is out of date with the one that followed it.
    fn correct(&mut self, header: &Header, old: Epoch) {
        if self.replica.promises().head().is_some_and(|head| head.epoch() != old)
            && self.replica.may_tell(header)
        {
            self.pass_on_past(header.from, old);
        }
    }

    /// Whether this member has nothing to lose: it has never held an entry.
    pub(super) fn is_newcomer(&self) -> bool {
        self.replica.raft.last_index() == 0
            && !self.replica.promises().is_returning()
            && self.replica.promises().lost.is_empty()
    }

    fn fence(&mut self, record: Arc<DecisionRecord>) {
        let (by, newcomer) = (record.epoch(), self.is_newcomer());
        self.abort_sealing(Refusal::PlanOutdated { epoch: by });
        self.replica.promise().add_fence(record.clone());
        self.leave_epoch();
        self.replica.emit(Event::PeersChanged);
        if newcomer {
            self.begin_entering(record);
        } else {
            self.replica.emit(Event::Fenced { by });
            self.broadcast_record(record);
            self.replica.say_hello();
        }
    }

    /// Takes no further part in an epoch that is over, and takes back what it was about to say there.
    fn leave_epoch(&mut self) {
        self.requests.withdraw(self.replica);
        self.replica.raft.outgoing().clear();
        self.replica.outbox().signals.retain(|(_, signal)| signal.reach() != Reach::ThisEpoch);
        self.requests.changes.abandon(self.replica);
    }

    fn meet_rival(&mut self, rival: Arc<DecisionRecord>) {
        self.abort_sealing(Refusal::Conflict);
        self.replica.promise().add_rival(rival.clone());
        self.replica.emit_all([Event::Conflict { rival: rival.epoch() }, Event::PeersChanged]);
        self.spread_conflict();
    }

    /// Everyone gets this side's record, and this side gets its rivals', so that all raise the alarm.
    fn spread_conflict(&mut self) {
        if let Some(head) = self.replica.promises().head().cloned() {
            self.broadcast_record(head);
        }
        let own_side = self.replica.contacts.iter().filter(|contact| contact.heard != 0);
        for id in own_side.map(|contact| contact.id).collect::<Vec<_>>() {
            // A member that has yet to apply the disowning would take that record for a fence.
            let rivals = self
                .replica
                .promises()
                .rivals
                .iter()
                .filter(|rival| !self.has_disowned(rival.epoch()));
            for rival in rivals.cloned().collect::<Vec<_>>() {
                self.replica.send(id, news_of(rival));
            }
        }
    }

    pub(super) fn tick_records(&mut self) {
        if !self.replica.is_every(self.replica.election_ticks()) {
            return;
        }
        if !self.replica.promises().rivals.is_empty() {
            self.spread_conflict();
        } else if self.replica.is_established() && self.replica.check_active().is_ok() {
            self.tell_fenced_members();
        }
    }

    /// A fenced member that is up but cut off finds out as soon as a link returns.
    fn tell_fenced_members(&mut self) {
        let Some(record) = self.replica.promises().record.clone() else { return };
        let registry = self.replica.registry().clone();
        for id in registry
            .members()
            .iter()
            .filter(|member| member.role == Role::Fenced)
            .map(|member| member.info.id)
        {
            if !self.replica.hears(id) {
                self.replica.send(id, news_of(record.clone()));
            }
        }
    }

    /// Clears what the local record no longer needs, now that the registry has moved on.
    pub fn review_promises(&mut self) {
        if !self.replica.is_established() {
            return;
        }
        // Any later source holds this epoch's entry, and with it all that earlier plans decided.
        let epoch = self.replica.epoch();
        if self
            .replica
            .promises()
            .took_part
            .iter()
            .any(|part| part.epoch.number() <= epoch.number())
        {
            self.replica.promise().took_part.retain(|part| part.epoch.number() > epoch.number());
        }
        if self.replica.promises().returning.is_some()
            && self.replica.promises().fence.is_none()
            && self.replica.registry().has_rejoined(self.replica.id())
        {
            if self.replica.promises().is_returning() {
                self.replica.emit(Event::Rejoined { epoch });
            }
            self.replica.promise().returning = None;
            self.state.rejoin_refusal = None;
        }
    }
}
