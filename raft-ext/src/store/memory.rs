use std::collections::{BTreeMap, VecDeque};
use std::io::{self, Cursor, Read};
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bytes::Bytes;
use raft::eraftpb::Entry;

use super::{Batch, NewFile, Op, Page, Store, StoreError};

/// A store that lasts as long as the process, for tests and benchmarks.
///
/// Clones share their contents, so a member can be stopped and started again on a clone.
#[derive(Clone, Debug, Default)]
pub struct MemoryStore(Arc<Mutex<Contents>>);

#[derive(Debug, Default)]
struct Contents {
    records: BTreeMap<String, Bytes>,
    logs: BTreeMap<u64, VecDeque<Entry>>,
    files: BTreeMap<u64, Bytes>,
}

impl MemoryStore {
    /// An empty store.
    pub fn new() -> Self {
        Self::default()
    }

    fn lock(&self) -> MutexGuard<'_, Contents> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Where the entries with these indexes are.
fn positions(log: &VecDeque<Entry>, indexes: Range<u64>) -> Range<usize> {
    let first = log.front().map_or(0, |entry| entry.index);
    let position = |index: u64| index.saturating_sub(first).min(log.len() as u64) as usize;
    position(indexes.start)..position(indexes.end.max(indexes.start))
}

impl Contents {
    fn entries(&self, log: u64, range: Range<u64>, max_bytes: u64) -> Vec<Entry> {
        let Some(log) = self.logs.get(&log) else { return Vec::new() };
        let (wanted, mut page) = (positions(log, range), Page::new(max_bytes));
        if max_bytes == u64::MAX {
            return log.range(wanted).cloned().collect();
        }
        page.fill(log.range(wanted));
        page.entries
    }

    fn apply(&mut self, op: Op) {
        match op {
            Op::Append { log, entries } => self.logs.entry(log).or_default().extend(entries),
            Op::Remove { log, range } => {
                let log = self.logs.entry(log).or_default();
                log.drain(positions(log, range));
            }
            Op::Copy { from, to, range } => {
                let copies = self.entries(from, range, u64::MAX);
                self.logs.insert(to, copies.into());
            }
            Op::Set { name, value } => match (self.records.get_mut(&*name), value) {
                (Some(old), Some(new)) => *old = new,
                (None, Some(new)) => drop(self.records.insert(name.into_owned(), new)),
                (_, None) => drop(self.records.remove(&*name)),
            },
        }
    }
}

impl Store for MemoryStore {
    fn records(&self) -> Result<BTreeMap<String, Bytes>, StoreError> {
        Ok(self.lock().records.clone())
    }

    fn entries(
        &self,
        log: u64,
        range: Range<u64>,
        max_bytes: u64,
    ) -> Result<Vec<Entry>, StoreError> {
        Ok(self.lock().entries(log, range, max_bytes))
    }

    fn write(&self, batch: Batch) -> Result<(), StoreError> {
        let mut contents = self.lock();
        batch.ops.into_iter().for_each(|op| contents.apply(op));
        Ok(())
    }

    fn create_file(&self, id: u64) -> Result<Box<dyn NewFile>, StoreError> {
        Ok(Box::new(MemoryFile { store: self.clone(), id, bytes: Vec::new() }))
    }

    fn open_file(&self, id: u64) -> Result<Box<dyn Read + Send>, StoreError> {
        match self.lock().files.get(&id) {
            Some(bytes) => Ok(Box::new(Cursor::new(bytes.clone()))),
            None => Err(StoreError::Corrupt(format!("file {id} is missing"))),
        }
    }

    fn remove_file(&self, id: u64) -> Result<(), StoreError> {
        let removed = self.lock().files.remove(&id);
        // Freed only now that the lock is released: it may be large.
        drop(removed);
        Ok(())
    }

    fn files(&self) -> Result<Vec<u64>, StoreError> {
        Ok(self.lock().files.keys().copied().collect())
    }

    fn blocks(&self) -> bool {
        false
    }
}

struct MemoryFile {
    store: MemoryStore,
    id: u64,
    bytes: Vec<u8>,
}

impl io::Write for MemoryFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.bytes.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl NewFile for MemoryFile {
    fn finish(self: Box<Self>) -> Result<(), StoreError> {
        self.store.lock().files.insert(self.id, self.bytes.into());
        Ok(())
    }
}
