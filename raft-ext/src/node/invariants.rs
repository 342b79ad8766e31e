//! What holds between any two calls on a node. The simulator checks it after each.

use std::sync::Arc;

use raft::StateRole;

use super::Node;
use crate::mutants::Rule;
use crate::{Registry, Storage, wire};

impl<S: Storage> Node<S> {
    /// The registry at an index that the state machine has yet to pass.
    #[doc(hidden)]
    pub fn registry_at(&self, index: u64) -> Option<&Arc<Registry>> {
        self.ledger.at(index)
    }

    /// Whether the voters in `set` can commit in each layout from this member's own to the last in its log.
    #[doc(hidden)]
    pub fn would_commit(&self, set: &[u64]) -> Vec<bool> {
        let later = self.ledger.future().map(|(_, registry)| registry);
        let registries = [self.registry().clone()].into_iter().chain(later);
        let registries = registries.filter(|registry| !registry.members().is_empty());
        registries
            .map(|registry| registry.layout.can_commit(|voter| set.contains(&voter.id.0)))
            .collect()
    }

    /// Names the first invariant that does not hold.
    #[doc(hidden)]
    pub fn check_invariants(&self) -> Result<(), &'static str> {
        // raft-rs is about to be started afresh, and its state means nothing meanwhile.
        if self.is_rewriting() {
            return Ok(());
        }
        let (raft, registry, local) = (&self.raw.raft, self.registry(), &self.local);
        let (log, follows) = (&raft.raft_log, raft.state == StateRole::Follower);
        let voters = raft.prs().conf().voters();
        let invariants = [
            (self.applied <= self.handed, "it applied what it had not handed out"),
            (self.handed <= log.committed, "it handed out what is not committed"),
            (self.ledger.index() <= log.committed, "its registry is ahead of the commit index"),
            (registry.term() <= raft.term, "its registry is of a later term"),
            (registry.level() <= self.settings.max_level, "it is on a level that it cannot read"),
            (registry.epoch().number() <= self.epoch().number(), "its log is of a later epoch"),
            (
                self.epoch().has_term(raft.term)
                    || !(Rule::EpochTerms.holds() && Rule::EpochFence.holds()),
                "its term is not one of its epoch's",
            ),
            (local.highest_number >= self.epoch().number(), "it has forgotten an epoch number"),
            (follows || self.halt().is_ok(), "it campaigns or leads while halted"),
            (follows || !self.gate.is_closed(), "it campaigns or leads behind the gate"),
            (follows || registry.layout.has_voter(self.id()), "it campaigns or leads with no vote"),
            (
                registry.layout.voters().all(|voter| voters.contains(voter.id.0)),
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
        if wire::decode(wire::encode(&self.local)).as_ref() != Ok(&self.local) {
            return Err("its local record does not read back");
        }
        Ok(())
    }
}
