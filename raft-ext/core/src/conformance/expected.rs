//! What a storage should hold, and the comparison with what it does.

use bytes::Bytes;
use raft::eraftpb::{Entry, HardState};
use raft::{GetEntriesContext, StorageError};

use super::support::{BoxError, same, same_entries};
use super::writable::Writable;
use crate::emergency::Rewind;
use crate::node::storage::Write;
use crate::registry::Checkpoint;
use crate::types::Epoch;

#[derive(Clone, Default)]
pub struct Expected {
    pub hard_state: HardState,
    pub local_record: Option<Bytes>,
    pub checkpoint: Option<Checkpoint>,
    /// The index and term before the first entry.
    pub compacted: (u64, u64),
    pub log: Vec<Entry>,
    quarantines: Vec<(Epoch, Vec<Entry>, Option<Checkpoint>)>,
}

impl Expected {
    pub fn write(&mut self, write: Write) -> Result<(), BoxError> {
        if let Some(rewind) = write.rewind {
            self.rewind(rewind);
        }
        if let Some(snapshot) = write.snapshot {
            let (checkpoint, _) = Checkpoint::from_snapshot(&snapshot)?;
            self.compacted = (checkpoint.index(), checkpoint.term());
            self.checkpoint = Some(checkpoint);
            self.log.clear();
        }
        if let Some(first) = write.entries.first() {
            self.log.retain(|entry| entry.index < first.index);
        }
        self.log.extend(write.entries);
        self.hard_state = write.hard_state.unwrap_or(self.hard_state.clone());
        self.local_record = write.local_record.or(self.local_record.take());
        Ok(())
    }

    fn rewind(&mut self, Rewind { keep, quarantine }: Rewind) {
        let state = self.checkpoint.take_if(|_| keep.is_none());
        if let Some(quarantine) = quarantine {
            let state_index = state.as_ref().map_or(0, Checkpoint::index);
            let after = quarantine.fork.min(keep.map_or(state_index, |_| u64::MAX));
            let moved = self.log.iter().filter(|entry| entry.index > after);
            let moved = moved.cloned().collect();
            self.quarantines.push((quarantine.epoch, moved, state));
        }
        self.log.retain(|entry| entry.index <= keep.unwrap_or(0));
        if keep.is_none() {
            self.compacted = (0, 0);
        }
    }

    pub fn save_snapshot(&mut self, checkpoint: &Checkpoint, compact_through: u64) {
        self.checkpoint = Some(checkpoint.clone());
        let dropped = self.log.extract_if(.., |e| e.index <= compact_through);
        self.compacted = dropped.last().map_or(self.compacted, |e| (e.index, e.term));
    }

    pub fn compare(&self, storage: &impl Writable) -> Result<(), BoxError> {
        let hard_state = storage.initial_state()?.hard_state;
        same("the hard state", &hard_state, &self.hard_state)?;
        same("the local record", &storage.local_record()?, &self.local_record)?;
        same("the checkpoint", &storage.checkpoint()?, &self.checkpoint)?;
        self.compare_bounds(storage)?;
        self.compare_entries(storage)?;
        self.compare_snapshot(storage)?;
        for (epoch, entries, state) in &self.quarantines {
            let (found, found_state) = storage.quarantined(*epoch)?;
            same_entries("the quarantine", &found, entries)?;
            same("the quarantined snapshot", &found_state, state)?;
        }
        Ok(())
    }

    fn compare_bounds(&self, storage: &impl Writable) -> Result<(), BoxError> {
        let (compacted, term) = self.compacted;
        let last = compacted + self.log.len() as u64;
        same("the first index", storage.first_index()?, compacted + 1)?;
        same("the last index", storage.last_index()?, last)?;
        same("the term before the first entry", storage.term(compacted)?, term)?;
        for entry in &self.log {
            same("an entry's term", storage.term(entry.index)?, entry.term)?;
        }
        if compacted > 0 {
            let gone = || Some(StorageError::Compacted.into());
            let entry = storage.entries(compacted, compacted + 1, None, context());
            same("the error for a compacted entry", entry.err(), gone())?;
            same("the error for a compacted term", storage.term(compacted - 1).err(), gone())?;
        }
        let beyond = Some(StorageError::Unavailable.into());
        same("the error for a term past the end", storage.term(last + 1).err(), beyond)
    }

    fn compare_entries(&self, storage: &impl Writable) -> Result<(), BoxError> {
        let end = self.compacted.0 + self.log.len() as u64 + 1;
        for (position, Entry { index, .. }) in self.log.iter().enumerate() {
            let rest = &self.log[position..];
            let read = |end, limit: Option<u64>| storage.entries(*index, end, limit, context());
            same_entries("the log", &read(end, None)?, rest)?;
            same_entries("a range of one", &read(index + 1, None)?, &rest[..1])?;
            same_entries("a read limited to no bytes", &read(end, Some(0))?, &rest[..1])?;
            same_entries("a read within its limit", &read(end, Some(1 << 20))?, rest)?;
        }
        Ok(())
    }

    fn compare_snapshot(&self, storage: &impl Writable) -> Result<(), BoxError> {
        let snapshot = storage.snapshot(0, 2);
        let Some(checkpoint) = &self.checkpoint else {
            let none = Some(StorageError::SnapshotTemporarilyUnavailable.into());
            return same("the error when there is no snapshot", snapshot.err(), none);
        };
        let (snapshot, wanted) = (snapshot?, checkpoint.to_snapshot(&[]));
        same("the snapshot's metadata", snapshot.get_metadata(), wanted.get_metadata())?;
        same("the snapshot's checkpoint", &Checkpoint::from_snapshot(&snapshot)?.0, checkpoint)
    }
}

fn context() -> GetEntriesContext {
    GetEntriesContext::empty(false)
}
