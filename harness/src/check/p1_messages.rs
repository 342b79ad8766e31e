//! P1, step by step: a message says what raft-rs meant it to, and is true when it leaves.
//!
//! The core edits the entry that opens a term, fills fields that raft-rs leaves empty, and lets some
//! answers overtake the disk. None of that may change what Raft's own argument rests on:
//!
//! 1. A term and an index name one entry, in every message and on every disk.
//! 2. A vote or an acknowledgement is on the disk before it is sent.
//! 3. A member that stores an append also takes its commit index. A heartbeat's is at most what its
//!    receiver has acknowledged in that term.
//! 4. A state machine applies an entry only once the term that committed it is on the disk.
//! 5. A snapshot is of the history of the epoch that it is sent in.

use std::collections::{BTreeMap, HashMap};

use bytes::Bytes;
use raft_ext::Epoch;
use raft_ext::raft::eraftpb::MessageType::{
    MsgAppend, MsgAppendResponse, MsgHeartbeat, MsgRequestVoteResponse,
};
use raft_ext::raft::eraftpb::{Entry, HardState, Message};

use super::state::State;
use super::{Checker, Facts, Finding, Seen, require};
use crate::Image;

#[derive(Default)]
pub(super) struct Messages {
    /// The context of each entry without data, which is where the layer's own marks are.
    contexts: HashMap<(Epoch, u64, u64), Bytes>,
    /// Each member's durable hard state, and its last durable index.
    disks: BTreeMap<u64, (HardState, u64)>,
    /// The last index that each member has acknowledged, by term.
    acknowledged: HashMap<(u64, u64), u64>,
}

impl Checker for Messages {
    fn observe(&mut self, facts: &Facts, id: u64, seen: Seen) -> Finding {
        match seen {
            Seen::Synced { epoch, disk } => {
                let known = self.disks.get(&id).map_or(0, |(_, last)| *last).min(disk.last_index());
                self.name(
                    id,
                    epoch,
                    &disk.entries[disk.entries.partition_point(|e| e.index < known)..],
                )?;
                self.note_disk(id, disk);
            }
            Seen::Sent(envelope) => {
                let Some(message) = envelope.raft_message() else { return Ok(()) };
                if message.get_msg_type() == MsgAppendResponse && !message.reject {
                    let last = self.acknowledged.entry((id, message.term)).or_default();
                    *last = message.index.max(*last);
                }
                if let Some(snapshot) = envelope.snapshot().filter(|_| !facts.members[&id].adopts) {
                    let (index, term) =
                        (snapshot.get_metadata().index, snapshot.get_metadata().term);
                    let own = facts.histories.at(envelope.epoch(), index);
                    require!(
                        facts.founders_differ || own.is_some_and(|link| link.term == term),
                        "m{id} sends a snapshot at index {index}, which is not of its epoch's history"
                    );
                }
                if !envelope.is_bare() {
                    self.sent(id, envelope.epoch(), message)?;
                }
            }
            Seen::Appended { told, last, commit } => require!(
                commit >= told.min(last),
                "m{id} stored entries through {last} with commit index {told}, and has committed {commit}"
            ),
            Seen::Applied { epoch, entry, .. } if !facts.members[&id].adopts => {
                let (index, term) = (entry.index, self.disks[&id].0.term);
                let is_seen = facts.commits.is_committed_by(epoch, index, u64::MAX);
                require!(
                    !is_seen || facts.commits.is_committed_by(epoch, index, term),
                    "m{id} applied entry {index}, which had not committed by its durable term {term}"
                );
            }
            _ => {}
        }
        Ok(())
    }

    fn inspect(&mut self, _: &Facts, id: u64, state: &State) -> Finding {
        let own = state.disks.iter().filter(|(own, _)| *own == id);
        own.for_each(|(_, disk)| self.note_disk(id, disk));
        Ok(())
    }
}

impl Messages {
    fn note_disk(&mut self, id: u64, disk: &Image) {
        self.disks.insert(id, (disk.hard_state.clone(), disk.last_index()));
    }

    fn name(&mut self, id: u64, epoch: Epoch, entries: &[Entry]) -> Finding {
        for entry in entries.iter().filter(|entry| entry.data.is_empty()) {
            let (term, index) = (entry.term, entry.index);
            let known = self.contexts.entry((epoch, term, index)).or_insert(entry.context.clone());
            require!(*known == entry.context, "m{id} has another entry {index} of term {term}");
        }
        Ok(())
    }

    fn sent(&mut self, id: u64, epoch: Epoch, message: &Message) -> Finding {
        let (stored, last) = &self.disks[&id];
        let &Message { term, index, to, reject, .. } = message;
        let is_durable = match message.get_msg_type() {
            MsgAppend => return self.name(id, epoch, &message.entries),
            MsgHeartbeat => {
                let last = self.acknowledged.get(&(to, term)).copied().unwrap_or(0);
                require!(message.commit <= last, "m{id} tells m{to} to commit past {last}");
                true
            }
            MsgAppendResponse if !reject && index > 0 => stored.term == term && *last >= index,
            MsgRequestVoteResponse if !reject => (stored.term, stored.vote) == (term, to),
            _ => true,
        };
        require!(
            is_durable || stored.term > term,
            "m{id} sent {:?} in term {term}, ahead of its disk",
            message.get_msg_type()
        );
        Ok(())
    }
}
