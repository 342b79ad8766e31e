//! The latest deletes, which guards, exports and replays ask about. Compaction leaves them alone.

use std::cmp::Ordering;
use std::sync::Arc;

use super::tree::{Item, Tree};

/// A key that has no value, and the log index of its last delete.
#[derive(Clone)]
pub(super) struct Deleted {
    pub key: Arc<[u8]>,
    pub index: u64,
}

impl Item for Deleted {
    fn order(&self, other: &Self) -> Ordering {
        self.key.cmp(&other.key)
    }
}

#[derive(Clone)]
struct ByAge(Deleted);

impl Item for ByAge {
    fn order(&self, Self(other): &Self) -> Ordering {
        self.0.index.cmp(&other.index).then_with(|| self.0.order(other))
    }
}

#[derive(Clone, Default)]
pub(super) struct Deletes {
    by_key: Tree<Deleted>,
    by_age: Tree<ByAge>,
}

impl Deletes {
    pub fn new(all: Vec<Deleted>) -> Self {
        let by_key = Tree::from_unsorted(all);
        Self { by_age: Tree::from_unsorted(by_key.iter().cloned().map(ByAge).collect()), by_key }
    }

    pub fn count(&self) -> u64 {
        self.by_key.total()
    }

    pub fn get(&self, key: &[u8]) -> Option<&Deleted> {
        self.by_key.get(|deleted| (*deleted.key).cmp(key))
    }

    pub fn oldest_first(&self) -> impl Iterator<Item = &Deleted> {
        self.by_age.iter().map(|one| &one.0)
    }

    pub fn insert(&mut self, deleted: Deleted) {
        self.remove(&deleted.key);
        self.by_key.insert(deleted.clone());
        self.by_age.insert(ByAge(deleted));
    }

    pub fn remove(&mut self, key: &[u8]) -> Option<Deleted> {
        let deleted = self.get(key)?.clone();
        self.by_key.remove(&deleted);
        self.by_age.remove(&ByAge(deleted.clone()));
        Some(deleted)
    }
}
