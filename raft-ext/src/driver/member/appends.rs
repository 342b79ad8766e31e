//! Keeps a leader from filling a narrow link with entries that are already on their way.
//!
//! raft-rs counts messages and not bytes, and takes each answer to a heartbeat as a reason to send
//! more. While it probes a follower, that means the same entries again. Heartbeats overtake
//! entries, so an entry that needs three seconds to cross would be sent sixty times.
//!
//! So the part of an append that has been sent before is cut off, and an append that would put too
//! much on the way is cut down to nothing. What is left is an ordinary append that follows the last
//! entry sent. If that entry was lost, the follower rejects the append, and everything is sent
//! again. No time-out is involved, and a wrong guess costs a round trip, never safety.

use std::collections::BTreeMap;

use raft::eraftpb::Message;
use raft::eraftpb::MessageType::MsgAppendResponse;

use super::RaftThread;
use crate::driver::StateMachine;
use crate::limits::MAX_MEMBERS;
use crate::{Envelope, MemberId};

/// Sending this much again is quicker than asking whether it arrived.
const CHEAP_BYTES: u64 = 64 << 10;

/// What is on its way to each follower.
#[derive(Default)]
pub struct Appends(BTreeMap<MemberId, Flight>);

/// An unbroken run of entries that one leader has sent to one follower.
struct Flight {
    term: u64,
    /// The index that the run follows.
    start: u64,
    /// The index that the latest append followed. A rejection names the index that it failed at.
    last_asked: u64,
    acknowledged: u64,
    last_index: u64,
    last_term: u64,
    /// From when the window fills until half of it is free.
    is_full: bool,
}

impl Flight {
    fn following(append: &Message) -> Self {
        Self {
            term: append.term,
            start: append.index,
            last_asked: append.index,
            acknowledged: append.index,
            last_index: append.index,
            last_term: append.log_term,
            is_full: false,
        }
    }

    /// Cuts `append` down to what should leave now. `bytes_after` measures the log past an index.
    fn trim(&mut self, append: &mut Message, window: u64, bytes_after: impl Fn(u64) -> u64) {
        let leaves_gap = append.index > self.last_index && !self.is_full;
        if append.term != self.term || append.index < self.start || leaves_gap {
            *self = Self::following(append);
        }
        let sent_after = |index| bytes_after(index).saturating_sub(bytes_after(self.last_index));
        let (unacknowledged, repeated) = (sent_after(self.acknowledged), sent_after(append.index));
        // An append that was made while the window was full may lie past the run, and must go too.
        let must_wait = self.is_full && append.index > self.last_index;
        self.is_full = must_wait || unacknowledged > if self.is_full { window / 2 } else { window };
        if self.is_full || repeated > CHEAP_BYTES {
            let mut entries = append.take_entries().into_vec();
            entries.retain(|entry| !self.is_full && entry.index > self.last_index);
            append.set_entries(entries.into());
            append.index = self.last_index;
            append.log_term = self.last_term;
        }
        self.last_asked = self.last_asked.max(append.index);
        if let Some(last) = append.entries.last().filter(|last| last.index > self.last_index) {
            self.last_index = last.index;
            self.last_term = last.term;
        }
    }

    /// Takes in the follower's answer, and says whether the run may still arrive.
    fn survives(&mut self, answer: &Message) -> bool {
        if answer.term != self.term {
            return true;
        }
        if answer.reject {
            // Any other rejection is of an append from before this run.
            return !(self.start..=self.last_asked).contains(&answer.index);
        }
        self.acknowledged = self.acknowledged.max(answer.index);
        // A follower that is past the run got there by other means, such as a snapshot.
        answer.index <= self.last_index
    }
}

impl Appends {
    pub fn note_answer(&mut self, envelope: &Envelope) {
        if let Some(answer) = envelope.raft_message().filter(|m| m.msg_type == MsgAppendResponse)
            && self.0.get_mut(&envelope.from()).is_some_and(|flight| !flight.survives(answer))
        {
            self.0.remove(&envelope.from());
        }
    }
}

impl<M: StateMachine> RaftThread<M> {
    /// Leaves out of an append the entries that should not leave now.
    pub(super) fn pace(&mut self, envelope: &mut Envelope) {
        let (to, flights) = (envelope.to(), &mut self.appends.0);
        let Some(append) = envelope.append_mut() else { return };
        if flights.len() > MAX_MEMBERS {
            flights.retain(|id, _| self.node.registry().member(*id).is_some());
        }
        let flight = flights.entry(to).or_insert_with(|| Flight::following(append));
        let outline = self.node.store().outline();
        flight.trim(append, self.options.max_inflight_bytes, |index| outline.bytes_after(index));
        if flight.is_full {
            // raft-rs then goes back to the last entry acknowledged, and stops reading ahead.
            self.node.report_unreachable(to);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::ops::RangeInclusive;

    use raft::eraftpb::Entry;

    use super::*;

    const ENTRY_BYTES: u64 = 1 << 20;
    const WINDOW: u64 = 4 * ENTRY_BYTES;

    fn append(indexes: RangeInclusive<u64>) -> Message {
        let index = indexes.start() - 1;
        let entries = indexes.map(|index| Entry { index, term: 2, ..Entry::default() }).collect();
        Message { term: 2, index, log_term: 2, entries, ..Message::default() }
    }

    fn answer(index: u64, reject: bool) -> Message {
        Message { term: 2, index, reject, ..Message::default() }
    }

    /// The index that the append follows as it leaves, and how many entries it holds.
    fn send(flight: &mut Flight, mut append: Message) -> (u64, usize) {
        flight.trim(&mut append, WINDOW, |index| (100 - index) * ENTRY_BYTES);
        (append.index, append.entries.len())
    }

    fn sent(indexes: RangeInclusive<u64>) -> Flight {
        let mut flight = Flight::following(&append(indexes.clone()));
        assert_eq!(send(&mut flight, append(indexes.clone())).1, indexes.count());
        flight
    }

    #[test]
    fn only_the_new_part_of_an_append_leaves() {
        let mut flight = sent(11..=12);
        assert_eq!(send(&mut flight, append(11..=11)), (12, 0));
        assert_eq!(send(&mut flight, append(11..=13)), (12, 1));
        assert!(flight.survives(&answer(13, false)));
        assert_eq!(send(&mut flight, append(11..=13)), (13, 0));
    }

    #[test]
    fn only_a_rejection_of_the_run_ends_it() {
        let mut flight = sent(11..=12);
        assert!(flight.survives(&answer(12, true)) && flight.survives(&answer(9, true)));
        assert!(!flight.survives(&answer(10, true)));
        send(&mut flight, append(11..=12));
        assert!(!flight.survives(&answer(12, true)));
    }

    #[test]
    fn a_new_term_or_an_earlier_probe_starts_a_new_run() {
        assert_eq!(send(&mut sent(11..=12), Message { term: 3, ..append(11..=12) }), (10, 2));
        assert_eq!(send(&mut sent(11..=12), append(10..=12)), (9, 3));
    }

    #[test]
    fn a_full_window_opens_once_half_is_free_and_leaves_no_gap() {
        let mut flight = sent(11..=15);
        assert_eq!(send(&mut flight, append(16..=16)), (15, 0));
        assert!(flight.survives(&answer(12, false)));
        assert_eq!(send(&mut flight, append(13..=16)), (15, 0));
        assert!(flight.survives(&answer(13, false)));
        assert_eq!(send(&mut flight, append(17..=17)), (15, 0));
        assert_eq!(send(&mut flight, append(14..=16)), (15, 1));
    }
}
