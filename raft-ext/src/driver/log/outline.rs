//! The term and size of every entry in the log, so that neither needs the disk.

use std::collections::VecDeque;

use raft::eraftpb::Entry;

use crate::common::entry_size;

#[derive(Debug)]
pub struct Outline {
    /// The index before the first entry.
    compacted: u64,
    /// The first index and the term of each run of entries, from `compacted` on.
    terms: Vec<(u64, u64)>,
    /// The running total of sizes at each index from `compacted` on.
    totals: VecDeque<u64>,
}

impl Outline {
    /// An empty log that follows this index and term.
    pub fn after(index: u64, term: u64) -> Self {
        Self { compacted: index, terms: vec![(index, term)], totals: VecDeque::from([0]) }
    }

    pub fn compacted(&self) -> u64 {
        self.compacted
    }

    pub fn last(&self) -> u64 {
        self.compacted + self.totals.len() as u64 - 1
    }

    pub fn term(&self, index: u64) -> Option<u64> {
        let known = (self.compacted..=self.last()).contains(&index);
        let run = self.terms.iter().rfind(|(first, _)| *first <= index);
        run.filter(|_| known).map(|(_, term)| *term)
    }

    fn position(&self, index: u64) -> usize {
        (index.clamp(self.compacted, self.last()) - self.compacted) as usize
    }

    fn total(&self, index: u64) -> u64 {
        self.totals[self.position(index)]
    }

    pub fn bytes_after(&self, index: u64) -> u64 {
        self.total(u64::MAX) - self.total(index)
    }

    /// The size of the entries after `index`, through `last`.
    pub fn bytes_between(&self, index: u64, last: u64) -> u64 {
        self.total(last).saturating_sub(self.total(index))
    }

    /// The highest index such that the entries after `index`, through it, fit in `bytes`.
    pub fn reach_forward(&self, index: u64, bytes: u64) -> u64 {
        let limit = self.total(index).saturating_add(bytes);
        if self.total(u64::MAX) <= limit {
            return self.last();
        }
        self.compacted + self.totals.partition_point(|total| *total <= limit) as u64 - 1
    }

    /// The lowest index such that the entries after it, through `index`, fit in `bytes`.
    pub fn reach_back(&self, index: u64, bytes: u64) -> u64 {
        let limit = self.total(index).saturating_sub(bytes);
        self.compacted + self.totals.partition_point(|total| *total < limit) as u64
    }

    pub fn extend(&mut self, entries: &[Entry]) {
        let mut total = self.total(u64::MAX);
        for entry in entries {
            if self.terms.last().is_none_or(|run| run.1 != entry.term) {
                self.terms.push((entry.index, entry.term));
            }
            total += entry_size(entry);
            self.totals.push_back(total);
        }
    }

    /// Drops the entries after `last`.
    pub fn truncate(&mut self, last: u64) {
        self.totals.truncate(self.position(last) + 1);
        let last = self.last();
        self.terms.retain(|(first, _)| *first <= last);
    }

    /// Drops the entries up to and including `through`.
    pub fn compact(&mut self, through: u64) {
        let dropped = self.position(through);
        self.totals.drain(..dropped);
        self.compacted += dropped as u64;
        let begun = self.terms.partition_point(|run| run.0 <= self.compacted);
        self.terms.drain(..begun - 1);
    }
}
