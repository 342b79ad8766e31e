//! Removes each safety rule in turn, and fails unless the checkers notice.

use std::process::ExitCode;

use clap::Parser;
use raft_ext::mutants::{self, Rule};
use raft_ext_harness::removed_rules::CASES;
use raft_ext_harness::{Detail, sim};

/// Removes each safety rule in turn, and fails unless its script then breaks a promise.
#[derive(Parser)]
struct Options {
    /// Also count how many of the simulator's first seeds catch each removal.
    #[arg(long, default_value_t = 0)]
    runs: u64,
}

fn main() -> ExitCode {
    let options = Options::parse();
    let mut missed = 0;
    for rule in Rule::ALL {
        match judge(rule) {
            Ok(finding) => println!("{rule:?}: caught. {finding}"),
            Err(why) => {
                missed += 1;
                println!("{rule:?}: NOT CAUGHT. {why}");
            }
        }
        if options.runs > 0 {
            count_seeds(rule, options.runs);
        }
    }
    println!("{} of {} removed rules caught", Rule::ALL.len() - missed, Rule::ALL.len());
    ExitCode::from(u8::from(missed > 0))
}

fn judge(rule: Rule) -> Result<String, String> {
    let case = CASES.iter().find(|case| case.rule == format!("{rule:?}"));
    let case = case.ok_or("It has no script.")?;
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

fn count_seeds(rule: Rule, runs: u64) {
    mutants::remove(Some(rule));
    let mut caught =
        (0..runs).filter_map(|seed| Some((seed, sim::run(seed, Detail::Silent).violation?)));
    match caught.next() {
        Some((seed, first)) => {
            println!("    {} of {runs} seeds, first {seed}: {first}", 1 + caught.count())
        }
        None => println!("    0 of {runs} seeds"),
    }
}

#[test]
fn the_checkers_catch_every_removed_rule() {
    for rule in Rule::ALL {
        println!("{rule:?}: {}", judge(rule).unwrap_or_else(|why| panic!("{rule:?}: {why}")));
    }
}
