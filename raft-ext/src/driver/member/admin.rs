//! An operator's requests, from when the node accepts them until an event ends them.

use std::collections::BTreeMap;
use std::time::Instant;

use super::RaftThread;
use super::disk::AfterSync;
use crate::driver::log::Log;
use crate::driver::reply::Responder;
use crate::driver::{Error, StateMachine, Uncertainty};
use crate::{
    Change, EmergencyRecord, Epoch, Event, MemberId, Node, Operator, Outcome, Plan, PlanRequest,
    Refusal, RequestId, SignedPlan, StartError,
};

enum Asker {
    Change(Responder<u64>),
    Plan(Responder<Plan>),
    Emergency(Responder<Epoch>),
}

impl Asker {
    fn fail(self, error: Error) {
        match self {
            Self::Change(responder) => responder.send(Err(error)),
            Self::Plan(responder) => responder.send(Err(error)),
            Self::Emergency(responder) => responder.send(Err(error)),
        }
    }
}

#[derive(Default)]
pub struct Admin {
    requests: BTreeMap<RequestId, (Instant, Asker)>,
    handovers: Vec<(Instant, MemberId, Responder<()>)>,
    /// Answers that speak of what the node has yet to hand over in a `Ready`.
    unwritten: Vec<AfterSync>,
    /// The last leader known.
    leader: Option<MemberId>,
}

impl Admin {
    pub fn is_idle(&self) -> bool {
        self.requests.is_empty() && self.handovers.is_empty()
    }
}

impl<M: StateMachine> RaftThread<M> {
    pub fn change(&mut self, change: Change, responder: Responder<u64>) {
        self.begin(Asker::Change(responder), |node| node.propose_change(change));
    }

    pub fn plan_emergency(&mut self, request: PlanRequest, responder: Responder<Plan>) {
        self.begin(Asker::Plan(responder), |node| node.plan_emergency(request));
    }

    pub fn apply_emergency(&mut self, plan: SignedPlan, responder: Responder<Epoch>) {
        self.begin(Asker::Emergency(responder), |node| node.apply_emergency(plan));
    }

    /// Nobody may hear of a decision that a crash could still undo, so this waits for the disk.
    pub fn latest_record(&mut self, responder: Responder<Option<EmergencyRecord>>) {
        self.answer_after_ready(responder, self.node.latest_record());
    }

    pub fn accept_record(&mut self, record: EmergencyRecord, responder: Responder<()>) {
        match self.node.accept_record(record) {
            Ok(()) => self.answer_after_ready(responder, ()),
            Err(refusal) => responder.send(Err(self.shared.counted(refusal))),
        }
    }

    fn answer_after_ready<T: Send + 'static>(&mut self, responder: Responder<T>, answer: T) {
        self.admin.unwritten.push(AfterSync::Answer(Box::new(|| responder.send(Ok(answer)))));
    }

    /// Call it once the node's `Ready` is staged, so that the next sync covers these answers.
    pub(super) fn queue_admin_answers(&mut self) {
        for answer in std::mem::take(&mut self.admin.unwritten) {
            self.after_sync(answer);
        }
    }

    pub fn check_change(&mut self, change: &Change) -> Result<(), Error> {
        let checked = self.node.check_change(change);
        checked.map_err(|refusal| self.shared.counted(refusal))
    }

    pub fn set_operators(&mut self, operators: Vec<Operator>) -> Result<(), StartError> {
        self.node.set_operators(operators)
    }

    pub fn campaign(&mut self) -> Result<(), Error> {
        let started = self.node.campaign();
        started.map_err(|refusal| self.shared.counted(refusal))
    }

    pub fn transfer_leader(&mut self, to: MemberId, responder: Responder<()>) {
        if self.shutdown.is_some() {
            return responder.send(Err(self.shared.counted(Error::Stopped)));
        }
        match self.node.transfer_leader(to) {
            Ok(()) => self.admin.handovers.push((self.now, to, responder)),
            Err(refusal) => responder.send(Err(self.shared.counted(refusal))),
        }
    }

    /// Makes a request that an event will end, unless the member is about to stop.
    fn begin(
        &mut self,
        asker: Asker,
        ask: impl FnOnce(&mut Node<Log>) -> Result<RequestId, Refusal>,
    ) {
        if self.shutdown.is_some() {
            return asker.fail(self.shared.counted(Error::Stopped));
        }
        match ask(&mut self.node) {
            Ok(request) => drop(self.admin.requests.insert(request, (self.now, asker))),
            Err(refusal) => asker.fail(self.shared.counted(refusal)),
        }
    }

    pub(super) fn end_admin(&mut self, event: Event) {
        let (Event::ChangeEnded { request, .. }
        | Event::Planned { request, .. }
        | Event::EmergencyEnded { request, .. }) = event
        else {
            return;
        };
        let Some((_, asker)) = self.admin.requests.remove(&request) else {
            return;
        };
        let counted = |refusal| self.shared.counted(refusal);
        match (event, asker) {
            (Event::ChangeEnded { outcome, .. }, Asker::Change(responder)) => {
                responder.send(self.change_result(outcome));
            }
            (Event::Planned { result, .. }, Asker::Plan(responder)) => {
                responder.send(result.map(|plan| *plan).map_err(counted));
            }
            (Event::EmergencyEnded { result, .. }, Asker::Emergency(responder)) => {
                let result = result.map_err(counted);
                self.answer_once_synced(responder, result);
            }
            _ => {}
        }
    }

    fn change_result(&self, outcome: Outcome) -> Result<u64, Error> {
        let error = match outcome {
            Outcome::Applied { index } => return Ok(index),
            Outcome::Refused(refusal) => refusal.into(),
            // `Unknown`, or an outcome that a later core adds.
            _ => Error::Unknown(Uncertainty::LeaderChanged),
        };
        Err(self.shared.counted(error))
    }

    pub(super) fn follow_leader(&mut self) {
        let Some(leader) = self.node.leader() else {
            return;
        };
        if self.admin.leader.replace(leader) != Some(leader) {
            self.figures.leader_changes += 1;
        }
        for (.., responder) in self.admin.handovers.extract_if(.., |h| h.1 == leader) {
            responder.send(Ok(()));
        }
    }

    pub(super) fn expire_admin(&mut self) {
        let timed_out = || self.shared.counted(Error::Unknown(Uncertainty::TimedOut));
        let late = |since: Instant, timeout| self.now - since >= timeout;
        let (requests, handovers) = (&mut self.admin.requests, &mut self.admin.handovers);
        for (_, (_, asker)) in requests.extract_if(.., |_, r| late(r.0, self.options.admin_timeout))
        {
            asker.fail(timed_out());
        }
        for (.., responder) in handovers.extract_if(.., |h| late(h.0, self.options.request_timeout))
        {
            responder.send(Err(timed_out()));
        }
    }
}
