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

mod quorum;
#[cfg(test)]
mod tests;

use self::leader_queue::{LeaderQueue, Queued};
use self::pending::PendingChanges;
use crate::message::Signal;
use crate::node::parts::{Act, Parts, Wait};
use crate::node::storage::Storage;
use crate::registry::{Change, Op, Origin, Registry};
use crate::types::{CommitRule, MemberId, ProtocolLevel, Refusal, RequestId, StepError, Tick};

/// What this member has asked of the leader, and what it has been asked as leader.
#[derive(Default)]
pub(crate) struct Changes {
    pending: PendingChanges,
    /// When it may next ask for something for itself.
    next_notice: Tick,
    queue: Option<Box<LeaderQueue>>,
    learners: quorum::Learners,
    /// Nothing is under way that time alone could move on, so ticks pass all this by.
    is_quiet: bool,
}

/// Checks a change against this member's registry.
pub(crate) fn check(parts: &Parts<impl Storage>, change: &Change) -> Result<(), Refusal> {
    parts.local.check_layered()?;
    if *change == Change::SetCommitRule(CommitRule::Unnamed) {
        return Err(Refusal::InvalidChange);
    }
    let origin = Origin { member: parts.id(), request: RequestId(0) };
    let op = Op::Requested { origin, change: change.clone() };
    op.check_size()?;
    check_fenced(parts.registry(), change)?;
    if let Some(member) = leader_without_board(parts).filter(|_| change.is_to_board()) {
        return Err(Refusal::MarksUnknown { member });
    }
    parts.registry().trial(&op).map(drop)
}

/// The leader, if its build would take no card, pause or drain.
fn leader_without_board(parts: &Parts<impl Storage>) -> Option<MemberId> {
    let leader = parts.contacts.get(parts.raft.leader()?)?;
    (leader.heard != 0 && !leader.knows_marks).then_some(leader.id)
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
        parts: &mut Parts<impl Storage>,
        change: Change,
    ) -> Result<RequestId, Refusal> {
        parts.may(Act::TakeRequests)?;
        check(parts, &change)?;
        let request = RequestId(parts.nonces.draw());
        self.pending.add(request, change, parts.clock.after(Wait::Change))?;
        parts.outbox.ask_for_chores();
        Ok(request)
    }

    /// Reports the changes that have ended, and takes the others to the leader.
    pub fn follow(&mut self, parts: &mut Parts<impl Storage>) {
        if self.pending.is_empty() {
            return;
        }
        parts.emit_all(self.pending.review(parts.registry(), parts.clock.now()));
        if parts.raft.leader().is_some() {
            let (term, retry) = (parts.raft.term(), parts.clock.ticks(Wait::Retry));
            for (request, change) in
                self.pending.due(term, parts.clock.now(), retry, &mut parts.nonces)
            {
                let origin = Origin { member: parts.id(), request };
                self.ask_leader(parts, Op::Requested { origin, change });
            }
        }
    }

    /// Asks for what the registry lacks about this member, until it shows there.
    pub fn send_notice(&mut self, parts: &mut Parts<impl Storage>) {
        if parts.clock.now() < self.next_notice || parts.may(Act::Replicate).is_err() {
            return;
        }
        if let Some(op) = notices::due(parts) {
            self.next_notice = parts.clock.after(Wait::Retry);
            self.ask_leader(parts, op);
        }
    }

    /// Whether a tick can leave changes alone, which spares an idle member a walk through its
    /// registry. Whatever ends that asks for chores.
    #[inline]
    pub fn is_quiet(&self, parts: &Parts<impl Storage>) -> bool {
        self.is_quiet && !parts.outbox.has_chores()
    }

    /// Call it after a tick's chores.
    #[inline]
    pub fn note_quiet(&mut self, parts: &Parts<impl Storage>) {
        self.is_quiet = self.is_quiet || self.has_nothing_to_do(parts);
    }

    /// Whether chores would find no change to move on, however much time passed.
    #[cold]
    pub fn has_nothing_to_do(&self, parts: &Parts<impl Storage>) -> bool {
        let registry = parts.registry();
        self.pending.is_empty()
            && self.queue.as_ref().is_none_or(|queue| !queue.has_work())
            && registry.term() == parts.raft.term()
            && registry.is_settled()
            && registry.downgrade().is_none()
            && registry.raisable().is_none()
            && registry.level() == ProtocolLevel::LATEST
            && registry.card(parts.id()) == parts.settings.card.as_deref()
            && notices::due(parts).is_none()
    }

    /// Has the next tick look again.
    pub fn end_quiet(&mut self) {
        self.is_quiet = false;
    }

    /// Lets the next notice go at once, because the last was answered or its leader is gone.
    pub fn hasten_notice(&mut self) {
        (self.next_notice, self.is_quiet) = (0, false);
    }

    /// A returning member knows no leader, so it asks everyone.
    fn ask_leader(&mut self, parts: &mut Parts<impl Storage>, op: Op) {
        let term = parts.raft.term();
        match parts.raft.leader() {
            Some(leader) if leader == parts.id() => self.take_in(parts, term, op),
            Some(leader) => parts.send(leader, Signal::Propose { term, op }),
            None => parts.broadcast(&Signal::Propose { term, op }),
        }
    }

    /// Notes how an attempt ended: applied at an index, or refused.
    pub fn resolve(
        &mut self,
        parts: &mut Parts<impl Storage>,
        attempt: RequestId,
        result: Result<u64, Refusal>,
    ) {
        self.pending.resolve(attempt, result);
        parts.outbox.ask_for_chores();
    }

    /// A snapshot has replaced the log, and may hold an attempt without showing it.
    pub fn lose_track(&mut self) {
        self.pending.lose_track();
    }

    /// Ends every change that was proposed here, with what is known of it.
    pub fn abandon(&mut self, parts: &mut Parts<impl Storage>) {
        parts.emit_all(self.pending.abandon());
    }
}

/// The member that is asked.
impl Changes {
    pub fn on_propose(
        &mut self,
        parts: &mut Parts<impl Storage>,
        from: MemberId,
        term: u64,
        op: Op,
    ) -> Result<(), StepError> {
        let is_own = op.subject().or(op.origin().map(|origin| origin.member)) == Some(from);
        match (&op, parts.raft.leader()) {
            // A returning member may not know the leader's address. One hop is enough.
            (Op::Rejoin { .. }, Some(leader)) if leader != parts.id() && is_own => {
                parts.send(leader, Signal::Propose { term, op })
            }
            (Op::Rejoin { .. }, _) => self.take_in(parts, parts.raft.term(), op),
            _ if is_own => self.take_in(parts, term, op),
            _ => {
                return Err(StepError::Invalid(
                    "it asks for a step that is not its own to ask for",
                ));
            }
        }
        Ok(())
    }

    /// Queues what was asked of the leader of `term`.
    fn take_in(&mut self, parts: &mut Parts<impl Storage>, term: u64, op: Op) {
        let leads = parts.is_leader() && term == parts.raft.term();
        if leads {
            parts.outbox.ask_for_chores();
        }
        let Op::Requested { origin, change } = op else {
            if leads && op.check_size().is_ok() {
                self.queue.get_or_insert_default().add_notice(op);
            }
            return;
        };
        let queue = self.queue.get_or_insert_default();
        let refusal = match queue.recall(origin) {
            Some(refusal) => refusal.clone(),
            None if leads && !queue.is_spent() => {
                queue.add_change(Queued { origin, change, arrived: parts.clock.now() }).err()
            }
            // A refusal lets the proposer try again, so none is given if the attempt may have been
            // appended and forgotten: in an earlier term or run. The log then tells the proposer.
            None => (!leads && term == parts.raft.term() && parts.leadership.saw_all_of(term))
                .then_some(Refusal::NoLeader),
        };
        if let Some(refusal) = refusal {
            self.reject(parts, origin, refusal);
        }
    }

    fn reject(&mut self, parts: &mut Parts<impl Storage>, origin: Origin, refusal: Refusal) {
        self.queue.iter_mut().for_each(|queue| queue.note_refusal(origin, &refusal));
        if origin.member == parts.id() {
            self.resolve(parts, origin.request, Err(refusal));
        } else {
            parts.send(origin.member, Signal::Rejected { request: origin.request, refusal });
        }
    }

    /// What it saw of the learners in an earlier term says nothing of this one.
    pub fn begin_lead(&mut self) {
        self.learners = Default::default();
    }

    pub fn tick_leader(&mut self, parts: &mut Parts<impl Storage>) {
        self.learners.watch(parts, self.is_quiet(parts));
        // Only a term that is over may be forgotten, since no copy of its attempts is then appended.
        if parts.is_leader() && self.queue.as_ref().is_some_and(|queue| queue.is_spent()) {
            parts.raft.step_down();
        }
    }

    /// Gives back what this member was asked as leader. The proposers take it to the next one.
    pub fn end_lead(&mut self, parts: &mut Parts<impl Storage>) {
        for origin in self.queue.as_mut().map(|queue| queue.abandon()).unwrap_or_default() {
            self.reject(parts, origin, Refusal::NoLeader);
        }
    }
}
