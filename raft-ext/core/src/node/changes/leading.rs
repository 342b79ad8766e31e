//! Which control entry a leader appends next.
//!
//! It appends one at a time, and only once it has applied an entry of its own term. Its registry
//! is then the one that the new entry will meet, and no two layouts are ever pending.

use super::quorum::{self, Learners};
use crate::emergency::ClaimMark;
use crate::message::{Activity, Signal};
use crate::node::changes::Changes;
use crate::node::changes::leader_queue::Queued;
use crate::node::election::succession;
use crate::node::parts::{Parts, Wait};
use crate::node::storage::Storage;
use crate::registry::{Change, Control, Op, Origin, Registry};
use crate::types::{CommitRule, Epoch, MemberId, ProtocolLevel, Refusal, Rule, Tick};

/// Why a change is not appended now.
enum Obstacle {
    Final(Refusal),
    /// It may pass, and is the answer if it does not.
    ForNow(Refusal),
}

impl Changes {
    /// Puts the founders in the log before any write, so that a log with a write has members too.
    pub fn found_cluster(parts: &mut Parts<impl Storage>) {
        if parts.registry().founded {
            return;
        }
        parts.read_new_entries();
        let (registry, end) = (parts.registry(), parts.timeline.projected(u64::MAX));
        if end.founded {
            // Others may have applied that founding and count on its rule, whatever this member's
            // own settings name.
            if end.commit_rule() == CommitRule::CrossZone {
                parts.raft.commit_across_zones();
            }
            return;
        }
        let term = end.spans.last().filter(|_| parts.settings.adopt);
        let genesis = Op::Genesis {
            founders: registry.as_founders(),
            rule: registry.commit_rule(),
            adopted: parts.settings.adopt,
            level: parts.settings.founding_level,
            stamp: term.map(|term| term.stamp).unwrap_or_default(),
        };
        append(parts, genesis);
    }

    /// Appends the next control entry, if one is due. An error is the registry's refusal of this
    /// leader's own notice, which it must act on as on any other leader's.
    pub fn lead(&mut self, parts: &mut Parts<impl Storage>) -> Result<(), Refusal> {
        if parts.registry().term() != parts.raft.term()
            || parts.raft.has_pending_control()
            || parts.raft.successor().is_some()
        {
            return Ok(());
        }
        let op =
            if parts.registry().is_settled() { self.next_op(parts)? } else { settling_op(parts) };
        if let Some(op) = op {
            // Followers take a control entry as proof that the one before it has committed.
            assert!(parts.timeline.pending_ops().next().is_none());
            append(parts, op);
        }
        self.queue.take_if(|queue| queue.is_blank());
        Ok(())
    }

    fn next_op(&mut self, parts: &mut Parts<impl Storage>) -> Result<Option<Op>, Refusal> {
        let own_accord = |parts| version_to_raise(parts).or_else(|| level_to_raise(parts));
        let op = self.next_notice(parts)?.or_else(|| own_accord(parts));
        Ok(op.or_else(|| self.next_change(parts)))
    }

    fn next_notice(&mut self, parts: &mut Parts<impl Storage>) -> Result<Option<Op>, Refusal> {
        while let Some(mut op) = self.queue.as_mut().and_then(|queue| queue.next_notice()) {
            let registry = parts.registry();
            let mut lacks_board = false;
            if let Op::Publish { posting: Some(posting), .. } = &mut op {
                posting.board = registry.board.clone();
                // It has applied every step that this leader has, and still misses its card.
                lacks_board = posting.asked_at >= parts.timeline.since();
            }
            let is_repeat = matches!(&op, Op::Rejoin { member, disk, .. }
                if registry.has_rejoined(member.id) && !registry.is_other_disk(member.id, *disk));
            let next = registry.trial(&op).and_then(|next| check_zone(&op, next));
            match (next.and_then(|next| check_fenced_can_return(registry, &op, next)), &op) {
                (Ok(next), _) if lacks_board || next != **registry && !is_repeat => {
                    return Ok(Some(op));
                }
                (
                    Err(refusal),
                    Op::Publish { binary, disk, .. } | Op::Rejoin { binary, disk, .. },
                ) => {
                    let Some(member) = op.subject().filter(|member| *member != parts.id()) else {
                        return Err(refusal);
                    };
                    parts.send(
                        member,
                        Signal::TurnedAway { disk: *disk, line: binary.line(), refusal },
                    )
                }
                // It changes nothing, or has been overtaken. Its member asks again if need be.
                _ => {}
            }
        }
        Ok(None)
    }

    fn next_change(&mut self, parts: &mut Parts<impl Storage>) -> Option<Op> {
        while let Some(Queued { origin, change, arrived }) =
            self.queue.as_ref()?.first_change().cloned()
        {
            let verdict = check_queued(parts, &self.learners, origin, &change, arrived);
            if matches!(verdict, Err(Obstacle::ForNow(_)))
                && parts.clock.is_waiting(arrived, Wait::Queue)
            {
                return None;
            }
            if let Some(epoch) = seal_to_disown(parts, &change).filter(|_| verdict.is_ok()) {
                return Some(Op::Disown(epoch));
            }
            self.queue.as_mut()?.take_change();
            match verdict {
                Ok(()) => return Some(Op::Requested { origin, change }),
                Err(Obstacle::Final(refusal) | Obstacle::ForNow(refusal)) => {
                    self.reject(parts, origin, refusal)
                }
            }
        }
        None
    }
}

fn append(parts: &mut Parts<impl Storage>, op: Op) {
    parts.raft.append_control(Control { at: parts.clock.wall(), op }.to_entry());
    parts.read_new_entries();
}

/// Every leader finishes what an earlier one began, so a joint configuration always ends.
fn settling_op(parts: &mut Parts<impl Storage>) -> Option<Op> {
    let registry = parts.registry().clone();
    if !registry.unsettled.is_empty() {
        return Some(Op::Settled(registry.layout_at));
    }
    if registry.layout.incoming.iter().any(|voter| voter.id == parts.id()) {
        return Some(Op::LeaveJoint);
    }
    // It would remove itself, so it leaves that to one who stays.
    succession::hand_over_within(parts, &registry.layout);
    None
}

/// The next cluster version, once every member has just answered on it.
fn version_to_raise(parts: &Parts<impl Storage>) -> Option<Op> {
    let line = parts.registry().raisable()?;
    (parts.registry().fenced().is_empty()
        && parts.liveness().silent_on(line, parts.local.line).is_empty())
    .then_some(Op::Raise(line))
}

/// The next level, once every member has just answered. A build that lacks it is not listened to,
/// so as long as one runs, the others can still go back to that build.
fn level_to_raise(parts: &Parts<impl Storage>) -> Option<Op> {
    let (registry, level) = (parts.registry(), parts.registry().level().next());
    let is_due = level <= ProtocolLevel::LATEST
        && registry.may_raise_level()
        && parts.liveness().silent_on(registry.cluster_version()?, parts.local.line).is_empty();
    is_due.then_some(Op::RaiseLevel(level))
}

/// The plan that a member which `change` removes is sealed for. Its coordinator may have decided
/// it, and come back long after with a record that would undo all that is committed from here on.
fn seal_to_disown(parts: &Parts<impl Storage>, change: &Change) -> Option<Epoch> {
    let (Change::Remove(id) | Change::Replace { old: id, .. }) = change else { return None };
    let contact = parts.contacts.get(*id).filter(|contact| contact.activity == Activity::Sealed)?;
    let registry = parts.registry();
    let may_disown = registry.level() >= ProtocolLevel::TWO && Rule::Disowning.holds();
    contact.sealed_for.filter(|epoch| may_disown && !registry.disowned.contains(epoch))
}

fn check_queued(
    parts: &mut Parts<impl Storage>,
    learners: &Learners,
    origin: Origin,
    change: &Change,
    arrived: Tick,
) -> Result<(), Obstacle> {
    let op = Op::Requested { origin, change: change.clone() };
    op.check_size().map_err(Obstacle::Final)?;
    super::check_fenced(parts.registry(), change).map_err(Obstacle::Final)?;
    let next = match parts.registry().trial(&op) {
        // The founders have yet to publish their versions.
        Err(Refusal::Busy) => return Err(Obstacle::ForNow(Refusal::Busy)),
        next => next.map_err(Obstacle::Final)?,
    };
    if let Change::MarkClaim(mark) = change {
        check_mark(parts, mark).map_err(Obstacle::Final)?;
    }
    if matches!(change, Change::Pause { until_ms: 1.. } | Change::Drain(_)) {
        check_all_know_board(parts).map_err(Obstacle::Final)?;
    }
    if next.layout == parts.registry().layout {
        return Ok(());
    }
    for &member in change.promoted() {
        learners.check_promotable(parts, member, arrived).map_err(Obstacle::ForNow)?;
    }
    quorum::check_live(parts, &next.layout, arrived).map_err(Obstacle::ForNow)?;
    if !next.layout.has_voter(parts.id()) {
        succession::hand_over_within(parts, &next.layout);
        return Err(Obstacle::ForNow(Refusal::Busy));
    }
    Ok(())
}

/// A member that ignores marks makes plans that name none, which the claim that a mark replaces
/// would still take. So the first mark waits to hear from everyone, the fenced included.
pub(super) fn check_mark(parts: &Parts<impl Storage>, mark: &ClaimMark) -> Result<(), Refusal> {
    let registry = parts.registry();
    let last = registry.claim_mark();
    let members = registry.members().iter().map(|member| member.info.id);
    for member in members.filter(|id| *id != parts.id()) {
        match parts.contacts.get(member) {
            Some(contact) if !contact.knows_marks => return Err(Refusal::MarksUnknown { member }),
            None if last.is_none() => return Err(Refusal::NoAnswer { member }),
            _ => {}
        }
    }
    mark.follows(last, registry.epoch()).then_some(()).ok_or(Refusal::MarkOvertaken)
}

/// A member that ignores pauses would let an autopilot act through it. The same builds can be
/// elected under a layout that is out of date, so no drain begins beside them either.
pub(super) fn check_all_know_board(parts: &Parts<impl Storage>) -> Result<(), Refusal> {
    let contacts = parts.registry().admitted().filter_map(|one| parts.contacts.get(one.info.id));
    let old = contacts.filter(|contact| !contact.knows_marks).map(|contact| contact.id).min();
    old.map_or(Ok(()), |member| Err(Refusal::MarksUnknown { member }))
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

/// A late founder may lower the cluster version, and the registry then asks only those who are not
/// fenced. One that is may hold data that no admitted binary would open.
fn check_fenced_can_return(now: &Registry, op: &Op, next: Registry) -> Result<Registry, Refusal> {
    let is_shut_out = |id: MemberId| {
        let binary = next.member(id).and_then(|member| member.binary.as_ref());
        binary.is_some_and(|binary| !next.admits(id, binary.line(), binary.follows()))
    };
    if let Op::Publish { member, binary, .. } = op
        && next.cluster_version() < now.cluster_version()
        && next.fenced().into_iter().any(is_shut_out)
    {
        return Err(now.skew(*member, binary));
    }
    Ok(next)
}
