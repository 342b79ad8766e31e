//! Members on `Ready` loops with the adapter, whose writes are persisted only when a test says so.

use raft_ext::admin::server::{LoopAdapter, LoopMember};
use raft_ext::{Config, Envelope, Node};

use crate::storage::Memory;

pub struct Loop {
    pub node: Node<Memory>,
    adapter: LoopAdapter<Memory>,
    pub member: LoopMember<Memory>,
    /// The last `Ready`, until it is persisted, and the messages that wait for that.
    unpersisted: (Option<u64>, Vec<Envelope>),
    outbox: Vec<Envelope>,
}

pub fn node(config: &Config, storage: Memory) -> Node<Memory> {
    Node::new(config, storage, &slog::Logger::root(slog::Discard, slog::o!())).unwrap()
}

impl Loop {
    pub fn new(config: &Config, storage: Memory) -> Self {
        let ((adapter, member), node) = (LoopAdapter::new(|| ()), node(config, storage));
        Self { node, adapter, member, unpersisted: (None, Vec::new()), outbox: Vec::new() }
    }

    /// Carries out each `Ready`, and persists none.
    pub fn work(&mut self) {
        while let Some(mut ready) = self.adapter.ready(&mut self.node) {
            assert!(ready.take_read_states().is_empty(), "the loop began no read");
            self.outbox.extend(ready.take_messages());
            self.node.mut_store().write(ready.take_write());
            self.unpersisted.0 = Some(ready.number());
            self.unpersisted.1.extend(ready.take_persisted_messages());
            self.node.advance_append_async(ready);
            self.node.advance_apply();
        }
    }

    pub fn persist(&mut self) {
        if let (Some(number), messages) = std::mem::take(&mut self.unpersisted) {
            self.node.on_persist_ready(number);
            self.outbox.extend(messages);
        }
        self.work();
    }
}

/// Persists what is written, ticks, and delivers what `passes`.
pub fn round(loops: &mut [Loop], passes: impl Fn(&Envelope) -> bool) {
    let mut network = Vec::new();
    for one in loops.iter_mut() {
        one.persist();
        one.node.tick();
        one.work();
        network.append(&mut one.outbox);
    }
    for envelope in network.into_iter().filter(passes) {
        let Some(to) = loops.iter_mut().find(|one| one.node.id() == envelope.to()) else {
            continue;
        };
        let _ = match envelope.raft_message().filter(|_| envelope.is_bare()) {
            Some(message) => to.node.step_bare(message.clone()),
            None => to.node.step(envelope),
        };
        to.work();
    }
}
