//! Asking a cluster for progress while its faults go on. What comes of it goes to P11's checker.

use raft_ext::{MemberId, Refusal, Role, Scope};

use super::Cluster;
use crate::ELECTION_TICKS;
use crate::check::{Progress, Seen};

/// P11's bound, before the members' own time is added.
const BOUND: u64 = 10 * ELECTION_TICKS;
/// Syncs in a row that a failed election, a second one and a write can take.
const SYNCS: u64 = 12;

impl Cluster {
    /// Writes through `members` until one write is acknowledged or `ticks` have passed.
    pub fn writes_within(&mut self, members: &[u64], ticks: u64) -> bool {
        let mut puts = Vec::new();
        for tick in 0..=ticks {
            for &id in members.iter().filter(|_| tick % 3 == 0) {
                if self.is_up(id) {
                    puts.push(self.start_put(id, "progress", &format!("<{id} at {}>", self.now)));
                }
            }
            self.tick(1);
            if puts.iter().any(|&put| self.reply(put).is_written()) {
                return true;
            }
        }
        false
    }

    fn bound_for(&self, members: &[u64]) -> u64 {
        BOUND + SYNCS * members.iter().map(|&id| self.sync_ticks(id)).max().unwrap_or(0)
    }

    /// Expects writes through `healthy` to resume within P11's bound and `transfer` more ticks, and
    /// the lead then to stay where it is. With time for transfers, a write through any member counts.
    pub fn expect_progress(&mut self, healthy: &[u64], transfer: u64) {
        let bound = self.bound_for(healthy) + transfer;
        // A leader that commits is not replaced because one follower's link to it is narrow.
        let entrances = if transfer > 0 { self.running() } else { healthy.to_vec() };
        let resumed = self.writes_within(&entrances, bound);
        // Whoever leads at first may still give way, once, to a member that can do better.
        self.keep_writing(healthy, if resumed { bound } else { 0 });
        let (term, leader) = (self.newest_term(healthy), self.leader());
        self.keep_writing(healthy, if resumed { BOUND } else { 0 });
        if self.could_serve(healthy) {
            // On slow disks an operator's change can take this long to demote the leader.
            let role = |id| self.registry(healthy[0]).member(MemberId(id)).map(|one| one.role);
            let was_demoted = leader.is_some_and(|id| role(id) != Some(Role::Voter));
            let settled = transfer > 0 || was_demoted || self.newest_term(healthy) == term;
            self.observe(healthy[0], Seen::Progress(Progress::Healthy { bound, resumed, settled }));
        }
    }

    fn keep_writing(&mut self, members: &[u64], ticks: u64) {
        for id in members.iter().cycle().take((ticks / 5) as usize) {
            if self.is_up(*id) {
                self.start_put(*id, "progress", &format!("<{id} at {}>", self.now));
            }
            self.tick(5);
        }
    }

    fn newest_term(&self, members: &[u64]) -> Option<u64> {
        members.iter().filter(|&&id| self.is_up(id)).map(|&id| self.core(id).term()).max()
    }

    /// P11's condition: these members are up and not gated, and can commit in every layout that
    /// one of them is in, or that any member's log leads on to.
    pub(crate) fn could_serve(&self, members: &[u64]) -> bool {
        if !members.iter().all(|&id| self.is_up(id) && !self.status(id).gated) {
            return false;
        }
        let oldest = members.iter().map(|&id| self.status(id).commit_index).min();
        let mut current = self.running();
        current.retain(|&id| Some(self.status(id).commit_index) >= oldest);
        let answers = current.into_iter().flat_map(|id| self.core(id).would_commit(members));
        answers.reduce(|all, one| all && one) == Some(true)
    }

    /// Expects every member to say that it is not serving, once writes have waited for P11's bound
    /// and nothing has committed. False if a write went through.
    pub fn expect_outage(&mut self) -> bool {
        let running = self.running();
        // A disk that hangs just after a slow sync cannot at once be told from one that is always slow.
        let slowest = running.iter().map(|&id| self.embedded(id).last_sync.1).max().unwrap_or(0);
        let bound = self.bound_for(&running).max(2 * ELECTION_TICKS + 3 * slowest);
        if self.writes_within(&running, bound) {
            return false;
        }
        for id in self.running() {
            let serves = self.status(id).unavailable.is_none();
            self.observe(id, Seen::Progress(Progress::Outage { serves }));
        }
        true
    }

    /// Expects the runbook to lead from that outage back to service: a plan, stopping whoever its
    /// refusal says to stop, and applying it.
    pub fn expect_recovery(&mut self, coordinator: u64, scope: &Scope) {
        let mut planned = self.plan(coordinator, scope.clone());
        while let Err(Refusal::StillAnswers { member } | Refusal::IdTaken { member }) = planned {
            self.crash(member.0);
            planned = self.plan(coordinator, scope.clone());
        }
        let applied =
            planned.and_then(|plan| self.apply_emergency(&self.sign(&plan)).map(|_| plan));
        let recovered = applied.map(|plan| {
            let survivors: Vec<_> = plan.survivors().iter().map(|s| s.member.id.0).collect();
            self.writes_within(&survivors, self.bound_for(&survivors))
        });
        self.observe(coordinator, Seen::Progress(Progress::Recovery(&recovered)));
    }
}
