//! Which control entry a leader appends next.
//!
//! It appends one at a time, and only once it has applied an entry of its own term. Its registry
//! is then the one that the new entry will meet, and no two layouts are ever pending.

use super::Node;
use crate::backlog::Queued;
use crate::contacts::{Tick, is_recent};
use crate::control::{Control, Founder, Op, Origin};
use crate::envelope::{Signal, Standing};
use crate::layout::Layout;
use crate::lineage::{Opening, Stamp};
use crate::mutants::Rule;
use crate::{
    Change, Epoch, Member, MemberId, ProtocolLevel, Refusal, Registry, ReleaseLine, Role,
    StepError, Storage,
};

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
            if leads && op.check_size().is_ok() {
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

    /// Stamps the entry that raft-rs has just opened this term with, and its copies that wait to be
    /// sent. No `Ready` has handed either out yet.
    pub(super) fn stamp_term(&mut self) {
        let raft = &mut self.raw.raft;
        let first = (raft.term, raft.raft_log.last_index());
        let before = self.ledger.projected(first.1 - 1).spans.last().map(|span| span.stamp);
        let (stamp, follows) = (Stamp::from_nonce(self.nonces.draw()), before.unwrap_or_default());
        let copies = raft.msgs.iter_mut().flat_map(|message| message.entries.iter_mut());
        let entries = raft.r.raft_log.unstable.entries.iter_mut().chain(copies);
        entries
            .filter(|entry| (entry.term, entry.index) == first)
            .for_each(|entry| Opening { stamp, follows }.put_on(entry));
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
        self.hand_over_within(&registry.layout);
        None
    }

    fn next_op(&mut self) -> Option<Op> {
        let raise = |node: &Self| {
            node.registry()
                .raisable()
                .filter(|line| node.silent_on(*line).is_empty())
                .map(Op::Raise)
        };
        let raised = self.next_notice().or_else(|| raise(self)).or_else(|| self.level_to_raise());
        raised.or_else(|| self.next_change())
    }

    /// The next level, once every member has just answered on a build that supports it.
    fn level_to_raise(&self) -> Option<Op> {
        let (registry, level) = (self.registry(), self.registry().level().next());
        if level > self.settings.max_level || !registry.may_raise_level() {
            return None;
        }
        let supports = |member: &Member| {
            let contact = self.contacts.get(member.info.id);
            member.info.id == self.id() || contact.is_some_and(|contact| contact.max_level >= level)
        };
        let all_support = self.silent_on(registry.cluster_version()?).is_empty()
            && registry.members().iter().all(supports);
        (all_support || !Rule::LevelWaits.holds()).then_some(Op::RaiseLevel(level))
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
            let is_repeat = matches!(&op, Op::Rejoin { member, disk, .. }
                if registry.has_rejoined(member.id) && !registry.is_other_disk(member.id, *disk));
            match (registry.trial(&op).and_then(|next| check_zone(&op, next)), &op) {
                (Ok(next), _) if next != **registry && !is_repeat => return Some(op),
                (
                    Err(refusal),
                    Op::Publish { binary, disk, .. } | Op::Rejoin { binary, disk, .. },
                ) => match op.subject() {
                    Some(member) if member != self.id() => {
                        let (disk, line) = (*disk, binary.line());
                        let refusal = self.readable_by(member, refusal);
                        self.send(member, Signal::TurnedAway { disk, line, refusal })
                    }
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
            if let Some(epoch) = self.seal_to_disown(&change).filter(|_| verdict.is_ok()) {
                return Some(Op::Disown(epoch));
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

    /// The plan that a member which `change` removes is sealed for. Its coordinator may have decided
    /// it, and come back long after with a record that would undo all that is committed from here on.
    fn seal_to_disown(&self, change: &Change) -> Option<Epoch> {
        let (Change::Remove(id) | Change::Replace { old: id, .. }) = change else { return None };
        let contact =
            self.contacts.get(*id).filter(|contact| contact.standing == Standing::Sealed)?;
        let registry = self.registry();
        let may_disown = registry.level() >= ProtocolLevel::TWO && Rule::Disowning.holds();
        contact.sealed_for.filter(|epoch| may_disown && !registry.disowned.contains(epoch))
    }

    fn check_queued(
        &mut self,
        origin: Origin,
        change: &Change,
        arrived: Tick,
    ) -> Result<(), Obstacle> {
        let op = Op::Requested { origin, change: change.clone() };
        op.check_size().map_err(Obstacle::Final)?;
        let next = match self.registry().trial(&op) {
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
            self.hand_over_within(&next.layout);
            return Err(Obstacle::ForNow(Refusal::Busy));
        }
        Ok(())
    }

    /// Only an answer from after the request counts: the member may have died just before it.
    fn has_answered_since(&self, id: MemberId, arrived: Tick) -> bool {
        id == self.id()
            || self.contacts.get(id).is_some_and(|contact| {
                contact.answered > arrived
                    && self.is_fresh(contact.answered)
                    && !self.has_stalled(id)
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

    pub(super) fn matched(&self, id: MemberId) -> u64 {
        self.raw.raft.prs().get(id.0).map_or(0, |progress| progress.matched)
    }
}

/// A member is promoted on the strength of its return, perhaps before it has applied enough to see
/// that it is registered in another zone. So it is not taken back at all.
fn check_zone(op: &Op, next: Registry) -> Result<Registry, Refusal> {
    if let Op::Rejoin { member, disk, .. } = op
        && let Some(taken) = next.member(member.id).filter(|taken| taken.disk == Some(*disk))
        && taken.info.zone != member.zone
        && Rule::OwnZone.holds()
    {
        return Err(Refusal::WrongZone { registered: taken.info.zone.clone() });
    }
    Ok(next)
}
