//! The calm after the storm: an operator follows the runbook, and the cluster must come together.
//!
//! The operator acts only on what status, events and errors say. No disk is wiped, and no member
//! is removed unless it has lost its disk, runs in the wrong zone, has another's id, is sealed for a coordinator that is gone, or holds data
//! that no admitted binary can open.

use raft_ext::{
    Alarm, Change, Exclusion, Member, MemberId, Plan, Refusal, Registry, ReleaseLine, Role, Scope,
};

use super::marks::Mark;
use super::versions::release;
use super::world::World;
use crate::{ELECTION_TICKS, Promise, Reply, Stage, Violation};

/// How long the whole recovery may take.
const DEADLINE: u64 = 150 * ELECTION_TICKS;
/// How long the operator waits for a cluster that is stuck before planning an emergency.
const PATIENCE: u64 = 8 * ELECTION_TICKS;
/// The same, if the members ought to manage without one.
const NEVER: u64 = u64::MAX;

/// `Err` says what is still wrong.
type Progress<T = ()> = Result<T, String>;

impl World {
    /// False if the cluster is rightly beyond repair.
    pub fn converge(&mut self) -> Result<bool, Violation> {
        let start = self.cluster.now();
        let mut stuck_since = start;
        loop {
            self.cluster.tick(2);
            self.read_events(0);
            self.cluster.violation()?;
            let Err(detail) = self.follow_runbook(&mut stuck_since) else {
                return Ok(true);
            };
            if self.cluster.now() > start + DEADLINE {
                if self.is_beyond_repair() {
                    return Ok(false);
                }
                self.describe_members();
                return Err(Violation { promise: Promise::Convergence, detail });
            }
        }
    }

    /// Where members may differ in silence, they first get time to meet, with no operator to help.
    pub fn end_faults(&mut self) {
        self.cluster.note(format_args!("the faults end, and the runbook begins"));
        self.cluster.heal();
        self.cluster.clear_filters();
        self.cluster.repair_drives();
        // A member may have been taken back to the old binary just as an adoption ended.
        self.cluster.ids().into_iter().for_each(|id| self.deploy_layer(id, 0));
        for id in self.cluster.running() {
            Stage::ALL.into_iter().for_each(|stage| self.cluster.resume(id, stage));
        }
        if self.may_have_forked || self.quirks.borrow().mixes_keys {
            self.cluster.ids().into_iter().for_each(|id| self.start(id));
            self.cluster.let_members_meet();
            self.read_events(0);
        }
    }

    fn follow_runbook(&mut self, stuck_since: &mut u64) -> Progress {
        for id in self.cluster.ids() {
            if let Some(opening) = self.start_as_told(id) {
                self.remove_stranded_founder(id, &opening);
            }
        }
        self.heed_alarms()?;
        if let Some(leader) = self.cluster.leader().filter(|&id| self.cluster.core(id).is_bare()) {
            return Err(format!("m{leader} is bare: {:?}", self.cluster.found(leader)));
        }
        // The leader may depend on the vote of a member that has yet to be taken back.
        self.cluster.running().into_iter().for_each(|id| self.heed_rejoin_refusal(id));
        let leader = self.sole_leader().inspect_err(|_| {
            if self.cluster.now() - *stuck_since >= self.patience() {
                self.declare_emergency();
                *stuck_since = self.cluster.now();
            }
        })?;
        *stuck_since = self.cluster.now();
        let registry = self.cluster.registry(leader);
        self.bring_members_back(leader, &registry)?;
        self.restore_roles(leader, &registry)?;
        self.await_agreement(leader, &registry)?;
        self.serve_clients(leader, &registry)?;
        // That takes time, in which a member that was just started may have met a rival.
        self.sole_leader().map(drop)
    }

    /// While only one founder has published, any older binary that it is put on lowers the cluster
    /// version. Another founder may hold a snapshot that only the lines in `opening` can read.
    fn remove_stranded_founder(&mut self, id: u64, opening: &[ReleaseLine]) {
        let Some(leader) = self.cluster.leader() else { return };
        let registry = self.cluster.registry(leader);
        let is_admitted = registry.cluster_version().is_none_or(|line| opening.contains(&line));
        if !is_admitted && registry.member(MemberId(id)).is_some_and(|own| own.binary.is_none()) {
            self.ask(leader, Change::Remove(MemberId(id)));
        }
    }

    /// Gives the keys to each member that says it lacks one.
    fn heed_alarms(&mut self) -> Progress {
        for id in self.cluster.running() {
            let is_own = |alarm: &Alarm| matches!(alarm, Alarm::CannotVerify { member, .. } if member.0 == id);
            if let Some(alarm) = self.cluster.status(id).alarms.into_iter().find(is_own) {
                self.complete_keys(id);
                return Err(format!("m{id}: {alarm}"));
            }
        }
        Ok(())
    }

    /// An emergency gets past any stall, so it would hide a fault of liveness. The operator turns to
    /// one only for a cause that waiting cannot cure.
    fn patience(&self) -> u64 {
        let in_conflict = |&id: &u64| !self.cluster.status(id).rivals.is_empty();
        match () {
            () if self.cluster.running().iter().any(in_conflict) => ELECTION_TICKS,
            () if self.needs_emergency() => PATIENCE,
            () => NEVER,
        }
    }

    /// The leader, once it serves and no member is sealed or in conflict.
    fn sole_leader(&self) -> Progress<u64> {
        let leader = self.cluster.leader().filter(|&id| self.cluster.serves(id));
        let leader = leader.ok_or("no leader serves")?;
        for id in self.cluster.running() {
            let status = self.cluster.status(id);
            let is_member = self.cluster.registry(leader).member(status.id).is_some();
            if !status.rivals.is_empty()
                || !status.seals.is_empty() && is_member
                || status.epoch > self.cluster.core(leader).epoch()
            {
                return Err(format!("m{id} is {:?} in {}", status.mode, status.epoch));
            }
        }
        Ok(leader)
    }

    /// Plans on any member, keeping everyone, and does as each refusal says.
    fn declare_emergency(&mut self) -> Option<()> {
        let mut kept = self.dice.shuffled(self.cluster.running());
        let (mut resolving, mut takes_claim) = (false, true);
        for _ in 0..3 * kept.len() {
            kept.retain(|&id| self.cluster.is_up(id));
            let everyone = Scope::Survivors(kept.iter().copied().map(MemberId).collect());
            let scope = if resolving { Scope::ResolveConflict } else { everyone };
            let coordinator = *kept.first()?;
            let started = match takes_claim {
                true => self.cluster.start_plan(coordinator, scope),
                false => self.cluster.start_plan_without_claim(coordinator, scope),
            };
            let Ok(request) = started else {
                return self.complete_keys(coordinator).then_some(());
            };
            self.cluster.try_run_until(PATIENCE, |cluster| cluster.planned(request).is_some());
            match self.cluster.planned(request)? {
                Ok(plan) => {
                    self.marks.hit(Mark::RunbookEmergency);
                    plan.unready().iter().for_each(|why| _ = self.complete_keys(why.member().0));
                    if let Err(refusal) = self.cluster.take_claim(&plan) {
                        takes_claim = self.clear_claim(&refusal);
                        continue;
                    }
                    let signed = self.sign_for(&plan);
                    self.apply(signed);
                    return Some(());
                }
                Err(Refusal::Conflict) => resolving = true,
                Err(
                    Refusal::MemberFenced { member }
                    | Refusal::UnknownMember { member }
                    | Refusal::NotSurvivor { member }
                    | Refusal::NoAnswer { member },
                ) => {
                    kept.retain(|&id| id != member.0);
                }
                Err(Refusal::DiskLost { member } | Refusal::IdTaken { member }) => {
                    self.cluster.stop(member.0)
                }
                Err(Refusal::CanCommit) => return self.remove_sealed(),
                Err(Refusal::NoData) => {
                    kept = self.all_but(&kept);
                }
                Err(Refusal::NoSource) => self.cluster.stop(kept.pop()?),
                Err(_) => return None,
            }
        }
        None
    }

    /// No plan can lift a seal whose coordinator is gone, if the others commit without its holder.
    fn remove_sealed(&mut self) -> Option<()> {
        let leader = self.cluster.leader()?;
        for id in self.cluster.running() {
            let is_orphan = |plan: &Plan| !self.cluster.is_up(plan.coordinator().0);
            if self.cluster.is_up(id) && self.cluster.status(id).seals.iter().any(is_orphan) {
                self.cluster.remove_sealed(leader, id);
            }
        }
        None
    }

    fn bring_members_back(&mut self, leader: u64, registry: &Registry) -> Progress {
        let mut progress = Ok(());
        for member in registry.members() {
            let id = member.info.id.0;
            if self.must_be_replaced(member) {
                self.ask(leader, Change::Remove(member.info.id));
                return Err(format!("m{id} can never serve, and is still a member"));
            }
            if !self.cluster.is_up(id) {
                // The history in which it was removed may be one that an emergency gave up.
                self.fence_strays_that_refuse(member.info.id, leader, registry);
                if let Some(allowed) =
                    self.start_on_one_of(id, registry.cluster_version().as_slice())
                {
                    self.start_on_one_of(id, &allowed);
                }
                progress = Err(format!("m{id} is down: {:?}", self.cluster.exclusion(id)));
            } else if member.role == Role::Fenced || self.cluster.status(id).fenced_by.is_some() {
                progress = Err(format!("m{id} is still fenced"));
            }
        }
        progress
    }

    /// Nobody tells a removed member of the emergency. If it was only cut off, it goes on in the old
    /// history, and turns away those that it had removed there.
    fn fence_strays_that_refuse(&mut self, member: MemberId, leader: u64, registry: &Registry) {
        let Some(record) = self.cluster.core(leader).latest_record() else { return };
        for id in self.cluster.running() {
            let is_stray = registry.member(MemberId(id)).is_none()
                && self.cluster.core(id).epoch() < self.cluster.core(leader).epoch();
            if is_stray
                && self.cluster.registry(id).retired().contains(&member)
                && self.cluster.core_mut(id).accept_record(record.clone()).is_err()
            {
                self.complete_keys(id);
            }
        }
    }

    /// Whether the process with this member's id has lost its disk, or is not that member at all.
    fn must_be_replaced(&self, member: &Member) -> bool {
        let id = member.info.id.0;
        if self.cluster.is_up(id) {
            let refusal = self.cluster.status(id).rejoin_refusal;
            return matches!(refusal, Some(Refusal::DiskLost { .. })) && self.wiped.contains(&id)
                || matches!(refusal, Some(Refusal::IdTaken { .. } | Refusal::WrongZone { .. }));
        }
        matches!(
            self.cluster.exclusion(id),
            Some(Exclusion::DiskLost | Exclusion::WrongZone { .. })
        ) || self.wiped.contains(&id)
            || self.cluster.zone_of(id) != member.info.zone.as_str()
    }

    fn heed_rejoin_refusal(&mut self, id: u64) {
        if self.cluster.is_up(id)
            && let Some(Refusal::Skew { allowed, .. }) = self.cluster.status(id).rejoin_refusal
        {
            self.cluster.stop(id);
            if let Some(opening) = self.start_on_one_of(id, &allowed) {
                self.start_on_one_of(id, &opening);
            }
            self.start(id);
        }
    }

    /// Promotes those who were voters, and finishes a downgrade.
    fn restore_roles(&mut self, leader: u64, registry: &Registry) -> Progress {
        let owed = registry.members().iter().filter(|member| member.owed == Some(Role::Voter));
        let owed: Vec<_> = owed.map(|member| member.info.id).collect();
        if !owed.is_empty() {
            self.ask(leader, Change::Promote(owed.clone()));
            return Err(format!("{owed:?} are not promoted"));
        }
        let Some(downgrade) = registry.downgrade() else {
            return Ok(());
        };
        let ready = registry.members().iter().filter(|member| member.downgrade_ready);
        let mut ready = ready.map(|member| member.info.id.0);
        if let Some(id) = ready.find(|&id| self.cluster.binary_of(id).line() != downgrade.target) {
            self.cluster.stop(id);
            let started =
                self.cluster.restart_on(id, release(downgrade.target).expect("a release"));
            started.map_err(|error| format!("m{id} is ready for the downgrade, yet: {error}"))?;
        }
        Err(format!("the downgrade does not end: {:?}", self.cluster.status(leader).version_wait))
    }

    fn ask(&mut self, leader: u64, change: Change) {
        if self.cluster.is_up(leader) && self.cluster.core(leader).check_change(&change).is_ok() {
            self.cluster.change(leader, change);
        }
    }

    fn await_agreement(&self, leader: u64, registry: &Registry) -> Progress {
        if registry.is_degraded() || !registry.is_settled() {
            return Err("the cluster is still degraded or unsettled".into());
        }
        let head = self.cluster.status(leader);
        for member in registry.members() {
            let id = member.info.id.0;
            let status = self.cluster.status(id);
            let agrees = status.epoch == head.epoch && self.cluster.applied(id) == head.last_index;
            let published = member.binary.as_ref() == Some(self.cluster.binary_of(id));
            if !agrees || !published || status.gated || status.unavailable.is_some() {
                return Err(format!(
                    "m{id} has not caught up with m{leader}, or is out of service"
                ));
            }
        }
        Ok(())
    }

    /// A write through the leader, which every member must then read.
    fn serve_clients(&mut self, leader: u64, registry: &Registry) -> Progress {
        let value = format!("<at {}>", self.cluster.now());
        if !self.cluster.put(leader, "last", &value).is_written() {
            return Err(format!("m{leader} takes no write"));
        }
        for id in registry.members().iter().map(|member| member.info.id.0) {
            let reply = self.cluster.is_up(id).then(|| self.cluster.get(id, "last"));
            if !matches!(&reply, Some(Reply::Value { value: Some(read), .. }) if *read == value) {
                return Err(format!("m{id} answers a read with {reply:?}"));
            }
        }
        let unchanged =
            self.cluster.leader() == Some(leader) && *self.cluster.registry(leader) == *registry;
        unchanged.then_some(()).ok_or_else(|| "the cluster is still changing".into())
    }

    fn describe_members(&mut self) {
        for id in self.cluster.running() {
            let (status, registry) = (self.cluster.status(id), self.cluster.registry(id));
            let roles = registry.members().iter().map(|m| format!("m{} {}", m.info.id, m.role));
            let roles = roles.collect::<Vec<_>>().join(", ");
            let raft_ext::Status { mode, epoch, term, commit_index, last_index, gated, .. } =
                status;
            self.cluster.note(format_args!(
                "m{id} ends {mode:?} in {epoch}: term {term}, committed {commit_index} of {last_index}, gated {gated}; sees {roles}"
            ));
        }
    }
}
