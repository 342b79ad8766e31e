//! What every envelope says about its sender.

use std::ops::Deref;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;

use crate::message::Vitals;
use crate::registry::Lineage;
use crate::types::{ClusterId, DiskId, Epoch, MemberId, ProtocolLevel, ReleaseLine};

/// What the sender is able to do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Activity {
    #[default]
    Active,
    /// It leads, and those who answer it can commit.
    Committing,
    /// It leads a majority and cannot commit: for want of a second zone, unless its vitals say why.
    Stalled,
    Sealed,
    Fenced,
}

/// How far a member has got in an adoption without a stop.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Phase {
    /// It takes part in no such adoption.
    Layered,
    /// It speaks raft-rs's own messages.
    Bare,
    /// It has been bare, and has had the operator's word or heard of it.
    Founding,
}

/// Who is speaking. It is checked before raft-rs sees a message, whose term alone would let a
/// stale member depose a leader.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Header {
    pub cluster: ClusterId,
    pub from: MemberId,
    pub disk: DiskId,
    pub epoch: Epoch,
    pub line: ReleaseLine,
    pub follows: Option<ReleaseLine>,
    /// The index at which the sender's cluster version last changed. A member that knows of no
    /// change as late as that cannot judge the sender's binary.
    pub version_at: u64,
    pub activity: Activity,
    /// The highest protocol level that the sender supports.
    pub max_level: ProtocolLevel,
    pub lineage: Lineage,
    pub vitals: Vitals,
    pub phase: Phase,
    /// The sender applies marks of the claim, and the board. Some builds on level 2 do not.
    pub knows_marks: bool,
}

impl Header {
    /// Tells the sender from another process with its id, and from itself in another epoch.
    #[inline]
    pub fn sender(&self) -> (MemberId, DiskId, Epoch) {
        (self.from, self.disk, self.epoch)
    }
}

/// A header that many envelopes point to. It seldom changes, so it is neither copied nor encoded
/// for each of them.
#[derive(Clone, Debug)]
pub(crate) struct SharedHeader(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    header: Header,
    encoded: OnceLock<Bytes>,
}

impl SharedHeader {
    pub fn new(header: Header) -> Self {
        Self(Arc::new(Shared { header, encoded: OnceLock::new() }))
    }

    /// Whether both are clones of one.
    #[inline]
    pub fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// What `encode` made of it, the first time that this was called.
    pub fn encoded(&self, encode: impl FnOnce(&Header) -> Bytes) -> &Bytes {
        self.0.encoded.get_or_init(|| encode(self))
    }
}

impl Deref for SharedHeader {
    type Target = Header;

    #[inline]
    fn deref(&self) -> &Header {
        &self.0.header
    }
}
