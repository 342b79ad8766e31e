//! Saves the state, so that the log before it can go.
//!
//! That is a copy in the store or, for a machine on disk, only a sync of the machine and a checkpoint.
//! Such a machine is copied when someone needs a copy: a member, an operator or an older binary.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use super::apply::Applier;
use super::context::Context;
use super::host::Host;
use crate::driver::StateMachine;
use crate::driver::error::Fault;
use crate::driver::job::{Job, Save};
use crate::driver::log::records::SavedState;
use crate::{Checkpoint, Registry};

#[derive(Default)]
pub struct Snapshots {
    /// Present while one is being taken. Setting it abandons that one.
    taking: Option<Arc<AtomicBool>>,
    /// Ticks since the last one was begun.
    ticks_taking: u64,
    /// Whether the node is waiting for it.
    is_awaited: bool,
    /// When the last that it waited for was stored, until that is sent.
    unsent_since: Option<Instant>,
}

impl Snapshots {
    pub fn tick(&mut self) {
        self.ticks_taking += 1;
    }

    pub fn is_taking(&self) -> bool {
        self.taking.is_some()
    }

    pub fn note_sent(&mut self) {
        self.unsent_since = None;
    }

    /// Gives a job that saves the state, if that is due or the node or an operator asks for a copy.
    pub fn consider<M: StateMachine>(
        &mut self,
        is_requested: bool,
        applier: &mut Applier<M>,
        cx: &Context,
    ) -> Result<Option<Job<M>>, Fault> {
        // A quarantine keeps only commands, so it can rebuild the state only from after an emergency.
        let is_urgent = applier.last_emergency() > cx.log().snapshot_index();
        let Some((machine, applied)) = applier.current() else { return Ok(None) };
        let is_on_disk = machine.on_disk().is_some_and(|disk| !disk.needs_copies());
        let copied = cx.log().copied_index();
        let wanted = cx.node.snapshot_wanted();
        let is_awaited = wanted.is_some_and(|it| copied < it.index && it.index <= applied);
        let needs_copy = is_awaited || is_requested;
        let is_wanted = || needs_copy || self.is_due(applied, is_on_disk, is_urgent, cx);
        let begins = !self.is_taking() && applied > copied && is_wanted();
        let Some(at) = begins.then(|| cx.node.checkpoint(applied)).flatten() else {
            return Ok(None);
        };
        self.is_awaited = is_awaited;
        let copies = needs_copy || !(is_on_disk && may_omit_copy(at.registry(), cx));
        self.save(at, copies, applier).map(Some)
    }

    fn is_due(&self, applied: u64, is_on_disk: bool, is_urgent: bool, cx: &Context) -> bool {
        let (log, options) = (cx.log(), &cx.shared.options);
        let entries = applied.saturating_sub(log.snapshot_index());
        let bytes = log.outline().bytes_between(log.snapshot_index(), applied);
        let is_long = entries >= options.snapshot_entries || bytes >= options.snapshot_bytes;
        match log.stored_snapshot().map(|snapshot| snapshot.file.size) {
            // A checkpoint would remove the copy before raft-rs has asked for it again.
            _ if (is_long || is_urgent) && is_on_disk && may_omit_copy(cx.node.registry(), cx) => {
                self.unsent_since.is_none_or(|at| cx.now - at >= cx.shared.election_timeout)
            }
            _ if is_urgent => true,
            Some(size) if size > options.snapshot_bytes => bytes >= size,
            _ => is_long,
        }
    }

    /// A machine on disk is synced even if it is copied too, so that a restart finds it up to date.
    pub fn save<M: StateMachine>(
        &mut self,
        checkpoint: Checkpoint,
        copies: bool,
        applier: &mut Applier<M>,
    ) -> Result<Job<M>, Fault> {
        let last_change = applier.last_change();
        let (machine, index) = applier.current().expect("no restore is under way");
        assert_eq!(index, checkpoint.index(), "the checkpoint must describe the machine");
        let failed = Fault::machine(index);
        let view =
            copies.then(|| machine.snapshot(checkpoint.line())).transpose().map_err(&failed)?;
        let syncer = machine.on_disk().map(|disk| disk.sync()).transpose().map_err(failed)?;
        let abandoned = self.taking.insert(Arc::default()).clone();
        self.ticks_taking = 0;
        Ok(Job::Save(Box::new(Save { checkpoint, last_change, syncer, view, abandoned })))
    }

    /// Makes sure that the snapshot being written, if any, is never used.
    pub fn abandon(&self) {
        self.taking.iter().for_each(|abandoned| abandoned.store(true, Relaxed));
    }

    /// If the state is of use, puts it in the log and says how many ticks it took.
    pub fn on_saved<M>(
        &mut self,
        saved: Option<SavedState>,
        cx: &mut Context,
        host: &mut impl Host<M>,
    ) -> Option<u64> {
        let (abandoned, saved) = (self.taking.take().expect("a state was being saved"), saved?);
        let (index, file) = (saved.checkpoint().index(), saved.copy().map(|copy| copy.file));
        if abandoned.load(Relaxed) {
            host.start(Job::Remove(vec![file?.id]));
            return None;
        }
        cx.node.mut_store().set_saved_state(saved);
        self.unsent_since = self.is_awaited.then_some(cx.now);
        let logger = &cx.shared.options.logger;
        if let Some(file) = file {
            cx.metrics.snapshots_taken += 1;
            slog::info!(logger, "took a snapshot"; "index" => index, "bytes" => file.size);
        } else {
            cx.metrics.checkpoints_taken += 1;
            slog::info!(logger, "synced the state machine"; "index" => index);
        }
        Some(self.ticks_taking)
    }
}

/// A store without a copy has a format that an older binary may not read. So it does not come
/// into that format while the member may still go back, and it leaves it for a downgrade.
fn may_omit_copy(registry: &Registry, cx: &Context) -> bool {
    let own = registry.member(cx.node.id()).and_then(|own| own.binary.as_ref());
    let is_here_to_stay = own.is_some_and(|binary| binary.line() == cx.shared.line)
        && registry.cluster_version() == Some(cx.shared.line)
        && !registry.is_held();
    registry.downgrade().is_none() && (cx.log().relies_on_machine() || is_here_to_stay)
}
