//! What goes into a step from outside. It is turned away when there is too much of it.

use std::time::{Instant, SystemTime};

use bytes::Bytes;

use crate::driver::reply::{Applied, Responder};
use crate::driver::shared::{Budget, Shared};
use crate::driver::{Backup, Error, Metrics, StateMachine};
use crate::{
    Change, EmergencyRecord, Envelope, Epoch, MemberId, Operator, Plan, PlanRequest, ReleaseLine,
    SignedPlan, StartError, Status,
};

#[derive(Clone, Copy)]
pub struct Now {
    pub instant: Instant,
    pub wall: SystemTime,
}

pub enum Input<M: StateMachine> {
    /// With the size of their entries.
    Messages(Vec<Envelope>, usize),
    Unreachable(MemberId),
    Propose(Proposal<M::Output>),
    Read(Wait, Read<M>),
    Verb(Box<Verb>),
    Status(Responder<Status>),
    Metrics(Responder<Metrics>),
}

pub struct Proposal<T> {
    pub command: Bytes,
    pub gate: Option<ReleaseLine>,
    pub responder: Proposer<T>,
}

pub type Proposer<T> = Responder<Applied<T>>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Wait {
    /// For the state machine to hold every write acknowledged so far.
    Writes,
    /// For the same, so that a change is not refused from a stale registry. If that cannot be
    /// had within an election time-out the work runs anyway, and the node gives its own reason.
    Registry,
    /// Only for the state machine to be back from a restore.
    Machine,
}

/// Work that waits for the member to catch up.
pub enum Read<M> {
    Query(Query<M>),
    Backup(Responder<Backup>),
    Verb(Box<Verb>),
}

/// It is given the machine or why there is none, answers whoever asked, and says whether with a value.
pub type Query<M> = Box<dyn FnOnce(Result<Applied<&M>, Error>, &Shared) -> bool + Send>;

/// An operator's request.
pub enum Verb {
    Change(Change, Responder<u64>),
    CheckChange(Change, Responder<()>),
    TransferLeader(MemberId, Responder<()>),
    Campaign(Responder<()>),
    Plan(PlanRequest, Responder<Plan>),
    Emergency(Box<SignedPlan>, Responder<Epoch>),
    LatestRecord(Responder<Option<EmergencyRecord>>),
    AcceptRecord(Box<EmergencyRecord>, Responder<()>),
    SetOperators(Vec<Operator>, Responder<Result<(), StartError>>),
    SetCardData(Bytes, Responder<()>),
    Snapshot(Responder<u64>),
}

impl<M: StateMachine> Input<M> {
    /// The budget that it draws on, and how much.
    pub fn price<'a>(&self, shared: &'a Shared) -> (&'a Budget, usize) {
        let (budget, bytes) = match self {
            Self::Messages(_, bytes) => (&shared.messages, *bytes),
            Self::Unreachable(_) => (&shared.messages, 0),
            Self::Propose(proposal) => (&shared.requests, proposal.command.len()),
            Self::Read(wait, _) => (wait.budget(shared), 0),
            Self::Verb(_) | Self::Status(_) | Self::Metrics(_) => (&shared.admin, 0),
        };
        (budget, budget.cost(bytes))
    }

    pub fn turn_away(self, error: Error, shared: &Shared) {
        match self {
            Self::Messages(envelopes, _) => shared.count_dropped(envelopes.len()),
            Self::Unreachable(_) => {}
            Self::Propose(proposal) => shared.fail(proposal.responder, error),
            Self::Read(_, read) => read.fail(error, shared),
            Self::Verb(verb) => verb.fail(error, shared),
            Self::Status(responder) => shared.fail(responder, error),
            Self::Metrics(responder) => shared.fail(responder, error),
        }
    }
}

impl Wait {
    pub fn budget(self, shared: &Shared) -> &Budget {
        if self == Self::Writes { &shared.requests } else { &shared.admin }
    }
}

impl<M> Read<M> {
    pub fn fail(self, error: Error, shared: &Shared) {
        match self {
            Self::Query(query) => drop(query(Err(error), shared)),
            Self::Backup(responder) => shared.fail(responder, error),
            Self::Verb(verb) => verb.fail(error, shared),
        }
    }
}

impl Verb {
    pub fn fail(self, error: Error, shared: &Shared) {
        match self {
            Self::Change(_, responder) | Self::Snapshot(responder) => shared.fail(responder, error),
            Self::CheckChange(_, responder)
            | Self::TransferLeader(_, responder)
            | Self::Campaign(responder)
            | Self::SetCardData(_, responder)
            | Self::AcceptRecord(_, responder) => shared.fail(responder, error),
            Self::Plan(_, responder) => shared.fail(responder, error),
            Self::Emergency(_, responder) => shared.fail(responder, error),
            Self::LatestRecord(responder) => shared.fail(responder, error),
            Self::SetOperators(_, responder) => shared.fail(responder, error),
        }
    }
}
