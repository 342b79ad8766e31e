//! A simulated disk with a file system on it, for the store that ships.
//!
//! It loses what was not synced, tears the blocks that were being written, fills up, and fails a sync
//! as Linux does: the blocks are marked clean, stay readable for a process that starts later, and are
//! gone once the power is cut.

mod file;
#[cfg(test)]
mod tests;
mod volume;

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use raft_ext::store::{RedbStore, StoreError};

use self::file::File;
use crate::{Dice, Incident};

const ROOT: &str = "/data";
/// The store's count of its batches. It holds no data, and is meant to lag.
const WITNESS: &str = "/data/batches";

/// One member's disk. It outlives the member's processes.
pub(crate) struct Drive(Arc<Mutex<State>>);

/// Names that change together, each with the file that it then leads to.
type Renaming = Vec<(PathBuf, Option<usize>)>;

struct State {
    dice: Dice,
    /// By inode.
    files: Vec<File>,
    names: BTreeMap<PathBuf, usize>,
    durable_names: BTreeMap<PathBuf, usize>,
    unsynced_names: Vec<Renaming>,
    /// Counts the processes. One that has ended gets no answer to any call.
    process: u64,
    /// How many more writes and syncs the process makes before it halts.
    calls_left: Option<u64>,
    has_halted: bool,
    /// Whether each of the next syncs fails, of those that have blocks to write.
    sync_fails: VecDeque<bool>,
    /// In blocks.
    capacity: Option<usize>,
    /// Whether a call of this process has failed.
    has_failed: bool,
    incidents: Vec<Incident>,
}

fn lock(state: &Mutex<State>) -> MutexGuard<'_, State> {
    state.lock().unwrap_or_else(PoisonError::into_inner)
}

fn rename(names: &mut BTreeMap<PathBuf, usize>, renaming: &Renaming) {
    for (path, inode) in renaming {
        match inode {
            Some(inode) => names.insert(path.clone(), *inode),
            None => names.remove(path),
        };
    }
}

impl Drive {
    pub fn new(seed: u64) -> Self {
        Self::holding(seed, Vec::new(), BTreeMap::new())
    }

    fn holding(seed: u64, files: Vec<File>, names: BTreeMap<PathBuf, usize>) -> Self {
        Self(Arc::new(Mutex::new(State {
            dice: Dice::new(seed),
            files,
            durable_names: names.clone(),
            names,
            unsynced_names: Vec::new(),
            process: 0,
            calls_left: None,
            has_halted: false,
            sync_fails: VecDeque::new(),
            capacity: None,
            has_failed: false,
            incidents: Vec::new(),
        })))
    }

    /// Opens the store, for the process that runs now.
    pub fn open_store(&self) -> Result<RedbStore, StoreError> {
        let mut state = lock(&self.0);
        let has_forgotten = state.named().any(|(_, file)| file.has_forgotten_blocks());
        state.incidents.extend(has_forgotten.then_some(Incident::OpenedOnForgotten));
        let (process, salt) = (state.process, state.dice.within(0..=u64::MAX));
        drop(state);
        let volume = volume::Access { state: self.0.clone(), process };
        RedbStore::open_on(Arc::new(volume), ROOT.into(), salt)
    }

    /// Ends the process, which writes nothing more. The page cache stays.
    pub fn end_process(&self) {
        let mut state = lock(&self.0);
        state.process += 1;
        (state.has_halted, state.has_failed) = (false, false);
    }

    /// Ends the process and the page cache. Anything may have become of what was not synced.
    pub fn cut_power(&self) {
        self.end_process();
        let state = &mut *lock(&self.0);
        for renaming in std::mem::take(&mut state.unsynced_names) {
            if state.dice.chance(50) {
                rename(&mut state.durable_names, &renaming);
            }
        }
        state.names = state.durable_names.clone();
        for &inode in state.names.values() {
            let file = &mut state.files[inode];
            state.incidents.extend(file.botch_sync(&mut state.dice).then_some(Incident::BlockTorn));
            *file = file.without_cache();
        }
    }

    /// Makes the process halt in the middle of its work, after this many more writes and syncs.
    pub fn halt_after(&self, calls: u64) {
        lock(&self.0).calls_left = Some(calls);
    }

    pub fn has_halted(&self) -> bool {
        lock(&self.0).has_halted
    }

    pub fn call_off_halt(&self) {
        lock(&self.0).calls_left = None;
    }

    /// Lets `syncs` succeed, and then fails this many.
    pub fn fail_syncs_after(&self, syncs: usize, failures: usize) {
        lock(&self.0).sync_fails = [vec![false; syncs], vec![true; failures]].concat().into();
    }

    /// Leaves room for only this many more blocks.
    pub fn fill(&self, room: usize) {
        let mut state = lock(&self.0);
        state.capacity = Some(state.blocks_in_use() + room);
    }

    pub fn make_room(&self) {
        lock(&self.0).capacity = None;
    }

    /// Calls off every fault to come. What earlier ones did stays.
    pub fn repair(&self) {
        let mut state = lock(&self.0);
        (state.calls_left, state.sync_fails, state.capacity) = (None, VecDeque::new(), None);
    }

    /// Whether the process has had cause to blame the disk.
    pub fn has_failed(&self) -> bool {
        lock(&self.0).has_failed
    }

    pub fn take_incidents(&self) -> Vec<Incident> {
        std::mem::take(&mut lock(&self.0).incidents)
    }

    /// Whether a power cut would take away none of the data that can be read now.
    pub fn is_all_on_medium(&self) -> bool {
        let state = lock(&self.0);
        let is_safe =
            |(path, file): (&Path, &File)| file.is_on_medium() || path.as_os_str() == WITNESS;
        state.names.iter().all(|(path, inode)| state.durable_names.get(path) == Some(inode))
            && state.named().all(is_safe)
    }

    /// A copy that has only what is sure to survive a power cut.
    pub fn what_is_durable(&self) -> Self {
        let state = lock(&self.0);
        let mut names = state.durable_names.clone();
        let is_removal = |renaming: &&Renaming| renaming.iter().all(|(_, inode)| inode.is_none());
        state.unsynced_names.iter().filter(is_removal).for_each(|one| rename(&mut names, one));
        let files = names.values().map(|&inode| state.files[inode].without_cache()).collect();
        Self::holding(0, files, names.into_keys().zip(0..).collect())
    }
}

impl State {
    fn named(&self) -> impl Iterator<Item = (&Path, &File)> {
        self.names.iter().map(|(path, &inode)| (path.as_path(), &self.files[inode]))
    }

    fn blocks_in_use(&self) -> usize {
        self.named().map(|(_, file)| file.blocks_in_use()).sum()
    }

    fn inode(&self, path: &Path) -> io::Result<usize> {
        Ok(*self.names.get(path).ok_or(io::ErrorKind::NotFound)?)
    }

    fn rename(&mut self, renaming: Renaming) {
        rename(&mut self.names, &renaming);
        self.unsynced_names.push(renaming);
    }

    fn sync_names(&mut self, directory: &Path) {
        let is_there = |renaming: &mut Renaming| renaming[0].0.parent() == Some(directory);
        for renaming in self.unsynced_names.extract_if(.., is_there) {
            rename(&mut self.durable_names, &renaming);
        }
    }

    fn write(&mut self, inode: usize, offset: usize, data: &[u8]) -> io::Result<()> {
        let room = self.capacity.map_or(usize::MAX, |all| all.saturating_sub(self.blocks_in_use()));
        if self.files[inode].write(offset, data, room) {
            return Ok(());
        }
        self.fail(Incident::DiskFull, io::ErrorKind::StorageFull)
    }

    fn sync(&mut self, inode: usize) -> io::Result<()> {
        let file = &mut self.files[inode];
        if !file.has_dirty_blocks() || self.sync_fails.pop_front() != Some(true) {
            file.sync();
            return Ok(());
        }
        self.incidents.extend(file.botch_sync(&mut self.dice).then_some(Incident::BlockTorn));
        self.fail(Incident::SyncFailed, io::ErrorKind::Other)
    }

    fn fail(&mut self, incident: Incident, kind: io::ErrorKind) -> io::Result<()> {
        self.incidents.push(incident);
        self.has_failed = true;
        Err(kind.into())
    }
}
