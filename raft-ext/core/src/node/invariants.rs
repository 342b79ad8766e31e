//! What holds between any two calls on a node. The simulator checks it after each.

use std::sync::Arc;

use raft::StateRole;

use crate::emergency::{Plan, Report};
use crate::node::Node;
use crate::node::parts::{Act, Parts};
use crate::node::recovery::reporting;
use crate::node::storage::Storage;
use crate::registry::Registry;
use crate::types::{Epoch, Rule};
use crate::wire;

impl<S: Storage> Node<S> {
    /// The registry at an index that the state machine has yet to pass.
    #[doc(hidden)]
    pub fn registry_at(&self, index: u64) -> Option<&Arc<Registry>> {
        self.parts.timeline.at(index)
    }

    /// The registry at the commit index, which the one in use can lag behind.
    #[doc(hidden)]
    pub fn committed_registry(&self) -> Arc<Registry> {
        self.parts.timeline.projected(self.parts.raft.committed())
    }

    /// Whether it would campaign if its time-out ended now.
    #[doc(hidden)]
    pub fn may_campaign(&self) -> bool {
        self.parts.may(Act::Campaign).is_ok()
    }

    /// Whether the gate lets it vote.
    #[doc(hidden)]
    pub fn is_past_gate(&self) -> bool {
        !self.parts.gate.is_closed()
    }

    /// Whether it has a word that would let another through the gate.
    #[doc(hidden)]
    pub fn has_word(&self) -> bool {
        self.parts.gate.nonce().is_none()
    }

    /// The plan that its log is promised to.
    #[doc(hidden)]
    pub fn sealed_for(&self) -> Option<Epoch> {
        self.parts.promises().seal().map(Plan::epoch)
    }

    /// What it would report if it were sealed now, unless it is in the middle of something.
    pub(crate) fn report_now(&self) -> Option<Report> {
        let parts = &self.parts;
        (parts.may(Act::Listen).is_ok()
            && !parts.local.is_bare()
            && parts.raft.new_entries().is_empty())
        .then(|| reporting::report(parts, &self.alarms, false))
    }

    /// Whether the voters in `set` can commit in each layout from this member's own to the last in its log.
    #[doc(hidden)]
    pub fn would_commit(&self, set: &[u64]) -> Vec<bool> {
        let registries = self.parts.timeline.present_and_future();
        let registries = registries.filter(|registry| !registry.members().is_empty());
        registries
            .map(|registry| registry.layout.can_commit(|voter| set.contains(&voter.id.0)))
            .collect()
    }

    /// Names the first invariant that does not hold.
    #[doc(hidden)]
    pub fn check_invariants(&self) -> Result<(), &'static str> {
        let parts = &self.parts;
        // raft-rs is about to be started afresh, and its state means nothing meanwhile.
        if parts.local.is_rewriting() {
            return Ok(());
        }
        let Parts { raft, delivery, timeline, gate, .. } = parts;
        let (registry, epoch) = (self.registry(), self.epoch());
        let (follows, changes) = (raft.role() == StateRole::Follower, &self.requests.changes);
        let invariants = [
            (delivery.applied() <= delivery.handed(), "it applied what it had not handed out"),
            (
                !changes.is_quiet(parts) || changes.has_nothing_to_do(parts),
                "its ticks pass by a change that is due",
            ),
            (delivery.handed() <= raft.committed(), "it handed out what is not committed"),
            (timeline.index() <= raft.committed(), "its registry is ahead of the commit index"),
            (registry.term() <= raft.term(), "its registry is of a later term"),
            (registry.epoch().number() <= epoch.number(), "its log is of a later epoch"),
            (
                epoch.has_term(raft.term())
                    || !(Rule::EpochTerms.holds() && Rule::EpochFence.holds()),
                "its term is not one of its epoch's",
            ),
            (parts.promises().highest_number >= epoch.number(), "it has forgotten an epoch number"),
            (follows || parts.may(Act::Replicate).is_ok(), "it campaigns or leads while halted"),
            (follows || !gate.is_closed(), "it campaigns or leads behind the gate"),
            (follows || registry.layout.has_voter(self.id()), "it campaigns or leads with no vote"),
            (
                registry.layout.voters().all(|voter| raft.has_voter(voter.id)),
                "raft-rs lacks a voter of the registry",
            ),
        ];
        invariants.into_iter().find(|(holds, _)| !holds).map_or(Ok(()), |(_, broken)| Err(broken))
    }

    /// Names the first of the costlier invariants that does not hold: those of what is stored.
    #[doc(hidden)]
    pub fn check_stored_invariants(&self) -> Result<(), &'static str> {
        if wire::decode(wire::encode(&**self.registry())).as_ref() != Ok(&**self.registry()) {
            return Err("its registry is inconsistent, or does not read back");
        }
        if wire::decode(wire::encode(&*self.parts.local)).as_ref() != Ok(&*self.parts.local) {
            return Err("its local record does not read back");
        }
        Ok(())
    }
}
