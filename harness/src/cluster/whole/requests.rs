//! Clients and operators ask a whole member through its `Handle`, as a store's server does.

use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use raft_ext::driver::{self, Applied, Error};
use raft_ext::{Change, Epoch, Outcome, Plan, Refusal};

use crate::check::Seen;
use crate::cluster::operator::{Answer, Question};
use crate::{Cluster, Command, Op, Reply, Request};

pub(super) enum Pending {
    Write(Op, driver::Reply<Applied<()>>),
    Read(Op, driver::Reply<Applied<Option<String>>>),
    Change(Request, Change, driver::Reply<u64>),
    Plan(Request, driver::Reply<Plan>),
    Emergency(Request, driver::Reply<Epoch>),
    Snapshot(driver::Reply<u64>),
}

/// The answer, once there is one. Its error is `None` if the outcome is unknown.
fn poll<T>(reply: &mut driver::Reply<T>) -> Option<Result<T, Option<Refusal>>> {
    let Poll::Ready(result) = Pin::new(reply).poll(&mut Context::from_waker(Waker::noop())) else {
        return None;
    };
    Some(result.map_err(|error| match error {
        Error::Refused(refusal) => Some(refusal),
        // These, too, promise that the request had no effect.
        Error::Overloaded | Error::Stopped => Some(Refusal::Busy),
        Error::Unknown(_) => None,
        error => panic!("{error}"),
    }))
}

/// An operator is told nothing of an outcome that is unknown.
fn known<T>(result: Result<T, Option<Refusal>>) -> Option<Result<T, Refusal>> {
    result.map_or_else(|refusal| refusal.map(Err), |value| Some(Ok(value)))
}

impl Cluster {
    pub(in crate::cluster) fn propose_whole(&mut self, id: u64, command: &Command) {
        let whole = self.whole(id);
        let reply = match command.gate {
            Some(line) => whole.handle.propose_gated(line, command.encode()),
            None => whole.handle.propose(command.encode()),
        };
        whole.pending.push(Pending::Write(Op(command.op), reply));
    }

    pub(in crate::cluster) fn read_whole(&mut self, id: u64, op: Op, key: String) {
        let whole = self.whole(id);
        let reply = whole
            .handle
            .read(move |guest| guest.lock().current.machine.get(&key).map(str::to_owned));
        whole.pending.push(Pending::Read(op, reply));
    }

    pub(in crate::cluster) fn ask_whole(&mut self, id: u64, request: Request, question: Question) {
        let whole = self.whole(id);
        let handle = &whole.handle;
        whole.pending.push(match question {
            Question::Change(one) => Pending::Change(request, one.clone(), handle.change(one)),
            Question::Plan(one) => Pending::Plan(request, handle.plan_emergency(one)),
            Question::Emergency(one) => Pending::Emergency(request, handle.apply_emergency(one)),
        });
    }

    /// The driver holds a change back until its registry is fresh, which may be in a later epoch.
    pub(super) fn repeat_requests(&mut self, id: u64) {
        let pending = std::mem::take(&mut self.whole(id).pending);
        for one in &pending {
            if let Pending::Change(_, change, _) = one {
                self.observe(id, Seen::Requested(change));
            }
        }
        self.whole(id).pending = pending;
    }

    pub(super) fn collect_answers(&mut self, id: u64) {
        let mut pending = std::mem::take(&mut self.whole(id).pending);
        pending.retain_mut(|one| self.collect(id, one).is_none());
        let whole = self.whole(id);
        (whole.pending, whole.has_voided) = (pending, false);
    }

    /// `None` if there is no answer yet.
    fn collect(&mut self, id: u64, pending: &mut Pending) -> Option<()> {
        let failure = |refusal: Option<_>| refusal.map_or(Reply::Unknown, Reply::Refused);
        match pending {
            Pending::Write(op, reply) => {
                let reply = match poll(reply)? {
                    Ok(Applied { epoch, index, .. }) => {
                        let applied = self.facts().operations[op.0 as usize].applied;
                        assert_eq!(applied.map(|at| at.1), Some(index), "m{id} mistook {op:?}");
                        Reply::Written { epoch, index }
                    }
                    Err(Some(Refusal::LineInactive { .. })) if self.whole(id).has_voided => {
                        Reply::Voided
                    }
                    Err(refusal) => failure(refusal),
                };
                self.answer(id, *op, reply);
            }
            Pending::Read(op, reply) => {
                let read =
                    |Applied { epoch, index, value, .. }| Reply::Value { epoch, index, value };
                self.answer(id, *op, poll(reply)?.map_or_else(failure, read));
            }
            Pending::Change(request, _, reply) => {
                let outcome = match poll(reply)? {
                    Ok(index) => Outcome::Applied { index },
                    Err(refusal) => refusal.map_or(Outcome::Unknown, Outcome::Refused),
                };
                self.settle_request(id, *request, Answer::Changed(outcome));
            }
            Pending::Snapshot(reply) => {
                let (index, durable) = (poll(reply)?.unwrap_or(0), self.image(id).snapshot_index());
                assert!(index <= durable, "m{id} told of a snapshot that a power cut would undo");
            }
            Pending::Plan(request, reply) => {
                if let Some(result) = known(poll(reply)?) {
                    self.settle_request(id, *request, Answer::Planned(result.map(Box::new)));
                }
            }
            Pending::Emergency(request, reply) => {
                if let Some(result) = known(poll(reply)?) {
                    let durable = self.facts().members[&id].durable_epoch;
                    assert!(
                        result.as_ref().ok().is_none_or(|epoch| *epoch <= durable),
                        "m{id} told the operator of {result:?}, which a power cut would undo"
                    );
                    self.settle_request(id, *request, Answer::Ended(result));
                }
            }
        }
        Some(())
    }

    pub(super) fn abandon_requests(&mut self, id: u64) {
        for pending in std::mem::take(&mut self.whole(id).pending) {
            if let Pending::Write(op, _) | Pending::Read(op, _) = pending {
                self.answer(id, op, Reply::Unknown);
            }
        }
    }
}
