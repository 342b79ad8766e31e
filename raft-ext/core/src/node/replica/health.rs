//! Whether this member and its leader can commit, and what stands in the way if they cannot.

use crate::emergency::Operator;
use crate::emergency::report::distinct;
use crate::message::{Activity, Hindrance, Pace, Vitals};
use crate::node::replica::Replica;
use crate::node::replica::contacts::Contact;
use crate::node::storage::Storage;
use crate::types::{CommitRule, MemberId, Refusal, Rule, Tick, Voter, Zone};

/// Election time-outs for which entries may wait, beyond the disks' own time, before it counts as a fault.
const PATIENCE: u64 = 8;

/// Election time-outs for which a leader's write may take longer than its followers' would.
const SLOW_WRITE: u64 = 3;

/// Bytes that any usable link carries many times over while entries may wait.
const SMALL_BACKLOG: u64 = 64 << 10;

/// What a member has seen of the cluster's progress.
#[derive(Default)]
pub(crate) struct Health {
    wait: Wait,
    /// When it last knew of a leader that could commit.
    committing: Tick,
    /// When it last followed a leader without doubt. Since then it has kept calling every member,
    /// with heartbeats or with greetings.
    followed: Tick,
    /// How far it was behind its leader at the last review, and whether that was more than before.
    lag: u64,
    lag_grows: bool,
    /// It could commit if it led. It finds that out only while it doubts its leader.
    pub could_lead: bool,
}

/// On a leader: for how long the entries at the end of its log have waited to commit.
#[derive(Default)]
struct Wait {
    since: Tick,
    /// Where the log ended then.
    awaited: u64,
    /// The commit index at the last tick.
    commit: u64,
    /// At how many ticks that has risen, since when.
    rises: u64,
    counted_from: Tick,
}

impl Wait {
    /// A leader that works through a long backlog is doing its job, so a wait also ends when the
    /// commit index rises often. Less than once in two election time-outs is only a trickle.
    fn watch(&mut self, now: Tick, election_ticks: u64, commit: u64, last: u64) {
        if now - self.counted_from > PATIENCE * election_ticks {
            self.rises = 0;
            self.counted_from = now;
        }
        self.rises += u64::from(std::mem::replace(&mut self.commit, commit) != commit);
        if commit >= self.awaited || self.rises >= PATIENCE / 2 {
            *self = Self { since: now, awaited: last, commit, rises: 0, counted_from: now };
        }
    }
}

/// Disks.
impl<S: Storage> Replica<S> {
    #[inline]
    pub(super) fn vitals(&self) -> Vitals {
        Vitals {
            pace: self.durability.pace(),
            could_lead: self.health.could_lead,
            hindrance: self.leadership.hindrance.filter(|_| self.is_leader()),
        }
    }

    /// The pace of a member's disk, as it last said.
    #[inline]
    pub fn pace_of(&self, id: MemberId) -> Pace {
        let of_peer =
            || self.contacts.get(id).map(|contact| contact.vitals.pace).unwrap_or_default();
        if id == self.id() { self.durability.pace() } else { of_peer() }
    }

    /// How long a member's next write is likely to take.
    pub fn sync_ticks_of(&self, id: MemberId) -> u64 {
        self.pace_of(id).expected(self.election_ticks())
    }

    #[inline]
    pub fn has_stalled(&self, id: MemberId) -> bool {
        self.pace_of(id).is_stalled(self.election_ticks()) && Rule::StalledDisks.holds()
    }

    /// Whether a member's writes take long, and three times as long as this one's. Its last write
    /// counts too, or the answer would change with every write that it ends.
    pub fn is_far_slower(&self, id: MemberId) -> bool {
        let ticks = self.sync_ticks_of(id);
        ticks > SLOW_WRITE * self.election_ticks() && self.sync_ticks_of(self.id()) <= ticks / 3
    }

    /// The ticks in which the quickest majority of the voters that are heard from could each sync.
    /// A slow disk that no majority needs makes nobody wait.
    pub fn quorum_sync_ticks(&self) -> u64 {
        self.sync_ticks_under(CommitRule::Majority, |id| id == self.id() || self.hears(id))
    }

    /// The same for the quickest of the voters present that satisfy `rule`.
    fn sync_ticks_under(&self, rule: CommitRule, is_present: impl Fn(MemberId) -> bool) -> u64 {
        let layout = &self.registry().layout;
        let ticks = |id| (is_present(id) && !self.has_stalled(id)).then(|| self.sync_ticks_of(id));
        let suffices = |most: &u64| {
            layout.satisfies(rule, |voter| ticks(voter.id).is_some_and(|own| own <= *most))
        };
        layout.voters().filter_map(|voter| ticks(voter.id)).filter(suffices).min().unwrap_or(0)
    }
}

/// Progress.
impl<S: Storage> Replica<S> {
    /// Notes how the cluster is getting on. A leader also judges its own lead.
    pub fn watch_progress(&mut self) {
        let commit = self.raft.committed();
        if self.is_leader() {
            self.health.wait.watch(self.now, self.election_ticks(), commit, self.raft.last_index());
            let (activity, hindrance) = self.judge_own_lead();
            if activity == Activity::Committing && self.leadership.activity != activity {
                self.mark_end_of_outage();
            }
            self.leadership.activity = activity;
            self.leadership.hindrance = hindrance;
            self.leadership.heard = self.now;
        } else {
            self.health.wait = Wait::default();
            if !self.doubts_leader() {
                self.health.followed = self.now;
            }
        }
        if self.hears_commits() {
            self.health.committing = self.now;
        }
        if self.is_every(PATIENCE * self.election_ticks()) {
            let lag = self.lag();
            let before = std::mem::replace(&mut self.health.lag, lag);
            self.health.lag_grows = before > self.settings.promotion_lag && lag > before;
        }
    }

    /// An autopilot may hold the claim for a plan that it made in the outage, and never used. One
    /// commit shows the other zone that the plan is void, so there is one even if nobody writes.
    #[cold]
    fn mark_end_of_outage(&mut self) {
        if self.settings.operators.iter().any(Operator::signs_automatically) && !self.is_bare() {
            self.raft.append_blank();
        }
    }

    fn judge_own_lead(&self) -> (Activity, Option<Hindrance>) {
        let layout = &self.registry().layout;
        let answering = || layout.voters().map(|voter| voter.id).filter(|id| self.answers(*id));
        // A leader applies only what is on its own disk, so it can do nothing without that.
        if self.has_stalled(self.id()) {
            (Activity::Stalled, Some(Hindrance::Disk(self.id())))
        } else if layout.can_commit(|voter| self.answers(voter.id) && !self.has_stalled(voter.id)) {
            let waited = self.now - self.health.wait.since;
            let syncs = || self.sync_ticks_under(layout.rule, |id| self.answers(id));
            match waited.checked_sub(PATIENCE * self.election_ticks()) {
                Some(over) if over > 3 * syncs() => (Activity::Stalled, Some(self.backlog())),
                _ => (Activity::Committing, None),
            }
        } else if layout.can_commit(|voter| self.answers(voter.id)) {
            (Activity::Stalled, answering().find(|id| self.has_stalled(*id)).map(Hindrance::Disk))
        } else if layout.rule == CommitRule::CrossZone && self.is_leadership_old() {
            (Activity::Stalled, None)
        } else if !self.settings.raft.check_quorum && self.is_leadership_old() {
            // Nothing will make it step down.
            (Activity::Stalled, Some(self.backlog()))
        } else {
            (Activity::Active, None)
        }
    }

    /// It is measured once. It hardly grows afterwards, since writes are then refused.
    fn backlog(&self) -> Hindrance {
        match self.leadership.hindrance {
            Some(known @ Hindrance::Backlog { .. }) => known,
            _ => Hindrance::Backlog { is_small: self.raft.is_uncommitted_within(SMALL_BACKLOG) },
        }
    }

    fn lag(&self) -> u64 {
        self.highest_commit_heard() - self.raft.committed()
    }

    /// Whether it is far behind its leader, and falling further.
    pub fn is_losing_ground(&self) -> bool {
        self.health.lag_grows && self.lag() > self.settings.promotion_lag
    }

    /// Whether it has just heard from a leader that can commit, or is one.
    pub fn hears_commits(&self) -> bool {
        self.leadership.activity == Activity::Committing && self.is_fresh(self.leadership.heard)
    }

    /// Whether it has known no such leader for longer than any election or hand-over takes.
    pub fn is_stuck(&self) -> bool {
        let elections = PATIENCE * self.settings.raft.max_election_tick() as u64 / 2;
        self.now - self.health.committing > elections + 4 * self.quorum_sync_ticks()
    }

    /// For how long this member has kept calling another, and has had no sign of it.
    pub fn ticks_unanswered(&self, id: MemberId) -> u64 {
        let is_called = self.registry().admitted().any(|member| member.info.id == id);
        let sign = self.contacts.get(id).map_or(0, Contact::last_sign);
        let since = self.health.followed.max(sign) + self.retry_ticks();
        if is_called { self.now.saturating_sub(since) } else { 0 }
    }

    /// Whether a follower has reason to find out who else it can reach.
    pub fn doubts_leader(&self) -> bool {
        let is_slow = |leader| {
            u64::from(self.pace_of(leader).waiting) > self.election_ticks()
                || self.is_far_slower(leader)
        };
        !self.is_leader()
            && self.leader().is_none_or(|leader| {
                self.leadership.activity == Activity::Stalled || is_slow(leader)
            })
    }
}

/// Service.
impl<S: Storage> Replica<S> {
    /// Whether this member takes reads and writes at present, and if not, why.
    #[inline]
    pub fn availability(&self) -> Result<(), Refusal> {
        self.check_in_service()?;
        if self.has_stalled(self.id()) {
            return Err(Refusal::DiskStalled { member: self.id() });
        }
        match self.leader() {
            Some(leader) => self.check_leader(leader),
            None if self.is_leadership_old() && self.is_other_zone_silent() => {
                Err(Refusal::ZoneUnreachable)
            }
            None if self.gate.is_closed() => Err(Refusal::Gated),
            None => Err(Refusal::NoLeader),
        }
    }

    /// Why requests to the leader that this member knows would come to nothing, if they would.
    #[inline]
    fn check_leader(&self, leader: MemberId) -> Result<(), Refusal> {
        match (self.leadership.activity, self.leadership.hindrance) {
            (Activity::Stalled, Some(Hindrance::Disk(member))) => {
                Err(Refusal::DiskStalled { member })
            }
            (Activity::Stalled, Some(Hindrance::Backlog { .. })) => {
                Err(Refusal::NotCommitting { member: leader })
            }
            (Activity::Stalled, None) => Err(Refusal::ZoneUnreachable),
            // One zone's majority can elect a leader, which takes a time-out to find that it cannot commit.
            (Activity::Active, _) if self.has_long_lacked_other_zone() => {
                Err(Refusal::ZoneUnreachable)
            }
            _ if self.leadership.is_unheard => Err(Refusal::Unheard { member: leader }),
            _ => Ok(()),
        }
    }

    /// A member without a working leader greets its peers, so by now it knows who is silent.
    #[inline]
    fn has_long_lacked_other_zone(&self) -> bool {
        self.registry().layout.rule == CommitRule::CrossZone
            && self.now - self.health.committing > PATIENCE / 2 * self.election_ticks()
            && self.is_other_zone_silent()
    }

    /// The other zones that have voters, none of which is heard from and can write to its disk.
    pub fn silent_zones(&self) -> Vec<Zone> {
        let layout = &self.registry().layout;
        let is_alive = |voter: &Voter| {
            voter.id == self.id() || self.hears(voter.id) && !self.has_stalled(voter.id)
        };
        let mut zones = distinct(layout.voters().map(|voter| voter.zone.clone()));
        zones.retain(|zone| {
            *zone != self.settings.member.zone
                && !layout.voters().any(|voter| voter.zone == *zone && is_alive(voter))
        });
        zones
    }

    #[cold]
    fn is_other_zone_silent(&self) -> bool {
        let layout = &self.registry().layout;
        let mut others =
            layout.voters().filter(|voter| voter.zone != self.settings.member.zone).peekable();
        let needs_them = layout.rule == CommitRule::CrossZone
            && others.peek().is_some()
            && self.is_established();
        needs_them && others.all(|voter| !self.hears(voter.id))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// For how long a backlog has waited after 400 ticks, if one entry commits every `interval`.
    fn waited(interval: u64) -> u64 {
        let mut wait = Wait::default();
        (1..=400).for_each(|now| wait.watch(now, 10, now / interval, 1000));
        400 - wait.since
    }

    #[test]
    fn a_trickle_never_ends_the_wait_and_steady_commits_do() {
        assert_eq!(waited(30), 399);
        assert!(waited(15) < 80);
    }
}
