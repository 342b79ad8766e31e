//! A state machine, as the kit sees it.

use std::hash::{DefaultHasher, Hash, Hasher};

/// What a state machine holds.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Contents {
    pub(super) applied: u64,
    /// In order of number, repeats included.
    pub(super) writes: Vec<u64>,
    pub(super) digest: u64,
}

impl Contents {
    /// A state that has applied the log through `applied`, and shows these writes, in any order.
    /// If it shows that a write took effect twice, name that twice.
    pub fn new(applied: u64, writes: impl IntoIterator<Item = u64>) -> Self {
        let mut writes = Vec::from_iter(writes);
        writes.sort_unstable();
        Self { applied, writes, digest: 0 }
    }

    /// Adds anything else that must be the same on all members at that index.
    #[must_use]
    pub fn with_state(self, state: impl Hash) -> Self {
        let mut hasher = DefaultHasher::new();
        (self.digest, state).hash(&mut hasher);
        Self { digest: hasher.finish(), ..self }
    }

    pub(super) fn holds(&self, write: u64) -> bool {
        self.writes.binary_search(&write).is_ok()
    }
}
