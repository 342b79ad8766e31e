//! What a node reads from storage, and what it asks to have written.

use std::sync::Arc;

use bytes::Bytes;
use raft::eraftpb::{Entry, HardState, Snapshot};

use crate::emergency::{DecisionRecord, Passage, Rewind};
use crate::registry::{Checkpoint, Control, Op};
use crate::types::{MemberId, Rule};

/// raft-rs's storage, with two more things to keep.
///
/// The `conf_state` of [`initial_state`](raft::Storage::initial_state) is read only when adopting:
/// the registry is the configuration. [`snapshot`](raft::Storage::snapshot) returns a snapshot made
/// by [`Checkpoint::to_snapshot`], or `SnapshotTemporarilyUnavailable`. The node judges whether it
/// will do, and otherwise [asks for another](crate::Node::snapshot_wanted).
///
/// The [`term`](raft::Storage::term) of the entry before the log may be `Compacted`. Where the context
/// allows it, [`entries`](raft::Storage::entries) may answer `LogTemporarilyUnavailable`, and
/// [report later](crate::Node::on_entries_fetched).
pub trait Storage: raft::Storage {
    /// The last [`Write::local_record`] written, if any.
    fn local_record(&self) -> raft::Result<Option<Bytes>>;

    /// The newest stored checkpoint, if any: that of a snapshot, or one that a state machine on disk
    /// has durably reached. The log must reach back to the entry after it. The node hands out
    /// entries from there, or from after `raft.applied` if that is later.
    fn checkpoint(&self) -> raft::Result<Option<Checkpoint>>;
}

/// One **atomic** write, to be carried out in the order of its fields. A storage that cannot write
/// atomically must [`split`](Self::split) it.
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

    /// Its parts, one field each, in an order that a crash may interrupt anywhere: the local
    /// record, the rewind, the snapshot, the entries and the hard state. Each must be durable
    /// before the next begins, so all but the last have `must_sync`.
    ///
    /// A part may take steps too: store a quarantine or a snapshot before you drop any of the log,
    /// and entries from the first on. The node starts from any of these states, and its first
    /// `Ready` holds what is left to write.
    pub fn split(self) -> impl Iterator<Item = Self> {
        let Self { rewind, snapshot, entries, hard_state, local_record, must_sync } = self;
        let synced = || Self { must_sync: true, ..Self::default() };
        let mut parts = Vec::from([
            Self { local_record, ..synced() },
            Self { rewind, ..synced() },
            Self { snapshot, ..synced() },
            Self { entries, ..synced() },
            Self { hard_state, ..synced() },
        ]);
        parts.retain(|part| !part.is_empty());
        match parts.last_mut() {
            Some(last) => last.must_sync = must_sync,
            None => parts.extend(must_sync.then(synced)),
        }
        parts.into_iter()
    }

    /// All but the local record of the write by which `member` enters the record's epoch.
    pub(crate) fn entering(
        member: MemberId,
        record: &Arc<DecisionRecord>,
        &Passage { ref rewind, kept, commit, at }: &Passage,
    ) -> Self {
        // An entry is known by its term and index, so no term may be used on both sides of a fork.
        let term = if Rule::EpochTerms.holds() {
            record.epoch().first_term()
        } else {
            record.log.last_term() + 1
        };
        let entry = (record.source == member).then(|| {
            let control = Control { at, op: Op::EmergencyReconfigure(record.clone()) };
            Entry { index: kept + 1, term, ..control.to_entry() }
        });
        Self {
            rewind: rewind.clone(),
            entries: Vec::from_iter(entry),
            hard_state: Some(HardState { term, commit, ..Default::default() }),
            must_sync: true,
            ..Self::default()
        }
    }
}

/// A snapshot that the node is waiting for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SnapshotWanted {
    /// Have the storage give a snapshot at or after this index. One that is only for a peer need not
    /// be durable, and need be given only once.
    pub index: u64,
    /// Store that snapshot, or its checkpoint alone. Then durably drop the log through `index`,
    /// keeping none of it: it may hold entries of the line that a downgrade leaves.
    pub compact: bool,
}
