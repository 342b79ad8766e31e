//! A storage for checks in which something else is on trial. It is not part of the stable interface.

use bytes::Bytes;
use raft::eraftpb::{ConfState, Entry, Snapshot};
use raft::{GetEntriesContext, RaftState, StorageError};

use super::expected::Expected;
use super::support::BoxError;
use crate::node::storage::{Storage, Write};
use crate::registry::Checkpoint;

/// The model that other storages are compared with, made readable.
#[derive(Clone, Default)]
pub struct MemoryStorage {
    model: Expected,
    /// What goes with the model's checkpoint, if it has one.
    state: Bytes,
}

impl MemoryStorage {
    /// Carries out a write.
    pub fn write(&mut self, write: Write) -> Result<(), BoxError> {
        if let Some(snapshot) = &write.snapshot {
            self.state = Checkpoint::from_snapshot(snapshot)?.1;
        }
        self.model.write(write)
    }

    /// Stores a snapshot, and drops all the log that it covers.
    pub fn compact(&mut self, checkpoint: &Checkpoint, state: Bytes) {
        self.model.save_snapshot(checkpoint, checkpoint.index());
        self.state = state;
    }

    /// The stored snapshot.
    pub fn saved(&self) -> Option<(Checkpoint, Bytes)> {
        Some((self.model.checkpoint.clone()?, self.state.clone()))
    }

    /// How many entries of the log come before `index`.
    fn offset(&self, index: u64) -> raft::Result<usize> {
        let offset = index.checked_sub(self.model.compacted.0 + 1);
        Ok(offset.ok_or(StorageError::Compacted)? as usize)
    }
}

impl raft::Storage for MemoryStorage {
    fn initial_state(&self) -> raft::Result<RaftState> {
        Ok(RaftState::new(self.model.hard_state.clone(), ConfState::default()))
    }

    fn first_index(&self) -> raft::Result<u64> {
        Ok(self.model.compacted.0 + 1)
    }

    fn last_index(&self) -> raft::Result<u64> {
        Ok(self.model.log.last().map_or(self.model.compacted.0, |entry| entry.index))
    }

    fn term(&self, index: u64) -> raft::Result<u64> {
        if index == self.model.compacted.0 {
            return Ok(self.model.compacted.1);
        }
        Ok(self.model.log.get(self.offset(index)?).ok_or(StorageError::Unavailable)?.term)
    }

    fn entries(
        &self,
        low: u64,
        high: u64,
        max_size: impl Into<Option<u64>>,
        _: GetEntriesContext,
    ) -> raft::Result<Vec<Entry>> {
        let range = self.offset(low)?..self.offset(high)?;
        let mut found = self.model.log.get(range).ok_or(StorageError::Unavailable)?.to_vec();
        raft::util::limit_size(&mut found, max_size.into());
        Ok(found)
    }

    fn snapshot(&self, _: u64, _: u64) -> raft::Result<Snapshot> {
        let (checkpoint, state) =
            self.saved().ok_or(StorageError::SnapshotTemporarilyUnavailable)?;
        Ok(checkpoint.to_snapshot(&state))
    }
}

impl Storage for MemoryStorage {
    fn local_record(&self) -> raft::Result<Option<Bytes>> {
        Ok(self.model.local_record.clone())
    }

    fn checkpoint(&self) -> raft::Result<Option<Checkpoint>> {
        Ok(self.model.checkpoint.clone())
    }
}
