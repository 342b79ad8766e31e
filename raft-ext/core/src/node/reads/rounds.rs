//! A leader's side of a read: the rounds of heartbeats that confirm its lead.

use std::collections::VecDeque;

use bytes::Bytes;

use crate::types::limits::MAX_PENDING_READS;
use crate::types::{MemberId, Tick};

/// What a reader calls its batch. The answer gives it back.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum BatchName {
    Nonce(u64),
    /// The context of a bare member's `MsgReadIndex`.
    Context(Bytes),
}

/// A batch that a leader was asked about.
#[derive(Debug)]
pub(super) struct Query {
    pub reader: MemberId,
    pub name: BatchName,
    /// The commit index when its round began.
    pub index: u64,
    /// The first round that began after it arrived.
    round: u64,
    born: Tick,
}

/// A leader's rounds of heartbeats. An answer to one round also confirms those before it.
#[derive(Debug, Default)]
pub(super) struct Rounds {
    current: u64,
    queries: VecDeque<Query>,
}

impl Rounds {
    /// The round that heartbeats should carry, if any read waits.
    pub fn open(&self) -> Option<u64> {
        self.queries.front().map(|_| self.current)
    }

    pub fn ask(&mut self, reader: MemberId, name: BatchName, now: Tick) {
        if self.queries.len() < MAX_PENDING_READS {
            self.queries.push_back(Query {
                reader,
                name,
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
            query.index = commit;
            self.current = next;
        }
        self.current == next
    }

    pub fn next_confirmed(&mut self, is_confirmed: impl Fn(u64) -> bool) -> Option<Query> {
        self.queries
            .front()
            .filter(|query| query.round <= self.current && is_confirmed(query.round))?;
        self.queries.pop_front()
    }

    pub fn expire(&mut self, cutoff: Tick) {
        let old = self.queries.partition_point(|query| query.born < cutoff);
        self.queries.drain(..old);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_round_confirms_only_what_was_asked_before_it_began() {
        let mut rounds = Rounds::default();
        rounds.ask(MemberId(1), BatchName::Nonce(10), 1);
        assert!(rounds.next_confirmed(|_| true).is_none());
        assert!(rounds.begin(5));
        rounds.ask(MemberId(1), BatchName::Nonce(11), 1);
        assert!(rounds.begin(6));
        let mut confirm =
            || rounds.next_confirmed(|round| round <= 1).map(|query| (query.name, query.index));
        assert_eq!((confirm(), confirm()), (Some((BatchName::Nonce(10), 5)), None));
    }
}
