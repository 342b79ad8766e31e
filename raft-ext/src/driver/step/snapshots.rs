//! Saves the state, so that the log before it can go.
//!
//! That is a copy in the store or, for a machine on disk, only a sync of the machine and a checkpoint.
//! Such a machine is copied when someone needs a copy: a member, an operator or an older binary.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use super::apply::Applier;
use super::host::Host;
use crate::driver::error::Fault;
use crate::driver::job::{Job, Save};
use crate::driver::log::Log;
use crate::driver::log::records::SavedState;
use crate::driver::shared::Shared;
use crate::driver::{Metrics, StateMachine};
use crate::{Checkpoint, Node, ProtocolLevel, Registry};

pub struct Snapshots {
    shared: Arc<Shared>,
    taking: Option<Taking>,
    /// When the last that the node waited for was stored, until that is sent.
    unsent_since: Option<Instant>,
    copies: u64,
    checkpoints: u64,
}

struct Taking {
    abandoned: Arc<AtomicBool>,
    /// Whether the node is waiting for it.
    is_awaited: bool,
    ticks: u64,
}

impl Snapshots {
    pub fn new(shared: Arc<Shared>) -> Self {
        Self { shared, taking: None, unsent_since: None, copies: 0, checkpoints: 0 }
    }

    pub fn tick(&mut self) {
        self.taking.iter_mut().for_each(|taking| taking.ticks += 1);
    }

    pub fn is_taking(&self) -> bool {
        self.taking.is_some()
    }

    pub fn note_sent(&mut self) {
        self.unsent_since = None;
    }

    pub fn report(&self, metrics: &mut Metrics) {
        (metrics.snapshots_taken, metrics.checkpoints_taken) = (self.copies, self.checkpoints);
    }

    /// Begins to save the state if that is due, or the node or an operator asks for a copy.
    pub fn consider<M: StateMachine>(
        &mut self,
        is_requested: bool,
        applier: &mut Applier<M>,
        node: &Node<Log>,
        now: Instant,
        host: &mut impl Host<M>,
    ) -> Result<(), Fault> {
        let (applied, copied) = (applier.applied(), node.store().copied_index());
        let is_awaited = match node.snapshot_wanted() {
            Some(wanted) => copied < wanted.index && wanted.index <= applied,
            None => node.store().is_copy_wanted(),
        };
        let needs_copy = is_awaited || is_requested;
        if self.is_taking() || applied <= copied || !(needs_copy || self.is_due(applier, node, now))
        {
            return Ok(());
        }
        let Some(checkpoint) = applier.current().and_then(|_| node.checkpoint(applied)) else {
            return Ok(());
        };
        let copies = needs_copy || !self.may_omit_copy(applier, checkpoint.registry(), node);
        self.save(checkpoint, copies, applier, host)?;
        self.taking.iter_mut().for_each(|taking| taking.is_awaited = is_awaited);
        Ok(())
    }

    fn is_due(&self, applier: &Applier<impl StateMachine>, node: &Node<Log>, now: Instant) -> bool {
        let (log, applied, options) = (node.store(), applier.applied(), &self.shared.options);
        let entries = applied.saturating_sub(log.snapshot_index());
        let after = |index| log.outline().bytes_after(index);
        let bytes = after(log.snapshot_index()).saturating_sub(after(applied));
        let is_long = entries >= options.snapshot_entries || bytes >= options.snapshot_bytes;
        match log.stored_snapshot().map(|snapshot| snapshot.file.size) {
            // A checkpoint would remove the copy before raft-rs has asked for it again.
            _ if is_long && self.may_omit_copy(applier, node.registry(), node) => {
                self.unsent_since.is_none_or(|at| now - at >= self.shared.election_timeout)
            }
            Some(size) if size > options.snapshot_bytes => bytes >= size,
            _ => is_long,
        }
    }

    /// A store without a copy has a format that an older binary may not read. So it does not come
    /// into that format while the member may still go back, and it leaves it for a downgrade.
    fn may_omit_copy(
        &self,
        applier: &Applier<impl StateMachine>,
        registry: &Registry,
        node: &Node<Log>,
    ) -> bool {
        let is_here_to_stay = || {
            let own = registry.member(node.id()).and_then(|own| own.binary.as_ref());
            own.is_some_and(|binary| binary.line() == self.shared.line)
                && registry.cluster_version() == Some(self.shared.line)
                && registry.level() >= ProtocolLevel::TWO
                && !registry.is_held()
        };
        applier.is_on_disk()
            && registry.downgrade().is_none()
            && (node.store().relies_on_machine() || is_here_to_stay())
    }

    /// A machine on disk is synced even if it is copied too, so that a restart finds it up to date.
    pub fn save<M: StateMachine>(
        &mut self,
        checkpoint: Checkpoint,
        copies: bool,
        applier: &mut Applier<M>,
        host: &mut impl Host<M>,
    ) -> Result<(), Fault> {
        let last_change = applier.last_change();
        let (machine, index) = applier.current().expect("no restore is under way");
        assert_eq!(index, checkpoint.index(), "the checkpoint must describe the machine");
        let view = copies.then(|| machine.snapshot(checkpoint.line()));
        let view = view.transpose().map_err(Fault::machine(index))?;
        let syncer = machine.on_disk().map(|disk| disk.sync());
        let syncer = syncer.transpose().map_err(Fault::machine(index))?;
        let taking = Taking { abandoned: Arc::default(), is_awaited: false, ticks: 0 };
        let abandoned = self.taking.insert(taking).abandoned.clone();
        host.start(Job::Save(Box::new(Save { checkpoint, last_change, syncer, view, abandoned })));
        Ok(())
    }

    /// Makes sure that the snapshot being written, if any, is never used.
    pub fn abandon(&self) {
        self.taking.iter().for_each(|taking| taking.abandoned.store(true, Relaxed));
    }

    /// If the state is of use, puts it in the log and says how many ticks it took.
    pub fn on_saved<M>(
        &mut self,
        saved: Option<SavedState>,
        log: &mut Log,
        now: Instant,
        host: &mut impl Host<M>,
    ) -> Option<u64> {
        let (taking, saved) = (self.taking.take().expect("a state was being saved"), saved?);
        let (index, file) = (saved.checkpoint().index(), saved.copy().map(|copy| copy.file));
        if taking.abandoned.load(Relaxed) {
            host.start(Job::Remove(vec![file?.id]));
            return None;
        }
        log.set_saved_state(saved);
        self.unsent_since = taking.is_awaited.then_some(now);
        let logger = &self.shared.options.logger;
        if let Some(file) = file {
            self.copies += 1;
            slog::info!(logger, "took a snapshot"; "index" => index, "bytes" => file.size);
        } else {
            self.checkpoints += 1;
            slog::info!(logger, "synced the state machine"; "index" => index);
        }
        Some(taking.ticks)
    }
}

impl Drop for Snapshots {
    fn drop(&mut self) {
        self.abandon();
    }
}
