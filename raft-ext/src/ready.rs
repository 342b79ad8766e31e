//! The work that a node hands to its embedder.

use std::mem::take;
use std::vec;

use bytes::Bytes;
use raft::eraftpb::{Entry, HardState, Message};
use raft::{ReadState, SoftState};

use crate::envelope::{Body, Header, Signal};
use crate::outbox::Outbox;
use crate::{Envelope, Event, MemberId, Write};

/// One batch of work, as in raft-rs. [`Node`](crate::Node) gives the order to do it in.
#[derive(Debug)]
#[must_use = "a Ready must be carried out and given back to the node"]
pub struct Ready {
    pub(crate) number: u64,
    pub(crate) raw: raft::Ready,
    pub(crate) header: Header,
    pub(crate) hard_state: Option<HardState>,
    pub(crate) must_sync: bool,
    pub(crate) committed: Vec<Entry>,
    pub(crate) messages: Vec<Message>,
    /// Whether the messages must wait for the write.
    pub(crate) holds_messages: bool,
    /// Absent from nearly every `Ready`.
    pub(crate) outbox: Option<Box<Outbox>>,
}

impl Ready {
    /// One that holds only the layer's own work.
    pub(crate) fn without_raft(number: u64, header: Header, outbox: Option<Box<Outbox>>) -> Self {
        let (raw, committed, messages) = Default::default();
        Self {
            number,
            raw,
            header,
            hard_state: None,
            must_sync: false,
            committed,
            messages,
            holds_messages: true,
            outbox,
        }
    }

    /// Its number, for [`Node::on_persist_ready`](crate::Node::on_persist_ready).
    #[inline]
    pub fn number(&self) -> u64 {
        self.number
    }

    /// The leader and this member's Raft role, if either changed.
    #[inline]
    pub fn ss(&self) -> Option<&SoftState> {
        self.raw.ss()
    }

    /// The hard state in the write, until that is taken.
    #[inline]
    pub fn hs(&self) -> Option<&HardState> {
        self.rewrite().map_or(&self.hard_state, |write| &write.hard_state).as_ref()
    }

    /// The entries in the write, until that is taken.
    #[inline]
    pub fn entries(&self) -> &[Entry] {
        self.rewrite().map_or(self.raw.entries(), |write| &write.entries)
    }

    /// The local record in the write, until that is taken.
    #[inline]
    pub fn local_record(&self) -> Option<&Bytes> {
        let outbox = self.outbox.as_ref()?;
        self.rewrite().map_or(&outbox.local_record, |write| &write.local_record).as_ref()
    }

    #[inline]
    fn rewrite(&self) -> Option<&Write> {
        self.outbox.as_ref()?.rewrite.as_deref()
    }

    /// All that must be stored, as one atomic write. Take it once.
    #[inline]
    pub fn take_write(&mut self) -> Write {
        if let Some(write) = self.outbox.as_mut().and_then(|outbox| outbox.rewrite.take()) {
            return *write;
        }
        let snapshot = self.raw.snapshot();
        Write {
            rewind: None,
            snapshot: snapshot.has_metadata().then(|| snapshot.clone()),
            entries: self.raw.take_entries(),
            hard_state: self.hard_state.take(),
            local_record: self.outbox.as_mut().and_then(|outbox| outbox.local_record.take()),
            must_sync: self.must_sync,
        }
    }

    /// Messages that may be sent at once.
    #[inline]
    pub fn take_messages(&mut self) -> Messages {
        self.messages_if(!self.holds_messages)
    }

    /// Messages that may be sent only when this write, and all before it, are persisted.
    #[inline]
    pub fn take_persisted_messages(&mut self) -> Messages {
        self.messages_if(self.holds_messages)
    }

    #[inline]
    fn messages_if(&mut self, wanted: bool) -> Messages {
        if !wanted {
            return Messages::new(self.header, Vec::new(), Vec::new());
        }
        let signals = self.outbox.as_mut().map(|outbox| take(&mut outbox.signals));
        Messages::new(self.header, take(&mut self.messages), signals.unwrap_or_default())
    }

    /// Entries to apply, with no gap in their indexes. The layer's own entries, and void ones,
    /// come as empty entries; there are no conf changes to handle.
    #[inline]
    pub fn take_committed_entries(&mut self) -> Vec<Entry> {
        take(&mut self.committed)
    }

    /// Confirmed reads. Serve each once its index is applied.
    #[inline]
    pub fn take_read_states(&mut self) -> Vec<ReadState> {
        self.outbox.as_mut().map(|outbox| take(&mut outbox.read_states)).unwrap_or_default()
    }

    /// What has happened since the last `Ready`.
    #[inline]
    pub fn take_events(&mut self) -> Vec<Event> {
        self.outbox.as_mut().map(|outbox| take(&mut outbox.events)).unwrap_or_default()
    }
}

/// The work that follows from persisting a [`Ready`].
#[derive(Debug)]
pub struct LightReady {
    pub(crate) header: Header,
    pub(crate) commit_index: Option<u64>,
    pub(crate) committed: Vec<Entry>,
    pub(crate) messages: Vec<Message>,
}

impl LightReady {
    /// The commit index, if it has risen. Saving it is optional and needs no sync; it narrows the
    /// range of writes that an emergency reports as lost.
    #[inline]
    pub fn commit_index(&self) -> Option<u64> {
        self.commit_index
    }

    /// Messages that may be sent at once.
    #[inline]
    pub fn take_messages(&mut self) -> Messages {
        Messages::new(self.header, take(&mut self.messages), Vec::new())
    }

    /// Entries to apply, as from [`Ready::take_committed_entries`].
    #[inline]
    pub fn take_committed_entries(&mut self) -> Vec<Entry> {
        take(&mut self.committed)
    }
}

/// Envelopes to send, in order.
#[derive(Debug)]
pub struct Messages {
    header: Header,
    raft: vec::IntoIter<Message>,
    signals: vec::IntoIter<(MemberId, Box<Signal>)>,
}

impl Messages {
    #[inline]
    fn new(header: Header, raft: Vec<Message>, signals: Vec<(MemberId, Box<Signal>)>) -> Self {
        Self { header, raft: raft.into_iter(), signals: signals.into_iter() }
    }
}

impl Iterator for Messages {
    type Item = Envelope;

    #[inline]
    fn next(&mut self) -> Option<Envelope> {
        let header = self.header;
        match self.raft.next() {
            Some(message) => {
                Some(Envelope { header, to: MemberId(message.to), body: Body::Raft(message) })
            }
            None => self.signals.next().map(|(to, signal)| Envelope {
                header,
                to,
                body: Body::Signal(signal),
            }),
        }
    }

    #[inline]
    fn size_hint(&self) -> (usize, Option<usize>) {
        let len = self.raft.len() + self.signals.len();
        (len, Some(len))
    }
}

impl ExactSizeIterator for Messages {}
