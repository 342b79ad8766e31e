//! One member's life, as its storage sees it.

use raft::StorageError;
use raft::eraftpb::{HardState, Snapshot};

use super::memory::MemoryStorage;
use super::polling::run_at_once;
use super::support::{BoxError, check_async, entries, same};
use super::violation::Violation;
use super::writable::{AsyncWritable, Writable};
use crate::emergency::{Quarantine, Rewind};
use crate::node::Node;
use crate::node::config::Config;
use crate::node::storage::Write;
use crate::registry::{Checkpoint, Role};
use crate::types::{ClusterId, Epoch, MemberId, MemberInfo, PlanId};

/// Checks a storage for use under a [`Node`].
///
/// `open(n)` opens storage number `n`: empty the first time, and after that with whatever was
/// written before the last one of that number was dropped.
pub fn check_storage<S: Writable>(
    mut open: impl FnMut(u32) -> Result<S, BoxError>,
) -> Result<(), Violation> {
    run_at_once(check_storage_async(async |number| open(number)))
}

/// [`check_storage`], for a storage whose writes are `async`. It runs on any runtime.
pub async fn check_storage_async<S: AsyncWritable>(
    open: impl AsyncFnMut(u32) -> Result<S, BoxError>,
) -> Result<(), Violation> {
    let mut story = Story { open, storage: None, expected: MemoryStorage::default() };
    story.step("a new storage is empty", async |_, _| Ok(())).await?;
    story.promises().await?;
    story.appends().await?;
    story.rewinds().await?;
    let sampled = async { sample((story.open)(1).await?).await };
    let (early, late) = check_async("a node runs on it", sampled).await?;
    story.snapshots(&early, late).await?;
    story.start_over().await
}

struct Story<S, Open> {
    open: Open,
    storage: Option<S>,
    expected: MemoryStorage,
}

impl<S: AsyncWritable, Open: AsyncFnMut(u32) -> Result<S, BoxError>> Story<S, Open> {
    async fn step(
        &mut self,
        rule: &'static str,
        act: impl AsyncFnOnce(&mut S, &mut MemoryStorage) -> Result<(), BoxError>,
    ) -> Result<(), Violation> {
        let step = async {
            let mut storage = match self.storage.take() {
                Some(storage) => storage,
                None => (self.open)(0).await?,
            };
            act(&mut storage, &mut self.expected).await?;
            self.expected.compare(&storage).await?;
            drop(storage);
            let reopened = self.storage.insert((self.open)(0).await?);
            let compared = self.expected.compare(reopened).await;
            compared.map_err(|error| BoxError::from(format!("after reopening, {error}")))
        };
        check_async(rule, Box::pin(step)).await
    }

    async fn write(
        &mut self,
        rule: &'static str,
        fill: impl FnOnce(&mut Write),
    ) -> Result<(), Violation> {
        let mut write = Write::default();
        fill(&mut write);
        write.must_sync = true;
        self.step(rule, async |storage, expected| {
            expected.write(write.clone())?;
            storage.write_async(write).await
        })
        .await
    }

    async fn promises(&mut self) -> Result<(), Violation> {
        self.write("a vote is kept", |w| w.hard_state = hard_state(1, 2, 0)).await?;
        self.write("the local record is kept", |w| {
            w.local_record = Some(vec![0, 0xff, 7, 0].into());
        })
        .await?;
        self.write("the local record is replaced whole", |w| {
            w.local_record = Some(vec![1].into());
        })
        .await
    }

    async fn appends(&mut self) -> Result<(), Violation> {
        self.write("entries are kept whole, and change nothing else", |w| {
            w.entries = entries(1..=14, 1);
        })
        .await?;
        self.write("entries and a hard state are written together", |w| {
            w.entries = entries(15..=20, 2);
            w.hard_state = hard_state(2, 0, 12);
        })
        .await?;
        self.write("an entry replaces all at and after its index", |w| {
            w.entries = entries(16..=18, 3);
            w.hard_state = hard_state(3, 1, 12);
        })
        .await
    }

    async fn rewinds(&mut self) -> Result<(), Violation> {
        self.write("a rewind drops the entries after its index", |w| {
            w.rewind = Some(Rewind::new(Some(17), None));
        })
        .await?;
        self.write("a rewind quarantines before new entries land", |w| {
            w.rewind = Some(Rewind::new(Some(13), quarantine(1, 13, 12, 17)));
            w.entries = entries(14..=40, EPOCH_TERM);
            w.hard_state = hard_state(EPOCH_TERM, 0, 14);
            w.local_record = Some(vec![2].into());
        })
        .await
    }

    async fn snapshots(&mut self, early: &Checkpoint, late: Snapshot) -> Result<(), Violation> {
        for (rule, through) in [
            ("a snapshot leaves the log that is to be retained", 4),
            ("compaction drops the log through the checkpoint", EARLY),
        ] {
            self.step(rule, async |storage, expected| {
                expected.snapshot = Some(early.to_snapshot(&[]));
                expected.compact(through);
                storage.save_snapshot_async(early, through).await
            })
            .await?;
        }
        self.write("a snapshot from the leader replaces the whole log", |w| {
            w.snapshot = Some(late);
            w.hard_state = hard_state(EPOCH_TERM, 0, LATE);
            w.entries = entries(LATE + 1..=LATE + 6, EPOCH_TERM);
        })
        .await
    }

    async fn start_over(&mut self) -> Result<(), Violation> {
        self.write("starting over moves the snapshot and log to a quarantine", |w| {
            w.rewind = Some(Rewind::new(None, quarantine(2, LATE + 2, LATE + 4, LATE + 6)));
            w.hard_state = hard_state(2 * EPOCH_TERM, 0, 0);
        })
        .await?;
        self.write("the log begins again at index 1", |w| {
            w.entries = entries(1..=3, 1);
        })
        .await
    }
}

const EPOCH_TERM: u64 = 1_000_000_000_000;
/// The indexes of the two sample snapshots, both in term 1.
const EARLY: u64 = 10;
const LATE: u64 = 25;

fn hard_state(term: u64, vote: u64, commit: u64) -> Option<HardState> {
    Some(HardState { term, vote, commit, ..HardState::default() })
}

fn quarantine(number: u64, fork: u64, committed: u64, last: u64) -> Option<Quarantine> {
    let plan = PlanId(number);
    Some(Quarantine {
        epoch: Epoch { number, plan },
        fork,
        committed,
        last,
        ..Quarantine::default()
    })
}

/// Runs a cluster of one on the storage, for a real checkpoint and a snapshot of its own making.
/// If it keeps checkpoints alone, that snapshot is of an empty state.
async fn sample<S: AsyncWritable>(storage: S) -> Result<(Checkpoint, Snapshot), BoxError> {
    let member = MemberInfo::new(MemberId(1), "a".parse()?, "one:1".parse()?);
    let mut config = Config::new(ClusterId(1), member.clone(), "1.0.0".parse()?, 1);
    config.founders = vec![(member, Role::Voter)];
    let mut node = Node::new(&config, storage, &slog::Logger::root(slog::Discard, slog::o!()))?;
    node.campaign()?;
    let mut checkpoints = Vec::new();
    for _ in 0..2 * LATE {
        for index in settle(&mut node).await? {
            if [EARLY, LATE].contains(&index) {
                checkpoints.extend(node.checkpoint(index));
            }
        }
        node.advance_apply();
        node.propose(Vec::new(), vec![1])?;
    }
    same("the number of checkpoints taken", checkpoints.len(), 2)?;
    node.mut_store().save_snapshot_async(&checkpoints[1], LATE).await?;
    let late = match node.store().snapshot(0, 2) {
        Err(raft::Error::Store(StorageError::SnapshotTemporarilyUnavailable)) => {
            checkpoints[1].to_snapshot(&[])
        }
        own => own?,
    };
    Ok((checkpoints.swap_remove(0), late))
}

/// Handles every `Ready`, and gives the indexes that were committed.
async fn settle<S: AsyncWritable>(node: &mut Node<S>) -> Result<Vec<u64>, BoxError> {
    let mut committed = Vec::new();
    while node.has_ready() {
        let mut ready = node.ready();
        node.mut_store().write_async(ready.take_write()).await?;
        committed.extend(ready.take_committed_entries());
        committed.extend(node.advance_append(ready).take_committed_entries());
    }
    Ok(committed.iter().map(|entry| entry.index).collect())
}
