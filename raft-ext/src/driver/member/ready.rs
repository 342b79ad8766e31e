//! Carries out a `Ready`.

use super::disk::AfterSync;
use super::{RaftThread, Step};
use crate::driver::{StateMachine, Uncertainty};
use crate::{Envelope, Event, Refusal};

impl<M: StateMachine> RaftThread<M> {
    pub(super) fn handle_ready(&mut self) -> Step {
        if !self.node.has_ready() {
            return Ok(());
        }
        let mut ready = self.node.ready();
        let (number, events) = (ready.number(), ready.take_events());
        let (messages, persisted) = (ready.take_messages(), ready.take_persisted_messages());
        let (committed, reads) = (ready.take_committed_entries(), ready.take_read_states());
        let write = ready.take_write();
        let needs_sync = write.must_sync;

        let rewind = write.rewind.as_ref();
        if rewind.is_some_and(|rewind| rewind.keep.is_none()) {
            // Before the store forgets: a crash in between restores the old state, whereas the
            // other order would leave it under the new history.
            self.start_over()?;
        }
        let snapshot = write.snapshot.as_ref().map(|s| self.claim_snapshot(s));
        let snapshot = snapshot.transpose()?;
        self.node.mut_store().stage(write, snapshot.clone());
        self.start_write()?;
        self.node.advance_append_async(ready);

        self.send_or_hold(messages)?;
        self.handle_events(events);
        self.follow_epoch();
        if let Some(snapshot) = snapshot {
            self.abandon_proposals(Uncertainty::SnapshotSkipped);
            self.after_sync(AfterSync::Restore(snapshot));
        }
        let done = AfterSync::Ready(number, persisted.collect());
        if needs_sync {
            self.after_sync(done)
        } else {
            self.after_earlier_readies(done)
        }
        self.reads.confirm(reads);
        self.apply(committed)
    }

    fn send_or_hold(&mut self, messages: impl Iterator<Item = Envelope>) -> Step {
        if self.disk.holds_messages() {
            self.after_sync(AfterSync::Send(messages.collect()));
            return Ok(());
        }
        self.send(messages)
    }

    pub(super) fn send(&mut self, messages: impl IntoIterator<Item = Envelope>) -> Step {
        for mut envelope in messages {
            self.pace(&mut envelope);
            match envelope.snapshot() {
                Some(_) => self.send_snapshot(envelope)?,
                None => self.transport.send(envelope),
            }
        }
        Ok(())
    }

    fn handle_events(&mut self, events: Vec<Event>) {
        for event in events {
            self.shared.record(event.clone());
            self.figures.count(&event);
            match event {
                Event::PeersChanged => self.transport.set_peers(&self.node.peers()),
                Event::ReadFailed { context, refusal } => self.refuse_reads(&context, refusal),
                Event::EntryVoided { context, line, .. } => {
                    self.refuse_proposal(&context, Refusal::LineInactive { line })
                }
                // Only the first entry of a batch has a tag.
                Event::ProposalRefused { contexts, refusal } => contexts
                    .first()
                    .into_iter()
                    .for_each(|tag| self.refuse_proposal(tag, refusal.clone())),
                Event::Fenced { .. } => self.abandon_requests(Uncertainty::Fenced),
                Event::Excluded(exclusion) => self.exclusion = Some(exclusion),
                event => self.end_admin(event),
            }
        }
    }

    /// An index, or a read confirmed at one, means nothing in another epoch.
    pub(super) fn follow_epoch(&mut self) {
        if self.epoch != self.node.epoch() {
            self.epoch = self.node.epoch();
            self.abandon_requests(Uncertainty::EpochChanged);
        }
    }

    fn abandon_requests(&mut self, why: Uncertainty) {
        self.abandon_proposals(why);
        self.abandon_reads(why);
        self.abandon_snapshot_requests(why);
    }
}
