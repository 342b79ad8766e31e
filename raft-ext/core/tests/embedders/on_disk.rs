//! A member whose log and state machine are separate files, and the ways to get its loop wrong.

use std::cell::Cell;

use raft_ext::conformance::{Contents, Embedder, MachineFiles, Outside};
use raft_ext::raft::eraftpb::{Entry, Snapshot};
use raft_ext::{Checkpoint, Config, Envelope, Node, Position, Ready, Refusal, Write};

use crate::member::Result;
use crate::storage::Memory;

thread_local! {
    /// Crashes that left the log emptied and the machine not, or the other way round.
    pub static HALF_STARTED_OVER: Cell<u64> = const { Cell::new(0) };
}

/// How a loop departs from the usual one. Not every departure is a fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Quirk {
    None,
    /// It syncs in a later turn, and tells the node then.
    SyncsLater,
    /// It empties the machine before it stores the order to.
    ResetsFirst,
    /// It empties the machine in memory, and the file only with the next entry.
    ResetsLazily,
    NeverResets,
    /// It carries out a rewind only if that keeps some of the log.
    IgnoresStartOver,
    /// It stores `entries()` and `hs()`, as for a `RawNode`.
    NeverTakesWrite,
    /// The same, and `local_record()`.
    StoresAllButTheRareParts,
    /// It leaves `raft.applied` at 0, and skips the entries that its machine has.
    TellsNothing,
    /// The same, and yet it sets `applied_is_exact`.
    ClaimsToBeEmpty,
    /// It leaves `raft.applied` at 0, and skips nothing.
    AppliesAgain,
    SavesBareIndex,
    SendsBeforeSync,
    SkipsLightEntries,
    NeverSnapshotsOnRequest,
}

#[derive(Clone, Default)]
struct Machine {
    writes: Vec<u64>,
    applied: u64,
    position: Option<Position>,
}

impl Machine {
    fn of(snapshot: &Snapshot) -> Result<Self> {
        let (checkpoint, state) = Checkpoint::from_snapshot(snapshot)?;
        let writes = state.as_chunks().0.iter().copied().map(u64::from_be_bytes).collect();
        Ok(Self { writes, applied: checkpoint.index(), position: None })
    }
}

/// What has been synced.
#[derive(Clone)]
pub struct Disk {
    quirk: Quirk,
    log: Memory,
    machine: Machine,
    copy: Machine,
}

impl Disk {
    pub fn new(quirk: Quirk) -> Self {
        Self {
            quirk,
            log: Memory::default(),
            machine: Machine::default(),
            copy: Machine::default(),
        }
    }
}

/// A write that is stored, and what waits for it to be synced.
#[derive(Default)]
struct Unsynced {
    number: u64,
    must_sync: bool,
    starts_over: bool,
    snapshot: Option<Snapshot>,
    committed: Vec<Entry>,
    messages: Vec<Envelope>,
}

pub struct OnDisk {
    node: Node<Memory>,
    machine: Machine,
    disk: Disk,
    in_background: Vec<Unsynced>,
    /// Whether only one of the log and the machine has been emptied on disk.
    is_half_emptied: bool,
}

impl OnDisk {
    fn has(&self, quirk: Quirk) -> bool {
        self.disk.quirk == quirk
    }

    fn take_write(&self, ready: &mut Ready) -> Write {
        let mut write = Write::default();
        if self.has(Quirk::NeverTakesWrite) || self.has(Quirk::StoresAllButTheRareParts) {
            write.entries = ready.entries().to_vec();
            write.hard_state = ready.hs().cloned();
            write.local_record =
                ready.local_record().filter(|_| !self.has(Quirk::NeverTakesWrite)).cloned();
            write.must_sync = true;
        } else {
            write = ready.take_write();
            write.rewind.take_if(|r| r.keep.is_none() && self.has(Quirk::IgnoresStartOver));
        }
        write
    }

    fn store(&mut self, ready: &mut Ready, outside: &mut Outside) -> Result<Unsynced> {
        outside.send(ready.take_messages());
        outside.report(ready.take_events());
        if self.has(Quirk::SendsBeforeSync) {
            outside.send(ready.take_persisted_messages());
        }
        let write = self.take_write(ready);
        let starts_over = write.rewind.as_ref().is_some_and(|rewind| rewind.keep.is_none());
        if starts_over && self.has(Quirk::ResetsFirst) {
            self.reset(outside)?;
        }
        let unsynced = Unsynced {
            number: ready.number(),
            must_sync: write.must_sync,
            starts_over,
            snapshot: write.snapshot.clone(),
            committed: ready.take_committed_entries(),
            messages: ready.take_persisted_messages().collect(),
        };
        self.node.mut_store().write(write);
        Ok(unsynced)
    }

    /// Syncs the log, and does all that had to wait for that.
    fn finish(&mut self, write: Unsynced, outside: &mut Outside) -> Result {
        if write.must_sync {
            self.sync_log(outside)?;
            self.is_half_emptied ^= write.starts_over;
        }
        if write.starts_over && !self.has(Quirk::ResetsFirst) && !self.has(Quirk::NeverResets) {
            self.reset(outside)?;
        }
        if let Some(snapshot) = &write.snapshot {
            self.machine = Machine::of(snapshot)?;
            self.sync_machine(outside)?;
        }
        outside.send(write.messages);
        self.apply(write.committed, outside)
    }

    fn sync_log(&mut self, outside: &mut Outside) -> Result {
        outside.may_crash()?;
        self.disk.log = self.node.store().clone();
        Ok(())
    }

    fn sync_machine(&mut self, outside: &mut Outside) -> Result {
        outside.may_crash()?;
        self.machine.position = self.node.position(self.machine.applied);
        self.disk.machine = self.machine.clone();
        Ok(())
    }

    fn reset(&mut self, outside: &mut Outside) -> Result {
        self.machine = Machine::default();
        if !self.has(Quirk::ResetsLazily) {
            self.sync_machine(outside)?;
            self.is_half_emptied ^= true;
        }
        Ok(())
    }

    fn apply(&mut self, mut entries: Vec<Entry>, outside: &mut Outside) -> Result {
        if self.has(Quirk::TellsNothing) || self.has(Quirk::ClaimsToBeEmpty) {
            entries.retain(|entry| entry.index > self.machine.applied);
        }
        let Some(last) = entries.last() else { return Ok(()) };
        self.machine.applied = last.index;
        let commands = entries.iter().filter_map(|entry| entry.data[..].try_into().ok());
        self.machine.writes.extend(commands.map(u64::from_be_bytes));
        self.sync_machine(outside)
    }

    fn handle_ready(&mut self, outside: &mut Outside) -> Result {
        let mut ready = self.node.ready();
        let write = self.store(&mut ready, outside)?;
        if self.has(Quirk::SyncsLater) {
            self.in_background.push(write);
            self.node.advance_append_async(ready);
            return Ok(());
        }
        self.finish(write, outside)?;
        let mut light = self.node.advance_append(ready);
        outside.send(light.take_messages());
        if !self.has(Quirk::SkipsLightEntries) {
            self.apply(light.take_committed_entries(), outside)?;
        }
        self.node.advance_apply();
        Ok(())
    }

    fn finish_background(&mut self, outside: &mut Outside) -> Result {
        for write in std::mem::take(&mut self.in_background) {
            let number = write.number;
            self.finish(write, outside)?;
            self.node.on_persist_ready(number);
        }
        self.node.advance_apply();
        Ok(())
    }
}

impl Embedder for OnDisk {
    type Disk = Disk;
    type Storage = Memory;

    fn start(mut config: Config, disk: &mut Disk) -> Result<Self> {
        let mut machine = disk.machine.clone();
        if let Some(snapshot) = &disk.log.snapshot
            && snapshot.get_metadata().index > machine.applied
        {
            machine = Machine::of(snapshot)?;
        }
        match disk.quirk {
            Quirk::TellsNothing | Quirk::AppliesAgain => {}
            Quirk::ClaimsToBeEmpty => config.applied_is_exact = true,
            quirk => {
                config.raft.applied = machine.applied;
                config.applied_is_exact = true;
                config.position = machine.position.filter(|_| quirk != Quirk::SavesBareIndex);
            }
        }
        let logger = slog::Logger::root(slog::Discard, slog::o!());
        let node = Node::new(&config, disk.log.clone(), &logger)?;
        Ok(Self {
            node,
            machine,
            disk: disk.clone(),
            in_background: Vec::new(),
            is_half_emptied: false,
        })
    }

    fn node(&mut self) -> &mut Node<Memory> {
        &mut self.node
    }

    fn work(&mut self, outside: &mut Outside) -> Result {
        if self.node.has_ready() && self.in_background.len() < 2 {
            return self.handle_ready(outside);
        }
        self.finish_background(outside)?;
        let is_wanted =
            self.node.snapshot_wanted().is_some_and(|w| w.index <= self.machine.applied);
        if is_wanted && !self.has(Quirk::NeverSnapshotsOnRequest) {
            self.compact(outside)?;
        }
        Ok(())
    }

    fn compact(&mut self, outside: &mut Outside) -> Result {
        self.finish_background(outside)?;
        let Some(checkpoint) = self.node.checkpoint(self.machine.applied) else { return Ok(()) };
        let state =
            Vec::from_iter(self.machine.writes.iter().flat_map(|write| write.to_be_bytes()));
        self.node.mut_store().save_snapshot(checkpoint.to_snapshot(&state), checkpoint.index());
        self.sync_log(outside)
    }

    fn crash(self, disk: &mut Disk) {
        HALF_STARTED_OVER.set(HALF_STARTED_OVER.get() + u64::from(self.is_half_emptied));
        *disk = self.disk;
    }

    fn propose(&mut self, write: u64) -> std::result::Result<(), Refusal> {
        self.node.propose("", write.to_be_bytes().to_vec())
    }

    fn contents(&mut self) -> Result<Contents> {
        Ok(Contents::new(self.machine.applied, self.machine.writes.iter().copied()))
    }

    fn machine_files(disk: &mut Disk, action: MachineFiles) -> Result<bool> {
        // Without a position, a member has no defence against these.
        if matches!(disk.quirk, Quirk::TellsNothing | Quirk::ClaimsToBeEmpty) {
            return Ok(false);
        }
        match action {
            MachineFiles::Copy => disk.copy = disk.machine.clone(),
            MachineFiles::PutBack => disk.machine = disk.copy.clone(),
            MachineFiles::Remove => disk.machine = Machine::default(),
        }
        Ok(true)
    }
}
