//! What the state is made of, and how the file and snapshots store each part.

use std::sync::Arc;

use bytes::Bytes;
use prost::Message;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::notes::Notes;
use super::{Etag, KeyValue, LeaseId, Op, Revision};

/// What a version counts for besides its key and value: about what it takes in memory.
pub const OVERHEAD_BYTES: u64 = 192;

/// One write to one key, without its value. It never changes.
#[derive(Clone)]
pub(super) struct Version {
    /// Names it in this member's file. Later versions have higher ones.
    pub id: u64,
    pub key: Arc<[u8]>,
    pub op: Op,
    /// The log index of the write. It tells, after an emergency, whether the write was lost.
    pub index: u64,
    /// For a write from before revisions were in use, its index.
    pub revision: Revision,
    pub created: Revision,
    pub number: i64,
    pub lease: LeaseId,
    /// The value's length and hash.
    pub len: u32,
    pub hash: u64,
}

pub(super) fn mix<const N: usize>(numbers: [i64; N]) -> u64 {
    xxh3_64(numbers.map(i64::to_le_bytes).as_flattened())
}

impl Version {
    /// The first of its key, with no lease. It has yet to get its id.
    pub fn new(key: Arc<[u8]>, op: Op, value: &[u8], index: u64, revision: Revision) -> Self {
        let (len, hash) = (value.len() as u32, super::condition::hash(value));
        let (created, number) = if op == Op::Delete { (0, 0) } else { (revision, 1) };
        Self { id: 0, key, op, index, revision, created, number, lease: 0, len, hash }
    }

    pub fn is_delete(&self) -> bool {
        self.op == Op::Delete
    }

    pub fn etag(&self) -> Etag {
        Etag::new(self.index, self.hash)
    }

    pub fn cost(&self) -> u64 {
        self.key.len() as u64 + u64::from(self.len) + OVERHEAD_BYTES
    }

    /// Covers all that must be the same on every member.
    pub fn digest(&self) -> u64 {
        let (index, hash) = (self.index.cast_signed(), self.hash.cast_signed());
        let numbers = [index, self.revision, self.created, self.number, self.lease, hash];
        xxh3_64_with_seed(&self.key, mix(numbers))
    }

    pub fn with_value(&self, value: Bytes) -> KeyValue {
        KeyValue {
            key: Bytes::copy_from_slice(&self.key),
            value,
            create_revision: self.created,
            mod_revision: self.revision,
            version: self.number,
            lease: self.lease,
        }
    }

    pub fn to_row(&self) -> Row {
        let Self { index, revision, created, number, lease, len, hash, .. } = *self;
        let (key, op) = (self.key.to_vec(), self.op as u32);
        Row { key, op, index, revision, created, number, lease, len, hash }
    }

    pub fn from_row(id: u64, row: Row) -> Option<Self> {
        let Row { key, op, index, revision, created, number, lease, len, hash } = row;
        let op = [Op::Put, Op::Delete, Op::Append].into_iter().find(|one| *one as u32 == op)?;
        Some(Self { id, key: key.into(), op, index, revision, created, number, lease, len, hash })
    }
}

/// A [`Version`] as it is stored.
#[derive(Clone, PartialEq, Message)]
pub(super) struct Row {
    #[prost(bytes = "vec", tag = "1")]
    key: Vec<u8>,
    #[prost(uint32, tag = "2")]
    op: u32,
    #[prost(uint64, tag = "3")]
    index: u64,
    #[prost(int64, tag = "4")]
    revision: Revision,
    #[prost(int64, tag = "5")]
    created: Revision,
    #[prost(int64, tag = "6")]
    number: i64,
    #[prost(int64, tag = "7")]
    lease: LeaseId,
    #[prost(uint32, tag = "8")]
    len: u32,
    #[prost(fixed64, tag = "9")]
    hash: u64,
}

/// Keys can be made to end with a lease. The machine reads no clock, so the leader counts down.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Message)]
pub struct Lease {
    /// Never 0.
    #[prost(int64, tag = "1")]
    pub id: LeaseId,
    /// How many seconds it lasts without a renewal.
    #[prost(int64, tag = "2")]
    pub ttl: i64,
    /// The log index of its grant or its last renewal.
    #[prost(uint64, tag = "3")]
    pub renewed: u64,
}

impl Lease {
    pub(super) fn digest(&self) -> u64 {
        mix([self.id, self.ttl, self.renewed.cast_signed()])
    }
}

/// All that is not in a tree. It is the same on every member, but for the notes.
#[derive(Clone, Copy, PartialEq, Message)]
pub(super) struct Header {
    #[prost(message, required, tag = "1")]
    pub notes: Notes,
    /// 0 until revisions are in use, as is all below.
    #[prost(int64, tag = "2")]
    pub revision: Revision,
    #[prost(int64, tag = "3")]
    pub compacted: Revision,
    /// The revision at which revisions began, or last leapt.
    #[prost(int64, tag = "4")]
    pub era: Revision,
    /// No lease was given this id or a higher one, unless its client chose that.
    #[prost(int64, tag = "5")]
    pub next_lease: LeaseId,
    /// The last revision that `/kv` made.
    #[prost(int64, tag = "6")]
    pub last_plain: Revision,
    /// Where `/kv` will next compact to, and how much history it has made since.
    #[prost(int64, tag = "7")]
    pub mark: Revision,
    #[prost(uint64, tag = "8")]
    pub plain_bytes: u64,
}

impl Header {
    pub fn is_in_use(&self) -> bool {
        self.revision > 0
    }
}
