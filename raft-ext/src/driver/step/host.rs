//! What comes out of a step.

use raft::ReadState;
use raft::eraftpb::Entry;

use crate::driver::job::{Job, Outgoing};
use crate::driver::log::Log;
use crate::{Envelope, Event, MemberInfo, Node, Ready, StepError, Write};

/// Takes a step's outputs as they are made, so that the disk and the network work while the step
/// goes on. No method may block.
pub trait Host<M> {
    fn send(&mut self, envelope: Envelope);

    /// However it goes, the member must be told of the [end](Outgoing::end).
    fn send_snapshot(&mut self, envelope: Envelope, state: Outgoing);

    /// A write and a check must not overlap. Other jobs may run side by side, in any order.
    fn start(&mut self, job: Job<M>);

    /// The step has no more to send.
    fn flush(&mut self) {}

    fn set_peers(&mut self, _: &[MemberInfo]) {}

    /// Shows a checker what crosses the node's boundary.
    fn see(&mut self, _: &Node<Log>, _: Seen<'_>) {}
}

#[cfg_attr(not(feature = "simulation"), expect(dead_code, reason = "only a checker looks"))]
pub enum Seen<'a> {
    Stepping(&'a Envelope),
    Stepped(&'a Result<(), StepError>),
    /// Nothing of it is done yet.
    Ready(&'a Work),
    /// The write of the `Ready` with this number is readable, and goes with the next batch.
    Staged(u64),
    Persisted(u64),
    Applying(&'a Entry),
    /// The machine is back, and stands at this index.
    Restored(u64),
}

/// All that a `Ready` asks for.
pub struct Work {
    pub number: u64,
    pub write: Write,
    pub messages: Vec<Envelope>,
    pub persisted: Vec<Envelope>,
    pub events: Vec<Event>,
    pub committed: Vec<Entry>,
    pub reads: Vec<ReadState>,
}

impl Work {
    pub(super) fn take_from(ready: &mut Ready) -> Self {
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
