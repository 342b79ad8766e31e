//! P12: a proposal takes effect at most once, the layer never cuts a batch short, and a proposal
//! that a leader drops ends as refused. That nothing refused is ever applied is checked under P1.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use raft_ext::Event;

use super::{Checker, Facts, Finding, Seen, require};

#[derive(Default)]
pub(super) struct Proposals {
    /// The index and term at which each operation was applied, in any history.
    places: HashMap<u64, (u64, u64)>,
    /// Operations that are followed by the next in their batch.
    batched: BTreeSet<u64>,
    arrived: BTreeSet<u64>,
    /// For each leader, an operation that it has dropped and the write that its refusal goes with.
    unanswered: BTreeMap<u64, (u64, u64)>,
}

impl Checker for Proposals {
    fn observe(&mut self, facts: &Facts, id: u64, seen: Seen) -> Finding {
        match seen {
            Seen::Batched(ops) => self.batched.extend(ops.iter().rev().skip(1).map(|op| op.0)),
            Seen::Applied { entry, command, parent, .. } => {
                let (op, place) = (command.map(|command| command.op), (entry.index, entry.term));
                if let Some(op) = op {
                    let first = *self.places.entry(op).or_insert(place);
                    require!(first == place, "op {op} took effect at {first:?} and at {place:?}");
                }
                // Only a change of leader may come between two entries of a batch.
                let before = facts.histories.back_from(parent).next().map(|(_, link)| link);
                if let Some(before) =
                    before.filter(|link| link.term == entry.term).and_then(|link| link.op)
                    && self.batched.contains(&before)
                {
                    require!(
                        op == Some(before + 1),
                        "the batch of op {before} was cut short there"
                    );
                }
            }
            Seen::Forwarded { op, appended } if self.arrived.insert(op) && !appended => {
                self.unanswered.insert(id, (op, facts.members[&id].writes + 1));
            }
            Seen::Produced(envelope) if envelope.kind() == "Dropped" => {
                _ = self.unanswered.remove(&id)
            }
            // A member that stops, or leaves its epoch, loses what it was about to say.
            Seen::Stopped { .. } | Seen::Event(Event::Fenced { .. } | Event::Alarm(_)) => {
                self.unanswered.remove(&id);
            }
            Seen::Writing { .. } => {
                if let Some(&(op, write)) = self.unanswered.get(&id) {
                    require!(facts.members[&id].writes < write, "m{id} dropped op {op} in silence");
                }
            }
            _ => {}
        }
        Ok(())
    }
}
