//! What the conditions and guards of `/kv` need to know besides the keys.
//!
//! Until revisions are in use, a snapshot carries it as the value of the empty key, which no client
//! can name. A build that knows nothing of notes thus reads the snapshot, and hands them on without
//! keeping them current.

use crate::limits::MAX_TOMBSTONES;

#[derive(Clone, Copy, PartialEq, Eq, prost::Message)]
pub(super) struct Notes {
    /// The index of the last write. It shows whether the rest is current.
    #[prost(uint64, tag = "1")]
    pub last_write: u64,
    /// Every delete after this index is still remembered.
    #[prost(uint64, tag = "2")]
    pub forgotten: u64,
    /// Whether the log has ever held a write with a condition. The release before goes by it.
    #[prost(bool, tag = "3")]
    pub has_conditions: bool,
    /// Whether the cluster began with a backup, whose clients may know another cluster's indexes.
    #[prost(bool, tag = "4")]
    pub is_restored: bool,
}

impl Notes {
    /// `None` while [`as_of`](Self::as_of) would work them out anyway.
    pub fn to_value(self) -> Option<Vec<u8>> {
        let numbers = [self.last_write, self.forgotten].map(u64::to_le_bytes);
        let flags = [self.has_conditions, self.is_restored].map(u8::from);
        (self != Self::default().as_of(self.last_write))
            .then(|| [numbers.as_flattened(), &flags].concat())
    }

    /// A later build may add to the end.
    pub fn from_value(bytes: &[u8]) -> Option<Self> {
        let (last_write, rest) = bytes.split_first_chunk()?;
        let (forgotten, rest) = rest.split_first_chunk()?;
        Some(Self {
            last_write: u64::from_le_bytes(*last_write),
            forgotten: u64::from_le_bytes(*forgotten),
            has_conditions: *rest.first()? != 0,
            is_restored: rest.get(1).is_some_and(|flag| *flag != 0),
        })
    }

    /// What is certain of a state whose last write is at that index. If the notes are older, every
    /// entry since may have been a delete.
    pub fn as_of(self, last_write: u64) -> Self {
        if self.last_write == last_write {
            return self;
        }
        Self { last_write, forgotten: last_write.saturating_sub(MAX_TOMBSTONES as u64), ..self }
    }
}
