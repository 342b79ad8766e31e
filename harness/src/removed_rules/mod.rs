//! Proof that the checkers can fail: for each safety rule, a script that keeps every promise with
//! the rule and breaks one without it.
//!
//! The scripts are the same either way and assert nothing themselves; only the checkers judge.
//! Rules can be removed only with the `mutants` feature, which the `mutants` binary needs.

mod scripts;

use crate::{Cluster, Promise, Violation, sim};

/// The script for one rule.
pub struct Case {
    /// The rule's name in `raft_ext::mutants::Rule`.
    pub rule: &'static str,
    /// The promise that breaks without it.
    pub breaks: Promise,
    script: fn() -> Cluster,
}

/// One case for each rule.
pub const CASES: [Case; 9] = [
    case("SourceChoice", Promise::P4, scripts::figure_8_among_survivors),
    case("Settled", Promise::P6, scripts::leader_applies_the_rule_last),
    case("CrossZoneReads", Promise::P6, scripts::read_in_the_zone_given_up),
    case("CampaignBlock", Promise::P4, scripts::source_vanishes_after_deciding),
    case("RestartGate", Promise::P7, scripts::stopped_zone_returns_unseen),
    case("EpochTerms", Promise::P4, scripts::both_sides_of_a_fork_elect),
    case("GroupReassignment", Promise::P6, scripts::leader_caught_up_by_snapshot),
    case("EpochFence", Promise::P4, scripts::both_sides_of_a_fork_add_one_member),
    case("ApplySkew", Promise::P2, scripts::unchecked_change_in_the_log),
];

const fn case(rule: &'static str, breaks: Promise, script: fn() -> Cluster) -> Case {
    Case { rule, breaks, script }
}

impl Case {
    /// Plays the script, and returns the first promise that it broke.
    pub fn play(&self) -> Result<(), Violation> {
        sim::catch(|| (self.script)().check())
    }

    /// Plays the script, and returns what happened.
    pub fn timeline(&self) -> String {
        (self.script)().timeline()
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_script_keeps_the_promises_with_all_rules_in_place() {
        for case in super::CASES {
            assert_eq!(case.play(), Ok(()), "{}", case.rule);
        }
    }
}
