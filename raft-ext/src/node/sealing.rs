//! Sealing the survivors, and deciding or aborting the plan.

use super::Node;
use crate::emergency::Report;
use crate::emergency::coordinator::Sealing;
use crate::envelope::{Header, Signal, Standing};
use crate::limits::MAX_PENDING_CHANGES;
use crate::mutants::Rule;
use crate::{Epoch, Event, MemberId, Plan, Refusal, RequestId, SignedPlan, Storage};

/// Election time-outs that a coordinator waits for the survivors' reports.
const PATIENCE: u64 = 3;

impl<S: Storage> Node<S> {
    /// Applies a signed plan, on the member that made it. It ends with [`Event::EmergencyEnded`].
    pub fn apply_emergency(&mut self, signed: SignedPlan) -> Result<RequestId, Refusal> {
        signed.authorize(&self.settings.operators)?;
        if self.is_frozen() {
            self.halt()?;
        }
        let (plan, request) = (signed.plan().clone(), RequestId(self.nonces.draw()));
        if let Some(sealing) = self.sealing(plan.epoch()) {
            if sealing.waiting.len() == MAX_PENDING_CHANGES {
                return Err(Refusal::Busy);
            }
            sealing.waiting.push(request);
            return Ok(request);
        }
        if plan.coordinator() != self.id()
            && plan.cluster() == self.local.cluster
            && !self.local.is_past(plan.epoch())
        {
            return Err(Refusal::NotCoordinator { member: plan.coordinator() });
        }
        self.seal(signed.clone())?;
        let (now, patience) = (self.clock.now, PATIENCE * self.election_ticks());
        self.trouble().sealing = Some(Sealing::new(signed, request, now, patience));
        let own = self.report();
        self.on_report(plan.epoch(), own);
        self.ask_for_seals();
        Ok(request)
    }

    fn sealing(&mut self, epoch: Epoch) -> Option<&mut Sealing> {
        self.trouble.as_mut()?.sealing.as_mut().filter(|sealing| sealing.epoch() == epoch)
    }

    /// Promises this member's log, as it stands, to an authorized plan.
    fn seal(&mut self, signed: SignedPlan) -> Result<(), Refusal> {
        let epoch = signed.plan().epoch();
        self.local.check_seal(signed.plan())?;
        if let Some(epoch) = self.unverified() {
            return Err(Refusal::CannotVerify { epoch });
        }
        self.check_still_needed(signed.plan())?;
        self.abort_sealing(Refusal::PlanOutdated { epoch });
        self.promise().add_seal(signed);
        self.trouble().first_seal.get_or_insert(epoch);
        self.withdraw();
        self.emit_all([Event::Sealed { epoch }, Event::PeersChanged]);
        Ok(())
    }

    /// A plan can be applied long after it was made, when the lost zone is back.
    fn check_still_needed(&self, plan: &Plan) -> Result<(), Refusal> {
        if plan.resolves_conflict() {
            return Ok(());
        }
        if self.hears_commits() {
            return Err(Refusal::CanCommit);
        }
        let given_up = self
            .contacts
            .iter()
            .filter(|contact| plan.fenced().iter().any(|member| member.id == contact.id));
        let alive = given_up.filter(|contact| {
            self.is_fresh(contact.heard)
                && contact.standing != Standing::Fenced
                && !self.has_stalled(contact.id)
        });
        match alive.map(|contact| contact.id).min() {
            // A leader that was elected just now has yet to say that it commits.
            Some(_) if self.availability().is_ok() && !self.is_leadership_old() => {
                Err(Refusal::CanCommit)
            }
            Some(member) => Err(Refusal::StillAnswers { member }),
            None if self.has_committed_past(plan) => Err(Refusal::PlanExpired),
            None => Ok(()),
        }
    }

    /// The operator read the plan's logs and gave its reason for one outage. A commit since then
    /// shows that the outage ended, however soon the next one began.
    fn has_committed_past(&self, plan: &Plan) -> bool {
        self.highest_commit_heard() > plan.highest_commit_heard() && Rule::OneOutage.holds()
    }

    fn ask_for_seals(&mut self) {
        let Some(sealing) = &self.trouble().sealing else { return };
        let (signed, missing) = (sealing.signed.clone(), sealing.missing().collect::<Vec<_>>());
        for survivor in missing {
            self.send(survivor, Signal::Seal { signed: signed.clone() });
        }
    }

    /// Whether this member, or a survivor that has yet to report, is busy with a write. A disk that
    /// never finishes comes to count as stalled, so the wait ends.
    fn awaits_disks(&self) -> bool {
        let is_heard =
            |id| self.contacts.get(id).is_some_and(|contact| self.is_fresh(contact.heard));
        let sealing = self.trouble.iter().flat_map(|trouble| &trouble.sealing);
        let mut members =
            sealing.flat_map(Sealing::missing).filter(|id| is_heard(*id)).chain([self.id()]);
        members.any(|id| self.pace_of(id).waiting > 0 && !self.has_stalled(id))
            && Rule::PatientSeals.holds()
    }

    pub(super) fn tick_seals(&mut self) {
        let now = self.clock.now;
        if self.awaits_disks() {
            self.trouble().sealing.iter_mut().for_each(Sealing::extend);
        }
        let overdue = self.trouble().sealing.as_ref().filter(|sealing| now >= sealing.deadline);
        if let Some(member) = overdue.and_then(|sealing| sealing.missing().next()) {
            self.abort_sealing(Refusal::NoAnswer { member });
        }
        if self.is_every(self.heartbeat_ticks()) {
            self.ask_for_seals();
        }
        if self.is_every(self.retry_ticks()) {
            self.send_report();
        }
    }

    pub(super) fn on_seal(&mut self, header: &Header, signed: SignedPlan) {
        let (from, epoch) = (header.from, signed.plan().epoch());
        if signed.plan().coordinator() != from {
            return;
        }
        let is_repeat = self.local.seal().is_some_and(|seal| seal.epoch() == epoch);
        let sealed = if is_repeat {
            Ok(())
        } else {
            signed.authorize(&self.settings.operators).and_then(|()| self.seal(signed))
        };
        match sealed {
            Ok(()) => self.send_report(),
            Err(refusal) => {
                let refusal = self.readable_on(header.max_level, refusal);
                self.send(from, Signal::SealRefused { epoch, refusal })
            }
        }
    }

    /// A survivor reports until it hears how the plan ended.
    fn send_report(&mut self) {
        let Some(plan) = self.local.seal().filter(|plan| plan.coordinator() != self.id()) else {
            return;
        };
        let (coordinator, epoch) = (plan.coordinator(), plan.epoch());
        let report = Box::new(self.report());
        self.send(coordinator, Signal::Report { epoch, report });
    }

    pub(super) fn on_report(&mut self, epoch: Epoch, report: Report) {
        let from = report.id();
        match self.sealing(epoch).map(|sealing| sealing.file(report)) {
            Some(Some(Ok(record))) => self.begin_entering(record),
            Some(Some(Err(refusal))) => self.abort_sealing(refusal),
            Some(None) => {}
            // A decision is recorded before anyone hears of it, so a plan that this member took up,
            // and that is neither open nor past, was aborted.
            None if epoch.number() <= self.local.highest_number
                && !self.local.is_past(epoch)
                && self.local.open_seal(epoch).is_none() =>
            {
                self.send(from, Signal::Abort { epoch });
            }
            None => self.pass_on_past(from, epoch),
        }
    }

    pub(super) fn on_seal_refused(&mut self, member: MemberId, epoch: Epoch, refusal: Refusal) {
        if self.sealing(epoch).is_some_and(|sealing| sealing.missing().any(|id| id == member)) {
            self.abort_sealing(Refusal::SealRefused { member, cause: Box::new(refusal) });
        }
    }

    /// Only the coordinator knows that its plan was not decided, and only with the disk it had then.
    pub(super) fn on_abort(&mut self, header: &Header, epoch: Epoch) {
        let coordinator =
            self.local.open_seal(epoch).and_then(|plan| plan.survivor(plan.coordinator()));
        if coordinator.is_some_and(|survivor| {
            (survivor.member.id, survivor.disk) == (header.from, header.disk)
        }) {
            self.unseal(epoch);
        }
    }

    /// Aborts the plan that this member coordinates, if there is one.
    pub(super) fn abort_sealing(&mut self, refusal: Refusal) {
        if let Some(sealing) = self.trouble().sealing.take() {
            self.abort_plan(sealing.signed.plan());
            self.emit_all(sealing.end(Err(refusal)));
        }
    }

    pub(super) fn abort_plan(&mut self, plan: &Plan) {
        let (me, epoch) = (self.id(), plan.epoch());
        self.unseal(epoch);
        for survivor in plan.survivor_ids().filter(|id| *id != me) {
            self.send(survivor, Signal::Abort { epoch });
        }
    }

    fn unseal(&mut self, epoch: Epoch) {
        self.promise().abort_seal(epoch);
        self.emit(Event::Unsealed { epoch });
    }
}
