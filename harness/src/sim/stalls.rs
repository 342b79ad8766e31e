//! Whether a cluster that does not serve is right not to. Any other stall is a fault.

use raft_ext::{Epoch, Plan};

use super::world::World;
use crate::{Cluster, Quorums};

impl World {
    /// With emergencies off, nothing can replace a wiped voter that every quorum needs. That is the
    /// one ending which is accepted without convergence.
    pub fn is_beyond_repair(&self) -> bool {
        let running = self.cluster.running();
        running.iter().all(|&id| !self.cluster.status(id).emergencies_enabled)
            && self.wiped.len() == 1
            && !could_serve(&self.cluster, &self.wiped)
    }

    /// Whether a member is sealed for a coordinator that is gone, or too few are left to serve.
    pub fn needs_emergency(&self) -> bool {
        let is_orphan = |plan: &Plan| {
            let coordinator = plan.coordinator().0;
            !self.cluster.is_up(coordinator) || self.wiped.contains(&coordinator)
        };
        let is_stuck = |&id: &u64| self.cluster.status(id).seals.iter().any(is_orphan);
        self.cluster.running().iter().any(is_stuck) || !could_serve(&self.cluster, &self.wiped)
    }
}

/// Members can disagree on the layout, and each counts votes by its own. So it is enough that one of
/// them, in the newest epoch, could be elected and commit.
fn could_serve(cluster: &Cluster, wiped: &[u64]) -> bool {
    let statuses: Vec<_> = cluster.running().into_iter().map(|id| cluster.status(id)).collect();
    let known = statuses.iter().map(|status| status.fenced_by.unwrap_or(status.epoch));
    let newest = known.max().unwrap_or(Epoch::FIRST);
    let present =
        || statuses.iter().filter(|own| own.epoch == newest && !wiped.contains(&own.id.0));
    let is_present = |id| present().any(|own| own.id.0 == id);
    let passes_gate = |id| {
        let mut awaited = present().filter(|own| own.id.0 == id).flat_map(|own| &own.gate_awaits);
        is_present(id) && awaited.all(|other| is_present(other.0))
    };
    present().filter(|own| own.registry.epoch() == newest && own.fenced_by.is_none()).any(|own| {
        let (id, quorums) = (own.id.0, Quorums::of(&own.registry));
        let log = cluster.image(id).position();
        let (members, votes) = (present().map(|own| own.id.0), |voter| {
            passes_gate(voter) && cluster.image(voter).position() <= log
        });
        quorums.has_voter(id)
            && passes_gate(id)
            && quorums.elect(votes)
            && cluster.core(id).would_commit(&members.collect::<Vec<_>>()).iter().all(|can| *can)
    })
}

#[cfg(test)]
mod tests {
    use raft_ext::{Change, MemberId};

    use super::*;
    use crate::ELECTION_TICKS;

    #[test]
    fn a_stale_registry_excuses_nothing() {
        let mut cluster = Cluster::builder("a b a:learner b:learner").emergencies(false).start();
        assert!(!could_serve(&cluster, &[2]));
        cluster.isolate(4);
        cluster.tick(2 * ELECTION_TICKS);
        cluster.change(1, Change::Promote(vec![MemberId(3)]));
        assert_eq!(cluster.registry(4).conf_state().voters, [1, 2]);
        assert!(could_serve(&cluster, &[2]));
    }
}
