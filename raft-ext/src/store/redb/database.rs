//! The redb database: its tables, and what its errors mean.

use std::collections::BTreeMap;
use std::io;
use std::ops::{Bound, Range};
use std::panic::{AssertUnwindSafe, catch_unwind};

use bytes::Bytes;
use raft::eraftpb::Entry;
use redb::{ReadOnlyTable, ReadableDatabase, ReadableTable, Table, TableDefinition};

use super::deferred::DeferredFile;
use super::values;
use super::volume::Device;
use crate::store::{Op, Page, StoreError};

/// The format of the whole directory, the journal included.
const FORMAT: u32 = 1;
/// The newest of redb's own file formats that the redb in use reads.
const FILE_FORMAT: u8 = 3;
pub const ABOUT: TableDefinition<&str, u64> = TableDefinition::new("about");
const RECORDS: TableDefinition<&str, &[u8]> = TableDefinition::new("records");
/// Keyed by log and index.
const ENTRIES: TableDefinition<(u64, u64), &[u8]> = TableDefinition::new("entries");

/// The driver caches the tail of the log itself, so redb needs little more than its branches.
const CACHE_BYTES: usize = 8 << 20;
/// How much of a log is in memory at once while it is copied.
const COPY_BYTES: u64 = 1 << 20;

pub struct Database {
    database: redb::Database,
    backend: DeferredFile,
}

/// What the journal needs to know of its database.
pub struct About {
    pub salt: u64,
    /// How many batches the database holds.
    pub batches: u64,
}

impl Database {
    pub fn create(file: Device, salt: u64) -> Result<(), StoreError> {
        let backend = DeferredFile::new(file)?;
        backend.write_through()?;
        guarded(|| {
            let database = redb::Database::builder().create_with_backend(backend)?;
            let mut transaction = database.begin_write()?;
            transaction.set_two_phase_commit(true);
            let mut about = transaction.open_table(ABOUT)?;
            for (name, value) in [("format", FORMAT.into()), ("salt", salt), ("batches", 0)] {
                about.insert(name, value)?;
            }
            drop(about);
            transaction.open_table(RECORDS)?;
            transaction.open_table(ENTRIES)?;
            transaction.commit()?;
            Ok(database.close()?)
        })
    }

    /// redb writes its header again before anything else, once the store is written to. Only that
    /// can have been lost to a failed sync: a commit's pages are synced before the header names them.
    pub fn open(device: Device) -> Result<(Self, About), StoreError> {
        check_file_format(&device)?;
        let backend = DeferredFile::new(device)?;
        guarded(|| {
            let database = redb::Database::builder()
                .set_cache_size(CACHE_BYTES)
                .set_check_integrity_on_open(true)
                .create_with_backend(backend.clone())?;
            let about = database.begin_read()?.open_table(ABOUT)?;
            let get = |name| -> Result<u64, Failure> {
                let missing = || StoreError::Corrupt(format!("the database has no {name}"));
                Ok(about.get(name)?.ok_or_else(missing)?.value())
            };
            StoreError::check_format(get("format")?.try_into().unwrap_or(u32::MAX), FORMAT)?;
            let (salt, batches) = (get("salt")?, get("batches")?);
            Ok((Self { database, backend }, About { salt, batches }))
        })
    }

    pub fn tables(&self) -> Result<Tables, StoreError> {
        guarded(|| {
            let transaction = self.database.begin_read()?;
            Ok(Tables {
                records: transaction.open_table(RECORDS)?,
                entries: transaction.open_table(ENTRIES)?,
            })
        })
    }

    /// Durably makes the changes, after which the database holds this many batches.
    pub fn commit(&self, batches: u64, ops: impl Iterator<Item = Op>) -> Result<(), StoreError> {
        self.backend.write_through()?;
        guarded(|| {
            let mut transaction = self.database.begin_write()?;
            // redb takes a damaged one-phase commit for an unfinished one, and rolls it back.
            transaction.set_two_phase_commit(true);
            transaction.open_table(ABOUT)?.insert("batches", batches)?;
            let mut changing = Changing {
                records: transaction.open_table(RECORDS)?,
                entries: transaction.open_table(ENTRIES)?,
                value: Vec::new(),
            };
            for op in ops {
                changing.apply(op)?;
            }
            drop(changing);
            Ok(transaction.commit()?)
        })
    }
}

/// redb calls a file of a later format corrupt. Each of the header's two commit slots begins with the
/// format, so where they agree it is no damage.
fn check_file_format(device: &Device) -> Result<(), StoreError> {
    const SLOTS: [usize; 2] = [64, 192];
    let mut header = [0; SLOTS[1] + 1];
    if device.len().map_err(io::Error::from)? >= header.len() as u64 {
        device.read(0, &mut header).map_err(io::Error::from)?;
    }
    let [first, second] = SLOTS.map(|slot| header[slot]);
    if header.starts_with(b"redb") && first == second {
        StoreError::check_format(first.into(), FILE_FORMAT.into())?;
    }
    Ok(())
}

/// The tables as of one commit.
pub struct Tables {
    records: ReadOnlyTable<&'static str, &'static [u8]>,
    entries: ReadOnlyTable<(u64, u64), &'static [u8]>,
}

impl Tables {
    pub fn records(&self) -> Result<BTreeMap<String, Bytes>, StoreError> {
        guarded(|| {
            let mut records = BTreeMap::new();
            for row in self.records.iter()? {
                let (name, value) = row?;
                let value = values::decode_record(name.value(), value.value())?;
                records.insert(name.value().to_owned(), value);
            }
            Ok(records)
        })
    }

    pub fn read(&self, log: u64, range: Range<u64>, page: &mut Page) -> Result<(), StoreError> {
        guarded(|| read(&self.entries, log, range, page))
    }
}

fn read(
    table: &impl ReadableTable<(u64, u64), &'static [u8]>,
    log: u64,
    range: Range<u64>,
    page: &mut Page,
) -> Result<(), Failure> {
    let mut rows = table.range((log, range.start)..(log, range.end))?;
    while page.has_room()
        && let Some((key, value)) = rows.next().transpose()?
    {
        page.push(values::decode_entry(key.value(), value.value())?);
    }
    Ok(())
}

struct Changing<'a> {
    records: Table<'a, &'static str, &'static [u8]>,
    entries: Table<'a, (u64, u64), &'static [u8]>,
    value: Vec<u8>,
}

impl Changing<'_> {
    fn apply(&mut self, op: Op) -> Result<(), Failure> {
        match op {
            Op::Append { log, entries } => self.append(log, &entries)?,
            Op::Remove { log, range } => {
                self.entries.retain_in((log, range.start)..(log, range.end), |_, _| false)?;
            }
            Op::Copy { from, to, range } => self.copy(from, to, range)?,
            Op::Set { name, value: None } => drop(self.records.remove(&*name)?),
            Op::Set { name, value: Some(value) } => {
                values::encode_record(&name, &value, &mut self.value);
                self.records.insert(&*name, &*self.value)?;
            }
        }
        Ok(())
    }

    fn append(&mut self, log: u64, entries: &[Entry]) -> Result<(), Failure> {
        let mut end = self.entries.upper_bound_mut(Bound::Included((log, u64::MAX)))?;
        for entry in entries {
            values::encode_entry(log, entry, &mut self.value)?;
            end.insert_before((log, entry.index), &*self.value)?;
        }
        Ok(end.close()?)
    }

    fn copy(&mut self, from: u64, to: u64, mut range: Range<u64>) -> Result<(), Failure> {
        loop {
            let mut page = Page::new(COPY_BYTES);
            read(&self.entries, from, range.clone(), &mut page)?;
            let Some(last) = page.entries.last() else { return Ok(()) };
            range.start = last.index + 1;
            self.append(to, &page.entries)?;
        }
    }
}

/// Keeps redb's error types out of the public interface.
struct Failure(StoreError);

impl From<StoreError> for Failure {
    fn from(error: StoreError) -> Self {
        Self(error)
    }
}

impl<E: Into<redb::Error>> From<E> for Failure {
    fn from(error: E) -> Self {
        use io::ErrorKind::{InvalidData, UnexpectedEof};
        Self(match error.into() {
            redb::Error::Io(error) if !matches!(error.kind(), InvalidData | UnexpectedEof) => {
                StoreError::Io(error)
            }
            error @ (redb::Error::PreviousIo | redb::Error::Backend(_)) => {
                StoreError::Io(io::Error::other(error.to_string()))
            }
            error => StoreError::Corrupt(error.to_string()),
        })
    }
}

/// redb trusts a page that it has verified once, and may panic on one that was damaged since.
fn guarded<T>(work: impl FnOnce() -> Result<T, Failure>) -> Result<T, StoreError> {
    match catch_unwind(AssertUnwindSafe(work)) {
        Ok(result) => result.map_err(|failure| failure.0),
        Err(_) => Err(StoreError::Corrupt("a database page is malformed".into())),
    }
}
