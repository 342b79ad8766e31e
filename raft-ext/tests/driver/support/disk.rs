use std::collections::BTreeMap;
use std::io::{self, ErrorKind, Read, Write};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use raft_ext::Bytes;
use raft_ext::raft::eraftpb::Entry;
use raft_ext::store::{Batch, MemoryStore, NewFile, RedbStore, Store, StoreError};

use super::Gate;

/// A failure of one write, and of every one after it.
#[derive(Clone, Copy, Debug)]
pub struct Fault {
    /// How many writes succeed first.
    pub after: u32,
    /// Whether the one that fails takes effect all the same.
    pub lands: bool,
}

/// A member's disk, which outlives its runs.
#[derive(Clone, Default)]
pub struct Disk {
    pub memory: MemoryStore,
    /// Used in place of `memory` if set.
    pub directory: Option<PathBuf>,
    pub syncing: Gate,
    pub filling_a_file: Gate,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    fault: Option<Fault>,
    failed: bool,
    batches: u64,
    sync_time: Duration,
}

impl Disk {
    pub fn open(&self) -> Result<impl Store + use<>, StoreError> {
        let store: Box<dyn Store> = match &self.directory {
            Some(directory) => Box::new(RedbStore::open(directory)?),
            None => Box::new(self.memory.clone()),
        };
        Ok(OnDisk(store, self.clone()))
    }

    pub fn fail(&self, fault: Fault) {
        self.state.lock().unwrap().fault = Some(fault);
    }

    pub fn slow_down(&self, sync_time: Duration) {
        self.state.lock().unwrap().sync_time = sync_time;
    }

    pub fn has_failed(&self) -> bool {
        self.state.lock().unwrap().failed
    }

    /// Says whether it had failed.
    pub fn repair(&self) -> bool {
        let mut state = self.state.lock().unwrap();
        state.fault = None;
        std::mem::take(&mut state.failed)
    }

    pub fn batches(&self) -> u64 {
        self.state.lock().unwrap().batches
    }

    fn attempt<T, E: From<io::Error>>(&self, write: impl FnOnce() -> Result<T, E>) -> Result<T, E> {
        let mut state = self.state.lock().unwrap();
        match &mut state.fault {
            None => {}
            Some(fault) if fault.after > 0 => fault.after -= 1,
            Some(fault) => {
                if std::mem::take(&mut fault.lands) {
                    write()?;
                }
                state.failed = true;
                return Err(io::Error::from(ErrorKind::StorageFull).into());
            }
        }
        write()
    }
}

struct OnDisk(Box<dyn Store>, Disk);

impl Store for OnDisk {
    fn records(&self) -> Result<BTreeMap<String, Bytes>, StoreError> {
        self.0.records()
    }

    fn entries(&self, log: u64, range: Range<u64>, max: u64) -> Result<Vec<Entry>, StoreError> {
        self.0.entries(log, range, max)
    }

    fn write(&self, batch: Batch) -> Result<(), StoreError> {
        self.1.syncing.pass();
        let sync_time = self.1.state.lock().unwrap().sync_time;
        std::thread::sleep(sync_time);
        self.1.state.lock().unwrap().batches += 1;
        self.1.attempt(|| self.0.write(batch))
    }

    fn check(&self) -> Result<(), StoreError> {
        self.0.check()
    }

    fn create_file(&self, id: u64) -> Result<Box<dyn NewFile>, StoreError> {
        let file = self.1.attempt(|| self.0.create_file(id))?;
        Ok(Box::new(FileOnDisk(file, self.1.clone())))
    }

    fn open_file(&self, id: u64) -> Result<Box<dyn Read + Send>, StoreError> {
        self.0.open_file(id)
    }

    fn remove_file(&self, id: u64) -> Result<(), StoreError> {
        self.1.attempt(|| self.0.remove_file(id))
    }

    fn files(&self) -> Result<Vec<u64>, StoreError> {
        self.0.files()
    }
}

struct FileOnDisk(Box<dyn NewFile>, Disk);

impl Write for FileOnDisk {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.1.filling_a_file.pass();
        self.1.attempt(|| self.0.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

impl NewFile for FileOnDisk {
    fn finish(self: Box<Self>) -> Result<(), StoreError> {
        let Self(file, disk) = *self;
        disk.attempt(|| file.finish())
    }
}
