//! The storage of every test in which something else is on trial, and the model that
//! [`check_storage`](super::check_storage) compares others with. It is not part of the stable interface.

use bytes::Bytes;
use raft::eraftpb::{ConfState, Entry, HardState, Snapshot};
use raft::{GetEntriesContext, RaftState, StorageError};

use crate::emergency::Rewind;
use crate::node::storage::{Storage, Write};
use crate::registry::Checkpoint;
use crate::types::Epoch;

/// A storage in memory, for a `Node` or a bare `RawNode`.
#[derive(Clone, Default)]
pub struct MemoryStorage {
    /// The term, vote and commit index.
    pub hard_state: HardState,
    /// The members, for a bare `RawNode`.
    pub conf_state: ConfState,
    /// The newest snapshot.
    pub snapshot: Option<Snapshot>,
    pub(super) local_record: Option<Bytes>,
    /// The index and term before the first entry.
    pub(super) compacted: (u64, u64),
    pub(super) log: Vec<Entry>,
    pub(super) quarantines: Vec<(Epoch, Vec<Entry>, Option<Checkpoint>)>,
}

impl MemoryStorage {
    /// Carries out a write. It fails if the entries do not join on to the log.
    pub fn write(&mut self, write: Write) -> raft::Result<()> {
        if let Some(rewind) = write.rewind {
            self.rewind(rewind);
        }
        if let Some(snapshot) = write.snapshot {
            let metadata = snapshot.get_metadata();
            self.compacted = (metadata.index, metadata.term);
            self.conf_state = metadata.get_conf_state().clone();
            self.snapshot = Some(snapshot);
            self.log.clear();
        }
        if let Some(first) = write.entries.first() {
            self.log.truncate(self.offset(first.index)?);
        }
        self.log.extend(write.entries);
        if let Some(hard_state) = write.hard_state {
            self.hard_state = hard_state;
        }
        self.local_record = write.local_record.or(self.local_record.take());
        Ok(())
    }

    fn rewind(&mut self, Rewind { keep, quarantine }: Rewind) {
        let state = self.saved().filter(|_| keep.is_none()).map(|(checkpoint, _)| checkpoint);
        if let Some(quarantine) = quarantine {
            let state_index = state.as_ref().map_or(0, Checkpoint::index);
            let after = quarantine.fork.min(keep.map_or(state_index, |_| u64::MAX));
            let moved = self.log.iter().filter(|entry| entry.index > after);
            self.quarantines.push((quarantine.epoch, moved.cloned().collect(), state));
        }
        self.log.retain(|entry| entry.index <= keep.unwrap_or(0));
        if keep.is_none() {
            (self.compacted, self.snapshot) = ((0, 0), None);
        }
    }

    /// Drops the log up to and including `through`.
    pub fn compact(&mut self, through: u64) {
        let count = self.log.partition_point(|entry| entry.index <= through);
        if let Some(last) = self.log.drain(..count).next_back() {
            self.compacted = (last.index, last.term);
        }
    }

    /// The newest snapshot's checkpoint and state. One that a bare `RawNode` made has none.
    pub fn saved(&self) -> Option<(Checkpoint, Bytes)> {
        Checkpoint::from_snapshot(self.snapshot.as_ref()?).ok()
    }

    /// How many entries of the log come before `index`, which may be the one after the last.
    fn offset(&self, index: u64) -> raft::Result<usize> {
        let offset = index.checked_sub(self.compacted.0 + 1).ok_or(StorageError::Compacted)?;
        if offset > self.log.len() as u64 {
            return Err(StorageError::Unavailable.into());
        }
        Ok(offset as usize)
    }
}

impl raft::Storage for MemoryStorage {
    fn initial_state(&self) -> raft::Result<RaftState> {
        Ok(RaftState::new(self.hard_state.clone(), self.conf_state.clone()))
    }

    fn first_index(&self) -> raft::Result<u64> {
        Ok(self.compacted.0 + 1)
    }

    fn last_index(&self) -> raft::Result<u64> {
        Ok(self.compacted.0 + self.log.len() as u64)
    }

    fn term(&self, index: u64) -> raft::Result<u64> {
        if index == self.compacted.0 {
            return Ok(self.compacted.1);
        }
        Ok(self.log.get(self.offset(index)?).ok_or(StorageError::Unavailable)?.term)
    }

    fn entries(
        &self,
        low: u64,
        high: u64,
        max_size: impl Into<Option<u64>>,
        _: GetEntriesContext,
    ) -> raft::Result<Vec<Entry>> {
        let mut found = self.log[self.offset(low)?..self.offset(high)?].to_vec();
        raft::util::limit_size(&mut found, max_size.into());
        Ok(found)
    }

    fn snapshot(&self, _: u64, _: u64) -> raft::Result<Snapshot> {
        Ok(self.snapshot.clone().ok_or(StorageError::SnapshotTemporarilyUnavailable)?)
    }
}

impl Storage for MemoryStorage {
    fn local_record(&self) -> raft::Result<Option<Bytes>> {
        Ok(self.local_record.clone())
    }

    fn checkpoint(&self) -> raft::Result<Option<Checkpoint>> {
        Ok(self.saved().map(|(checkpoint, _)| checkpoint))
    }
}
