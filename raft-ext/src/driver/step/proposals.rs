//! Proposals in flight, and how each finds its entry again.
//!
//! Whatever has queued up is proposed as one batch, which lands in the log in one piece and in
//! one term. Only its first entry is tagged: those that follow it in that term are the rest.

use std::collections::VecDeque;
use std::time::Instant;
use std::vec;

use bytes::Bytes;
use raft::eraftpb::Entry;

use super::context::Context;
use super::input::{Proposal, Proposer};
use super::tags::{MARK, Tags};
use crate::Refusal;
use crate::driver::{Error, Uncertainty};

const BATCH_ENTRIES: usize = 4096;
const BATCH_BYTES: usize = 512 << 10;

struct Batch<T> {
    number: u64,
    /// The term it was proposed in, then the term of its entries.
    term: u64,
    since: Instant,
    /// What it still holds of the budget.
    cost: usize,
    responders: vec::IntoIter<Proposer<T>>,
}

impl<T> Batch<T> {
    fn fail(self, error: &Error, cx: &Context) {
        cx.shared.requests.release(self.cost);
        self.responders.for_each(|responder| cx.shared.fail(responder, error.clone()));
    }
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
    pub fn new(seed: u64) -> Self {
        let (queued, waiting, applying) = Default::default();
        Self { tags: Tags::new(seed), queued, waiting, applying, applied_term: 0 }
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

    pub fn submit(&mut self, is_backed_up: bool, cx: &mut Context) {
        while let Some(gate) = self.queued.front().map(|first| first.gate) {
            let (batch, mut entries) = self.next_batch(cx);
            let proposed = match gate {
                _ if is_backed_up => Err(Error::Overloaded),
                None => cx.node.propose_batch(entries).map_err(Error::from),
                Some(line) => {
                    let (context, data) = entries.swap_remove(0);
                    cx.node.propose_gated(line, context, data).map_err(Error::from)
                }
            };
            match proposed {
                Ok(()) => self.waiting.push_back(batch),
                Err(error) => batch.fail(&error, cx),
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
    fn next_batch(&mut self, cx: &Context) -> (Batch<T>, Vec<(Bytes, Bytes)>) {
        let (len, (number, tag)) = (self.batch_len(), self.tags.next());
        let (mut entries, mut responders) = (Vec::with_capacity(len), Vec::with_capacity(len));
        let mut cost = 0;
        for Proposal { command, responder, .. } in self.queued.drain(..len) {
            let mark = if command.is_empty() { MARK } else { &[] };
            cost += cx.shared.requests.cost(command.len());
            entries.push((Bytes::from_static(mark), command));
            responders.push(responder);
        }
        entries[0].0 = tag.into();
        let (term, since) = (cx.node.term(), cx.now);
        (Batch { number, term, since, cost, responders: responders.into_iter() }, entries)
    }

    fn take(&mut self, tag: &[u8]) -> Option<Batch<T>> {
        let number = self.tags.number(tag)?;
        let position = self.waiting.binary_search_by_key(&number, |b| b.number);
        self.waiting.remove(position.ok()?)
    }

    /// Called for every committed entry, in order. Gives whoever is waiting for this one.
    pub fn proposer_of(&mut self, entry: &Entry, cx: &mut Context) -> Option<Proposer<T>> {
        let tagged = self.take(&entry.context);
        if entry.term != self.applied_term {
            self.applied_term = entry.term;
            // The entries of a new term are no part of a batch that began in the last.
            if let Some(batch) = self.applying.take() {
                batch.fail(&Error::Unknown(Uncertainty::LeaderChanged), cx);
            }
        }
        if let Some(mut batch) = tagged {
            cx.shared.requests.release(std::mem::take(&mut batch.cost));
            cx.metrics.commit_latency.record(cx.now - batch.since, batch.responders.len() as u32);
            batch.term = entry.term;
            self.applying = Some(batch);
        }
        self.applying.as_mut()?.responders.next().inspect(|_| cx.metrics.proposals_applied += 1)
    }

    /// The leader turned a batch down, or a gated proposal lost its race with a downgrade.
    pub fn refuse(&mut self, tag: &[u8], refusal: Refusal, cx: &Context) {
        if let Some(batch) = self.take(tag) {
            batch.fail(&refusal.into(), cx);
        }
    }

    pub fn expire(&mut self, cx: &Context) {
        // A batch of an earlier term will hardly come now. But a leader that has handed over
        // refuses what it did not append, and that answer may be slower than its successor's entries.
        let (term, now, brief) = (self.applied_term, cx.now, cx.shared.election_timeout);
        self.give_up(Uncertainty::LeaderChanged, cx, |b| b.term < term && now - b.since >= brief);
        let timeout = cx.shared.options.request_timeout;
        self.give_up(Uncertainty::TimedOut, cx, |batch| now - batch.since >= timeout);
    }

    pub fn abandon(&mut self, why: Uncertainty, cx: &Context) {
        self.give_up(why, cx, |_| true);
    }

    /// Ends the oldest batches for as long as they are `lost`.
    fn give_up(&mut self, why: Uncertainty, cx: &Context, lost: impl Fn(&Batch<T>) -> bool) {
        let error = Error::Unknown(why);
        if let Some(batch) = self.applying.take_if(|batch| lost(batch)) {
            batch.fail(&error, cx);
        }
        while let Some(batch) = self.waiting.pop_front_if(|batch| lost(batch)) {
            batch.fail(&error, cx);
        }
    }
}
