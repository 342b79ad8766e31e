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
use crate::message::Signal;
use crate::node::event::Event;
use crate::node::replica::Replica;
use crate::node::storage::Storage;
use crate::types::{CommitRule, MemberId, Refusal, Rule, Tick};

/// Election time-outs after which a read fails. That leaves room for one change of leader.
const PATIENCE: u64 = 3;

/// This member's own reads, and those that it confirms as leader.
#[derive(Default)]
pub(crate) struct Reads {
    batches: Batches,
    rounds: Rounds,
}

impl Reads {
    pub fn start(
        &mut self,
        replica: &mut Replica<impl Storage>,
        context: Context,
    ) -> Result<(), Refusal> {
        replica.chores_due = true;
        self.batches.add(context)
    }

    /// The round that heartbeats should carry, if any read waits for one.
    pub fn open_round(&self) -> Option<u64> {
        self.rounds.open()
    }

    /// Takes waiting reads to the leader, and fails those that have waited too long.
    pub fn serve(&mut self, replica: &mut Replica<impl Storage>) {
        let cutoff = replica.now.saturating_sub(PATIENCE * replica.election_ticks());
        self.rounds.expire(cutoff);
        let expired = self.batches.expire(cutoff);
        self.batches.close_batch(replica.nonces.draw(), replica.now);
        if let Some(leader) = replica.leader() {
            for nonce in self.batches.due(replica.term(), replica.now, replica.retry_ticks()) {
                if leader == replica.id() {
                    self.on_read(replica, leader, BatchName::Nonce(nonce))
                } else if replica.is_bare() {
                    // raft-rs would take answers to an earlier request with the same context for
                    // answers to this one, so no attempt repeats another's.
                    let context = [nonce, replica.nonces.draw()].map(u64::to_be_bytes).concat();
                    replica.raft.send_read_index(leader, context.into())
                } else {
                    replica.send(leader, Signal::Read { nonce })
                }
            }
        }
        fail(replica, expired);
        self.begin_round(replica);
    }

    /// A leader's commit index is the cluster's only once it has committed in its own term.
    fn begin_round(&mut self, replica: &mut Replica<impl Storage>) {
        let is_current = replica.is_leader() && replica.registry().term() == replica.term();
        if is_current && self.rounds.begin(replica.raft.committed()) {
            replica.raft.send_heartbeats();
            replica.stamp_heartbeats(self.open_round());
            self.confirm(replica);
        }
    }

    /// Takes in a batch, on the leader.
    pub fn on_read(
        &mut self,
        replica: &mut Replica<impl Storage>,
        reader: MemberId,
        name: BatchName,
    ) {
        self.rounds.ask(reader, name, replica.now);
        replica.chores_due = true;
    }

    /// Takes an answer, in this term, to a heartbeat.
    pub fn on_heartbeat_response(
        &mut self,
        replica: &mut Replica<impl Storage>,
        response: &Message,
    ) {
        let Ok(round) = response.context[..].try_into().map(u64::from_be_bytes) else { return };
        if let Some(contact) = replica.contacts.get_mut(MemberId(response.from))
            && Some(round) <= self.open_round()
        {
            contact.read_round = contact.read_round.max(round);
            self.confirm(replica);
        }
    }

    fn confirm(&mut self, replica: &mut Replica<impl Storage>) {
        while let Some(query) = self.rounds.next_confirmed(|round| is_confirmed(replica, round)) {
            let Query { reader, name, index, .. } = query;
            match name {
                BatchName::Nonce(nonce) if reader == replica.id() => {
                    self.on_read_at(replica, nonce, index)
                }
                BatchName::Nonce(nonce) => replica.send(reader, Signal::ReadAt { nonce, index }),
                BatchName::Context(context) if replica.is_bare() => {
                    replica.raft.answer_read_index(reader, context, index)
                }
                // The reader is about to leave the bare phase too, and asks again.
                BatchName::Context(_) => {}
            }
        }
    }

    /// Takes a leader's answer to a `MsgReadIndex`, whose context begins with the batch's nonce.
    pub fn on_bare_answer(
        &mut self,
        replica: &mut Replica<impl Storage>,
        context: &[u8],
        index: u64,
    ) {
        if let Some(nonce) = context.first_chunk() {
            self.on_read_at(replica, u64::from_be_bytes(*nonce), index);
        }
    }

    pub fn on_read_at(&mut self, replica: &mut Replica<impl Storage>, nonce: u64, index: u64) {
        for request_ctx in self.batches.answer(nonce) {
            replica.outbox().read_states.push(ReadState { index, request_ctx });
        }
    }

    /// Fails every read that has not been handed out, confirmed or not.
    pub fn abandon(&mut self, replica: &mut Replica<impl Storage>) {
        let confirmed =
            replica.outbox.as_mut().map(|outbox| std::mem::take(&mut outbox.read_states));
        let confirmed = confirmed.into_iter().flatten().map(|state| state.request_ctx);
        fail(replica, confirmed.chain(self.batches.abandon()));
    }

    /// Forgets what this member was asked as leader. The readers ask the next one.
    pub fn abandon_rounds(&mut self) {
        self.rounds.expire(Tick::MAX);
    }
}

/// Those who confirm a read must be able to commit. A mere majority could all be in a zone that a
/// lossless emergency has already left behind.
fn is_confirmed(replica: &Replica<impl Storage>, round: u64) -> bool {
    let layout = &replica.registry().layout;
    let rule = if Rule::CrossZoneReads.holds() { layout.rule } else { CommitRule::Majority };
    layout.satisfies(rule, |voter| {
        voter.id == replica.id()
            || replica.contacts.get(voter.id).is_some_and(|contact| contact.read_round >= round)
    })
}

fn fail(replica: &mut Replica<impl Storage>, contexts: impl IntoIterator<Item = Context>) {
    for context in contexts {
        let refusal = replica.availability().err().unwrap_or(Refusal::Unconfirmed);
        replica.emit(Event::ReadFailed { context, refusal });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn nonces_asked(replica: &mut Replica<raft::storage::MemStorage>) -> Vec<(u64, u64)> {
        let nonce = |(to, signal)| match signal {
            Signal::Read { nonce } => (to, nonce),
            other => panic!("{other:?} is not a read"),
        };
        replica.take_signals().into_iter().map(nonce).collect()
    }

    #[test]
    fn an_answer_serves_only_the_reads_that_began_before_it_was_asked_for() {
        let (mut replica, mut reads) = (Replica::founder(2, "a a b"), Reads::default());
        replica.follow(1, 1);
        reads.start(&mut replica, vec![1]).unwrap();
        reads.serve(&mut replica);
        let [(1, nonce)] = nonces_asked(&mut replica)[..] else {
            panic!("it asks the leader once")
        };
        reads.start(&mut replica, vec![2]).unwrap();
        reads.on_read_at(&mut replica, nonce, 7);
        reads.on_read_at(&mut replica, nonce, 7);
        assert_eq!(replica.outbox().read_states, [ReadState { index: 7, request_ctx: vec![1] }]);
    }

    #[test]
    fn a_read_is_taken_to_the_next_leader_and_fails_if_that_is_silent_too() {
        let (mut replica, mut reads) = (Replica::founder(2, "a a b"), Reads::default());
        replica.follow(1, 1);
        reads.start(&mut replica, vec![1]).unwrap();
        reads.serve(&mut replica);
        replica.follow(3, 2);
        reads.serve(&mut replica);
        assert!(
            matches!(nonces_asked(&mut replica)[..], [(1, first), (3, again)] if first == again)
        );
        replica.now += PATIENCE * replica.election_ticks() + 1;
        reads.serve(&mut replica);
        let failed = Event::ReadFailed { context: vec![1], refusal: Refusal::Unconfirmed };
        assert_eq!(replica.take_events(), [failed]);
    }

    #[test]
    fn under_the_cross_zone_rule_a_majority_in_one_zone_confirms_nothing() {
        let mut config = crate::node::replica::fixture::config(1, "a a b");
        config.commit_rule = CommitRule::CrossZone;
        let mut replica = Replica::with(&config);
        let confirmed = [2, 3].map(|id| {
            replica.contacts.hear_without_vitals(&replica.header_of(id), 1).read_round = 1;
            is_confirmed(&replica, 1)
        });
        assert_eq!(confirmed, [false, true]);
    }
}
