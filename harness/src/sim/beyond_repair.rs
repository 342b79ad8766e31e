//! The one ending that is accepted without convergence.

use std::collections::BTreeSet;

use raft_ext::{CommitRule, Exclusion};

use super::world::World;
use crate::Cluster;

impl World {
    /// With emergencies off, nothing can replace a wiped voter that every quorum needs.
    pub fn is_beyond_repair(&self) -> bool {
        matches!(self.wiped[..], [wiped] if depends_on(&self.cluster, wiped))
    }
}

/// Members can disagree on the layout, and each counts votes by its own. So it is not enough that
/// one of them needs the wiped voter: none may be able to lead without it.
fn depends_on(cluster: &Cluster, wiped: u64) -> bool {
    let running = cluster.running();
    running.iter().all(|&id| !cluster.status(id).emergencies_enabled)
        && running.iter().any(|&id| !is_quorum(cluster, id, true, |voter| voter != wiped))
        && !running.iter().any(|&id| id != wiped && could_lead(cluster, id, wiped))
}

fn could_lead(cluster: &Cluster, id: u64, wiped: u64) -> bool {
    let log_end = |id| {
        let image = cluster.image(id);
        (image.term(image.last_index()), image.last_index())
    };
    let is_left =
        |voter| voter != wiped && !matches!(cluster.exclusion(voter), Some(Exclusion::Removed));
    let conf = cluster.registry(id).conf_state();
    (conf.voters.contains(&id) || conf.voters_outgoing.contains(&id))
        && is_quorum(cluster, id, false, |voter| is_left(voter) && log_end(voter) <= log_end(id))
        && is_quorum(cluster, id, true, is_left)
}

/// Whether the voters in `set` can elect, or else commit, in the layout that `view` has applied.
fn is_quorum(cluster: &Cluster, view: u64, to_commit: bool, set: impl Fn(u64) -> bool) -> bool {
    let registry = cluster.registry(view);
    let conf = registry.conf_state();
    let needs_zones = to_commit && registry.commit_rule() == CommitRule::CrossZone;
    let zones =
        |ids: &[u64]| ids.iter().map(|&id| cluster.zone_of(id)).collect::<BTreeSet<_>>().len();
    [conf.voters, conf.voters_outgoing].iter().filter(|half| !half.is_empty()).all(|half| {
        let present: Vec<_> = half.iter().copied().filter(|&id| set(id)).collect();
        2 * present.len() > half.len() && (!needs_zones || zones(&present) >= zones(half).min(2))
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
        assert!(depends_on(&cluster, 2));
        cluster.isolate(4);
        cluster.tick(2 * ELECTION_TICKS);
        cluster.change(1, Change::Promote(vec![MemberId(3)]));
        assert_eq!(cluster.registry(4).conf_state().voters, [1, 2]);
        assert!(!depends_on(&cluster, 2));
    }
}
