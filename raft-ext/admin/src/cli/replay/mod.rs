//! `quarantine replay`: brings back the lost writes that clash with nothing written since.
//!
//! It fetches every member's quarantines (`gather`), joins them into the histories that were lost
//! (`merge`), and hands the store the writes to one key at a time. Only the store knows what a write
//! means, and how to make it conditional.

mod gather;
mod merge;
mod summary;

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc;

pub use merge::LostWrite;

use super::arguments::ReplayArgs;
use super::{Console, Progress};
use crate::client::{Client, Remote};
use crate::failure::{Failure, FailureKind, Result};
use summary::Summary;

/// Enough writes at once for them to share their syncs.
const WORKERS: usize = 16;

/// The part of `quarantine replay` that depends on what your writes mean.
pub trait Replayer: Sync {
    /// The key that `write` is about, as the operator should see it, or `None` if you cannot read
    /// the write. Different keys must differ here, because each is replayed by itself.
    fn key(&self, write: &LostWrite) -> Option<String>;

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
    let dry_run = args.dry_run;
    let replayer = console.replayer.as_deref().ok_or_else(|| {
        let message = format!("{} cannot replay; use `quarantine export`", console.program());
        Failure::refused("unsupported", message)
    })?;
    let target = client.with_failover(|remote| Ok(remote.clone()))?;
    let mut gathered = gather::gather(console, client, &target, args)?;
    let histories = std::mem::take(&mut gathered.histories).into_values();
    let mut summary = Summary::new(dry_run, gathered);
    let keys = sort_out(replayer, histories, &mut summary);
    let replay = |lost: &LostKey| match replayer.replay(&target, lost, dry_run) {
        Err(failure) if failure.kind() == FailureKind::Transient => {
            client.with_failover(|remote| replayer.replay(remote, lost, dry_run))
        }
        result => result,
    };
    match replay_all(console, &keys, replay, &mut summary) {
        Ok(()) => summary.show(console, client),
        Err(failure) => Err(summary.cut_short(failure)),
    }
}

/// The keys to hand to the store. What is not to be replayed goes straight into the `summary`.
fn sort_out(
    replayer: &dyn Replayer,
    histories: impl Iterator<Item = Vec<LostWrite>>,
    summary: &mut Summary,
) -> Vec<(String, LostKey)> {
    let mut versions = BTreeMap::<_, Vec<_>>::new();
    for (key, lost) in histories.flat_map(|writes| by_key(replayer, writes)) {
        match key {
            Some(key) => versions.entry(key).or_default().push(lost),
            None => summary.add_unreadable(&lost),
        }
    }
    let last = |(key, versions): (String, _)| Some((last_of(&key, versions, summary)?, key));
    versions.into_iter().filter_map(last).map(|(lost, key)| (key, lost)).collect()
}

/// Of what several histories did to one key, that whose last write was made last.
fn last_of(key: &str, mut versions: Vec<LostKey>, summary: &mut Summary) -> Option<LostKey> {
    let mut leave = |lost: &LostKey, why: &str| summary.add(key, lost, Replayed::Left(why.into()));
    let order = |one: &LostKey, other: &LostKey| one.writes.last()?.order(other.writes.last()?);
    let is_last = |one: &LostKey| {
        let mut others = versions.iter().filter(|other| !std::ptr::eq(one, *other));
        others.all(|other| order(one, other).is_some_and(Ordering::is_ge))
    };
    let Some(position) = versions.iter().rposition(is_last) else {
        versions
            .iter()
            .for_each(|lost| leave(lost, "several lost histories wrote it, in no known order"));
        return None;
    };
    let last = versions.remove(position);
    // A history that merely ends sooner has nothing of its own.
    let is_part =
        |write: &LostWrite| last.writes.iter().any(|own| own.order(write) == Some(Ordering::Equal));
    for earlier in versions.iter().filter(|lost| !lost.writes.last().is_some_and(is_part)) {
        leave(earlier, "another lost history has a later write to it");
    }
    if last.writes.iter().any(|write| write.is_disputed) {
        leave(&last, "the members hold different writes at its index");
        return None;
    }
    Some(last)
}

fn by_key(replayer: &dyn Replayer, writes: Vec<LostWrite>) -> BTreeMap<Option<String>, LostKey> {
    let mut keys = BTreeMap::new();
    for write in writes {
        let empty = LostKey { fork: write.fork, writes: Vec::new() };
        let lost = keys.entry(replayer.key(&write)).or_insert(empty);
        // The earliest fork finds the most clashes.
        lost.fork = lost.fork.min(write.fork);
        lost.writes.push(write);
    }
    keys
}

/// Stops at the first failure, once the keys that are under way have ended.
fn replay_all(
    console: &Console,
    keys: &[(String, LostKey)],
    replay: impl Fn(&LostKey) -> Result<Replayed> + Sync,
    summary: &mut Summary,
) -> Result<()> {
    let (has_failed, replay) = (&AtomicBool::new(false), &replay);
    let ((sender, results), mut progress) = (mpsc::sync_channel(WORKERS), Progress::new(console));
    std::thread::scope(|scope| {
        for share in keys.chunks(keys.len().div_ceil(WORKERS).max(1)) {
            let sender = sender.clone();
            scope.spawn(move || {
                for (key, lost) in share.iter().take_while(|_| !has_failed.load(Relaxed)) {
                    let _ = sender.send((key, lost, replay(lost)));
                }
            });
        }
        drop(sender);
        let mut failures = Vec::new();
        for (done, (key, lost, result)) in results.into_iter().enumerate() {
            has_failed.fetch_or(result.is_err(), Relaxed);
            result
                .map_or_else(|why| failures.push(why), |replayed| summary.add(key, lost, replayed));
            progress.tell(format_args!("replaying: {done} of {} keys so far", keys.len()));
        }
        let worst = failures.into_iter().max_by_key(|one| one.kind() == FailureKind::Unknown);
        worst.map_or(Ok(()), Err)
    })
}
