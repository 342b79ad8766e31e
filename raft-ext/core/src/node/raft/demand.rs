//! The snapshot that a peer is waiting for, from when raft-rs asks in vain until it is sent.

use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use raft::eraftpb::Snapshot;

use crate::types::MemberId;

/// raft-rs reads its storage through a shared reference, hence the lock. It is made on first use.
#[derive(Default)]
pub(super) struct Demand(OnceLock<Box<Mutex<State>>>);

#[derive(Default)]
enum State {
    #[default]
    Met,
    Wanted {
        index: u64,
        by: MemberId,
    },
    /// The storage may give a snapshot only once, so what it gave is kept for raft-rs.
    Made {
        snapshot: Snapshot,
        is_overdue: bool,
    },
}

impl Demand {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.get_or_init(Box::default).lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Notes that a peer needs a snapshot at or after `index`.
    pub fn raise(&self, index: u64, by: MemberId) {
        *self.state() = State::Wanted { index, by };
    }

    /// The index that is wanted, unless `fetch` now gives a snapshot that reaches it.
    #[inline]
    pub fn wanted(&self, fetch: impl FnOnce(u64, MemberId) -> Option<Snapshot>) -> Option<u64> {
        self.0.get()?;
        let mut state = self.state();
        let State::Wanted { index, by } = *state else { return None };
        let Some(snapshot) = fetch(index, by) else { return Some(index) };
        *state = State::Made { snapshot, is_overdue: false };
        None
    }

    /// Takes the snapshot that was made, if it is still here.
    pub fn take(&self) -> Option<Snapshot> {
        self.0.get()?;
        let mut state = self.state();
        match std::mem::take(&mut *state) {
            State::Made { snapshot, .. } => return Some(snapshot),
            other => *state = other,
        }
        None
    }

    /// Notes that `peer` is being sent a snapshot.
    pub fn meet(&self, peer: MemberId) {
        let mut state = self.state();
        if matches!(*state, State::Wanted { by, .. } if by == peer) {
            *state = State::Met;
        }
    }

    /// Gives back the memory, unless a snapshot is wanted or one at or after `index` waits.
    #[inline]
    pub fn free_before(&mut self, index: u64) {
        self.free_if(|snapshot, _| snapshot.get_metadata().index < index);
    }

    /// Likewise, unless one waits that was made since the last call. Its peer asks at a heartbeat.
    #[inline]
    pub fn free_overdue(&mut self) {
        self.free_if(|_, is_overdue| std::mem::replace(is_overdue, true));
    }

    #[inline]
    fn free_if(&mut self, is_useless: impl FnOnce(&Snapshot, &mut bool) -> bool) {
        let is_spent = self.0.get().is_some()
            && match &mut *self.state() {
                State::Met => true,
                State::Wanted { .. } => false,
                State::Made { snapshot, is_overdue } => is_useless(snapshot, is_overdue),
            };
        if is_spent {
            self.0.take();
        }
    }
}
