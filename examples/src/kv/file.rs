//! The state's redb database.
//!
//! Versions are stored in the order in which they were made, so a commit appends to two tables and
//! rewrites few pages. Values have a table of their own, which opening need not read. redb checks
//! its pages only if it reads them all, so each entry carries a checksum of its own.

use std::collections::BTreeMap;
use std::ops::{Bound, Range};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::{fs, io};

use bytes::Bytes;
use prost::Message;
use raft_ext::driver::BoxError;
use raft_ext::store::DeferredFile;
use redb::backends::FileBackend;
use redb::{ReadOnlyTable, ReadableDatabase, ReadableTable, TableDefinition, WriteTransaction};

use super::LeaseId;
use super::backend::Backend;
use super::deletes::Deleted;
use super::state::Parts;
use super::version::{Header, Lease, Row, Version};

const FORMAT: u32 = 1;
const CACHE_BYTES: usize = 64 << 20;
/// With its checksum and redb's own bytes, a piece fills a page whose size is a power of two.
pub(super) const PIECE_BYTES: usize = (32 << 10) - 64;
/// The low bits of a key in `VALUES` number the pieces of one value.
const PIECE_BITS: u32 = 10;

type Definition<K = u64> = TableDefinition<'static, K, &'static [u8]>;
const ENDING: Definition = TableDefinition::new("ending");
const VERSIONS: Definition = TableDefinition::new("versions");
const VALUES: Definition = TableDefinition::new("values");
const LEASES: Definition = TableDefinition::new("leases");
const DELETES: Definition<&[u8]> = TableDefinition::new("deletes");

pub(super) enum Edit {
    Add(Version, Bytes),
    Remove { id: u64, len: u32 },
    SetLease(Lease),
    RemoveLease(LeaseId),
    NoteDelete(Deleted),
    ForgetDelete(Arc<[u8]>),
}

/// Describes the state at the end of a batch. A file without one is empty, whatever else it holds.
#[derive(Clone, PartialEq, Message)]
pub(super) struct Ending {
    #[prost(uint32, tag = "1")]
    format: u32,
    #[prost(message, required, tag = "2")]
    pub header: Header,
    #[prost(bytes = "bytes", tag = "3")]
    pub position: Bytes,
    /// Later versions are left from a batch that never ended.
    #[prost(uint64, tag = "4")]
    pub last_id: u64,
    #[prost(fixed64, tag = "5")]
    pub hash: u64,
}

impl Ending {
    pub fn new(header: Header, position: Bytes, last_id: u64, hash: u64) -> Self {
        Self { format: FORMAT, header, position, last_id, hash }
    }
}

/// Keeps the first failure, on whichever thread it happened, until the member stops for it.
pub(super) struct Health {
    pub path: PathBuf,
    failure: OnceLock<(io::ErrorKind, String)>,
}

impl Health {
    pub fn new(path: &Path) -> Arc<Self> {
        Arc::new(Self { path: path.to_owned(), failure: OnceLock::new() })
    }

    pub fn check(&self) -> io::Result<()> {
        self.failure.get().map_or(Ok(()), |(kind, text)| Err(io::Error::new(*kind, &**text)))
    }

    /// Any error but the system's own is taken for damage, and so is a panic in redb.
    pub fn guard<T>(&self, work: impl FnOnce() -> Result<T, Failure>) -> io::Result<T> {
        let result = catch_unwind(AssertUnwindSafe(work));
        let path = self.path.display();
        let failure = match result.unwrap_or_else(|_| Err(Failure::damage("redb panicked"))) {
            Ok(value) => return Ok(value),
            Err(Failure::Io(error)) => (error.kind(), format!("{path}: {error}")),
            Err(Failure::Damage(why)) => {
                let remedy = "check the disk, move the file aside and start again; replace the member if it cannot do without it";
                (io::ErrorKind::InvalidData, format!("{path} is corrupt ({why}); {remedy}"))
            }
        };
        let (kind, text) = self.failure.get_or_init(|| failure);
        Err(io::Error::new(*kind, &**text))
    }
}

pub(super) enum Failure {
    Io(io::Error),
    Damage(BoxError),
}

impl Failure {
    pub fn damage(why: impl Into<BoxError>) -> Self {
        Self::Damage(why.into())
    }
}

impl<E: Into<redb::Error>> From<E> for Failure {
    fn from(error: E) -> Self {
        use io::ErrorKind::{InvalidData, UnexpectedEof};
        match error.into() {
            redb::Error::Io(error) if ![InvalidData, UnexpectedEof].contains(&error.kind()) => {
                Self::Io(error)
            }
            error @ redb::Error::PreviousIo => Self::Io(io::Error::other(error)),
            error => Self::damage(error),
        }
    }
}

fn checksum(key: &[u8], body: &[u8]) -> [u8; 4] {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(key);
    hasher.update(body);
    hasher.finalize().to_le_bytes()
}

fn sealed(key: &[u8], body: &[u8]) -> Vec<u8> {
    [body, &checksum(key, body)].concat()
}

fn unsealed<'a>(key: &[u8], entry: &'a [u8]) -> Result<&'a [u8], Failure> {
    let whole = entry.split_last_chunk().filter(|(body, sum)| checksum(key, body) == **sum);
    whole.map(|(body, _)| body).ok_or_else(|| Failure::damage("a checksum fails"))
}

fn seal(key: u64, message: &impl Message) -> Vec<u8> {
    sealed(&key.to_le_bytes(), &message.encode_to_vec())
}

fn unseal<M: Message + Default>(key: u64, entry: &[u8]) -> Result<M, Failure> {
    M::decode(unsealed(&key.to_le_bytes(), entry)?).map_err(Failure::damage)
}

/// The keys of the pieces that hold those bytes of a value.
fn pieces(id: u64, bytes: Range<usize>) -> Range<u64> {
    let key = |piece: usize| (id << PIECE_BITS) + piece as u64;
    key(bytes.start / PIECE_BYTES)..key(bytes.end.div_ceil(PIECE_BYTES))
}

/// The values as of one commit.
pub(super) struct Stored {
    /// Those of later versions are not among them.
    pub last_id: u64,
    values: ReadOnlyTable<u64, &'static [u8]>,
    health: Arc<Health>,
    /// Reads fail once it is closed.
    _database: Arc<redb::Database>,
}

impl Stored {
    /// `bytes` must be whole pieces.
    pub fn read(&self, id: u64, bytes: Range<usize>) -> io::Result<Bytes> {
        self.health.guard(|| {
            let mut value = Vec::with_capacity(bytes.len());
            for key in pieces(id, bytes) {
                let piece =
                    self.values.get(key)?.ok_or_else(|| Failure::damage("a value is gone"))?;
                value.extend_from_slice(unsealed(&key.to_le_bytes(), piece.value())?);
            }
            Ok(value.into())
        })
    }
}

pub(super) struct File {
    database: Arc<redb::Database>,
    /// Until the first commit nothing is written, so a member that is refused leaves no trace.
    backend: DeferredFile,
    last_id: u64,
    has_committed: bool,
}

impl File {
    /// An empty `file` becomes an empty database.
    pub fn open(file: fs::File) -> Result<Self, Failure> {
        let backend = DeferredFile::new(Box::new(FileBackend::new(file)))?;
        let mut builder = redb::Database::builder();
        let database =
            builder.set_cache_size(CACHE_BYTES).create_with_backend(Backend(backend.clone()))?;
        Ok(Self { database: Arc::new(database), backend, last_id: 0, has_committed: false })
    }

    /// All but the values, unless no batch has ended. The file must have had a commit.
    pub fn load(&mut self) -> Result<Option<(Ending, Parts)>, Failure> {
        let tables = self.database.begin_read()?;
        let Some(ending) = tables.open_table(ENDING)?.get_owned(0)? else { return Ok(None) };
        let ending: Ending = unseal(0, ending.value())?;
        if ending.format > FORMAT {
            let problem = "a later release wrote it; start this member on the newer binary";
            return Err(Failure::Io(io::Error::new(io::ErrorKind::InvalidData, problem)));
        }
        let mut parts = Parts { header: ending.header, ..Parts::default() };
        for entry in tables.open_table(VERSIONS)?.range(..=ending.last_id)? {
            let (id, row) = entry?;
            let version = Version::from_row(id.value(), unseal::<Row>(id.value(), row.value())?);
            parts.versions.push(version.ok_or_else(|| Failure::damage("a write is of no kind"))?);
        }
        for entry in tables.open_table(LEASES)?.iter()? {
            let (id, lease) = entry?;
            parts.leases.push(unseal(id.value(), lease.value())?);
        }
        for entry in tables.open_table(DELETES)?.iter()? {
            let (key, index) = entry?;
            let index =
                unsealed(key.value(), index.value())?.try_into().map_err(Failure::damage)?;
            parts
                .deletes
                .push(Deleted { key: key.value().into(), index: u64::from_le_bytes(index) });
        }
        self.last_id = ending.last_id;
        Ok(Some((ending, parts)))
    }

    pub fn stored(&self, health: &Arc<Health>) -> Result<Arc<Stored>, Failure> {
        let values = self.database.begin_read()?.open_table(VALUES)?;
        let (health, _database) = (health.clone(), self.database.clone());
        Ok(Arc::new(Stored { last_id: self.last_id, values, health, _database }))
    }

    /// It is durable and has two phases, so its pages are synced before anything names them, and a
    /// sync that failed in an earlier run leaves nothing that this one could read and then lose.
    pub fn commit(&mut self, edits: Vec<Edit>, ending: Option<Ending>) -> Result<(), Failure> {
        self.backend.write_through()?;
        let mut tables = self.database.begin_write()?;
        // Otherwise a start after a crash would read the whole file.
        tables.set_quick_repair(true);
        if !std::mem::replace(&mut self.has_committed, true) {
            let first = self.last_id + 1;
            tables.open_table(VERSIONS)?.retain_in(first.., |_, _| false)?;
            tables.open_table(VALUES)?.retain_in(first << PIECE_BITS.., |_, _| false)?;
        }
        let added = self.edit(&tables, edits)?;
        append(&tables, &added)?;
        let mut endings = tables.open_table(ENDING)?;
        if let Some(ending) = ending {
            endings.insert(0, &*seal(0, &ending))?;
        }
        drop(endings);
        Ok(tables.commit()?)
    }

    /// Leaves the new versions to be appended. One that is removed again is never written.
    fn edit(&mut self, tables: &WriteTransaction, edits: Vec<Edit>) -> Result<Added, Failure> {
        let (mut versions, mut values) = (tables.open_table(VERSIONS)?, tables.open_table(VALUES)?);
        let (mut leases, mut deletes) = (tables.open_table(LEASES)?, tables.open_table(DELETES)?);
        let mut added = Added::new();
        for edit in edits {
            match edit {
                Edit::Add(version, value) => {
                    self.last_id = version.id;
                    added.insert(version.id, (version, value));
                }
                Edit::Remove { id, .. } if added.remove(&id).is_some() => {}
                Edit::Remove { id, len } => {
                    versions.remove(id)?;
                    pieces(id, 0..len as usize).try_for_each(|key| values.remove(key).map(drop))?;
                }
                Edit::SetLease(lease) => {
                    let id = lease.id.cast_unsigned();
                    leases.insert(id, &*seal(id, &lease))?;
                }
                Edit::RemoveLease(id) => drop(leases.remove(id.cast_unsigned())?),
                Edit::NoteDelete(Deleted { key, index }) => {
                    deletes.insert(&*key, &*sealed(&key, &index.to_le_bytes()))?;
                }
                Edit::ForgetDelete(key) => drop(deletes.remove(&*key)?),
            }
        }
        Ok(added)
    }
}

type Added = BTreeMap<u64, (Version, Bytes)>;

fn append(tables: &WriteTransaction, added: &Added) -> Result<(), Failure> {
    let (mut versions, mut values) = (tables.open_table(VERSIONS)?, tables.open_table(VALUES)?);
    let mut end = versions.upper_bound_mut(Bound::<u64>::Unbounded)?;
    for (id, (version, _)) in added {
        end.insert_before(id, &*seal(*id, &version.to_row()))?;
    }
    end.close()?;
    let mut end = values.upper_bound_mut(Bound::<u64>::Unbounded)?;
    for (id, (_, value)) in added {
        for (key, piece) in pieces(*id, 0..value.len()).zip(value.chunks(PIECE_BYTES)) {
            end.insert_before(key, &*sealed(&key.to_le_bytes(), piece))?;
        }
    }
    Ok(end.close()?)
}
