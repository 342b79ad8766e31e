//! Carries out a `Ready`.

use raft::ReadState;
use raft::eraftpb::Entry;

use super::disk::AfterSync;
use super::{RaftThread, Step};
use crate::driver::{StateMachine, Uncertainty};
use crate::{Envelope, Event, Ready, Refusal, Write};

/// All that a `Ready` asks for.
pub struct Work {
    number: u64,
    write: Write,
    messages: Vec<Envelope>,
    persisted: Vec<Envelope>,
    events: Vec<Event>,
    committed: Vec<Entry>,
    reads: Vec<ReadState>,
}

impl Work {
    fn take_from(ready: &mut Ready) -> Self {
        Self {
            number: ready.number(),
            events: ready.take_events(),
            messages: ready.take_messages().collect(),
            persisted: ready.take_persisted_messages().collect(),
            committed: ready.take_committed_entries(),
            reads: ready.take_read_states(),
            write: ready.take_write(),
        }
    }
}

impl<M: StateMachine> RaftThread<M> {
    pub(super) fn handle_ready(&mut self) -> Step {
        if self.start_over.is_some() {
            return self.continue_start_over();
        }
        if !self.node.has_ready() {
            return Ok(());
        }
        let uncopied = self.uncopied_state();
        let mut ready = self.node.ready();
        let work = Work::take_from(&mut ready);
        if work.write.rewind.as_ref().is_some_and(|rewind| rewind.keep.is_none()) {
            self.node.advance_append_async(ready);
            return self.begin_start_over(work, uncopied);
        }
        self.carry_out(work, Some(ready))
    }

    /// `ready` is the one that the work came from, unless the node has it back already.
    pub(super) fn carry_out(&mut self, work: Work, ready: Option<Ready>) -> Step {
        let Work { number, write, messages, persisted, events, committed, reads } = work;
        let needs_sync = write.must_sync;
        let snapshot = write.snapshot.as_ref().map(|s| self.claim_snapshot(s));
        let snapshot = snapshot.transpose()?;
        self.node.mut_store().stage(write, snapshot.clone());
        self.start_write()?;
        if let Some(ready) = ready {
            self.node.advance_append_async(ready);
        }

        self.send_or_hold(messages)?;
        self.handle_events(events);
        self.follow_epoch();
        if let Some(snapshot) = snapshot {
            self.abandon_proposals(Uncertainty::SnapshotSkipped);
            self.after_sync(AfterSync::Restore(snapshot));
        }
        let done = AfterSync::Ready(number, persisted);
        if needs_sync {
            self.after_sync(done)
        } else {
            self.after_earlier_readies(done)
        }
        self.reads.confirm(reads);
        self.apply(committed)
    }

    fn send_or_hold(&mut self, messages: Vec<Envelope>) -> Step {
        if self.disk.holds_messages() {
            self.after_sync(AfterSync::Send(messages));
            return Ok(());
        }
        self.send(messages)
    }

    pub(super) fn send(&mut self, messages: impl IntoIterator<Item = Envelope>) -> Step {
        for envelope in messages {
            if let Some(envelope) = self.commit_news.screen(envelope, self.now) {
                self.send_now(envelope)?;
            }
        }
        Ok(())
    }

    pub(super) fn send_now(&mut self, envelope: Envelope) -> Step {
        let Some(envelope) = self.pace(envelope) else { return Ok(()) };
        match envelope.snapshot() {
            Some(_) => self.send_snapshot(envelope)?,
            None => self.transport.send(envelope),
        }
        Ok(())
    }

    /// Tells the followers what has been committed, before this member goes.
    pub(super) fn send_last_news(&mut self) -> Step {
        while let Some(news) = self.commit_news.pop_any() {
            self.send_now(news)?;
        }
        self.transport.flush();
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
