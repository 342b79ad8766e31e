//! Short random names, by which two histories of one cluster can be told apart.

use std::num::NonZeroU32;

use crate::types::ids::mix;

/// A short name for a leader's term, or for a list of founders.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Stamp(pub NonZeroU32);

impl Stamp {
    pub fn from_nonce(nonce: u64) -> Self {
        Self(NonZeroU32::new(mix(nonce) as u32).unwrap_or(NonZeroU32::MIN))
    }

    pub fn from_digest(digest: &[u8; 32]) -> Self {
        Self::from_nonce(u64::from_be_bytes(std::array::from_fn(|i| digest[i])))
    }

    pub fn number(stamp: Option<Self>) -> u32 {
        stamp.map_or(0, |stamp| stamp.0.get())
    }
}

/// A stamp, if this member has seen it.
///
/// A snapshot of the first release lacks the stamps, so members with one history can know different
/// ones. Nothing in the registry is computed from them, and only [`contradicts`](Self::contradicts)
/// shows that two histories differ.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Evidence(pub Option<Stamp>);

impl Evidence {
    #[inline]
    pub fn contradicts(self, other: Self) -> bool {
        self.0.zip(other.0).is_some_and(|(ours, theirs)| ours != theirs)
    }
}
