//! Feeds the state machine, and lends it to a job to be restored or for a slow command.

use raft::eraftpb::Entry;

use super::context::Context;
use super::host::{Host, Seen};
use super::input::Proposer;
use super::proposals::Proposals;
use crate::common::{entry_size, into_bytes};
use crate::driver::error::Fault;
use crate::driver::job::{Job, Restore};
use crate::driver::log::Log;
use crate::driver::on_disk::end_batch;
use crate::driver::{Applied, BoxError, StateMachine, reply};
use crate::{Epoch, Node};

type Answers<T> = Vec<(Proposer<T>, Applied<T>)>;

pub struct Applier<M> {
    /// `None` while it is being restored, or is applying the entry in `slow`.
    machine: Option<M>,
    slow: Option<Entry>,
    applied: u64,
    /// The entries after this one have left the state as it was.
    last_change: u64,
    /// The last emergency that changed the state.
    last_emergency: u64,
    /// What the machine must do when it is back: this restore, then these entries.
    next_restore: Option<Box<Restore>>,
    backlog: Vec<Entry>,
    backlog_bytes: u64,
}

impl<M: StateMachine> Applier<M> {
    pub fn new(machine: M, applied: u64, last_change: u64) -> Self {
        let (slow, last_emergency, next_restore, backlog, backlog_bytes) = Default::default();
        let machine = Some(machine);
        Self {
            machine,
            slow,
            applied,
            last_change,
            last_emergency,
            next_restore,
            backlog,
            backlog_bytes,
        }
    }

    /// The node starts over only once it is told that the machine has caught up, so the machine
    /// is not away.
    pub fn reset(&mut self) -> Result<(), Fault> {
        let (machine, index) = self.current().expect("no restore is under way");
        machine.reset().map_err(Fault::machine(index))?;
        (self.applied, self.last_change, self.last_emergency) = (0, 0, 0);
        Ok(())
    }

    pub fn last_change(&self) -> u64 {
        self.last_change
    }

    pub fn last_emergency(&self) -> u64 {
        self.last_emergency
    }

    pub fn tick(&mut self) -> Result<(), Fault> {
        self.current()
            .map_or(Ok(()), |(machine, index)| machine.tick().map_err(Fault::machine(index)))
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
        let (mut entries, mut answers, first) = (entries.into_iter(), Vec::new(), self.applied);
        let (mut slow_command, mut applied) = (None, Ok(()));
        while let Some(machine) = self.machine.as_mut()
            && let Some(mut entry) = entries.next()
        {
            host.see(&cx.node, Seen::Applying(&entry));
            let is_command = !entry.data.is_empty() || !entry.context.is_empty();
            let (index, command) = (entry.index, into_bytes(std::mem::take(&mut entry.data)));
            if is_command && machine.is_slow(&command) {
                (self.slow, slow_command) = (Some(entry), Some((index, command)));
                break;
            }
            let proposer = proposals.proposer_of(&entry, cx);
            let has_changed = match is_command {
                true => machine.apply(index, command).map(|value| {
                    answers.extend(proposer.map(|to| (to, Applied { value, epoch, index })));
                    true
                }),
                false => self.tell(index, &cx.node),
            };
            applied = has_changed.map_err(Fault::machine(index)).map(|has_changed| {
                self.applied = index;
                self.last_change = if has_changed { index } else { self.last_change };
            });
            if applied.is_err() {
                break;
            }
        }
        if self.applied > first || applied.is_err() {
            self.end_batch(applied, answers, cx)?;
        }
        if let Some((index, command)) = slow_command {
            host.start(Job::Apply(self.machine.take().expect("it was just asked"), index, command));
        }
        self.backlog_bytes += entries.as_slice().iter().map(entry_size).sum::<u64>();
        self.backlog.extend(entries);
        Ok(())
    }

    /// Tells the machine of an entry that is no command. Says whether the state has changed.
    fn tell(&mut self, index: u64, node: &Node<Log>) -> Result<bool, BoxError> {
        let machine = self.machine.as_mut().expect("it is being given entries");
        let mut has_changed = false;
        if let Some(emergency) = node.emergency_at(index)
            && machine.emergency(index, emergency)?
        {
            (has_changed, self.last_emergency) = (true, index);
        }
        if let Some(registry) = node.members_changed_at(index) {
            has_changed |= machine.members_changed(index, registry)?;
        }
        Ok(has_changed)
    }

    /// `applied` says whether the batch ends on a failure.
    fn end_batch(
        &mut self,
        applied: Result<(), Fault>,
        answers: Answers<M::Output>,
        cx: &mut Context,
    ) -> Result<(), Fault> {
        let (machine, index) = self.current().expect("it has just been given entries");
        // A proposer may look at the machine's files as soon as it is answered.
        match machine.on_disk() {
            Some(_) if applied.is_err() => return applied,
            Some(disk) => {
                end_batch(disk, cx.node.position(index)).map_err(Fault::machine(index))?
            }
            None => {}
        }
        if applied.is_ok() {
            machine.batch_applied();
        }
        reply::send_all(answers);
        applied.map(|()| cx.node.advance_apply_to(index))
    }

    /// Takes the machine back from a slow command, and goes on with what has waited for it.
    pub fn on_applied(
        &mut self,
        (machine, value): (M, M::Output),
        proposals: &mut Proposals<M::Output>,
        epoch: Epoch,
        cx: &mut Context,
        host: &mut impl Host<M>,
    ) -> Result<(), Fault> {
        let entry = self.slow.take().expect("a slow command was being applied");
        if let Some(restore) = self.next_restore.take() {
            host.start(Job::Restore(machine, restore));
            return Ok(());
        }
        let (proposer, index) = (proposals.proposer_of(&entry, cx), entry.index);
        (self.machine, self.applied, self.last_change) = (Some(machine), index, index);
        let answer = proposer.map(|to| (to, Applied { value, epoch, index }));
        self.end_batch(Ok(()), Vec::from_iter(answer), cx)?;
        self.backlog_bytes = 0;
        let backlog = std::mem::take(&mut self.backlog);
        self.apply(backlog, proposals, epoch, cx, host)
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
