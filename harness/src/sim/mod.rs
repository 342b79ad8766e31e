//! The simulator: a storm of faults and operations, then the runbook, then required convergence.
//!
//! A seed decides everything, so a run that fails can be repeated with a more detailed timeline.
//!
//! ```
//! use raft_ext_harness::{Detail, sim};
//!
//! let run = sim::run(7, Detail::Story);
//! assert_eq!(run.violation, None, "{}", run.timeline);
//! ```

mod adoption;
mod ambushes;
mod autopilots;
mod claims;
mod cover;
mod disks;
mod drives;
mod emergencies;
mod entanglements;
mod faults;
mod liveness;
mod manoeuvres;
mod marks;
mod membership;
mod own_loops;
mod panics;
mod quirks;
mod runbook;
mod setup;
mod stalls;
mod versions;
mod world;

pub use self::marks::Marks;
pub(crate) use self::panics::catch;

use self::marks::Mark;
use self::world::World;
use crate::{Detail, Violation};

/// What came of one seed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Run {
    /// The first promise broken.
    pub violation: Option<Violation>,
    /// The rare paths taken.
    pub marks: Marks,
    /// How many client operations were started.
    pub operations: u64,
    /// How many ticks passed.
    pub ticks: u64,
    /// What happened, in the detail asked for.
    pub timeline: String,
}

/// What a run is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Mode {
    /// Every fault ends, and the runbook must bring every member back.
    Safety,
    /// Faults go on for good, and those who can serve must.
    Liveness,
    /// As `safety`, in a cluster that begins on `RawNode`s and adopts the layer under faults.
    Adoption,
    /// As `safety`, with autopilots and people who share a claim. At the end, one more zone is lost.
    Autopilot,
    /// As `autopilot`, with whole members: the driver and the store run too, on disks that misbehave.
    Whole,
}

impl Mode {
    fn has_autopilots(self) -> bool {
        matches!(self, Self::Autopilot | Self::Whole)
    }
}

/// Runs one seed in [`Mode::Safety`]. `detail` changes the timeline and nothing else.
pub fn run(seed: u64, detail: Detail) -> Run {
    run_in(Mode::Safety, seed, detail)
}

/// Runs one seed in any mode.
pub fn run_in(mode: Mode, seed: u64, detail: Detail) -> Run {
    let mut world = World::new(mode, seed, detail);
    let violation = catch(|| world.play()).err();
    let World { mut cluster, mut marks, .. } = world;
    cluster.take_incidents().into_iter().for_each(|incident| marks.note_incident(incident));
    let operations = cluster.facts().operations.len() as u64;
    Run { violation, marks, operations, ticks: cluster.now(), timeline: cluster.timeline() }
}

impl World {
    fn play(&mut self) -> Result<(), Violation> {
        if self.mode == Mode::Adoption {
            self.adopt()?;
        }
        self.storm()?;
        if self.mode == Mode::Liveness {
            self.keep_faults();
            return self.cluster.check();
        }
        self.end_faults();
        if self.may_have_forked {
            return self.cluster.check();
        }
        let converged = self.converge();
        // A broken promise explains more than the stall that it leads to.
        self.cluster.check()?;
        if converged? {
            let found = self.cluster.count_losses()?;
            self.marks.add(Mark::LostWrite, found);
            if self.mode.has_autopilots() {
                let recovered = self.leave_a_zone_loss_to_autopilots();
                return self.cluster.check().and(recovered);
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_seed_gives_the_same_run_every_time_and_in_any_detail() {
        for seed in 0..20 {
            let first = run(seed, Detail::Messages);
            assert!(first == run(seed, Detail::Messages), "seed {seed}");
            assert_eq!(first.marks, run(seed, Detail::Silent).marks, "seed {seed}");
        }
        for mode in [Mode::Adoption, Mode::Autopilot, Mode::Whole] {
            let run = |seed| run_in(mode, seed, Detail::Messages);
            (0..5).for_each(|seed| assert!(run(seed) == run(seed), "{mode:?}, seed {seed}"));
        }
    }

    #[test]
    fn whole_members_keep_every_promise_on_disks_that_misbehave() {
        let mut marks = Marks::default();
        for seed in 0..30 {
            let run = run_in(Mode::Whole, seed, Detail::Story);
            assert_eq!(run.violation, None, "seed {seed}:\n{}", run.timeline);
            marks += &run.marks;
        }
        let own = marks.iter(Mode::Whole).filter(|(path, _)| path.starts_with("whole"));
        assert_eq!(own.filter(|(_, count)| *count == 0).collect::<Vec<_>>(), []);
    }
}
