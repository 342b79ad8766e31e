//! A reader's side of a read: its own reads, in batches that each need one answer.

use std::collections::VecDeque;

use crate::types::limits::MAX_PENDING_READS;
use crate::types::{Refusal, Tick};

pub(super) type Context = Vec<u8>;

/// Reads that all began before `nonce` was drawn, so any answer to it is fresh enough for each.
#[derive(Debug)]
struct Batch {
    nonce: u64,
    contexts: Vec<Context>,
    born: Tick,
    /// The term in which a leader was last asked, and when.
    asked_in: u64,
    asked_at: Tick,
}

/// This member's own reads.
#[derive(Debug, Default)]
pub(super) struct Batches {
    fresh: Vec<Context>,
    batches: VecDeque<Batch>,
    count: usize,
}

impl Batches {
    pub fn add(&mut self, context: Context) -> Result<(), Refusal> {
        if self.count == MAX_PENDING_READS {
            return Err(Refusal::Busy);
        }
        self.count += 1;
        self.fresh.push(context);
        Ok(())
    }

    pub fn close_batch(&mut self, nonce: u64, now: Tick) {
        if !self.fresh.is_empty() {
            self.batches.push_back(Batch {
                nonce,
                contexts: std::mem::take(&mut self.fresh),
                born: now,
                asked_in: 0,
                asked_at: 0,
            });
        }
    }

    /// The batches to put to the leader of `term`: those it has not had, or has left unanswered.
    pub fn due(&mut self, term: u64, now: Tick, patience: u64) -> Vec<u64> {
        let due = self
            .batches
            .iter_mut()
            .filter(|batch| batch.asked_in != term || now - batch.asked_at >= patience);
        let ask = |batch: &mut Batch| {
            batch.asked_in = term;
            batch.asked_at = now;
            batch.nonce
        };
        due.map(ask).collect()
    }

    pub fn answer(&mut self, nonce: u64) -> Vec<Context> {
        let position = self.batches.iter().position(|batch| batch.nonce == nonce);
        let batch = position.and_then(|position| self.batches.remove(position));
        let contexts = batch.map(|batch| batch.contexts).unwrap_or_default();
        self.count -= contexts.len();
        contexts
    }

    /// Gives up the batches made before `cutoff`.
    pub fn expire(&mut self, cutoff: Tick) -> Vec<Context> {
        let old = self.batches.partition_point(|batch| batch.born < cutoff);
        let contexts: Vec<_> = self.batches.drain(..old).flat_map(|batch| batch.contexts).collect();
        self.count -= contexts.len();
        contexts
    }

    pub fn abandon(&mut self) -> Vec<Context> {
        let Self { fresh, batches, .. } = std::mem::take(self);
        batches.into_iter().flat_map(|batch| batch.contexts).chain(fresh).collect()
    }
}
