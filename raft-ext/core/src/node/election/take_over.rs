//! Replacing a leader that keeps its majority and cannot commit.
//!
//! Only a follower can tell whether it would do better, by asking around as it does when it has no
//! leader. If none would, nothing happens, so the loss of a whole zone causes no elections.

use super::check_may_campaign;
use crate::message::{Activity, Hindrance};
use crate::node::election::Elections;
use crate::node::replica::Replica;
use crate::node::replica::contacts::Contact;
use crate::node::storage::Storage;
use crate::types::tick::is_recent;
use crate::types::{CommitRule, MemberId, Rule, Tick};

/// Election time-outs for which a follower asks for the lead before it takes it.
const PATIENCE: u64 = 2;
/// How often that is doubled for a leader whose entries are large. They may be about to arrive, and
/// are lost if it is replaced.
const LARGE_BACKLOG: u32 = 2;
/// Election time-outs without a leader, for which a member that could not commit stands aside.
const DEFERENCE: u64 = 4;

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
    pub fn tick_take_over(&mut self, replica: &mut Replica<impl Storage>) {
        if replica.is_leader() && replica.leadership.activity == Activity::Stalled {
            // A leader that has merely lost its majority is as good a candidate as any.
            let layout = &replica.registry().layout;
            if layout.satisfies(CommitRule::Majority, |voter| replica.answers(voter.id)) {
                self.bid.failed = replica.now;
            }
        }
        let doubts = replica.doubts_leader();
        replica.health.could_lead = doubts
            && replica.check_in_service().is_ok()
            && replica.raft.is_voter()
            && !replica.gate.is_closed()
            && could_commit_within(replica, u64::MAX);
        let committed = replica.raft.committed();
        if std::mem::replace(&mut self.bid.commit, committed) != committed && !doubts {
            self.bid.attempts = 0;
        }
        let leader =
            replica.leader().filter(|_| replica.health.could_lead && Rule::TakeOver.holds());
        match leader.filter(|leader| would_do_better(replica, *leader)) {
            Some(leader) => self.press_bid(replica, leader),
            None => self.bid.since = None,
        }
    }

    /// Asks `leader` for the lead, and in the end takes it.
    fn press_bid(&mut self, replica: &mut Replica<impl Storage>, leader: MemberId) {
        let waited = replica.now - *self.bid.since.get_or_insert(replica.now);
        // Members take turns, so that two do not split the vote.
        let turn = self.spread(replica) % replica.retry_ticks();
        // Another leader's links may be no wider, so each attempt doubles the wait.
        let (is_backlog, doublings) = match replica.leadership.hindrance {
            Some(Hindrance::Backlog { is_small: true }) => (true, self.bid.attempts),
            Some(Hindrance::Backlog { is_small: false }) => {
                (true, self.bid.attempts + LARGE_BACKLOG)
            }
            Some(Hindrance::Disk(_)) | None => (false, 0),
        };
        let patience = PATIENCE << doublings.min(10);
        if waited >= patience * replica.election_ticks() + turn {
            // Voters heed this although they have a leader. It is an ordinary election all the same.
            if check_may_campaign(replica).is_ok() {
                replica.raft.campaign_against(leader);
                self.bid.since = None;
                self.bid.attempts += u32::from(is_backlog);
            } else {
                self.bid.overdue = replica.now;
            }
        } else if waited % replica.election_ticks() == turn && !is_backlog {
            // This loses no entry: the leader first sends all that it has.
            replica.raft.transfer_leader(replica.id());
        }
    }

    /// Stops standing by a leader that this member would have replaced if it could. The member that
    /// can may be cut off from that leader, and needs this one's vote.
    pub(super) fn open_to_candidates(&self, replica: &mut Replica<impl Storage>) {
        // A candidate syncs between its pre-vote and its vote.
        let lasts = replica.election_ticks() + 2 * replica.quorum_sync_ticks();
        if is_recent(self.bid.overdue, replica.now, lasts) && !replica.is_leader() {
            replica.raft.forget_leader();
        }
    }

    /// Whether to leave an election to a voter that could commit, as this member could not, or has
    /// just failed to. The other may lack entries and be unable to win, so this does not last.
    ///
    /// Under the majority rule, whoever wins an election has shown that it can commit.
    pub(super) fn stands_aside(&self, replica: &Replica<impl Storage>) -> bool {
        let is_better =
            |contact: &Contact| replica.is_fresh(contact.heard) && contact.vitals.could_lead;
        // On slow disks the others need time for a split vote and a second election.
        let ticks = DEFERENCE * replica.election_ticks() + 6 * replica.quorum_sync_ticks();
        let needs_zones = replica.registry().layout.rule == CommitRule::CrossZone;
        (needs_zones && !replica.health.could_lead
            || is_recent(self.bid.failed, replica.now, ticks))
            && replica.now - replica.leadership.heard < ticks
            && replica.contacts.iter().any(is_better)
            && Rule::TakeOver.holds()
    }
}

/// Whether the members that answer this one's hellos could commit with it, none of them taking
/// more than `ticks` to sync.
fn could_commit_within(replica: &Replica<impl Storage>, ticks: u64) -> bool {
    let greets =
        |id| replica.contacts.get(id).is_some_and(|contact| replica.is_fresh(contact.greeted));
    let is_quick = |id| !replica.has_stalled(id) && replica.sync_ticks_of(id) <= ticks;
    let counts = |id: MemberId| (id == replica.id() || greets(id)) && is_quick(id);
    is_quick(replica.id()) && replica.registry().layout.can_commit(|voter| counts(voter.id))
}

/// Whether a member that could commit has reason to replace `leader`.
fn would_do_better(replica: &Replica<impl Storage>, leader: MemberId) -> bool {
    replica.leadership.activity == Activity::Stalled
        || replica.is_far_slower(leader)
            && could_commit_within(replica, replica.sync_ticks_of(leader) / 3)
}
