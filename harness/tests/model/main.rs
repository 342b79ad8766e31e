//! An exhaustive check of an abstract model of the emergency protocol.
//! See `docs/evidence/testing.md#the-model`.

mod claim;
mod promises;
mod protocol;
mod state;

use stateright::{Checker, Expectation, HasDiscoveries, Model};

use promises::*;
use protocol::{Protocol, Rule};
use state::{DEPOSED, FIRST, Id, Set, State, write};

const A1: Id = 0;
const A2: Id = 1;
const B1: Id = 2;
const B2: Id = 3;
const A3: Id = 4;

/// Every set of survivors, with each of them as the coordinator.
fn any_plan(members: &[Id]) -> Vec<(Id, Set)> {
    let coordinators = |survivors: Set| survivors.iter().map(move |id| (id, survivors));
    Set::of(members).subsets().flat_map(coordinators).collect()
}

/// One plan, coordinated by the first of its survivors.
fn plan(survivors: &[Id]) -> Vec<(Id, Set)> {
    vec![(survivors[0], Set::of(survivors))]
}

fn voters(members: &[Id], plans: Vec<Vec<(Id, Set)>>) -> Protocol {
    Protocol {
        running: Set::of(members),
        voters: Set::of(members),
        zone_a: Set::of(&[A1, A2, A3]),
        cross_zone: false,
        plans,
        shares_claim: false,
        start: State::default(),
        without: None,
    }
}

fn two_plus_one() -> Protocol {
    let second = any_plan(&[A1, A2, B1]);
    // a1 and a2 are alike, so a first plan that names a2 in a1's place is a mirror image.
    let mut first = second.clone();
    first.retain(|&(id, survivors)| id != A2 && (survivors.has(A1) || !survivors.has(A2)));
    voters(&[A1, A2, B1], vec![first, second])
}

fn two_plus_one_cross_zone() -> Protocol {
    Protocol { cross_zone: true, ..two_plus_one() }
}

fn remote_learner() -> Protocol {
    Protocol { voters: Set::of(&[A1, A2]), ..two_plus_one() }
}

fn two_plus_two() -> Protocol {
    let second = [any_plan(&[B1, B2]), plan(&[A1, A2])].concat();
    voters(&[A1, A2, B1, B2], vec![plan(&[B1, B2]), second])
}

/// Zone A of a 3+2 cluster is dead. b1 knows that an entry is committed where b2 holds another,
/// of a later term.
fn figure_8() -> Protocol {
    let mut protocol = voters(&[A1, A2, A3, B1, B2], vec![any_plan(&[B1, B2]); 2]);
    protocol.running = Set::of(&[B1, B2]);
    let start = &mut protocol.start;
    start.epochs[FIRST].holders = Set::of(&[A1, A2, A3, B1]);
    for id in start.epochs[FIRST].holders.iter() {
        (start.members[id].log, start.members[id].committed) = (write(FIRST), write(FIRST));
    }
    start.members[B2].log = DEPOSED;
    start.acknowledged = write(FIRST);
    protocol
}

fn three_plans() -> Protocol {
    voters(&[A1, B1], vec![any_plan(&[A1, B1]); 3])
}

fn sharing_a_claim(protocol: Protocol) -> Protocol {
    Protocol { shares_claim: true, cross_zone: true, ..protocol }
}

/// With `EFFORT` set, any plans. Otherwise only these, which are far less work.
fn narrowed(protocol: Protocol, choices: &[&[Id]]) -> Protocol {
    let choices: Vec<_> = choices.iter().flat_map(|survivors| plan(survivors)).collect();
    match std::env::var_os("EFFORT") {
        Some(_) => protocol,
        None => Protocol { plans: vec![choices; protocol.plans.len()], ..protocol },
    }
}

/// Visits every state. No promise may fail, and each of `reachable` must have happened.
fn check(name: &str, protocol: Protocol, reachable: &[&'static str]) {
    let checker = protocol.checker().spawn_bfs().join();
    for property in checker.model().properties() {
        if property.expectation == Expectation::Always {
            checker.assert_no_discovery(property.name);
        }
    }
    for property in reachable {
        checker.assert_any_discovery(property);
    }
    let (states, depth) = (checker.unique_state_count(), checker.max_depth());
    println!("{name}: {states} states, depth {depth}");
}

const RACES: [&str; 5] = [STACKED, SEAL_RESTORED, SECOND_EMERGENCY, CONFLICT, FENCED_WHILE_SEALED];

#[test]
fn any_two_plans_keep_the_promises_in_2_plus_1() {
    let reachable = [&RACES[..], &[LOSSLESS, QUARANTINED]].concat();
    check("2+1", two_plus_one(), &reachable);
}

#[test]
fn any_two_plans_keep_the_promises_in_2_plus_1_under_the_cross_zone_rule() {
    let reachable = [&RACES[..], &[LOSSLESS]].concat();
    check("2+1, cross-zone", two_plus_one_cross_zone(), &reachable);
}

#[test]
fn any_two_plans_keep_the_promises_with_a_remote_learner() {
    let reachable = [&RACES[..], &[LOSSLESS, QUARANTINED]].concat();
    check("2 voters and a learner", remote_learner(), &reachable);
}

#[test]
fn a_zone_loss_and_a_second_plan_keep_the_promises_in_2_plus_2() {
    let reachable = [&RACES[..], &[LOSSLESS]].concat();
    check("2+2", two_plus_two(), &reachable);
}

#[test]
fn any_two_plans_keep_the_promises_after_figure_8() {
    check("3+2, figure 8", figure_8(), &RACES);
}

#[test]
fn any_three_plans_keep_the_promises_in_1_plus_1() {
    check("1+1", three_plans(), &[CONFLICT, RESOLVED, LOSSLESS]);
}

#[test]
fn two_plans_that_take_the_claim_make_no_rivals_in_2_plus_1() {
    let hard_cases = [UNUSED_CLAIM, TAKEN_UP_AGAIN, LATE_PLAN, LOGS_DIFFER, PERSON_AND_AUTOPILOT];
    let protocol = narrowed(two_plus_one(), &[&[A1, A2], &[B1], &[A2]]);
    check("2+1, with a claim", sharing_a_claim(protocol), &hard_cases);
}

#[test]
fn three_plans_that_take_the_claim_make_no_rivals_in_1_plus_1() {
    let hard_cases = [UNUSED_CLAIM, TAKEN_UP_AGAIN, LATE_PLAN, LOGS_DIFFER, SECOND_EMERGENCY];
    let protocol = narrowed(three_plans(), &[&[A1], &[B1]]);
    check("1+1, with a claim", sharing_a_claim(protocol), &hard_cases);
}

#[test]
fn leaving_out_any_rule_breaks_a_promise() {
    let pair = || voters(&[A1, B1], vec![any_plan(&[A1, B1]); 2]);
    let cases = [
        (Rule::SealStopsRaft, pair(), LOSSLESS_LOSES_NOTHING),
        (Rule::SealIsDurable, pair(), LOSSLESS_LOSES_NOTHING),
        (Rule::SealNeedsSuperseding, three_plans(), RIVALS_STAY_APART),
        (Rule::AbortLiftsOnlyItsOwnSeal, pair(), NOBODY_IS_STUCK),
        (Rule::SourceHoldsCommitted, figure_8(), COMMITTED_IS_KEPT),
        (Rule::SourceIsTheBestLog, pair(), LOSSLESS_LOSES_NOTHING),
        (Rule::FencedSurvivorMayLose, pair(), LOSSLESS_LOSES_NOTHING),
        (Rule::UnfinishedPlanMayLose, remote_learner(), LOSSLESS_LOSES_NOTHING),
        (Rule::InstallOnlyTheTopSeal, pair(), COMMITTED_IS_KEPT),
        (Rule::FenceStopsRaft, pair(), SUPERSEDED_IS_SILENT),
        (Rule::FenceNeedsSuperseding, pair(), RIVALS_STAY_APART),
        (Rule::RejoinWaitsForSeals, two_plus_one(), RIVALS_STAY_APART),
        (Rule::DroppedIsQuarantined, pair(), LOST_IS_KEPT),
        (Rule::ClaimComesFirst, sharing_a_claim(pair()), NO_RIVALS),
        (Rule::ClaimIsNeverReleased, sharing_a_claim(pair()), NO_RIVALS),
        (Rule::VoidPastTheLogsEnd, sharing_a_claim(pair()), NO_RIVALS),
        (Rule::DecideWithinTheBound, sharing_a_claim(pair()), NO_RIVALS),
        (Rule::OnlyLosslessIsVoided, sharing_a_claim(two_plus_one()), NO_RIVALS),
        (Rule::ClaimRemembersDecided, sharing_a_claim(three_plans()), NO_RIVALS),
        (Rule::SignedVerdictBinds, sharing_a_claim(three_plans()), AUTOMATIC_IS_LOSSLESS),
    ];
    for (rule, protocol, promise) in cases {
        let without = Some(rule);
        let checker = Protocol { without, ..protocol }.checker();
        let checker = checker.finish_when(HasDiscoveries::AnyOf([promise].into()));
        let path = checker.spawn_bfs().join().discovery(promise);
        let path = path.unwrap_or_else(|| panic!("without {rule:?}, {promise} still holds"));
        println!("without {rule:?}, not {promise}: {:?}", path.into_actions());
    }
}
