//! A seeded cluster of an embedder's own members, which is put through faults and emergencies.
//!
//! It treats a member as a black box. It never looks at a log, only at which writes each state
//! machine holds. From the top down:
//!
//! | Module | Job |
//! |---|---|
//! | `story`, `tearing`, `versions` | which faults happen, and in what order |
//! | `operator` | what an operator does about them |
//! | `clock` | a tick, and the faults that strike at random |
//! | `traffic` | turns of the members' loops, and the envelopes between them |
//! | `world` | the members, and all else that a run holds |
//! | `host`, `network`, `ledger`, `reads` | one member; what is on its way; what the members have been seen to hold, and to answer |
//! | the rest | what the embedder gives and gets, and the only randomness |

mod async_embedder;
mod clock;
mod contents;
mod coverage;
mod dice;
mod disk_faults;
mod embedder;
mod finding;
mod host;
mod ledger;
mod network;
mod operator;
mod outside;
mod reads;
mod story;
mod tearing;
mod traffic;
mod versions;
mod world;

pub use async_embedder::AsyncEmbedder;
use async_embedder::Blocking;
pub use contents::Contents;
pub use coverage::Coverage;
pub use disk_faults::{DiskError, DiskFaults};
pub use embedder::{Embedder, MachineFiles};
pub use finding::Failure;
use finding::Finding;
pub use outside::{Outside, PowerCut};
use world::World;

use super::polling::{catch_panic, run_at_once};
use super::support::BoxError;
use crate::types::Binary;

/// Runs one cluster of `E` for each seed, and stops at the first that goes wrong.
///
/// Each run has crashes, a bad network, compaction, a change of members, and two losses of a zone:
/// one under each commit rule. It has reads, disk errors and changes of version if `E` provides
/// for them. `new_disk` makes an empty disk for each member. The same seed gives the same run, if
/// your code reads no clock and draws no randomness.
pub fn check_embedder<E: Embedder>(
    seeds: impl IntoIterator<Item = u64>,
    new_disk: impl FnMut() -> Result<E::Disk, BoxError>,
) -> Result<Coverage, Failure> {
    check_embedder_on::<E>(Blocking::<E>::binaries(), seeds, new_disk)
}

/// [`check_embedder`], for a store whose loop and storage are `async`. It runs on any runtime.
pub async fn check_embedder_async<E: AsyncEmbedder>(
    seeds: impl IntoIterator<Item = u64>,
    new_disk: impl AsyncFnMut() -> Result<E::Disk, BoxError>,
) -> Result<Coverage, Failure> {
    check::<E>(E::binaries(), seeds, new_disk).await
}

/// [`check_embedder`], with binaries that are known only when it runs. It is not part of the stable
/// interface.
pub fn check_embedder_on<E: Embedder>(
    binaries: Option<[Binary; 2]>,
    seeds: impl IntoIterator<Item = u64>,
    mut new_disk: impl FnMut() -> Result<E::Disk, BoxError>,
) -> Result<Coverage, Failure> {
    run_at_once(check::<Blocking<E>>(binaries, seeds, async || new_disk()))
}

async fn check<E: AsyncEmbedder>(
    binaries: Option<[Binary; 2]>,
    seeds: impl IntoIterator<Item = u64>,
    mut new_disk: impl AsyncFnMut() -> Result<E::Disk, BoxError>,
) -> Result<Coverage, Failure> {
    let mut coverage = Coverage::default();
    for seed in seeds {
        let mut world = World::<E>::new(seed, binaries.clone(), &mut coverage);
        let result = catch_panic(world.tell_story(&mut new_disk)).await;
        if let Err(finding) = result.unwrap_or_else(|panic| Err(Finding::of_panic(&*panic))) {
            return Err(finding.into_failure(seed, world.diary, &world.suspects));
        }
    }
    Ok(coverage)
}
