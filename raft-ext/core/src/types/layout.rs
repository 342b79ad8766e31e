//! Who must hold an entry before it commits.

use std::str::FromStr;

use crate::types::names::choose;
use crate::types::{MemberId, ParseError, Zone};

/// What it takes to commit a write or confirm a read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "kebab-case")]
#[non_exhaustive]
pub enum CommitRule {
    /// A majority of the voters: plain Raft.
    #[default]
    Majority,
    /// A majority that spans two zones, whenever the voters do. Losing one of two zones stops the
    /// cluster until an operator acts, and in return loses no acknowledged write.
    CrossZone,
    /// In a [`Config`](crate::Config), leaves the choice to
    /// [`founding_rule`](crate::Config::founding_rule). No cluster has it as its rule.
    Unnamed,
}

impl FromStr for CommitRule {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        choose(text, &[Self::Majority, Self::CrossZone])
            .ok_or_else(|| ParseError::new("commit rule", text, "majority or cross-zone"))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Voter {
    pub id: MemberId,
    pub zone: Zone,
}

/// The voters, their zones and the commit rule. `outgoing` is empty unless it is joint.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Layout {
    pub incoming: Vec<Voter>,
    pub outgoing: Vec<Voter>,
    pub rule: CommitRule,
}

impl Layout {
    /// The voters of both halves; one that is in both comes twice.
    pub fn voters(&self) -> impl Iterator<Item = &Voter> {
        self.incoming.iter().chain(&self.outgoing)
    }

    pub fn has_voter(&self, id: MemberId) -> bool {
        self.voters().any(|voter| voter.id == id)
    }

    /// Whether the voters in `set` could commit with no help from the rest.
    pub fn can_commit(&self, set: impl Fn(&Voter) -> bool) -> bool {
        self.satisfies(self.rule, set)
    }

    pub fn satisfies(&self, rule: CommitRule, set: impl Fn(&Voter) -> bool) -> bool {
        let half_agrees = |half: &[Voter]| {
            let present = || half.iter().filter(|voter| set(voter));
            let zones_agree =
                rule == CommitRule::Majority || !spans_zones(half.iter()) || spans_zones(present());
            present().count() > half.len() / 2 && zones_agree
        };
        half_agrees(&self.incoming) && (self.outgoing.is_empty() || half_agrees(&self.outgoing))
    }

    /// Each voter's raft-rs commit group: one per zone, and never 0, which means "no group".
    pub fn commit_groups(&self) -> impl Iterator<Item = (MemberId, u64)> {
        self.voters().map(|voter| {
            let first_of_zone = self.voters().take_while(|other| other.zone != voter.zone).count();
            (voter.id, first_of_zone as u64 + 1)
        })
    }
}

fn spans_zones<'a>(mut voters: impl Iterator<Item = &'a Voter>) -> bool {
    voters.next().is_some_and(|first| voters.any(|voter| voter.zone != first.zone))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Voters named by their zones: in "aab", 1 and 2 are in zone a.
    fn half(zones: &str, first_id: u64) -> Vec<Voter> {
        let voter = |(zone, id): (char, u64)| Voter {
            id: MemberId(id),
            zone: zone.to_string().parse().unwrap(),
        };
        zones.chars().zip(first_id..).map(voter).collect()
    }

    fn commits(layout: &Layout, ids: &[u64]) -> bool {
        layout.can_commit(|voter| ids.contains(&voter.id.0))
    }

    #[test]
    fn cross_zone_needs_a_majority_and_two_zones() {
        let mut layout = Layout { incoming: half("aaabb", 1), ..Layout::default() };
        assert!(commits(&layout, &[1, 2, 3]));
        layout.rule = CommitRule::CrossZone;
        assert!(!commits(&layout, &[1, 2, 3]));
        assert!(!commits(&layout, &[1, 4]));
        assert!(commits(&layout, &[1, 2, 4]));
    }

    #[test]
    fn each_half_of_a_joint_layout_is_judged_alone() {
        let layout = Layout {
            incoming: half("aab", 1),
            outgoing: half("b", 3),
            rule: CommitRule::CrossZone,
        };
        assert!(!commits(&layout, &[1, 2]));
        assert!(!commits(&layout, &[3]));
        assert!(commits(&layout, &[1, 3]));
    }

    #[test]
    fn nobody_commits_in_an_empty_layout() {
        assert!(!commits(&Layout::default(), &[1]));
    }
}
