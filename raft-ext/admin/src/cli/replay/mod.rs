//! `quarantine replay`: brings back the lost writes that clash with nothing written since.
//!
//! It fetches every member's quarantines (`gather`), joins them into the histories that were lost
//! (`merge`), and hands the store the writes to one key at a time (`keys`, `workers`). Only the store
//! knows what a write means, and how to make it conditional.
//!
//! Whatever grows with the number of writes is kept in a `sorter`, and so on disk.

mod gather;
mod keys;
mod merge;
mod sorter;
mod summary;
mod workers;

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

pub use merge::LostWrite;

use super::arguments::ReplayArgs;
use super::interrupt::interruption;
use super::{Console, Progress};
use crate::client::{Client, Remote};
use crate::failure::{Failure, FailureKind, Result};
use keys::Keys;
use summary::{Summary, Tally};

/// The part of `quarantine replay` that depends on what your writes mean.
pub trait Replayer: Sync {
    /// The key that `write` is about, as the operator should see it, or `None` if you cannot read
    /// the write. Different keys must differ here, because each is replayed by itself.
    fn key(&self, write: &LostWrite) -> Option<String>;

    /// Whether `write` settles its key whatever came before, as a plain put or a delete does. The
    /// writes before it are then left out of its [`LostKey`], and take little memory. By default
    /// none does.
    fn stands_alone(&self, write: &LostWrite) -> bool {
        let _ = write;
        false
    }

    /// Gives a key, through `remote`, the value that its `lost` writes had left it with.
    ///
    /// It must change nothing if the key was written or deleted after [`fork`](LostKey::fork), even
    /// while this call runs. That also makes it safe to repeat. With `dry_run` it must change
    /// nothing at all, and say what it would have done.
    fn replay(&self, remote: &Remote, lost: &LostKey, dry_run: bool) -> Result<Replayed>;
}

/// The lost writes to one key.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LostKey {
    /// The last index that their history shares with the cluster's.
    pub fork: u64,
    /// In order, and at least one. A line from a snapshot follows the entry that it reflects.
    pub writes: Vec<LostWrite>,
}

/// What became of the lost writes to one key.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Replayed {
    /// The key has been given what they had left it with.
    Written,
    /// The key was so already.
    Present,
    /// The key was left alone, for this reason.
    Left(String),
}

pub(super) fn run(console: &Console, client: &Client, args: &ReplayArgs) -> Result<()> {
    let replayer = console.replayer.as_deref().ok_or_else(|| {
        let message = format!("{} cannot replay; use `quarantine export`", console.program());
        Failure::refused("unsupported", message)
    })?;
    let (tally, is_interrupted) = (&Tally::new(args.dry_run), interruption()?);
    let (progress, is_json) = (Progress::new(console), console.options().json);
    std::thread::scope(|scope| {
        let work = scope.spawn(move || {
            let summary = replay(replayer, client, args, tally, progress);
            summary.map_err(|failure| tally.cut_short(failure))?.show(client, is_json)
        });
        while !work.is_finished() {
            // The work may be waiting for a member that hangs, and cannot be left behind, since it
            // borrows the replayer. Each write is conditional, so any moment is a safe one to stop.
            if is_interrupted.load(Relaxed) {
                console.abort(tally.interrupted());
            }
            std::thread::sleep(Duration::from_millis(10));
        }
        work.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

fn replay<'a>(
    replayer: &dyn Replayer,
    client: &Client,
    args: &ReplayArgs,
    tally: &'a Tally,
    mut progress: Progress,
) -> Result<Summary<'a>> {
    let target = client.with_failover(|remote| Ok(remote.clone()))?;
    let gathered = gather::gather(client, &target, args, &mut progress)?;
    let mut summary = Summary::new(tally, &gathered);
    let keys = Keys::sort(replayer, gathered, &mut summary, &mut progress)?;
    let replay = |lost: &LostKey| match replayer.replay(&target, lost, args.dry_run) {
        Err(failure) if failure.kind() == FailureKind::Transient => {
            client.with_failover(|remote| replayer.replay(remote, lost, args.dry_run))
        }
        result => result,
    };
    workers::replay_all(keys, replay, &mut summary, &mut progress).map(|()| summary)
}
