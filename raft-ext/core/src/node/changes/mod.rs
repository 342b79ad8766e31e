//! Changes to the registry, from the request to the control entry.
//!
//! An operator's [`Change`] can be proposed on any member, which follows it until it has an outcome
//! (`pending`). A member also asks for steps about itself, such as publishing its version
//! (`notices`). Both go to the leader, which queues them (`leader_queue`), checks who is alive
//! (`quorum`), and appends one control entry at a time (`leading`).

mod leader_queue;
mod leading;
pub(crate) mod notices;
mod pending;

pub(crate) mod quorum;
#[cfg(test)]
mod tests;

use self::leader_queue::{LeaderQueue, Queued};
use self::pending::PendingChanges;
use crate::message::Signal;
use crate::node::replica::Replica;
use crate::node::storage::Storage;
use crate::registry::{Change, Op, Origin, Registry};
use crate::types::{CommitRule, MemberId, Refusal, RequestId, StepError, Tick};

/// Election time-outs after which a change's outcome is reported as unknown.
const PATIENCE: u64 = 8;

/// What this member has asked of the leader, and what it has been asked as leader.
#[derive(Default)]
pub(crate) struct Changes {
    pending: PendingChanges,
    /// When it may next ask for something for itself.
    next_notice: Tick,
    queue: Option<Box<LeaderQueue>>,
}

/// Checks a change against this member's registry.
pub(crate) fn check(replica: &Replica<impl Storage>, change: &Change) -> Result<(), Refusal> {
    replica.check_layered()?;
    if *change == Change::SetCommitRule(CommitRule::Unnamed) {
        return Err(Refusal::InvalidChange);
    }
    let origin = Origin { member: replica.id(), request: RequestId(0) };
    let op = Op::Requested { origin, change: change.clone() };
    op.check_size()?;
    check_fenced(replica.registry(), change)?;
    replica.registry().trial(&op).map(drop)
}

/// A downgrade would go on without the fenced members, and could leave no admitted binary that
/// opens their data. The registry does not check this, since earlier releases apply such an entry.
fn check_fenced(registry: &Registry, change: &Change) -> Result<(), Refusal> {
    match (change, registry.fenced().first()) {
        (Change::EnableDowngrade { .. }, Some(&member)) => Err(Refusal::MemberFenced { member }),
        _ => Ok(()),
    }
}

/// The member that asks.
impl Changes {
    pub fn propose(
        &mut self,
        replica: &mut Replica<impl Storage>,
        change: Change,
    ) -> Result<RequestId, Refusal> {
        replica.availability()?;
        check(replica, &change)?;
        let request = RequestId(replica.nonces.draw());
        self.pending.add(request, change, replica.now + PATIENCE * replica.election_ticks())?;
        replica.chores_due = true;
        Ok(request)
    }

    /// Reports the changes that have ended, and takes the others to the leader.
    pub fn follow(&mut self, replica: &mut Replica<impl Storage>) {
        if self.pending.is_empty() {
            return;
        }
        replica.emit_all(self.pending.review(replica.registry(), replica.now));
        if replica.leader().is_some() {
            let (term, retry) = (replica.term(), replica.retry_ticks());
            for (request, change) in self.pending.due(term, replica.now, retry, &mut replica.nonces)
            {
                let origin = Origin { member: replica.id(), request };
                self.ask_leader(replica, Op::Requested { origin, change });
            }
        }
    }

    /// Asks for what the registry lacks about this member, until it shows there.
    pub fn send_notice(&mut self, replica: &mut Replica<impl Storage>) {
        if replica.now < self.next_notice || replica.check_active().is_err() {
            return;
        }
        if let Some(op) = notices::due(replica) {
            self.next_notice = replica.now + replica.retry_ticks();
            self.ask_leader(replica, op);
        }
    }

    /// Lets the next notice go at once, because the last was answered or its leader is gone.
    pub fn hasten_notice(&mut self) {
        self.next_notice = 0;
    }

    /// A returning member knows no leader, so it asks everyone.
    fn ask_leader(&mut self, replica: &mut Replica<impl Storage>, op: Op) {
        let term = replica.term();
        match replica.leader() {
            Some(leader) if leader == replica.id() => self.take_in(replica, term, op),
            Some(leader) => replica.send(leader, Signal::Propose { term, op }),
            None => replica.broadcast(&Signal::Propose { term, op }),
        }
    }

    /// Notes how an attempt ended: applied at an index, or refused.
    pub fn resolve(
        &mut self,
        replica: &mut Replica<impl Storage>,
        attempt: RequestId,
        result: Result<u64, Refusal>,
    ) {
        self.pending.resolve(attempt, result);
        replica.chores_due = true;
    }

    /// A snapshot has replaced the log, and may hold an attempt without showing it.
    pub fn lose_track(&mut self) {
        self.pending.lose_track();
    }

    /// Ends every change that was proposed here, with what is known of it.
    pub fn abandon(&mut self, replica: &mut Replica<impl Storage>) {
        replica.emit_all(self.pending.abandon());
    }
}

/// The member that is asked.
impl Changes {
    pub fn on_propose(
        &mut self,
        replica: &mut Replica<impl Storage>,
        from: MemberId,
        term: u64,
        op: Op,
    ) -> Result<(), StepError> {
        let is_own = op.subject().or(op.origin().map(|origin| origin.member)) == Some(from);
        match (&op, replica.leader()) {
            // A returning member may not know the leader's address. One hop is enough.
            (Op::Rejoin { .. }, Some(leader)) if leader != replica.id() && is_own => {
                replica.send(leader, Signal::Propose { term, op })
            }
            (Op::Rejoin { .. }, _) => self.take_in(replica, replica.term(), op),
            _ if is_own => self.take_in(replica, term, op),
            _ => {
                return Err(StepError::Invalid(
                    "it asks for a step that is not its own to ask for",
                ));
            }
        }
        Ok(())
    }

    /// Queues what was asked of the leader of `term`.
    fn take_in(&mut self, replica: &mut Replica<impl Storage>, term: u64, op: Op) {
        let leads = replica.is_leader() && term == replica.term();
        replica.chores_due |= leads;
        let Op::Requested { origin, change } = op else {
            if leads && op.check_size().is_ok() {
                self.queue.get_or_insert_default().add_notice(op);
            }
            return;
        };
        let queue = self.queue.get_or_insert_default();
        let refusal = match queue.recall(origin) {
            Some(refusal) => refusal.clone(),
            None if leads => {
                queue.add_change(Queued { origin, change, arrived: replica.now }).err()
            }
            // A refusal lets the proposer try again, so none is given if an earlier run may have
            // appended it.
            None => (term > replica.leadership.first_term).then_some(Refusal::NoLeader),
        };
        if let Some(refusal) = refusal {
            self.reject(replica, origin, refusal);
        }
    }

    fn reject(&mut self, replica: &mut Replica<impl Storage>, origin: Origin, refusal: Refusal) {
        self.queue.get_or_insert_default().remember(origin, Some(refusal.clone()));
        if origin.member == replica.id() {
            self.resolve(replica, origin.request, Err(refusal));
        } else {
            replica.send(origin.member, Signal::Rejected { request: origin.request, refusal });
        }
    }

    /// Gives back what this member was asked as leader. The proposers take it to the next one.
    pub fn abandon_queue(&mut self, replica: &mut Replica<impl Storage>) {
        for origin in self.queue.as_mut().map(|queue| queue.abandon()).unwrap_or_default() {
            self.reject(replica, origin, Refusal::NoLeader);
        }
    }
}
