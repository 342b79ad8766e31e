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

#[derive(Debug, Default)]
pub(crate) struct Outbox {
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

impl Outbox {
    /// A signal that does not fit is lost, as it might be on the way, and is sent again later. The
    /// refusal of a proposal is sent only once, so it always fits: it takes the place of entries
    /// that would have waited for the same `Ready`.
    pub fn send(&mut self, to: MemberId, signal: Signal) {
        if self.signals.len() < MAX_QUEUED || matches!(signal, Signal::Dropped { .. }) {
            self.signals.push((to, Box::new(signal)));
        }
    }

    pub fn emit(&mut self, event: Event) {
        if event != Event::PeersChanged || !self.events.contains(&event) {
            self.events.push(event);
        }
    }
}
