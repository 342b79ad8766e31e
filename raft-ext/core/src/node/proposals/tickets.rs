//! The tickets that a follower has issued, and those that have arrived at a leader.

use std::collections::VecDeque;

use bytes::Bytes;

use crate::message::Ticket;
use crate::types::{MemberId, Tick};

/// How many later tickets can overtake one before it counts as lost on the way.
const WINDOW: u64 = 1024;
/// Starts of members that one leader keeps apart in one term.
const MAX_RUNS: usize = 1024;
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

/// The latest tickets of one start of one member.
#[derive(Debug)]
struct Run {
    name: (MemberId, u64),
    highest: u64,
    seen: [bool; WINDOW as usize],
}

impl Run {
    fn note(&mut self, number: u64) -> Arrival {
        let slot = |number: u64| (number % WINDOW) as usize;
        for skipped in (self.highest..number).take(WINDOW as usize) {
            self.seen[slot(skipped + 1)] = false;
        }
        self.highest = self.highest.max(number);
        let is_forgotten = self.highest - number >= WINDOW;
        if is_forgotten || std::mem::replace(&mut self.seen[slot(number)], true) {
            Arrival::Repeat
        } else {
            Arrival::First
        }
    }
}

/// The tickets that have arrived for the latest term that this member was asked to append in.
#[derive(Debug, Default)]
pub(crate) struct Arrived {
    term: u64,
    runs: Vec<Run>,
}

impl Arrived {
    pub fn note(&mut self, from: MemberId, ticket: Ticket) -> Arrival {
        if ticket.term < self.term {
            return Arrival::Repeat;
        }
        if ticket.term > self.term {
            *self = Self { term: ticket.term, runs: Vec::new() };
        }
        let name = (from, ticket.run);
        if let Some(run) = self.runs.iter_mut().rfind(|run| run.name == name) {
            return run.note(ticket.number);
        }
        // Forgetting a run to make room would let its tickets in a second time.
        if self.runs.len() == MAX_RUNS {
            return Arrival::NoRoom;
        }
        let mut run = Run { name, highest: ticket.number, seen: [false; WINDOW as usize] };
        let arrival = run.note(ticket.number);
        self.runs.push(run);
        arrival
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
        let firsts = [3, 1, 3, 2, 1, WINDOW + 2, 2, 4, WINDOW + 1, WINDOW + 3]
            .map(|number| arrives(&mut arrived, 1, 7, number) == Arrival::First);
        assert_eq!(firsts, [true, true, false, true, false, true, false, true, true, true]);
    }

    #[test]
    fn no_ticket_gets_in_again_when_its_term_is_over_or_the_room_runs_out() {
        let mut arrived = Arrived::default();
        for run in 0..MAX_RUNS as u64 {
            assert_eq!(arrives(&mut arrived, 1, run, 1), Arrival::First);
        }
        assert_eq!(arrives(&mut arrived, 1, u64::MAX, 1), Arrival::NoRoom);
        assert_eq!(arrives(&mut arrived, 1, 0, 1), Arrival::Repeat);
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
