//! Which control entry a leader appends next.
//!
//! It appends one at a time, and only once it has applied an entry of its own term. Its registry
//! is then the one that the new entry will meet, and no two layouts are ever pending.

use super::Node;
use crate::backlog::Queued;
use crate::contacts::{Tick, is_recent};
use crate::control::{Control, Founder, Op, Origin};
use crate::envelope::Signal;
use crate::layout::Layout;
use crate::{Change, MemberId, Refusal, ReleaseLine, Role, StepError, Storage};

/// Election time-outs that a change waits for members to answer or catch up.
const PATIENCE: u64 = 2;

/// Why a change is not appended now.
enum Obstacle {
    Final(Refusal),
    /// It may pass, and is the answer if it does not.
    ForNow(Refusal),
}

impl<S: Storage> Node<S> {
    pub(super) fn on_propose(
        &mut self,
        from: MemberId,
        term: u64,
        op: Op,
    ) -> Result<(), StepError> {
        let is_own = op.subject().or(op.origin().map(|origin| origin.member)) == Some(from);
        match (&op, self.leader()) {
            // A returning member may not know the leader's address. One hop is enough.
            (Op::Rejoin { .. }, Some(leader)) if leader != self.id() && is_own => {
                self.send(leader, Signal::Propose { term, op })
            }
            (Op::Rejoin { .. }, _) => self.take_in(self.term(), op),
            _ if is_own => self.take_in(term, op),
            _ => {
                return Err(StepError::Invalid(
                    "it asks for a step that is not its own to ask for",
                ));
            }
        }
        Ok(())
    }

    /// Queues what was asked of the leader of `term`.
    pub(super) fn take_in(&mut self, term: u64, op: Op) {
        let leads = self.is_leader() && term == self.term();
        self.chores_due |= leads;
        let Op::Requested { origin, change } = op else {
            if leads {
                self.backlog.get_or_insert_default().add_notice(op);
            }
            return;
        };
        let backlog = self.backlog.get_or_insert_default();
        let refusal = match backlog.recall(origin) {
            Some(refusal) => refusal.clone(),
            None if leads => {
                backlog.add_change(Queued { origin, change, arrived: self.clock.now }).err()
            }
            // An earlier run may have appended it.
            None => (term > self.leadership.first_term).then_some(Refusal::NoLeader),
        };
        if let Some(refusal) = refusal {
            self.reject(origin, refusal);
        }
    }

    fn reject(&mut self, origin: Origin, refusal: Refusal) {
        self.backlog.get_or_insert_default().remember(origin, Some(refusal.clone()));
        if origin.member == self.id() {
            self.on_rejected(origin.request, refusal);
        } else {
            self.send(origin.member, Signal::Rejected { request: origin.request, refusal });
        }
    }

    /// The proposers take their changes to the next leader.
    pub(super) fn abandon_backlog(&mut self) {
        for origin in self.backlog.as_mut().map(|backlog| backlog.abandon()).unwrap_or_default() {
            self.reject(origin, Refusal::NoLeader);
        }
    }

    /// Puts the founders in the log before any write, so that a log with a write has members too.
    pub(super) fn found_cluster(&mut self) {
        if self.registry().founded || self.ledger.projected(u64::MAX).founded {
            return;
        }
        let founders = self
            .registry()
            .members()
            .iter()
            .map(|member| Founder { info: member.info.clone(), role: member.role });
        self.append(Op::Genesis {
            founders: founders.collect(),
            rule: self.registry().commit_rule(),
            adopted: self.settings.adopt,
        });
    }

    pub(super) fn lead(&mut self) {
        let raft = &self.raw.raft;
        if self.registry().term() != raft.term
            || raft.has_pending_conf()
            || raft.lead_transferee.is_some()
        {
            return;
        }
        let op = if self.registry().is_settled() { self.next_op() } else { self.settling_op() };
        if let Some(op) = op {
            self.append(op);
        }
        self.backlog.take_if(|backlog| backlog.is_blank());
    }

    fn append(&mut self, op: Op) {
        let raft = &mut self.raw.raft;
        // Only an entry with data counts against the limit on uncommitted bytes.
        if raft.append_entry(&mut [Control { at: self.clock.wall, op }.to_entry()]) {
            raft.pending_conf_index = raft.raft_log.last_index();
            raft.bcast_append();
            self.ledger.observe(raft.raft_log.unstable_entries());
        }
    }

    /// Every leader finishes what an earlier one began, so a joint configuration always ends.
    fn settling_op(&mut self) -> Option<Op> {
        let registry = self.registry().clone();
        if !registry.unsettled.is_empty() {
            return Some(Op::Settled(registry.layout_at));
        }
        if registry.layout.incoming.iter().any(|voter| voter.id == self.id()) {
            return Some(Op::LeaveJoint);
        }
        self.hand_over(&registry.layout);
        None
    }

    fn next_op(&mut self) -> Option<Op> {
        let raise = |node: &Self| {
            node.registry()
                .raisable()
                .filter(|line| node.silent_on(*line).is_empty())
                .map(Op::Raise)
        };
        self.next_notice().or_else(|| raise(self)).or_else(|| self.next_change())
    }

    /// The members that have not just answered on `line`. One of them may be restarting on the old one.
    pub(super) fn silent_on(&self, line: ReleaseLine) -> Vec<MemberId> {
        let window = 2 * self.heartbeat_ticks();
        let is_live = |id| match self.contacts.get(id) {
            _ if id == self.id() => self.local.line == line,
            contact => contact.is_some_and(|contact| {
                contact.line == line && is_recent(contact.answered, self.clock.now, window)
            }),
        };
        self.registry().admitted().map(|member| member.info.id).filter(|id| !is_live(*id)).collect()
    }

    fn next_notice(&mut self) -> Option<Op> {
        while let Some(op) = self.backlog.as_mut()?.next_notice() {
            let registry = self.registry();
            let is_repeat =
                matches!(&op, Op::Rejoin { member, .. } if registry.has_rejoined(member.id));
            match (registry.trial(&op), &op) {
                (Ok(next), _) if next != **registry && !is_repeat => return Some(op),
                (
                    Err(refusal),
                    Op::Publish { binary, disk, .. } | Op::Rejoin { binary, disk, .. },
                ) => match op.subject() {
                    Some(member) if member != self.id() => self.send(
                        member,
                        Signal::TurnedAway { disk: *disk, line: binary.line(), refusal },
                    ),
                    _ => self.accept_refusal(refusal),
                },
                _ => {}
            }
        }
        None
    }

    fn next_change(&mut self) -> Option<Op> {
        while let Some(Queued { origin, change, arrived }) =
            self.backlog.as_ref()?.first_change().cloned()
        {
            let verdict = self.check_queued(origin, &change, arrived);
            if matches!(verdict, Err(Obstacle::ForNow(_)))
                && self.clock.now - arrived < PATIENCE * self.election_ticks()
            {
                return None;
            }
            self.backlog.as_mut()?.take_change();
            match verdict {
                Ok(()) => return Some(Op::Requested { origin, change }),
                Err(Obstacle::Final(refusal) | Obstacle::ForNow(refusal)) => {
                    self.reject(origin, refusal)
                }
            }
        }
        None
    }

    fn check_queued(
        &mut self,
        origin: Origin,
        change: &Change,
        arrived: Tick,
    ) -> Result<(), Obstacle> {
        let next = match self.registry().trial(&Op::Requested { origin, change: change.clone() }) {
            // The founders have yet to publish their versions.
            Err(Refusal::Busy) => return Err(Obstacle::ForNow(Refusal::Busy)),
            next => next.map_err(Obstacle::Final)?,
        };
        if next.layout == self.registry().layout {
            return Ok(());
        }
        change
            .promoted()
            .iter()
            .try_for_each(|id| self.check_promotable(*id, arrived))
            .map_err(Obstacle::ForNow)?;
        self.check_live_quorum(&next.layout, arrived).map_err(Obstacle::ForNow)?;
        if !next.layout.has_voter(self.id()) {
            self.hand_over(&next.layout);
            return Err(Obstacle::ForNow(Refusal::Busy));
        }
        Ok(())
    }

    /// Only an answer from after the request counts: the member may have died just before it.
    fn has_answered_since(&self, id: MemberId, arrived: Tick) -> bool {
        id == self.id()
            || self.contacts.get(id).is_some_and(|contact| {
                contact.answered > arrived && self.is_fresh(contact.answered)
            })
    }

    fn check_live_quorum(&self, layout: &Layout, arrived: Tick) -> Result<(), Refusal> {
        if layout.can_commit(|voter| self.has_answered_since(voter.id, arrived)) {
            return Ok(());
        }
        let ids = self.registry().members().iter().map(|member| member.info.id);
        Err(Refusal::NoLiveQuorum {
            members: ids
                .filter(|id| layout.has_voter(*id) && !self.has_answered_since(*id, arrived))
                .collect(),
        })
    }

    fn check_promotable(&self, member: MemberId, arrived: Tick) -> Result<(), Refusal> {
        let caught_up = self.contacts.get(member).map_or(0, |contact| contact.caught_up);
        if !self.has_answered_since(member, arrived) {
            Err(Refusal::NoAnswer { member })
        } else if caught_up == 0 || self.clock.now - caught_up < self.retry_ticks() {
            Err(Refusal::Lagging {
                member,
                behind: self.raw.raft.raft_log.committed.saturating_sub(self.matched(member)),
            })
        } else if self.registry().find(member)?.disk.is_none() {
            // Without its disk on record, a wipe would go unnoticed.
            Err(Refusal::VersionUnknown { member })
        } else {
            Ok(())
        }
    }

    /// Notes since when each learner has stayed within the promotion lag.
    pub(super) fn watch_learners(&mut self) {
        let (raft, now, window) = (&self.raw.raft, self.clock.now, self.election_ticks());
        let floor = raft.raft_log.committed.saturating_sub(self.settings.promotion_lag).max(1);
        for contact in self.contacts.iter_mut() {
            let is_learner = self
                .ledger
                .registry()
                .member(contact.id)
                .is_some_and(|member| member.role == Role::Learner);
            let is_close =
                || raft.prs().get(contact.id.0).is_some_and(|progress| progress.matched >= floor);
            if !(is_learner && is_recent(contact.answered, now, window) && is_close()) {
                contact.caught_up = 0;
            } else if contact.caught_up == 0 {
                contact.caught_up = now;
            }
        }
    }

    fn matched(&self, id: MemberId) -> u64 {
        self.raw.raft.prs().get(id.0).map_or(0, |progress| progress.matched)
    }

    /// Passes the lead to the best placed voter that stays in `layout`.
    fn hand_over(&mut self, layout: &Layout) {
        let staying = layout.incoming.iter().map(|voter| voter.id).filter(|id| self.answers(*id));
        let answered = |id| self.contacts.get(id).map(|contact| contact.answered);
        if let Some(successor) = staying.max_by_key(|id| (answered(*id), self.matched(*id))) {
            self.raw.transfer_leader(successor.0);
        }
    }
}
