//! Proof that the checkers can fail: for each safety rule, a script that keeps every promise with
//! the rule and breaks one without it.
//!
//! The scripts are the same either way and assert nothing themselves; only the checkers judge.
//! Rules can be removed only with the `mutants` feature, which the `mutants` binary needs.

mod claim;
mod commits;
mod cover;
mod driver;
mod gate;
mod levels;
mod one_history;
mod progress;
mod recovery;
mod requests;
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
pub const CASES: &[Case] = &[
    case("SourceChoice", Promise::P4, scripts::figure_8_among_survivors),
    case("Settled", Promise::P6, scripts::leader_applies_the_rule_last),
    case("CrossZoneReads", Promise::P6, scripts::read_in_the_zone_given_up),
    case("CampaignBlock", Promise::P1, scripts::source_vanishes_after_deciding),
    case("RestartGate", Promise::P7, scripts::stopped_zone_returns_unseen),
    case("EpochTerms", Promise::P4, scripts::both_sides_of_a_fork_elect),
    case("GroupReassignment", Promise::P1, scripts::leader_caught_up_by_snapshot),
    case("EpochFence", Promise::P10, scripts::both_sides_of_a_fork_add_one_member),
    case("ApplySkew", Promise::P2, scripts::unchecked_change_in_the_log),
    case("ClaimKeepsPlans", Promise::P13, claim::second_attempt_is_dropped),
    case("ClaimMarks", Promise::P13, claim::claim_on_a_cloned_disk),
    case("ClaimSite", Promise::P13, claim::claim_put_back_in_the_outage),
    case("UnseenEpoch", Promise::P8, recovery::epoch_known_only_to_a_fenced_learner),
    case("ForgottenTerms", Promise::P6, recovery::survivor_behind_the_remembered_terms),
    case("FreshSeal", Promise::P7, recovery::seal_from_before_the_restart),
    case("ProvenNeighbour", Promise::P7, recovery::neighbour_that_never_saw_the_gate),
    case("EveryMember", Promise::P7, gate::member_down_for_maintenance),
    case("OwnLogOnly", Promise::P7, gate::word_from_a_log_that_shows_one_zone),
    case("RemovedWitness", Promise::P7, gate::removed_member_runs_on),
    case("ProvenCommit", Promise::P1, commits::whole_change_with_no_commit_index),
    case("DurableTerm", Promise::P1, commits::commit_in_a_term_that_is_not_on_disk),
    case("OlderTerms", Promise::P10, one_history::restored_majority_outruns_the_remembered_terms),
    case("HolderDisks", Promise::P8, recovery::one_id_in_both_histories),
    case("KeptReports", Promise::P8, recovery::member_reports_and_is_removed),
    case("OneOutage", Promise::P3, recovery::plan_kept_for_the_next_outage),
    case("MaybeApplied", Promise::P4, recovery::state_machine_outlives_the_commit_index),
    case("RepeatStartOver", Promise::Panic, recovery::crash_in_the_middle_of_a_start_over),
    case("FoundingGate", Promise::P1, one_history::zone_comes_back_empty),
    case("RegistryFromLog", Promise::P1, one_history::adopted_store_truncates_its_log),
    case("UnverifiedRecord", Promise::P10, one_history::zone_without_the_key),
    case("Disowning", Promise::P10, one_history::coordinator_returns_long_after),
    case("SameFounders", Promise::P10, one_history::founder_with_a_shorter_list),
    case("SameHistory", Promise::P10, one_history::majority_restored_from_images),
    case("OwnZone", Promise::P6, one_history::member_started_in_another_zone),
    case("ControlSize", Promise::Panic, requests::change_too_large_for_an_entry),
    case("SafePriority", Promise::Panic, requests::founder_with_a_priority),
    case("WholeBatch", Promise::P12, requests::batch_larger_than_a_frame),
    case("TicketOnce", Promise::P12, requests::proposal_delivered_twice),
    case("TicketRefused", Promise::P12, requests::proposal_during_a_hand_over),
    case("Unreadable", Promise::P2, levels::entry_of_a_later_release),
    case("LevelHold", Promise::P2, levels::hold_on_level_one),
    case("LevelFalls", Promise::P2, levels::downgrade_to_a_line_of_level_one),
    case("PromptAnswers", Promise::P11, progress::every_sync_outlasts_an_election),
    case("StalledDisks", Promise::P11, progress::storage_of_a_zone_hangs),
    case("TakeOver", Promise::P11, progress::leader_is_cut_from_the_other_zone),
    case("PatientElections", Promise::P11, progress::election_on_slow_disks),
    case("OneCandidate", Promise::P11, progress::candidates_on_slow_disks),
    case("PatientSeals", Promise::P11, progress::emergency_on_slow_disks),
    case("ElectableVoter", Promise::P11, progress::only_a_learner_knows_the_layout),
    case("RestartLoops", Promise::P14, cover::zone_keeps_restarting),
    case("OneEmergency", Promise::P14, cover::survivor_is_slow_to_catch_up),
    case("LookAgain", Promise::P14, cover::outage_ends_while_the_claim_is_taken),
    case("WriteAgain", Promise::P1, driver::restart_after_a_failed_sync),
    case("UnalteredAppends", Promise::P1, driver::probe_with_committed_entries),
];

const fn case(rule: &'static str, breaks: Promise, script: fn() -> Cluster) -> Case {
    Case { rule, breaks, script }
}

impl Case {
    /// Plays the script, and returns the first promise that it broke.
    pub fn play(&self) -> Result<(), Violation> {
        sim::catch(|| {
            let cluster = (self.script)();
            cluster.check()?;
            if self.breaks == Promise::P8 { cluster.check_losses() } else { Ok(()) }
        })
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
