//! Who leads next: hand-overs, and raft-rs's election priorities.

use std::cmp::Reverse;

use raft::eraftpb::{Message, MessageType};
use raft::{CAMPAIGN_TRANSFER, INVALID_ID, StateRole};

use super::Node;
use crate::layout::Layout;
use crate::mutants::Rule;
use crate::{MemberId, Refusal, Role, Storage};

/// Election time-outs without a leader, after which any member that can win will do.
const PATIENCE: u64 = 4;

impl<S: Storage> Node<S> {
    /// Asks the leader to hand over to a voter. Watch [`leader`](Self::leader) for the result.
    ///
    /// It works while nothing commits, as long as there is a leader to ask.
    pub fn transfer_leader(&mut self, to: MemberId) -> Result<(), Refusal> {
        self.check_in_service()?;
        if self.leader().is_none() {
            self.availability()?;
        }
        if self.registry().find(to)?.role != Role::Voter {
            return Err(Refusal::NotVoter { member: to });
        }
        // Writes stop during a hand-over, so it is not tried in vain.
        if self.is_leader() && self.is_leadership_old() && !self.answers(to) {
            return Err(Refusal::NoAnswer { member: to });
        }
        if self.is_leader() && self.has_stalled(to) {
            return Err(Refusal::DiskStalled { member: to });
        }
        self.raw.transfer_leader(to.0);
        Ok(())
    }

    /// Offers the lead to the best placed voter, as a leader should before it stops, and says to
    /// which. `None` if this member does not lead, or no other voter answers.
    ///
    /// Of the voters that have caught up, it prefers the highest `raft.priority`, then its own zone.
    pub fn hand_over(&mut self) -> Option<MemberId> {
        let registry = self.registry().clone();
        self.is_leader().then(|| self.hand_over_within(&registry.layout)).flatten()
    }

    /// Passes the lead to the best placed voter that stays in `layout`.
    pub(super) fn hand_over_within(&mut self, layout: &Layout) -> Option<MemberId> {
        let answering = layout
            .incoming
            .iter()
            .filter(|voter| self.answers(voter.id) && !self.has_stalled(voter.id));
        let heirs = answering.filter_map(|voter| Some((voter, self.contacts.get(voter.id)?)));
        let (successor, _) = heirs.max_by_key(|(voter, contact)| {
            let (matched, log) = (self.matched(voter.id), &self.raw.raft.raft_log);
            let is_live = self.clock.now - contact.answered <= 2 * self.heartbeat_ticks();
            let is_near = log.committed.saturating_sub(matched) <= self.settings.promotion_lag;
            let is_neighbour = voter.zone == self.settings.member.zone;
            (is_live, is_near, contact.priority, is_neighbour, contact.answered, matched)
        })?;
        self.raw.transfer_leader(successor.id.0);
        Some(successor.id)
    }

    /// Lets the leader know this member's priority, which raft-rs sends only in a campaign.
    #[cold]
    pub(super) fn stamp_priority(&mut self) {
        let priority = self.raw.raft.priority;
        for message in &mut self.raw.raft.msgs {
            if message.msg_type == MessageType::MsgHeartbeatResponse {
                message.priority = priority;
            }
        }
    }

    /// Makes way for a member that asks for a pre-vote and is about to get it.
    ///
    /// raft-rs grants a pre-vote to any number of candidates, which then split the real vote. That is
    /// rare when disks are quick. But a candidate asks for votes only once its own is on its disk, and
    /// during a slow sync another is likely to begin, in every round.
    #[cold]
    pub(super) fn avoid_split_vote(&mut self, from: MemberId, request: &Message, priority: i64) {
        let (log, own_log) = ((request.log_term, request.index), self.log_position());
        let is_led = self.leader().is_some() && self.is_fresh(self.leadership.heard);
        if request.term <= self.term() || log < own_log || is_led || !Rule::OneCandidate.holds() {
            return;
        }
        // Of two that began together, both can tell which is to go on.
        let own_rank = (own_log, self.raw.raft.priority, Reverse(self.id()));
        let raft = &mut self.raw.raft;
        if raft.state == StateRole::PreCandidate && (log, priority, Reverse(from)) > own_rank {
            let (term, elapsed) = (raft.term, raft.election_elapsed);
            raft.become_follower(term, INVALID_ID);
            raft.election_elapsed = elapsed;
        }
        // Only once for each candidate and term, since one that cannot win asks for ever.
        let syncs = self.quorum_sync_ticks();
        if let Some(contact) = self.contacts.get_mut(from)
            && std::mem::replace(&mut contact.favoured_for, request.term) != request.term
            && syncs > 0
        {
            self.clock.yields_until = self.clock.now + syncs + 1;
        }
    }

    /// Decides what a priority means for a request for a vote. False if it is to go unanswered.
    ///
    /// raft-rs refuses any candidate of lower priority whose log is not longer. That can leave
    /// nobody to elect, since this member may be unable to win in that candidate's place, and it
    /// undoes a hand-over. So this member outranks only an equal log, and not for long.
    #[cold]
    pub(super) fn weigh_priority(&mut self, request: &mut Message) -> bool {
        if request.priority >= self.raw.raft.priority || !Rule::SafePriority.holds() {
            return true;
        }
        let outranks = (request.log_term, request.index) == self.log_position()
            && request.context != CAMPAIGN_TRANSFER
            && self.campaign_block().is_ok()
            && self.clock.now - self.leadership.heard < PATIENCE * self.election_ticks();
        if !outranks {
            request.priority = i64::MAX;
        }
        // raft-rs panics on refusing a vote before it has a term.
        !outranks || self.term() > 0
    }
}
