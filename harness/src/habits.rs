//! The ways in which stores with a loop of their own differ from the simplest one.

use std::cell::RefCell;
use std::rc::Rc;

use raft_ext::raft::eraftpb::Snapshot;
use raft_ext::raft::{self, GetEntriesContext, StorageError};

use crate::machine::is_own_form;

/// How many entries at the end of the log are read at once, even by a store that fetches late.
const CACHED: u64 = 2;

/// How a store answers its node.
#[derive(Clone, Copy, Debug, Default)]
pub struct Habits {
    /// It keeps a checkpoint alone, makes a snapshot when one is wanted, and gives that once.
    pub copies_on_demand: bool,
    /// On compacting, it forgets the term of the entry before its log.
    pub forgets_term: bool,
    /// It fetches older entries in the background.
    pub fetches_late: bool,
}

/// What a running store with those habits has under way.
#[derive(Clone, Debug, Default)]
pub(crate) struct Answers {
    pub habits: Habits,
    /// The snapshot that was made on demand.
    pub offer: RefCell<Option<Snapshot>>,
    pub fetches: Rc<RefCell<Vec<GetEntriesContext>>>,
    /// The node is being told that the entries have come.
    pub has_fetched: bool,
}

impl Answers {
    /// Puts off a read that starts `depth` entries before the end of the log, if it may.
    pub fn fetch(&self, depth: u64, context: GetEntriesContext) -> raft::Result<()> {
        if self.habits.fetches_late && !self.has_fetched && depth > CACHED && context.can_async() {
            self.fetches.borrow_mut().push(context);
            return Err(StorageError::LogTemporarilyUnavailable.into());
        }
        Ok(())
    }

    pub fn is_fetching(&self) -> bool {
        !self.fetches.borrow().is_empty()
    }

    pub fn snapshot(&self, stored: Option<&Snapshot>) -> Option<Snapshot> {
        let is_kept = |stored: &&Snapshot| !self.habits.copies_on_demand || is_own_form(stored);
        self.offer.take().or_else(|| stored.filter(is_kept).cloned())
    }
}
