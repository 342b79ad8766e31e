//! What a member says of its own health in every envelope.
//!
//! A zone seldom dies cleanly. A member can answer every heartbeat while its disk hangs, and a
//! leader can hold its majority while it cannot commit. So members say how their disks are doing,
//! and whether they reach enough others to commit.

use crate::types::MemberId;

/// How fast a disk is, in ticks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Pace {
    /// How long the present write has taken so far, and how long the last one took.
    pub waiting: u32,
    pub last: u32,
}

/// Why a leader cannot commit, if it is not for want of answers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Hindrance {
    /// This member's disk has stalled.
    Disk(MemberId),
    /// No disk is to blame, and still its entries reach no quorum. If all that waits is small, its
    /// size is not the reason either.
    Backlog { is_small: bool },
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Vitals {
    pub pace: Pace,
    /// It could commit if it led. A member finds that out only when it has no working leader.
    pub could_lead: bool,
    pub hindrance: Option<Hindrance>,
}
