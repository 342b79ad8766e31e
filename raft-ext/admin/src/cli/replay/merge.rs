//! Joins what several members hold of each lost history.
//!
//! Their logs overlap, and can differ at the end, where a deposed leader kept entries that the
//! others never took. Raft's terms tell such entries apart: a leader appends only after all that
//! was committed before it, so two entries can share a log only if the later term has the later index.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::io;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::sorter::{Item, Sorter};
use crate::forms::TermView;

/// One line of an export.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct LostWrite {
    /// Its index in the history that was lost.
    pub index: u64,
    /// The fields that your exporter gave it.
    pub fields: Value,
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

/// A line in its history. They sort as they were written, with the copies of one side by side.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Write {
    pub history: usize,
    pub index: u64,
    /// It is from a snapshot, and so is the state as of `index`. That comes after the entry there.
    is_state: bool,
    term: Option<u64>,
    /// Which of its entry's lines it is.
    part: usize,
    /// As JSON text, which takes a tenth of the memory.
    pub fields: String,
    /// The term that made it, which can be of an earlier epoch than its holder was in. A quarantine
    /// of an earlier release does not say.
    origin: Option<usize>,
    committed: bool,
    /// The history that it is from shares the cluster's up to this index.
    pub fork: u64,
    /// A rival emergency has other lines with its index and term.
    has_rival: bool,
}

impl Item for Write {
    fn heap_bytes(&self) -> usize {
        self.fields.len()
    }
}

impl Write {
    pub fn to_lost(&self) -> io::Result<LostWrite> {
        Ok(LostWrite { index: self.index, fields: serde_json::from_str(&self.fields)? })
    }

    fn entry(&self) -> (usize, u64, Option<u64>) {
        (self.history, self.index, self.term)
    }
}

/// What is known of one history as a whole.
#[derive(Default)]
struct History {
    /// The highest index, and the highest term, of a write that is known to have committed.
    settled: Option<u64>,
    settled_term: Option<u64>,
    /// The first and the last index of each term, of the writes that are kept.
    spans: BTreeMap<u64, (u64, u64)>,
}

/// All that stays in memory while the writes do not.
#[derive(Default)]
pub(super) struct Histories {
    /// By the number and the plan of the epoch that each ended in.
    names: Vec<(u64, Option<String>)>,
    known: Vec<History>,
    origins: Vec<TermView>,
}

/// Where one quarantine's lines belong.
pub(super) struct Source {
    history: usize,
    fork: u64,
    origins: std::ops::Range<usize>,
    /// The entry of the last line, and that line's part.
    last: Option<((u64, u64), usize)>,
}

impl Histories {
    /// For a quarantine of the history `name`, which forked at `fork` and went on through `terms`.
    pub fn source(&mut self, name: (u64, Option<String>), fork: u64, terms: &[TermView]) -> Source {
        let history = self.names.iter().position(|known| *known == name).unwrap_or_else(|| {
            self.names.push(name);
            self.known.push(History::default());
            self.names.len() - 1
        });
        let first = self.origins.len();
        self.origins.extend_from_slice(terms);
        Source { history, fork, origins: first..self.origins.len(), last: None }
    }

    pub fn place(&mut self, source: &mut Source, line: Line) -> Write {
        let (Line { index, term, committed, fields, .. }, history) = (line, source.history);
        let entry = term.map(|term| (index, term));
        let part = source.last.filter(|last| Some(last.0) == entry).map_or(0, |last| last.1 + 1);
        source.last = entry.map(|entry| (entry, part));
        if committed {
            let known = &mut self.known[history];
            known.settled = known.settled.max(Some(index));
            known.settled_term = known.settled_term.max(term);
        }
        let origin = source.origins.clone().rfind(|n| self.origins[*n].first_index <= index);
        let (is_state, fields, fork) = (term.is_none(), fields.to_string(), source.fork);
        Write {
            history,
            index,
            is_state,
            term,
            part,
            fields,
            origin,
            committed,
            fork,
            has_rival: false,
        }
    }

    /// Gives `keep` each write once, and none that certainly never committed.
    pub fn merge(
        &mut self,
        writes: Sorter<Write>,
        mut keep: impl FnMut(Write) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut writes = writes.sorted()?;
        // An entry has few lines, while a whole snapshot may have one index.
        let alike = |one: &Write, other: &Write| {
            one.entry() == other.entry() && (!one.is_state || one.fields == other.fields)
        };
        loop {
            let mut lines = writes.group(alike)?;
            let Some(first) = lines.first() else { return Ok(()) };
            let known = &mut self.known[first.history];
            lines.dedup_by(absorb);
            // A member that knows an index to be committed exports all that led up to it.
            lines.retain(|line| {
                line.committed
                    || Some(line.index) > known.settled && line.term >= known.settled_term
            });
            let has_rival = lines.windows(2).any(|pair| pair[0].part == pair[1].part);
            for line in lines {
                if let Some(term) = line.term {
                    known.spans.entry(term).or_insert((line.index, line.index)).1 = line.index;
                }
                keep(Write { has_rival, ..line })?;
            }
        }
    }

    /// Whether another member holds a write that rules it out, and neither is known to have
    /// committed. Ask once all are merged.
    pub fn is_disputed(&self, write: &Write) -> bool {
        let Some(term) = write.term else { return false };
        let mut spans = self.known[write.history].spans.iter();
        write.has_rival
            || spans.any(|(other, (first, last))| match other.cmp(&term) {
                Ordering::Greater => *first <= write.index,
                Ordering::Less => *last >= write.index,
                Ordering::Equal => false,
            })
    }

    /// Which of two writes was made later, in whatever histories. A later epoch has later terms.
    /// `None` if rivals with one number made them, or a snapshot does not say which term did.
    pub fn order(&self, one: &Write, other: &Write) -> Option<Ordering> {
        let origin = |write: &Write| write.origin.map(|n| &self.origins[n]);
        let epochs =
            origin(one).zip(origin(other)).map(|(ours, theirs)| (&ours.epoch, &theirs.epoch));
        if epochs
            .is_some_and(|(ours, theirs)| ours.epoch == theirs.epoch && ours.differs_from(theirs))
        {
            return None;
        }
        let place = |write: &Write| {
            Some((write.term.or(origin(write).map(|origin| origin.term))?, write.index))
        };
        Some(place(one)?.cmp(&place(other)?))
    }
}

/// Says whether `copy` is the same line as `kept`, which then knows all that either did.
fn absorb(copy: &mut Write, kept: &mut Write) -> bool {
    let is_same = (copy.part, &copy.fields) == (kept.part, &kept.fields);
    if is_same {
        kept.committed |= copy.committed;
        kept.fork = kept.fork.min(copy.fork);
        kept.origin = kept.origin.or(copy.origin);
    }
    is_same
}

#[cfg(test)]
mod tests {
    use super::*;

    /// An index, a term or 0 for a snapshot, whether it is marked committed, and its fields.
    type Sample = (u64, u64, bool, &'static str);

    /// The index, the term and the fields of each write that is left, and whether it is disputed.
    fn merged_from(members: &[&[Sample]]) -> Vec<(u64, u64, bool, String)> {
        let (mut histories, mut writes) = (Histories::default(), Sorter::default());
        for lines in members {
            let mut source = histories.source((0, None), 0, &[]);
            for &(index, term, committed, fields) in *lines {
                let (fields, term) = (fields.into(), Some(term).filter(|&term| term > 0));
                let line = Line { _epoch: 1, index, term, committed, _compacted: false, fields };
                writes.push(histories.place(&mut source, line)).unwrap();
            }
        }
        let mut kept = Vec::new();
        let keep = |write| {
            kept.push(write);
            Ok(())
        };
        histories.merge(writes, keep).unwrap();
        let describe = |one: &Write| {
            (
                one.index,
                one.term.unwrap_or(0),
                histories.is_disputed(one),
                one.fields.replace('"', ""),
            )
        };
        kept.iter().map(describe).collect()
    }

    /// As if each line were another member's.
    fn merged(lines: &[(u64, u64, bool)]) -> Vec<(u64, u64, bool)> {
        let lines: Vec<_> = lines.iter().map(|&(index, term, is)| (index, term, is, "")).collect();
        let kept = merged_from(&lines.chunks(1).collect::<Vec<_>>());
        kept.into_iter().map(|(index, term, is_disputed, _)| (index, term, is_disputed)).collect()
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

    #[test]
    fn the_lines_of_one_entry_stay_in_order_and_only_a_rivals_are_in_dispute() {
        let entry = ["z", "a", "a"].map(|fields| (5, 1, false, fields));
        let whole = entry.map(|(index, term, _, fields)| (index, term, false, fields.to_owned()));
        assert_eq!(merged_from(&[&entry, &entry]), whole);
        let rivals = merged_from(&[&entry, &[(5, 1, false, "b")]]);
        assert!(rivals.len() == 4 && rivals.iter().all(|(_, _, is_disputed, _)| *is_disputed));
    }
}
