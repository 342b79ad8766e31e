//! Replacing a leader that keeps its majority and cannot commit.
//!
//! Only a follower can tell whether it would do better, by asking around as it does when it has no
//! leader. If none would, nothing happens, so the loss of a whole zone causes no elections.

use crate::message::{Activity, Hindrance};
use crate::node::election::Elections;
use crate::node::health;
use crate::node::parts::{Act, Contact, Parts, Wait};
use crate::node::storage::Storage;
use crate::types::{CommitRule, MemberId, Rule, Tick};

/// How often a bid's wait is doubled for a leader whose entries are large. They may be about to arrive, and
/// are lost if it is replaced.
const LARGE_BACKLOG: u32 = 2;

/// A follower's attempt to take over.
#[derive(Default)]
pub(super) struct Bid {
    since: Option<Tick>,
    /// How often it has taken the lead for a backlog since anything last committed.
    attempts: u32,
    commit: u64,
    /// When it last led without being able to commit.
    failed: Tick,
    /// When it last would have taken the lead, had it been able to campaign.
    overdue: Tick,
}

impl Elections {
    pub fn tick_take_over(&mut self, parts: &mut Parts<impl Storage>) {
        if parts.is_leader() && parts.leadership.activity() == Activity::Stalled {
            // A leader that has merely lost its majority is as good a candidate as any.
            let layout = &parts.registry().layout;
            if layout.satisfies(CommitRule::Majority, |voter| parts.liveness().answers(voter.id)) {
                self.bid.failed = parts.clock.now();
            }
        }
        let doubts = health::doubts_leader(parts);
        let could_lead =
            doubts && parts.may(Act::Lead).is_ok() && could_commit_within(parts, u64::MAX);
        parts.progress.set_could_lead(could_lead);
        let committed = parts.raft.committed();
        if std::mem::replace(&mut self.bid.commit, committed) != committed && !doubts {
            self.bid.attempts = 0;
        }
        let leader = parts.raft.leader().filter(|_| could_lead && Rule::TakeOver.holds());
        match leader.filter(|leader| would_do_better(parts, *leader)) {
            Some(leader) => self.press_bid(parts, leader),
            None => self.bid.since = None,
        }
    }

    /// Asks `leader` for the lead, and in the end takes it.
    fn press_bid(&mut self, parts: &mut Parts<impl Storage>, leader: MemberId) {
        let waited = parts.clock.now() - *self.bid.since.get_or_insert(parts.clock.now());
        // Members take turns, so that two do not split the vote.
        let turn = self.spread(parts) % parts.clock.ticks(Wait::Retry);
        // Another leader's links may be no wider, so each attempt doubles the wait.
        let (is_backlog, doublings) = match parts.leadership.hindrance() {
            Some(Hindrance::Backlog { is_small: true }) => (true, self.bid.attempts),
            Some(Hindrance::Backlog { is_small: false }) => {
                (true, self.bid.attempts + LARGE_BACKLOG)
            }
            Some(Hindrance::Disk(_)) | None => (false, 0),
        };
        if waited >= (parts.clock.ticks(Wait::Bid) << doublings.min(10)) + turn {
            // Voters heed this although they have a leader. It is an ordinary election all the same.
            if parts.may(Act::Campaign).is_ok() {
                parts.raft.campaign_against(leader);
                self.bid.since = None;
                self.bid.attempts += u32::from(is_backlog);
            } else {
                self.bid.overdue = parts.clock.now();
            }
        } else if waited % parts.clock.ticks(Wait::Timeout) == turn && !is_backlog {
            // This loses no entry: the leader first sends all that it has.
            parts.raft.transfer_leader(parts.id());
        }
    }

    /// Stops standing by a leader that this member would have replaced if it could. The member that
    /// can may be cut off from that leader, and needs this one's vote.
    pub(super) fn open_to_candidates(&self, parts: &mut Parts<impl Storage>) {
        // The vote comes some time after the pre-vote.
        let lasts = Wait::Round(parts.liveness().quorum_sync_ticks());
        if parts.clock.is_within(self.bid.overdue, lasts) && !parts.is_leader() {
            parts.raft.forget_leader();
        }
    }

    /// Whether to leave an election to a voter that could commit, as this member could not, or has
    /// just failed to. The other may lack entries and be unable to win, so this does not last.
    ///
    /// Under the majority rule, whoever wins an election has shown that it can commit.
    pub(super) fn stands_aside(&self, parts: &Parts<impl Storage>) -> bool {
        let is_better =
            |contact: &Contact| parts.liveness().hears(contact.id) && contact.vitals.could_lead;
        let wait = Wait::Deference(parts.liveness().quorum_sync_ticks());
        let needs_zones = parts.registry().layout.rule == CommitRule::CrossZone;
        (needs_zones && !parts.progress.could_lead()
            || parts.clock.is_within(self.bid.failed, wait))
            && parts.clock.is_waiting(parts.leadership.heard(), wait)
            && parts.contacts.iter().any(is_better)
            && Rule::TakeOver.holds()
    }
}

/// Whether the members that answer this one's hellos could commit with it, none of them taking
/// more than `ticks` to sync.
fn could_commit_within(parts: &Parts<impl Storage>, ticks: u64) -> bool {
    let live = parts.liveness();
    let works = |id| !live.has_stalled(id) && !health::keeps_restarting(parts, id);
    let counts = |id| live.greets(id) && works(id) && live.sync_ticks_of(id) <= ticks;
    counts(parts.id()) && parts.registry().layout.can_commit(|voter| counts(voter.id))
}

/// Whether a member that could commit has reason to replace `leader`.
fn would_do_better(parts: &Parts<impl Storage>, leader: MemberId) -> bool {
    parts.leadership.activity() == Activity::Stalled
        || parts.liveness().is_far_slower(leader)
            && could_commit_within(parts, parts.liveness().sync_ticks_of(leader) / 3)
}
