//! The embedder's storage, as raft-rs is allowed to see it.

use std::num::NonZeroU64;
use std::sync::Arc;

use raft::eraftpb::{ConfState, Entry, Snapshot, SnapshotMetadata};
use raft::{GetEntriesContext, RaftState, StorageError};

use super::demand::Demand;
use crate::node::storage::Storage;
use crate::registry::{Checkpoint, Registry, RegistryTimeline, Role};
use crate::types::{Epoch, MemberId};

pub(crate) struct StorageView<S> {
    /// Taken only to move it to the `RawNode` of a new epoch.
    store: Option<S>,
    /// The commit index to start with. What is applied is committed, whether or not that was saved.
    /// Absent while a torn write has yet to be finished.
    committed: Option<u64>,
    /// As of the last control entry.
    registry: Option<Arc<Registry>>,
    /// Snapshots are the store's own, with no checkpoint.
    is_bare: bool,
    /// A snapshot at or after this index has the present members and version.
    current_from: u64,
    demand: Demand,
    /// raft-rs asks about the end of the log many times for each entry. Only a `Ready` can change
    /// that, so the storage is spared the questions.
    tail: Option<Tail>,
    /// The first index as of the last tick or, if idle, time-out. raft-rs allows for a compaction
    /// that it has not seen, since one may run on another thread.
    first: Option<NonZeroU64>,
}

/// The last entries written, from `first` to `last`, all of which are of `term`.
#[derive(Clone, Copy)]
struct Tail {
    first: u64,
    last: NonZeroU64,
    term: u64,
}

impl<S: Storage> StorageView<S> {
    pub fn new(store: S, committed: Option<u64>) -> Self {
        Self {
            store: Some(store),
            committed,
            registry: None,
            is_bare: false,
            current_from: 0,
            demand: Demand::default(),
            tail: None,
            first: None,
        }
    }

    #[inline]
    pub fn store(&self) -> &S {
        self.store.as_ref().expect("a node has its storage")
    }

    #[inline]
    pub fn mut_store(&mut self) -> &mut S {
        self.store.as_mut().expect("a node has its storage")
    }

    pub fn take_store(&mut self) -> S {
        self.store.take().expect("a node has its storage")
    }

    /// Notes which snapshots are too old for the present registry.
    pub fn note_registry(&mut self, timeline: &RegistryTimeline) {
        self.current_from = timeline.since();
        self.registry = Some(timeline.registry().clone());
    }

    pub fn set_bare(&mut self, is_bare: bool) {
        self.is_bare = is_bare;
    }

    /// Notes a snapshot that is about to replace the log.
    pub fn note_snapshot(&mut self, &SnapshotMetadata { index, term, .. }: &SnapshotMetadata) {
        self.tail = NonZeroU64::new(index).map(|last| Tail { first: index, last, term });
        self.first = NonZeroU64::new(index + 1);
    }

    pub fn note_compaction(&mut self) {
        self.first = self.store().first_index().ok().and_then(NonZeroU64::new);
        self.demand.free_before(self.first.map_or(0, |first| first.get() - 1));
    }

    /// Drops a snapshot that was made for a peer which has not come for it.
    pub fn free_snapshot(&mut self) {
        self.demand.free_overdue();
    }

    /// Notes the entries that the log is about to end with.
    #[inline]
    pub fn note_entries(&mut self, entries: &[Entry]) {
        let Some(&Entry { index, term, .. }) = entries.last() else { return };
        // One leader wrote the whole term, so no entry of it is ever replaced by another of it.
        let continued = self.tail.filter(|tail| tail.term == term);
        let first = continued.map_or(index, |tail| tail.first.min(index));
        self.tail = NonZeroU64::new(index).map(|last| Tail { first, last, term });
    }

    /// The index at or after which a peer needs a snapshot, until the storage gives one.
    #[inline]
    pub fn wanted(&self) -> Option<u64> {
        self.demand.wanted(|index, by| {
            let snapshot = self.store().snapshot(index, by.0).ok()?;
            let is_own = || self.is_bare || self.own_checkpoint(&snapshot).is_some();
            (snapshot.get_metadata().index >= index && is_own()).then_some(snapshot)
        })
    }

    /// The checkpoint of a snapshot of this member's history. A store may still have a copy that it
    /// made before it started over, and a member with an empty log would believe that.
    fn own_checkpoint(&self, snapshot: &Snapshot) -> Option<Checkpoint> {
        use raft::Storage as _;
        let (checkpoint, _) = Checkpoint::from_snapshot(snapshot).ok()?;
        // Rivals use the same terms, so the epoch must be this history's too.
        let (index, epoch) = (checkpoint.index(), checkpoint.registry().epoch());
        let emergencies = self.registry.as_ref()?.emergencies();
        let is_own = index <= self.last_index().ok()?
            && self.term(index).ok()? == checkpoint.term()
            && (epoch == Epoch::FIRST
                || emergencies.iter().any(|one| one.plan.plan().epoch() == epoch));
        is_own.then_some(checkpoint)
    }

    /// raft-rs discards a snapshot whose configuration lacks the receiver, and a member that has
    /// been downgraded cannot read one of the line that it left.
    fn will_do(&self, snapshot: &Snapshot, to: MemberId, least: u64) -> bool {
        if self.is_bare {
            return snapshot.get_metadata().index >= least;
        }
        let cluster_version = self.registry.as_ref().and_then(|own| own.cluster_version());
        self.own_checkpoint(snapshot).is_some_and(|checkpoint| {
            checkpoint.index() >= least
                && checkpoint
                    .registry()
                    .member(to)
                    .is_some_and(|member| member.role != Role::Fenced)
                && cluster_version.is_none_or(|line| checkpoint.line() <= line)
        })
    }

    /// Answers for a storage that has no term for `index`.
    #[cold]
    fn forgotten_term(&self, index: u64, error: raft::Error) -> raft::Result<u64> {
        let first = self.store().first_index()?;
        // What raft-rs answers itself for an index that it knows to be before the log. A torn
        // write may have dropped the checkpoint, and then nothing rests on the answer.
        if index == 0 || index + 1 < first || self.committed.is_none() {
            return Ok(0);
        }
        // raft-rs panics without the term of the last committed entry. If that is before the log, the
        // checkpoint is there too. Without an earlier one, it only sends a snapshot in place of entries.
        let checkpoint = if index + 1 == first { self.store().checkpoint()? } else { None };
        checkpoint.filter(|at| at.index() == index).map(|at| at.term()).ok_or(error)
    }
}

impl<S: Storage> raft::Storage for StorageView<S> {
    /// The configuration is set afterwards, from the registry.
    fn initial_state(&self) -> raft::Result<RaftState> {
        let mut hard_state = self.store().initial_state()?.hard_state;
        hard_state.commit = self.committed.unwrap_or(0).max(self.store().first_index()? - 1);
        Ok(RaftState::new(hard_state, ConfState::default()))
    }

    #[inline]
    fn entries(
        &self,
        low: u64,
        high: u64,
        max_size: impl Into<Option<u64>>,
        context: GetEntriesContext,
    ) -> raft::Result<Vec<Entry>> {
        self.store().entries(low, high, max_size, context)
    }

    #[inline]
    fn term(&self, index: u64) -> raft::Result<u64> {
        match self.tail {
            Some(Tail { first, last, term }) if (first..=last.get()).contains(&index) => Ok(term),
            _ => self.store().term(index).or_else(|error| self.forgotten_term(index, error)),
        }
    }

    #[inline]
    fn first_index(&self) -> raft::Result<u64> {
        self.first.map_or_else(|| self.store().first_index(), |first| Ok(first.get()))
    }

    #[inline]
    fn last_index(&self) -> raft::Result<u64> {
        self.tail.map_or_else(|| self.store().last_index(), |tail| Ok(tail.last.get()))
    }

    fn snapshot(&self, request_index: u64, to: u64) -> raft::Result<Snapshot> {
        // The old binary's storage serves a follower that lags, but may never have met one that asks.
        if self.is_bare && request_index == 0 {
            return self.store().snapshot(request_index, to);
        }
        // An append must be able to follow it, and names the term of the entry that it follows.
        let before = self.store().first_index()? - 1;
        let least = request_index.max(before + u64::from(self.term(before).is_err()));
        let peer = MemberId(to);
        let will_do = |snapshot: &Snapshot| self.will_do(snapshot, peer, least);
        let stored = || self.store().snapshot(request_index, to).ok().filter(will_do);
        let found = self.demand.take().filter(will_do).or_else(stored);
        match found {
            Some(_) => self.demand.meet(peer),
            None => self.demand.raise(self.current_from.max(least), peer),
        }
        Ok(found.ok_or(StorageError::SnapshotTemporarilyUnavailable)?)
    }
}

#[cfg(test)]
mod tests {
    use raft::Storage as _;
    use raft::storage::MemStorage;

    use super::*;

    /// Unlike the tests' usual storage, it forgets the term of the entry before its log.
    impl Storage for MemStorage {
        fn local_record(&self) -> raft::Result<Option<bytes::Bytes>> {
            Ok(None)
        }

        fn checkpoint(&self) -> raft::Result<Option<Checkpoint>> {
            Ok(None)
        }
    }

    /// Term 0 for the entry just before the log would go out in an append, in place of a snapshot.
    #[test]
    fn a_compaction_since_the_last_tick_gives_the_answers_that_raft_rs_expects() {
        let mut log = StorageView::new(MemStorage::new(), Some(0));
        let entries = [1, 2, 3, 4].map(|index| Entry { index, term: 1, ..Entry::default() });
        log.store().wl().append(&entries).unwrap();
        log.note_compaction();
        log.store().wl().compact(3).unwrap();
        assert_eq!([1, 2, 3].map(|index| log.term(index).ok()), [Some(0), None, Some(1)]);
        let torn = StorageView::new(log.take_store(), None);
        assert_eq!(torn.term(2), Ok(0), "raft-rs must be able to start on it");
    }
}
