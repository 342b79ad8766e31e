//! P1: with no emergency every Raft guarantee holds, and with emergencies off the layer never
//! forces, fences or gates.
//!
//! Inside one epoch it is ordinary Raft, so the rules on leaders, votes and the order of answers
//! are held to in every epoch. Agreement on applied entries is checked as histories are recorded.

use std::collections::BTreeMap;

use raft_ext::raft::eraftpb::MessageType::{
    MsgAppend, MsgHeartbeat, MsgRequestVoteResponse, MsgSnapshot,
};
use raft_ext::{Envelope, Epoch, Event};

use super::facts::Moment;
use super::{Checker, Facts, Finding, Seen, linearizability, require};
use crate::{Op, Reply};

#[derive(Default)]
pub(super) struct Raft {
    leaders: BTreeMap<(Epoch, u64), u64>,
    /// The candidate chosen, by epoch, term and voter.
    votes: BTreeMap<(Epoch, u64, u64), u64>,
    /// The highest index in any answer of each epoch.
    answered: BTreeMap<Epoch, u64>,
    /// For each operation, its epoch and the highest index answered there before it began.
    floors: Vec<(Epoch, u64)>,
}

impl Checker for Raft {
    fn observe(&mut self, facts: &Facts, id: u64, seen: Seen) -> Finding {
        match seen {
            Seen::Sent(envelope) => return self.sent(facts, id, envelope),
            Seen::Called { epoch, .. } => {
                self.floors.push((epoch, self.answered.get(&epoch).copied().unwrap_or(0)));
            }
            Seen::Answered { op, reply } => return self.answered(id, op, reply),
            Seen::Event(
                event @ (Event::Sealed { .. } | Event::Fenced { .. } | Event::GatePassed),
            ) => {
                require!(
                    facts.members[&id].trusts_an_operator,
                    "with emergencies off, m{id}: {event}"
                )
            }
            // These finish what a seal or a fence began, perhaps before the key was taken away.
            Seen::Event(event @ (Event::Installed { .. } | Event::Quarantined(_))) => {
                require!(!facts.emergencies.is_empty(), "with no emergency, m{id}: {event}")
            }
            _ => {}
        }
        Ok(())
    }

    fn conclude(&self, facts: &Facts) -> Finding {
        for (op, operation) in facts.operations.iter().enumerate() {
            let refused = matches!(operation.reply, Reply::Refused(_));
            require!(!(refused && operation.applied.is_some()), "op {op} was refused, and applied");
        }
        let first_emergency = facts.decided().map(|(moment, _)| moment).min();
        linearizability::check(facts, first_emergency.unwrap_or(Moment::MAX))
    }
}

impl Raft {
    fn sent(&mut self, facts: &Facts, id: u64, envelope: &Envelope) -> Finding {
        let Some(message) = envelope.raft_message() else {
            return Ok(());
        };
        let (epoch, term) = (envelope.epoch(), message.term);
        match message.get_msg_type() {
            MsgAppend | MsgHeartbeat | MsgSnapshot => {
                let leader = *self.leaders.entry((epoch, term)).or_insert(id);
                require!(leader == id, "m{leader} and m{id} both lead term {term} of {epoch}");
            }
            // A lost disk forgets its vote. What matters then is that no second leader results.
            MsgRequestVoteResponse if !message.reject && !facts.members[&id].lost_disk => {
                let first = *self.votes.entry((epoch, term, id)).or_insert(message.to);
                require!(first == message.to, "m{id} voted twice in term {term} of {epoch}");
            }
            _ => {}
        }
        Ok(())
    }

    fn answered(&mut self, id: u64, Op(op): Op, reply: &Reply) -> Finding {
        let Some((epoch, index)) = reply.position() else {
            return Ok(());
        };
        let (called_in, floor) = self.floors[op as usize];
        require!(
            called_in != epoch || index >= floor + u64::from(reply.is_written()),
            "m{id} answered op {op} at index {index}, but index {floor} was answered before it began"
        );
        let highest = self.answered.entry(epoch).or_default();
        *highest = index.max(*highest);
        Ok(())
    }
}
