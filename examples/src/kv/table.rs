//! The map itself, in copy-on-write shards.
//!
//! A point-in-time view is one reference to each shard, however large the state. The first write
//! to a shard that a view still holds copies that shard's slots, but no keys or values.
//!
//! A persistent map such as `imbl`'s gives the same views, but every write pays for them: its hash
//! map takes about twice the memory for each key and is slower, and its ordered map takes three
//! times as long to overwrite a key.

use std::collections::{HashMap, VecDeque};
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use super::{Etag, Op, Value};
use crate::limits::MAX_TOMBSTONES;

const SHARDS: usize = 1024;

type Key = Arc<[u8]>;
pub type View = Vec<Arc<HashMap<Key, Slot>>>;

/// The last write to a key. Its index tells, after an emergency, whether that write was lost.
#[derive(Clone)]
pub struct Slot {
    pub index: u64,
    pub op: Op,
    /// `None` after a delete.
    pub value: Option<Value>,
}

impl Slot {
    /// `None` after a delete.
    pub fn etag(&self) -> Option<Etag> {
        Some(Etag::new(self.index, self.value.as_ref()?.hash()))
    }
}

pub struct Table {
    shards: View,
    hasher: RandomState,
    /// The latest deletes, oldest first.
    tombstones: VecDeque<(u64, Key)>,
}

impl Default for Table {
    fn default() -> Self {
        Self {
            shards: (0..SHARDS).map(|_| Arc::default()).collect(),
            hasher: RandomState::new(),
            tombstones: VecDeque::new(),
        }
    }
}

impl Table {
    pub fn get(&self, key: &[u8]) -> Option<&Slot> {
        self.shards[self.shard_of(key)].get(key)
    }

    pub fn set(&mut self, key: &[u8], slot: Slot) {
        let key = Key::from(key);
        if slot.value.is_none() {
            self.tombstones.push_back((slot.index, key.clone()));
        }
        self.shard_mut(&key).insert(key, slot);
    }

    pub fn view(&self) -> View {
        self.shards.clone()
    }

    /// Gives the index of the last delete that it forgot, or 0.
    pub fn expire_tombstones(&mut self) -> u64 {
        let mut forgotten = 0;
        while self.tombstones.len() > MAX_TOMBSTONES
            && let Some((index, key)) = self.tombstones.pop_front()
        {
            if self.get(&key).is_some_and(|slot| slot.index == index) {
                self.shard_mut(&key).remove(&key);
                forgotten = index;
            }
        }
        forgotten
    }

    /// Puts deletes back in order after a snapshot, which lists keys in no order.
    pub fn sort_tombstones(&mut self) {
        self.tombstones.make_contiguous().sort_unstable();
    }

    fn shard_of(&self, key: &[u8]) -> usize {
        self.hasher.hash_one(key) as usize % SHARDS
    }

    fn shard_mut(&mut self, key: &[u8]) -> &mut HashMap<Key, Slot> {
        let shard = self.shard_of(key);
        Arc::make_mut(&mut self.shards[shard])
    }
}
