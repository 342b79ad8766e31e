//! The reads that raft-rs and the node make.

use std::ops::Range;
use std::panic::resume_unwind;
use std::time::Instant;

use bytes::Bytes;
use raft::eraftpb::{ConfState, Entry, Snapshot};
use raft::{GetEntriesContext, RaftState, StorageError};

use super::Log;
use super::load::check_consecutive;
use super::records::MAIN_LOG;
use crate::Checkpoint;
use crate::store::StoreError;

/// Catching a follower up reads no more than this from the disk before other work has a turn.
const READ_BYTES_PER_STEP: u64 = 1 << 20;
/// The data of a snapshot message is this byte and the size of the state, which follows apart.
const ANNOUNCEMENT_FORMAT: u8 = 1;

/// The size of the state that goes with a snapshot message, if its format is known.
pub fn announced_size(data: &[u8]) -> Option<u64> {
    let size = data.strip_prefix(&[ANNOUNCEMENT_FORMAT])?;
    Some(u64::from_le_bytes(size.try_into().ok()?))
}

impl Log {
    pub fn begin_step(&mut self, now: Instant) {
        self.now = Some(now);
        self.read_allowance.set(READ_BYTES_PER_STEP);
    }

    /// The index of the first entry that is in memory.
    fn tail_start(&self) -> u64 {
        let cached = self.tail.as_ref().map_or(0, |tail| tail.len() as u64);
        self.outline.last() + 1 - cached
    }

    fn read(&self, range: Range<u64>) -> Result<Vec<Entry>, StoreError> {
        let tail_start = self.tail_start();
        let stored = range.start..range.end.min(tail_start);
        let mut entries = Vec::new();
        if !stored.is_empty() {
            entries = self.store.entries(MAIN_LOG, stored.clone(), u64::MAX)?;
            check_consecutive(&entries, stored.start, stored.end - stored.start)?;
        }
        if let Some(tail) = &self.tail {
            let position = |index: u64| index.saturating_sub(tail_start) as usize;
            let cached = tail.range(position(range.start)..position(range.end));
            entries.extend(cached.cloned());
        }
        Ok(entries)
    }

    /// Whether a read that can wait for another step may go to the disk now.
    fn may_read_ahead(&self, range: &Range<u64>) -> bool {
        if self.tail.is_none() || range.start >= self.tail_start() {
            return true;
        }
        let allowance = self.read_allowance.get();
        if allowance == 0 || self.now.is_some_and(|now| !self.throttle.is_open(now)) {
            return false;
        }
        let bytes = self.outline.bytes_between(range.start - 1, range.end - 1);
        self.read_allowance.set(allowance.saturating_sub(bytes));
        self.throttle.spend(bytes);
        true
    }
}

impl raft::Storage for Log {
    fn initial_state(&self) -> raft::Result<RaftState> {
        Ok(RaftState::new(self.hard_state.clone(), ConfState::default()))
    }

    fn entries(
        &self,
        low: u64,
        high: u64,
        max_size: impl Into<Option<u64>>,
        context: GetEntriesContext,
    ) -> raft::Result<Vec<Entry>> {
        if low <= self.outline.compacted() {
            return Err(StorageError::Compacted.into());
        }
        if high > self.outline.last() + 1 {
            return Err(StorageError::Unavailable.into());
        }
        let max_size = max_size.into().unwrap_or(u64::MAX);
        let last_that_fits = self.outline.reach_forward(low - 1, max_size).max(low);
        let range = low..high.clamp(low, last_that_fits + 1);
        if context.can_async() && !self.may_read_ahead(&range) {
            return Err(StorageError::LogTemporarilyUnavailable.into());
        }
        // raft-rs panics on an error here, and any other answer would be false. So unwind past
        // it: the driver catches this, and stops the member with the error.
        Ok(self.read(range).unwrap_or_else(|error| resume_unwind(Box::new(error))))
    }

    fn term(&self, index: u64) -> raft::Result<u64> {
        match self.outline.term(index) {
            Some(term) => Ok(term),
            None if index < self.outline.compacted() => Err(StorageError::Compacted.into()),
            None => Err(StorageError::Unavailable.into()),
        }
    }

    fn first_index(&self) -> raft::Result<u64> {
        Ok(self.outline.compacted() + 1)
    }

    fn last_index(&self) -> raft::Result<u64> {
        Ok(self.outline.last())
    }

    fn snapshot(&self, request_index: u64, _to: u64) -> raft::Result<Snapshot> {
        match self.stored_snapshot() {
            Some(stored) if stored.checkpoint.index() >= request_index => {
                let mut data = vec![ANNOUNCEMENT_FORMAT];
                data.extend(stored.file.size.to_le_bytes());
                Ok(stored.checkpoint.to_snapshot(&data))
            }
            _ => Err(StorageError::SnapshotTemporarilyUnavailable.into()),
        }
    }
}

impl crate::Storage for Log {
    fn local_record(&self) -> raft::Result<Option<Bytes>> {
        Ok(self.local_record.clone())
    }

    fn checkpoint(&self) -> raft::Result<Option<Checkpoint>> {
        Ok(self.saved.as_ref().map(|saved| saved.checkpoint().clone()))
    }
}
