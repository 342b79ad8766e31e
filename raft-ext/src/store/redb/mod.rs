//! The durable store: a redb database, a journal in front of it, and files beside it.
//!
//! A redb commit rewrites a path of pages in each table, where a Raft log needs one small write
//! and one sync. So a batch that only appends entries and sets records goes to the journal, and
//! waits in memory. Any other batch, or one that finds the journal full or much waiting, is
//! committed to the database together with all that is waiting, and the journal starts again.

mod database;
mod deferred;
mod directory;
pub(crate) mod journal;
#[cfg(test)]
mod tests;
mod values;
mod volume;
mod witness;

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use bytes::Bytes;
use raft::eraftpb::Entry;

use super::{Batch, NewFile, Op, Page, Store, StoreError};
use database::{Database, Tables};
pub use deferred::DeferredFile;
use directory::Directory;
use journal::Journal;
pub use volume::Volume;
use volume::{DATABASE, JOURNAL, WITNESS, at};
use witness::Witness;

/// What a file system writes as one. A power cut may leave anything in a block that was being
/// written, even in those of its bytes that were not changing.
const BLOCK: usize = 4096;

/// A store in a directory, which it locks and keeps private to its owner.
///
/// Every page is verified on opening and every value on reading. Nothing in an existing
/// directory changes until the first write, so a member that refuses to start leaves it as it
/// was, byte for byte. That write also stores again whatever a failed sync may have left out.
pub struct RedbStore {
    // Dropped in this order, so the lock outlasts the database.
    /// Readers need only this, so they never wait for a sync.
    view: RwLock<View>,
    writer: Mutex<Writer>,
    directory: Directory,
}

/// The database as last committed, and what the journal adds to it.
struct View {
    tables: Tables,
    appended: BTreeMap<u64, Vec<Entry>>,
    records: BTreeMap<String, Option<Bytes>>,
}

struct Writer {
    database: Database,
    journal: Journal,
    witness: Witness,
    /// How many batches have ever been written.
    batches: u64,
    /// After a failed write or sync, nobody knows what the disk holds.
    failed: bool,
}

impl RedbStore {
    /// Opens the store in `dir`, creating both if need be.
    pub fn open(dir: impl AsRef<Path>) -> Result<Self, StoreError> {
        let root = std::path::absolute(&dir).map_err(at(dir.as_ref()))?;
        Self::open_on(Arc::new(volume::Local::lock(&root)?), root, crate::common::random_seed())
    }

    /// The same on another file system. A new store gets `salt` for its journal.
    #[doc(hidden)]
    pub fn open_on(volume: Arc<dyn Volume>, root: PathBuf, salt: u64) -> Result<Self, StoreError> {
        let directory = Directory::open(volume, root, |file| Database::create(file, salt))?;
        let (database, about) = Database::open(directory.data(DATABASE)?)?;
        let mut view = View::of(database.tables()?);
        let mut journal = Journal::new(directory.data(JOURNAL)?, about.salt)?;
        let batches = journal.replay(about.batches, |op| view.add(op))?;
        let witness = Witness::open(directory.data(WITNESS)?)?.check(batches)?;
        let writer = Writer { database, journal, witness, batches, failed: false };
        Ok(Self { view: RwLock::new(view), writer: Mutex::new(writer), directory })
    }

    fn view(&self) -> RwLockReadGuard<'_, View> {
        self.view.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn view_mut(&self) -> RwLockWriteGuard<'_, View> {
        self.view.write().unwrap_or_else(PoisonError::into_inner)
    }

    fn write_with(&self, writer: &mut Writer, batch: Batch) -> Result<(), StoreError> {
        writer.batches += 1;
        if writer.journal.try_append(writer.batches, &batch.ops)? {
            let mut view = self.view_mut();
            batch.ops.into_iter().for_each(|op| view.add(op));
        } else {
            let ops = self.view().journalled().into_iter().chain(batch.ops);
            writer.database.commit(writer.batches, ops)?;
            *self.view_mut() = View::of(writer.database.tables()?);
            writer.journal.restart();
        }
        // After the sync, so that nothing is acknowledged that went into files which were gone.
        self.directory.check_data()?;
        self.check_witness(writer)?;
        Ok(writer.witness.record(writer.batches, batch.critical)?)
    }

    fn check_witness(&self, writer: &Writer) -> Result<(), StoreError> {
        let is_own = writer.witness.is_as_written()?;
        is_own.then_some(()).ok_or_else(|| self.directory.displaced(WITNESS))
    }

    fn writer(&self) -> MutexGuard<'_, Writer> {
        self.writer.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl View {
    fn of(tables: Tables) -> Self {
        Self { tables, appended: BTreeMap::new(), records: BTreeMap::new() }
    }

    fn add(&mut self, op: Op) {
        match op {
            Op::Append { log, entries } => self.appended.entry(log).or_default().extend(entries),
            Op::Set { name, value } => drop(self.records.insert(name.into_owned(), value)),
            Op::Remove { .. } | Op::Copy { .. } => unreachable!("the journal takes neither"),
        }
    }

    fn journalled(&self) -> Vec<Op> {
        let appends = self.appended.clone().into_iter();
        let appends = appends.map(|(log, entries)| Op::Append { log, entries });
        let sets = self.records.clone().into_iter();
        appends.chain(sets.map(|(name, value)| Op::Set { name: name.into(), value })).collect()
    }
}

impl Store for RedbStore {
    fn records(&self) -> Result<BTreeMap<String, Bytes>, StoreError> {
        let view = self.view();
        let mut records = view.tables.records()?;
        for (name, value) in &view.records {
            match value {
                Some(value) => records.insert(name.clone(), value.clone()),
                None => records.remove(name),
            };
        }
        Ok(records)
    }

    fn entries(
        &self,
        log: u64,
        range: Range<u64>,
        max_bytes: u64,
    ) -> Result<Vec<Entry>, StoreError> {
        let (view, mut page) = (self.view(), Page::new(max_bytes));
        view.tables.read(log, range.clone(), &mut page)?;
        let appended = view.appended.get(&log).map_or(&[][..], Vec::as_slice);
        let from = appended.partition_point(|entry| entry.index < range.start);
        page.fill(appended[from..].iter().take_while(|e| e.index < range.end));
        Ok(page.entries)
    }

    fn write(&self, batch: Batch) -> Result<(), StoreError> {
        let mut writer = self.writer();
        if std::mem::replace(&mut writer.failed, true) {
            return Err(io::Error::other("an earlier write failed").into());
        }
        self.write_with(&mut writer, batch)?;
        writer.failed = false;
        Ok(())
    }

    fn check(&self) -> Result<(), StoreError> {
        self.directory.check()?;
        self.check_witness(&self.writer())
    }

    fn create_file(&self, id: u64) -> Result<Box<dyn NewFile>, StoreError> {
        self.directory.create_file(id)
    }

    fn open_file(&self, id: u64) -> Result<Box<dyn Read + Send>, StoreError> {
        self.directory.open_file(id)
    }

    fn remove_file(&self, id: u64) -> Result<(), StoreError> {
        self.directory.remove_file(id)
    }

    fn files(&self) -> Result<Vec<u64>, StoreError> {
        self.directory.files()
    }
}

impl std::fmt::Debug for RedbStore {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("RedbStore").field(&self.directory).finish()
    }
}
