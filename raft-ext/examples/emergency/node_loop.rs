//! A `Ready` loop with the operator's adapter in it. The replicated state is a string of bytes, and
//! a command is added to its end. It never compacts its log, so it meets no snapshot.

use std::sync::{Arc, Mutex};

use raft_ext::admin::server::LoopAdapter;
use raft_ext::{Envelope, Node, Ready};

use super::storage::Memory;

pub struct NodeLoop {
    pub node: Node<Memory>,
    adapter: LoopAdapter<Memory>,
    pub state: Vec<u8>,
    pub outbox: Vec<Envelope>,
}

#[derive(Clone)]
pub struct Member(Arc<Mutex<NodeLoop>>);

impl Member {
    pub fn new(node: Node<Memory>, adapter: LoopAdapter<Memory>) -> Self {
        Self(Arc::new(Mutex::new(NodeLoop {
            node,
            adapter,
            state: Vec::new(),
            outbox: Vec::new(),
        })))
    }

    /// Does `work`, and then all that the node and the operator have waiting.
    pub fn with<T>(&self, work: impl FnOnce(&mut NodeLoop) -> T) -> T {
        let inner = &mut *self.0.lock().expect("the loop has not panicked");
        let result = work(inner);
        while let Some(ready) = inner.adapter.ready(&mut inner.node) {
            inner.carry_out(ready);
        }
        result
    }
}

impl NodeLoop {
    fn carry_out(&mut self, mut ready: Ready) {
        self.outbox.extend(ready.take_messages());
        let write = ready.take_write();
        if write.rewind.as_ref().is_some_and(|rewind| rewind.keep.is_none()) {
            self.state.clear();
        }
        self.node.mut_store().write(write);
        self.state.extend(ready.take_committed_entries().into_iter().flat_map(|entry| entry.data));
        self.outbox.extend(ready.take_persisted_messages());

        let mut light = self.node.advance_append(ready);
        self.outbox.extend(light.take_messages());
        self.state.extend(light.take_committed_entries().into_iter().flat_map(|entry| entry.data));
        self.node.advance_apply();
    }
}
