//! What the machine answers.

use std::io;

use bytes::Bytes;

use super::{Etag, Lease, LeaseId, Pending, Revision};

/// The result of a command that was carried out.
pub struct Answer {
    /// The store's revision after it.
    pub revision: Revision,
    /// What came of it.
    pub outcome: Outcome,
}

impl Answer {
    /// The tag of the value that a write to `/kv` has made.
    pub fn etag(&self) -> Option<Etag> {
        if let Outcome::Written(etag) = self.outcome { etag } else { None }
    }
}

/// What came of each kind of command.
pub enum Outcome {
    /// A transaction.
    Txn(Pending),
    /// A lease that was granted or renewed.
    Lease(Lease),
    /// A write to `/kv`, with the tag of the new value unless it was a delete.
    Written(Option<Etag>),
    /// Any other.
    Done,
}

/// Why a request changed nothing, on any member.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say it")]
pub enum Refused {
    #[error("that revision has been compacted")]
    Compacted,
    #[error("that revision is yet to come")]
    FutureRevision,
    #[error("there is no such lease")]
    LeaseNotFound,
    #[error("there is such a lease already")]
    LeaseExists,
    #[error("the lease's time to live is too long")]
    LeaseTtlTooLarge,
    #[error("there is no such key")]
    KeyNotFound,
    #[error("the key is empty")]
    EmptyKey,
    #[error("a put that keeps the value names one")]
    ValueProvided,
    #[error("a put that keeps the lease names one")]
    LeaseProvided,
    #[error("the transaction has too many steps")]
    TooManyOps,
    #[error("the transaction writes a key twice")]
    DuplicateKey,
    #[error("there is no such way to sort")]
    InvalidSort,
    #[error("revisions are not in use yet")]
    NotInUse,
    #[error("the value after the append, or the answer, would be too large")]
    TooLarge,
    #[error("the condition does not hold")]
    ConditionFailed,
}

/// Why a read has no result.
#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    /// The request is at fault.
    #[error(transparent)]
    Refused(#[from] Refused),
    /// A value cannot be read, and the member is about to stop.
    #[error(transparent)]
    Disk(#[from] io::Error),
}

/// One version of a key.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct KeyValue {
    /// The key.
    pub key: Bytes,
    /// Its value, unless that was not asked for.
    pub value: Bytes,
    /// The revision that created the key.
    pub create_revision: Revision,
    /// The revision that made this version.
    pub mod_revision: Revision,
    /// 1 for the version that created the key, and so on.
    pub version: i64,
    /// The lease that the key ends with, or 0.
    pub lease: LeaseId,
}

/// What a [`Range`](super::Range) finds.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Page {
    /// The store's revision, even if the keys were read at an earlier one.
    pub revision: Revision,
    /// The keys.
    pub kvs: Vec<KeyValue>,
    /// Whether the limit left some out.
    pub more: bool,
    /// How many keys the span holds, whatever the limit and the filters.
    pub count: i64,
}

/// What came of a transaction.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TxnReply {
    /// Whether every comparison held.
    pub succeeded: bool,
    /// The store's revision after it.
    pub revision: Revision,
    /// One for each step that was taken.
    pub replies: Vec<Reply>,
}

/// What came of one step.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reply {
    /// A range.
    Range(Page),
    /// A put.
    Put {
        /// The store's revision after it.
        revision: Revision,
        /// What the key held, if that was asked for.
        prev: Option<KeyValue>,
    },
    /// A delete.
    Delete {
        /// The store's revision after it.
        revision: Revision,
        /// How many keys there were.
        deleted: i64,
        /// What they held, if that was asked for.
        prev: Vec<KeyValue>,
    },
    /// An inner transaction.
    Txn(TxnReply),
}
