//! Handing committed entries to the state machine, as the application proposed them.

use raft::eraftpb::Entry;

use crate::node::event::Event;
use crate::node::replica::Replica;
use crate::node::storage::Storage;
use crate::registry::{Kind, control};
use crate::types::codec;

/// How far the state machine has got.
#[derive(Default)]
pub(crate) struct Delivery {
    /// The last index handed to it, and the last that it has applied.
    pub handed: u64,
    pub applied: u64,
    /// How far a state machine on disk may have got in an earlier run.
    pub maybe_applied: u64,
    /// What was committed before this run began, and so has no proposer waiting on this member.
    pub inherited: u64,
}

impl<S: Storage> Replica<S> {
    /// Hands out committed entries that need no change. False if they need [`Self::hand_out`].
    #[inline]
    pub fn hand_out_as_is(&mut self, entries: &[Entry]) -> bool {
        let Some(last) = entries.last() else { return true };
        let is_plain =
            !self.standing().has_left_epoch() && entries.iter().all(control::is_plain_write);
        if is_plain {
            self.delivery.handed = last.index;
        }
        is_plain
    }

    /// Turns committed entries into what the application proposed.
    #[cold]
    pub fn hand_out(&mut self, mut entries: Vec<Entry>) -> Vec<Entry> {
        // Applying one would acknowledge a write in the old epoch. They are handed out after the
        // rejoin, if the new history has them. Those from an earlier run acknowledge nothing, and
        // rebuild the state that a backup needs if the new epoch is lost.
        if self.standing().has_left_epoch() {
            entries.retain(|entry| entry.index <= self.delivery.inherited);
        }
        let Some(last) = entries.last() else { return entries };
        self.delivery.handed = last.index;
        for entry in entries.iter_mut().filter(|entry| !control::is_plain_write(entry)) {
            self.unwrap_entry(entry);
        }
        entries
    }

    #[cold]
    fn unwrap_entry(&mut self, entry: &mut Entry) {
        let index = entry.index;
        // The registry at the entry's own index decides, so every member voids the same entries.
        let is_active =
            |line| self.timeline.at(index).is_some_and(|registry| registry.is_active(line));
        match control::classify(entry) {
            Ok(Kind::Gated { line, context }) if is_active(line) => {
                entry.context = codec::fit(context);
                return;
            }
            Ok(Kind::Gated { line, context } | Kind::Void { line, context }) => {
                self.emit(Event::EntryVoided { index, context, line })
            }
            Ok(Kind::Write | Kind::Blank | Kind::Control(_)) | Err(_) => {}
        }
        *entry = Entry { index, term: entry.term, ..Default::default() };
    }
}
