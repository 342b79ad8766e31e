//! `check_embedder_async` runs on the test's runtime, and makes reads, disk errors and changes of
//! version.

use std::ops::Range;

use raft_ext::conformance::{Coverage, Failure, check_embedder_async};

use crate::service::{Disk, Habit, Service};
use crate::storage::Memory;

async fn check(habit: Habit, seeds: Range<u64>) -> Result<Coverage, Failure> {
    check_embedder_async::<Service>(seeds, async || Ok(Disk(habit, Memory::default()))).await
}

/// Runs seeds until each kind of fault has struck, and at least `KIT_SEEDS` of them.
async fn assert_passes(habit: Habit) {
    let least = std::env::var("KIT_SEEDS").map_or(1, |count| count.parse().unwrap());
    let mut struck = [false; 3];
    for seed in 0..least + 60 {
        let run = check(habit, seed..seed + 1).await.unwrap();
        assert!(run.reads > 0 && (run.upgrades, run.downgrades) == (1, 1), "{run:?}");
        let counts = [run.reads_fenced, run.disk_errors, run.lost_writes];
        struck.iter_mut().zip(counts).for_each(|(struck, count)| *struck |= count > 0);
        if seed + 1 >= least && !struck.contains(&false) {
            return;
        }
    }
    panic!("a kind of fault never struck: {struck:?}");
}

/// `words` are from the rule, from what was found, and from the likely mistake.
async fn assert_caught(habit: Habit, words: [&str; 3]) {
    let failure = check(habit, 0..20).await.unwrap_err();
    let parts = [failure.rule, &failure.found, &failure.likely];
    assert!(parts.iter().zip(words).all(|(part, words)| part.contains(words)), "{failure}");
}

#[tokio::test]
async fn a_sound_service_passes() {
    assert_passes(Habit::None).await;
}

#[tokio::test]
async fn a_seed_gives_the_same_run_however_long_the_awaits_take() {
    let waiting = check(Habit::SyncsOnThread, 0..1).await.unwrap();
    assert_eq!(check(Habit::None, 0..1).await, Ok(waiting));
}

#[tokio::test]
async fn a_stale_read_is_caught() {
    for habit in [Habit::ReadsLocally, Habit::ReadsBeforeApplying] {
        assert_caught(habit, ["a read sees", "without write", "`ReadState`"]).await;
    }
}

#[tokio::test]
async fn a_read_that_outlives_a_fence_is_caught() {
    assert_caught(Habit::KeepsReadsWhenFenced, ["fenced", "serves read", "`Event::Fenced`"]).await;
}

#[tokio::test]
async fn a_loop_may_try_again_or_panic_after_a_disk_error_but_not_ignore_it() {
    for habit in [Habit::RetriesOnDiskErrors, Habit::PanicsOnDiskErrors] {
        assert_passes(habit).await;
    }
    assert_caught(Habit::IgnoresDiskErrors, ["", "", "as if it had succeeded"]).await;
}

#[tokio::test]
async fn what_the_older_binary_cannot_read_is_caught() {
    let unknown = "does not know that format";
    assert_caught(Habit::SnapshotsInOwnFormat, ["", unknown, "`Checkpoint::line`"]).await;
    assert_caught(Habit::UsesNewCommandsAtOnce, ["", unknown, "`Node::is_active`"]).await;
    let words = ["recovers", "ready for 2.6", "`SnapshotWanted::compact`"];
    assert_caught(Habit::KeepsLogOnDowngrade, words).await;
}

#[tokio::test]
async fn a_state_that_cannot_go_back_is_only_upgraded() {
    let run = check(Habit::CannotDowngrade, 0..1).await.unwrap();
    assert_eq!((run.upgrades, run.downgrades), (1, 0));
}
