//! A seeded cluster of an embedder's own members, which is put through faults and emergencies.
//!
//! It treats a member as a black box. It never looks at a log, only at which writes each state
//! machine holds. From the top down:
//!
//! | Module | Job |
//! |---|---|
//! | `story` | which faults happen, and in what order |
//! | `operator` | what an operator does about them |
//! | `clock` | a tick, and the faults that strike at random |
//! | `traffic` | turns of the members' loops, and the envelopes between them |
//! | `world` | the members, and all else that a run holds |
//! | `host`, `network`, `ledger` | one member; what is on its way; what the members have been seen to hold |
//! | `embedder`, `finding`, `coverage`, `dice` | what the embedder gives and gets, and the only randomness |

mod clock;
mod coverage;
mod dice;
mod embedder;
mod finding;
mod host;
mod ledger;
mod network;
mod operator;
mod story;
mod traffic;
mod world;

use std::panic::{AssertUnwindSafe, catch_unwind};

pub use coverage::Coverage;
pub use embedder::{Contents, Embedder, MachineFiles, Outside, PowerCut};
pub use finding::Failure;
use finding::Finding;
use world::World;

use super::support::BoxError;

/// Runs one cluster of `E` for each seed, and stops at the first that goes wrong.
///
/// Each run has crashes, a bad network, compaction, a change of members, and two losses of a zone:
/// one under each commit rule. `new_disk` makes an empty disk for each member. The same seed gives
/// the same run, if your code reads no clock and draws no randomness.
pub fn check_embedder<E: Embedder>(
    seeds: impl IntoIterator<Item = u64>,
    mut new_disk: impl FnMut() -> Result<E::Disk, BoxError>,
) -> Result<Coverage, Failure> {
    let mut coverage = Coverage::default();
    for seed in seeds {
        let mut world = World::<E>::new(seed, &mut new_disk, &mut coverage);
        let result = catch_unwind(AssertUnwindSafe(|| world.tell_story()));
        if let Err(finding) = result.unwrap_or_else(|panic| Err(Finding::of_panic(&*panic))) {
            return Err(finding.into_failure(seed, world.diary));
        }
    }
    Ok(coverage)
}
