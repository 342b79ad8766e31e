//! The replicated state machine: a map from bytes to bytes.
//!
//! Its durability is the driver's: the log and the snapshots rebuild it on every start. Release
//! line 1.3 adds the `append` command and a second snapshot format, and a binary on an earlier
//! line can decode neither, as would be true of a real earlier release.

mod command;
mod condition;
mod notes;
mod scratch;
mod snapshot;
mod space;
mod table;
#[cfg(test)]
mod tests;
mod value;

use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use raft_ext::ReleaseLine;
use raft_ext::driver::{BoxError, SnapshotWriter, StateMachine};

pub use command::{Command, Op};
pub use condition::{Condition, Etag, Tags};
pub use snapshot::{Record, SnapshotReader};
pub use value::Value;

use crate::limits::MAX_VALUE_BYTES;
use notes::Notes;
use table::{Slot, Table};
use value::Values;

/// The index at which a founder imports a backup. No other snapshot comes so early.
pub const IMPORT_INDEX: u64 = 1;

/// The first release line that has `append`.
pub fn append_line() -> ReleaseLine {
    ReleaseLine::new(1, 3)
}

/// Why a command or a snapshot cannot be read.
#[derive(Debug, thiserror::Error)]
pub enum DecodeError {
    /// It was written by a later release.
    #[error(
        "{what} {number} is unknown to release line {binary}; start this member on the newer binary"
    )]
    TooNew {
        /// What kind of number was not understood.
        what: &'static str,
        /// The number.
        number: u8,
        /// The line of the binary that tried.
        binary: ReleaseLine,
    },
    /// It is not something that any release writes.
    #[error("malformed data: {0}")]
    Malformed(&'static str),
    /// It ends early or cannot be read.
    #[error("cannot read the snapshot: {0}")]
    Io(#[from] std::io::Error),
}

/// Why a write changed nothing, on any member.
#[derive(Debug, PartialEq, Eq)]
pub enum Unapplied {
    /// It is an append that would have made its value too large.
    TooLarge,
    /// Its condition did not hold.
    ConditionFailed,
}

/// What a read learns of a key.
pub struct Found {
    /// Its value, if it has one. Load it off the Raft thread: it may be on disk.
    pub value: Option<(Value, Etag)>,
    /// Nothing has written or deleted the key after this index.
    pub modified: u64,
}

/// The store's state on one member.
pub struct Machine {
    binary: ReleaseLine,
    table: Table,
    notes: Notes,
    values: Arc<Values>,
}

impl Machine {
    /// An empty state for a binary on line `binary`. Large states overflow into `scratch_dir`.
    pub fn new(binary: ReleaseLine, scratch_dir: &Path) -> Self {
        let values = Values::new(scratch_dir);
        Self { binary, table: Table::default(), notes: Notes::default(), values }
    }

    /// The value of `key`. Load it off the Raft thread: it may be on disk.
    pub fn get(&self, key: &[u8]) -> Option<Value> {
        self.table.get(key)?.value.clone()
    }

    /// The tag of that value.
    pub fn etag(&self, key: &[u8]) -> Option<Etag> {
        self.table.get(key)?.etag()
    }

    /// All that is known of `key`.
    pub fn find(&self, key: &[u8]) -> Found {
        let slot = self.table.get(key);
        Found {
            value: slot.and_then(|slot| slot.value.clone().zip(slot.etag())),
            modified: slot.map_or(self.notes.forgotten, |slot| slot.index),
        }
    }

    /// Whether the cluster began with a backup.
    pub fn is_restored(&self) -> bool {
        self.notes.is_restored
    }

    fn set(&mut self, index: u64, op: Op, key: &[u8], value: &[u8]) -> io::Result<Option<Etag>> {
        let value = (op != Op::Delete).then(|| self.values.store(value)).transpose()?;
        let slot = Slot { index, op, value };
        let etag = slot.etag();
        self.table.set(key, slot);
        Ok(etag)
    }
}

impl StateMachine for Machine {
    /// The tag of the new value, unless the write was a delete.
    type Output = Result<Option<Etag>, Unapplied>;

    fn apply(&mut self, index: u64, command: Bytes) -> Result<Self::Output, BoxError> {
        let Command { op, key, value, condition } = Command::decode(&command, self.binary)?;
        if !condition.is_empty() {
            self.notes.has_conditions = true;
            let modified = self.table.get(key).map_or(0, |slot| slot.index);
            if !condition.admits(index, self.etag(key), modified) {
                return Ok(Err(Unapplied::ConditionFailed));
            }
        }
        let prefix = if op == Op::Append { self.get(key) } else { None };
        let etag = match prefix {
            Some(prefix) if prefix.size() + value.len() > MAX_VALUE_BYTES => {
                return Ok(Err(Unapplied::TooLarge));
            }
            Some(prefix) => self.set(index, op, key, &[&prefix.load()?, value].concat())?,
            None => self.set(index, op, key, value)?,
        };
        self.notes.last_write = index;
        self.notes.forgotten = self.notes.forgotten.max(self.table.expire_tombstones());
        self.values.scratch.write_back_soon();
        Ok(Ok(etag))
    }

    fn snapshot(&mut self, line: ReleaseLine) -> Result<SnapshotWriter, BoxError> {
        let (view, notes) = (self.table.view(), self.notes);
        Ok(Box::new(move |out| Ok(snapshot::write(view, notes, line, out)?)))
    }

    fn restore(
        &mut self,
        index: u64,
        _line: ReleaseLine,
        state: &mut dyn Read,
    ) -> Result<(), BoxError> {
        // The old state goes first, so that a member never holds two.
        self.reset()?;
        let (mut notes, mut last_write) = (Notes::default(), 0);
        for record in SnapshotReader::new(state, self.binary)? {
            let record = record?;
            if record.key.is_empty() {
                notes = Notes::decode(&record.value).unwrap_or_default();
                continue;
            }
            last_write = last_write.max(record.index);
            // Only a backup has indexes past its own. They are another cluster's, and here they
            // would pass for later writes.
            self.set(record.index.min(index), record.op, &record.key, &record.value)?;
            self.values.scratch.write_back()?;
        }
        self.table.sort_tombstones();
        let notes = notes.as_of(last_write);
        let [last_write, forgotten] = [last_write, notes.forgotten].map(|at| at.min(index));
        let is_restored = notes.is_restored || index == IMPORT_INDEX;
        self.notes = Notes { last_write, forgotten, is_restored, ..notes };
        Ok(())
    }

    fn reset(&mut self) -> Result<(), BoxError> {
        self.table = Table::default();
        self.notes = Notes::default();
        Ok(())
    }
}
