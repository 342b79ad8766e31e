//! Probing the members for a plan. It changes nothing on any of them.

use std::sync::Arc;

use super::Node;
use crate::emergency::coordinator::Probe;
use crate::emergency::planner::Draft;
use crate::emergency::{self, Known, Report};
use crate::envelope::Signal;
use crate::layout::Layout;
use crate::mutants::Rule;
use crate::{
    Epoch, Event, GivenUp, MemberId, Plan, PlanRequest, Refusal, Registry, RequestId, Storage,
};

/// Plans being made at once on one member.
const MAX_PROBES: usize = 8;
/// Election time-outs that a plan waits for the survivors to stop hearing of commits.
const PATIENCE: u64 = 2;

impl<S: Storage> Node<S> {
    /// Starts planning an emergency, with this member as the coordinator. It changes nothing, and
    /// ends with [`Event::Planned`] once all have answered or an election time-out has passed.
    pub fn plan_emergency(&mut self, request: PlanRequest) -> Result<RequestId, Refusal> {
        let operators = &self.settings.operators;
        if operators.is_empty() {
            return Err(Refusal::EmergenciesOff);
        }
        if !operators.iter().any(|operator| !operator.retired && operator.name == request.operator)
        {
            return Err(Refusal::UnknownOperator);
        }
        if self.is_frozen() || self.unverified().is_some() {
            self.halt()?;
        }
        if self.trouble().probes.len() == MAX_PROBES {
            return Err(Refusal::Busy);
        }
        // Longer than a contact stays fresh, so a silent member does not count as alive at the seal.
        let deadline = self.clock.now + self.election_ticks() + 3 * self.heartbeat_ticks();
        let id = RequestId(self.nonces.draw());
        self.ledger.observe(self.raw.raft.raft_log.unstable_entries());
        self.trouble().probes.push(Probe { id, request, deadline, answers: Vec::new() });
        self.emit(Event::PeersChanged);
        self.broadcast(&Signal::Probe { nonce: id.0 });
        self.end_probes();
        Ok(id)
    }

    pub(super) fn probes(&self) -> &[Probe] {
        self.trouble.as_ref().map_or(&[], |trouble| &trouble.probes)
    }

    pub(super) fn tick_probes(&mut self) {
        self.end_probes();
        if self.is_every(self.heartbeat_ticks()) {
            for nonce in self.probes().iter().map(|probe| probe.id.0).collect::<Vec<_>>() {
                self.broadcast(&Signal::Probe { nonce });
            }
        }
    }

    pub(super) fn on_probe(&mut self, from: MemberId, nonce: u64) {
        let report = Box::new(self.report());
        self.send(from, Signal::State { nonce, report });
    }

    pub(super) fn on_state(&mut self, nonce: u64, report: Report) {
        let known = self.peers().len();
        if let Some(probe) = self.trouble().probes.iter_mut().find(|probe| probe.id.0 == nonce) {
            emergency::file(&mut probe.answers, report);
        }
        if self.peers().len() != known {
            self.emit(Event::PeersChanged);
        }
        self.end_probes();
    }

    fn end_probes(&mut self) {
        if self.probes().is_empty() {
            return;
        }
        let (peers, epoch, now) = (self.peers(), self.epoch(), self.clock.now);
        let has_ended =
            |probe: &mut Probe| now >= probe.deadline || probe.is_complete(&peers, epoch);
        let patience = PATIENCE * self.election_ticks();
        for Probe { id, request, deadline, mut answers } in
            self.trouble().probes.extract_if(.., has_ended).collect::<Vec<_>>()
        {
            let own = self.report();
            emergency::file(&mut answers, own.clone());
            let draft = Draft {
                request: &request,
                cluster: self.local.cluster,
                nonce: id.0,
                now: self.clock.wall,
                own: &own,
                answers: &answers,
            };
            let result = draft.plan().map(Box::new);
            // A leader's word that it commits outlasts its quorum by up to two election time-outs.
            // A plan that is made meanwhile would only be refused at the seal.
            let is_early = |plan: &Plan| {
                let mut survivors =
                    answers.iter().filter(|answer| plan.survivor(answer.id()).is_some());
                !plan.resolves_conflict() && survivors.any(|survivor| survivor.hears_commits)
            };
            match result {
                Ok(plan) if is_early(&plan) && now < deadline + patience => {
                    self.trouble().probes.push(Probe { id, request, deadline, answers })
                }
                Ok(plan) if is_early(&plan) => {
                    self.emit(Event::Planned { request: id, result: Err(Refusal::CanCommit) })
                }
                result => self.emit(Event::Planned { request: id, result }),
            }
        }
    }

    /// This member's account of itself. It leaves with the next `Ready`, when all of it is durable.
    pub(super) fn report(&mut self) -> Report {
        let log = &self.raw.raft.raft_log;
        self.ledger.observe(log.unstable_entries());
        let (commit, last, local) = (log.committed, log.last_index(), &self.local);
        let (committed, end) = (self.ledger.projected(commit), self.ledger.projected(last));
        let established = committed.epoch() == self.epoch();
        let known = |member: &crate::Member| Known {
            info: member.info.clone(),
            disk: member.disk,
            keys: member.keys.clone(),
        };
        let is_refused = self.trouble.as_ref().is_some_and(|own| own.rejoin_refusal.is_some());
        let unverified = self.unverified();
        Report {
            member: committed
                .member(self.id())
                .map_or(&self.settings.member, |member| &member.info)
                .clone(),
            disk: local.disk,
            epoch: self.epoch(),
            // A returning member that lacks its epoch's entry holds none of what was written there.
            fenced: self.has_left_epoch() || local.returning.is_some() && !established,
            can_vote: self.halt().is_ok() && !self.gate.is_closed() && !is_refused,
            disk_stalled: self.has_stalled(self.id()),
            hears_commits: self.hears_commits(),
            is_stuck: self.is_stuck(),
            established,
            founded: end.founded,
            in_conflict: self.is_in_conflict(),
            log: end.shape(last),
            commit,
            committed_writes: committed.writes_through(commit),
            layout: committed.layout.clone(),
            layouts: self.possible_layouts(&committed, commit),
            members: end.members().iter().map(known).collect(),
            known_epochs: local.known_epochs().chain(unverified).collect(),
            highest_number: local.highest_number.max(unverified.map_or(0, Epoch::number)),
            took_part: local.took_part.clone(),
            lost: local.lost.clone(),
            ticks_since_leader: Some(self.leadership.heard)
                .filter(|heard| *heard != 0)
                .map(|heard| self.clock.now - heard),
            highest_commit_heard: self.highest_commit_heard(),
            holders: local.holders(),
            awaited: end.awaited_holders(),
            decided: local.decided().map(GivenUp::of).collect(),
            keys: Some(self.settings.published_keys.to_vec()),
        }
    }

    /// Every layout that some leader may be committing under, as far as this log can tell.
    fn possible_layouts(&self, committed: &Arc<Registry>, commit: u64) -> Vec<Layout> {
        let mut layouts = if Rule::Settled.holds() {
            committed.layouts().cloned().collect()
        } else {
            vec![committed.layout.clone()]
        };
        layouts.extend(
            self.ledger
                .future()
                .filter(|(index, _)| *index > commit)
                .map(|(_, registry)| registry.layout.clone()),
        );
        layouts.dedup();
        layouts
    }
}
