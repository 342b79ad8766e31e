//! Proposals in flight, and how each finds its entry again.
//!
//! Whatever has queued up is proposed as one batch, which lands in the log in one piece and in
//! one term. Only its first entry is tagged: those that follow it in that term are the rest.

use std::collections::VecDeque;
use std::time::Instant;
use std::vec;

use bytes::Bytes;
use raft::eraftpb::Entry;

use super::RaftThread;
use crate::driver::mailbox::Proposal;
use crate::driver::reply::Responder;
use crate::driver::{Applied, Error, StateMachine, Uncertainty, random_seed};
use crate::{Refusal, ReleaseLine};

const BATCH_ENTRIES: usize = 4096;
const BATCH_BYTES: usize = 512 << 10;
/// Begins a tag. Alone, it tells an empty command from the empty entries of Raft and the node.
const MARK: &[u8] = b"d";

/// Makes names that no other member uses, nor this one after a restart.
pub struct Tags {
    run: [u8; 8],
    last: u64,
}

impl Tags {
    pub fn new() -> Self {
        let run = random_seed().to_le_bytes();
        Self { run, last: 0 }
    }

    pub fn next(&mut self) -> (u64, Vec<u8>) {
        self.last += 1;
        let tag = [MARK, &self.run, &self.last.to_le_bytes()].concat();
        (self.last, tag)
    }

    /// The number in a tag that came from here.
    pub fn number(&self, tag: &[u8]) -> Option<u64> {
        let number = tag.strip_prefix(MARK)?.strip_prefix(&self.run)?;
        Some(u64::from_le_bytes(number.try_into().ok()?))
    }
}

struct Batch<T> {
    number: u64,
    /// The term it was proposed in, then the term of its entries.
    term: u64,
    since: Instant,
    /// What it still holds of the budget.
    cost: usize,
    responders: vec::IntoIter<Responder<Applied<T>>>,
}

pub struct Proposals<T> {
    tags: Tags,
    queued: VecDeque<Proposal<T>>,
    /// Oldest first.
    waiting: VecDeque<Batch<T>>,
    /// The batch that the next entry belongs to, if its term agrees.
    applying: Option<Batch<T>>,
    applied_term: u64,
}

impl<T> Proposals<T> {
    pub fn new() -> Self {
        Self {
            tags: Tags::new(),
            queued: VecDeque::new(),
            waiting: VecDeque::new(),
            applying: None,
            applied_term: 0,
        }
    }

    pub fn queue(&mut self, proposal: Proposal<T>) {
        self.queued.push_back(proposal);
    }

    pub fn len(&self) -> usize {
        let batches = self.waiting.iter().chain(&self.applying);
        self.queued.len() + batches.map(|b| b.responders.len()).sum::<usize>()
    }

    /// How many of the queue make the next batch. A gated or large command goes alone, so that
    /// its refusal is its own.
    fn batch_len(&self) -> usize {
        let mut bytes = 0;
        let fits = |proposal: &&Proposal<T>| {
            bytes += proposal.command.len();
            proposal.gate.is_none() && bytes <= BATCH_BYTES
        };
        let plain = self.queued.iter().take(BATCH_ENTRIES).take_while(fits);
        plain.count().max(1)
    }

    fn take(&mut self, tag: &[u8]) -> Option<Batch<T>> {
        let number = self.tags.number(tag)?;
        let position = self.waiting.binary_search_by_key(&number, |b| b.number);
        self.waiting.remove(position.ok()?)
    }
}

impl<M: StateMachine> RaftThread<M> {
    pub(super) fn submit_proposals(&mut self) {
        // They cannot be answered before the next sync anyway. Meanwhile more arrive, and all
        // cost the followers one message and one sync.
        if self.node.is_leader()
            && self.shutdown.is_none()
            && self.disk.busy_for().is_some_and(|busy| busy < self.options.tick)
        {
            return;
        }
        while let Some(gate) = self.proposals.queued.front().map(|first| first.gate) {
            let (batch, entries) = self.next_batch();
            match self.propose(gate, entries) {
                Ok(()) => self.proposals.waiting.push_back(batch),
                Err(error) => self.fail_batch(batch, &error),
            }
        }
    }

    /// The next batch, and the context and data of each of its entries.
    fn next_batch(&mut self) -> (Batch<M::Output>, Vec<(Bytes, Bytes)>) {
        let len = self.proposals.batch_len();
        let (number, tag) = self.proposals.tags.next();
        let (mut entries, mut responders) = (Vec::with_capacity(len), Vec::with_capacity(len));
        let mut cost = 0;
        for proposal in self.proposals.queued.drain(..len) {
            let command = proposal.command;
            let mark = if command.is_empty() { MARK } else { &[] };
            cost += self.shared.requests.cost(command.len());
            entries.push((Bytes::from_static(mark), command));
            responders.push(proposal.responder);
        }
        entries[0].0 = tag.into();
        let batch = Batch {
            number,
            term: self.node.term(),
            since: self.now,
            cost,
            responders: responders.into_iter(),
        };
        (batch, entries)
    }

    fn propose(
        &mut self,
        gate: Option<ReleaseLine>,
        mut entries: Vec<(Bytes, Bytes)>,
    ) -> Result<(), Error> {
        if self.is_backed_up() {
            return Err(Error::Overloaded);
        }
        let Some(line) = gate else {
            return Ok(self.node.propose_batch(entries)?);
        };
        let (context, data) = entries.swap_remove(0);
        Ok(self.node.propose_gated(line, context, data)?)
    }

    /// Called for every committed entry, in order. Gives whoever is waiting for this one.
    pub(super) fn proposer_of(&mut self, entry: &Entry) -> Option<Responder<Applied<M::Output>>> {
        let tagged = self.proposals.take(&entry.context);
        if entry.term != self.proposals.applied_term {
            self.proposals.applied_term = entry.term;
            // The entries of a new term are no part of a batch that began in the last.
            if let Some(batch) = self.proposals.applying.take() {
                self.fail_batch(batch, &Error::Unknown(Uncertainty::LeaderChanged));
            }
        }
        if let Some(mut batch) = tagged {
            self.shared.requests.release(std::mem::take(&mut batch.cost));
            let count = batch.responders.len() as u32;
            (self.figures.commit_latency).record(batch.since.elapsed(), count);
            batch.term = entry.term;
            self.proposals.applying = Some(batch);
        }
        self.proposals.applying.as_mut()?.responders.next()
    }

    /// The leader turned a batch down, or a gated proposal lost its race with a downgrade.
    pub(super) fn refuse_proposal(&mut self, tag: &[u8], refusal: Refusal) {
        if let Some(batch) = self.proposals.take(tag) {
            self.fail_batch(batch, &refusal.into());
        }
    }

    pub(super) fn expire_proposals(&mut self) {
        let (now, timeout) = (self.now, self.options.request_timeout);
        // A batch of an earlier term will hardly come now. But a leader that has handed over
        // refuses what it did not append, and that answer may be slower than its successor's entries.
        let (term, patience) = (self.proposals.applied_term, self.election_timeout);
        self.fail_proposals(Uncertainty::LeaderChanged, |batch| {
            batch.term < term && now - batch.since >= patience
        });
        self.fail_proposals(Uncertainty::TimedOut, |batch| now - batch.since >= timeout);
    }

    pub(super) fn abandon_proposals(&mut self, why: Uncertainty) {
        self.fail_proposals(why, |_| true);
    }

    /// Ends the oldest batches for as long as they are `lost`.
    fn fail_proposals(&mut self, why: Uncertainty, lost: impl Fn(&Batch<M::Output>) -> bool) {
        let error = Error::Unknown(why);
        if let Some(batch) = self.proposals.applying.take_if(|batch| lost(batch)) {
            self.fail_batch(batch, &error);
        }
        while let Some(batch) = self.proposals.waiting.pop_front_if(|batch| lost(batch)) {
            self.fail_batch(batch, &error);
        }
    }

    fn fail_batch(&self, batch: Batch<M::Output>, error: &Error) {
        self.shared.requests.release(batch.cost);
        for responder in batch.responders {
            responder.send(Err(self.shared.counted(error.clone())));
        }
    }
}
