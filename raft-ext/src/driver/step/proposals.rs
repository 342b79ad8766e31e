//! Proposals in flight, and how each finds its entry again.
//!
//! Whatever has queued up is proposed as one batch, which lands in the log in one piece and in
//! one term. Only its first entry is tagged: those that follow it in that term are the rest.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;
use std::vec;

use bytes::Bytes;
use raft::eraftpb::Entry;

use super::input::Proposal;
use super::tags::{MARK, Tags};
use crate::driver::log::Log;
use crate::driver::reply::Responder;
use crate::driver::shared::Shared;
use crate::driver::{Applied, Error, Histogram, Metrics, Uncertainty};
use crate::{Node, Refusal};

const BATCH_ENTRIES: usize = 4096;
const BATCH_BYTES: usize = 512 << 10;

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
    shared: Arc<Shared>,
    tags: Tags,
    queued: VecDeque<Proposal<T>>,
    /// Oldest first.
    waiting: VecDeque<Batch<T>>,
    /// The batch that the next entry belongs to, if its term agrees.
    applying: Option<Batch<T>>,
    applied_term: u64,
    applied: u64,
    latency: Histogram,
}

impl<T> Proposals<T> {
    pub fn new(shared: Arc<Shared>, seed: u64) -> Self {
        let (queued, waiting, applying, latency) = Default::default();
        let tags = Tags::new(seed);
        Self { shared, tags, queued, waiting, applying, applied_term: 0, applied: 0, latency }
    }

    pub fn queue(&mut self, proposal: Proposal<T>) {
        self.queued.push_back(proposal);
    }

    pub fn has_queued(&self) -> bool {
        !self.queued.is_empty()
    }

    pub fn len(&self) -> usize {
        let batches = self.waiting.iter().chain(&self.applying);
        self.queued.len() + batches.map(|b| b.responders.len()).sum::<usize>()
    }

    pub fn report(&self, metrics: &mut Metrics) {
        metrics.pending += self.len() as u64;
        (metrics.proposals_applied, metrics.commit_latency) = (self.applied, self.latency.clone());
    }

    pub fn submit(&mut self, node: &mut Node<Log>, is_backed_up: bool, now: Instant) {
        while let Some(gate) = self.queued.front().map(|first| first.gate) {
            let (batch, mut entries) = self.next_batch(node.term(), now);
            let proposed = match gate {
                _ if is_backed_up => Err(Error::Overloaded),
                None => node.propose_batch(entries).map_err(Error::from),
                Some(line) => {
                    let (context, data) = entries.swap_remove(0);
                    node.propose_gated(line, context, data).map_err(Error::from)
                }
            };
            match proposed {
                Ok(()) => self.waiting.push_back(batch),
                Err(error) => self.fail(batch, &error),
            }
        }
    }

    /// How many of the queue make the next batch. A gated or large command goes alone, so that
    /// its refusal is its own.
    fn batch_len(&self) -> usize {
        let mut bytes = 0;
        let fits = |proposal: &&Proposal<T>| {
            bytes += proposal.command.len();
            proposal.gate.is_none() && bytes <= BATCH_BYTES
        };
        self.queued.iter().take(BATCH_ENTRIES).take_while(fits).count().max(1)
    }

    /// The next batch, and the context and data of each of its entries.
    fn next_batch(&mut self, term: u64, since: Instant) -> (Batch<T>, Vec<(Bytes, Bytes)>) {
        let (len, (number, tag)) = (self.batch_len(), self.tags.next());
        let (mut entries, mut responders) = (Vec::with_capacity(len), Vec::with_capacity(len));
        let mut cost = 0;
        for Proposal { command, responder, .. } in self.queued.drain(..len) {
            let mark = if command.is_empty() { MARK } else { &[] };
            cost += self.shared.requests.cost(command.len());
            entries.push((Bytes::from_static(mark), command));
            responders.push(responder);
        }
        entries[0].0 = tag.into();
        (Batch { number, term, since, cost, responders: responders.into_iter() }, entries)
    }

    fn take(&mut self, tag: &[u8]) -> Option<Batch<T>> {
        let number = self.tags.number(tag)?;
        let position = self.waiting.binary_search_by_key(&number, |b| b.number);
        self.waiting.remove(position.ok()?)
    }

    /// Called for every committed entry, in order. Gives whoever is waiting for this one.
    pub fn proposer_of(&mut self, entry: &Entry, now: Instant) -> Option<Responder<Applied<T>>> {
        let tagged = self.take(&entry.context);
        if entry.term != self.applied_term {
            self.applied_term = entry.term;
            // The entries of a new term are no part of a batch that began in the last.
            if let Some(batch) = self.applying.take() {
                self.fail(batch, &Error::Unknown(Uncertainty::LeaderChanged));
            }
        }
        if let Some(mut batch) = tagged {
            self.shared.requests.release(std::mem::take(&mut batch.cost));
            self.latency.record(now - batch.since, batch.responders.len() as u32);
            batch.term = entry.term;
            self.applying = Some(batch);
        }
        self.applying.as_mut()?.responders.next().inspect(|_| self.applied += 1)
    }

    /// The leader turned a batch down, or a gated proposal lost its race with a downgrade.
    pub fn refuse(&mut self, tag: &[u8], refusal: Refusal) {
        if let Some(batch) = self.take(tag) {
            self.fail(batch, &refusal.into());
        }
    }

    pub fn expire(&mut self, now: Instant) {
        // A batch of an earlier term will hardly come now. But a leader that has handed over
        // refuses what it did not append, and that answer may be slower than its successor's entries.
        let (term, election) = (self.applied_term, self.shared.election_timeout);
        self.give_up(Uncertainty::LeaderChanged, |b| b.term < term && now - b.since >= election);
        let timeout = self.shared.options.request_timeout;
        self.give_up(Uncertainty::TimedOut, |batch| now - batch.since >= timeout);
    }

    pub fn abandon(&mut self, why: Uncertainty) {
        self.give_up(why, |_| true);
    }

    /// Ends the oldest batches for as long as they are `lost`.
    fn give_up(&mut self, why: Uncertainty, lost: impl Fn(&Batch<T>) -> bool) {
        let error = Error::Unknown(why);
        if let Some(batch) = self.applying.take_if(|batch| lost(batch)) {
            self.fail(batch, &error);
        }
        while let Some(batch) = self.waiting.pop_front_if(|batch| lost(batch)) {
            self.fail(batch, &error);
        }
    }

    fn fail(&self, batch: Batch<T>, error: &Error) {
        self.shared.requests.release(batch.cost);
        batch.responders.for_each(|responder| self.shared.fail(responder, error.clone()));
    }
}
