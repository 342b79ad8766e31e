//! Who leads next: hand-overs, and raft-rs's election priorities.

use raft::CAMPAIGN_TRANSFER;
use raft::eraftpb::{Message, MessageType};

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
