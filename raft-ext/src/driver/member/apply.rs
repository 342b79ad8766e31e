//! Feeds the state machine, and lends it to another thread to be restored.

use std::sync::Arc;

use raft::eraftpb::Entry;

use super::opening::Kept;
use super::restoring::Restore;
use super::{RaftThread, Step};
use crate::common::entry_size;
use crate::driver::error::Fault;
use crate::driver::log::Log;
use crate::driver::log::records::StoredSnapshot;
use crate::driver::mailbox::Notice;
use crate::driver::reply::{self, Responder};
use crate::driver::shared::Shared;
use crate::driver::{Applied, BoxError, OnDisk, StateMachine};
use crate::{Node, Position};

pub struct Applier<M> {
    /// `None` while it is being restored.
    machine: Option<M>,
    is_on_disk: bool,
    applied: u64,
    /// The entries after this one have left the state as it was.
    last_change: u64,
    /// What the machine must do when it is back: this restore, then these entries.
    next_restore: Option<Restore>,
    backlog: Vec<Entry>,
    backlog_bytes: u64,
}

type Answer<T> = (Responder<Applied<T>>, Applied<T>);

pub fn end_batch(disk: &mut dyn OnDisk, position: Option<Position>) -> Result<(), BoxError> {
    disk.end_batch(position.ok_or("the node does not know which history that entry is in")?)
}

/// Whether a machine must be restored, to stand where the snapshot does.
fn is_behind(kept: Kept, snapshot: &StoredSnapshot) -> bool {
    match kept {
        Kept::Nothing => true,
        // It cannot save the index of an entry that it is not given.
        Kept::Index(index) => index < snapshot.last_change,
        Kept::Position(position) => position.index() < snapshot.checkpoint.index(),
    }
}

impl<M: StateMachine> Applier<M> {
    /// Brings a machine to the index from which the node hands out entries.
    pub fn start(
        mut machine: M,
        kept: Kept,
        node: &Node<Log>,
        shared: &Arc<Shared>,
    ) -> Result<Self, Fault> {
        let applied = node.status().applied_index;
        let last_change = match node.store().stored_snapshot() {
            Some(snapshot) if is_behind(kept, snapshot) => {
                Restore::open(node, shared, snapshot)?.run(&mut machine)?
            }
            _ if applied == 0 => machine.reset().map(|()| 0).map_err(|e| Fault::Machine(0, e))?,
            _ => kept.index(),
        };
        Ok(Self {
            is_on_disk: machine.on_disk().is_some(),
            machine: Some(machine),
            applied,
            last_change,
            next_restore: None,
            backlog: Vec::new(),
            backlog_bytes: 0,
        })
    }

    /// The node starts over only once it is told that the machine has caught up, so the machine
    /// is not away.
    pub fn reset(&mut self) -> Result<(), Fault> {
        let (machine, index) = self.current().expect("no restore is under way");
        machine.reset().map_err(|error| Fault::Machine(index, error))?;
        self.applied = 0;
        self.last_change = 0;
        Ok(())
    }

    pub fn is_on_disk(&self) -> bool {
        self.is_on_disk
    }

    pub fn last_change(&self) -> u64 {
        self.last_change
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
        self.apply_batch(&mut machine, entries)?;
        self.applier.machine = Some(machine);
        self.node.advance_apply_to(self.applier.applied);
        Ok(())
    }

    fn apply_batch(&mut self, machine: &mut M, entries: Vec<Entry>) -> Result<(), Fault> {
        let mut answers = Vec::new();
        let applied = entries.into_iter().try_for_each(|entry| {
            let index = entry.index;
            let answer = self.apply_one(machine, entry);
            answers.extend(answer.map_err(|error| Fault::Machine(index, error))?);
            self.applier.applied = index;
            Ok(())
        });
        let Some(disk) = machine.on_disk() else {
            reply::send_all(answers);
            return applied;
        };
        // A proposer may look at the machine's files as soon as it is answered.
        applied?;
        let index = self.applier.applied;
        end_batch(disk, self.node.position(index)).map_err(|error| Fault::Machine(index, error))?;
        reply::send_all(answers);
        Ok(())
    }

    fn apply_one(
        &mut self,
        machine: &mut M,
        entry: Entry,
    ) -> Result<Option<Answer<M::Output>>, BoxError> {
        let (proposer, index) = (self.proposer_of(&entry), entry.index);
        if entry.data.is_empty() && entry.context.is_empty() {
            if let Some(registry) = self.node.members_changed_at(index)
                && machine.members_changed(index, registry)?
            {
                self.applier.last_change = index;
            }
            return Ok(None);
        }
        let value = machine.apply(index, entry.data)?;
        self.applier.last_change = index;
        self.figures.proposals_applied += u64::from(proposer.is_some());
        Ok(proposer.map(|proposer| (proposer, Applied { value, epoch: self.epoch, index })))
    }

    pub(super) fn restore(&mut self, snapshot: &StoredSnapshot) -> Step {
        // Opened now, since a newer snapshot may remove the file before its turn comes.
        self.applier.next_restore = Some(Restore::open(&self.node, &self.shared, snapshot)?);
        self.applier.take_backlog();
        self.resume_applying()
    }

    pub(super) fn on_restored(&mut self, machine: M, index: u64) -> Step {
        self.applier.machine = Some(machine);
        self.applier.applied = index;
        self.applier.last_change = index;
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
