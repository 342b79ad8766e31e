//! What a storage adds in order to be checked.

use raft::eraftpb::Entry;

use super::support::BoxError;
use crate::node::storage::{Storage, Write};
use crate::registry::Checkpoint;
use crate::types::Epoch;

/// The writing half of a [`Storage`], which only its `Ready` loop otherwise needs.
pub trait Writable: Storage {
    /// Carries out a write, as the loop does.
    fn write(&mut self, write: Write) -> Result<(), BoxError>;

    /// Durably stores a snapshot of any state with this checkpoint, or the checkpoint alone. Then
    /// drops the log up to and including `compact_through`.
    fn save_snapshot(
        &mut self,
        checkpoint: &Checkpoint,
        compact_through: u64,
    ) -> Result<(), BoxError>;

    /// The entries in the quarantine made on entering `epoch`, as they were in the log, and the
    /// checkpoint of the snapshot there, if any.
    fn quarantined(&self, epoch: Epoch) -> Result<(Vec<Entry>, Option<Checkpoint>), BoxError>;
}

/// [`Writable`], for a storage whose writes are `async`.
#[allow(async_fn_in_trait, reason = "a check stays on its task, so nothing need be `Send`")]
pub trait AsyncWritable: Storage {
    /// As [`Writable::write`].
    async fn write_async(&mut self, write: Write) -> Result<(), BoxError>;

    /// As [`Writable::save_snapshot`].
    async fn save_snapshot_async(
        &mut self,
        checkpoint: &Checkpoint,
        compact_through: u64,
    ) -> Result<(), BoxError>;

    /// As [`Writable::quarantined`].
    async fn quarantined_async(
        &self,
        epoch: Epoch,
    ) -> Result<(Vec<Entry>, Option<Checkpoint>), BoxError>;
}

impl<S: Writable> AsyncWritable for S {
    async fn write_async(&mut self, write: Write) -> Result<(), BoxError> {
        self.write(write)
    }

    async fn save_snapshot_async(
        &mut self,
        checkpoint: &Checkpoint,
        compact_through: u64,
    ) -> Result<(), BoxError> {
        self.save_snapshot(checkpoint, compact_through)
    }

    async fn quarantined_async(
        &self,
        epoch: Epoch,
    ) -> Result<(Vec<Entry>, Option<Checkpoint>), BoxError> {
        self.quarantined(epoch)
    }
}
