//! The replicated key-value store.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use bytes::{Buf, BufMut};
use raft_ext::raft::eraftpb::{ConfState, Entry, Snapshot};
use raft_ext::{Checkpoint, Epoch, ReleaseLine};

/// What a snapshot with no checkpoint begins with.
const OWN_FORM: &[u8] = b"own form";

pub(crate) fn is_own_form(snapshot: &Snapshot) -> bool {
    snapshot.data.starts_with(OWN_FORM)
}

/// A client's write, as it travels in an entry.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Command {
    /// Unique in the cluster.
    pub op: u64,
    /// The key written.
    pub key: String,
    /// The value put or appended.
    pub value: String,
    /// `Some` makes this an append, which binaries before that line do not understand.
    pub gate: Option<ReleaseLine>,
}

impl Command {
    pub(crate) fn encode(&self) -> Vec<u8> {
        let mut buf = Vec::with_capacity(32);
        buf.put_u64(self.op);
        put_text(&mut buf, &self.key);
        put_text(&mut buf, &self.value);
        if let Some(line) = self.gate {
            put_text(&mut buf, &line.to_string());
        }
        buf
    }

    /// Reads an application entry's data. `None` if it holds no command.
    pub fn decode(mut data: &[u8]) -> Option<Self> {
        Some(Self {
            op: data.try_get_u64().ok()?,
            key: take_text(&mut data)?,
            value: take_text(&mut data)?,
            gate: match data {
                [] => None,
                _ => Some(take_text(&mut data)?.parse().ok()?),
            },
        })
    }
}

/// One member's copy of the store.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Machine {
    pub(crate) applied: u64,
    /// A hash of every entry applied so far: equal digests mean equal histories.
    pub(crate) digest: u64,
    values: BTreeMap<String, String>,
    /// The index at which each operation took effect, for answering its client.
    ops: BTreeMap<u64, u64>,
}

impl Machine {
    /// The value of `key`.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.values.get(key).map(String::as_str)
    }

    /// The index at which the operation took effect, if it has.
    pub fn index_of(&self, op: u64) -> Option<u64> {
        self.ops.get(&op).copied()
    }

    /// Applies the next entry and returns its command. The layer's own entries arrive empty, so
    /// `epoch`, that of the registry after one, tells those of rival emergencies apart.
    pub(crate) fn apply(&mut self, entry: &Entry, epoch: Option<Epoch>) -> Option<Command> {
        let mut hasher = DefaultHasher::new();
        (self.digest, entry.index, entry.term, &entry.data, epoch).hash(&mut hasher);
        self.digest = hasher.finish();
        self.applied = entry.index;

        let command = Command::decode(&entry.data)?;
        self.ops.insert(command.op, entry.index);
        let value = self.values.entry(command.key.clone()).or_default();
        if command.gate.is_none() {
            value.clear();
        }
        value.push_str(&command.value);
        Some(command)
    }

    pub(crate) fn to_snapshot(&self, checkpoint: &Checkpoint) -> Snapshot {
        checkpoint.to_snapshot(&self.encode())
    }

    /// A snapshot as the store made them before it had the layer.
    pub(crate) fn to_own_snapshot(&self, term: u64, members: ConfState) -> Snapshot {
        let data = [OWN_FORM, &self.encode()].concat().into();
        let mut snapshot = Snapshot { data, ..Snapshot::default() };
        let metadata = snapshot.mut_metadata();
        (metadata.index, metadata.term) = (self.applied, term);
        metadata.set_conf_state(members);
        snapshot
    }

    pub(crate) fn encode(&self) -> Vec<u8> {
        let mut buf = Vec::with_capacity(128 + 16 * self.ops.len());
        buf.put_u64(self.applied);
        buf.put_u64(self.digest);
        buf.put_u64(self.ops.len() as u64);
        for (&op, &index) in &self.ops {
            buf.put_u64(op);
            buf.put_u64(index);
        }
        for (key, value) in &self.values {
            put_text(&mut buf, key);
            put_text(&mut buf, value);
        }
        buf
    }

    /// The state in `snapshot`, and the line it was written at.
    pub(crate) fn from_snapshot(snapshot: &Snapshot) -> (Self, ReleaseLine) {
        let decode = |data: &[u8]| Self::decode(data).expect("a snapshot that a machine wrote");
        if let Some(data) = snapshot.data.strip_prefix(OWN_FORM) {
            return (decode(data), ReleaseLine::new(0, 0));
        }
        let (checkpoint, data) = Checkpoint::from_snapshot(snapshot).expect("a checkpoint");
        (decode(&data), checkpoint.line())
    }

    pub(crate) fn decode(mut data: &[u8]) -> Option<Self> {
        let mut number = || data.try_get_u64().ok();
        let (applied, digest, count) = (number()?, number()?, number()?);
        let ops = (0..count).map(|_| Some((number()?, number()?)));
        let ops = ops.collect::<Option<_>>()?;
        let mut values = BTreeMap::new();
        while !data.is_empty() {
            values.insert(take_text(&mut data)?, take_text(&mut data)?);
        }
        Some(Self { applied, digest, values, ops })
    }
}

fn put_text(buf: &mut Vec<u8>, text: &str) {
    buf.put_u32(text.len().try_into().expect("text under 4 GiB"));
    buf.put_slice(text.as_bytes());
}

fn take_text(data: &mut &[u8]) -> Option<String> {
    let len = data.try_get_u32().ok()? as usize;
    let text = data.split_off(..len)?;
    String::from_utf8(text.to_vec()).ok()
}
