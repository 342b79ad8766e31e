//! Checks for storage of your own, to call from a test.
//!
//! [`check_storage`] is for the [`Storage`] under a hand-written `Ready` loop, and `check_store`
//! for a `Store` under the driver. Each makes every kind of write that a member does, and after
//! each one compares all that can be read with what should be there, before and after reopening.
//!
//! Neither can cut the power. That a write is atomic, and durable once synced, is yours to show.

mod expected;
mod storage;
#[cfg(feature = "driver")]
mod store;

use std::panic::{AssertUnwindSafe, catch_unwind};

use raft::eraftpb::Entry;

use crate::{Checkpoint, Epoch, Storage, Write};
pub use storage::check_storage;
#[cfg(feature = "driver")]
pub use store::check_store;

type BoxError = Box<dyn std::error::Error + Send + Sync>;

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

/// Runs one check. An error or a panic is a violation of its rule.
fn check<T>(
    rule: &'static str,
    body: impl FnOnce() -> Result<T, BoxError>,
) -> Result<T, Violation> {
    let result = catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|_| Err("it panicked".into()));
    result.map_err(|error| Violation { rule, found: error.to_string() })
}

fn same<T: PartialEq + std::fmt::Debug>(what: &str, found: T, wanted: T) -> Result<(), BoxError> {
    if found == wanted {
        return Ok(());
    }
    let brief = |value: T| format!("{value:?}").chars().take(400).collect::<String>();
    Err(format!("{what} is {}, not {}", brief(found), brief(wanted)).into())
}

/// Entries that differ in every field that a storage must keep.
fn entries(indexes: std::ops::RangeInclusive<u64>, term: u64) -> Vec<Entry> {
    use raft::eraftpb::EntryType::{EntryConfChangeV2, EntryNormal};
    let entry = |index: u64| Entry {
        index,
        term,
        entry_type: [EntryNormal, EntryNormal, EntryConfChangeV2][index as usize % 3],
        data: vec![(index + term) as u8; index as usize % 4 * 700].into(),
        context: vec![0xff; index as usize % 2 * 9].into(),
        ..Entry::default()
    };
    indexes.map(entry).collect()
}
