//! Saves the state, so that the log before it can go.
//!
//! That is a copy in the store or, for a machine on disk, only a sync of the machine and a checkpoint.
//! Such a machine is copied when someone needs a copy: a member, an operator or an older binary.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use super::{RaftThread, Step};
use crate::driver::error::Fault;
use crate::driver::log::records::{SavedState, StateFile, StoredSnapshot};
use crate::driver::mailbox::Notice;
use crate::driver::reply::Responder;
use crate::driver::shared::Shared;
use crate::driver::state_file::StateWriter;
use crate::driver::{Error, SnapshotWriter, StateMachine, Uncertainty};
use crate::{Checkpoint, ProtocolLevel, Registry};

const MAX_REQUESTS: usize = 256;

#[derive(Default)]
pub struct Snapshots {
    /// Present while one is being taken. Setting it abandons that one.
    taking: Option<Arc<AtomicBool>>,
    /// Whether the node is waiting for it.
    is_awaited: bool,
    /// When the last that it waited for was stored, until that is sent.
    unsent_since: Option<Instant>,
    /// Each waits for a copy at or after an index.
    requests: Vec<(u64, Responder<u64>)>,
    /// Ticks since the last one was begun.
    ticks_taking: u64,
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
}

impl<M: StateMachine> RaftThread<M> {
    pub fn request_snapshot(&mut self, responder: Responder<u64>) {
        if self.snapshots.requests.len() >= MAX_REQUESTS {
            return responder.send(Err(self.shared.counted(Error::Overloaded)));
        }
        let applied = self.applier.applied();
        self.snapshots.requests.push((applied, responder));
    }

    pub(super) fn consider_snapshot(&mut self) -> Step {
        if self.start_over.is_some() {
            return Ok(());
        }
        let (log, applied) = (self.node.store(), self.applier.applied());
        let copied = log.stored_snapshot().map_or(0, |snapshot| snapshot.checkpoint.index());
        let mut is_awaited = log.is_copy_wanted();
        let met = self.snapshots.requests.extract_if(.., |r| r.0 <= copied);
        for (_, responder) in met.collect::<Vec<_>>() {
            self.answer_once_synced(responder, Ok(copied));
        }
        if let Some(wanted) = self.node.snapshot_wanted() {
            is_awaited = copied < wanted.index && wanted.index <= applied;
            if wanted.compact && wanted.index <= copied {
                self.purge(wanted.index);
            }
        }
        let needs_copy = is_awaited || !self.snapshots.requests.is_empty();
        if self.snapshots.is_taking()
            || applied <= copied
            || !(needs_copy || self.is_snapshot_due())
        {
            return Ok(());
        }
        let index = self.applier.current().map(|(_, index)| index);
        let Some(checkpoint) = index.and_then(|index| self.node.checkpoint(index)) else {
            return Ok(());
        };
        self.snapshots.is_awaited = is_awaited;
        if needs_copy || !self.may_omit_copy(checkpoint.registry()) {
            return self.copy_state(checkpoint);
        }
        self.save_state(checkpoint, None)
    }

    /// Drops entries that an older binary must never meet. The node sees that at once and says
    /// it is ready, which nobody may hear until it is true of the disk.
    fn purge(&mut self, through: u64) {
        if self.node.store().outline().compacted() < through {
            self.node.mut_store().compact(through);
            self.hold_messages();
        }
    }

    fn is_snapshot_due(&self) -> bool {
        let (log, applied) = (self.node.store(), self.applier.applied());
        let entries = applied.saturating_sub(log.snapshot_index());
        let after = |index| log.outline().bytes_after(index);
        let bytes = after(log.snapshot_index()).saturating_sub(after(applied));
        let is_long =
            entries >= self.options.snapshot_entries || bytes >= self.options.snapshot_bytes;
        match log.stored_snapshot().map(|snapshot| snapshot.file.size) {
            // A checkpoint would remove the copy before raft-rs has asked for it again.
            _ if is_long && self.may_omit_copy(self.node.registry()) => {
                self.snapshots.unsent_since.is_none_or(|at| self.now - at >= self.election_timeout)
            }
            Some(size) if size > self.options.snapshot_bytes => bytes >= size,
            _ => is_long,
        }
    }

    /// A store without a copy has a format that an older binary may not read. So it does not come
    /// into that format while the member may still go back, and it leaves it for a downgrade.
    fn may_omit_copy(&self, registry: &Registry) -> bool {
        let is_here_to_stay = || {
            let own = registry.member(self.node.id()).and_then(|own| own.binary.as_ref());
            own.is_some_and(|binary| binary.line() == self.line)
                && registry.cluster_version() == Some(self.line)
                && registry.level() >= ProtocolLevel::TWO
                && !registry.is_held()
        };
        self.applier.is_on_disk()
            && registry.downgrade().is_none()
            && (self.node.store().relies_on_machine() || is_here_to_stay())
    }

    /// The machine must be here, and stand at `checkpoint`.
    pub(super) fn copy_state(&mut self, checkpoint: Checkpoint) -> Step {
        let (machine, index) = self.applier.current().expect("no restore is under way");
        let view = machine.snapshot(checkpoint.line());
        let view = view.map_err(|error| Fault::Machine(index, error))?;
        self.save_state(checkpoint, Some(view))
    }

    /// A machine on disk is synced even if it is copied too, so that a restart finds it up to date.
    fn save_state(&mut self, checkpoint: Checkpoint, view: Option<SnapshotWriter>) -> Step {
        let (index, last_change) = (checkpoint.index(), self.applier.last_change());
        let failed = move |error| Fault::Machine(index, error);
        let disk = self.applier.current().and_then(|(machine, _)| machine.on_disk());
        let syncer = disk.map(|disk| disk.sync()).transpose().map_err(failed)?;
        let abandoned = self.snapshots.taking.insert(Arc::default()).clone();
        self.snapshots.ticks_taking = 0;
        self.spawn("snapshot", move |mailbox| {
            syncer.map_or(Ok(()), |sync| sync()).map_err(failed)?;
            let saved = match view {
                None => Some(SavedState::InMachine(checkpoint)),
                Some(view) => write_state(&mailbox.shared, index, view, abandoned)?.map(|file| {
                    SavedState::Copied(StoredSnapshot { checkpoint, file, last_change })
                }),
            };
            mailbox.notify(Notice::SnapshotTaken(saved));
            Ok(())
        })
    }

    /// Makes sure that the snapshot being written, if any, is never used.
    pub(super) fn abandon_snapshot(&mut self) {
        if let Some(abandoned) = &self.snapshots.taking {
            abandoned.store(true, Relaxed);
        }
    }

    pub(super) fn abandon_snapshot_requests(&mut self, why: Uncertainty) {
        for (_, responder) in self.snapshots.requests.drain(..) {
            responder.send(Err(self.shared.counted(Error::Unknown(why))));
        }
    }

    pub(super) fn on_snapshot_taken(&mut self, saved: Option<SavedState>) -> Step {
        let abandoned = self.snapshots.taking.take().is_some_and(|a| a.load(Relaxed));
        let Some(saved) = saved else {
            return Ok(());
        };
        let (index, file) = (saved.checkpoint().index(), saved.copy().map(|copy| copy.file));
        if abandoned {
            return file.map_or(Ok(()), |file| self.remove_files(vec![file.id]));
        }
        self.node.mut_store().set_saved_state(saved);
        self.snapshots.unsent_since = self.snapshots.is_awaited.then_some(self.now);
        self.claim_log_for_followers(self.snapshots.ticks_taking);
        self.compact_log();
        if let Some(StateFile { size, .. }) = file {
            self.figures.snapshots_taken += 1;
            slog::info!(self.options.logger, "took a snapshot"; "index" => index, "bytes" => size);
        } else {
            self.figures.checkpoints_taken += 1;
            slog::info!(self.options.logger, "synced the state machine"; "index" => index);
        }
        Ok(())
    }
}

/// `None` if it was abandoned before it was finished.
fn write_state(
    shared: &Shared,
    index: u64,
    view: SnapshotWriter,
    abandoned: Arc<AtomicBool>,
) -> Result<Option<StateFile>, Fault> {
    let (id, flag) = (shared.new_file_id(), abandoned.clone());
    let on_chunk = Box::new(move |_| match flag.load(Relaxed) {
        true => Err(io::Error::other("the snapshot is no longer needed")),
        false => Ok(()),
    });
    let mut writer = StateWriter::create(&*shared.store, id, on_chunk)?;
    let written = view(&mut writer);
    writer.check()?;
    if abandoned.load(Relaxed) {
        drop(writer);
        shared.store.remove_file(id)?;
        return Ok(None);
    }
    written.map_err(|error| Fault::Machine(index, error))?;
    Ok(Some(writer.finish()?))
}
