//! Feeds the state machine, and lends it to a job to be restored.

use raft::eraftpb::Entry;

use super::context::Context;
use super::host::{Host, Seen};
use super::proposals::Proposals;
use crate::Epoch;
use crate::common::{entry_size, into_bytes};
use crate::driver::error::Fault;
use crate::driver::job::{Job, Restore};
use crate::driver::on_disk::end_batch;
use crate::driver::{Applied, StateMachine, reply};

pub struct Applier<M> {
    /// `None` while it is being restored.
    machine: Option<M>,
    applied: u64,
    /// The entries after this one have left the state as it was.
    last_change: u64,
    /// What the machine must do when it is back: this restore, then these entries.
    next_restore: Option<Box<Restore>>,
    backlog: Vec<Entry>,
    backlog_bytes: u64,
}

impl<M: StateMachine> Applier<M> {
    pub fn new(machine: M, applied: u64, last_change: u64) -> Self {
        let (next_restore, backlog, backlog_bytes) = Default::default();
        Self { machine: Some(machine), applied, last_change, next_restore, backlog, backlog_bytes }
    }

    /// The node starts over only once it is told that the machine has caught up, so the machine
    /// is not away.
    pub fn reset(&mut self) -> Result<(), Fault> {
        let (machine, index) = self.current().expect("no restore is under way");
        machine.reset().map_err(Fault::machine(index))?;
        (self.applied, self.last_change) = (0, 0);
        Ok(())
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

    /// The proposers are told of `epoch`.
    pub fn apply(
        &mut self,
        entries: Vec<Entry>,
        proposals: &mut Proposals<M::Output>,
        epoch: Epoch,
        cx: &mut Context,
        host: &mut impl Host<M>,
    ) -> Result<(), Fault> {
        let Some(machine) = self.machine.as_mut().filter(|_| !entries.is_empty()) else {
            self.backlog_bytes += entries.iter().map(entry_size).sum::<u64>();
            self.backlog.extend(entries);
            return Ok(());
        };
        let mut answers = Vec::new();
        let applied = entries.into_iter().try_for_each(|entry| {
            host.see(&cx.node, Seen::Applying(&entry));
            let (proposer, index) = (proposals.proposer_of(&entry, cx), entry.index);
            let failed = Fault::machine(index);
            if !entry.data.is_empty() || !entry.context.is_empty() {
                let value = machine.apply(index, into_bytes(entry.data)).map_err(failed)?;
                answers.extend(proposer.map(|to| (to, Applied { value, epoch, index })));
                self.last_change = index;
            } else if let Some(registry) = cx.node.members_changed_at(index)
                && machine.members_changed(index, registry).map_err(failed)?
            {
                self.last_change = index;
            }
            self.applied = index;
            Ok(())
        });
        // A proposer may look at the machine's files as soon as it is answered.
        match machine.on_disk() {
            Some(_) if applied.is_err() => return applied,
            Some(disk) => end_batch(disk, cx.node.position(self.applied))
                .map_err(Fault::machine(self.applied))?,
            None => {}
        }
        reply::send_all(answers);
        applied.map(|()| cx.node.advance_apply_to(self.applied))
    }

    /// The snapshot covers the entries that were waiting for the machine.
    pub fn restore(&mut self, restore: Restore, host: &mut impl Host<M>) {
        (self.backlog, self.backlog_bytes) = (Vec::new(), 0);
        match self.machine.take() {
            Some(machine) => host.start(Job::Restore(machine, Box::new(restore))),
            None => self.next_restore = Some(Box::new(restore)),
        }
    }

    /// Gives the entries that have waited for it, to be applied now or to wait again.
    pub fn on_restored(
        &mut self,
        machine: M,
        index: u64,
        cx: &mut Context,
        host: &mut impl Host<M>,
    ) -> Vec<Entry> {
        cx.node.advance_apply_to(index);
        cx.metrics.snapshots_installed += 1;
        slog::info!(cx.shared.options.logger, "restored a snapshot"; "index" => index);
        host.see(&cx.node, Seen::Restored(index));
        (self.applied, self.last_change, self.backlog_bytes) = (index, index, 0);
        match self.next_restore.take() {
            Some(restore) => host.start(Job::Restore(machine, restore)),
            None => self.machine = Some(machine),
        }
        std::mem::take(&mut self.backlog)
    }
}
