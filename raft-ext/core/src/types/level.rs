//! Protocol levels: how the layer survives its own upgrades.
//!
//! A release line is the embedder's version. A level is this library's: it says which control
//! entries exist, and what the registry computes from each. Every envelope carries the level that
//! its sender supports, and the registry holds the level that the cluster uses.

use derive_more::Display;

/// A version of the layer's own protocol.
///
/// A cluster is founded on [`LATEST`](Self::LATEST), and no downgrade takes it below that. One that an
/// earlier release founded began on [`ONE`](Self::ONE). Its [level](crate::Registry::level) rises by
/// itself once every member answers, unless the cluster version is held.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Display)]
pub struct ProtocolLevel(pub(crate) u8);

impl ProtocolLevel {
    /// The first level. Its data still opens, but a build that supports no other is not listened to.
    pub const ONE: Self = Self(1);
    /// Members publish their operators' keys, lost writes are counted by disk, the audit history
    /// says when a plan was applied, and removing a sealed member disowns its plan.
    pub const TWO: Self = Self(2);
    /// The highest level that this release supports.
    pub const LATEST: Self = Self::TWO;

    /// The level as a number, from 1.
    pub fn number(self) -> u8 {
        self.0
    }

    pub(crate) fn next(self) -> Self {
        Self(self.0.saturating_add(1))
    }
}
