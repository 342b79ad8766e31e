//! Protocol levels: how the layer survives its own upgrades.
//!
//! A release line is the embedder's version. A level is this library's: it says which control
//! entries exist, and what the registry computes from each. Every envelope carries the level that
//! its sender supports, and the registry holds the level that the cluster uses.

use std::fmt;

use crate::types::DecodeError;

/// A version of the layer's own protocol.
///
/// A cluster is founded on [`ONE`](Self::ONE). Its [level](crate::Registry::level) rises by itself
/// once every member supports a higher one, unless the cluster version is held.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ProtocolLevel(pub(crate) u8);

impl ProtocolLevel {
    /// The first level, which every release of this library speaks.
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

    /// Refuses data of level `found` in the words of a release that ends at this level.
    pub(crate) fn check_reads(self, found: Self) -> Result<(), DecodeError> {
        if found > self {
            return Err(DecodeError::NewerFormat { found: found.0, supported: self.0 });
        }
        Ok(())
    }

    pub(crate) fn next(self) -> Self {
        Self(self.0.saturating_add(1))
    }
}

impl fmt::Display for ProtocolLevel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
