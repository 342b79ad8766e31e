//! Who leads next: hand-overs, and raft-rs's election priorities.

use raft::CAMPAIGN_TRANSFER;
use raft::eraftpb::Message;

use crate::node::parts::{Act, Parts, Wait};
use crate::node::storage::Storage;
use crate::registry::Role;
use crate::types::{Layout, MemberId, Refusal, Rule};

/// Asks the leader to hand over to `to`.
pub(crate) fn transfer(parts: &mut Parts<impl Storage>, to: MemberId) -> Result<(), Refusal> {
    parts.may(Act::Serve)?;
    if parts.raft.leader().is_none() {
        parts.may(Act::TakeRequests)?;
    }
    if parts.registry().find(to)?.role != Role::Voter {
        return Err(Refusal::NotVoter { member: to });
    }
    // Writes stop during a hand-over, so it is not tried in vain.
    if parts.is_leader() && parts.leadership.is_old(&parts.clock) && !parts.liveness().answers(to) {
        return Err(Refusal::NoAnswer { member: to });
    }
    if parts.is_leader() && parts.liveness().has_stalled(to) {
        return Err(Refusal::DiskStalled { member: to });
    }
    parts.raft.transfer_leader(to);
    Ok(())
}

/// Passes the lead, if this member has it, to the best placed voter.
pub(crate) fn hand_over(parts: &mut Parts<impl Storage>) -> Option<MemberId> {
    let registry = parts.registry().clone();
    if parts.is_leader() { hand_over_within(parts, &registry.layout) } else { None }
}

/// Passes the lead to the best placed voter that stays in `layout`.
pub(crate) fn hand_over_within(
    parts: &mut Parts<impl Storage>,
    layout: &Layout,
) -> Option<MemberId> {
    let answering =
        layout.incoming.iter().filter(|voter| parts.liveness().can_acknowledge(voter.id));
    let heirs = answering.filter_map(|voter| Some((voter, parts.contacts.get(voter.id)?)));
    let (successor, _) = heirs.max_by_key(|(voter, contact)| {
        let matched = parts.raft.matched(voter.id).unwrap_or(0);
        let is_live = !parts.clock.is_past(contact.answered, Wait::JustNow);
        let is_near =
            parts.raft.committed().saturating_sub(matched) <= parts.settings.promotion_lag;
        let is_neighbour = voter.zone == parts.settings.member.zone;
        (is_live, is_near, contact.priority, is_neighbour, contact.answered, matched)
    })?;
    parts.raft.transfer_leader(successor.id);
    Some(successor.id)
}

/// Decides what a priority means for a request for a vote. False if it is to go unanswered.
///
/// raft-rs refuses any candidate of lower priority whose log is not longer. That can leave
/// nobody to elect, since this member may be unable to win in that candidate's place, and it
/// undoes a hand-over. So this member outranks only an equal log, and not for long.
pub(super) fn weigh_priority(parts: &Parts<impl Storage>, request: &mut Message) -> bool {
    if request.priority >= parts.raft.priority() || !Rule::SafePriority.holds() {
        return true;
    }
    let outranks = (request.log_term, request.index) == parts.raft.position()
        && request.context != CAMPAIGN_TRANSFER
        && parts.may(Act::Campaign).is_ok()
        && parts.clock.is_waiting(parts.leadership.heard(), Wait::Priority);
    if !outranks {
        request.priority = i64::MAX;
    }
    // raft-rs panics on refusing a vote before it has a term.
    !outranks || parts.raft.term() > 0
}
