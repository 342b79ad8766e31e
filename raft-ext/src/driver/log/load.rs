//! Reads a store at start-up, and checks that it is whole before raft-rs relies on it.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use raft::eraftpb::{Entry, HardState};

use super::records::{self, FORMAT_WITHOUT_FILE, HEAD, Head, LOCAL, MAIN_LOG, SavedState};
use super::{Log, Outline};
use crate::driver::throttle::Throttle;
use crate::store::{Batch, Store, StoreError};

const READ_BYTES: u64 = 1 << 20;

/// The first megabyte or so of a range that the log must hold, and that is not empty.
pub fn read_exactly(
    store: &dyn Store,
    log: u64,
    range: Range<u64>,
) -> Result<Vec<Entry>, StoreError> {
    let entries = store.entries(log, range.clone(), READ_BYTES)?;
    check_consecutive(&entries, range.start, 1)?;
    Ok(entries)
}

pub(super) fn check_consecutive(
    entries: &[Entry],
    first: u64,
    at_least: u64,
) -> Result<(), StoreError> {
    let in_place = |(entry, index): &(&Entry, u64)| entry.index == *index;
    let found = entries.iter().zip(first..).take_while(in_place).count();
    if (found as u64) < at_least || found < entries.len() {
        let missing = first + found as u64;
        let message = format!("the log is cut short: entry {missing} is missing");
        return Err(StoreError::Corrupt(message));
    }
    Ok(())
}

impl Log {
    /// Writes nothing.
    pub fn load(store: Arc<dyn Store>) -> Result<Self, StoreError> {
        let records = store.records()?;
        let head: Head = records::get(&records, HEAD)?.unwrap_or_default();
        StoreError::check_format(head.format, FORMAT_WITHOUT_FILE)?;
        let mut hard_state = HardState::default();
        (hard_state.term, hard_state.vote, hard_state.commit) = (head.term, head.vote, head.commit);
        let log = Self {
            hard_state,
            local_record: records.get(LOCAL).cloned(),
            saved: SavedState::load(&records)?,
            outline: scan(&*store, &head)?,
            last_quarantine: records::quarantines(&records)?.last().map_or(0, |q| q.id),
            tail: store.blocks().then(VecDeque::new),
            durable: head.last_index,
            taken: head.last_index,
            read_allowance: u64::MAX.into(),
            now: None,
            throttle: Throttle::new(),
            batch: Batch::default(),
            obsolete: Vec::new(),
            taken_commit: head.commit,
            unswept: unswept(&*store, head.compacted_index)?,
            store,
        };
        log.check(&head, records.is_empty())?;
        Ok(log)
    }

    fn check(&self, head: &Head, is_new: bool) -> Result<(), StoreError> {
        let (snapshot, last) = (self.snapshot_index(), head.last_index);
        let snapshot_term = self.saved.as_ref().map_or(0, |saved| saved.checkpoint().term());
        let beyond = last.saturating_add(1)..u64::MAX;
        let fault = if head.format == 0 && !is_new {
            "the record of where the log ends is missing".to_owned()
        } else if !self.store.entries(MAIN_LOG, beyond, 0)?.is_empty() {
            format!("the log goes on past its recorded end, {last}")
        } else if self.outline.term(snapshot) != Some(snapshot_term) {
            format!("the log does not continue the snapshot at {snapshot}")
        } else if !(snapshot..=last).contains(&head.commit) {
            format!("commit index {} is outside the log", head.commit)
        } else {
            let file = self.stored_snapshot().map(|snapshot| snapshot.file.id);
            return file.map_or(Ok(()), |id| self.store.open_file(id).map(drop));
        };
        Err(StoreError::Corrupt(fault))
    }

    /// Raises the commit index to one that a state machine shows to have been committed.
    ///
    /// A machine is given only committed entries, and one of another history is rebuilt before it
    /// is believed. So this is a commit index that the node has had, which a crash may have lost or
    /// a batch has yet to carry. The store needs it, since it refuses a snapshot past its commit.
    pub fn note_applied(&mut self, index: u64) {
        assert!(index <= self.outline.last(), "entry {index} was applied and is not in the log");
        self.hard_state.commit = self.hard_state.commit.max(index);
    }

    /// The files that a snapshot or a quarantine refers to.
    pub fn files_in_use(&self) -> Result<Vec<u64>, StoreError> {
        let quarantines = records::quarantines(&self.store.records()?)?;
        let kept = quarantines.iter().flat_map(|q| &q.snapshot);
        Ok(kept.chain(self.stored_snapshot()).map(|s| s.file.id).collect())
    }
}

fn unswept(store: &dyn Store, compacted: u64) -> Result<VecDeque<u64>, StoreError> {
    let left = store.entries(MAIN_LOG, 0..compacted.saturating_add(1), 0)?;
    Ok(left.first().map(|_| compacted).into_iter().collect())
}

fn scan(store: &dyn Store, head: &Head) -> Result<Outline, StoreError> {
    let mut outline = Outline::after(head.compacted_index, head.compacted_term);
    while outline.last() < head.last_index {
        let rest = outline.last() + 1..head.last_index.saturating_add(1);
        outline.extend(&read_exactly(store, MAIN_LOG, rest)?);
    }
    Ok(outline)
}
