//! A disk that persists late and forgets what was not synced.

use std::collections::VecDeque;
use std::ops::Range;

use bytes::Bytes;
use raft_ext::raft::eraftpb::{ConfState, Entry, HardState, Snapshot};
use raft_ext::raft::{self, GetEntriesContext, RaftState, StorageError};
use raft_ext::{Checkpoint, Quarantine, Rewind, Write, application_entry};

use crate::habits::Answers;
use crate::machine::is_own_form;
use crate::{Command, Machine};

/// Everything on a disk.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Image {
    /// Term, vote and commit index.
    pub hard_state: HardState,
    /// The members, as a store that began on a `RawNode` keeps them.
    pub conf_state: ConfState,
    /// What the node has promised.
    pub local_record: Option<Bytes>,
    /// The newest snapshot.
    pub snapshot: Option<Snapshot>,
    /// The index and term just before the log.
    pub compacted: (u64, u64),
    /// The log.
    pub entries: Vec<Entry>,
    /// What emergencies set aside.
    pub quarantines: Vec<Quarantined>,
    /// The state machine as the last process left it, where state machines are durable. It has a
    /// disk of its own, so no write of the node's touches it.
    pub state: Option<Machine>,
    /// What is really there, if a crash tore the write that entered an epoch. The other fields are
    /// as that write was to leave them, which the next start must bring about.
    pub torn: Option<Box<Image>>,
}

/// What one member set aside on entering an epoch.
#[derive(Clone, Debug, PartialEq)]
pub struct Quarantined {
    /// The node's own account of it.
    pub summary: Quarantine,
    /// The log after the fork.
    pub entries: Vec<Entry>,
    /// The old snapshot, if the member started over.
    pub state: Option<Machine>,
}

impl Quarantined {
    /// The client writes among the entries, each with its index.
    pub fn writes(&self) -> Vec<(u64, Command)> {
        let entries = self.entries.iter().cloned().filter_map(application_entry);
        entries.filter_map(|entry| Some((entry.index, Command::decode(&entry.data)?))).collect()
    }
}

impl Image {
    /// The index of the last entry.
    pub fn last_index(&self) -> u64 {
        self.compacted.0 + self.entries.len() as u64
    }

    /// The last term and index. Of two logs, the one with the greater is the more up to date.
    pub fn position(&self) -> (u64, u64) {
        self.entries.last().map_or((self.compacted.1, self.compacted.0), |e| (e.term, e.index))
    }

    /// Whether the log holds this entry, or has compacted it.
    pub(crate) fn holds(&self, index: u64, term: u64) -> bool {
        index < self.compacted.0 || self.term(index) == Some(term)
    }

    /// The term at `index`, unless it is compacted or past the end.
    pub fn term(&self, index: u64) -> Option<u64> {
        match index.checked_sub(self.compacted.0)? {
            0 => Some(self.compacted.1),
            offset => Some(self.entries.get(offset as usize - 1)?.term),
        }
    }

    /// The index of the newest snapshot, or 0.
    pub fn snapshot_index(&self) -> u64 {
        self.snapshot.as_ref().map_or(0, |s| s.get_metadata().index)
    }

    /// How many entries of the log lie at or before `index`.
    fn through(&self, index: u64) -> usize {
        (index.saturating_sub(self.compacted.0) as usize).min(self.entries.len())
    }

    fn write(&mut self, write: &Write) {
        if let Some(rewind) = &write.rewind {
            self.rewind(rewind);
        }
        if let Some(snapshot) = &write.snapshot {
            let metadata = snapshot.get_metadata();
            self.compacted = (metadata.index, metadata.term);
            self.entries.clear();
            self.snapshot = Some(snapshot.clone());
        }
        if let Some(first) = write.entries.first() {
            let joins = (self.compacted.0 + 1..=self.last_index() + 1).contains(&first.index);
            assert!(joins, "entry {} does not join the log", first.index);
            self.entries.truncate(self.through(first.index - 1));
            self.entries.extend_from_slice(&write.entries);
        }
        if let Some(hard_state) = &write.hard_state {
            self.hard_state = hard_state.clone();
        }
        if let Some(record) = &write.local_record {
            self.local_record = Some(record.clone());
        }
    }

    fn rewind(&mut self, rewind: &Rewind) {
        if let Some(summary) = &rewind.quarantine {
            let taken = self.quarantines.iter().any(|q| q.summary.epoch == summary.epoch);
            assert!(!taken, "a second quarantine for {:?}", summary.epoch);
            let snapshot = self.snapshot.as_ref().filter(|_| rewind.keep.is_none());
            self.quarantines.push(Quarantined {
                summary: summary.clone(),
                entries: self.entries[self.through(summary.fork)..].to_vec(),
                state: snapshot.map(|snapshot| Machine::from_snapshot(snapshot).0),
            });
        }
        match rewind.keep {
            Some(index) => {
                assert!(index >= self.snapshot_index(), "a rewind into the snapshot");
                self.entries.truncate(self.through(index));
            }
            None => {
                self.entries.clear();
                (self.snapshot, self.compacted) = (None, (0, 0));
            }
        }
    }

    /// A store that has never saved a checkpoint can still send its state in its own form.
    pub(crate) fn truncate_behind_state(&mut self) {
        let Some(state) = self.state.as_ref().filter(|s| s.applied > self.snapshot_index()) else {
            return;
        };
        let Some(term) = self.term(state.applied) else { return };
        if self.snapshot.as_ref().is_none_or(is_own_form) {
            self.snapshot = Some(state.to_own_snapshot(term, self.conf_state.clone()));
        }
        self.compact(state.applied);
        self.torn = None;
    }

    /// Takes on another store's local record, and its log from after `start` through `last`. Only
    /// what is new is read: under one local record, an index and a term name a whole log.
    pub(crate) fn follow(
        &mut self,
        local_record: Option<Bytes>,
        start: (u64, u64),
        last: u64,
        read: impl Fn(Range<u64>) -> Vec<Entry>,
    ) {
        if self.local_record == local_record && self.term(start.0) == Some(start.1) {
            self.compact(start.0);
            self.entries.truncate(self.through(last));
        } else {
            (self.local_record, self.compacted, self.entries) = (local_record, start, Vec::new());
        }
        let known = self.entries.pop();
        let unread = self.last_index() + 1..last + 1;
        let news = if unread.is_empty() { Vec::new() } else { read(unread) };
        if known.is_some_and(|known| news.first().is_none_or(|new| new.term != known.term)) {
            self.entries = read(start.0 + 1..last + 1);
        } else {
            self.entries.extend(news);
        }
    }

    fn compact(&mut self, index: u64) {
        if let Some(term) = self.term(index) {
            self.entries.drain(..self.through(index));
            self.compacted = (index, term);
        }
    }
}

/// A write is readable at once, completes later, and is durable once it or a later one is synced.
#[derive(Clone, Debug, Default)]
pub struct Disk {
    readable: Image,
    durable: Image,
    /// Submitted and not yet completed.
    queued: VecDeque<Write>,
    /// Completed without a sync.
    cached: Vec<Write>,
    pub(crate) answers: Answers,
}

impl Disk {
    pub(crate) fn new(image: Image) -> Self {
        Self { readable: image.clone(), durable: image, ..Self::default() }
    }

    pub(crate) fn readable(&self) -> &Image {
        &self.readable
    }

    pub(crate) fn durable(&self) -> &Image {
        &self.durable
    }

    pub(crate) fn submit(&mut self, write: Write) {
        self.readable.write(&write);
        self.queued.push_back(write);
    }

    pub(crate) fn next_needs_sync(&self) -> bool {
        self.queued.front().is_some_and(|write| write.must_sync)
    }

    /// Completes the oldest queued write. True if that synced the disk.
    pub(crate) fn complete(&mut self) -> bool {
        let write = self.queued.pop_front().expect("a queued write");
        let must_sync = write.must_sync;
        if !write.is_empty() {
            self.cached.push(write);
        }
        if must_sync {
            self.sync();
        }
        must_sync
    }

    /// Makes every completed write durable.
    pub(crate) fn sync(&mut self) {
        for write in self.cached.drain(..) {
            self.durable.write(&write);
        }
    }

    /// Makes durable the first steps of the oldest queued write, as a store does that cannot write
    /// atomically. Each entry is a step. `choose` is given their number, and takes fewer.
    pub(crate) fn tear(&mut self, enters_epoch: bool, choose: impl FnOnce(usize) -> usize) -> bool {
        let Some(write) = self.queued.front().cloned() else { return false };
        let steps = write.clone().split().flat_map(|part| {
            (1..=part.entries.len().max(1)).map(move |count| {
                let mut step = part.clone();
                step.entries.truncate(count);
                step
            })
        });
        let steps: Vec<_> = steps.collect();
        if steps.len() < 2 {
            return false;
        }
        self.sync();
        let mut torn = self.durable.clone();
        steps[..choose(steps.len())].iter().for_each(|step| torn.write(step));
        if enters_epoch {
            self.durable.write(&write);
            self.durable.torn = Some(Box::new(torn));
        } else {
            self.durable = torn;
        }
        true
    }

    /// Whether a queued write replaces the log, which a snapshot taken now would overtake.
    pub(crate) fn is_replacing_log(&self) -> bool {
        self.queued.iter().any(|w| w.rewind.is_some() || w.snapshot.is_some())
    }

    /// Durably stores a snapshot taken by this member, and drops the log through `compact`.
    pub(crate) fn save_snapshot(&mut self, snapshot: &Snapshot, compact: u64) {
        self.edit(|image| {
            image.snapshot = Some(snapshot.clone());
            image.compact(compact);
        });
    }

    /// A synced change that does not go through the node.
    pub(crate) fn edit(&mut self, change: impl Fn(&mut Image)) {
        self.sync();
        change(&mut self.readable);
        change(&mut self.durable);
    }
}

impl raft::Storage for Disk {
    fn initial_state(&self) -> raft::Result<RaftState> {
        let image = &self.readable;
        let members = image.snapshot.as_ref().map(|s| s.get_metadata().get_conf_state());
        let members = members.unwrap_or(&image.conf_state).clone();
        Ok(RaftState::new(image.hard_state.clone(), members))
    }

    fn entries(
        &self,
        low: u64,
        high: u64,
        max_size: impl Into<Option<u64>>,
        context: GetEntriesContext,
    ) -> raft::Result<Vec<Entry>> {
        let image = &self.readable;
        if low <= image.compacted.0 {
            return Err(StorageError::Compacted.into());
        }
        assert!(high <= image.last_index() + 1, "a read past the log");
        self.answers.fetch(image.last_index() + 1 - low, context)?;
        let mut entries = image.entries[image.through(low - 1)..image.through(high - 1)].to_vec();
        raft::util::limit_size(&mut entries, max_size.into());
        Ok(entries)
    }

    fn term(&self, index: u64) -> raft::Result<u64> {
        let image = &self.readable;
        let has_checkpoint = image.snapshot.as_ref().is_some_and(|s| !is_own_form(s));
        let is_forgotten = self.answers.habits.forgets_term && has_checkpoint;
        match image.term(index) {
            Some(_) if is_forgotten && index > 0 && index == image.compacted.0 => {
                Err(StorageError::Compacted.into())
            }
            Some(term) => Ok(term),
            None if index < self.readable.compacted.0 => Err(StorageError::Compacted.into()),
            None => Err(StorageError::Unavailable.into()),
        }
    }

    fn first_index(&self) -> raft::Result<u64> {
        Ok(self.readable.compacted.0 + 1)
    }

    fn last_index(&self) -> raft::Result<u64> {
        Ok(self.readable.last_index())
    }

    fn snapshot(&self, _request_index: u64, _to: u64) -> raft::Result<Snapshot> {
        let snapshot = self.answers.snapshot(self.readable.snapshot.as_ref());
        snapshot.ok_or(StorageError::SnapshotTemporarilyUnavailable.into())
    }
}

impl raft_ext::Storage for Disk {
    fn local_record(&self) -> raft::Result<Option<Bytes>> {
        Ok(self.readable.local_record.clone())
    }

    fn checkpoint(&self) -> raft::Result<Option<Checkpoint>> {
        let Some(snapshot) = self.readable.snapshot.as_ref().filter(|s| !is_own_form(s)) else {
            return Ok(None);
        };
        match Checkpoint::from_snapshot(snapshot) {
            Ok((checkpoint, _)) => Ok(Some(checkpoint)),
            Err(error) => Err(StorageError::Other(Box::new(error)).into()),
        }
    }
}
