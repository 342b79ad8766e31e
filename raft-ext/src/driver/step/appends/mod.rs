//! Keeps a leader from filling a narrow link with entries that are already on their way.
//!
//! raft-rs counts messages and not bytes, and takes each answer to a heartbeat as a reason to send
//! more. While it probes a follower, that means the same entries again. Heartbeats overtake
//! entries, so an entry that needs three seconds to cross would be sent sixty times.
//!
//! Raft's safety rests on what an append says, so each leaves as the node made it, or not at all.
//! One leaves if it begins where the last one ended, and there is room. Dropping the rest, and
//! sending one twice, is no more than any network may do.
//!
//! A follower that lacks part of what was sent rejects what follows, and everything is sent again.
//! But raft-rs may have nothing to follow with. So the last append is repeated once it is overdue:
//! the follower either has all before it or rejects it, and a wrong guess costs that one message.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use raft::eraftpb::Message;
use raft::eraftpb::MessageType::{MsgAppend, MsgAppendResponse};

use crate::{Envelope, MemberId};

/// An append is overdue when it would have crossed at this many bytes a second. Each repeat doubles
/// the wait, so a link that is ten times narrower carries three copies too many.
const MODEST_RATE: f64 = (512 << 10) as f64;
const LONGEST_WAIT: Duration = Duration::from_secs(60);

/// What is on its way to each follower.
pub struct Appends {
    /// No entries leave for a follower while more bytes than this are unacknowledged.
    window: u64,
    flights: BTreeMap<MemberId, Flight>,
}

/// What becomes of an envelope.
pub struct Passage {
    /// The envelope, or an earlier one that is due again.
    pub leaves: Option<Envelope>,
    /// It had entries that have never left. raft-rs takes them for sent, and must be told.
    pub is_lost: bool,
}

/// An unbroken run of entries that one leader has sent to one follower.
struct Flight {
    term: u64,
    /// The index that the run follows, and its last.
    start: u64,
    end: u64,
    acknowledged: u64,
    /// `None` once the whole run is acknowledged.
    last: Option<LastAppend>,
    repeats: u32,
}

struct LastAppend {
    envelope: Envelope,
    follows: u64,
    /// When it last left, or the follower last took in something ahead of it.
    waiting_since: Instant,
}

impl Flight {
    fn following(append: &Message) -> Self {
        let (term, at) = (append.term, append.index);
        Self { term, start: at, end: at, acknowledged: at, last: None, repeats: 0 }
    }

    fn is_superseded_by(&self, append: &Message) -> bool {
        append.term != self.term
            || append.index < self.start
            || append.index > self.end && self.last.is_none()
    }

    fn extend(&mut self, envelope: &Envelope, end: u64, now: Instant) {
        let follows = std::mem::replace(&mut self.end, end);
        if self.acknowledged < end {
            // The copy shares the entries' data.
            self.last =
                Some(LastAppend { envelope: envelope.clone(), follows, waiting_since: now });
        }
    }

    fn overdue(&mut self, now: Instant, bytes_after: impl Fn(u64) -> u64) -> Option<Envelope> {
        let last = self.last.as_mut()?;
        let bytes = bytes_after(last.follows).saturating_sub(bytes_after(self.end));
        let wait = bytes as f64 / MODEST_RATE * f64::from(2_u32.saturating_pow(self.repeats));
        let waited = now - last.waiting_since;
        if waited.as_secs_f64() <= wait && waited < LONGEST_WAIT {
            return None;
        }
        last.waiting_since = now;
        // An empty append costs nothing, and its repeats say nothing of the link.
        self.repeats = self.repeats.saturating_add(u32::from(bytes > 0));
        Some(last.envelope.clone())
    }

    /// Takes in the follower's answer, and says whether the run may still arrive.
    fn survives(&mut self, answer: &Message, now: Instant) -> bool {
        let Some(last) = self.last.as_mut().filter(|_| answer.term == self.term) else {
            return true;
        };
        if answer.reject {
            // It names the index that it failed at. Any other is of an append from before this run.
            return !(self.acknowledged..=last.follows).contains(&answer.index);
        }
        if answer.index > self.acknowledged {
            self.acknowledged = answer.index;
            last.waiting_since = now;
        }
        if self.acknowledged >= self.end {
            (self.end, self.last, self.repeats) = (self.acknowledged, None, 0);
            return true;
        }
        // A follower throws away an append that begins before its commit index, and answers with that.
        self.acknowledged <= last.follows
    }
}

impl Appends {
    pub fn new(window: u64) -> Self {
        Self { window, flights: BTreeMap::new() }
    }

    /// `bytes_after` measures the log past an index.
    pub fn screen(
        &mut self,
        envelope: Envelope,
        now: Instant,
        bytes_after: impl Fn(u64) -> u64,
    ) -> Passage {
        let Some(append) = envelope.raft_message().filter(|m| m.get_msg_type() == MsgAppend) else {
            return Passage { leaves: Some(envelope), is_lost: false };
        };
        // raft-rs can batch entries into an append that they do not follow, and no member answers
        // that. As the last of a run, it would be repeated for ever with all else held back.
        if append.entries.first().is_some_and(|first| first.index != append.index + 1) {
            return Passage { leaves: None, is_lost: true };
        }
        let flight = self.flights.entry(envelope.to()).or_insert_with(|| Flight::following(append));
        if flight.is_superseded_by(append) {
            *flight = Flight::following(append);
        }
        let end = append.index + append.entries.len() as u64;
        #[cfg(feature = "mutants")]
        if append.index < flight.end
            && let leaves @ Some(_) = envelope.with_lowered_commit()
        {
            return Passage { leaves, is_lost: end > flight.end };
        }
        let under_way = bytes_after(flight.acknowledged).saturating_sub(bytes_after(flight.end));
        if append.index == flight.end && (append.entries.is_empty() || under_way <= self.window) {
            flight.extend(&envelope, end, now);
            return Passage { leaves: Some(envelope), is_lost: false };
        }
        Passage { is_lost: end > flight.end, leaves: flight.overdue(now, bytes_after) }
    }

    pub fn note_answer(&mut self, envelope: &Envelope, now: Instant) {
        if let Some(answer) =
            envelope.raft_message().filter(|m| m.get_msg_type() == MsgAppendResponse)
            && let Some(flight) = self.flights.get_mut(&envelope.from())
            && !flight.survives(answer, now)
        {
            self.note_loss(envelope.from());
        }
    }

    pub fn note_loss(&mut self, to: MemberId) {
        self.flights.remove(&to);
    }

    /// A run that has arrived is kept until now, for the appends that raft-rs made before it knew.
    /// No longer, since the node may have refused the answer, and then has to ask again.
    pub fn tick(&mut self, term: u64, is_member: impl Fn(MemberId) -> bool) {
        self.flights.retain(|to, run| run.last.is_some() && run.term == term && is_member(*to));
    }
}

#[cfg(test)]
pub mod tests;
