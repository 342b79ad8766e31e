//! Sealing the survivors, and deciding or aborting the plan.

use crate::emergency::{Plan, Report, SignedBatch, SignedPlan, Verdict};
use crate::message::{Activity, Header, Signal};
use crate::node::event::Event;
use crate::node::health;
use crate::node::parts::{Act, Wait};
use crate::node::recovery::Recovering;
use crate::node::recovery::coordinator::Sealing;
use crate::node::storage::Storage;
use crate::types::limits::MAX_PENDING_CHANGES;
use crate::types::{Epoch, MemberId, MemberInfo, Refusal, RequestId, Rule};

impl<S: Storage> Recovering<'_, S> {
    /// Starts sealing for a signed plan, on the member that made it.
    pub fn apply(&mut self, signed: SignedPlan) -> Result<RequestId, Refusal> {
        self.parts.local.check_layered()?;
        signed.authorize(self.parts.settings.operators())?;
        self.parts.may(Act::Listen)?;
        let (plan, request) = (signed.plan().clone(), RequestId(self.parts.nonces.draw()));
        if let Some(sealing) = self.sealing(plan.epoch()) {
            if sealing.waiting.len() == MAX_PENDING_CHANGES {
                return Err(Refusal::Busy);
            }
            sealing.waiting.push(request);
            return Ok(request);
        }
        if plan.coordinator() != self.parts.id()
            && plan.cluster() == self.parts.local.cluster
            && !self.parts.promises().is_past(plan.epoch())
        {
            return Err(Refusal::NotCoordinator { member: plan.coordinator() });
        }
        // A seal would take this for a lost disk, and tell the operator to remove the member.
        self.seal(signed.clone()).map_err(|refusal| match refusal {
            Refusal::DiskLost { member } => Refusal::OtherDisk { member },
            refusal => refusal,
        })?;
        let (now, patience) = (self.parts.clock.now(), self.parts.clock.ticks(Wait::Seal));
        self.state.sealing = Some(Sealing::new(signed, request, now, patience));
        let own = self.report();
        self.on_report(plan.epoch(), own);
        self.ask_for_seals();
        Ok(request)
    }

    /// Starts the next attempt at this group's plan, or joins the one under way. `None` if one of
    /// them has been decided.
    pub fn apply_batch(&mut self, batch: &SignedBatch) -> Result<Option<RequestId>, Refusal> {
        let mut spent = None;
        for signed in batch.attempts(self.parts.local.cluster) {
            let epoch = signed.plan().epoch();
            if self.sealing(epoch).is_some()
                || epoch.number() > self.parts.promises().highest_number
            {
                return self.apply(signed).map(Some);
            }
            // An attempt that was aborted is past too, but only once a later plan is decided.
            if self.parts.promises().is_past(epoch) {
                // The decision counts once it is durable.
                return if self.parts.local.is_rewriting() { Err(Refusal::Busy) } else { Ok(None) };
            }
            spent = Some(signed);
        }
        self.apply(spent.ok_or(Refusal::WrongCluster)?).map(Some)
    }

    fn sealing(&mut self, epoch: Epoch) -> Option<&mut Sealing> {
        self.state.sealing.as_mut().filter(|sealing| sealing.epoch() == epoch)
    }

    /// Promises this member's log, as it stands, to an authorized plan.
    fn seal(&mut self, signed: SignedPlan) -> Result<(), Refusal> {
        let epoch = signed.plan().epoch();
        self.parts.local.check_seal(signed.plan())?;
        if let Some(epoch) = self.parts.local.unverified() {
            return Err(Refusal::CannotVerify { epoch });
        }
        self.check_still_needed(signed.plan())?;
        self.abort_sealing(Refusal::PlanOutdated { epoch });
        self.parts.promise().add_seal(signed);
        self.state.first_seal.get_or_insert(epoch);
        self.requests.withdraw(self.parts);
        self.parts.emit_all([Event::Sealed { epoch }, Event::PeersChanged]);
        Ok(())
    }

    /// A plan can be applied long after it was made, when the lost zone is back.
    fn check_still_needed(&self, plan: &Plan) -> Result<(), Refusal> {
        if plan.resolves_conflict() {
            return Ok(());
        }
        if self.parts.leadership.hears_commits(&self.parts.clock) {
            return Err(Refusal::CanCommit);
        }
        let alive = plan.fenced().iter().filter(|member| self.speaks_against(plan, member));
        match alive.map(|member| member.id).min() {
            // A leader that was elected just now has yet to say that it commits.
            Some(_)
                if self.parts.may(Act::TakeRequests).is_ok()
                    && !self.parts.leadership.is_old(&self.parts.clock) =>
            {
                Err(Refusal::CanCommit)
            }
            Some(member) => Err(Refusal::StillAnswers { member }),
            None if self.has_committed_past(plan) => Err(Refusal::PlanExpired),
            None => Ok(()),
        }
    }

    /// Whether a member that `plan` gives up is too much alive for that.
    fn speaks_against(&self, plan: &Plan, member: &MemberInfo) -> bool {
        let (parts, live, id) = (&*self.parts, self.parts.liveness(), member.id);
        let is_fenced =
            parts.contacts.get(id).is_some_and(|peer| peer.activity == Activity::Fenced);
        if !live.hears(id) || is_fenced || live.has_stalled(id) {
            false
        } else if plan.is_automatic() {
            // Its side has the claim by now, so no other can recover. Only the sign that its own
            // probe looked for may stop it: a voter of the lost zone answers, and could help.
            parts.registry().layout.has_voter(id)
                && plan.survivors().iter().all(|kept| kept.member.zone != member.zone)
                && (live.answers(id) || live.greets(id))
                && !health::keeps_restarting(parts, id)
        } else {
            // A lossless plan is safe whatever they do, so it need not wait for them to stop.
            plan.verdict() != Verdict::Lossless || !health::is_unhelpful(parts, id)
        }
    }

    /// The operator read the plan's logs and gave its reason for one outage. A commit since then
    /// shows that the outage ended, however soon the next one began.
    fn has_committed_past(&self, plan: &Plan) -> bool {
        health::highest_commit_heard(self.parts) > plan.highest_commit_heard()
            && Rule::OneOutage.holds()
    }

    fn ask_for_seals(&mut self) {
        let Some(sealing) = &self.state.sealing else { return };
        let (signed, missing) = (sealing.signed.clone(), sealing.missing().collect::<Vec<_>>());
        for survivor in missing {
            self.parts.send(survivor, Signal::Seal { signed: signed.clone() });
        }
    }

    /// Whether this member, or a survivor that has yet to report, is busy with a write. A disk that
    /// never finishes comes to count as stalled, so the wait ends.
    fn awaits_disks(&self) -> bool {
        let mut members = self
            .state
            .sealing
            .iter()
            .flat_map(Sealing::missing)
            .filter(|id| self.parts.liveness().hears(*id))
            .chain([self.parts.id()]);
        members.any(|id| {
            self.parts.liveness().pace_of(id).waiting > 0 && !self.parts.liveness().has_stalled(id)
        }) && Rule::PatientSeals.holds()
    }

    pub(super) fn tick_seals(&mut self) {
        let now = self.parts.clock.now();
        if self.awaits_disks() {
            self.state.sealing.iter_mut().for_each(Sealing::extend);
        }
        let overdue = self.state.sealing.as_ref().filter(|sealing| now >= sealing.deadline);
        if let Some(member) = overdue.and_then(|sealing| sealing.missing().next()) {
            self.abort_sealing(Refusal::NoAnswer { member });
        }
        if self.parts.clock.is_every(Wait::Heartbeat) {
            self.ask_for_seals();
        }
        if self.parts.clock.is_every(Wait::Retry) {
            self.send_report();
        }
    }

    pub fn on_seal(&mut self, header: &Header, signed: SignedPlan) {
        let (from, epoch) = (header.from, signed.plan().epoch());
        if signed.plan().coordinator() != from {
            return;
        }
        let is_repeat = self.parts.promises().seal().is_some_and(|seal| seal.epoch() == epoch);
        let sealed = if is_repeat {
            Ok(())
        } else {
            signed.authorize(self.parts.settings.operators()).and_then(|()| self.seal(signed))
        };
        match sealed {
            Ok(()) => self.send_report(),
            Err(refusal) => self.parts.send(from, Signal::SealRefused { epoch, refusal }),
        }
    }

    /// A survivor reports until it hears how the plan ended.
    fn send_report(&mut self) {
        let Some(plan) =
            self.parts.promises().seal().filter(|plan| plan.coordinator() != self.parts.id())
        else {
            return;
        };
        let (coordinator, epoch) = (plan.coordinator(), plan.epoch());
        let report = Box::new(self.report());
        self.parts.send(coordinator, Signal::Report { epoch, report });
    }

    pub fn on_report(&mut self, epoch: Epoch, report: Report) {
        let from = report.id();
        match self.sealing(epoch).map(|sealing| sealing.file(report)) {
            Some(Some(Ok(record))) => self.begin_entering(record),
            Some(Some(Err(refusal))) => self.abort_sealing(refusal),
            Some(None) => {}
            // A decision is recorded before anyone hears of it, so a plan that this member took up,
            // and that is neither open nor past, was aborted.
            None if epoch.number() <= self.parts.promises().highest_number
                && !self.parts.promises().is_past(epoch)
                && self.parts.promises().open_seal(epoch).is_none() =>
            {
                self.parts.send(from, Signal::Abort { epoch });
            }
            None => self.pass_on_past(from, epoch),
        }
    }

    pub fn on_seal_refused(&mut self, member: MemberId, epoch: Epoch, refusal: Refusal) {
        if self.sealing(epoch).is_some_and(|sealing| sealing.missing().any(|id| id == member)) {
            self.abort_sealing(Refusal::SealRefused { member, cause: Box::new(refusal) });
        }
    }

    /// Only the coordinator knows that its plan was not decided, and only with the disk it had then.
    pub fn on_abort(&mut self, header: &Header, epoch: Epoch) {
        let coordinator = self
            .parts
            .promises()
            .open_seal(epoch)
            .and_then(|plan| plan.survivor(plan.coordinator()));
        if coordinator.is_some_and(|survivor| {
            (survivor.member.id, survivor.disk) == (header.from, header.disk)
        }) {
            self.unseal(epoch);
        }
    }

    /// Aborts the plan that this member coordinates, if there is one.
    pub(super) fn abort_sealing(&mut self, refusal: Refusal) {
        if let Some(sealing) = self.state.sealing.take() {
            self.abort_plan(sealing.signed.plan());
            self.parts.emit_all(sealing.end(Err(refusal)));
        }
    }

    pub(super) fn abort_plan(&mut self, plan: &Plan) {
        let (me, epoch) = (self.parts.id(), plan.epoch());
        self.unseal(epoch);
        for survivor in plan.survivor_ids().filter(|id| *id != me) {
            self.parts.send(survivor, Signal::Abort { epoch });
        }
    }

    fn unseal(&mut self, epoch: Epoch) {
        self.parts.promise().abort_seal(epoch);
        self.parts.emit(Event::Unsealed { epoch });
    }
}
