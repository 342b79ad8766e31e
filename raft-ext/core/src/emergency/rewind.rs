//! What a storage is told to drop and to set aside when its member enters a new epoch.

use std::fmt;

use bytes::Bytes;

use crate::emergency::{LoggedChange, Span};
use crate::types::limits::MAX_INDEX;
use crate::types::{DecodeError, Epoch};
use crate::wire;

/// An order to drop what a new epoch's history lacks.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Rewind {
    /// `Some(index)`: drop the entries after it. `None`: start over. Drop the log, the snapshot and
    /// the state machine's state, and abandon any snapshot being made.
    ///
    /// Empty a state machine on disk only once the rewind is durable, and durably before you report
    /// the write as persisted. If a crash comes in between, the order is given again.
    pub keep: Option<u64>,
    /// If set, first move the entries after its `fork` into this quarantine. When starting over,
    /// move the old state there too: the snapshot and the log after it or, if you store only a
    /// checkpoint, that and the state machine's files. If a crash has left a whole quarantine for
    /// this epoch, keep that one.
    pub quarantine: Option<Quarantine>,
}

impl Rewind {
    /// A rewind, for testing a storage.
    pub fn new(keep: Option<u64>, quarantine: Option<Quarantine>) -> Self {
        Self { keep, quarantine }
    }
}

/// What a member does to its log on entering an epoch. It is in the local record, which is written
/// first, so a write that a crash has torn can be made again.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Passage {
    pub rewind: Option<Rewind>,
    /// Where the log ends after the rewind.
    pub kept: u64,
    /// The commit index. On the source it is that of the epoch's entry, which follows `kept`.
    pub commit: u64,
    /// The time in that entry.
    pub at: u64,
}

impl Passage {
    pub fn is_well_formed(&self) -> bool {
        self.kept < MAX_INDEX
            && self.commit <= self.kept + 1
            && self.rewind.as_ref().is_none_or(|rewind| rewind.keep.unwrap_or(0) == self.kept)
    }
}

/// Describes what a member set aside on entering an epoch. Only an operator deletes it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Quarantine {
    /// The epoch entered. A member enters each at most once, so this is a key.
    pub epoch: Epoch,
    /// The epoch left.
    pub from_epoch: Epoch,
    /// The last index that both histories share; 0 if it could not be found.
    pub fork: u64,
    /// The last index that the member knew to be committed.
    pub committed: u64,
    /// The last index in its log.
    pub last: u64,
    /// Application entries past the fork that it knew to be committed.
    pub confirmed_lost: u64,
    /// All application entries past the fork.
    pub potentially_lost: u64,
    /// The changes that operators had made past the fork, up to the last 64.
    pub changes: Vec<LoggedChange>,
    pub(crate) spans: Vec<Span>,
}

impl Quarantine {
    /// Whether the member had committed past the fork, so that its old state is kept as well.
    pub fn has_state(&self) -> bool {
        self.committed > self.fork
    }

    /// The first index, the epoch and the number of each term past the fork, in order. Some can be of
    /// an earlier epoch than the one left. A quarantine that an earlier release made lists none.
    pub fn terms(&self) -> impl Iterator<Item = (u64, Epoch, u64)> {
        self.spans.iter().map(|span| (span.first, Epoch::of_term(span.term, span.plan), span.term))
    }

    /// Encodes it, with a format version.
    pub fn encode(&self) -> Bytes {
        wire::encode(self)
    }

    /// Reads what [`encode`](Self::encode) wrote.
    pub fn decode(bytes: Bytes) -> Result<Self, DecodeError> {
        wire::decode(bytes)
    }
}

impl fmt::Display for Quarantine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { fork, last, confirmed_lost, potentially_lost, .. } = self;
        write!(
            f,
            "the entries after {fork} up to {last}: {potentially_lost} writes, {confirmed_lost} known to be committed"
        )?;
        self.changes.iter().try_for_each(|change| write!(f, "; the change to {change}"))
    }
}
