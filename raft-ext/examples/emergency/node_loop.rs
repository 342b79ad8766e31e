//! A `Ready` loop that keeps what an operator may ask about. The replicated state is a string of
//! bytes, and a command is added to its end. It never compacts its log, so it meets no snapshot.

use std::collections::VecDeque;
use std::time::SystemTime;

use raft_ext::raft::ReadState;
use raft_ext::raft::eraftpb::Entry;
use raft_ext::{Envelope, Event, Node, Quarantine};

use super::storage::Memory;

/// How many events and confirmed reads are kept for the requests that wait for them.
const KEPT: usize = 1024;

pub struct NodeLoop {
    pub node: Node<Memory>,
    pub state: Vec<u8>,
    pub applied: u64,
    pub outbox: Vec<Envelope>,
    pub events: VecDeque<(SystemTime, Event)>,
    pub reads: VecDeque<ReadState>,
    pub reads_begun: u64,
    pub quarantines: Vec<Quarantine>,
}

impl NodeLoop {
    pub fn new(node: Node<Memory>) -> Self {
        Self {
            node,
            state: Vec::new(),
            applied: 0,
            outbox: Vec::new(),
            events: VecDeque::new(),
            reads: VecDeque::new(),
            reads_begun: 0,
            quarantines: Vec::new(),
        }
    }

    pub fn handle_ready(&mut self) {
        let mut ready = self.node.ready();
        self.outbox.extend(ready.take_messages());
        let write = ready.take_write();
        if let Some(rewind) = &write.rewind {
            self.quarantines.extend(rewind.quarantine.clone());
            if rewind.keep.is_none() {
                (self.state, self.applied) = (Vec::new(), 0);
            }
        }
        self.node.mut_store().write(write);
        self.apply(ready.take_committed_entries());
        // Requests end with these, so they are kept only now that the write is persisted.
        keep(&mut self.events, ready.take_events().into_iter().map(|e| (SystemTime::now(), e)));
        keep(&mut self.reads, ready.take_read_states());
        self.outbox.extend(ready.take_persisted_messages());

        let mut light = self.node.advance_append(ready);
        self.outbox.extend(light.take_messages());
        self.apply(light.take_committed_entries());
        self.node.advance_apply();
    }

    fn apply(&mut self, entries: Vec<Entry>) {
        for entry in entries {
            self.state.extend(entry.data);
            self.applied = entry.index;
        }
    }
}

fn keep<T>(latest: &mut VecDeque<T>, more: impl IntoIterator<Item = T>) {
    latest.extend(more);
    latest.drain(..latest.len().saturating_sub(KEPT));
}
