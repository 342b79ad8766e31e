//! A place in the log that also says which history it is in.

use bytes::Bytes;

use derive_more::Display;

use crate::registry::Registry;
use crate::types::{ClusterId, DecodeError, Evidence, PlanId};
use crate::wire;

/// Where a state machine stands. Save it atomically with the state, and give it back in
/// [`Config::position`](crate::Config::position).
///
/// An index alone will not do. After an emergency, entry 103 can be another write than it was, and
/// a file that is put back from before would pass for current. A position also names the term of
/// that entry, and the emergency that the term belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display)]
#[display("entry {} of term {} in cluster {}", index, term, cluster)]
pub struct Position {
    pub(crate) cluster: ClusterId,
    pub(crate) index: u64,
    pub(crate) term: u64,
    pub(crate) plan: PlanId,
    pub(crate) stamp: Evidence,
}

impl Position {
    /// The position of entry `index`, after which the registry is `registry`.
    pub(crate) fn new(cluster: ClusterId, index: u64, registry: &Registry) -> Option<Self> {
        let span = registry.spans.iter().rfind(|span| span.first <= index)?;
        Some(Self { cluster, index, term: span.term, plan: span.plan, stamp: span.stamp })
    }

    /// The last entry applied.
    pub fn index(&self) -> u64 {
        self.index
    }

    /// The cluster whose entry that is.
    pub fn cluster(&self) -> ClusterId {
        self.cluster
    }

    /// Whether both are the same entry of the same history.
    pub(crate) fn is_same(&self, other: &Self) -> bool {
        *self == Self { stamp: self.stamp, ..*other } && !self.stamp.contradicts(other.stamp)
    }

    /// Encodes it in a few dozen bytes, with a format version.
    pub fn encode(&self) -> Bytes {
        wire::encode(self)
    }

    /// Reads what [`encode`](Self::encode) wrote.
    pub fn decode(bytes: Bytes) -> Result<Self, DecodeError> {
        wire::decode_small(bytes)
    }
}
