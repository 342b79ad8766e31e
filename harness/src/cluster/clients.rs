//! Clients. Each operation goes to one member, once, and ends with that member's process.

use raft_ext::raft::ReadState;
use raft_ext::{Epoch, Event, Refusal, ReleaseLine};

use super::clock::PATIENCE;
use super::{Body, Cluster};
use crate::check::{Call, Seen};
use crate::{Command, Detail, Machine, line};

/// Names a client operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Op(pub(crate) u64);

/// What a client has been told.
#[derive(Clone, Debug)]
pub enum Reply {
    /// Nothing yet.
    Pending,
    /// The write is durable and applied.
    Written {
        /// The member's epoch.
        epoch: Epoch,
        /// Where the write took effect.
        index: u64,
    },
    /// The result of a linearizable read.
    Value {
        /// The member's epoch.
        epoch: Epoch,
        /// What the member had applied.
        index: u64,
        /// The value, if the key has one.
        value: Option<String>,
    },
    /// The operation certainly had no effect.
    Refused(Refusal),
    /// A gated write lost a race with a downgrade.
    Voided,
    /// The member stopped or was fenced first.
    Unknown,
}

impl Reply {
    /// Whether this acknowledges a write.
    pub fn is_written(&self) -> bool {
        matches!(self, Self::Written { .. })
    }

    /// The value read. Panics unless a read succeeded.
    #[track_caller]
    pub fn value(&self) -> Option<&str> {
        match self {
            Self::Value { value, .. } => value.as_deref(),
            other => panic!("the read gave {other:?}"),
        }
    }

    /// The epoch and index at which the operation succeeded.
    pub fn position(&self) -> Option<(Epoch, u64)> {
        match *self {
            Self::Written { epoch, index } | Self::Value { epoch, index, .. } => {
                Some((epoch, index))
            }
            _ => None,
        }
    }
}

/// The operations that one process has yet to answer.
#[derive(Default)]
pub(super) struct Waiting {
    writes: Vec<Op>,
    /// Reads without an index yet, by context.
    unconfirmed: Vec<(Vec<u8>, Op)>,
    /// Reads waiting for the state machine to reach an index.
    confirmed: Vec<(Epoch, u64, Op)>,
}

impl Waiting {
    fn take_unconfirmed(&mut self, context: &[u8]) -> Option<Op> {
        let position = self.unconfirmed.iter().position(|(own, _)| own == context)?;
        Some(self.unconfirmed.remove(position).1)
    }
}

impl Cluster {
    /// Proposes a put through member `id`.
    pub fn start_put(&mut self, id: u64, key: &str, value: &str) -> Op {
        self.start_write(id, None, key, value)
    }

    /// Proposes an append, which is gated on the release line `gate`.
    pub fn start_append(&mut self, id: u64, gate: &str, key: &str, value: &str) -> Op {
        self.start_write(id, Some(line(gate)), key, value)
    }

    pub(crate) fn start_write(
        &mut self,
        id: u64,
        gate: Option<ReleaseLine>,
        key: &str,
        value: &str,
    ) -> Op {
        let op = self.call(
            id,
            key,
            if gate.is_some() { Call::Append(value.into()) } else { Call::Put(value.into()) },
        );
        let command = Command { op: op.0, key: key.into(), value: value.into(), gate };
        if self.is_whole() {
            self.propose_whole(id, &command);
            return op;
        }
        let context = op.0.to_be_bytes().to_vec();
        let data = command.encode();
        let proposed = match (self.old_process(id), gate) {
            (Some(old), _) => old.propose(context, data),
            (None, Some(line)) => self.node_mut(id).propose_gated(line, context, data),
            (None, None) => self.node_mut(id).propose(context, data),
        };
        match proposed {
            Ok(()) => self.store_of(id).1.writes.push(op),
            Err(refusal) => self.answer(id, op, Reply::Refused(refusal)),
        }
        op
    }

    /// Proposes puts of these values through member `id`, as one batch.
    pub fn start_batch(&mut self, id: u64, key: &str, values: &[String]) -> Vec<Op> {
        let put = |value: &String| self.call(id, key, Call::Put(value.clone()));
        let ops: Vec<_> = values.iter().map(put).collect();
        self.observe(id, Seen::Batched(&ops));
        let command = |(op, value): (&Op, &String)| Command {
            op: op.0,
            key: key.into(),
            value: value.clone(),
            gate: None,
        };
        let commands = ops.iter().zip(values).map(command);
        if self.is_whole() {
            // The driver makes one batch of what is queued together.
            commands.for_each(|command| self.propose_whole(id, &command));
            return ops;
        }
        let entries =
            commands.map(|one| (one.op.to_be_bytes().to_vec().into(), one.encode().into()));
        let process = self.embedded_mut(id);
        match process.node.propose_batch(entries) {
            Ok(()) => process.waiting.writes.extend(&ops),
            Err(why) => ops.iter().for_each(|&op| self.answer(id, op, Reply::Refused(why.clone()))),
        }
        ops
    }

    /// Starts a linearizable read through member `id`.
    pub fn start_get(&mut self, id: u64, key: &str) -> Op {
        let next = self.auditor.facts().operations.len() as u64;
        self.start_get_with(id, key, &next.to_be_bytes())
    }

    /// Starts a read under a context of the caller's choice, which may have been used before.
    pub fn start_get_with(&mut self, id: u64, key: &str, context: &[u8]) -> Op {
        let op = self.call(id, key, Call::Get);
        if self.is_whole() {
            self.read_whole(id, op, key.into());
            return op;
        }
        let asked = match self.old_process(id) {
            Some(old) => {
                old.raw.read_index(context.to_vec());
                Ok(())
            }
            None => self.node_mut(id).read_index(context.to_vec()),
        };
        match asked {
            Ok(()) => self.store_of(id).1.unconfirmed.push((context.to_vec(), op)),
            Err(refusal) => self.answer(id, op, Reply::Refused(refusal)),
        }
        op
    }

    /// What the client has been told so far.
    pub fn reply(&self, op: Op) -> &Reply {
        &self.auditor.facts().operations[op.0 as usize].reply
    }

    /// Waits for the reply, and gives [`Reply::Pending`] if none comes.
    pub fn wait(&mut self, op: Op) -> Reply {
        self.try_run_until(PATIENCE, |cluster| !matches!(cluster.reply(op), Reply::Pending));
        self.reply(op).clone()
    }

    /// Puts and waits.
    pub fn put(&mut self, id: u64, key: &str, value: &str) -> Reply {
        let op = self.start_put(id, key, value);
        self.wait(op)
    }

    /// Appends and waits.
    pub fn append(&mut self, id: u64, gate: &str, key: &str, value: &str) -> Reply {
        let op = self.start_append(id, gate, key, value);
        self.wait(op)
    }

    /// Reads and waits.
    pub fn get(&mut self, id: u64, key: &str) -> Reply {
        let op = self.start_get(id, key);
        self.wait(op)
    }

    fn call(&mut self, id: u64, key: &str, call: Call) -> Op {
        let op = self.auditor.facts().operations.len() as u64;
        let what = format_args!("op {op} at m{id}: {key} {call:?}");
        self.timeline.note(Detail::Clients, self.now, what);
        self.observe(id, Seen::Called { epoch: self.epoch_of(id), key, call: &call });
        Op(op)
    }

    fn epoch_of(&self, id: u64) -> Epoch {
        if self.runs_old_binary(id) { Epoch::FIRST } else { self.core(id).epoch() }
    }

    /// A running member's state machine and clients, on either binary.
    pub(super) fn store_of(&mut self, id: u64) -> (&mut Machine, &mut Waiting) {
        let member = self.member_mut(id);
        match (member.process.as_mut().map(|process| &mut process.body), &mut member.old_process) {
            (Some(Body::Embedded(new)), _) => (&mut new.machine, &mut new.waiting),
            (_, Some(old)) => (&mut old.machine, &mut old.waiting),
            _ => panic!("m{id} is down"),
        }
    }

    pub(super) fn answer(&mut self, id: u64, op: Op, reply: Reply) {
        let what = format_args!("op {} at m{id}: {reply:?}", op.0);
        self.timeline.note(Detail::Clients, self.now, what);
        self.observe(id, Seen::Answered { op, reply: &reply });
    }

    pub(super) fn confirm_read(&mut self, id: u64, state: &ReadState) {
        let epoch = self.epoch_of(id);
        let waiting = self.store_of(id).1;
        if let Some(op) = waiting.take_unconfirmed(&state.request_ctx) {
            waiting.confirmed.push((epoch, state.index, op));
            self.answer_reads(id, epoch);
        }
    }

    /// Answers whatever the state machine has now reached.
    pub(super) fn answer_clients(&mut self, id: u64, epoch: Epoch) {
        let (machine, waiting) = self.store_of(id);
        let mut written = Vec::new();
        waiting.writes.retain(|&op| {
            let index = machine.index_of(op.0);
            written.extend(index.map(|index| (op, index)));
            index.is_none()
        });
        for (op, index) in written {
            self.answer(id, op, Reply::Written { epoch, index });
        }
        self.answer_reads(id, epoch);
    }

    /// The state is of epoch `applied_in`, which can be later than the one that confirmed a read.
    fn answer_reads(&mut self, id: u64, applied_in: Epoch) {
        let (machine, waiting) = self.store_of(id);
        let index = machine.applied;
        let reached = waiting.confirmed.extract_if(.., |read| read.1 <= index);
        for (epoch, _, op) in reached.collect::<Vec<_>>() {
            let value = self.value(id, &self.auditor.facts().operations[op.0 as usize].key);
            self.answer(id, op, Reply::Value { epoch: epoch.max(applied_in), index, value });
        }
    }

    pub(super) fn tell_clients(&mut self, id: u64, event: &Event) {
        let waiting = &mut self.embedded_mut(id).waiting;
        match event {
            Event::ReadFailed { context, refusal, .. } => {
                if let Some(op) = waiting.take_unconfirmed(context) {
                    self.answer(id, op, Reply::Refused(refusal.clone()));
                }
            }
            Event::EntryVoided { context, .. } => self.end_write(id, context, Reply::Voided),
            Event::ProposalRefused { contexts, refusal, .. } => {
                for context in contexts {
                    self.end_write(id, context, Reply::Refused(refusal.clone()));
                }
            }
            Event::Fenced { .. } => self.abandon_clients(id),
            _ => {}
        }
    }

    fn end_write(&mut self, id: u64, context: &[u8], reply: Reply) {
        let writes = &mut self.embedded_mut(id).waiting.writes;
        if let Some(position) = writes.iter().position(|op| op.0.to_be_bytes() == context) {
            let op = writes.remove(position);
            self.answer(id, op, reply);
        }
    }

    pub(super) fn abandon_clients(&mut self, id: u64) {
        let Waiting { writes, unconfirmed, confirmed } = std::mem::take(self.store_of(id).1);
        let reads =
            unconfirmed.iter().map(|read| read.1).chain(confirmed.iter().map(|read| read.2));
        for op in writes.into_iter().chain(reads) {
            self.answer(id, op, Reply::Unknown);
        }
    }
}
