//! The records that the driver keeps in a store, and their encodings.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use bytes::Bytes;
use prost::Message;
use raft::eraftpb::Snapshot;

use crate::store::{Op, StoreError};
use crate::{Checkpoint, DecodeError, Quarantine};

/// The format of the records, and of the layout they describe.
pub const FORMAT: u32 = 1;
/// The format while there is a [`CHECKPOINT`] in place of a [`SNAPSHOT`], and only then.
pub const FORMAT_WITHOUT_FILE: u32 = 2;
/// The Raft log. Every other log belongs to the quarantine with the same number.
pub const MAIN_LOG: u64 = 0;

pub const HEAD: &str = "head";
pub const LOCAL: &str = "local";
pub const SNAPSHOT: &str = "snapshot";
pub const CHECKPOINT: &str = "checkpoint";
/// Present from an import until the first start, while the state machine is not yet this store's.
pub const IMPORTED: &str = "imported";
const QUARANTINE: &str = "quarantine/";
/// The summary of a quarantine that has been deleted.
const ABANDONED: &str = "abandoned/";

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
    /// How many entries at its end left the state as it was.
    #[prost(uint64, tag = "4")]
    idle_entries: u64,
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
    /// A machine that has applied this entry has the same state.
    pub last_change: u64,
}

impl StoredSnapshot {
    pub fn new(checkpoint: Checkpoint, file: StateFile) -> Self {
        Self { last_change: checkpoint.index(), checkpoint, file }
    }

    /// Whether it is the state of the snapshot in a message or a write.
    pub fn is_of(&self, snapshot: &Snapshot) -> bool {
        let metadata = snapshot.get_metadata();
        (self.checkpoint.index(), self.checkpoint.term()) == (metadata.index, metadata.term)
    }

    pub fn to_record(&self) -> SnapshotRecord {
        SnapshotRecord {
            checkpoint: self.checkpoint.encode(),
            file: self.file.id,
            size: self.file.size,
            idle_entries: self.checkpoint.index() - self.last_change,
        }
    }

    pub fn from_record(record: SnapshotRecord) -> Result<Self, StoreError> {
        let checkpoint = Checkpoint::decode(record.checkpoint).map_err(undecodable(SNAPSHOT))?;
        let file = StateFile { id: record.file, size: record.size };
        let last_change = checkpoint.index().saturating_sub(record.idle_entries);
        Ok(Self { checkpoint, file, last_change })
    }
}

/// What stands in for the start of the log.
#[derive(Clone, Debug)]
pub enum SavedState {
    Copied(StoredSnapshot),
    /// The machine's own disk durably holds the state at this checkpoint, or a later one.
    InMachine(Checkpoint),
}

impl SavedState {
    pub fn load(records: &Records) -> Result<Option<Self>, StoreError> {
        if let Some(record) = get(records, SNAPSHOT)? {
            return Ok(Some(Self::Copied(StoredSnapshot::from_record(record)?)));
        }
        let checkpoint = records.get(CHECKPOINT).cloned().map(Checkpoint::decode);
        Ok(checkpoint.transpose().map_err(undecodable(CHECKPOINT))?.map(Self::InMachine))
    }

    pub fn checkpoint(&self) -> &Checkpoint {
        match self {
            Self::Copied(StoredSnapshot { checkpoint, .. }) | Self::InMachine(checkpoint) => {
                checkpoint
            }
        }
    }

    pub fn copy(&self) -> Option<&StoredSnapshot> {
        match self {
            Self::Copied(snapshot) => Some(snapshot),
            Self::InMachine(_) => None,
        }
    }

    pub fn set(&self) -> Op {
        match self {
            Self::Copied(snapshot) => set(SNAPSHOT, &snapshot.to_record()),
            Self::InMachine(checkpoint) => {
                Op::Set { name: CHECKPOINT.into(), value: Some(checkpoint.encode()) }
            }
        }
    }

    pub fn delete(&self) -> Op {
        delete(if self.copy().is_some() { SNAPSHOT } else { CHECKPOINT })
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
            summary: Quarantine::decode(record.summary).map_err(undecodable(name))?,
            indexes: record.start..record.end,
            snapshot: snapshot.transpose()?,
        });
    }
    all.sort_by_key(|quarantine| quarantine.id);
    Ok(all)
}

/// Keeps what [`abandoned`] needs of a quarantine that is being deleted.
pub fn set_abandoned(summary: &Quarantine) -> Op {
    let name = format!("{ABANDONED}{}", summary.epoch.number()).into();
    Op::Set { name, value: Some(summary.encode()) }
}

/// The indexes at which this member's machine may once have stood in a history that it has left.
pub fn abandoned(records: &Records) -> Result<Vec<RangeInclusive<u64>>, StoreError> {
    let mut summaries: Vec<_> = quarantines(records)?.into_iter().map(|q| q.summary).collect();
    for (name, value) in records.iter().filter(|(name, _)| name.starts_with(ABANDONED)) {
        summaries.push(Quarantine::decode(value.clone()).map_err(undecodable(name))?);
    }
    let applied = summaries.into_iter().filter(Quarantine::has_state);
    Ok(applied.map(|summary| summary.fork + 1..=summary.last).collect())
}

pub fn get<T: Message + Default>(records: &Records, name: &str) -> Result<Option<T>, StoreError> {
    let decoded = records.get(name).cloned().map(T::decode);
    decoded.transpose().map_err(unreadable(name))
}

pub fn set(name: impl Into<Cow<'static, str>>, record: &impl Message) -> Op {
    Op::Set { name: name.into(), value: Some(record.encode_to_vec().into()) }
}

pub fn delete(name: impl Into<Cow<'static, str>>) -> Op {
    Op::Set { name: name.into(), value: None }
}

fn unreadable<E: std::fmt::Display>(name: &str) -> impl FnOnce(E) -> StoreError {
    move |error| StoreError::Corrupt(format!("record {name:?} cannot be read: {error}"))
}

/// For the core's formats, which have versions of their own.
fn undecodable(name: &str) -> impl FnOnce(DecodeError) -> StoreError {
    move |error| match error {
        DecodeError::NewerFormat { found, supported } => {
            StoreError::NewerFormat { found: found.into(), supported: supported.into() }
        }
        error => unreadable(name)(error),
    }
}
