//! Replacing a leader that keeps its majority and cannot commit.
//!
//! Only a follower can tell whether it would do better, by asking around as it does when it has no
//! leader. If none would, nothing happens, so the loss of a whole zone causes no elections.

use raft::eraftpb::{Message, MessageType};

use super::Node;
use crate::contacts::{Contact, Tick, is_recent};
use crate::envelope::Standing;
use crate::mutants::Rule;
use crate::vitals::Hindrance;
use crate::{CommitRule, MemberId, Storage};

/// Election time-outs for which a follower asks for the lead before it takes it.
const PATIENCE: u64 = 2;
/// The same for a leader whose entries are merely slow to arrive. Another may be no quicker, and
/// the entries on their way are lost, so this is long, and doubles with each attempt.
const BACKLOG_PATIENCE: u64 = 8;
/// Election time-outs for which a leader's write may take longer than its followers' would.
const SLOW_WRITE: u64 = 3;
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
}

impl<S: Storage> Node<S> {
    /// Whether a follower has reason to find out who else it can reach.
    pub(super) fn doubts_leader(&self) -> bool {
        let is_slow = |leader| u64::from(self.pace_of(leader).waiting) > self.election_ticks();
        !self.is_leader()
            && self.leader().is_none_or(|leader| {
                self.leadership.standing == Standing::Stalled || is_slow(leader)
            })
    }

    /// Whether the members that answer this one's hellos could commit with it, none of them taking
    /// more than `ticks` to sync.
    fn could_commit_within(&self, ticks: u64) -> bool {
        let greets =
            |id| self.contacts.get(id).is_some_and(|contact| self.is_fresh(contact.greeted));
        let is_quick = |id| !self.has_stalled(id) && self.sync_ticks_of(id) <= ticks;
        let counts = |id: MemberId| (id == self.id() || greets(id)) && is_quick(id);
        is_quick(self.id()) && self.registry().layout.can_commit(|voter| counts(voter.id))
    }

    fn would_do_better(&self, leader: MemberId) -> bool {
        let waiting = u64::from(self.pace_of(leader).waiting);
        self.leadership.standing == Standing::Stalled && self.progress.could_lead
            || waiting > SLOW_WRITE * self.election_ticks() && self.could_commit_within(waiting / 3)
    }

    pub(super) fn tick_bid(&mut self) {
        if self.is_leader() && self.leadership.standing == Standing::Stalled {
            // A leader that has merely lost its majority is as good a candidate as any.
            let layout = &self.registry().layout;
            if layout.satisfies(CommitRule::Majority, |voter| self.answers(voter.id)) {
                self.bid.failed = self.clock.now;
            }
            self.yield_stalled_lead();
        }
        let doubts = self.doubts_leader();
        self.progress.could_lead = doubts
            && self.check_in_service().is_ok()
            && self.raw.raft.promotable()
            && !self.gate.is_closed()
            && self.could_commit_within(u64::MAX);
        let committed = self.raw.raft.raft_log.committed;
        if std::mem::replace(&mut self.bid.commit, committed) != committed && !doubts {
            self.bid.attempts = 0;
        }
        let leader = self.leader().filter(|_| self.progress.could_lead && Rule::TakeOver.holds());
        let Some(leader) = leader.filter(|leader| self.would_do_better(*leader)) else {
            self.bid.since = None;
            return;
        };
        let waited = self.clock.now - *self.bid.since.get_or_insert(self.clock.now);
        // Members take turns, so that two do not split the vote.
        let turn = self.election_spread() % self.retry_ticks();
        let is_backlog = self.leadership.hindrance == Some(Hindrance::Backlog);
        let patience =
            if is_backlog { BACKLOG_PATIENCE << self.bid.attempts.min(8) } else { PATIENCE };
        if waited >= patience * self.election_ticks() + turn {
            self.take_lead(leader);
            self.bid.attempts += u32::from(is_backlog);
        } else if waited % self.election_ticks() == turn && !is_backlog {
            // This loses no entry: the leader first sends all that it has.
            self.raw.transfer_leader(self.id().0);
        }
    }

    /// A leader whose own disk has stalled knows that others would do better, if they can commit
    /// without it. It does not wait to be asked, as members on level 1 never ask.
    fn yield_stalled_lead(&mut self) {
        let can_write = |id| self.answers(id) && !self.has_stalled(id);
        if self.has_stalled(self.id())
            && self.raw.raft.lead_transferee.is_none()
            && self.registry().layout.can_commit(|voter| can_write(voter.id))
            && Rule::TakeOver.holds()
        {
            self.hand_over();
        }
    }

    /// Campaigns as if the leader had handed over, which voters heed although they have a leader.
    /// It is an ordinary election, so it is safe whoever starts it.
    fn take_lead(&mut self, leader: MemberId) {
        if self.campaign_block().is_ok() {
            let (from, to, term) = (leader.0, self.id().0, self.term());
            let msg_type = MessageType::MsgTimeoutNow;
            self.raw.step(Message { msg_type, from, to, term, ..Message::default() }).ok();
            self.bid.since = None;
        }
    }

    /// Whether to leave an election to a voter that could commit, as this member could not, or has
    /// just failed to. The other may lack entries and be unable to win, so this does not last.
    ///
    /// Under the majority rule, whoever wins an election has shown that it can commit.
    pub(super) fn stands_aside(&self) -> bool {
        let is_better =
            |contact: &Contact| self.is_fresh(contact.heard) && contact.vitals.could_lead;
        // On slow disks the others need time for a split vote and a second election.
        let now = self.clock.now;
        let ticks = DEFERENCE * self.election_ticks() + 6 * self.quorum_sync_ticks();
        let needs_zones = self.registry().layout.rule == CommitRule::CrossZone;
        (needs_zones && !self.progress.could_lead || is_recent(self.bid.failed, now, ticks))
            && now - self.leadership.heard < ticks
            && self.contacts.iter().any(is_better)
            && Rule::TakeOver.holds()
    }
}
