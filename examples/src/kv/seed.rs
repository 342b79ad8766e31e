//! Fills an empty machine: from a snapshot, or with keys from elsewhere.

use std::collections::BTreeSet;
use std::io::{self, Read};
use std::iter;
use std::path::Path;

use bytes::Bytes;
use raft_ext::ReleaseLine;
use raft_ext::driver::{Backup, BoxError};

use super::draft::Draft;
use super::file::Edit;
use super::machine::IMPORT_INDEX;
use super::snapshot::Part;
use super::state::{Parts, State};
use super::value::Values;
use super::version::{Header, Lease, Version};
use super::{KeyValue, LeaseId, Machine, Op, Revision, SnapshotReader};

/// Every binary can import a backup of this line.
const FIRST_LINE: ReleaseLine = ReleaseLine::new(1, 2);

impl Machine {
    fn add_version(&self, parts: &mut Parts, mut version: Version, value: Bytes) -> io::Result<()> {
        version.id = parts.versions.len() as u64 + 1;
        parts.versions.push(version.clone());
        self.writer.queue(iter::once(Edit::Add(version, value)), None);
        // Nothing reads the file yet, and a commit that is held on to keeps its pages from reuse.
        self.writer.wait_for_room().and_then(|()| self.writer.take_stored()).map(drop)
    }

    /// The next batch to end makes it the file's state.
    fn fill(&mut self, parts: Parts, last_id: u64) -> Result<(), BoxError> {
        self.writer.sync()()?;
        let leases = parts.leases.iter().copied().map(Edit::SetLease);
        let late = leases.chain(parts.deletes.iter().cloned().map(Edit::NoteDelete)).collect();
        self.draft = Draft::new(State::assemble(parts, Values::default())?, last_id);
        self.draft.late = late;
        Ok(self.follow_file().map(drop)?)
    }

    /// Reads a snapshot that was taken after entry `index` into an empty machine.
    ///
    /// Only a backup has indexes past that. They are another cluster's, and here they would pass
    /// for later writes.
    pub(super) fn load(&mut self, index: u64, state: &mut dyn Read) -> Result<(), BoxError> {
        let (mut reader, mut parts) = (SnapshotReader::new(state, self.binary)?, Parts::default());
        let mut last_write = 0;
        let mut own = |written: u64| {
            last_write = written.max(last_write);
            written.min(index)
        };
        while let Some(part) = reader.part()? {
            match part {
                Part::Header(header) => parts.header = header,
                Part::Version { mut version, value, .. } => {
                    version.index = own(version.index);
                    if !parts.header.is_in_use() {
                        version.revision = version.index.cast_signed();
                        version.created = version.revision;
                    }
                    self.add_version(&mut parts, version, value)?;
                }
                Part::Lease(it) => {
                    parts.leases.push(Lease { renewed: it.renewed.min(index), ..it })
                }
                Part::Deleted(mut deleted) => {
                    deleted.index = own(deleted.index);
                    parts.deletes.push(deleted);
                }
            }
        }
        let (is_in_use, notes) = (parts.header.is_in_use(), &mut parts.header.notes);
        if !is_in_use {
            *notes = notes.as_of(last_write);
        }
        (notes.last_write, notes.forgotten) = (last_write.min(index), notes.forgotten.min(index));
        let last_id = parts.versions.len() as u64;
        self.fill(parts, last_id)
    }
}

/// Makes a backup of keys and leases that come from another store, with their revisions.
pub struct Seed {
    machine: Machine,
    parts: Parts,
}

impl Seed {
    /// For a store that is at `revision`. The values wait in a file in `scratch_dir`.
    pub fn new(scratch_dir: &Path, revision: Revision) -> Result<Self, BoxError> {
        // No change is known, not even those of the last revision, so history begins after that.
        let revision = revision.max(1).saturating_add(1);
        let header = Header { revision, compacted: revision, era: revision, ..Header::default() };
        let parts = Parts { header, ..Parts::default() };
        Ok(Self { machine: Machine::scratch(FIRST_LINE, scratch_dir)?, parts })
    }

    /// Adds a lease that lasts `ttl` seconds.
    pub fn lease(&mut self, id: LeaseId, ttl: i64) {
        self.parts.leases.extend((id != 0).then_some(Lease { id, ttl, renewed: IMPORT_INDEX }));
    }

    /// Adds a key. They may come in any order, but each only once.
    pub fn key(&mut self, kv: KeyValue) -> Result<(), BoxError> {
        if kv.key.len() + kv.value.len() > raft_ext::limits::MAX_ENTRY_BYTES {
            let key = kv.key.escape_ascii();
            return Err(
                format!("{key} and its value are over 8 MiB; delete it, or shorten it").into()
            );
        }
        let first =
            Version::new(kv.key[..].into(), Op::Put, &kv.value, IMPORT_INDEX, kv.mod_revision);
        let version =
            Version { created: kv.create_revision, number: kv.version, lease: kv.lease, ..first };
        Ok(self.machine.add_version(&mut self.parts, version, kv.value)?)
    }

    /// A key whose lease was not added is left out, since that lease has ended.
    pub fn finish(mut self) -> Result<Backup, BoxError> {
        let leases: BTreeSet<_> = self.parts.leases.iter().map(|lease| lease.id).collect();
        let last_id = self.parts.versions.len() as u64;
        self.parts.versions.retain(|version| version.lease == 0 || leases.contains(&version.lease));
        self.machine.fill(self.parts, last_id)?;
        Backup::of(&mut self.machine, FIRST_LINE)
    }
}
