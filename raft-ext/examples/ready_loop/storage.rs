//! A storage in memory. On a disk, each method that takes `&mut self` is one transaction.

use std::collections::BTreeMap;

use raft_ext::raft::eraftpb::{ConfState, Entry, HardState, Snapshot};
use raft_ext::raft::{self, GetEntriesContext, RaftState, StorageError};
use raft_ext::{Bytes, Checkpoint, Epoch, Quarantine, Rewind, Write};

#[derive(Clone, Default)]
pub struct Memory {
    // What any raft-rs storage has.
    pub hard_state: HardState,
    pub conf_state: ConfState,
    /// The index and term before the first entry.
    pub compacted: (u64, u64),
    pub log: Vec<Entry>,
    pub snapshot: Option<Snapshot>,
    // What raft-ext adds.
    pub local_record: Option<Bytes>,
    pub quarantines: BTreeMap<Epoch, (Vec<Entry>, Option<Snapshot>)>,
    pub descriptions: BTreeMap<Epoch, Quarantine>,
}

impl Memory {
    pub fn write(&mut self, write: Write) {
        if let Some(rewind) = write.rewind {
            self.rewind(rewind);
        }
        if let Some(snapshot) = write.snapshot {
            self.compacted = (snapshot.get_metadata().index, snapshot.get_metadata().term);
            self.snapshot = Some(snapshot);
            self.log.clear();
        }
        if let Some(first) = write.entries.first() {
            self.log.truncate(self.position(first.index));
        }
        self.log.extend(write.entries);
        if let Some(hard_state) = write.hard_state {
            self.hard_state = hard_state;
        }
        if let Some(record) = write.local_record {
            self.local_record = Some(record);
        }
    }

    fn rewind(&mut self, rewind: Rewind) {
        let old_state = self.snapshot.take_if(|_| rewind.keep.is_none());
        if let Some(quarantine) = rewind.quarantine {
            let mut after = quarantine.fork;
            if rewind.keep.is_none() {
                after = after.min(old_state.as_ref().map_or(0, |s| s.get_metadata().index));
            }
            let moved = self.log[self.position(after + 1)..].to_vec();
            self.quarantines.insert(quarantine.epoch, (moved, old_state));
            self.descriptions.insert(quarantine.epoch, quarantine);
        }
        match rewind.keep {
            Some(last) => self.log.truncate(self.position(last + 1)),
            None => (self.log, self.compacted) = Default::default(),
        }
    }

    pub fn save_snapshot(&mut self, snapshot: Snapshot, compact_through: u64) {
        // The node's last write may not have carried the commit index that this rests on.
        self.hard_state.commit = self.hard_state.commit.max(snapshot.get_metadata().index);
        self.snapshot = Some(snapshot);
        if let Some(last) = self.log.drain(..self.position(compact_through + 1)).next_back() {
            self.compacted = (last.index, last.term);
        }
    }

    fn position(&self, index: u64) -> usize {
        self.log.partition_point(|entry| entry.index < index)
    }
}

impl raft::Storage for Memory {
    fn initial_state(&self) -> raft::Result<RaftState> {
        Ok(RaftState::new(self.hard_state.clone(), self.conf_state.clone()))
    }

    fn entries(
        &self,
        low: u64,
        high: u64,
        max_size: impl Into<Option<u64>>,
        _: GetEntriesContext,
    ) -> raft::Result<Vec<Entry>> {
        if low <= self.compacted.0 {
            return Err(StorageError::Compacted.into());
        }
        let mut entries = self.log[self.position(low)..self.position(high)].to_vec();
        raft::util::limit_size(&mut entries, max_size.into());
        Ok(entries)
    }

    fn term(&self, index: u64) -> raft::Result<u64> {
        match self.log.get(self.position(index)) {
            _ if index < self.compacted.0 => Err(StorageError::Compacted.into()),
            _ if index == self.compacted.0 => Ok(self.compacted.1),
            Some(entry) => Ok(entry.term),
            None => Err(StorageError::Unavailable.into()),
        }
    }

    fn first_index(&self) -> raft::Result<u64> {
        Ok(self.compacted.0 + 1)
    }

    fn last_index(&self) -> raft::Result<u64> {
        Ok(self.compacted.0 + self.log.len() as u64)
    }

    fn snapshot(&self, _request_index: u64, _to: u64) -> raft::Result<Snapshot> {
        let unavailable = StorageError::SnapshotTemporarilyUnavailable;
        self.snapshot.clone().ok_or(unavailable.into())
    }
}

impl raft_ext::Storage for Memory {
    fn local_record(&self) -> raft::Result<Option<Bytes>> {
        Ok(self.local_record.clone())
    }

    fn checkpoint(&self) -> raft::Result<Option<Checkpoint>> {
        // A snapshot from before adoption has none.
        let parts = self.snapshot.as_ref().map(Checkpoint::from_snapshot);
        Ok(parts.and_then(Result::ok).map(|(checkpoint, _)| checkpoint))
    }
}
