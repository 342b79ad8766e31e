//! The tickets that a follower has issued, and those that have arrived at a leader.

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;

use crate::message::Ticket;
use crate::types::{MemberId, Tick};

/// Stretches of tickets that a leader remembers. One that is lost or overtaken begins another.
const MAX_STRETCHES: usize = 16_384;
/// Contexts that a follower keeps in case their proposals are refused.
const MAX_CONTEXTS: usize = 65_536;

#[derive(Debug)]
struct Forwarded {
    number: u64,
    sent: Tick,
    contexts: Vec<Bytes>,
}

/// The tickets that this member has given to its own proposals.
#[derive(Debug)]
pub(crate) struct Issued {
    run: u64,
    last: u64,
    /// Oldest first.
    forwarded: VecDeque<Forwarded>,
    contexts: usize,
}

impl Issued {
    pub fn new(run: u64) -> Self {
        Self { run, last: 0, forwarded: VecDeque::new(), contexts: 0 }
    }

    pub fn issue(&mut self, term: u64, contexts: Vec<Bytes>, now: Tick) -> Ticket {
        self.last += 1;
        if !contexts.is_empty() {
            while self.contexts + contexts.len() > MAX_CONTEXTS && self.forget_oldest() {}
            self.contexts += contexts.len();
            self.forwarded.push_back(Forwarded { number: self.last, sent: now, contexts });
        }
        Ticket { term, run: self.run, number: self.last }
    }

    /// The contexts of a refused proposal, the first time that the refusal arrives.
    pub fn take_refused(&mut self, ticket: Ticket) -> Option<Vec<Bytes>> {
        let found = self.forwarded.binary_search_by_key(&ticket.number, |sent| sent.number);
        let position = found.ok().filter(|_| ticket.run == self.run)?;
        let contexts = self.forwarded.remove(position)?.contexts;
        self.contexts -= contexts.len();
        Some(contexts)
    }

    pub fn expire(&mut self, cutoff: Tick) {
        while self.forwarded.front().is_some_and(|oldest| oldest.sent < cutoff) {
            self.forget_oldest();
        }
        if self.forwarded.is_empty() {
            self.forwarded.shrink_to_fit();
        }
    }

    fn forget_oldest(&mut self) -> bool {
        let oldest = self.forwarded.pop_front();
        oldest.map(|oldest| self.contexts -= oldest.contexts.len()).is_some()
    }
}

/// What a leader knows of a ticket that has just arrived.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Arrival {
    First,
    /// It has arrived before, or may have.
    Repeat,
    /// It has never been taken, and cannot be in this term: no room is left to remember it.
    NoRoom,
}

/// The tickets that one start of one member has issued for one term.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Series {
    term: u64,
    from: MemberId,
    run: u64,
}

/// Exactly the tickets that have arrived for the terms after `forgotten`.
#[derive(Debug, Default)]
pub(crate) struct Arrived {
    forgotten: u64,
    /// Each unbroken stretch, from its first number to its last.
    stretches: BTreeMap<(Series, u64), u64>,
}

impl Arrived {
    pub fn note(&mut self, from: MemberId, Ticket { term, run, number }: Ticket) -> Arrival {
        let series = Series { term, from, run };
        let before = self.stretches.range((series, 0)..=(series, number)).next_back();
        let first = match before {
            _ if term <= self.forgotten => return Arrival::Repeat,
            Some((_, &last)) if number <= last => return Arrival::Repeat,
            Some((&(_, first), &last)) if number - 1 == last => first,
            _ => number,
        };
        let after = number.checked_add(1).and_then(|next| self.stretches.remove(&(series, next)));
        if first == number && !self.make_room(term) {
            return Arrival::NoRoom;
        }
        self.stretches.insert((series, first), after.unwrap_or(number));
        Arrival::First
    }

    /// Only a term that is over may be forgotten: a copy of one of its tickets is then ignored,
    /// where one of the present term's would be appended a second time.
    fn make_room(&mut self, term: u64) -> bool {
        if self.stretches.len() == MAX_STRETCHES
            && let Some((&(oldest, _), _)) = self.stretches.first_key_value()
            && oldest.term < term
        {
            self.forgotten = oldest.term;
            self.stretches.retain(|(series, _), _| series.term > oldest.term);
        }
        self.stretches.len() < MAX_STRETCHES
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn arrives(arrived: &mut Arrived, term: u64, run: u64, number: u64) -> Arrival {
        arrived.note(MemberId(2), Ticket { term, run, number })
    }

    #[test]
    fn a_ticket_is_new_once_in_any_order() {
        let mut arrived = Arrived::default();
        let firsts = [3, 1, 3, 2, 1, u64::MAX, 2, 5, 0, 4, 5, u64::MAX]
            .map(|number| u8::from(arrives(&mut arrived, 1, 7, number) == Arrival::First));
        assert_eq!(firsts, [1, 1, 0, 1, 0, 1, 0, 1, 1, 1, 0, 0]);
        assert_eq!(arrived.stretches.len(), 2);
    }

    #[test]
    fn no_ticket_gets_in_again_when_its_term_is_over_or_the_room_runs_out() {
        let mut arrived = Arrived::default();
        for run in 0..MAX_STRETCHES as u64 {
            assert_eq!(arrives(&mut arrived, 1, run, 1), Arrival::First);
        }
        assert_eq!(arrives(&mut arrived, 1, u64::MAX, 1), Arrival::NoRoom);
        assert_eq!(arrives(&mut arrived, 1, 0, 1), Arrival::Repeat);
        assert_eq!(arrives(&mut arrived, 1, 0, 0), Arrival::First);
        assert_eq!(arrives(&mut arrived, 2, 0, 2), Arrival::First);
        assert_eq!(arrives(&mut arrived, 1, 0, 1), Arrival::Repeat);
    }

    #[test]
    fn a_refusal_is_reported_once_and_only_to_the_run_that_asked() {
        let mut issued = Issued::new(7);
        let ticket = issued.issue(1, vec!["a".into()], 1);
        assert_eq!(issued.take_refused(Ticket { run: 8, ..ticket }), None);
        assert_eq!(issued.take_refused(ticket), Some(vec!["a".into()]));
        assert_eq!(issued.take_refused(ticket), None);
    }
}
