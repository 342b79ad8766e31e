//! A check for storage of your own, to call from a test.
//!
//! [`check_storage`] makes every kind of write that a member does. After each one it compares all
//! that can be read with what should be there, before and after reopening.
//!
//! It cannot cut the power. That a write is atomic, and durable once synced, is yours to show.

mod expected;
mod storage;
#[doc(hidden)]
pub mod support;

use raft::eraftpb::Entry;

pub use storage::check_storage;
use support::BoxError;

use crate::node::storage::{Storage, Write};
use crate::registry::Checkpoint;
use crate::types::Epoch;

/// The writing half of a [`Storage`], which only its `Ready` loop otherwise needs.
pub trait Writable: Storage {
    /// Carries out a write, as the loop does.
    fn write(&mut self, write: Write) -> Result<(), BoxError>;

    /// Durably stores a snapshot of any state with this checkpoint, then drops the log up to and
    /// including `compact_through`.
    fn save_snapshot(
        &mut self,
        checkpoint: &Checkpoint,
        compact_through: u64,
    ) -> Result<(), BoxError>;

    /// The entries in the quarantine made on entering `epoch`, as they were in the log, and the
    /// checkpoint of the snapshot there, if any.
    fn quarantined(&self, epoch: Epoch) -> Result<(Vec<Entry>, Option<Checkpoint>), BoxError>;
}

/// The first way in which a storage was found wanting.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{rule}: {found}")]
#[non_exhaustive]
pub struct Violation {
    /// The rule being checked.
    pub rule: &'static str,
    /// What happened instead.
    pub found: String,
}
