//! P12: a proposal takes effect at most once, the layer never cuts a batch short, and a proposal
//! that a leader drops ends as refused. The argument, each step of which is checked:
//!
//! 1. A forwarded proposal names one term, and only that term's leader appends it.
//! 2. That leader appends it at most once, so all logs that hold it hold it at one place.
//! 3. It appends a batch whole, so only a change of leader comes between two entries of one.
//! 4. What it does not append on its first arrival it refuses, with its next write. That holds
//!    after its term too, for as long as it runs.
//! 5. What was refused is in no log, then or later.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use raft_ext::raft::eraftpb::Entry;
use raft_ext::{Event, application_entry};

use super::{Checker, Facts, Finding, Seen, require};
use crate::{Command, Reply};

#[derive(Default)]
pub(super) struct Proposals {
    /// The term for which each operation was forwarded.
    tickets: HashMap<u64, u64>,
    /// The index and term at which each operation was written, in any log.
    places: HashMap<u64, (u64, u64)>,
    /// Operations that are followed by the next in their batch.
    batched: BTreeSet<u64>,
    /// Each member with the terms in which it has sent appends or heartbeats since it started.
    led: BTreeSet<(u64, u64)>,
    arrived: BTreeSet<u64>,
    /// For each leader, the operations that it has dropped and the writes that their refusals go with.
    unanswered: BTreeMap<u64, Vec<(u64, u64)>>,
}

impl Checker for Proposals {
    fn observe(&mut self, facts: &Facts, id: u64, seen: Seen) -> Finding {
        match seen {
            Seen::Batched(ops) => self.batched.extend(ops.iter().rev().skip(1).map(|op| op.0)),
            Seen::Applied { entry, command, parent, .. } => {
                self.place(facts, entry)?;
                let before = facts.histories.back_from(parent).next().map(|(_, link)| link);
                if let Some(before) =
                    before.filter(|link| link.term == entry.term).and_then(|link| link.op)
                    && self.batched.contains(&before)
                {
                    require!(
                        command.map(|command| command.op) == Some(before + 1),
                        "the batch of op {before} was cut short there"
                    );
                }
            }
            // A proposal from a bare member names no term.
            Seen::Forwarded { op, term, appended } if term != 0 => {
                self.tickets.insert(op, term);
                if self.arrived.insert(op) && self.led.contains(&(id, term)) && !appended {
                    let due = facts.members[&id].writes + 1;
                    self.unanswered.entry(id).or_default().push((op, due));
                }
            }
            Seen::Produced(envelope) if envelope.kind() == "Dropped" => {
                self.unanswered.get_mut(&id).filter(|ops| !ops.is_empty()).map(|ops| ops.remove(0));
            }
            Seen::Produced(envelope) if !envelope.is_bare() => {
                if matches!(envelope.kind(), "MsgAppend" | "MsgHeartbeat" | "MsgSnapshot") {
                    self.led.extend(envelope.raft_message().map(|message| (id, message.term)));
                }
            }
            Seen::Answered { op, reply: Reply::Refused(refusal) } => {
                let place = self.places.get(&op.0);
                require!(place.is_none(), "op {} is at {place:?}, yet refused: {refusal}", op.0);
            }
            // A member that stops forgets what has arrived, and what it was about to say.
            Seen::Stopped { .. } => {
                self.led.retain(|(leader, _)| *leader != id);
                self.unanswered.remove(&id);
            }
            // One that leaves its epoch says no more there.
            Seen::Event(Event::Fenced { .. } | Event::Alarm(_)) => _ = self.unanswered.remove(&id),
            Seen::Writing { epoch, write, .. } => {
                write.entries.iter().try_for_each(|entry| self.place(facts, entry))?;
                let member = &facts.members[&id];
                if epoch != member.epoch {
                    self.unanswered.remove(&id);
                }
                for &(op, due) in self.unanswered.get(&id).into_iter().flatten() {
                    require!(member.writes < due, "m{id} dropped op {op} in silence");
                }
            }
            _ => {}
        }
        Ok(())
    }
}

impl Proposals {
    fn place(&mut self, facts: &Facts, entry: &Entry) -> Finding {
        let Some(op) = op_of(entry) else { return Ok(()) };
        let place = (entry.index, entry.term);
        let first = *self.places.entry(op).or_insert(place);
        require!(first == place, "op {op} is in logs at {first:?} and at {place:?}");
        let term = self.tickets.get(&op).copied().unwrap_or(entry.term);
        require!(term == entry.term, "op {op} was for term {term}, and is at {place:?}");
        let reply = facts.operations.get(op as usize).map(|operation| &operation.reply);
        require!(
            !matches!(reply, Some(Reply::Refused(_))),
            "op {op} is at {place:?}, yet {reply:?}"
        );
        Ok(())
    }
}

fn op_of(entry: &Entry) -> Option<u64> {
    Some(Command::decode(&application_entry(entry.clone())?.data)?.op)
}
