//! The leader's checks that a new layout will be able to commit.
//!
//! They depend on who is alive, so they cannot be the registry's, which every member must compute
//! alike. Only an answer from after the request counts: the member may have died just before it.

use crate::node::parts::{Parts, Wait};
use crate::node::storage::Storage;
use crate::registry::Role;
use crate::types::{Layout, MemberId, Refusal, Tick, check_shortcut};

fn has_answered_since(parts: &Parts<impl Storage>, id: MemberId, arrived: Tick) -> bool {
    let is_new = || parts.contacts.get(id).is_some_and(|contact| contact.answered > arrived);
    id == parts.id() || is_new() && parts.liveness().can_acknowledge(id)
}

pub(super) fn check_live(
    parts: &Parts<impl Storage>,
    layout: &Layout,
    arrived: Tick,
) -> Result<(), Refusal> {
    let is_live = |id| has_answered_since(parts, id, arrived);
    if layout.can_commit(|voter| is_live(voter.id)) {
        return Ok(());
    }
    let ids = parts.registry().members().iter().map(|member| member.info.id);
    Err(Refusal::NoLiveQuorum {
        members: ids.filter(|id| layout.has_voter(*id) && !is_live(*id)).collect(),
    })
}

/// The learners, and since when each has stayed within the promotion lag.
#[derive(Default)]
pub(super) struct Learners(Vec<(MemberId, Option<Tick>)>);

impl Learners {
    /// With `is_unchanged`, the registry is the one that this leader had at the last call.
    pub fn watch(&mut self, parts: &Parts<impl Storage>, is_unchanged: bool) {
        let members = || parts.registry().members().iter();
        let learners = || members().filter(|m| m.role == Role::Learner).map(|m| m.info.id);
        if is_unchanged && self.0.is_empty() {
            return check_shortcut(|| learners().next().is_none());
        }
        let floor = parts.raft.committed().saturating_sub(parts.settings.promotion_lag).max(1);
        let is_close = |id| parts.liveness().answers(id) && parts.raft.matched(id) >= Some(floor);
        let since = |id| is_close(id).then(|| self.since(id).unwrap_or(parts.clock.now()));
        self.0 = learners().map(|id| (id, since(id))).collect();
    }

    fn since(&self, id: MemberId) -> Option<Tick> {
        self.0.iter().find(|(learner, _)| *learner == id)?.1
    }

    pub fn check_promotable(
        &self,
        parts: &Parts<impl Storage>,
        member: MemberId,
        arrived: Tick,
    ) -> Result<(), Refusal> {
        if !has_answered_since(parts, member, arrived) {
            Err(Refusal::NoAnswer { member })
        } else if self.since(member).is_none_or(|since| parts.clock.is_waiting(since, Wait::Retry))
        {
            let matched = parts.raft.matched(member).unwrap_or(0);
            Err(Refusal::Lagging { member, behind: parts.raft.committed().saturating_sub(matched) })
        } else if parts.registry().find(member)?.disk.is_none() {
            // Without its disk on record, a wipe would go unnoticed.
            Err(Refusal::VersionUnknown { member })
        } else {
            Ok(())
        }
    }
}
