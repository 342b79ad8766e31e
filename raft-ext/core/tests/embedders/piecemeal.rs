//! A member that cannot write atomically. It keeps a checkpoint alone behind its machine on disk,
//! and makes a snapshot only when one is wanted.

use std::cell::RefCell;

use raft_ext::conformance::{Contents, Embedder, MachineFiles, Outside};
use raft_ext::raft::eraftpb::{Entry, Snapshot};
use raft_ext::raft::{self, GetEntriesContext, RaftState, StorageError};
use raft_ext::{Binary, Bytes, Checkpoint, Config, Event, Node, Position, Refusal, Write};

use crate::member::Result;
use crate::storage::Memory;

/// The order of its separate writes. Only the first is safe.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Order {
    #[default]
    Split,
    /// That of the fields of `Write`.
    RecordLast,
    HardStateBeforeEntries,
    HardStateBeforeSnapshot,
    LogDroppedBeforeSnapshot,
    LogDroppedBeforeCheckpoint,
    CheckpointBeforeMachine,
}

/// Each change to it is durable at once, but for `offer`.
#[derive(Clone, Default)]
pub struct Files {
    pub order: Order,
    /// Its snapshot is the last that was received, until the machine has a later checkpoint.
    pub log: Memory,
    checkpoint: Option<Checkpoint>,
    offer: RefCell<Option<Snapshot>>,
}

impl Files {
    /// Finishes taking in a snapshot, if a crash has left the log that it replaces.
    fn reopen(&self) -> Self {
        let mut files = Self { offer: RefCell::default(), ..self.clone() };
        if let Some(at) = &files.checkpoint
            && raft::Storage::term(&files.log, at.index()) != Ok(at.term())
        {
            (files.log.log, files.log.compacted) = (Vec::new(), (at.index(), at.term()));
        }
        files
    }

    pub fn write(&mut self, write: Write, outside: &mut Outside) -> Result {
        let mut parts = Vec::from_iter(write.split());
        parts.sort_by_key(|part| match self.order {
            Order::RecordLast => part.local_record.is_some(),
            Order::HardStateBeforeEntries => !part.entries.is_empty(),
            Order::HardStateBeforeSnapshot => part.snapshot.is_some(),
            _ => false,
        });
        parts.into_iter().try_for_each(|part| self.write_part(part, outside))
    }

    fn write_part(&mut self, part: Write, outside: &mut Outside) -> Result {
        outside.may_crash()?;
        if let Some(snapshot) = &part.snapshot {
            let checkpoint = Checkpoint::from_snapshot(snapshot)?.0;
            if self.order == Order::LogDroppedBeforeSnapshot {
                self.log.log.clear();
                self.log.compacted = (checkpoint.index(), checkpoint.term());
                outside.may_crash()?;
            }
            (self.checkpoint, self.log.snapshot) = (Some(checkpoint), Some(snapshot.clone()));
            outside.may_crash()?;
        }
        if let [first, _, ..] = &part.entries[..] {
            let mut beginning = Write::default();
            beginning.entries.push(first.clone());
            self.log.write(beginning);
            outside.may_crash()?;
        }
        if part.rewind.as_ref().is_some_and(|rewind| rewind.keep.is_none()) {
            (self.checkpoint, self.offer) = Default::default();
        }
        self.log.write(part);
        Ok(())
    }

    pub fn keep_checkpoint(&mut self, checkpoint: Checkpoint) {
        (self.checkpoint, self.log.snapshot) = (Some(checkpoint), None);
    }

    pub fn drop_log(&mut self, through: u64) {
        let count = self.log.log.partition_point(|entry| entry.index <= through);
        if let Some(last) = self.log.log.drain(..count).next_back() {
            self.log.compacted = (last.index, last.term);
        }
    }
}

impl raft::Storage for Files {
    fn initial_state(&self) -> raft::Result<RaftState> {
        self.log.initial_state()
    }

    fn entries(
        &self,
        low: u64,
        high: u64,
        max_size: impl Into<Option<u64>>,
        context: GetEntriesContext,
    ) -> raft::Result<Vec<Entry>> {
        self.log.entries(low, high, max_size, context)
    }

    /// Like raft-rs's `MemStorage`, it does not tell the term of the entry before its log.
    fn term(&self, index: u64) -> raft::Result<u64> {
        if index > 0 && index == self.log.compacted.0 {
            return Err(StorageError::Compacted.into());
        }
        self.log.term(index)
    }

    fn first_index(&self) -> raft::Result<u64> {
        self.log.first_index()
    }

    fn last_index(&self) -> raft::Result<u64> {
        self.log.last_index()
    }

    fn snapshot(&self, _: u64, _: u64) -> raft::Result<Snapshot> {
        self.offer.take().ok_or(StorageError::SnapshotTemporarilyUnavailable.into())
    }
}

impl raft_ext::Storage for Files {
    fn local_record(&self) -> raft::Result<Option<Bytes>> {
        Ok(self.log.local_record.clone())
    }

    fn checkpoint(&self) -> raft::Result<Option<Checkpoint>> {
        Ok(self.checkpoint.clone())
    }
}

#[derive(Clone, Default)]
struct Machine {
    /// The commands, end to end.
    state: Vec<u8>,
    applied: u64,
    position: Option<Position>,
}

impl Machine {
    fn of(snapshot: &Snapshot) -> Result<Self> {
        let (checkpoint, state) = Checkpoint::from_snapshot(snapshot)?;
        Ok(Self { state: state.into(), applied: checkpoint.index(), position: None })
    }
}

#[derive(Default)]
pub struct Disk {
    pub files: Files,
    machine: Machine,
    copy: Machine,
}

pub struct Piecemeal {
    node: Node<Files>,
    machine: Machine,
    synced: Machine,
    /// The index that each confirmed read waits for, and its number.
    reads: Vec<(u64, u64)>,
}

impl Piecemeal {
    fn sync_machine(&mut self, outside: &mut Outside) -> Result {
        outside.may_crash()?;
        self.synced = self.machine.clone();
        self.synced.position = self.node.position(self.machine.applied);
        Ok(())
    }

    fn apply(&mut self, entries: Vec<Entry>, outside: &mut Outside) -> Result {
        for entry in entries {
            self.machine.state.extend(entry.data);
            self.machine.applied = entry.index;
            if entry.index.is_multiple_of(8) {
                self.sync_machine(outside)?;
            }
        }
        Ok(())
    }

    fn handle_ready(&mut self, outside: &mut Outside) -> Result {
        let mut ready = self.node.ready();
        outside.send(ready.take_messages());
        let write = ready.take_write();
        let starts_over = write.rewind.as_ref().is_some_and(|rewind| rewind.keep.is_none());
        let restored = write.snapshot.as_ref().map(Machine::of).transpose()?;
        self.node.mut_store().write(write, outside)?;
        if let Some(machine) = restored.or(starts_over.then(Machine::default)) {
            self.machine = machine;
            self.sync_machine(outside)?;
        }
        self.apply(ready.take_committed_entries(), outside)?;
        outside.send(ready.take_persisted_messages());
        for read in ready.take_read_states() {
            self.reads.push((read.index, u64::from_le_bytes(read.request_ctx[..].try_into()?)));
        }
        let events = ready.take_events();
        self.reads.retain(|_| !events.iter().any(|event| matches!(event, Event::Fenced { .. })));
        outside.report(events);

        let mut light = self.node.advance_append(ready);
        outside.send(light.take_messages());
        self.apply(light.take_committed_entries(), outside)?;
        self.node.advance_apply();
        Ok(())
    }
}

impl Embedder for Piecemeal {
    type Disk = Disk;
    type Storage = Files;

    fn start(mut config: Config, disk: &mut Disk) -> Result<Self> {
        let files = disk.files.reopen();
        let received = files.log.snapshot.as_ref().map(Machine::of).transpose()?;
        let newer = received.filter(|received| received.applied > disk.machine.applied);
        let machine = newer.unwrap_or_else(|| disk.machine.clone());
        (config.raft.applied, config.position) = (machine.applied, machine.position);
        config.applied_is_exact = true;
        let node = Node::new(&config, files, &slog::Logger::root(slog::Discard, slog::o!()))?;
        Ok(Self { node, machine, synced: disk.machine.clone(), reads: Vec::new() })
    }

    fn node(&mut self) -> &mut Node<Files> {
        &mut self.node
    }

    fn work(&mut self, outside: &mut Outside) -> Result {
        if self.node.has_ready() {
            self.handle_ready(outside)?;
        }
        while let Some((_, read)) = self.reads.pop_if(|(index, _)| *index <= self.machine.applied) {
            outside.answer(read, self.contents()?);
        }
        let Machine { state, applied, .. } = &self.machine;
        match self.node.snapshot_wanted().filter(|wanted| wanted.index <= *applied) {
            Some(wanted) if wanted.compact => return self.compact(outside),
            Some(_) => {
                let snapshot = self.node.checkpoint(*applied).map(|at| at.to_snapshot(state));
                self.node.store().offer.replace(snapshot);
            }
            None => {}
        }
        Ok(())
    }

    fn compact(&mut self, outside: &mut Outside) -> Result {
        let (index, order) = (self.machine.applied, self.node.store().order);
        let Some(checkpoint) = self.node.checkpoint(index) else { return Ok(()) };
        if order != Order::CheckpointBeforeMachine {
            self.sync_machine(outside)?;
        }
        if order == Order::LogDroppedBeforeCheckpoint {
            self.node.mut_store().drop_log(index);
        }
        outside.may_crash()?;
        self.node.mut_store().keep_checkpoint(checkpoint);
        if order == Order::CheckpointBeforeMachine {
            self.sync_machine(outside)?;
        }
        outside.may_crash()?;
        self.node.mut_store().drop_log(index);
        Ok(())
    }

    fn crash(self, disk: &mut Disk) {
        (disk.files, disk.machine) = (self.node.store().clone(), self.synced);
    }

    fn propose(&mut self, write: u64) -> std::result::Result<(), Refusal> {
        self.node.propose("", write.to_be_bytes().to_vec())
    }

    fn contents(&mut self) -> Result<Contents> {
        let Machine { state, applied, .. } = &self.machine;
        Ok(Contents::new(*applied, state.as_chunks().0.iter().copied().map(u64::from_be_bytes)))
    }

    fn machine_files(disk: &mut Disk, action: MachineFiles) -> Result<bool> {
        match action {
            MachineFiles::Copy => disk.copy = disk.machine.clone(),
            // A checkpoint cannot rebuild the machine, so a copy that is refused is swapped back.
            MachineFiles::PutBack | MachineFiles::Remove => {
                std::mem::swap(&mut disk.machine, &mut disk.copy);
            }
        }
        Ok(true)
    }

    fn start_read(&mut self, read: u64) -> std::result::Result<(), Refusal> {
        self.node.read_index(read.to_le_bytes().to_vec())
    }

    fn binaries() -> Option<[Binary; 2]> {
        Some(["1.0.0", "1.1.0"].map(|version| version.parse().unwrap()))
    }
}
