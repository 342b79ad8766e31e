//! The comparison of a storage with the model, which holds what it should.

use raft::eraftpb::Entry;
use raft::{GetEntriesContext, StorageError};

use super::memory::MemoryStorage;
use super::support::{BoxError, same, same_entries};
use super::writable::AsyncWritable;
use crate::node::storage::Storage;
use crate::registry::Checkpoint;

impl MemoryStorage {
    pub(super) async fn compare(&self, storage: &impl AsyncWritable) -> Result<(), BoxError> {
        let hard_state = storage.initial_state()?.hard_state;
        same("the hard state", &hard_state, &self.hard_state)?;
        same("the local record", &storage.local_record()?, &self.local_record)?;
        same("the checkpoint", storage.checkpoint()?, self.checkpoint()?)?;
        self.compare_bounds(storage)?;
        self.compare_entries(storage)?;
        self.compare_snapshot(storage)?;
        for (epoch, entries, state) in &self.quarantines {
            let (found, found_state) = storage.quarantined_async(*epoch).await?;
            same_entries("the quarantine", &found, entries)?;
            same("the quarantined snapshot", &found_state, state)?;
        }
        Ok(())
    }

    fn compare_bounds(&self, storage: &impl Storage) -> Result<(), BoxError> {
        let (compacted, term) = self.compacted;
        let last = compacted + self.log.len() as u64;
        same("the first index", storage.first_index()?, compacted + 1)?;
        same("the last index", storage.last_index()?, last)?;
        match storage.term(compacted) {
            // A storage may forget it, since the node can do without.
            Err(raft::Error::Store(StorageError::Compacted)) if compacted > 0 => {}
            found => same("the term before the first entry", found?, term)?,
        }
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

    fn compare_entries(&self, storage: &impl Storage) -> Result<(), BoxError> {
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

    fn compare_snapshot(&self, storage: &impl Storage) -> Result<(), BoxError> {
        let snapshot = storage.snapshot(0, 2);
        let none = raft::Error::from(StorageError::SnapshotTemporarilyUnavailable);
        let Some(checkpoint) = &self.checkpoint()? else {
            return same("the error when there is no snapshot", snapshot.err(), Some(none));
        };
        // A storage that keeps a checkpoint alone has no snapshot until one is wanted.
        if snapshot.as_ref().err() == Some(&none) {
            return Ok(());
        }
        let (snapshot, wanted) = (snapshot?, checkpoint.to_snapshot(&[]));
        same("the snapshot's metadata", snapshot.get_metadata(), wanted.get_metadata())?;
        same("the snapshot's checkpoint", &Checkpoint::from_snapshot(&snapshot)?.0, checkpoint)
    }
}

fn context() -> GetEntriesContext {
    GetEntriesContext::empty(false)
}
