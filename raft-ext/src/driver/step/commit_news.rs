//! Spares a follower the append that tells only of a new commit index.
//!
//! raft-rs sends one after every commit, and the follower answers it, which doubles the messages
//! of a write. The next append carries the same news, and under load that is a moment away. So an
//! append without entries waits for that moment, unless its receiver may have a client waiting.
//!
//! That only delays or drops a message, as any network may.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use raft::eraftpb::MessageType::{MsgAppend, MsgAppendResponse, MsgHeartbeatResponse};

use crate::limits::MAX_MEMBERS;
use crate::{Envelope, MemberId};

pub const DELAY: Duration = Duration::from_millis(1);

#[derive(Default)]
pub struct CommitNews {
    /// The latest for each follower, and when it must leave.
    held: Vec<(Envelope, Instant)>,
    /// The members that have asked for something, and whether they did so in this tick.
    askers: BTreeMap<MemberId, bool>,
}

impl CommitNews {
    /// A member that does more than answer may be forwarding a write or a read.
    pub fn note_arrival(&mut self, envelope: &Envelope, now: Instant) {
        let kind = envelope.raft_message().map(|message| message.get_msg_type());
        if matches!(kind, Some(MsgAppend | MsgAppendResponse | MsgHeartbeatResponse)) {
            return;
        }
        if self.askers.len() <= MAX_MEMBERS {
            self.askers.insert(envelope.from(), true);
        }
        if let Some((_, due)) = self.held.iter_mut().find(|(held, _)| held.to() == envelope.from())
        {
            *due = now;
        }
    }

    pub fn tick(&mut self) {
        self.askers.retain(|_, is_recent| std::mem::take(is_recent));
    }

    /// Gives the envelope back if it should leave now. An append replaces the one that is held.
    pub fn screen(&mut self, envelope: Envelope, now: Instant) -> Option<Envelope> {
        let Some(append) = envelope.raft_message().filter(|m| m.get_msg_type() == MsgAppend) else {
            return Some(envelope);
        };
        let earlier = self.held.iter().position(|(held, _)| held.to() == envelope.to());
        let due = earlier.map_or(now + DELAY, |at| self.held.swap_remove(at).1);
        if !append.entries.is_empty() || self.askers.contains_key(&envelope.to()) {
            return Some(envelope);
        }
        self.held.push((envelope, due));
        None
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.held.iter().map(|(_, due)| *due).min()
    }

    /// Takes one that must have left by `now`.
    pub fn pop_due(&mut self, now: Instant) -> Option<Envelope> {
        let at = self.held.iter().position(|(_, due)| *due <= now)?;
        Some(self.held.swap_remove(at).0)
    }
}

#[cfg(test)]
mod tests {
    use raft::eraftpb::MessageType::{self, MsgHeartbeat, MsgPropose};
    use raft::eraftpb::{Entry, Message};

    use super::*;

    fn envelope(kind: MessageType, (from, to): (u64, u64), commit: u64, len: usize) -> Envelope {
        let mut message = Message { from, to, commit, ..Message::default() };
        message.set_msg_type(kind);
        (0..len).for_each(|_| message.entries.push(Entry::default()));
        crate::driver::step::appends::tests::envelope(&message)
    }

    fn empty_append(to: u64, commit: u64) -> Envelope {
        envelope(MsgAppend, (1, to), commit, 0)
    }

    fn due(news: &mut CommitNews, now: Instant) -> Vec<(u64, u64)> {
        let due = std::iter::from_fn(|| news.pop_due(now));
        due.map(|envelope| (envelope.to().0, envelope.raft_message().unwrap().commit)).collect()
    }

    #[test]
    fn the_latest_news_leaves_when_the_first_was_due_unless_entries_have_carried_it() {
        let (mut news, now) = (CommitNews::default(), Instant::now());
        for (to, commit, at) in [(2, 5, now), (3, 5, now), (2, 6, now + DELAY / 2)] {
            assert!(news.screen(empty_append(to, commit), at).is_none());
        }
        assert!(news.screen(envelope(MsgHeartbeat, (1, 2), 5, 0), now).is_some());
        assert!(news.screen(envelope(MsgAppend, (1, 3), 6, 1), now).is_some());
        assert_eq!(due(&mut news, now + DELAY / 2), []);
        assert_eq!(news.next_due(), Some(now + DELAY));
        assert_eq!(due(&mut news, now + DELAY), [(2, 6)]);
    }

    #[test]
    fn a_member_that_asks_for_something_is_told_at_once_for_a_while() {
        let (mut news, now) = (CommitNews::default(), Instant::now());
        assert!([2, 3].into_iter().all(|to| news.screen(empty_append(to, 5), now).is_none()));
        news.note_arrival(&envelope(MsgPropose, (2, 1), 0, 1), now);
        news.note_arrival(&envelope(MsgAppendResponse, (3, 1), 0, 0), now);
        assert_eq!(due(&mut news, now), [(2, 5)]);
        news.tick();
        assert!(news.screen(empty_append(2, 6), now).is_some());
        news.tick();
        assert!(news.screen(empty_append(2, 7), now).is_none());
    }
}
