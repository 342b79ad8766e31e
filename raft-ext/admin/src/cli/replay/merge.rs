//! Joins what several members hold of one lost history.
//!
//! Their logs overlap, and can differ at the end, where a deposed leader kept entries that the
//! others never took. Raft's terms tell such entries apart: a leader appends only after all that
//! was committed before it, so two entries can share a log only if the later term has the later index.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;

use crate::forms::TermView;

/// One line of an export.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct LostWrite {
    /// Its index in the history that was lost.
    pub index: u64,
    /// The fields that your exporter gave it.
    pub fields: Value,
    /// `None` if it comes from a snapshot, and so is the state as of `index`.
    term: Option<u64>,
    /// The term that made it, which can be of an earlier epoch than its holder was in. A quarantine
    /// of an earlier release does not say.
    origin: Option<Arc<TermView>>,
    committed: bool,
    /// The history that it is from shares the cluster's up to this index.
    pub(super) fork: u64,
    /// Another member holds a write that rules it out, and neither is known to have committed.
    pub(super) is_disputed: bool,
}

#[derive(Deserialize)]
pub(super) struct Line {
    #[serde(rename = "epoch")]
    _epoch: u64,
    index: u64,
    term: Option<u64>,
    committed: bool,
    #[serde(rename = "compacted")]
    _compacted: bool,
    #[serde(flatten)]
    fields: Value,
}

impl Line {
    /// The write, as part of a history that forked at `fork` and went on through `terms`.
    pub fn placed(self, fork: u64, terms: &[Arc<TermView>]) -> LostWrite {
        let Self { index, term, committed, fields, .. } = self;
        let origin = terms.iter().rfind(|term| term.first_index <= index).cloned();
        LostWrite { index, fields, term, origin, committed, fork, is_disputed: false }
    }
}

impl LostWrite {
    /// Which of two writes was made later, in whatever histories. A later epoch has later terms.
    /// `None` if rivals with one number made them, or a snapshot does not say which term did.
    pub(super) fn order(&self, other: &Self) -> Option<Ordering> {
        let origins = self.origin.as_ref().zip(other.origin.as_ref());
        let epochs = origins.map(|(ours, theirs)| (&ours.epoch, &theirs.epoch));
        if epochs
            .is_some_and(|(ours, theirs)| ours.epoch == theirs.epoch && ours.differs_from(theirs))
        {
            return None;
        }
        let place = |write: &Self| {
            Some((write.term.or(write.origin.as_ref().map(|origin| origin.term))?, write.index))
        };
        Some(place(self)?.cmp(&place(other)?))
    }
}

/// The writes in order, each once, without those that certainly never committed.
pub(super) fn merge(mut writes: Vec<LostWrite>) -> Vec<LostWrite> {
    // The state as of an index comes after the entry at that index.
    writes.sort_by_key(|write| (write.index, write.term.is_none(), write.term));
    writes.dedup_by(|next, kept| {
        let is_same =
            (next.index, next.term, &next.fields) == (kept.index, kept.term, &kept.fields);
        if is_same {
            kept.committed |= next.committed;
            kept.fork = kept.fork.min(next.fork);
        }
        is_same
    });
    // A member that knows an index to be committed exports all that led up to it.
    let committed = || writes.iter().filter(|write| write.committed);
    let settled = committed().map(|write| write.index).max();
    let term = committed().filter_map(|write| write.term).max();
    writes.retain(|write| write.committed || Some(write.index) > settled && write.term >= term);
    mark_disputes(&mut writes);
    writes
}

fn mark_disputes(writes: &mut [LostWrite]) {
    let mut spans = BTreeMap::<u64, (u64, u64)>::new();
    let mut claims = BTreeMap::<u64, usize>::new();
    for (term, index) in writes.iter().filter_map(|write| Some((write.term?, write.index))) {
        spans.entry(term).or_insert((index, index)).1 = index;
        *claims.entry(index).or_default() += 1;
    }
    for write in writes {
        let Some(term) = write.term else { continue };
        let is_overtaken = spans.range(term + 1..).any(|(_, span)| span.0 <= write.index);
        let overtakes = spans.range(..term).any(|(_, span)| span.1 >= write.index);
        // Rival emergencies use the same terms.
        write.is_disputed = is_overtaken || overtakes || claims[&write.index] > 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each line is an index, a term or 0 for a snapshot, and whether it is marked committed.
    /// Gives the index and the term of each write that is left, and whether it is disputed.
    fn merged(lines: &[(u64, u64, bool)]) -> Vec<(u64, u64, bool)> {
        let write = |&(index, term, committed): &(u64, u64, bool)| {
            let (fields, term) = (Value::Null, Some(term).filter(|&term| term > 0));
            LostWrite { index, fields, term, origin: None, committed, fork: 0, is_disputed: false }
        };
        let writes = merge(lines.iter().map(write).collect());
        writes.iter().map(|one| (one.index, one.term.unwrap_or(0), one.is_disputed)).collect()
    }

    #[test]
    fn overlapping_logs_become_one_with_a_snapshot_after_its_entry() {
        let lines = [(6, 0, true), (5, 1, true), (6, 1, false), (6, 1, true), (7, 2, false)];
        assert_eq!(merged(&lines), [(5, 1, false), (6, 1, false), (6, 0, false), (7, 2, false)]);
    }

    #[test]
    fn what_a_deposed_leader_kept_is_dropped_once_a_later_write_has_committed() {
        let lines = [(5, 1, false), (6, 1, false), (9, 1, false), (6, 2, true), (7, 2, false)];
        assert_eq!(merged(&lines), [(6, 2, false), (7, 2, false)]);
    }

    #[test]
    fn logs_that_differ_where_nothing_is_known_to_have_committed_are_in_dispute() {
        let lines = [(4, 1, false), (6, 1, false), (5, 2, false), (7, 2, false)];
        assert_eq!(merged(&lines), [(4, 1, false), (5, 2, true), (6, 1, true), (7, 2, false)]);
    }
}
