//! A `Ready` loop that treats a state machine as the driver does, on one thread.

use std::sync::Arc;

use bytes::Bytes;
use raft::eraftpb::Entry;
use raft_ext_core::conformance::{Contents, DiskFaults, Embedder, MemoryStorage, Outside};

use super::watched::{Fallible, Files, Hooks, View, Watched};
use crate::driver::StateMachine;
use crate::{Checkpoint, Config, Node, Refusal, ReleaseLine};

/// Turns between taking a view and writing it, so that commands are applied meanwhile.
const TURNS_PER_SNAPSHOT: u32 = 8;

pub struct Disk<'a, M, D> {
    hooks: &'a Hooks<'a, M, D>,
    /// Every write to it is durable at once.
    log: MemoryStorage,
    files: Files<D>,
    first_line: Option<ReleaseLine>,
}

impl<'a, M, D> Disk<'a, M, D> {
    pub fn new(hooks: &'a Hooks<'a, M, D>, files: Files<D>) -> Self {
        Self { hooks, log: MemoryStorage::default(), files, first_line: None }
    }
}

struct Taking {
    checkpoint: Checkpoint,
    view: View,
    turns_left: u32,
}

pub struct Member<'a, M, D> {
    node: Node<MemoryStorage>,
    taking: Option<Taking>,
    machine: Watched<'a, M, D>,
    /// The line that the cluster was founded on, and that of this binary.
    lines: [ReleaseLine; 2],
}

impl<M: StateMachine, D> Member<'_, M, D> {
    fn handle_ready(&mut self, outside: &mut Outside) -> Fallible {
        let mut ready = self.node.ready();
        outside.send(ready.take_messages());
        outside.report(ready.take_events());
        let write = ready.take_write();
        let has_snapshot = write.snapshot.is_some();
        if write.rewind.as_ref().is_some_and(|rewind| rewind.keep.is_none()) {
            self.taking = None;
            self.machine.reset()?;
        }
        outside.may_crash()?;
        self.node.mut_store().write(write)?;
        outside.send(ready.take_persisted_messages());
        if has_snapshot && let Some((checkpoint, state)) = self.node.store().saved() {
            self.restore(&checkpoint, state, outside)?;
        }
        self.apply(ready.take_committed_entries(), outside)?;

        let mut light = self.node.advance_append(ready);
        outside.send(light.take_messages());
        self.apply(light.take_committed_entries(), outside)?;
        self.node.advance_apply();
        Ok(())
    }

    fn apply(&mut self, entries: Vec<Entry>, outside: &mut Outside) -> Fallible {
        let Some(last) = entries.last().map(|entry| entry.index) else { return Ok(()) };
        for entry in entries {
            let changed_members = self.node.members_changed_at(entry.index).map(Arc::as_ref);
            let emergency = self.node.emergency_at(entry.index);
            self.machine.apply(entry, emergency, changed_members)?;
        }
        outside.may_crash()?;
        self.machine.end_batch(self.node.position(last))
    }

    fn restore(
        &mut self,
        checkpoint: &Checkpoint,
        state: Bytes,
        outside: &mut Outside,
    ) -> Fallible {
        self.taking = None;
        self.machine.restore(checkpoint, state)?;
        outside.may_crash()?;
        self.machine.end_restore(self.node.position(checkpoint.index()))
    }

    fn continue_snapshot(&mut self, outside: &mut Outside) -> Fallible {
        self.taking.iter_mut().for_each(|taking| taking.turns_left -= 1);
        let Some(taking) = self.taking.take_if(|taking| taking.turns_left == 0) else {
            return Ok(());
        };
        let state = taking.view.write(self.machine.faults())?;
        outside.may_crash()?;
        self.node.mut_store().snapshot = Some(taking.checkpoint.to_snapshot(&state));
        self.node.mut_store().compact(taking.checkpoint.index());
        Ok(())
    }
}

impl<'a, M: StateMachine, D> Embedder for Member<'a, M, D> {
    type Disk = Disk<'a, M, D>;
    type Storage = MemoryStorage;

    fn start(mut config: Config, disk: &mut Self::Disk) -> Fallible<Self> {
        let mut machine = Watched::open(disk.hooks, &mut disk.files, &config.binary)?;
        let line = config.binary.line();
        let lines = [*disk.first_line.get_or_insert(line), line];
        config.position = machine.position()?;
        let kept = config.position.map_or(0, |position| position.index());
        let newer = disk.log.saved().filter(|(checkpoint, _)| checkpoint.index() > kept);
        config.raft.applied = newer.as_ref().map_or(kept, |(checkpoint, _)| checkpoint.index());
        config.applied_is_exact = true;
        let logger = slog::Logger::root(slog::Discard, slog::o!());
        let node = Node::new(&config, disk.log.clone(), &logger)?;
        let mut member = Self { node, taking: None, machine, lines };
        match (newer, config.position) {
            (Some((checkpoint, state)), _) => {
                member.restore(&checkpoint, state, &mut Outside::default())?
            }
            (None, Some(position)) => member.machine.resume(position)?,
            (None, None) => member.machine.reset()?,
        }
        Ok(member)
    }

    fn node(&mut self) -> &mut Node<MemoryStorage> {
        &mut self.node
    }

    fn work(&mut self, outside: &mut Outside) -> Fallible {
        if self.node.has_ready() {
            self.handle_ready(outside)?;
        }
        self.continue_snapshot(outside)?;
        let applied = self.machine.applied();
        if self.node.snapshot_wanted().is_some_and(|wanted| wanted.index <= applied) {
            self.compact(outside)?;
        }
        Ok(())
    }

    fn compact(&mut self, _: &mut Outside) -> Fallible {
        let checkpoint = self.node.checkpoint(self.machine.applied());
        if let Some(checkpoint) = checkpoint.filter(|_| self.taking.is_none()) {
            let view = self.machine.view(checkpoint.line())?;
            self.machine.sync()?;
            self.taking = Some(Taking { checkpoint, view, turns_left: TURNS_PER_SNAPSHOT });
        }
        Ok(())
    }

    fn crash(self, disk: &mut Self::Disk) {
        drop(self.taking);
        disk.log = self.node.store().clone();
        disk.files.record = self.machine.close();
    }

    fn propose(&mut self, write: u64) -> Result<(), Refusal> {
        let ([first, own], context) = (self.lines, write.to_be_bytes().to_vec());
        if own != first && self.node.is_active(own) {
            return self.node.propose_gated(own, context, self.machine.command(write, own));
        }
        self.node.propose(context, self.machine.command(write, first))
    }

    fn contents(&mut self) -> Fallible<Contents> {
        Ok(self.machine.contents())
    }

    fn disk_faults(&self) -> Option<&DiskFaults> {
        Some(self.machine.faults())
    }

    fn can_downgrade(&mut self, line: ReleaseLine) -> bool {
        self.machine.can_downgrade(line)
    }
}
