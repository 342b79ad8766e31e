//! The registry at one index: the layer's part of a snapshot.

use std::sync::Arc;

use bytes::Bytes;
use raft::eraftpb::Snapshot;

use crate::registry::{ChangeNotes, Registry};
use crate::types::{DecodeError, ReleaseLine, codec};
use crate::wire;

/// The registry as of one log index. Store it with the state machine's state at that index.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Checkpoint {
    pub(crate) index: u64,
    pub(crate) line: ReleaseLine,
    pub(crate) registry: Arc<Registry>,
    pub(crate) notes: Option<Box<ChangeNotes>>,
}

pub(crate) struct SnapshotData {
    pub checkpoint: Bytes,
    pub state: Bytes,
}

impl Checkpoint {
    /// The last entry that it covers.
    pub fn index(&self) -> u64 {
        self.index
    }

    /// That entry's term.
    pub fn term(&self) -> u64 {
        self.registry.term()
    }

    /// The release line in whose format the state must be written.
    pub fn line(&self) -> ReleaseLine {
        self.line
    }

    /// Whether its state is the data that the founders [imported](crate::Config::import), which no
    /// member of this cluster wrote.
    pub fn is_import(&self) -> bool {
        self.index == 1 && !self.registry.founded && self.registry.import_stamp().is_some()
    }

    /// The registry at that index.
    pub fn registry(&self) -> &Arc<Registry> {
        &self.registry
    }

    /// Encodes it, with a format version.
    pub fn encode(&self) -> Bytes {
        wire::encode(self)
    }

    /// Reads what [`encode`](Self::encode) wrote.
    pub fn decode(bytes: Bytes) -> Result<Self, DecodeError> {
        wire::decode(bytes)
    }

    /// Makes the snapshot that raft-rs sends. `data` is your state, of any size, or a reference to
    /// it if that travels apart.
    pub fn to_snapshot(&self, data: &[u8]) -> Snapshot {
        let state = Bytes::copy_from_slice(data);
        self.snapshot_with(wire::encode(&SnapshotData { checkpoint: self.encode(), state }))
    }

    /// Takes apart what [`to_snapshot`](Self::to_snapshot) made.
    pub fn from_snapshot(snapshot: &Snapshot) -> Result<(Self, Bytes), DecodeError> {
        Self::from_snapshot_data(codec::bytes(&snapshot.data))
    }

    pub(crate) fn from_snapshot_data(data: Bytes) -> Result<(Self, Bytes), DecodeError> {
        let SnapshotData { checkpoint, state } = wire::decode(data)?;
        Ok((Self::decode(checkpoint)?, state))
    }

    /// A snapshot of already encoded `data`, with the metadata that this checkpoint implies.
    pub(crate) fn snapshot_with(&self, data: Bytes) -> Snapshot {
        let mut snapshot = Snapshot { data: codec::fit(data), ..Default::default() };
        let metadata = snapshot.mut_metadata();
        metadata.index = self.index;
        metadata.term = self.term();
        metadata.set_conf_state(self.registry.conf_state());
        snapshot
    }
}
