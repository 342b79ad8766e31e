//! What a node reads from storage, and what it asks to have written.

use bytes::Bytes;
use raft::eraftpb::{Entry, HardState, Snapshot};

use crate::emergency::Rewind;
use crate::registry::Checkpoint;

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
