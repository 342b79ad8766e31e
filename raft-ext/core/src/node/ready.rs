//! The work that a node hands to its embedder.
//!
//! A `Ready` is moved several times for each entry, so it is one pointer, to a box that the node
//! uses again. What raft-rs made stays there until it is taken.

use std::mem::take;
use std::num::NonZeroU64;
use std::vec::IntoIter;

use bytes::Bytes;
use raft::eraftpb::{Entry, HardState, Message, MessageType};
use raft::{ReadState, SoftState};

use crate::message::{Envelope, SharedHeader, Signal};
use crate::node::event::Event;
use crate::node::outbox::{Addressed, Extras};
use crate::node::storage::Write;

/// One batch of work, as in raft-rs. [`Node`](crate::Node) gives the order to do it in.
#[derive(Debug)]
#[must_use = "a Ready must be carried out and given back to the node"]
pub struct Ready(pub(crate) Box<Work>);

#[derive(Debug, Default)]
pub(crate) struct Work {
    /// Absent if raft-rs has nothing but messages, and once it is given back.
    pub raw: Option<raft::Ready>,
    pub messages: Vec<Message>,
    pub number: u64,
    pub header: Option<SharedHeader>,
    /// Whether the messages must wait for the write.
    pub holds_messages: bool,
    /// Whether the write is yet to be taken, and holds more than entries and the hard state.
    pub has_rare_write: bool,
    /// Absent from nearly every `Ready`.
    pub extras: Option<Box<Extras>>,
}

impl Work {
    /// Takes what waits for the write, or else what does not.
    #[inline(always)]
    fn take_envelopes(&mut self, waits: bool) -> impl ExactSizeIterator<Item = Envelope> + use<> {
        let mut messages =
            if waits == self.holds_messages { take(&mut self.messages) } else { Vec::new() };
        let signals = self.extras.as_mut().and_then(|extras| match (waits, self.holds_messages) {
            (true, false) => None,
            (false, true) => {
                messages = take(&mut extras.prompt_messages);
                address(&mut messages, take(&mut extras.prompt_signals))
            }
            _ => address(&mut messages, take(&mut extras.signals)),
        });
        let header = match () {
            () if messages.is_empty() => None,
            // Nothing more can leave with this `Ready`.
            () if self.raw.is_none() && self.extras.is_none() => self.header.take(),
            () => self.header.clone(),
        };
        wrap(header, messages, signals)
    }
}

impl Ready {
    /// Its number, for [`Node::on_persist_ready`](crate::Node::on_persist_ready).
    #[inline]
    pub fn number(&self) -> u64 {
        self.0.number
    }

    /// The leader and this member's Raft role, if either changed.
    #[inline]
    pub fn ss(&self) -> Option<&SoftState> {
        self.0.raw.as_ref()?.ss()
    }

    /// The hard state in the write. Read it before the write is taken.
    #[inline]
    pub fn hs(&self) -> Option<&HardState> {
        let own = self.own_write().and_then(|write| write.hard_state.as_ref());
        own.or_else(|| self.0.raw.as_ref()?.hs())
    }

    /// The entries in the write, until that is taken.
    #[inline]
    pub fn entries(&self) -> &[Entry] {
        match &self.0.raw {
            Some(raw) => raw.entries(),
            None => self.own_write().map_or(&[], |write| &write.entries),
        }
    }

    /// The local record in the write, until that is taken.
    #[inline]
    pub fn local_record(&self) -> Option<&Bytes> {
        self.own_write()?.local_record.as_ref()
    }

    #[inline]
    fn own_write(&self) -> Option<&Write> {
        self.0.extras.as_ref().map(|extras| &extras.write)
    }

    /// All that must be stored, as one atomic write. Take it once.
    ///
    /// A snapshot or a rewind can be had in no other way. If one is left in the `Ready`, the member
    /// stops with [`Exclusion::Misused`](crate::Exclusion::Misused).
    #[inline]
    pub fn take_write(&mut self) -> Write {
        self.0.has_rare_write = false;
        let own = self.0.extras.as_mut().map(|extras| take(&mut extras.write)).unwrap_or_default();
        let Some(raw) = &mut self.0.raw else { return own };
        Write {
            rewind: None,
            snapshot: raw.snapshot().has_metadata().then(|| raw.snapshot().clone()),
            entries: raw.take_entries(),
            hard_state: own.hard_state.or_else(|| raw.hs().cloned()),
            local_record: own.local_record,
            must_sync: own.must_sync || raw.must_sync(),
        }
    }

    /// Messages that may be sent at once.
    #[inline]
    pub fn take_messages(&mut self) -> impl ExactSizeIterator<Item = Envelope> + use<> {
        self.0.take_envelopes(false)
    }

    /// Messages that may be sent only when this write, and all before it, are persisted.
    #[inline]
    pub fn take_persisted_messages(&mut self) -> impl ExactSizeIterator<Item = Envelope> + use<> {
        self.0.take_envelopes(true)
    }

    /// Entries to apply, with no gap in their indexes. The layer's own entries, and void ones,
    /// come as empty entries; there are no conf changes to handle.
    #[inline]
    pub fn take_committed_entries(&mut self) -> Vec<Entry> {
        match &mut self.0.extras {
            Some(extras) if !extras.committed.is_empty() => take(&mut extras.committed),
            _ => self.0.raw.as_mut().map(raft::Ready::take_committed_entries).unwrap_or_default(),
        }
    }

    /// Confirmed reads. Serve each once its index is applied.
    #[inline]
    pub fn take_read_states(&mut self) -> Vec<ReadState> {
        self.0.extras.as_mut().map(|extras| take(&mut extras.read_states)).unwrap_or_default()
    }

    /// What has happened since the last `Ready`.
    #[inline]
    pub fn take_events(&mut self) -> Vec<Event> {
        self.0.extras.as_mut().map(|extras| take(&mut extras.events)).unwrap_or_default()
    }

    /// Shows `keep` each event, and drops those that it turns down. It lets a part of your program
    /// pick out what is its own before the loop takes the rest.
    pub fn retain_events(&mut self, keep: impl FnMut(&Event) -> bool) {
        if let Some(extras) = &mut self.0.extras {
            extras.events.retain(keep);
        }
    }

    /// The same for confirmed reads.
    pub fn retain_read_states(&mut self, keep: impl FnMut(&ReadState) -> bool) {
        if let Some(extras) = &mut self.0.extras {
            extras.read_states.retain(keep);
        }
    }
}

/// The work that follows from persisting a [`Ready`].
#[derive(Debug, Default)]
pub struct LightReady {
    /// Present if there are messages.
    pub(crate) header: Option<SharedHeader>,
    pub(crate) commit_index: Option<NonZeroU64>,
    pub(crate) committed: Vec<Entry>,
    pub(crate) messages: Vec<Message>,
}

impl LightReady {
    /// The commit index, if it has risen. Saving it is optional and needs no sync; it narrows the
    /// range of writes that an emergency reports as lost.
    #[inline]
    pub fn commit_index(&self) -> Option<u64> {
        self.commit_index.map(NonZeroU64::get)
    }

    /// Messages that may be sent at once.
    #[inline]
    pub fn take_messages(&mut self) -> impl ExactSizeIterator<Item = Envelope> + use<> {
        wrap(self.header.take(), take(&mut self.messages), None)
    }

    /// Entries to apply, as from [`Ready::take_committed_entries`].
    #[inline]
    pub fn take_committed_entries(&mut self) -> Vec<Entry> {
        take(&mut self.committed)
    }
}

/// The signals that go with the blank messages. Nearly always there are none.
type Signals = Option<Box<IntoIter<Box<Signal>>>>;

/// Adds a blank message for each signal, which names its recipient.
#[cold]
fn address(messages: &mut Vec<Message>, signals: Vec<Addressed>) -> Signals {
    let (recipients, signals): (Vec<_>, Vec<_>) = signals.into_iter().unzip();
    messages.extend(recipients.into_iter().map(|to| Message { to: to.0, ..Message::default() }));
    Some(Box::new(signals.into_iter()))
}

/// A plain `map` lets `Vec::extend` build each envelope in its place.
#[inline(always)]
fn wrap(
    header: Option<SharedHeader>,
    messages: Vec<Message>,
    mut signals: Signals,
) -> impl ExactSizeIterator<Item = Envelope> {
    // raft-rs never sends a message of the default kind.
    let is_blank = |message: &Message| message.get_msg_type() == MessageType::MsgHup;
    messages.into_iter().map(move |message| Envelope {
        header: header.clone().expect("messages come with a header"),
        signal: signals.as_mut().filter(|_| is_blank(&message)).and_then(|rest| rest.next()),
        message,
    })
}
