//! What the layer itself has for the next `Ready`.

use raft::ReadState;
use raft::eraftpb::{Entry, Message};

use crate::message::Signal;
use crate::node::event::Event;
use crate::node::storage::Write;
use crate::types::MemberId;
use crate::types::limits::MAX_QUEUED;

/// A signal and its recipient.
pub(crate) type Addressed = (MemberId, Box<Signal>);

/// What a `Ready` holds besides raft-rs's work.
#[derive(Debug, Default)]
pub(crate) struct Extras {
    pub signals: Vec<Addressed>,
    /// What leaves at once, when all else waits for a slow disk.
    pub prompt_messages: Vec<Message>,
    pub prompt_signals: Vec<Addressed>,
    pub events: Vec<Event>,
    pub read_states: Vec<ReadState>,
    /// What to store besides raft-rs's write or, on entering an epoch, in place of it.
    pub write: Write,
    /// Takes the place of raft-rs's committed entries when some of them are the layer's.
    pub committed: Vec<Entry>,
}

#[derive(Default)]
pub(crate) struct Outbox {
    /// Absent while empty, like all boxed state: a process may hold thousands of idle nodes.
    extras: Option<Box<Extras>>,
    /// Something has happened that the next `ready` must follow up.
    has_chores: bool,
}

impl Outbox {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.extras.is_none()
    }

    #[inline]
    pub fn take(&mut self) -> Option<Box<Extras>> {
        self.extras.take()
    }

    pub fn has_chores(&self) -> bool {
        self.has_chores
    }

    pub fn ask_for_chores(&mut self) {
        self.has_chores = true;
    }

    pub fn end_chores(&mut self) {
        self.has_chores = false;
    }

    fn extras(&mut self) -> &mut Extras {
        self.extras.get_or_insert_default()
    }

    /// A signal that does not fit is lost, as it might be on the way, and is sent again later. The
    /// refusal of a proposal is sent only once, so it always fits: it takes the place of entries
    /// that would have waited for the same `Ready`.
    pub fn send(&mut self, to: MemberId, signal: Signal) {
        let signals = &mut self.extras().signals;
        if signals.len() < MAX_QUEUED || matches!(signal, Signal::Dropped { .. }) {
            signals.push((to, Box::new(signal)));
        }
    }

    pub fn withdraw_signals(&mut self, is_withdrawn: impl Fn(&Signal) -> bool) {
        self.extras().signals.retain(|(_, signal)| !is_withdrawn(signal));
    }

    /// Lets `messages`, and the signals that promise nothing of the disk, leave before the write.
    pub fn hasten(&mut self, messages: impl Iterator<Item = Message>) {
        let Extras { signals, prompt_messages, prompt_signals, .. } = self.extras();
        prompt_messages.extend(messages);
        prompt_signals.extend(signals.extract_if(.., |(_, signal)| signal.needs_no_write()));
    }

    pub fn emit(&mut self, event: Event) {
        let events = &mut self.extras().events;
        if event != Event::PeersChanged || !events.contains(&event) {
            events.push(event);
        }
    }

    pub fn confirm_read(&mut self, read: ReadState) {
        self.extras().read_states.push(read);
    }

    pub fn withdraw_reads(&mut self) -> Vec<ReadState> {
        self.extras
            .as_mut()
            .map(|extras| std::mem::take(&mut extras.read_states))
            .unwrap_or_default()
    }

    pub fn store(&mut self, write: Write) {
        assert!(self.extras().write.is_empty(), "a `Ready` has one write");
        self.extras().write = write;
    }

    pub fn apply(&mut self, committed: Vec<Entry>) {
        self.extras().committed = committed;
    }
}
