//! A member's disk, as raft-rs sees it. No write to it is atomic with any other.
//!
//! `layer` and `quarantines` hold what raft-ext adds.

mod files;
mod layer;
mod log;
mod machine;
mod quarantines;

use std::cell::Cell;
use std::time::{Duration, Instant};

use raft_ext::raft::eraftpb::{ConfState, Entry, HardState, Snapshot};
use raft_ext::raft::{self, GetEntriesContext, RaftState, Storage, StorageError};
use raft_ext::{Bytes, Checkpoint, Quarantine};

pub use files::{Files, decode, encode};
pub use machine::name_in;

use crate::Result;
use log::Log;
use machine::Machine;

/// How many applied entries stay in the log for a peer that is a little behind.
pub const KEPT_ENTRIES: u64 = 16;
/// A peer that is sent a snapshot needs the entries after it, so the log is left alone for a time.
const CATCH_UP: Duration = Duration::from_secs(10);

pub struct Store {
    pub files: Files,
    pub log: Log,
    pub machine: Machine,
    hard_state: HardState,
    /// The old release's members, which never change.
    conf_state: ConfState,
    snapshot_asked: Cell<Option<Instant>>,
    // What raft-ext adds.
    local_record: Option<Bytes>,
    quarantines: Vec<Quarantine>,
    /// A snapshot that was made for a peer, until the node takes it. It is never stored.
    offer: Cell<Option<Snapshot>>,
}

impl Store {
    pub fn open(files: Files, voters: Vec<u64>) -> Result<Self> {
        let mut store = Self {
            log: Log::open(files.inside("log")?)?,
            machine: Machine::open(&files.path.join("machine.redb"))?,
            hard_state: decode(&files.get("hard-state")?.unwrap_or_default())?,
            conf_state: ConfState { voters, ..Default::default() },
            snapshot_asked: Cell::new(None),
            local_record: files.get("local-record")?.map(Bytes::from),
            quarantines: quarantines::list(&files)?,
            offer: Cell::new(None),
            files,
        };
        if let Some(received) = store.files.get("snapshot")? {
            store.finish_installing(&decode(&received)?)?;
        }
        Ok(store)
    }

    pub fn set_hard_state(&mut self, hard_state: HardState) -> Result {
        self.hard_state = hard_state;
        self.files.put("hard-state", &encode(&self.hard_state)?)
    }

    /// The snapshot is kept until the log and the machine agree with it, so a start can finish the job.
    pub fn install(&mut self, snapshot: &Snapshot) -> Result {
        self.files.put("snapshot", &encode(snapshot)?)?;
        self.finish_installing(snapshot)
    }

    fn finish_installing(&mut self, snapshot: &Snapshot) -> Result {
        let (index, term) = (snapshot.get_metadata().index, snapshot.get_metadata().term);
        // One in the old release's format has no checkpoint.
        let (checkpoint, state) = Checkpoint::from_snapshot(snapshot).ok().unzip();
        self.clear_log()?;
        self.log.start_after(index, term, checkpoint)?;
        self.machine.restore(index, state.as_deref().unwrap_or(&snapshot.data))?;
        self.files.remove("snapshot")
    }

    fn clear_log(&mut self) -> Result {
        self.files.discard("log")?;
        self.log = Log::open(self.files.inside("log")?)?;
        self.offer.take();
        Ok(())
    }

    pub fn is_due_for_truncation(&self) -> bool {
        self.machine.applied >= self.log.start.0 + 2 * KEPT_ENTRIES
            && self.snapshot_asked.get().is_none_or(|asked| asked.elapsed() > CATCH_UP)
    }

    /// The machine is durable, so it needs no snapshot to stand for what is dropped.
    pub fn truncate(&mut self, checkpoint: Option<Checkpoint>) -> Result {
        let index = self.machine.applied - KEPT_ENTRIES;
        self.log.start_after(index, self.term(index)?, checkpoint)
    }

    fn snapshot_in_old_format(&self) -> Result<Snapshot> {
        let mut snapshot = Snapshot { data: self.machine.dump()?.into(), ..Default::default() };
        let metadata = snapshot.mut_metadata();
        (metadata.index, metadata.term) = (self.machine.applied, self.term(self.machine.applied)?);
        metadata.set_conf_state(self.conf_state.clone());
        Ok(snapshot)
    }
}

impl Storage for Store {
    fn initial_state(&self) -> raft::Result<RaftState> {
        Ok(RaftState::new(self.hard_state.clone(), self.conf_state.clone()))
    }

    fn entries(
        &self,
        low: u64,
        high: u64,
        max_size: impl Into<Option<u64>>,
        _: GetEntriesContext,
    ) -> raft::Result<Vec<Entry>> {
        if low <= self.log.start.0 {
            return Err(StorageError::Compacted.into());
        }
        let mut entries =
            self.log.entries[self.log.position(low)..self.log.position(high)].to_vec();
        raft::util::limit_size(&mut entries, max_size.into());
        Ok(entries)
    }

    fn term(&self, index: u64) -> raft::Result<u64> {
        match self.log.entries.get(self.log.position(index)) {
            _ if index < self.log.start.0 => Err(StorageError::Compacted.into()),
            _ if index == self.log.start.0 => Ok(self.log.start.1),
            Some(entry) => Ok(entry.term),
            None => Err(StorageError::Unavailable.into()),
        }
    }

    fn first_index(&self) -> raft::Result<u64> {
        Ok(self.log.start.0 + 1)
    }

    fn last_index(&self) -> raft::Result<u64> {
        Ok(self.log.start.0 + self.log.entries.len() as u64)
    }

    /// A member stores its first local record when it stops being bare.
    fn snapshot(&self, _request_index: u64, _to: u64) -> raft::Result<Snapshot> {
        self.snapshot_asked.set(Some(Instant::now()));
        match self.local_record {
            None => self.snapshot_in_old_format().map_err(|why| StorageError::Other(why).into()),
            Some(_) => self.offer.take().ok_or(StorageError::SnapshotTemporarilyUnavailable.into()),
        }
    }
}
