//! Identifiers.

use std::fmt;
use std::str::FromStr;

use derive_more::Display;

use crate::types::ParseError;
use crate::types::limits::MAX_INDEX;

/// A member's id, which is also its raft-rs node id. It is never 0, and never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Display)]
pub struct MemberId(pub u64);

impl FromStr for MemberId {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let id = text.trim().parse().ok().filter(|id| *id != 0);
        id.map(Self).ok_or_else(|| ParseError::new("member id", text, "a whole number above 0"))
    }
}

/// Tells one cluster from another. Draw it at random when you found the cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Display)]
#[display("{:016x}", _0)]
pub struct ClusterId(pub u64);

impl FromStr for ClusterId {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        u64::from_str_radix(text.trim(), 16)
            .map(Self)
            .map_err(|_| ParseError::new("cluster id", text, "up to 16 hexadecimal digits"))
    }
}

/// Names an emergency plan: a digest of its bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Display)]
#[display("{:016x}", _0)]
pub struct PlanId(pub(crate) u64);

/// Ties a request to the [`Event`](crate::Event) that ends it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RequestId(pub(crate) u64);

/// Drawn when a member first starts on an empty disk, so that a wiped disk is a different one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct DiskId(pub u64);

/// A stretch of history between emergencies: a number, and the plan that began it.
///
/// Rival emergencies can pick the same number, so compare whole epochs for identity.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Epoch {
    pub(crate) number: u64,
    pub(crate) plan: PlanId,
}

impl Epoch {
    /// The epoch in which a cluster is founded. Its number is 0.
    pub const FIRST: Epoch = Epoch { number: 0, plan: PlanId(0) };

    pub(crate) const TERMS: u64 = 1_000_000_000_000;
    pub(crate) const MAX_NUMBER: u64 = MAX_INDEX / Self::TERMS - 1;

    /// The number, which never falls on any member.
    pub fn number(self) -> u64 {
        self.number
    }

    /// The plan that began this epoch.
    pub fn plan(self) -> PlanId {
        self.plan
    }

    /// The epoch that `plan` began, which `term` is one of.
    pub(crate) fn of_term(term: u64, plan: PlanId) -> Self {
        Self { number: term / Self::TERMS, plan }
    }

    /// Whether `term` is one of this epoch's.
    #[inline]
    pub(crate) fn has_term(self, term: u64) -> bool {
        term.wrapping_sub(self.first_term()) < Self::TERMS
    }

    /// The first Raft term of this epoch: its number times 10¹².
    pub(crate) fn first_term(self) -> u64 {
        self.number * Self::TERMS
    }
}

impl fmt::Display for Epoch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.number {
            0 => f.write_str("0"),
            number => write!(f, "{number} (plan {})", self.plan),
        }
    }
}

/// SplitMix64's output function: spreads a seed into an unrelated-looking value.
pub(crate) fn mix(seed: u64) -> u64 {
    let z = seed.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let z = (z ^ (z >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let z = (z ^ (z >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    z ^ (z >> 31)
}

/// Values that repeat neither in this run nor, given a new seed, in any other.
#[derive(Debug)]
pub(crate) struct Nonces(u64);

impl Nonces {
    pub fn new(seed: u64) -> Self {
        Self(mix(seed))
    }

    pub fn draw(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(1);
        self.0
    }
}
