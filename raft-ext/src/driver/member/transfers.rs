//! Sends and receives snapshots.

use std::io::{self, Read};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use raft::SnapshotStatus;
use raft::eraftpb::Snapshot;

use super::{RaftThread, Step};
use crate::driver::log::records::StoredSnapshot;
use crate::driver::mailbox::{Mailbox, Notice};
use crate::driver::state_file::StateReader;
use crate::driver::throttle::{Throttle, WriteLoad};
use crate::driver::{StateMachine, StopReason, TransferPhase};
use crate::store::StoreError;
use crate::transport::OutgoingSnapshot;
use crate::{Envelope, MemberId};

/// A transfer that is ahead of its limit looks again this often.
const PAUSE: Duration = Duration::from_millis(5);

#[derive(Default)]
pub struct Transfers {
    sending: Vec<Sending>,
    /// The size of the state that was last sent.
    pub sent_bytes: u64,
    /// A snapshot whose state is on disk, and which the node is deciding about.
    offered: Option<StoredSnapshot>,
    load: WriteLoad,
}

struct Sending {
    to: MemberId,
    index: u64,
    term: u64,
    abandoned: Arc<AtomicBool>,
}

impl<M: StateMachine> RaftThread<M> {
    /// Sets how fast snapshots and old entries may leave, from the writes since the last tick.
    pub(super) fn limit_catch_up(&mut self) {
        let (log, last_change) = (self.node.store(), self.applier.last_change());
        let after = |index| log.outline().bytes_after(index);
        let bytes_since = |index| after(index).saturating_sub(after(last_change));
        let (load, members) = (&mut self.transfers.load, self.node.registry().members().len());
        load.sample(last_change, bytes_since, (self.now, self.options.tick));
        log.throttle().set_limit(load.limit(self.options.catch_up_rate, members, self.now));
    }

    /// Its receiver would ignore a snapshot from an earlier term.
    pub(super) fn abandon_outdated_transfers(&self) {
        let term = self.node.term();
        self.abandon_transfers(|_, sent_in| sent_in != term);
    }

    /// Breaks off the transfers that `is_useless` picks by their receiver and their term.
    pub(super) fn abandon_transfers(&self, is_useless: impl Fn(MemberId, u64) -> bool) {
        let useless = self.transfers.sending.iter().filter(|s| is_useless(s.to, s.term));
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
        let throttle = self.node.store().throttle().sibling();
        let body =
            Outgoing { state, throttle, mailbox: mailbox.clone(), abandoned: abandoned.clone() };
        let done = move |status| mailbox.notify(Notice::SnapshotSent(to, index, status));
        self.transfers.sending.push(Sending { to, index, term: self.node.term(), abandoned });
        self.transfers.sent_bytes = file.size;
        self.snapshots.note_sent();
        self.claim_log(to, index);
        (self.transport).send_snapshot(OutgoingSnapshot::new(envelope, body, done));
        Ok(())
    }

    pub(super) fn on_snapshot_sent(&mut self, to: MemberId, index: u64, status: SnapshotStatus) {
        let sending = &mut self.transfers.sending;
        if let Some(position) = sending.iter().position(|s| (s.to, s.index) == (to, index)) {
            sending.swap_remove(position);
        }
        self.figures.snapshots_sent += u64::from(status == SnapshotStatus::Finish);
        self.node.report_snapshot(to, status);
    }

    /// Offers the node a snapshot whose state has arrived. It takes it in its next `Ready` or
    /// not at all.
    pub(super) fn on_snapshot(&mut self, envelope: Envelope, stored: StoredSnapshot) -> Step {
        self.transfers.offered = Some(stored);
        self.step(envelope);
        self.handle_ready()?;
        match self.transfers.offered.take() {
            Some(declined) => self.remove_files(vec![declined.file.id]),
            None => Ok(()),
        }
    }

    pub(super) fn claim_snapshot(
        &mut self,
        taken: &Snapshot,
    ) -> Result<StoredSnapshot, StopReason> {
        self.abandon_snapshot();
        let offered = self.transfers.offered.take_if(|s| is_same(s, taken));
        let lacking = || StoreError::Corrupt("a snapshot was accepted without its state".into());
        Ok(offered.ok_or_else(lacking)?)
    }
}

fn is_same(stored: &StoredSnapshot, snapshot: &Snapshot) -> bool {
    let (checkpoint, metadata) = (&stored.checkpoint, snapshot.get_metadata());
    (checkpoint.index(), checkpoint.term()) == (metadata.index, metadata.term)
}

/// A snapshot's state on its way to a peer. Damage found in it stops this member.
struct Outgoing<M: StateMachine> {
    state: StateReader,
    throttle: Throttle,
    mailbox: Arc<Mailbox<M>>,
    abandoned: Arc<AtomicBool>,
}

impl<M: StateMachine> Read for Outgoing<M> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        // A member that stops no longer lifts the limit, and its transport waits for this thread.
        let is_useless = || self.abandoned.load(Relaxed) || self.mailbox.shared.is_closed();
        while !is_useless() && !self.throttle.is_open(Instant::now()) {
            std::thread::sleep(PAUSE);
        }
        if is_useless() {
            return Err(io::Error::other("the snapshot is no longer of use to its receiver"));
        }
        let read = self.state.read(out);
        if let Err(error) = self.state.check() {
            self.mailbox.notify(Notice::Stop(error.into()));
        }
        read.inspect(|bytes| self.throttle.spend(*bytes as u64))
    }
}
