//! Removes each safety rule in turn, and fails unless the checkers notice.

use std::num::NonZeroUsize;
use std::process::ExitCode;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;

use clap::Parser;
use raft_ext::mutants::{self, Rule};
use raft_ext_harness::removed_rules::{CASES, Case};
use raft_ext_harness::sim::Mode;
use raft_ext_harness::{Detail, Promise, Violation, sim};

/// Removes each safety rule in turn, and fails unless its script then breaks a promise.
#[derive(Parser)]
struct Options {
    /// Also search this many seeds for each rule, and fail unless they catch three rules in four.
    #[arg(long, default_value_t = 0)]
    runs: u64,
    /// The first seed.
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Remove only this rule.
    #[arg(long, value_parser = rule_named)]
    rule: Option<Rule>,
}

fn rule_named(name: &str) -> Result<Rule, String> {
    let rule = Rule::ALL.into_iter().find(|rule| format!("{rule:?}") == name);
    rule.ok_or_else(|| format!("the rules are {:?}", Rule::ALL))
}

fn main() -> ExitCode {
    let Options { runs, seed, rule } = Options::parse();
    let rules = rule.map_or(Rule::ALL.to_vec(), |rule| vec![rule]);
    let (mut by_script, mut by_seed) = (0, 0);
    for &rule in &rules {
        match judge(rule) {
            Ok(finding) => {
                by_script += 1;
                println!("{rule:?}: caught by its script. {finding}");
            }
            Err(why) => println!("{rule:?}: NOT CAUGHT. {why}"),
        }
        match search(rule, seed, runs) {
            Some(Catch { needed, seed, violation }) => {
                by_seed += 1;
                println!("    {needed} seeds needed; seed {seed}: {violation}");
            }
            None if runs > 0 => println!("    not caught in {runs} seeds"),
            None => {}
        }
    }
    let all = rules.len();
    println!("{by_script} of {all} removed rules caught by their scripts");
    if runs > 0 {
        println!("{by_seed} of {all} caught by random runs; three in four must be");
    }
    ExitCode::from(u8::from(by_script < all || runs > 0 && 4 * by_seed < 3 * all))
}

fn case_of(rule: Rule) -> Option<&'static Case> {
    CASES.iter().find(|case| case.rule == format!("{rule:?}"))
}

fn judge(rule: Rule) -> Result<String, String> {
    let case = case_of(rule).ok_or("It has no script.")?;
    mutants::remove(None);
    case.play()
        .map_err(|violation| format!("Its script fails with the rule in place: {violation}"))?;
    mutants::remove(Some(rule));
    match case.play() {
        Err(violation) if violation.promise == case.breaks => Ok(violation.to_string()),
        Err(other) => Err(format!("Its script should break {:?}, and gave: {other}", case.breaks)),
        Ok(()) => Err(format!("Its script breaks nothing:\n{}", case.timeline())),
    }
}

/// The first seed that tells a rule's absence from its presence.
struct Catch {
    /// How many seeds it took, this one included.
    needed: u64,
    seed: u64,
    violation: Violation,
}

/// Searches on every core. Each seed before the catch is run to its end, so the result is the same
/// on any number of them.
fn search(rule: Rule, first: u64, runs: u64) -> Option<Catch> {
    let (taken, end) = (AtomicU64::new(0), AtomicU64::new(runs));
    let work = || {
        let offsets = std::iter::repeat_with(|| taken.fetch_add(1, Ordering::Relaxed));
        offsets.take_while(|&n| n < end.load(Ordering::Relaxed)).find_map(|n| {
            let seed = first.wrapping_add(n);
            let violation = breaks_only_without(rule, seed)?;
            end.fetch_min(n, Ordering::Relaxed);
            Some(Catch { needed: n + 1, seed, violation })
        })
    };
    let cores = thread::available_parallelism().map_or(1, NonZeroUsize::get);
    thread::scope(|scope| {
        let workers: Vec<_> = (0..cores).map(|_| scope.spawn(work)).collect();
        let catches = workers.into_iter().filter_map(|w| w.join().expect("runs catch panics"));
        catches.min_by_key(|catch| catch.needed)
    })
}

fn breaks_only_without(rule: Rule, seed: u64) -> Option<Violation> {
    let mode = match case_of(rule).map(|case| case.breaks) {
        _ if rule == Rule::RegistryFromLog => Mode::Adoption,
        _ if matches!(rule, Rule::WriteAgain | Rule::UnalteredAppends) => Mode::Whole,
        Some(Promise::P11) => Mode::Liveness,
        Some(Promise::P13) => Mode::Autopilot,
        Some(Promise::P14) => Mode::Whole,
        _ => Mode::Safety,
    };
    let run_without = |removed| {
        mutants::remove(removed);
        sim::run_in(mode, seed, Detail::Silent).violation
    };
    run_without(Some(rule)).filter(|_| run_without(None).is_none())
}

#[test]
fn the_checkers_catch_every_removed_rule() {
    for rule in Rule::ALL {
        println!("{rule:?}: {}", judge(rule).unwrap_or_else(|why| panic!("{rule:?}: {why}")));
    }
}

#[test]
fn a_search_reports_the_first_seed_that_catches_the_rule() {
    let rule = Rule::EpochTerms;
    let catch = search(rule, 100, 5000).expect("random runs catch it");
    let first = (100..).find(|&seed| breaks_only_without(rule, seed).is_some());
    assert_eq!((Some(catch.seed), catch.needed), (first, catch.seed - 99));
    assert!(search(rule, 100, catch.needed - 1).is_none());
}
