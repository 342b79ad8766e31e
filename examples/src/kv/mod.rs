//! The replicated state machine: a map from bytes to bytes.
//!
//! Its durability is the driver's: the log and the snapshots rebuild it on every start. Release
//! line 1.3 adds the `append` command and a second snapshot format, and a binary on an earlier
//! line can decode neither, as would be true of a real earlier release.

mod command;
mod scratch;
mod snapshot;
mod space;
mod table;
#[cfg(test)]
mod tests;
mod value;

use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use raft_ext::ReleaseLine;
use raft_ext::driver::{BoxError, SnapshotWriter, StateMachine};

pub use command::{Command, Op};
pub use snapshot::{Record, SnapshotReader};
pub use value::Value;

use crate::limits::MAX_VALUE_BYTES;
use table::{Slot, Table};
use value::Values;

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

/// An append that would have made its value too large, and so changed nothing on any member.
#[derive(Debug, PartialEq, Eq)]
pub struct TooLarge;

/// The store's state on one member.
pub struct Machine {
    binary: ReleaseLine,
    table: Table,
    values: Arc<Values>,
}

impl Machine {
    /// An empty state for a binary on line `binary`. Large states overflow into `scratch_dir`.
    pub fn new(binary: ReleaseLine, scratch_dir: &Path) -> Self {
        Self { binary, table: Table::default(), values: Values::new(scratch_dir) }
    }

    /// The value of `key`. Load it off the Raft thread: it may be on disk.
    pub fn get(&self, key: &[u8]) -> Option<Value> {
        self.table.get(key)?.value.clone()
    }

    fn set(&mut self, index: u64, op: Op, key: &[u8], value: &[u8]) -> std::io::Result<()> {
        let value = (op != Op::Delete).then(|| self.values.store(value)).transpose()?;
        self.table.set(key, Slot { index, op, value });
        Ok(())
    }
}

impl StateMachine for Machine {
    type Output = Result<(), TooLarge>;

    fn apply(&mut self, index: u64, command: Bytes) -> Result<Self::Output, BoxError> {
        let Command { op, key, value } = Command::decode(&command, self.binary)?;
        let prefix = if op == Op::Append { self.get(key) } else { None };
        match prefix {
            Some(prefix) if prefix.size() + value.len() > MAX_VALUE_BYTES => {
                return Ok(Err(TooLarge));
            }
            Some(prefix) => self.set(index, op, key, &[&prefix.load()?, value].concat())?,
            None => self.set(index, op, key, value)?,
        }
        self.table.expire_tombstones();
        self.values.scratch.write_back_soon();
        Ok(Ok(()))
    }

    fn snapshot(&mut self, line: ReleaseLine) -> Result<SnapshotWriter, BoxError> {
        let view = self.table.view();
        Ok(Box::new(move |out| Ok(snapshot::write(view, line, out)?)))
    }

    fn restore(
        &mut self,
        _index: u64,
        _line: ReleaseLine,
        state: &mut dyn Read,
    ) -> Result<(), BoxError> {
        // The old state goes first, so that a member never holds two.
        self.reset()?;
        for record in SnapshotReader::new(state, self.binary)? {
            let record = record?;
            self.set(record.index, record.op, &record.key, &record.value)?;
            self.values.scratch.write_back()?;
        }
        self.table.sort_tombstones();
        Ok(())
    }

    fn reset(&mut self) -> Result<(), BoxError> {
        self.table = Table::default();
        Ok(())
    }
}
