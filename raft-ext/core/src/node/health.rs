//! Whether this member and its leader can commit, and what stands in the way if they cannot.

use crate::emergency::Operator;
use crate::emergency::report::distinct;
use crate::message::{Activity, Hindrance};
use crate::node::parts::{Contact, Parts, Wait};
use crate::node::storage::Storage;
use crate::types::{CommitRule, MemberId, Rule, Tick, Voter, Zone, check_shortcut};

/// Bytes that any usable link carries many times over while entries may wait.
const SMALL_BACKLOG: u64 = 64 << 10;

/// Notes how the cluster is getting on. A leader also judges its own lead.
///
/// With `is_unchanged`, the registry and the leader are those of the last tick.
#[inline]
pub(crate) fn tick(parts: &mut Parts<impl Storage>, is_unchanged: bool) {
    let now = parts.clock.now();
    if parts.is_leader() {
        let (commit, last) = (parts.raft.committed(), parts.raft.last_index());
        let waiting_since = parts.progress.lead(&parts.clock, commit, last);
        let (activity, hindrance) = if is_unchanged && waiting_since == now && is_all_well(parts) {
            check_shortcut(|| judge_own_lead(parts, now) == (Activity::Committing, None));
            (Activity::Committing, None)
        } else {
            judge_own_lead(parts, waiting_since)
        };
        if activity == Activity::Committing && parts.leadership.activity() != activity {
            mark_end_of_outage(parts);
        }
        parts.leadership.lead(activity, hindrance, now);
        parts.durability.review_pace(false);
    } else {
        let expects_election = asks_around(parts);
        parts.progress.follow(now, expects_election);
        // Under a leader that it hears, the next write is of entries, which may well be as slow.
        let is_unled = parts.clock.is_past(parts.leadership.heard(), Wait::JustNow);
        parts.durability.review_pace(expects_election && is_unled);
    }
    if parts.leadership.hears_commits(&parts.clock) {
        parts.progress.note_commits(now, parts.leadership.heard());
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

/// Whether it could commit at the last tick, and all who may have helped it then still can.
#[inline]
fn is_all_well(parts: &Parts<impl Storage>) -> bool {
    let is_well = |peer: &Contact| {
        parts.clock.is_within(peer.answered, Wait::Timeout) && peer.vitals.pace.waiting == 0
    };
    parts.leadership.activity() == Activity::Committing
        && parts.durability.pace().waiting == 0
        && parts.contacts.iter().all(is_well)
}

fn judge_own_lead(
    parts: &Parts<impl Storage>,
    waiting_since: Tick,
) -> (Activity, Option<Hindrance>) {
    let (layout, live, clock) = (&parts.registry().layout, parts.liveness(), &parts.clock);
    // Answers are no commits. A member that keeps restarting gives them, and stores nothing.
    let is_waiting = clock.is_past(waiting_since, Wait::Retry);
    let helps = |id| live.can_acknowledge(id) && !(is_waiting && keeps_restarting(parts, id));
    // A leader applies only what is on its own disk, so it can do nothing without that.
    if live.has_stalled(parts.id()) {
        (Activity::Stalled, Some(Hindrance::Disk(parts.id())))
    } else if layout.can_commit(|voter| helps(voter.id)) {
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

/// Whether a peer has started twice with no commit in between, so its first run came to nothing.
/// A run that lasts ends this too, since the next commit may need someone to count on that peer.
pub(crate) fn keeps_restarting(parts: &Parts<impl Storage>, id: MemberId) -> bool {
    let is_in_loop = |peer: &Contact| {
        peer.starts_at(parts.raft.committed()) >= 2
            && parts.clock.is_within(peer.started(), Wait::Run)
    };
    parts.contacts.get(id).is_some_and(is_in_loop) && Rule::RestartLoops.holds()
}

/// Whether a peer is of no use for a commit, although its envelopes may arrive: it keeps
/// restarting, or it has long answered none of this member's calls.
pub(crate) fn is_unhelpful(parts: &Parts<impl Storage>, id: MemberId) -> bool {
    let answered = parts.contacts.get(id).map_or(0, |peer| peer.answered.max(peer.greeted));
    let since = parts.progress.followed().max(answered) + parts.clock.ticks(Wait::Retry);
    keeps_restarting(parts, id) || parts.clock.now() >= since + parts.clock.ticks(Wait::Probe)
}

/// While it hears of no commits: the other zones that have voters, none of which could help.
pub(crate) fn silent_zones(parts: &Parts<impl Storage>) -> Vec<Zone> {
    // A member that has only just started has heard nobody yet.
    if parts.leadership.hears_commits(&parts.clock) || !parts.clock.is_past(0, Wait::Timeout) {
        return Vec::new();
    }
    let (live, voters) = (parts.liveness(), || parts.registry().layout.voters());
    let could_help = |Voter { id, .. }: &Voter| {
        *id == parts.id() || live.hears(*id) && !live.has_stalled(*id) && !is_unhelpful(parts, *id)
    };
    let mut zones = distinct(voters().map(|voter| voter.zone.clone()));
    zones.retain(|zone| {
        *zone != parts.settings.member.zone
            && !voters().any(|voter| voter.zone == *zone && could_help(voter))
    });
    zones
}

/// Whether all that it knows of has committed, under a leader that could commit a moment ago.
pub(crate) fn is_at_rest(parts: &Parts<impl Storage>) -> bool {
    parts.leadership.activity() == Activity::Committing
        && parts.clock.is_within(parts.leadership.heard(), Wait::JustNow)
        && parts.raft.committed() == parts.raft.last_index().max(highest_commit_heard(parts))
}

/// Whether a follower says hello to every member. It begins before its election time-out, so that
/// a plan need not wait long to learn who is silent.
pub(crate) fn asks_around(parts: &Parts<impl Storage>) -> bool {
    let is_past = |wait| parts.clock.is_past(parts.leadership.heard(), wait);
    doubts_leader(parts) || !parts.is_leader() && is_past(Wait::Retry) && is_past(Wait::JustNow)
}

/// Whether a follower has reason to think that another member would lead better.
pub(crate) fn doubts_leader(parts: &Parts<impl Storage>) -> bool {
    let live = parts.liveness();
    let is_doubtful = |leader| {
        parts.leadership.activity() == Activity::Stalled
            || u64::from(live.pace_of(leader).waiting) > parts.clock.ticks(Wait::Timeout)
            || live.is_far_slower(leader)
    };
    !parts.is_leader() && parts.raft.leader().is_none_or(is_doubtful)
}
