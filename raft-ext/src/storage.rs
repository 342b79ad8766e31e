//! What a node reads from storage, and what it asks to have written.

use std::fmt;

use bytes::Bytes;
use raft::eraftpb::{Entry, HardState, Snapshot};

use crate::{Checkpoint, DecodeError, Epoch, wire};

/// raft-rs's storage, with two more things to keep.
///
/// The `conf_state` of [`initial_state`](raft::Storage::initial_state) is read only when adopting:
/// the registry is the configuration. [`snapshot`](raft::Storage::snapshot) returns the newest
/// stored snapshot, as made by [`Checkpoint::to_snapshot`], or `SnapshotTemporarilyUnavailable`.
/// The node judges whether it will do, and otherwise [asks for another](crate::Node::snapshot_wanted).
///
/// Where the context allows it, [`entries`](raft::Storage::entries) may answer
/// `LogTemporarilyUnavailable`. raft-rs asks again at the follower's next response.
pub trait Storage: raft::Storage {
    /// The last [`Write::local_record`] written, if any.
    fn local_record(&self) -> raft::Result<Option<Bytes>>;

    /// The checkpoint of the newest stored snapshot, if any. The log must reach back to the entry
    /// after it. The node hands out entries from there, or from after `raft.applied` if that is later.
    fn checkpoint(&self) -> raft::Result<Option<Checkpoint>>;
}

/// One **atomic** write, to be carried out in the order of its fields.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Write {
    /// Takes the log back to where it agrees with a new epoch.
    pub rewind: Option<Rewind>,
    /// A snapshot from the leader, which replaces the whole log and the state machine's state.
    pub snapshot: Option<Snapshot>,
    /// Entries to append, in place of any at or after the first one's index.
    pub entries: Vec<Entry>,
    /// The term, vote and commit index.
    pub hard_state: Option<HardState>,
    /// What this member has promised, as opaque bytes.
    pub local_record: Option<Bytes>,
    /// Whether this write, and all before it, must be durable before it counts as persisted.
    pub must_sync: bool,
}

impl Write {
    /// Whether there is nothing to write.
    pub fn is_empty(&self) -> bool {
        self.rewind.is_none()
            && self.snapshot.is_none()
            && self.entries.is_empty()
            && self.hard_state.is_none()
            && self.local_record.is_none()
    }
}

/// An order to drop what a new epoch's history lacks.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Rewind {
    /// `Some(index)`: drop the entries after it. `None`: start over. Drop the log, the snapshot and
    /// the state machine's state, and abandon any snapshot being made.
    ///
    /// A state machine on disk may be emptied before or after the write, but durably before the
    /// write is reported as persisted. If a crash comes in between, the order is given again.
    pub keep: Option<u64>,
    /// If set, first move the entries after its `fork` into this quarantine. When starting over,
    /// move the old state there too: the snapshot and the log after it.
    pub quarantine: Option<Quarantine>,
}

impl Rewind {
    /// A rewind, for testing a storage.
    pub fn new(keep: Option<u64>, quarantine: Option<Quarantine>) -> Self {
        Self { keep, quarantine }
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
}

impl Quarantine {
    /// Whether the member had committed past the fork, so that its old state is kept as well.
    pub fn has_state(&self) -> bool {
        self.committed > self.fork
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
        )
    }
}

/// A snapshot that the node is waiting for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SnapshotWanted {
    /// Store a snapshot at or after this index.
    pub index: u64,
    /// Then durably drop the log through `index`, keeping none of it: it may hold entries of the
    /// line that a downgrade leaves.
    pub compact: bool,
}
