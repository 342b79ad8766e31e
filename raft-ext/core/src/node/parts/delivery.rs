//! Handing committed entries to the state machine, as the application proposed them.

use raft::eraftpb::Entry;

use crate::node::event::Event;
use crate::registry::{Kind, RegistryTimeline, control};
use crate::types::codec;

/// How far the state machine has got.
#[derive(Default)]
pub(crate) struct Delivery {
    handed: u64,
    applied: u64,
    maybe_applied: u64,
    /// What was committed before this run began, and so has no proposer waiting on this member.
    inherited: u64,
}

impl Delivery {
    pub fn new(applied: u64, maybe_applied: u64, inherited: u64) -> Self {
        Self { handed: applied, applied, maybe_applied, inherited }
    }

    /// The last index handed to the state machine.
    pub fn handed(&self) -> u64 {
        self.handed
    }

    pub fn applied(&self) -> u64 {
        self.applied
    }

    /// How far a state machine on disk may have got in an earlier run.
    pub fn maybe_applied(&self) -> u64 {
        self.maybe_applied
    }

    #[inline]
    pub fn note_applied(&mut self, index: u64) {
        self.applied = index.clamp(self.applied, self.handed);
    }

    pub fn hand_out_snapshot(&mut self, index: u64) {
        assert!(index >= self.handed, "a snapshot never takes the state machine back");
        // One that was asked for can be at the applied index, and has yet to be restored all the same.
        (self.handed, self.applied) = (index, self.applied.min(index.saturating_sub(1)));
    }

    /// Whether a report that `index` is applied could mean the entry, and not a snapshot there.
    pub fn is_applying_through(&self, index: u64) -> bool {
        self.applied < self.handed && index == self.handed
    }

    /// Follows a rewind that keeps the log through `keep`, or nothing of it.
    pub fn rewind(&mut self, keep: Option<u64>) {
        match keep {
            Some(index) => self.maybe_applied = self.maybe_applied.min(index),
            None => *self = Self::default(),
        }
    }

    /// Hands out committed entries that need no change. False if they need [`Self::hand_out`].
    #[inline]
    pub fn hand_out_as_is(&mut self, entries: &[Entry], has_left_epoch: bool) -> bool {
        let is_plain =
            entries.is_empty() || !has_left_epoch && entries.iter().all(control::is_plain_write);
        if is_plain {
            self.note_handed(entries);
        }
        is_plain
    }

    /// Turns committed entries into what the application proposed, and reports those that are void.
    #[cold]
    pub fn hand_out(
        &mut self,
        entries: &mut Vec<Entry>,
        has_left_epoch: bool,
        timeline: &RegistryTimeline,
    ) -> Vec<Event> {
        // Applying one would acknowledge a write in the old epoch. They are handed out after the
        // rejoin, if the new history has them. Those from an earlier run acknowledge nothing, and
        // rebuild the state that a backup needs if the new epoch is lost.
        if has_left_epoch {
            entries.retain(|entry| entry.index <= self.inherited);
        }
        self.note_handed(entries);
        let wrapped = entries.iter_mut().filter(|entry| !control::is_plain_write(entry));
        wrapped.filter_map(|entry| unwrap_entry(entry, timeline)).collect()
    }

    #[inline]
    fn note_handed(&mut self, entries: &[Entry]) {
        debug_assert!(entries.first().is_none_or(|first| first.index == self.handed + 1));
        self.handed = entries.last().map_or(self.handed, |last| last.index);
    }
}

fn unwrap_entry(entry: &mut Entry, timeline: &RegistryTimeline) -> Option<Event> {
    let index = entry.index;
    // The registry at the entry's own index decides, so every member voids the same entries.
    let is_active = |line| timeline.at(index).is_some_and(|registry| registry.is_active(line));
    let event = match control::classify(entry) {
        Ok(Kind::Gated { line, context }) if is_active(line) => {
            entry.context = codec::fit(context);
            return None;
        }
        Ok(Kind::Gated { line, context } | Kind::Void { line, context }) => {
            Some(Event::EntryVoided { index, context, line })
        }
        Ok(Kind::Write | Kind::Blank | Kind::Control(_)) | Err(_) => None,
    };
    *entry = Entry { index, term: entry.term, ..Default::default() };
    event
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_snapshot_at_the_applied_index_is_awaited_like_any_other() {
        let mut delivery = Delivery::new(5, 0, 5);
        assert!(!delivery.is_applying_through(5));
        delivery.hand_out_snapshot(5);
        assert!(delivery.applied() < delivery.handed() && delivery.is_applying_through(5));
        delivery.note_applied(5);
        assert_eq!(delivery.applied(), delivery.handed());
    }
}
