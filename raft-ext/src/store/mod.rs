//! Where the [driver](crate::driver) keeps a member's data.
//!
//! A [`Store`] knows nothing of Raft. It holds numbered logs of entries, a few named records and
//! numbered files, and changes the first two atomically. What they mean, and the order in which
//! they must change, is the driver's business, so every store recovers from a crash the same way.
//! [`MemoryStore`] and `RedbStore` are provided; [`crate::conformance`] checks one of your own.

mod memory;
#[cfg(feature = "redb")]
pub(crate) mod redb;

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io::{self, Read};
use std::ops::Range;
use std::path::PathBuf;

use bytes::Bytes;
use raft::eraftpb::Entry;

use crate::common::payload;

#[cfg(all(feature = "redb", feature = "simulation"))]
#[doc(hidden)]
pub use self::redb::Volume;
#[cfg(feature = "redb")]
pub use self::redb::{DeferredFile, RedbStore};
pub use memory::MemoryStore;

/// Logs, records and files that outlive the process. It is called from several threads at once.
///
/// A store returns what it was given or an error, never damaged data.
pub trait Store: Send + Sync + 'static {
    /// Every record, by name.
    fn records(&self) -> Result<BTreeMap<String, Bytes>, StoreError>;

    /// The entries that `log` holds within `range`, in order. Stops after the entry that takes
    /// their data and contexts to `max_bytes` or more.
    fn entries(
        &self,
        log: u64,
        range: Range<u64>,
        max_bytes: u64,
    ) -> Result<Vec<Entry>, StoreError>;

    /// Carries out a batch in order, all of it or none, and returns once it is durable.
    ///
    /// The first batch after opening, which may be empty, must also make durable all that the store
    /// found then. A sync is not enough for that. After one has failed, Linux keeps the data
    /// readable and never writes it, so whatever may have met that fate must be written again.
    fn write(&self, batch: Batch) -> Result<(), StoreError>;

    /// Fails if a restart would not find what has been written, as when a directory was removed
    /// from under the store. The driver asks once a second, if the store [blocks](Self::blocks).
    fn check(&self) -> Result<(), StoreError> {
        Ok(())
    }

    /// Starts a new file. Files hold snapshots of the state machine and may exceed memory.
    fn create_file(&self, id: u64) -> Result<Box<dyn NewFile>, StoreError>;

    /// Reads a finished file. The reader goes on working if the file is removed.
    fn open_file(&self, id: u64) -> Result<Box<dyn Read + Send>, StoreError>;

    /// Removes a file, finished or not, if it exists.
    fn remove_file(&self, id: u64) -> Result<(), StoreError>;

    /// Every file that takes up room, finished or not.
    fn files(&self) -> Result<Vec<u64>, StoreError>;

    /// Whether logs and records wait for a device. If not, the driver uses them from its Raft
    /// thread, with no writer thread and no cache.
    fn blocks(&self) -> bool {
        true
    }
}

/// A file being written.
pub trait NewFile: io::Write + Send {
    /// Returns once the file is durable and can be opened.
    fn finish(self: Box<Self>) -> Result<(), StoreError>;
}

/// Changes that reach the disk together.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Batch {
    /// The changes, in order.
    pub ops: Vec<Op>,
    /// The batch holds a promise, such as a vote or an epoch. Even after a power cut, damage to
    /// it must not be taken for an unfinished write and rolled back.
    pub critical: bool,
}

impl Batch {
    /// A batch that is not critical.
    pub fn new(ops: Vec<Op>) -> Self {
        Self { ops, critical: false }
    }
}

/// One change. No change leaves a hole in a log.
///
/// A store must handle them all, so this list is closed.
#[derive(Clone, Debug)]
pub enum Op {
    /// Adds entries at the end of a log.
    Append {
        /// The log to extend.
        log: u64,
        /// Consecutive entries that follow its last, if it has any.
        entries: Vec<Entry>,
    },
    /// Removes whichever entries a log holds within a range.
    Remove {
        /// The log to shorten.
        log: u64,
        /// Indexes that take in its first entry, its last, or none.
        range: Range<u64>,
    },
    /// Copies entries to an empty log.
    Copy {
        /// The log that has them.
        from: u64,
        /// The log that gets them.
        to: u64,
        /// Their indexes.
        range: Range<u64>,
    },
    /// Sets or deletes a record.
    Set {
        /// Its name, which is never empty.
        name: Cow<'static, str>,
        /// Its new value, or `None` to delete it.
        value: Option<Bytes>,
    },
}

/// Why a store cannot be opened, read or written. A running member stops on any of these.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StoreError {
    /// Another process, or another store in this one, has the directory open.
    #[error("{} is in use by another process; stop it, or use another directory", .0.display())]
    Locked(PathBuf),
    /// The device refused a read, a write or a sync.
    #[error("{}", explain(.0))]
    Io(#[source] io::Error),
    /// Data is damaged or missing.
    #[error(
        "the stored data is corrupt: {0}; remove this member from the cluster and add a new one \
         with a new id and an empty directory"
    )]
    Corrupt(String),
    /// The store's files are no longer where a restart would look for them.
    #[error(
        "{} was removed, replaced or unmounted; if its disk is not mounted or it was moved, put that \
         right and start the member again; if the data is gone, remove this member from the cluster \
         and add a new one with a new id",
        .0.display()
    )]
    Displaced(PathBuf),
    /// The data was written by a later release.
    #[error("the data has format {found} and this binary reads up to {supported}; run a newer one")]
    NewerFormat {
        /// The format of the data.
        found: u32,
        /// The newest that this binary reads.
        supported: u32,
    },
}

fn explain(error: &io::Error) -> String {
    match error.kind() {
        io::ErrorKind::PermissionDenied => format!(
            "access was denied: {error}; mount the disk if it is not mounted, and run the member \
             as the owner of its directory"
        ),
        _ => format!(
            "the disk failed: {error}; nothing unsynced was acknowledged, so free space or repair \
             the disk, then start the member again"
        ),
    }
}

impl From<io::Error> for StoreError {
    /// Recovers a `StoreError` that travelled through a reader or a writer.
    fn from(error: io::Error) -> Self {
        error.downcast().unwrap_or_else(Self::Io)
    }
}

impl StoreError {
    pub(crate) fn check_format(found: u32, supported: u32) -> Result<(), Self> {
        if found > supported {
            return Err(Self::NewerFormat { found, supported });
        }
        Ok(())
    }
}

/// An answer to [`Store::entries`] in the making.
struct Page {
    entries: Vec<Entry>,
    room: u64,
}

impl Page {
    fn new(max_bytes: u64) -> Self {
        Self { entries: Vec::new(), room: max_bytes }
    }

    fn has_room(&self) -> bool {
        self.room > 0 || self.entries.is_empty()
    }

    fn push(&mut self, entry: Entry) {
        self.room = self.room.saturating_sub(payload(&entry));
        self.entries.push(entry);
    }

    fn fill<'a>(&mut self, mut entries: impl Iterator<Item = &'a Entry>) {
        while self.has_room()
            && let Some(entry) = entries.next()
        {
            self.push(entry.clone());
        }
    }
}
