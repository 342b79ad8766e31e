//! Who leads next: hand-overs, and raft-rs's election priorities.

use raft::CAMPAIGN_TRANSFER;
use raft::eraftpb::Message;

use super::check_may_campaign;
use crate::node::replica::Replica;
use crate::node::storage::Storage;
use crate::registry::Role;
use crate::types::{Layout, MemberId, Refusal, Rule, Voter};

/// Election time-outs without a leader, after which any member that can win will do.
const PATIENCE: u64 = 4;

/// Asks the leader to hand over to `to`.
pub(crate) fn transfer(replica: &mut Replica<impl Storage>, to: MemberId) -> Result<(), Refusal> {
    replica.check_in_service()?;
    if replica.leader().is_none() {
        replica.availability()?;
    }
    if replica.registry().find(to)?.role != Role::Voter {
        return Err(Refusal::NotVoter { member: to });
    }
    // Writes stop during a hand-over, so it is not tried in vain.
    if replica.is_leader() && replica.is_leadership_old() && !replica.answers(to) {
        return Err(Refusal::NoAnswer { member: to });
    }
    if replica.is_leader() && replica.has_stalled(to) {
        return Err(Refusal::DiskStalled { member: to });
    }
    replica.raft.transfer_leader(to);
    Ok(())
}

/// Passes the lead, if this member has it, to the best placed voter.
pub(crate) fn hand_over(replica: &mut Replica<impl Storage>) -> Option<MemberId> {
    let registry = replica.registry().clone();
    if replica.is_leader() { hand_over_within(replica, &registry.layout) } else { None }
}

/// Passes the lead to the best placed voter that stays in `layout`.
pub(crate) fn hand_over_within(
    replica: &mut Replica<impl Storage>,
    layout: &Layout,
) -> Option<MemberId> {
    let can_write = |voter: &&Voter| replica.answers(voter.id) && !replica.has_stalled(voter.id);
    let answering = layout.incoming.iter().filter(can_write);
    let heirs = answering.filter_map(|voter| Some((voter, replica.contacts.get(voter.id)?)));
    let (successor, _) = heirs.max_by_key(|(voter, contact)| {
        let matched = replica.raft.matched(voter.id).unwrap_or(0);
        let is_live = replica.now - contact.answered <= 2 * replica.heartbeat_ticks();
        let is_near =
            replica.raft.committed().saturating_sub(matched) <= replica.settings.promotion_lag;
        let is_neighbour = voter.zone == replica.settings.member.zone;
        (is_live, is_near, contact.priority, is_neighbour, contact.answered, matched)
    })?;
    replica.raft.transfer_leader(successor.id);
    Some(successor.id)
}

/// Decides what a priority means for a request for a vote. False if it is to go unanswered.
///
/// raft-rs refuses any candidate of lower priority whose log is not longer. That can leave
/// nobody to elect, since this member may be unable to win in that candidate's place, and it
/// undoes a hand-over. So this member outranks only an equal log, and not for long.
pub(super) fn weigh_priority(replica: &Replica<impl Storage>, request: &mut Message) -> bool {
    if request.priority >= replica.raft.priority() || !Rule::SafePriority.holds() {
        return true;
    }
    let outranks = (request.log_term, request.index) == replica.raft.position()
        && request.context != CAMPAIGN_TRANSFER
        && check_may_campaign(replica).is_ok()
        && replica.now - replica.leadership.heard < PATIENCE * replica.election_ticks();
    if !outranks {
        request.priority = i64::MAX;
    }
    // raft-rs panics on refusing a vote before it has a term.
    !outranks || replica.term() > 0
}
