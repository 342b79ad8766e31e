//! The node's view of a [`Store`]: a write is readable at once, and reaches the store in batches.

mod load;
mod outline;
mod read;
pub mod records;
mod write;

use std::cell::Cell;
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use raft::eraftpb::{Entry, HardState};

use super::throttle::Throttle;
use crate::store::{Batch, Store};
pub use load::read_exactly;
use outline::Outline;
pub use read::announced_size;
use records::{SavedState, StoredSnapshot};

pub struct Log {
    store: Arc<dyn Store>,
    hard_state: HardState,
    local_record: Option<Bytes>,
    saved: Option<SavedState>,
    outline: Outline,
    last_quarantine: u64,

    /// The end of the log, which includes every entry that the store may not have yet. `None`
    /// for a store that does not block: each batch is then written before the next read.
    tail: Option<VecDeque<Entry>>,
    /// The store has the log up to here.
    durable: u64,
    /// The store will have it up to here once it has every batch taken.
    taken: u64,
    /// What may still be read from the store for followers in this step, and when that began.
    read_allowance: Cell<u64>,
    now: Option<Instant>,
    /// Paces the same reads over time.
    throttle: Throttle,

    /// Changes made since the last batch was taken.
    batch: Batch,
    /// Files that nothing refers to once `batch` is durable.
    obsolete: Vec<u64>,
    /// The commit index in the last batch taken.
    taken_commit: u64,
    /// Compacted entries leave the store a stretch at a time. These are the last index of each.
    unswept: VecDeque<u64>,
}

impl Log {
    pub fn store(&self) -> &dyn Store {
        &*self.store
    }

    pub fn stored_snapshot(&self) -> Option<&StoredSnapshot> {
        self.saved.as_ref()?.copy()
    }

    /// Whether the start of the log is gone, and only the machine's own disk stands in for it.
    pub fn relies_on_machine(&self) -> bool {
        matches!(self.saved, Some(SavedState::InMachine(_)))
    }

    /// The index of the saved state, whether or not the store has a copy of it.
    pub fn snapshot_index(&self) -> u64 {
        self.saved.as_ref().map_or(0, |saved| saved.checkpoint().index())
    }

    /// The index of the saved state if the store has a copy of it, or 0.
    pub fn copied_index(&self) -> u64 {
        self.stored_snapshot().map_or(0, |snapshot| snapshot.checkpoint.index())
    }

    pub fn throttle(&self) -> &Throttle {
        &self.throttle
    }

    pub fn outline(&self) -> &Outline {
        &self.outline
    }

    /// The size of the entries that are only in memory.
    pub fn unsynced_bytes(&self) -> u64 {
        self.outline.bytes_after(self.durable)
    }
}
