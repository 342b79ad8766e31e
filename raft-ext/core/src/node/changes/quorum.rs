//! The leader's checks that a new layout will be able to commit.
//!
//! They depend on who is alive, so they cannot be the registry's, which every member must compute
//! alike. Only an answer from after the request counts: the member may have died just before it.

use crate::node::replica::Replica;
use crate::node::storage::Storage;
use crate::registry::Role;
use crate::types::tick::is_recent;
use crate::types::{Layout, MemberId, Refusal, Tick};

fn has_answered_since(replica: &Replica<impl Storage>, id: MemberId, arrived: Tick) -> bool {
    id == replica.id()
        || replica.contacts.get(id).is_some_and(|contact| {
            contact.answered > arrived
                && replica.is_fresh(contact.answered)
                && !replica.has_stalled(id)
        })
}

pub(super) fn check_live(
    replica: &Replica<impl Storage>,
    layout: &Layout,
    arrived: Tick,
) -> Result<(), Refusal> {
    let is_live = |id| has_answered_since(replica, id, arrived);
    if layout.can_commit(|voter| is_live(voter.id)) {
        return Ok(());
    }
    let ids = replica.registry().members().iter().map(|member| member.info.id);
    Err(Refusal::NoLiveQuorum {
        members: ids.filter(|id| layout.has_voter(*id) && !is_live(*id)).collect(),
    })
}

pub(super) fn check_promotable(
    replica: &Replica<impl Storage>,
    member: MemberId,
    arrived: Tick,
) -> Result<(), Refusal> {
    let caught_up = replica.contacts.get(member).map_or(0, |contact| contact.caught_up);
    if !has_answered_since(replica, member, arrived) {
        Err(Refusal::NoAnswer { member })
    } else if caught_up == 0 || replica.now - caught_up < replica.retry_ticks() {
        let matched = replica.raft.matched(member).unwrap_or(0);
        Err(Refusal::Lagging { member, behind: replica.raft.committed().saturating_sub(matched) })
    } else if replica.registry().find(member)?.disk.is_none() {
        // Without its disk on record, a wipe would go unnoticed.
        Err(Refusal::VersionUnknown { member })
    } else {
        Ok(())
    }
}

/// Notes since when each learner has stayed within the promotion lag.
pub(crate) fn watch_learners(replica: &mut Replica<impl Storage>) {
    let (now, window) = (replica.now, replica.election_ticks());
    let floor = replica.raft.committed().saturating_sub(replica.settings.promotion_lag).max(1);
    for contact in replica.contacts.iter_mut() {
        let role = replica.timeline.registry().member(contact.id).map(|member| member.role);
        let is_close = role == Some(Role::Learner)
            && is_recent(contact.answered, now, window)
            && replica.raft.matched(contact.id) >= Some(floor);
        if !is_close {
            contact.caught_up = 0;
        } else if contact.caught_up == 0 {
            contact.caught_up = now;
        }
    }
}
