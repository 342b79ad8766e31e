//! Spreading the records of emergencies, and acting on one that arrives.

use std::sync::Arc;

use super::Node;
use crate::emergency::Record;
use crate::emergency::promises::Bearing;
use crate::envelope::{Header, Signal};
use crate::{
    Alarm, EmergencyRecord, Epoch, Event, Exclusion, MemberId, Refusal, Role, StepError, Storage,
};

impl<S: Storage> Node<S> {
    /// Answers a member of another epoch, so that whichever of the two is behind finds out.
    #[cold]
    pub(super) fn tell_epoch(&mut self, header: &Header) {
        if !self.contacts.may_tell(header, self.clock.now) {
            return;
        }
        match self.local.head().filter(|head| head.epoch() != header.epoch).cloned() {
            Some(head) => self.send_record(header.from, head),
            None => self.send(header.from, self.hello()),
        }
    }

    pub(super) fn record_signal(&self, record: Arc<Record>) -> Signal {
        Signal::Record { live: self.is_live(&record), record }
    }

    fn is_live(&self, record: &Record) -> bool {
        record.epoch() == self.epoch() && self.leader().is_some()
    }

    fn send_record(&mut self, to: MemberId, record: Arc<Record>) {
        self.send(to, self.record_signal(record));
    }

    /// Ends the wait of a member that is sealed for `epoch`, with a record that settles it.
    pub(super) fn pass_on_past(&mut self, to: MemberId, epoch: Epoch) {
        let mut records = self.local.head().into_iter().chain(&self.local.rivals);
        if let Some(record) = records
            .find(|record| record.epoch() == epoch || record.plan().supersedes(epoch))
            .cloned()
        {
            self.send_record(to, record);
        }
    }

    /// The record of the newest emergency that this member took part in or was fenced by.
    pub fn latest_record(&self) -> Option<EmergencyRecord> {
        let record = self.local.head()?.clone();
        Some(EmergencyRecord { live: self.is_live(&record), record })
    }

    /// Acts on a record that was carried here by hand, as it would on one from a peer.
    pub fn accept_record(&mut self, carried: EmergencyRecord) -> Result<(), Refusal> {
        if self.is_frozen() {
            self.halt()?;
        }
        let EmergencyRecord { record, live } = carried;
        let bearing = self.bearing(&record)?;
        self.verify(&record, bearing)?;
        self.act_on_record(record, bearing, live);
        Ok(())
    }

    fn bearing(&self, record: &Record) -> Result<Bearing, Refusal> {
        if record.plan().cluster() != self.local.cluster {
            return Err(Refusal::WrongCluster);
        }
        Ok(match self.local.bearing(record.plan(), self.id()) {
            Bearing::Fence if self.has_disowned(record.epoch()) => Bearing::Rival,
            bearing => bearing,
        })
    }

    fn has_disowned(&self, epoch: Epoch) -> bool {
        self.registry().disowned.contains(&epoch)
    }

    /// A plan that this member is sealed for was checked then, and its key may have gone since.
    fn verify(&self, record: &Record, bearing: Bearing) -> Result<(), Refusal> {
        let changes_nothing = matches!(bearing, Bearing::Old | Bearing::Wait);
        if changes_nothing || self.local.seals.contains(&record.signed) {
            return Ok(());
        }
        record.signed.verify(&self.settings.operators)
    }

    /// Whether it knows of another history that is taking writes, and that no plan has settled.
    pub(super) fn is_in_conflict(&self) -> bool {
        !self.local.rivals.is_empty()
            || self.alarms().any(|alarm| matches!(alarm, Alarm::Disowned { .. }))
    }

    fn act_on_record(&mut self, record: Arc<Record>, bearing: Bearing, live: bool) {
        let epoch = record.epoch();
        match bearing {
            // A coordinator decides its own plan.
            Bearing::Install if record.plan().coordinator() == self.id() => {}
            Bearing::Install => self.begin_entering(record),
            Bearing::Wait | Bearing::Old => {}
            Bearing::Forgotten => self.exclude(Exclusion::DiskLost),
            Bearing::Fence => self.fence(record),
            Bearing::Rival => self.meet_rival(record),
        }
        // Until the new epoch is known to work, the old log may yet be all that the cluster has.
        if let Some(fence) = self.local.fence.clone().filter(|fence| live && fence.epoch() == epoch)
        {
            self.begin_entering(fence);
        }
    }

    pub(super) fn on_record(
        &mut self,
        header: &Header,
        record: Arc<Record>,
        live: bool,
    ) -> Result<(), StepError> {
        let (epoch, bearing) = (record.epoch(), self.bearing(&record)?);
        if let Err(refusal) = self.verify(&record, bearing) {
            // A member that was removed can raise the alarm, but not stop the cluster.
            let is_stranger = self.registry().retired().contains(&header.from);
            self.on_unverified(header, record, if is_stranger { Bearing::Rival } else { bearing });
            return Err(refusal.into());
        }
        self.act_on_record(record, bearing, live);
        // This side has no record to show for its history, so it says so instead.
        if self.has_disowned(epoch) && self.local.is_rival(epoch) && header.epoch == epoch {
            self.tell_alarm(header, Alarm::Disowned { member: self.id() });
        }
        match bearing {
            // The sender may be a member that this side has never heard of.
            Bearing::Rival => {
                if let Some(head) = self.local.head().cloned() {
                    self.send_record(header.from, head);
                }
            }
            Bearing::Old if self.local.is_rival(epoch) => {}
            // All the members that it knows of may be gone, and the sender be the only way back.
            Bearing::Old if header.epoch == self.epoch() && epoch == self.epoch() => {
                self.ask_to_rejoin(header)
            }
            Bearing::Old => self.correct(header, epoch),
            Bearing::Install | Bearing::Wait | Bearing::Forgotten | Bearing::Fence => {}
        }
        Ok(())
    }

    /// Answers a record that is out of date with the one that followed it.
    fn correct(&mut self, header: &Header, old: Epoch) {
        if self.local.head().is_some_and(|head| head.epoch() != old)
            && self.contacts.may_tell(header, self.clock.now)
        {
            self.pass_on_past(header.from, old);
        }
    }

    /// Whether this member has nothing to lose: it has never held an entry.
    pub(super) fn is_newcomer(&self) -> bool {
        self.raw.raft.raft_log.last_index() == 0
            && !self.local.is_returning()
            && self.local.lost.is_empty()
    }

    fn fence(&mut self, record: Arc<Record>) {
        let (by, newcomer) = (record.epoch(), self.is_newcomer());
        self.abort_sealing(Refusal::PlanOutdated { epoch: by });
        self.promise().add_fence(record.clone());
        self.leave_epoch();
        self.emit(Event::PeersChanged);
        if newcomer {
            self.begin_entering(record);
        } else {
            self.emit(Event::Fenced { by });
            self.broadcast(&self.record_signal(record));
            self.say_hello();
        }
    }

    /// Takes no further part in an epoch that is over, and takes back what it was about to say there.
    pub(super) fn leave_epoch(&mut self) {
        self.withdraw();
        self.raw.raft.msgs.clear();
        self.outbox().signals.retain(|(_, signal)| signal.crosses_epochs());
        self.abandon_changes();
    }

    fn meet_rival(&mut self, rival: Arc<Record>) {
        self.abort_sealing(Refusal::Conflict);
        self.promise().add_rival(rival.clone());
        self.emit_all([Event::Conflict { rival: rival.epoch() }, Event::PeersChanged]);
        self.spread_conflict();
    }

    /// Everyone gets this side's record, and this side gets its rivals', so that all raise the alarm.
    fn spread_conflict(&mut self) {
        if let Some(head) = self.local.head().cloned() {
            self.broadcast(&self.record_signal(head));
        }
        let own_side = self.contacts.iter().filter(|contact| contact.heard != 0);
        for id in own_side.map(|contact| contact.id).collect::<Vec<_>>() {
            // A member that has yet to apply the disowning would take that record for a fence.
            let rivals = self.local.rivals.iter().filter(|rival| !self.has_disowned(rival.epoch()));
            for rival in rivals.cloned().collect::<Vec<_>>() {
                self.send_record(id, rival);
            }
        }
    }

    pub(super) fn tick_records(&mut self) {
        if !self.is_every(self.election_ticks()) {
            return;
        }
        if !self.local.rivals.is_empty() {
            self.spread_conflict();
        } else if self.is_established() && self.halt().is_ok() {
            self.tell_fenced_members();
        }
    }

    /// A fenced member that is up but cut off finds out as soon as a link returns.
    pub(super) fn tell_fenced_members(&mut self) {
        let Some(record) = self.local.record.clone() else { return };
        let registry = self.registry().clone();
        for id in registry
            .members()
            .iter()
            .filter(|member| member.role == Role::Fenced)
            .map(|member| member.info.id)
        {
            if self.contacts.get(id).is_none_or(|contact| !self.is_fresh(contact.heard)) {
                self.send_record(id, record.clone());
            }
        }
    }

    /// Clears what the local record no longer needs, now that the registry has moved on.
    pub(super) fn review_promises(&mut self) {
        if !self.is_established() {
            return;
        }
        // Any later source holds this epoch's entry, and with it all that earlier plans decided.
        let epoch = self.epoch();
        if self.local.took_part.iter().any(|part| part.epoch.number() <= epoch.number()) {
            self.promise().took_part.retain(|part| part.epoch.number() > epoch.number());
        }
        if self.local.returning.is_some()
            && self.local.fence.is_none()
            && self.registry().has_rejoined(self.id())
        {
            if self.local.is_returning() {
                self.emit(Event::Rejoined { epoch });
            }
            (self.promise().returning, self.trouble().rejoin_refusal) = (None, None);
        }
    }
}
