//! The state at one moment, for any thread to read.

use std::io;
use std::sync::Arc;

use bytes::Bytes;

use super::draft::Draft;
use super::state::{Event, Slot, State};
use super::{
    Etag, KeyValue, Lease, LeaseId, Op, Page, Pending, Range, ReadError, Record, Refused, Revision,
    Span, Txn, Value,
};
use crate::limits::MAX_ANSWER_BYTES;

/// It never changes. While it lives, the file cannot reuse the space of anything in it.
#[derive(Clone, Default)]
pub struct View(pub(super) Arc<State>);

/// What `/kv` learns of a key.
pub struct Found {
    /// Its value, if it has one. Load it off the Raft thread: it may be on disk.
    pub value: Option<(Value, Etag)>,
    /// Nothing has written or deleted the key after this index.
    pub modified: u64,
}

impl State {
    pub fn find(&self, key: &[u8]) -> Found {
        let version = self.current(key);
        let deleted = || self.deletes.get(key).map_or(self.header.notes.forgotten, |it| it.index);
        Found {
            value: version.map(|version| (self.values.get(version), version.etag())),
            modified: version.map_or_else(deleted, |version| version.index),
        }
    }
}

impl View {
    /// Whether a [`Begin`](super::Begin) has been applied.
    pub fn is_in_use(&self) -> bool {
        self.0.header.is_in_use()
    }

    /// The last revision.
    pub fn revision(&self) -> Revision {
        self.0.header.revision.max(1)
    }

    /// The first revision that can be read or watched.
    pub fn compacted(&self) -> Revision {
        self.0.header.compacted
    }

    /// Rises whenever clients may have seen writes that this history lacks.
    pub fn era(&self) -> Revision {
        self.0.header.era
    }

    /// Whether the cluster began with a backup.
    pub fn is_restored(&self) -> bool {
        self.0.header.notes.is_restored
    }

    /// Whether `/kv` has written since the last compaction.
    pub fn has_plain_history(&self) -> bool {
        self.0.header.last_plain > self.0.header.compacted.max(0)
    }

    /// The keys, the leases and the history, in bytes. It is the same on every member.
    pub fn size(&self) -> u64 {
        self.0.size()
    }

    /// The same without the history.
    pub fn compacted_size(&self) -> u64 {
        self.0.totals.bytes
    }

    /// What the value of `key` adds to that size, or 0.
    pub fn cost_of(&self, key: &[u8]) -> u64 {
        self.0.current(key).map_or(0, |version| version.cost())
    }

    /// How many keys there are.
    pub fn key_count(&self) -> u64 {
        self.0.keys.total()
    }

    /// All that `/kv` knows of `key`.
    pub fn find(&self, key: &[u8]) -> Found {
        self.0.find(key)
    }

    /// The last write to each key, as a snapshot would give them.
    pub fn records(&self) -> impl Iterator<Item = io::Result<Record>> {
        let written = self.0.keys.iter().map(|Slot { version, .. }| {
            let (key, value) = (version.key.to_vec(), self.0.values.load(version)?);
            Ok(Record { index: version.index, op: version.op, key, value, lease: version.lease })
        });
        let deleted = self.0.deletes.oldest_first().map(|deleted| {
            let (key, value) = (deleted.key.to_vec(), Bytes::new());
            Ok(Record { index: deleted.index, op: Op::Delete, key, value, lease: 0 })
        });
        written.chain(deleted)
    }

    /// Reads keys. That may wait for the disk.
    pub fn range(&self, range: &Range) -> Result<Page, ReadError> {
        self.0.check_revision(range.revision.max(0))?;
        self.0.page(range, &mut { MAX_ANSWER_BYTES })
    }

    /// About how many keys [`range`](Self::range) looks at.
    pub fn weight(&self, range: &Range) -> u64 {
        self.0.weight(range)
    }

    /// Carries out a transaction that [only reads](Txn::is_read_only).
    pub fn txn(&self, txn: &Txn) -> Result<Pending, ReadError> {
        assert!(txn.is_read_only(), "a write goes through the log");
        Draft::new(State::clone(&self.0), 0).txn(txn)
    }

    /// One lease.
    pub fn lease(&self, id: LeaseId) -> Option<Lease> {
        self.0.lease(id)
    }

    /// All leases, in order of id.
    pub fn leases(&self) -> impl Iterator<Item = Lease> {
        self.0.leases.iter().copied()
    }

    /// The keys that end with a lease, in order.
    pub fn lease_keys(&self, id: LeaseId) -> Vec<Bytes> {
        self.0.attached_to(id).map(|version| Bytes::copy_from_slice(&version.key)).collect()
    }

    /// Differs between two views unless they have the same leases, with the same renewals.
    pub fn lease_changes(&self) -> u64 {
        self.0.totals.lease_digest
    }

    /// A hash of the keys at a revision. For any but the last, or 0, it looks at every key.
    pub fn hash_at(&self, revision: Revision) -> Result<u64, Refused> {
        if revision == 0 || revision == self.revision() {
            return Ok(self.0.totals.key_digest);
        }
        self.0.check_revision(revision)?;
        Ok(self.0.range(&Span::all(), revision).fold(0, |hash, version| hash ^ version.digest()))
    }

    /// Every write from a revision on, in order.
    pub fn changes(&self, from: Revision) -> Result<impl Iterator<Item = Change<'_>>, Refused> {
        if from < self.compacted() {
            return Err(Refused::Compacted);
        }
        Ok(self.0.events_from(from).map(|event| Change { state: &self.0, event }))
    }
}

/// One write to one key.
#[derive(Clone, Copy)]
pub struct Change<'a> {
    state: &'a State,
    event: &'a Event,
}

impl<'a> Change<'a> {
    /// The revision that it is part of.
    pub fn revision(&self) -> Revision {
        self.event.version.revision
    }

    /// The key.
    pub fn key(&self) -> &'a [u8] {
        &self.event.version.key
    }

    /// Whether it deleted the key.
    pub fn is_delete(&self) -> bool {
        self.event.version.is_delete()
    }

    /// The length of the key and of the new value.
    pub fn size(&self) -> usize {
        self.key().len() + self.event.version.len as usize
    }

    /// The new version. That of a delete has only its key and its revision.
    pub fn kv(&self) -> io::Result<KeyValue> {
        self.state.load(&self.event.version)
    }

    /// The version that it replaced, unless that has been compacted.
    pub fn prev(&self) -> io::Result<Option<KeyValue>> {
        let is_kept = self.revision() > self.state.header.compacted;
        self.event.prev.as_ref().filter(|_| is_kept).map(|prev| self.state.load(prev)).transpose()
    }
}
