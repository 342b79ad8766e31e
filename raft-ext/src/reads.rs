//! Linearizable reads: batches on the member that asks, rounds of confirmation on the leader.
//!
//! raft-rs's own reads are not used. They know nothing of zones, are dropped until the leader has
//! committed in its term, and are matched by the caller's context, so that a repeated context can
//! confirm a stale read.

use std::collections::VecDeque;

use crate::contacts::Tick;
use crate::limits::MAX_PENDING_READS;
use crate::{MemberId, Refusal};

type Context = Vec<u8>;

/// Reads that all began before `nonce` was drawn, so any answer to it is fresh enough for each.
#[derive(Debug)]
struct Batch {
    nonce: u64,
    contexts: Vec<Context>,
    born: Tick,
    /// The term in which a leader was last asked, and when.
    asked: (u64, Tick),
}

/// This member's own reads.
#[derive(Debug, Default)]
pub(crate) struct Reads {
    fresh: Vec<Context>,
    batches: VecDeque<Batch>,
    count: usize,
}

impl Reads {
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
                asked: (0, 0),
            });
        }
    }

    /// The batches to put to the leader of `term`: those it has not had, or has left unanswered.
    pub fn due(&mut self, term: u64, now: Tick, patience: u64) -> Vec<u64> {
        let due = self
            .batches
            .iter_mut()
            .filter(|batch| batch.asked.0 != term || now - batch.asked.1 >= patience);
        let ask = |batch: &mut Batch| {
            batch.asked = (term, now);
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

/// A batch that a leader was asked about.
#[derive(Debug)]
pub(crate) struct Query {
    pub reader: MemberId,
    pub nonce: u64,
    /// The commit index when its round began.
    pub index: u64,
    /// The first round that began after it arrived.
    round: u64,
    born: Tick,
}

/// A leader's rounds of heartbeats. An answer to one round also confirms those before it.
#[derive(Debug, Default)]
pub(crate) struct Rounds {
    current: u64,
    queries: VecDeque<Query>,
}

impl Rounds {
    /// The round that heartbeats should carry, if any read waits.
    pub fn open(&self) -> Option<u64> {
        self.queries.front().map(|_| self.current)
    }

    pub fn ask(&mut self, reader: MemberId, nonce: u64, now: Tick) {
        if self.queries.len() < MAX_PENDING_READS {
            self.queries.push_back(Query {
                reader,
                nonce,
                index: 0,
                round: self.current + 1,
                born: now,
            });
        }
    }

    /// Begins a round at `commit`, if a query waits for one.
    pub fn begin(&mut self, commit: u64) -> bool {
        let next = self.current + 1;
        for query in self.queries.iter_mut().rev().take_while(|query| query.round == next) {
            (query.index, self.current) = (commit, next);
        }
        self.current == next
    }

    pub fn next_confirmed(&mut self, is_confirmed: impl Fn(u64) -> bool) -> Option<Query> {
        self.queries.pop_front_if(|query| query.round <= self.current && is_confirmed(query.round))
    }

    pub fn expire(&mut self, cutoff: Tick) {
        while self.queries.pop_front_if(|query| query.born < cutoff).is_some() {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_round_confirms_only_what_was_asked_before_it_began() {
        let mut rounds = Rounds::default();
        rounds.ask(MemberId(1), 10, 1);
        assert!(rounds.next_confirmed(|_| true).is_none());
        assert!(rounds.begin(5));
        rounds.ask(MemberId(1), 11, 1);
        assert!(rounds.begin(6));
        let mut confirm =
            || rounds.next_confirmed(|round| round <= 1).map(|query| (query.nonce, query.index));
        assert_eq!((confirm(), confirm()), (Some((10, 5)), None));
    }
}
