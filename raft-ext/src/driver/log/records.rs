//! The records that the driver keeps in a store, and their encodings.

use std::borrow::Cow;
use std::collections::BTreeMap;

use bytes::Bytes;
use prost::Message;

use crate::store::{Op, StoreError};
use crate::{Checkpoint, Quarantine};

/// The format of the records, and of the layout they describe.
pub const FORMAT: u32 = 1;
/// The Raft log. Every other log belongs to the quarantine with the same number.
pub const MAIN_LOG: u64 = 0;

pub const HEAD: &str = "head";
pub const LOCAL: &str = "local";
pub const SNAPSHOT: &str = "snapshot";
/// Present from an import until the first start, while the state machine is not yet this store's.
pub const IMPORTED: &str = "imported";
const QUARANTINE: &str = "quarantine/";

pub type Records = BTreeMap<String, Bytes>;

/// Part of every batch. It says where the log ends, so one that is cut short is noticed.
#[derive(Clone, PartialEq, Message)]
pub struct Head {
    #[prost(uint32, tag = "1")]
    pub format: u32,
    #[prost(uint64, tag = "2")]
    pub term: u64,
    #[prost(uint64, tag = "3")]
    pub vote: u64,
    #[prost(uint64, tag = "4")]
    pub commit: u64,
    #[prost(uint64, tag = "5")]
    pub compacted_index: u64,
    #[prost(uint64, tag = "6")]
    pub compacted_term: u64,
    #[prost(uint64, tag = "7")]
    pub last_index: u64,
}

#[derive(Clone, PartialEq, Message)]
pub struct SnapshotRecord {
    #[prost(bytes = "bytes", tag = "1")]
    checkpoint: Bytes,
    #[prost(uint64, tag = "2")]
    file: u64,
    #[prost(uint64, tag = "3")]
    size: u64,
}

#[derive(Clone, PartialEq, Message)]
pub struct QuarantineRecord {
    #[prost(bytes = "bytes", tag = "1")]
    pub summary: Bytes,
    /// The first index in its log.
    #[prost(uint64, tag = "2")]
    pub start: u64,
    /// One past the last index in its log.
    #[prost(uint64, tag = "3")]
    pub end: u64,
    #[prost(message, optional, tag = "4")]
    pub snapshot: Option<SnapshotRecord>,
}

/// A finished file that holds the state machine's state.
#[derive(Clone, Copy, Debug)]
pub struct StateFile {
    pub id: u64,
    /// The length of the state, without the file's framing.
    pub size: u64,
}

#[derive(Clone, Debug)]
pub struct StoredSnapshot {
    pub checkpoint: Checkpoint,
    pub file: StateFile,
}

impl StoredSnapshot {
    pub fn to_record(&self) -> SnapshotRecord {
        SnapshotRecord {
            checkpoint: self.checkpoint.encode(),
            file: self.file.id,
            size: self.file.size,
        }
    }

    pub fn from_record(record: SnapshotRecord) -> Result<Self, StoreError> {
        let checkpoint = Checkpoint::decode(record.checkpoint).map_err(unreadable(SNAPSHOT))?;
        let (id, size) = (record.file, record.size);
        let file = StateFile { id, size };
        Ok(Self { checkpoint, file })
    }
}

#[derive(Debug)]
pub struct StoredQuarantine {
    /// The number of its log and its record.
    pub id: u64,
    pub summary: Quarantine,
    pub indexes: std::ops::Range<u64>,
    pub snapshot: Option<StoredSnapshot>,
}

pub fn quarantine_name(id: u64) -> String {
    format!("{QUARANTINE}{id}")
}

/// Oldest first.
pub fn quarantines(records: &Records) -> Result<Vec<StoredQuarantine>, StoreError> {
    let mut all = Vec::new();
    for (name, value) in records {
        let Some(id) = name.strip_prefix(QUARANTINE) else {
            continue;
        };
        let record = QuarantineRecord::decode(value.clone()).map_err(unreadable(name))?;
        let snapshot = record.snapshot.map(StoredSnapshot::from_record);
        all.push(StoredQuarantine {
            id: id.parse().map_err(unreadable(name))?,
            summary: Quarantine::decode(record.summary).map_err(unreadable(name))?,
            indexes: record.start..record.end,
            snapshot: snapshot.transpose()?,
        });
    }
    all.sort_by_key(|quarantine| quarantine.id);
    Ok(all)
}

pub fn get<T: Message + Default>(records: &Records, name: &str) -> Result<Option<T>, StoreError> {
    let decoded = records.get(name).cloned().map(T::decode);
    decoded.transpose().map_err(unreadable(name))
}

pub fn set(name: impl Into<Cow<'static, str>>, record: &impl Message) -> Op {
    let (name, value) = (name.into(), Some(record.encode_to_vec().into()));
    Op::Set { name, value }
}

pub fn delete(name: impl Into<Cow<'static, str>>) -> Op {
    let (name, value) = (name.into(), None);
    Op::Set { name, value }
}

fn unreadable<E: std::fmt::Display>(name: &str) -> impl FnOnce(E) -> StoreError {
    move |error| StoreError::Corrupt(format!("record {name:?} cannot be read: {error}"))
}
