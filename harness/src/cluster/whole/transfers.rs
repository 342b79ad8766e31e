//! The transport of whole members. A snapshot's state travels beside its envelope.

use std::io::Read;

use bytes::Bytes;
use raft_ext::driver::simulation::Outgoing;
use raft_ext::raft::SnapshotStatus;
use raft_ext::transport::Inbox;
use raft_ext::{Envelope, Epoch};

use crate::{Cluster, Incident};

/// Names the snapshot in an envelope, and its way.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::cluster) struct Transfer {
    from: u64,
    to: u64,
    epoch: Epoch,
    index: u64,
}

impl Transfer {
    fn of(envelope: &Envelope) -> Option<Self> {
        let index = envelope.snapshot()?.get_metadata().index;
        Some(Self { from: envelope.from().0, to: envelope.to().0, epoch: envelope.epoch(), index })
    }
}

impl Cluster {
    /// The state leaves at once, so it can arrive twice, or after its sender has gone.
    pub(super) fn begin_transfer(&mut self, envelope: &Envelope, mut state: Outgoing) {
        let (transfer, mut bytes) = (Transfer::of(envelope).expect("a snapshot"), Vec::new());
        state.read_to_end(&mut bytes).expect("a snapshot that can be read");
        self.states.insert(transfer, Bytes::from(bytes));
        self.whole(transfer.from).outgoing.push((transfer, state));
    }

    /// Queues an envelope for its recipient's next turn.
    pub(in crate::cluster) fn deliver_whole(&mut self, envelope: Envelope) {
        let Some(transfer) = Transfer::of(&envelope) else {
            return self.whole(envelope.to().0).mailbox.deliver(vec![envelope]);
        };
        let is_received = self.receive(envelope, &self.states[&transfer].clone());
        self.incidents.extend(is_received.then_some(Incident::SnapshotReceived));
        self.end_transfer(transfer, is_received);
    }

    /// A snapshot that is lost on a link which works breaks off half-way.
    pub(in crate::cluster) fn lose_whole(&mut self, envelope: &Envelope) {
        let (from, to) = (envelope.from().0, envelope.to().0);
        if let Some(transfer) = Transfer::of(envelope) {
            if self.is_up(to) && self.connects(from, to) {
                let state = self.states[&transfer].clone();
                let is_received = self.receive(envelope.clone(), &state[..state.len() / 2]);
                assert!(!is_received, "m{to} took half a snapshot");
                self.incidents.push(Incident::TransferBroken);
            }
            self.end_transfer(transfer, false);
        } else if self.shell().reports_loss && self.is_up(from) {
            self.whole(from).mailbox.unreachable(envelope.to());
        }
    }

    fn receive(&mut self, envelope: Envelope, mut state: &[u8]) -> bool {
        let to = envelope.to().0;
        let received = self.whole(to).mailbox.receive_snapshot(envelope, &mut state);
        !self.end_if_halted(to) && received.is_ok()
    }

    fn end_transfer(&mut self, transfer: Transfer, is_received: bool) {
        if !self.is_up(transfer.from) {
            return;
        }
        let sender = self.whole(transfer.from);
        if let Some(at) = sender.outgoing.iter().position(|(own, _)| *own == transfer) {
            let status = if is_received { SnapshotStatus::Finish } else { SnapshotStatus::Failure };
            sender.mailbox.notify(sender.outgoing.remove(at).1.end(status));
        }
    }
}
