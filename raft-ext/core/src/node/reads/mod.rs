//! Linearizable reads.
//!
//! A member gathers its reads into a batch (`batches`), and asks the leader for an index. The leader
//! notes its commit index, and sends a round of heartbeats (`rounds`). Once members that could
//! commit have answered that round, no other leader can have committed anything before it began.
//! So the index covers every write that was acknowledged before the read.
//!
//! raft-rs's own reads are not used. They know nothing of zones, are dropped until the leader has
//! committed in its term, and are matched by the caller's context, so that a repeated context can
//! confirm a stale read.

mod batches;
mod rounds;

use raft::ReadState;
use raft::eraftpb::Message;

use self::batches::{Batches, Context};
pub(crate) use self::rounds::BatchName;
use self::rounds::{Query, Rounds};
use crate::message::{BeatAnswer, Signal};
use crate::node::event::Event;
use crate::node::heartbeats;
use crate::node::parts::{Act, Parts, PerPeer, Wait};
use crate::node::storage::Storage;
use crate::types::{CommitRule, MemberId, Refusal, Rule, Tick};

/// This member's own reads, and those that it confirms as leader.
#[derive(Default)]
pub(crate) struct Reads {
    batches: Batches,
    rounds: Rounds,
    /// The last round that each peer has answered. Rounds only rise, so none is ever confirmed by an old answer.
    answered: PerPeer<u64>,
}

impl Reads {
    pub fn start(
        &mut self,
        parts: &mut Parts<impl Storage>,
        context: Context,
    ) -> Result<(), Refusal> {
        parts.outbox.ask_for_chores();
        self.batches.add(context)
    }

    /// The round that heartbeats should carry, if any read waits for one.
    pub fn open_round(&self) -> Option<u64> {
        self.rounds.open()
    }

    /// Takes waiting reads to the leader, and fails those that have waited too long.
    pub fn serve(&mut self, parts: &mut Parts<impl Storage>) {
        let cutoff = parts.clock.before(Wait::Read);
        self.rounds.expire(cutoff);
        let expired = self.batches.expire(cutoff);
        self.batches.close_batch(parts.nonces.draw(), parts.clock.now());
        if let Some(leader) = parts.raft.leader() {
            for nonce in self.batches.due(
                parts.raft.term(),
                parts.clock.now(),
                parts.clock.ticks(Wait::Retry),
            ) {
                if leader == parts.id() {
                    self.on_read(parts, leader, BatchName::Nonce(nonce))
                } else if parts.local.is_bare() {
                    // raft-rs would take answers to an earlier request with the same context for
                    // answers to this one, so no attempt repeats another's.
                    let context = [nonce, parts.nonces.draw()].map(u64::to_be_bytes).concat();
                    parts.raft.send_read_index(leader, context.into())
                } else {
                    parts.send(leader, Signal::Read { nonce })
                }
            }
        }
        fail(parts, expired);
        self.begin_round(parts);
    }

    /// A leader's commit index is the cluster's only once it has committed in its own term.
    fn begin_round(&mut self, parts: &mut Parts<impl Storage>) {
        let is_current = parts.is_leader() && parts.registry().term() == parts.raft.term();
        if is_current && self.rounds.begin(parts.raft.committed()) {
            parts.raft.send_heartbeats();
            heartbeats::stamp(parts, self.open_round());
            self.confirm(parts);
        }
    }

    /// Takes in a batch, on the leader.
    pub fn on_read(&mut self, parts: &mut Parts<impl Storage>, reader: MemberId, name: BatchName) {
        self.rounds.ask(reader, name, parts.clock.now());
        parts.outbox.ask_for_chores();
    }

    /// Takes an answer, in this term, to a heartbeat.
    pub fn on_heartbeat_response(&mut self, parts: &mut Parts<impl Storage>, response: &Message) {
        if let Some(round) = BeatAnswer::read_round(response)
            && Some(round) <= self.open_round()
        {
            let from = MemberId(response.from);
            self.answered.set(from, self.answered.get(from).max(round));
            self.confirm(parts);
        }
    }

    fn confirm(&mut self, parts: &mut Parts<impl Storage>) {
        while let Some(query) =
            self.rounds.next_confirmed(|round| is_confirmed(parts, &self.answered, round))
        {
            assert!(parts.is_leader(), "a member abandons its rounds with the lead");
            let Query { reader, name, index, .. } = query;
            match name {
                BatchName::Nonce(nonce) if reader == parts.id() => {
                    self.on_read_at(parts, nonce, index)
                }
                BatchName::Nonce(nonce) => parts.send(reader, Signal::ReadAt { nonce, index }),
                BatchName::Context(context) if parts.local.is_bare() => {
                    parts.raft.answer_read_index(reader, context, index)
                }
                // The reader is about to leave the bare phase too, and asks again.
                BatchName::Context(_) => {}
            }
        }
    }

    /// Takes a leader's answer to a `MsgReadIndex`, whose context begins with the batch's nonce.
    pub fn on_bare_answer(&mut self, parts: &mut Parts<impl Storage>, context: &[u8], index: u64) {
        if let Some(nonce) = context.first_chunk() {
            self.on_read_at(parts, u64::from_be_bytes(*nonce), index);
        }
    }

    pub fn on_read_at(&mut self, parts: &mut Parts<impl Storage>, nonce: u64, index: u64) {
        for request_ctx in self.batches.answer(nonce) {
            parts.outbox.confirm_read(ReadState { index, request_ctx });
        }
    }

    /// Fails every read that has not been handed out, confirmed or not.
    pub fn abandon(&mut self, parts: &mut Parts<impl Storage>) {
        let confirmed = parts.outbox.withdraw_reads().into_iter().map(|state| state.request_ctx);
        fail(parts, confirmed.chain(self.batches.abandon()));
    }

    /// Forgets what this member was asked as leader. The readers ask the next one.
    pub fn abandon_rounds(&mut self) {
        self.rounds.expire(Tick::MAX);
    }
}

/// Those who confirm a read must be able to commit. A mere majority could all be in a zone that a
/// lossless emergency has already left behind.
fn is_confirmed(parts: &Parts<impl Storage>, answered: &PerPeer<u64>, round: u64) -> bool {
    let layout = &parts.registry().layout;
    let rule = if Rule::CrossZoneReads.holds() { layout.rule } else { CommitRule::Majority };
    layout.satisfies(rule, |voter| voter.id == parts.id() || answered.get(voter.id) >= round)
}

fn fail(parts: &mut Parts<impl Storage>, contexts: impl IntoIterator<Item = Context>) {
    for context in contexts {
        let refusal = parts.may(Act::TakeRequests).err().unwrap_or(Refusal::Unconfirmed);
        parts.emit(Event::ReadFailed { context, refusal });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn nonces_asked(parts: &mut Parts<crate::conformance::MemoryStorage>) -> Vec<(u64, u64)> {
        let nonce = |(to, signal)| match signal {
            Signal::Read { nonce } => (to, nonce),
            other => panic!("{other:?} is not a read"),
        };
        parts.take_signals().into_iter().map(nonce).collect()
    }

    #[test]
    fn an_answer_serves_only_the_reads_that_began_before_it_was_asked_for() {
        let (mut parts, mut reads) = (Parts::founder(2, "a a b"), Reads::default());
        parts.follow(1, 1);
        reads.start(&mut parts, vec![1]).unwrap();
        reads.serve(&mut parts);
        let [(1, nonce)] = nonces_asked(&mut parts)[..] else { panic!("it asks the leader once") };
        reads.start(&mut parts, vec![2]).unwrap();
        reads.on_read_at(&mut parts, nonce, 7);
        reads.on_read_at(&mut parts, nonce, 7);
        assert_eq!(parts.outbox.withdraw_reads(), [ReadState { index: 7, request_ctx: vec![1] }]);
    }

    #[test]
    fn a_read_is_taken_to_the_next_leader_and_fails_if_that_is_silent_too() {
        let (mut parts, mut reads) = (Parts::founder(2, "a a b"), Reads::default());
        parts.follow(1, 1);
        reads.start(&mut parts, vec![1]).unwrap();
        reads.serve(&mut parts);
        parts.follow(3, 2);
        reads.serve(&mut parts);
        assert!(matches!(nonces_asked(&mut parts)[..], [(1, first), (3, again)] if first == again));
        parts.pass(parts.clock.ticks(Wait::Read) + 1);
        reads.serve(&mut parts);
        let failed = Event::ReadFailed { context: vec![1], refusal: Refusal::Unconfirmed };
        assert_eq!(parts.take_events(), [failed]);
    }

    #[test]
    fn under_the_cross_zone_rule_a_majority_in_one_zone_confirms_nothing() {
        let mut config = crate::node::parts::fixture::config(1, "a a b");
        config.commit_rule = CommitRule::CrossZone;
        let (parts, mut answered) = (Parts::with(&config), PerPeer::default());
        let confirmed = [2, 3].map(|id| {
            answered.set(MemberId(id), 1);
            is_confirmed(&parts, &answered, 1)
        });
        assert_eq!(confirmed, [false, true]);
    }
}
