//! Runs the simulator over a range of seeds.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::num::{NonZeroU64, NonZeroUsize};
use std::process::ExitCode;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use clap::Parser;
use raft_ext_harness::sim::{self, Marks, Mode, Run};
use raft_ext_harness::{Detail, Violation};

const REPLAY: &str = "cargo run --release -p raft-ext-harness --bin sim --";
const PROGRESS_EVERY: Duration = Duration::from_secs(5);

/// Runs raft-ext through seeded faults and operations, and checks every promise.
#[derive(Parser)]
struct Options {
    /// What the runs are about.
    #[arg(long, default_value = "safety")]
    mode: Mode,
    /// The first seed.
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// How many seeds to run.
    #[arg(long, default_value = "1000")]
    runs: NonZeroU64,
    /// How many to run at once [default: one for each core].
    #[arg(long)]
    jobs: Option<NonZeroUsize>,
    /// Print the timeline of the first failure, or else of the first seed, in this detail.
    #[arg(long)]
    timeline: Option<Detail>,
    /// Go on after a violation, and list every seed that fails.
    #[arg(long)]
    keep_going: bool,
    /// Fail unless every rare path was reached.
    #[arg(long)]
    require_paths: bool,
    /// Print a digest of every message and write of all the runs. A refactoring leaves it unchanged.
    #[arg(long)]
    digest: bool,
}

#[derive(Default)]
struct Tally {
    runs: u64,
    operations: u64,
    ticks: u64,
    marks: Marks,
    digest: u64,
    failures: BTreeMap<u64, Violation>,
}

impl Tally {
    fn add(&mut self, seed: u64, run: Run) {
        self.runs += 1;
        self.operations += run.operations;
        self.ticks += run.ticks;
        self.marks += &run.marks;
        // Runs end in any order, which a sum does not show.
        let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one((seed, &run.timeline));
        self.digest = self.digest.wrapping_add(hash);
        self.failures.extend(run.violation.map(|violation| (seed, violation)));
    }

    fn unreached(&self, mode: Mode) -> usize {
        self.marks.iter(mode).filter(|&(_, count)| count == 0).count()
    }
}

fn main() -> ExitCode {
    let options = Options::parse();
    let started = Instant::now();
    let tally = run_all(&options);
    let first_failure = tally.failures.keys().next().copied();
    if first_failure.is_some() || options.timeline.is_some() {
        let detail = options.timeline.unwrap_or(Detail::Story);
        println!(
            "{}",
            sim::run_in(options.mode, first_failure.unwrap_or(options.seed), detail).timeline
        );
    }
    if options.runs.get() > 1 && (first_failure.is_none() || options.keep_going) {
        tally.marks.iter(options.mode).for_each(|(path, count)| println!("{count:>10}  {path}"));
    }
    for (seed, violation) in &tally.failures {
        println!("seed {seed}: {violation}");
    }
    if options.digest {
        println!("digest {:016x}", tally.digest);
    }
    let Tally { runs, operations, ticks, .. } = tally;
    let (failed, unreached, seconds) =
        (tally.failures.len(), tally.unreached(options.mode), started.elapsed().as_secs_f64());
    println!(
        "{runs} runs, {ticks} ticks, {operations} client operations in {seconds:.1} s: {failed} failed, {unreached} rare paths not reached"
    );
    if let Some(seed) = first_failure {
        let mode = format!("{:?}", options.mode).to_lowercase();
        println!("replay: {REPLAY} --mode {mode} --seed {seed} --runs 1 --timeline clients");
    }
    ExitCode::from(u8::from(failed > 0 || options.require_paths && unreached > 0))
}

fn run_all(options: &Options) -> Tally {
    let jobs = options.jobs.or_else(|| thread::available_parallelism().ok());
    let detail = if options.digest { Detail::Messages } else { Detail::Silent };
    let taken = &AtomicU64::new(0);
    let (results, finished) = mpsc::sync_channel(256);
    thread::scope(|scope| {
        for results in vec![results; jobs.map_or(1, NonZeroUsize::get)] {
            scope.spawn(move || {
                let offsets = std::iter::repeat_with(|| taken.fetch_add(1, Ordering::Relaxed));
                let seeds = offsets
                    .take_while(|&n| n < options.runs.get())
                    .map(|n| options.seed.wrapping_add(n));
                // Sending fails once the tally has seen enough.
                seeds
                    .map(|seed| (seed, sim::run_in(options.mode, seed, detail)))
                    .try_for_each(|run| results.send(run).ok());
            });
        }
        collect(options, finished)
    })
}

fn collect(options: &Options, finished: mpsc::Receiver<(u64, Run)>) -> Tally {
    let (mut tally, mut shown) = (Tally::default(), Instant::now());
    for (seed, run) in finished {
        // A long search can be acted on before it ends.
        if let Some(violation) = run.violation.as_ref().filter(|_| options.keep_going) {
            eprintln!("found seed {seed}: {violation}");
        }
        tally.add(seed, run);
        if !tally.failures.is_empty() && !options.keep_going {
            break;
        }
        if shown.elapsed() >= PROGRESS_EVERY {
            shown = Instant::now();
            let (failed, unreached) = (tally.failures.len(), tally.unreached(options.mode));
            eprintln!(
                "{} of {} runs, {failed} failed, {unreached} rare paths not reached",
                tally.runs, options.runs
            );
        }
    }
    tally
}
