//! Who can elect and who can commit, worked out apart from the code under test.

use raft_ext::{CommitRule, Registry, Zone};

/// The voters of one layout, with their registered zones.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Quorums {
    /// Two in a joint configuration, and none before a member knows of any voter.
    halves: Vec<Vec<(u64, Zone)>>,
    needs_two_zones: bool,
}

impl Quorums {
    pub fn of(registry: &Registry) -> Self {
        let half = |ids: Vec<u64>| {
            let voters = registry.members().iter().filter(|member| ids.contains(&member.info.id.0));
            voters.map(|voter| (voter.info.id.0, voter.info.zone.clone())).collect::<Vec<_>>()
        };
        let conf = registry.conf_state();
        let halves = [conf.voters, conf.voters_outgoing].map(half);
        Self {
            halves: halves.into_iter().filter(|half| !half.is_empty()).collect(),
            needs_two_zones: registry.commit_rule() == CommitRule::CrossZone,
        }
    }

    pub fn has_voter(&self, id: u64) -> bool {
        self.halves.iter().flatten().any(|(voter, _)| *voter == id)
    }

    /// Whether the members in `set` are a majority of each half.
    pub fn elect(&self, set: impl Fn(u64) -> bool) -> bool {
        let is_majority = |half: &Vec<(u64, Zone)>| {
            2 * half.iter().filter(|(id, _)| set(*id)).count() > half.len()
        };
        !self.halves.is_empty() && self.halves.iter().all(is_majority)
    }

    /// Whether they are that, and also in as many zones as the commit rule asks for.
    pub fn commit(&self, set: impl Fn(u64) -> bool) -> bool {
        let is_spread = |half: &Vec<(u64, Zone)>| {
            !spans_zones(half.iter()) || spans_zones(half.iter().filter(|(id, _)| set(*id)))
        };
        self.elect(&set) && (!self.needs_two_zones || self.halves.iter().all(is_spread))
    }
}

fn spans_zones<'a>(mut voters: impl Iterator<Item = &'a (u64, Zone)>) -> bool {
    voters.next().is_some_and(|(_, first)| voters.any(|(_, zone)| zone != first))
}
