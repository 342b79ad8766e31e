//! The in-memory log that both versions of openraft are given: a deque, with no encoding.

use std::collections::VecDeque;
use std::ops::{Bound, RangeBounds};
use std::sync::{Mutex, MutexGuard};

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("no holder panics")
}

pub struct Entries<E> {
    first_index: u64,
    entries: VecDeque<E>,
}

impl<E> Default for Entries<E> {
    fn default() -> Self {
        Self { first_index: 0, entries: VecDeque::new() }
    }
}

impl<E: Clone> Entries<E> {
    pub fn last(&self) -> Option<&E> {
        self.entries.back()
    }

    pub fn get(&self, range: impl RangeBounds<u64>) -> Vec<E> {
        let start = match range.start_bound() {
            Bound::Included(&index) => self.position(index),
            Bound::Excluded(&index) => self.position(index + 1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&index) => self.position(index + 1),
            Bound::Excluded(&index) => self.position(index),
            Bound::Unbounded => self.entries.len(),
        };
        self.entries.range(start..end.max(start)).cloned().collect()
    }

    pub fn append(&mut self, entries: impl IntoIterator<Item = E>) {
        self.entries.extend(entries);
    }

    pub fn remove_from(&mut self, index: u64) {
        self.entries.truncate(self.position(index));
    }

    pub fn remove_through(&mut self, index: u64) {
        self.entries.drain(..self.position(index + 1));
        self.first_index = index + 1;
    }

    /// Where `index` is in `entries`, or the nearer end.
    fn position(&self, index: u64) -> usize {
        (index.saturating_sub(self.first_index) as usize).min(self.entries.len())
    }
}
