//! Takes, sends and receives snapshots.

use std::io::{self, Read};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use raft::SnapshotStatus;
use raft::eraftpb::Snapshot;

use super::{RaftThread, Step};
use crate::driver::error::Fault;
use crate::driver::log::records::{StateFile, StoredSnapshot};
use crate::driver::mailbox::{Mailbox, Notice};
use crate::driver::reply::Responder;
use crate::driver::shared::Shared;
use crate::driver::state_file::{StateReader, StateWriter};
use crate::driver::{Error, SnapshotWriter, StateMachine, StopReason, TransferPhase, Uncertainty};
use crate::store::StoreError;
use crate::transport::OutgoingSnapshot;
use crate::{Envelope, MemberId};

const MAX_REQUESTS: usize = 256;

#[derive(Default)]
pub struct Snapshots {
    /// Present while one is being written. Setting it abandons that one.
    taking: Option<Arc<AtomicBool>>,
    /// Each waits for a snapshot at or after an index.
    requests: Vec<(u64, Responder<u64>)>,
    /// Ticks since the last one was begun.
    ticks_taking: u64,
    sending: Vec<Sending>,
    /// One whose state is on disk, and which the node is deciding about.
    offered: Option<StoredSnapshot>,
}

struct Sending {
    to: MemberId,
    index: u64,
    term: u64,
    abandoned: Arc<AtomicBool>,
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
        let stored = self.node.store().snapshot_index();
        let met = self.snapshots.requests.extract_if(.., |r| r.0 <= stored);
        for (_, responder) in met.collect::<Vec<_>>() {
            self.answer_once_synced(responder, Ok(stored));
        }
        let wanted = self.node.snapshot_wanted();
        let mut needed = !self.snapshots.requests.is_empty();
        if let Some(wanted) = wanted {
            needed |= stored < wanted.index && wanted.index <= self.applier.applied();
            if wanted.compact && wanted.index <= stored {
                self.purge(wanted.index);
            }
        }
        if self.snapshots.taking.is_none() && (needed || self.is_snapshot_due()) {
            self.take_snapshot()?;
        }
        Ok(())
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
        match log.stored_snapshot().map(|snapshot| snapshot.file.size) {
            Some(size) if size > self.options.snapshot_bytes => bytes >= size,
            _ => entries >= self.options.snapshot_entries || bytes >= self.options.snapshot_bytes,
        }
    }

    fn take_snapshot(&mut self) -> Step {
        let stored = self.node.store().snapshot_index();
        let Some((machine, index)) = self.applier.current().filter(|c| c.1 > stored) else {
            return Ok(());
        };
        let Some(checkpoint) = self.node.checkpoint(index) else {
            return Ok(());
        };
        let view = machine.snapshot(checkpoint.line());
        let view = view.map_err(|error| Fault::Machine(index, error))?;
        let abandoned = self.snapshots.taking.insert(Arc::default()).clone();
        self.snapshots.ticks_taking = 0;
        self.spawn("snapshot", move |mailbox| {
            let file = write_state(&mailbox.shared, index, view, abandoned)?;
            let snapshot = file.map(|file| StoredSnapshot { checkpoint, file });
            mailbox.notify(Notice::SnapshotTaken(snapshot));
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

    pub(super) fn on_snapshot_taken(&mut self, snapshot: Option<StoredSnapshot>) -> Step {
        let abandoned = self.snapshots.taking.take().is_some_and(|a| a.load(Relaxed));
        let Some(snapshot) = snapshot else {
            return Ok(());
        };
        if abandoned {
            return self.remove_files(vec![snapshot.file.id]);
        }
        let (index, bytes) = (snapshot.checkpoint.index(), snapshot.file.size);
        self.node.mut_store().set_snapshot(snapshot);
        self.claim_log_for_followers(self.snapshots.ticks_taking);
        self.compact_log();
        self.figures.snapshots_taken += 1;
        slog::info!(self.options.logger, "took a snapshot"; "index" => index, "bytes" => bytes);
        Ok(())
    }

    pub(super) fn tick_snapshots(&mut self) {
        self.snapshots.ticks_taking += 1;
        // Its receiver would ignore a snapshot from an earlier term.
        let term = self.node.term();
        self.abandon_transfers(|_, sent_in| sent_in != term);
        self.release_log();
    }

    /// Breaks off the transfers that `is_useless` picks by their receiver and their term.
    pub(super) fn abandon_transfers(&self, is_useless: impl Fn(MemberId, u64) -> bool) {
        let useless = self.snapshots.sending.iter().filter(|s| is_useless(s.to, s.term));
        useless.for_each(|sending| sending.abandoned.store(true, Relaxed));
    }

    pub(super) fn send_snapshot(&mut self, envelope: Envelope) -> Step {
        let to = envelope.to();
        let stored = self.node.store().stored_snapshot();
        let Some(stored) = stored.filter(|s| envelope.snapshot().is_some_and(|m| is_same(s, m)))
        else {
            // It was replaced while its message waited. The node will offer the new one.
            self.node.report_snapshot(to, SnapshotStatus::Failure);
            return Ok(());
        };
        let (index, file) = (stored.checkpoint.index(), stored.file);
        let on_chunk = (self.shared).track(TransferPhase::Sending, Some(to), index, file.size);
        let state = StateReader::open(&*self.shared.store, file, on_chunk)?;
        let mailbox = self.mailbox.clone();
        let abandoned = Arc::<AtomicBool>::default();
        let body = Outgoing { state, mailbox: mailbox.clone(), abandoned: abandoned.clone() };
        let done = move |status| mailbox.notify(Notice::SnapshotSent(to, index, status));
        self.snapshots.sending.push(Sending { to, index, term: self.node.term(), abandoned });
        self.claim_log(to, index);
        (self.transport).send_snapshot(OutgoingSnapshot::new(envelope, body, done));
        Ok(())
    }

    pub(super) fn on_snapshot_sent(&mut self, to: MemberId, index: u64, status: SnapshotStatus) {
        let sending = &mut self.snapshots.sending;
        if let Some(position) = sending.iter().position(|s| (s.to, s.index) == (to, index)) {
            sending.swap_remove(position);
        }
        self.figures.snapshots_sent += u64::from(status == SnapshotStatus::Finish);
        self.node.report_snapshot(to, status);
    }

    /// Offers the node a snapshot whose state has arrived. It takes it in its next `Ready` or
    /// not at all.
    pub(super) fn on_snapshot(&mut self, envelope: Envelope, stored: StoredSnapshot) -> Step {
        self.snapshots.offered = Some(stored);
        self.step(envelope);
        self.handle_ready()?;
        match self.snapshots.offered.take() {
            Some(declined) => self.remove_files(vec![declined.file.id]),
            None => Ok(()),
        }
    }

    pub(super) fn claim_snapshot(
        &mut self,
        taken: &Snapshot,
    ) -> Result<StoredSnapshot, StopReason> {
        self.abandon_snapshot();
        let offered = self.snapshots.offered.take_if(|s| is_same(s, taken));
        let lacking = || StoreError::Corrupt("a snapshot was accepted without its state".into());
        Ok(offered.ok_or_else(lacking)?)
    }
}

fn is_same(stored: &StoredSnapshot, snapshot: &Snapshot) -> bool {
    let (checkpoint, metadata) = (&stored.checkpoint, snapshot.get_metadata());
    (checkpoint.index(), checkpoint.term()) == (metadata.index, metadata.term)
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

/// A snapshot's state on its way to a peer. Damage found in it stops this member.
struct Outgoing<M: StateMachine> {
    state: StateReader,
    mailbox: Arc<Mailbox<M>>,
    abandoned: Arc<AtomicBool>,
}

impl<M: StateMachine> Read for Outgoing<M> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if self.abandoned.load(Relaxed) {
            return Err(io::Error::other("the snapshot is no longer of use to its receiver"));
        }
        let read = self.state.read(out);
        if let Err(error) = self.state.check() {
            self.mailbox.notify(Notice::Stop(error.into()));
        }
        read
    }
}
