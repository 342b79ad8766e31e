//! Follows the log and keeps the registry, without reading ordinary entries twice.
//!
//! The registry is applied as soon as an entry is committed and durable, however far behind the
//! state machine is. Earlier registries are kept until the state machine has passed them.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use raft::eraftpb::Entry;

use crate::emergency::LoggedChange;
use crate::registry::{
    Change, ChangeNotes, Checkpoint, Control, Kind, Op, Opening, Origin, Registry, control,
};
use crate::types::{Refusal, Rule};

/// An entry that alters the registry: it starts a term, or is not the application's.
#[derive(Debug)]
struct Mark {
    index: u64,
    term: u64,
    is_write: bool,
    opening: Option<Opening>,
    control: Option<Box<Control>>,
}

impl Mark {
    fn of(entry: &Entry) -> Self {
        // An entry is checked on its way in, from a peer or a disk, so it decodes.
        let (is_write, control) = match control::classify(entry) {
            Ok(Kind::Write | Kind::Gated { .. }) => (true, None),
            Ok(Kind::Control(control)) => (false, Some(control)),
            _ => (false, None),
        };
        Self {
            index: entry.index,
            term: entry.term,
            is_write,
            opening: Opening::read(entry),
            control,
        }
    }

    fn apply(&self, before: &Registry) -> (Registry, Result<(), Refusal>) {
        let mut noted = before.clone();
        noted.note_entry(self.index, self.term, self.is_write, self.opening);
        let Some(control) = &self.control else { return (noted, Ok(())) };
        match noted.unless_skew_rule_is_removed(|registry| registry.after(self.index, control)) {
            Ok(after) => (after, Ok(())),
            Err(refusal) => (noted, Err(refusal)),
        }
    }
}

/// One step of the registry.
pub(crate) struct RegistryStep {
    pub index: u64,
    pub before: Arc<Registry>,
    pub is_control: bool,
    pub origin: Option<Origin>,
    pub result: Result<(), Refusal>,
}

#[derive(Debug)]
pub(crate) struct RegistryTimeline {
    registry: Arc<Registry>,
    /// `registry` is the same at every index from `since` to `index`.
    since: u64,
    index: u64,
    /// The term of those entries, kept here so that a heartbeat need not read the registry.
    term: Option<u64>,
    /// The registry has been replaced since [`Self::take_news`].
    has_news: bool,
    past: VecDeque<(Range<u64>, Arc<Registry>)>,
    /// The marks in the log after `index`.
    marks: VecDeque<Mark>,
    /// As of `index`. Absent until there is something to note.
    notes: Option<Box<ChangeNotes>>,
}

impl RegistryTimeline {
    pub fn new(index: u64, registry: Arc<Registry>) -> Self {
        let (past, marks) = (VecDeque::new(), VecDeque::new());
        let term = registry.term_at(index);
        Self { registry, since: index, index, term, has_news: true, past, marks, notes: None }
    }

    /// Goes back to an empty log. The new history has the same founders, and no other may take this
    /// member over.
    pub fn start_over(&mut self) {
        let empty = Registry { founders: self.registry.founders, ..Registry::default() };
        *self = Self::new(0, Arc::new(empty));
    }

    /// Takes the notes of the checkpoint that it has begun at, or jumped to.
    pub fn take_notes(&mut self, checkpoint: &Checkpoint) {
        self.notes = checkpoint.notes.clone();
    }

    pub fn notes(&self) -> Option<&ChangeNotes> {
        self.notes.as_deref()
    }

    /// The latest changes by operators, to the end of a log that is committed through `commit`.
    pub fn changes(&self, commit: u64) -> Vec<LoggedChange> {
        let mut notes = self.notes().cloned().unwrap_or_default();
        let mut registry = Registry::clone(&self.registry);
        for mark in &self.marks {
            let (after, result) = mark.apply(&registry);
            if let Some(control) = mark.control.as_ref().filter(|_| result.is_ok()) {
                notes.note(mark.index, &control.op, &after, mark.index <= commit);
            }
            registry = after;
        }
        notes.made
    }

    #[inline]
    pub fn registry(&self) -> &Arc<Registry> {
        &self.registry
    }

    /// The last index applied to the registry.
    #[inline]
    pub fn index(&self) -> u64 {
        self.index
    }

    /// The index at which the registry last changed.
    pub fn since(&self) -> u64 {
        self.since
    }

    /// Whether the registry may be another than at the last call.
    #[inline]
    pub fn take_news(&mut self) -> bool {
        std::mem::take(&mut self.has_news)
    }

    /// The term of an entry, unless it is yet to be applied or too old to be remembered.
    #[inline]
    pub fn term_at(&self, index: u64) -> Option<u64> {
        match index {
            _ if index > self.index => None,
            _ if index >= self.since => self.term,
            _ => self.registry.term_at(index),
        }
    }

    /// The registry as it was at `index`, unless that is forgotten or yet to come.
    pub fn at(&self, index: u64) -> Option<&Arc<Registry>> {
        if (self.since..=self.index).contains(&index) {
            return Some(&self.registry);
        }
        let position = self.past.partition_point(|(range, _)| range.end <= index);
        self.past
            .get(position)
            .filter(|(range, _)| range.contains(&index))
            .map(|(_, registry)| registry)
    }

    /// Notes that the log now ends with `entries`. They may have been seen before.
    #[inline]
    pub fn observe(&mut self, entries: &[Entry]) {
        let Some(first) = entries.first() else { return };
        self.truncate(first.index - 1);
        let mut term = self.marks.back().map_or(self.registry.term(), |mark| mark.term);
        for entry in entries {
            if entry.term != term || !control::is_plain_write(entry) {
                self.mark(entry, entry.term != term);
                term = entry.term;
            }
        }
    }

    #[cold]
    fn mark(&mut self, entry: &Entry, starts_term: bool) {
        let mark = Mark::of(entry);
        if starts_term || !mark.is_write {
            self.marks.push_back(mark);
        }
    }

    /// Notes that the entries after `index` are gone.
    #[inline]
    pub fn truncate(&mut self, index: u64) {
        while self.marks.back().is_some_and(|mark| mark.index > index) {
            self.marks.pop_back();
        }
    }

    /// Moves towards `target`, and stops after each step of the registry.
    #[inline]
    pub fn advance(&mut self, target: u64) -> Option<RegistryStep> {
        if self.marks.front().is_some_and(|mark| mark.index <= target) {
            return self.apply_mark();
        }
        self.index = self.index.max(target);
        None
    }

    #[cold]
    fn apply_mark(&mut self) -> Option<RegistryStep> {
        let mark = self.marks.pop_front()?;
        if self.marks.is_empty() {
            self.marks.shrink_to_fit();
        }
        let (after, result) = mark.apply(&self.registry);
        if let Some(control) = mark.control.as_ref().filter(|_| result.is_ok()) {
            self.notes.get_or_insert_default().note(mark.index, &control.op, &after, true);
            self.notes.take_if(|notes| **notes == ChangeNotes::default());
        }
        self.index = mark.index - 1;
        let before = self.replace(mark.index, Arc::new(after));
        let origin = mark.control.as_ref().and_then(|control| control.op.origin());
        Some(RegistryStep {
            index: mark.index,
            before,
            is_control: mark.control.is_some(),
            origin,
            result,
        })
    }

    /// Jumps to a snapshot, which replaces the whole log. Returns the registry before.
    pub fn restore(&mut self, index: u64, registry: Arc<Registry>) -> Arc<Registry> {
        self.marks.clear();
        self.replace(index, registry)
    }

    fn replace(&mut self, index: u64, registry: Arc<Registry>) -> Arc<Registry> {
        let before = std::mem::replace(&mut self.registry, registry);
        self.past.push_back((self.since..self.index + 1, before.clone()));
        (self.since, self.index) = (index, index);
        (self.term, self.has_news) = (self.registry.term_at(index), true);
        before
    }

    /// Forgets the registries from before `index`.
    #[inline]
    pub fn forget_before(&mut self, index: u64) {
        while self.past.front().is_some_and(|(range, _)| range.end <= index) {
            self.past.pop_front();
            if self.past.is_empty() {
                self.past.shrink_to_fit();
            }
        }
    }

    /// Each registry that the rest of the log leads to if it commits, with its first index.
    pub fn future(&self) -> impl Iterator<Item = (u64, Arc<Registry>)> {
        self.marks.iter().scan(self.registry.clone(), |registry, mark| {
            *registry = Arc::new(mark.apply(registry).0);
            Some((mark.index, registry.clone()))
        })
    }

    /// The present registry, and then each of those.
    pub fn present_and_future(&self) -> impl Iterator<Item = Arc<Registry>> {
        std::iter::once(self.registry.clone()).chain(self.future().map(|(_, registry)| registry))
    }

    /// The registry at a later `index`, if the log commits that far.
    pub fn projected(&self, index: u64) -> Arc<Registry> {
        let reached = self.future().take_while(|(first, _)| *first <= index).last();
        reached.map_or_else(|| self.registry.clone(), |(_, registry)| registry)
    }

    /// The control entries that are in the log and not yet applied.
    pub fn pending_ops(&self) -> impl Iterator<Item = &Op> {
        self.marks.iter().filter_map(|mark| mark.control.as_ref()).map(|control| &control.op)
    }

    /// The last control entry that is not yet applied, and that another one follows by `through`.
    #[inline]
    pub fn proven_commit(&self, through: u64) -> Option<u64> {
        let is_proof = |mark: &&Mark| mark.control.is_some() && mark.index <= through;
        let proven = self.marks.iter().rev().filter(is_proof).nth(1);
        proven.filter(|_| Rule::ProvenCommit.holds()).map(|mark| mark.index)
    }

    pub fn has_pending_downgrade(&self) -> bool {
        self.pending_ops()
            .any(|op| matches!(op, Op::Requested { change: Change::EnableDowngrade { .. }, .. }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::types::codec;

    fn write(index: u64, term: u64) -> Entry {
        Entry { index, term, data: codec::fit(vec![1]), ..Default::default() }
    }

    #[test]
    fn overwritten_entries_leave_no_trace() {
        let mut timeline = RegistryTimeline::new(0, Arc::default());
        timeline.observe(&[write(1, 1), write(2, 2), write(3, 2)]);
        timeline.observe(&[write(2, 1), write(3, 3)]);
        while timeline.advance(3).is_some() {}
        let terms = [1, 2, 3].map(|index| timeline.registry().term_at(index));
        assert_eq!(terms, [Some(1), Some(1), Some(3)]);
    }

    #[test]
    fn a_registry_is_kept_until_the_state_machine_has_passed_it() {
        let mut timeline = RegistryTimeline::new(0, Arc::default());
        timeline.observe(&[write(1, 1), write(2, 1), write(3, 2)]);
        while timeline.advance(3).is_some() {}
        timeline.forget_before(2);
        assert_eq!(timeline.at(2).map(|registry| registry.term()), Some(1));
        timeline.forget_before(3);
        assert_eq!((timeline.at(2), timeline.at(4)), (None, None));
    }
}
