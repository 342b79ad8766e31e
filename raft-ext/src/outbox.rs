//! What the layer itself has for the next `Ready`.

use raft::ReadState;
use raft::eraftpb::{Entry, Message, MessageType};

use crate::envelope::Signal;
use crate::limits::MAX_QUEUED;
use crate::{Event, MemberId, Write};

#[derive(Debug, Default)]
pub(crate) struct Outbox {
    pub signals: Vec<(MemberId, Box<Signal>)>,
    /// What leaves at once, when all else waits for a slow disk.
    pub prompt_messages: Vec<Message>,
    pub prompt_signals: Vec<(MemberId, Box<Signal>)>,
    pub events: Vec<Event>,
    pub read_states: Vec<ReadState>,
    /// What to store besides raft-rs's write or, on entering an epoch, in place of it.
    pub write: Write,
    /// Takes the place of raft-rs's committed entries when some of them are the layer's.
    pub committed: Vec<Entry>,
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

/// raft-rs never sends this kind.
const STAND_IN: MessageType = MessageType::MsgHup;

/// Signals that are leaving among raft-rs's messages.
pub(crate) struct Signals(std::vec::IntoIter<(MemberId, Box<Signal>)>);

impl Signals {
    /// Takes the signals in `queue`, and adds a stand-in for each to `messages`.
    #[cold]
    pub fn take(
        queue: &mut Vec<(MemberId, Box<Signal>)>,
        messages: &mut Vec<Message>,
    ) -> Option<Box<Self>> {
        let stand_in = |(to, _): &(MemberId, _)| Message {
            msg_type: STAND_IN,
            to: to.0,
            ..Message::default()
        };
        messages.extend(queue.iter().map(stand_in));
        (!queue.is_empty()).then(|| Box::new(Self(std::mem::take(queue).into_iter())))
    }

    /// The next signal, if a message of this kind stands in for one.
    #[cold]
    pub fn in_place_of(&mut self, kind: MessageType) -> Option<Box<Signal>> {
        if kind == STAND_IN { self.0.next().map(|(_, signal)| signal) } else { None }
    }
}
