//! Whether this member and its leader can commit, and what stands in the way if they cannot.

use crate::emergency::Operator;
use crate::message::{Activity, Hindrance};
use crate::node::parts::{Contact, Parts, Wait};
use crate::node::storage::Storage;
use crate::types::{CommitRule, MemberId, Tick};

/// Bytes that any usable link carries many times over while entries may wait.
const SMALL_BACKLOG: u64 = 64 << 10;

/// Notes how the cluster is getting on. A leader also judges its own lead.
pub(crate) fn tick(parts: &mut Parts<impl Storage>) {
    let now = parts.clock.now();
    if parts.is_leader() {
        let (commit, last) = (parts.raft.committed(), parts.raft.last_index());
        let waiting_since = parts.progress.lead(&parts.clock, commit, last);
        let (activity, hindrance) = judge_own_lead(parts, waiting_since);
        if activity == Activity::Committing && parts.leadership.activity() != activity {
            mark_end_of_outage(parts);
        }
        parts.leadership.lead(activity, hindrance, now);
    } else {
        parts.progress.follow(now, doubts_leader(parts));
    }
    if parts.leadership.hears_commits(&parts.clock) {
        parts.progress.note_commits(now);
    }
    if parts.clock.is_every(Wait::Review) {
        parts.progress.review_lag(lag(parts), parts.settings.promotion_lag);
    }
}

/// An autopilot may hold the claim for a plan that it made in the outage, and never used. One
/// commit shows the other zone that the plan is void, so there is one even if nobody writes.
#[cold]
fn mark_end_of_outage(parts: &mut Parts<impl Storage>) {
    let has_autopilot = parts.settings.operators().iter().any(Operator::signs_automatically);
    if has_autopilot && !parts.local.is_bare() {
        parts.raft.append_blank();
    }
}

fn judge_own_lead(
    parts: &Parts<impl Storage>,
    waiting_since: Tick,
) -> (Activity, Option<Hindrance>) {
    let (layout, live, clock) = (&parts.registry().layout, parts.liveness(), &parts.clock);
    // A leader applies only what is on its own disk, so it can do nothing without that.
    if live.has_stalled(parts.id()) {
        (Activity::Stalled, Some(Hindrance::Disk(parts.id())))
    } else if layout.can_commit(|voter| live.can_acknowledge(voter.id)) {
        let is_past = |sync| clock.is_past(waiting_since, Wait::Backlog(sync));
        if is_past(0) && is_past(live.sync_ticks_under(layout.rule, |id| live.answers(id))) {
            (Activity::Stalled, Some(backlog(parts)))
        } else {
            (Activity::Committing, None)
        }
    } else if layout.can_commit(|voter| live.answers(voter.id)) {
        let mut answering = layout.voters().map(|voter| voter.id).filter(|id| live.answers(*id));
        (Activity::Stalled, answering.find(|id| live.has_stalled(*id)).map(Hindrance::Disk))
    } else if layout.rule == CommitRule::CrossZone && parts.leadership.is_old(clock) {
        (Activity::Stalled, None)
    } else if !parts.settings.raft.check_quorum && parts.leadership.is_old(clock) {
        // Nothing will make it step down.
        (Activity::Stalled, Some(backlog(parts)))
    } else {
        (Activity::Active, None)
    }
}

/// It is measured once. It hardly grows afterwards, since writes are then refused.
fn backlog(parts: &Parts<impl Storage>) -> Hindrance {
    match parts.leadership.hindrance() {
        Some(known @ Hindrance::Backlog { .. }) => known,
        _ => Hindrance::Backlog { is_small: parts.raft.is_uncommitted_within(SMALL_BACKLOG) },
    }
}

fn lag(parts: &Parts<impl Storage>) -> u64 {
    highest_commit_heard(parts) - parts.raft.committed()
}

/// The highest index that this member knows to be committed in its epoch.
pub(crate) fn highest_commit_heard(parts: &Parts<impl Storage>) -> u64 {
    parts.leadership.highest_commit(parts.raft.committed())
}

/// Whether it is far behind its leader, and falling further.
pub(crate) fn is_losing_ground(parts: &Parts<impl Storage>) -> bool {
    parts.progress.lag_grows() && lag(parts) > parts.settings.promotion_lag
}

/// Whether it has known no leader that can commit for longer than any election or hand-over takes.
pub(crate) fn is_stuck(parts: &Parts<impl Storage>) -> bool {
    let sync = parts.liveness().quorum_sync_ticks();
    parts.clock.is_past(parts.progress.committing(), Wait::Stuck(sync))
}

/// For how long this member has kept calling another, and has had no sign of it.
pub(crate) fn ticks_unanswered(parts: &Parts<impl Storage>, id: MemberId) -> u64 {
    let is_called = parts.registry().admitted().any(|member| member.info.id == id);
    let sign = parts.contacts.get(id).map_or(0, Contact::last_sign);
    let since = parts.progress.followed().max(sign) + parts.clock.ticks(Wait::Retry);
    if is_called { parts.clock.now().saturating_sub(since) } else { 0 }
}

/// Whether a follower has reason to find out who else it can reach.
pub(crate) fn doubts_leader(parts: &Parts<impl Storage>) -> bool {
    let live = parts.liveness();
    let is_doubtful = |leader| {
        parts.leadership.activity() == Activity::Stalled
            || u64::from(live.pace_of(leader).waiting) > parts.clock.ticks(Wait::Timeout)
            || live.is_far_slower(leader)
    };
    !parts.is_leader() && parts.raft.leader().is_none_or(is_doubtful)
}
