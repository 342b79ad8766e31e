//! What the layer itself has for the next `Ready`.

use raft::ReadState;

use crate::envelope::Signal;
use crate::limits::MAX_QUEUED;
use crate::{Event, MemberId, Write};

#[derive(Debug, Default)]
pub(crate) struct Outbox {
    pub signals: Vec<(MemberId, Box<Signal>)>,
    pub events: Vec<Event>,
    pub read_states: Vec<ReadState>,
    pub local_record: Option<bytes::Bytes>,
    /// The write that enters a new epoch, in place of raft-rs's.
    pub rewrite: Option<Box<Write>>,
}

impl Outbox {
    /// A signal that does not fit is lost, as it might be on the way. All are sent again.
    pub fn send(&mut self, to: MemberId, signal: Signal) {
        if self.signals.len() < MAX_QUEUED {
            self.signals.push((to, Box::new(signal)));
        }
    }

    pub fn emit(&mut self, event: Event) {
        if event != Event::PeersChanged || !self.events.contains(&event) {
            self.events.push(event);
        }
    }
}
