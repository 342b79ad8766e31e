//! Feeds the state machine, and lends it to another thread to be restored.

use std::io;
use std::sync::Arc;

use raft::eraftpb::Entry;

use super::{RaftThread, Step};
use crate::Checkpoint;
use crate::common::entry_size;
use crate::driver::error::Fault;
use crate::driver::log::Log;
use crate::driver::log::records::StoredSnapshot;
use crate::driver::mailbox::Notice;
use crate::driver::shared::Shared;
use crate::driver::state_file::StateReader;
use crate::driver::{Applied, StateMachine, TransferPhase};

pub struct Applier<M> {
    /// `None` while it is being restored.
    machine: Option<M>,
    applied: u64,
    /// What the machine must do when it is back: this restore, then these entries.
    next_restore: Option<Restore>,
    backlog: Vec<Entry>,
    backlog_bytes: u64,
}

struct Restore {
    checkpoint: Checkpoint,
    state: StateReader,
}

impl Restore {
    fn open(shared: &Arc<Shared>, snapshot: &StoredSnapshot) -> Result<Self, Fault> {
        let (checkpoint, file) = (snapshot.checkpoint.clone(), snapshot.file);
        let on_chunk = shared.track(TransferPhase::Restoring, None, checkpoint.index(), file.size);
        let state = StateReader::open(&*shared.store, file, on_chunk)?;
        Ok(Self { checkpoint, state })
    }

    fn run(mut self, machine: &mut impl StateMachine) -> Result<u64, Fault> {
        let (index, line) = (self.checkpoint.index(), self.checkpoint.line());
        let restored = machine.restore(index, line, &mut self.state);
        // Reading on to the end checks that the file has one.
        let restored = restored.and_then(|()| Ok(io::copy(&mut self.state, &mut io::sink())?));
        self.state.check()?;
        restored.map_err(|error| Fault::Machine(index, error))?;
        Ok(index)
    }
}

impl<M: StateMachine> Applier<M> {
    /// Brings a machine up to the stored snapshot, from where the node hands out entries.
    pub fn start(
        mut machine: M,
        kept: u64,
        log: &Log,
        shared: &Arc<Shared>,
    ) -> Result<Self, Fault> {
        let applied = kept.max(log.snapshot_index());
        if let Some(snapshot) = log.stored_snapshot().filter(|_| kept < applied) {
            Restore::open(shared, snapshot)?.run(&mut machine)?;
        } else if kept == 0 {
            machine.reset().map_err(|error| Fault::Machine(0, error))?;
        }
        Ok(Self {
            machine: Some(machine),
            applied,
            next_restore: None,
            backlog: Vec::new(),
            backlog_bytes: 0,
        })
    }

    /// The machine and the last index applied to it, unless it is away.
    pub fn current(&mut self) -> Option<(&mut M, u64)> {
        Some((self.machine.as_mut()?, self.applied))
    }

    pub fn applied(&self) -> u64 {
        self.applied
    }

    pub fn backlog_bytes(&self) -> u64 {
        self.backlog_bytes
    }

    fn take_backlog(&mut self) -> Vec<Entry> {
        self.backlog_bytes = 0;
        std::mem::take(&mut self.backlog)
    }
}

impl<M: StateMachine> RaftThread<M> {
    pub(super) fn apply(&mut self, entries: Vec<Entry>) -> Step {
        if entries.is_empty() {
            return Ok(());
        }
        let Some(mut machine) = self.applier.machine.take() else {
            self.applier.backlog_bytes += entries.iter().map(entry_size).sum::<u64>();
            self.applier.backlog.extend(entries);
            return Ok(());
        };
        for entry in entries {
            self.apply_one(&mut machine, entry)?;
        }
        self.applier.machine = Some(machine);
        self.node.advance_apply_to(self.applier.applied);
        Ok(())
    }

    fn apply_one(&mut self, machine: &mut M, entry: Entry) -> Result<(), Fault> {
        let (proposer, index) = (self.proposer_of(&entry), entry.index);
        if !(entry.data.is_empty() && entry.context.is_empty()) {
            let value = machine.apply(index, entry.data);
            let value = value.map_err(|error| Fault::Machine(index, error))?;
            if let Some(proposer) = proposer {
                self.figures.proposals_applied += 1;
                let epoch = self.epoch;
                proposer.send(Ok(Applied { value, epoch, index }));
            }
        }
        self.applier.applied = index;
        Ok(())
    }

    /// The node starts over only once it is told that the machine has caught up, so the machine
    /// is not away.
    pub(super) fn start_over(&mut self) -> Step {
        self.abandon_snapshot();
        let (machine, index) = self.applier.current().expect("no restore is under way");
        machine.reset().map_err(|error| Fault::Machine(index, error))?;
        self.applier.applied = 0;
        Ok(())
    }

    pub(super) fn restore(&mut self, snapshot: &StoredSnapshot) -> Step {
        // Opened now, since a newer snapshot may remove the file before its turn comes.
        self.applier.next_restore = Some(Restore::open(&self.shared, snapshot)?);
        self.applier.take_backlog();
        self.resume_applying()
    }

    pub(super) fn on_restored(&mut self, machine: M, index: u64) -> Step {
        self.applier.machine = Some(machine);
        self.applier.applied = index;
        self.figures.snapshots_installed += 1;
        self.node.advance_apply_to(index);
        slog::info!(self.options.logger, "restored a snapshot"; "index" => index);
        self.resume_applying()
    }

    fn resume_applying(&mut self) -> Step {
        let Some(mut machine) = self.applier.machine.take() else {
            return Ok(());
        };
        let Some(restore) = self.applier.next_restore.take() else {
            self.applier.machine = Some(machine);
            let backlog = self.applier.take_backlog();
            return self.apply(backlog);
        };
        self.spawn("restore", move |mailbox| {
            let index = restore.run(&mut machine)?;
            mailbox.notify(Notice::Restored(machine, index));
            Ok(())
        })
    }
}
