//! The replicated state machine: keys with their revisions, and leases.
//!
//! Every write makes a new *version* of its key. What is known of each version is in memory, in
//! trees that a [`View`] shares; the values are in a redb file. A thread of its own writes that
//! file, so applying a command waits for no disk. The Raft log is the durability meanwhile.
//!
//! A cluster begins without revisions. It keeps no history, takes only the [`Command`]s of `/kv`,
//! and stores nothing in its log or snapshots that the release before cannot read. The first
//! [`Begin`] ends that for good.
//!
//! Release line 1.3 adds the `append` command and a second snapshot format, and a binary on an
//! earlier line can decode neither, as would be true of a real earlier release.

mod answer;
mod backend;
mod check;
mod command;
mod condition;
mod deletes;
mod draft;
mod file;
mod machine;
mod notes;
mod range;
mod request;
mod seed;
mod snapshot;
mod state;
#[cfg(test)]
mod tests;
mod tree;
mod txn;
mod value;
mod version;
mod view;
mod writer;

use raft_ext::ReleaseLine;

pub use answer::{Answer, KeyValue, Outcome, Page, ReadError, Refused, Reply, TxnReply};
pub use command::{Command, Op};
pub use condition::{Condition, Etag, Tags};
pub use machine::{Machine, STATE_FILE};
pub use request::{
    Action, Begin, Compare, Delete, Expire, Grant, Order, Put, Range, Relation, Request, SortBy,
    Span, Step, Target, Txn,
};
pub use seed::Seed;
pub use snapshot::{Record, SnapshotReader};
pub use txn::Pending;
pub use value::Value;
pub use version::{Lease, OVERHEAD_BYTES};
pub use view::{Change, Found, View};

/// Counts the transactions that have changed something.
pub type Revision = i64;
/// Names a lease. 0 stands for none.
pub type LeaseId = i64;

/// The first release line that has `append`.
pub fn append_line() -> ReleaseLine {
    ReleaseLine::new(1, 3)
}

/// A time as [`Begin`] takes it, and as a revision that no history can have reached by then.
pub fn microseconds(time: std::time::SystemTime) -> i64 {
    let since_1970 = time.duration_since(std::time::UNIX_EPOCH).unwrap_or_default();
    since_1970.as_micros().try_into().unwrap_or(i64::MAX)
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
