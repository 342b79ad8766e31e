//! Probing the members for a plan. It changes nothing on any of them.

use super::coordinator::Probe;
use crate::emergency::{Draft, Plan, PlanRequest, Report, report};
use crate::message::{Pace, Signal};
use crate::node::event::Event;
use crate::node::health;
use crate::node::parts::{Act, Parts, Wait};
use crate::node::recovery::Recovering;
use crate::node::storage::Storage;
use crate::types::{MemberId, MemberInfo, Refusal, RequestId};

/// Plans being made at once on one member.
const MAX_PROBES: usize = 8;

impl<S: Storage> Recovering<'_, S> {
    pub fn plan(&mut self, request: PlanRequest) -> Result<RequestId, Refusal> {
        self.parts.local.check_layered()?;
        let operators = self.parts.settings.operators();
        if operators.is_empty() {
            return Err(Refusal::EmergenciesOff);
        }
        let mut keys = operators.iter().filter(|key| !key.retired && key.name == request.operator);
        let is_automatic = keys.next().ok_or(Refusal::UnknownOperator)?.automatic;
        self.parts.may(if request.is_rehearsal() { Act::TakeRequests } else { Act::Plan })?;
        if self.state.probes.len() == MAX_PROBES {
            return Err(Refusal::Busy);
        }
        let deadline = self.parts.clock.after(Wait::Probe);
        let id = RequestId(self.parts.nonces.draw());
        self.parts.read_new_entries();
        if !request.is_rehearsal() {
            self.parts.emit(Event::PeersChanged);
        }
        // A side whose disks have died must not get the claim, which it would keep from the other.
        // Nor may a rehearsal count on a member that could store no seal.
        let write = if is_automatic { self.parts.durability.try_disk() } else { 0 };
        self.state.probes.push(Probe { id, request, deadline, write, answers: Vec::new() });
        self.parts.broadcast(&Signal::Probe { nonce: id.0 });
        self.end_probes();
        Ok(id)
    }

    pub(super) fn tick_probes(&mut self) {
        self.end_probes();
        if self.parts.clock.is_every(Wait::Heartbeat) {
            for nonce in self.state.probes.iter().map(|probe| probe.id.0).collect::<Vec<_>>() {
                self.parts.broadcast(&Signal::Probe { nonce });
            }
        }
    }

    pub fn on_probe(&mut self, from: MemberId, nonce: u64) {
        let report = Box::new(self.report());
        self.parts.send(from, Signal::State { nonce, report });
    }

    pub fn on_state(&mut self, nonce: u64, report: Report) {
        let known = self.parts.peers().len();
        if let Some(probe) = self.state.probes.iter_mut().find(|probe| probe.id.0 == nonce)
            && !probe.pretends_lost(&report.member)
        {
            report::file(&mut probe.answers, report);
        }
        self.note_probed();
        if self.parts.peers().len() != known {
            self.parts.emit(Event::PeersChanged);
        }
        self.end_probes();
    }

    fn end_probes(&mut self) {
        if self.state.probes.is_empty() {
            return;
        }
        let (peers, epoch, now) = (self.parts.peers(), self.parts.epoch(), self.parts.clock.now());
        // Calls that have gone unanswered for as long as a probe lasts show as much as it would.
        // No verdict rests on either: a member that is given up may be alive all the same.
        let (parts, probe_ticks) = (&*self.parts, self.parts.clock.ticks(Wait::Probe));
        let is_long_silent = |id| health::ticks_unanswered(parts, id) >= probe_ticks;
        let has_ended = |probe: &mut Probe| {
            (parts.durability.is_persisted(probe.write) || parts.liveness().has_stalled(parts.id()))
                && (now >= probe.deadline || probe.is_complete(&peers, epoch, is_long_silent))
        };
        let patience = self.parts.clock.ticks(Wait::LastCommits);
        for Probe { id, request, deadline, write, mut answers } in
            self.state.probes.extract_if(.., has_ended).collect::<Vec<_>>()
        {
            // For a plan that can do without it, a member that keeps restarting is as one whose disk
            // hangs. An autopilot needs no learner, and could not be told to leave one out.
            let is_automatic = request.is_automatic(self.parts.settings.operators());
            let layout = &self.parts.registry().layout;
            let is_spare = |member: &MemberInfo| {
                request.gives_up(member) || is_automatic && !layout.has_voter(member.id)
            };
            for answer in answers.iter_mut().filter(|answer| is_spare(&answer.member)) {
                answer.disk_stalled |= health::keeps_restarting(self.parts, answer.id());
            }
            let own = self.report();
            report::file(&mut answers, own.clone());
            let draft = Draft {
                request: &request,
                operators: self.parts.settings.operators(),
                cluster: self.parts.local.cluster,
                nonce: id.0,
                now: self.parts.clock.wall(),
                own: &own,
                answers: &answers,
            };
            let result = draft.plan().map(Box::new);
            if request.is_rehearsal() {
                // Rehearsals come every few seconds, and are not worth a line in the log.
                self.parts.outbox.emit(Event::Planned { request: id, result });
                continue;
            }
            let plan = result.as_ref().ok();
            match plan.and_then(|plan| reason_to_wait(self.parts, plan, &answers, is_automatic)) {
                Some(_) if now < deadline + patience => {
                    self.state.probes.push(Probe { id, request, deadline, write, answers })
                }
                Some(why) => self.parts.emit(Event::Planned { request: id, result: Err(why) }),
                None => self.parts.emit(Event::Planned { request: id, result }),
            }
        }
        self.note_probed();
    }

    /// Ends the plans that this member can no longer see through.
    pub(super) fn abandon_probes(&mut self, refusal: &Refusal) {
        for probe in std::mem::take(&mut self.state.probes) {
            self.parts.emit(Event::Planned { request: probe.id, result: Err(refusal.clone()) });
        }
        self.note_probed();
    }

    /// Lets the parts send to the members that only the answers name.
    fn note_probed(&mut self) {
        let members = self.state.probes.iter().flat_map(Probe::members);
        self.parts.contacts.set_probed(members.cloned().collect());
    }
}

/// Why a plan could not be sealed now, although it soon may be.
fn reason_to_wait(
    parts: &Parts<impl Storage>,
    plan: &Plan,
    answers: &[Report],
    is_automatic: bool,
) -> Option<Refusal> {
    // A leader's word that it commits outlasts its quorum by up to two election time-outs.
    let mut survivors = answers.iter().filter(|answer| plan.survivor(answer.id()).is_some());
    if !plan.resolves_conflict() && survivors.any(|survivor| survivor.hears_commits) {
        return Some(Refusal::CanCommit);
    }
    // An autopilot would take the claim, and keep it from the other side. A hung disk may have yet to
    // count as stalled, and one whose member keeps restarting never does.
    let may_hang = |id: &MemberId| {
        parts.contacts.get(*id).is_some_and(|peer| {
            let Pace { waiting, last } = peer.vitals.pace;
            u64::from(waiting) > parts.clock.ticks(Wait::SlowWrite).min(last.into())
                || parts.clock.is_within(peer.started(), Wait::JustNow)
        })
    };
    let member = plan.survivor_ids().find(may_hang).filter(|_| is_automatic)?;
    Some(Refusal::DiskStalled { member })
}
