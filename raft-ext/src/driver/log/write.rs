//! Turns the node's writes into batches for the store.

use std::mem::take;
use std::ops::Range;

use raft::eraftpb::{Entry, HardState};

use super::records::{
    self, FORMAT, FORMAT_WITHOUT_FILE, HEAD, Head, LOCAL, MAIN_LOG, QuarantineRecord, SavedState,
    StoredSnapshot,
};
use super::{Log, Outline};
use crate::store::{Batch, Op};
use crate::{Quarantine, Rewind, Write};

/// Compacted entries leave the store this much at a time, so that no one batch is slow.
const SWEEP_BYTES: u64 = 4 << 20;

impl Log {
    /// Takes in a write, with `snapshot` as the stored form of the one that it holds.
    pub fn stage(&mut self, write: Write, snapshot: Option<StoredSnapshot>) {
        if let Some(rewind) = write.rewind {
            self.rewind(rewind);
        }
        if let Some(snapshot) = snapshot {
            self.clear(snapshot.checkpoint.index(), snapshot.checkpoint.term());
            self.set_saved_state(SavedState::Copied(snapshot));
        }
        self.append(write.entries);
        if let Some(new) = write.hard_state {
            let old = &self.hard_state;
            self.batch.critical |= (new.term, new.vote) != (old.term, old.vote);
            self.hard_state = new;
        }
        if let Some(record) = write.local_record {
            self.push_critical(Op::Set { name: LOCAL.into(), value: Some(record.clone()) });
            self.local_record = Some(record);
        }
        if write.must_sync && !self.has_changes() {
            self.batch.ops.push(self.head());
        }
    }

    /// Replaces the snapshot, and leaves the log as it is.
    pub fn set_saved_state(&mut self, saved: SavedState) {
        let old = self.forget_saved_state();
        self.obsolete.extend(old.map(|old| old.file.id));
        self.note_applied(saved.checkpoint().index());
        self.push_critical(saved.set());
        self.saved = Some(saved);
    }

    /// Gives the copy, if there was one. If a member still needs one, raft-rs asks again.
    fn forget_saved_state(&mut self) -> Option<StoredSnapshot> {
        let saved = self.saved.take()?;
        self.push_critical(saved.delete());
        saved.copy().cloned()
    }

    /// Drops the entries up to and including `through`, which the snapshot must cover.
    pub fn compact(&mut self, through: u64) {
        let through = through.min(self.outline.last());
        let mut swept = self.outline.compacted();
        if through <= swept {
            return;
        }
        while swept < through {
            let reach = self.outline.reach_forward(swept, SWEEP_BYTES);
            swept = reach.clamp(swept + 1, through);
            self.unswept.push_back(swept);
        }
        self.outline.compact(through);
        self.trim_tail(through);
        self.push_critical(self.head());
    }

    fn push_critical(&mut self, op: Op) {
        self.batch.ops.push(op);
        self.batch.critical = true;
    }

    fn remove(&mut self, range: Range<u64>) {
        self.batch.ops.push(Op::Remove { log: MAIN_LOG, range });
    }

    fn append(&mut self, entries: Vec<Entry>) {
        let Some(first) = entries.first() else {
            return;
        };
        self.truncate(first.index - 1);
        self.outline.extend(&entries);
        if let Some(tail) = &mut self.tail {
            tail.extend(entries.iter().cloned());
        }
        self.batch.ops.push(Op::Append { log: MAIN_LOG, entries });
    }

    /// Drops the entries after `last`.
    fn truncate(&mut self, last: u64) {
        if last >= self.outline.last() {
            return;
        }
        self.outline.truncate(last);
        if let Some(tail) = &mut self.tail {
            tail.truncate(tail.partition_point(|entry| entry.index <= last));
        }
        self.durable = self.durable.min(last);
        self.taken = self.taken.min(last);
        self.remove(last + 1..u64::MAX);
    }

    /// Empties the log, which then follows this index and term.
    fn clear(&mut self, index: u64, term: u64) {
        self.outline = Outline::after(index, term);
        self.trim_tail(u64::MAX);
        self.durable = index;
        self.taken = index;
        self.unswept.clear();
        self.remove(0..u64::MAX);
    }

    fn rewind(&mut self, rewind: Rewind) {
        self.batch.critical = true;
        let old_state = match rewind.keep {
            Some(_) => None,
            None => self.forget_saved_state(),
        };
        match &rewind.quarantine {
            Some(quarantine) => self.quarantine(quarantine, rewind.keep.is_none(), old_state),
            None => self.obsolete.extend(old_state.map(|old| old.file.id)),
        }
        if let Some(last) = rewind.keep {
            self.truncate(last);
        } else {
            // The node has ordered this, and starts again from nothing committed itself.
            self.clear(0, 0);
            self.hard_state.commit = 0;
        }
    }

    fn quarantine(&mut self, summary: &Quarantine, whole: bool, state: Option<StoredSnapshot>) {
        let mut after = summary.fork;
        if whole {
            after = after.min(state.as_ref().map_or(0, |s| s.checkpoint.index()));
        }
        let end = self.outline.last() + 1;
        let range = (after.max(self.outline.compacted()) + 1).min(end)..end;
        let record = QuarantineRecord {
            summary: summary.encode(),
            start: range.start,
            end: range.end,
            snapshot: state.map(|state| state.to_record()),
        };
        self.last_quarantine += 1;
        let (from, to) = (MAIN_LOG, self.last_quarantine);
        let ops = &mut self.batch.ops;
        ops.push(Op::Copy { from, to, range });
        ops.push(records::set(records::quarantine_name(to), &record));
    }

    fn head(&self) -> Op {
        let HardState { term, vote, commit, .. } = self.hard_state;
        let compacted_index = self.outline.compacted();
        let head = Head {
            format: if self.relies_on_machine() { FORMAT_WITHOUT_FILE } else { FORMAT },
            term,
            vote,
            commit,
            compacted_index,
            compacted_term: self.outline.term(compacted_index).unwrap_or_default(),
            last_index: self.outline.last(),
        };
        records::set(HEAD, &head)
    }

    /// Whether something must reach the store before the node may go on.
    pub fn has_changes(&self) -> bool {
        self.batch.critical || !self.batch.ops.is_empty()
    }

    /// Whether a batch would save a newer commit index, or give back room.
    pub fn has_chores(&self) -> bool {
        self.hard_state.commit != self.taken_commit || !self.unswept.is_empty()
    }

    /// Everything not yet given to the store, and the files to remove once it is durable.
    pub fn take_batch(&mut self) -> (Batch, Vec<u64>) {
        // Sweeping outpaces appending, so the store cannot grow without bound.
        let pace = 1 + 2 * self.outline.bytes_after(self.taken) / SWEEP_BYTES;
        let stretches = ..self.unswept.len().min(pace as usize);
        if let Some(swept) = self.unswept.drain(stretches).max() {
            self.remove(0..swept + 1);
        }
        self.batch.ops.push(self.head());
        self.taken = self.outline.last();
        self.taken_commit = self.hard_state.commit;
        (take(&mut self.batch), take(&mut self.obsolete))
    }

    /// Notes that the store has every batch taken, and lets the cache shrink to `cache_bytes`.
    pub fn synced(&mut self, cache_bytes: u64) {
        self.durable = self.taken;
        if self.tail.is_some() {
            let spare = self.outline.reach_back(u64::MAX, cache_bytes);
            self.trim_tail(spare.min(self.durable));
        }
    }

    fn trim_tail(&mut self, through: u64) {
        if let Some(tail) = &mut self.tail {
            tail.drain(..tail.partition_point(|entry| entry.index <= through));
        }
    }
}
