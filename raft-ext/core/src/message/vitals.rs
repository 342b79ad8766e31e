//! What a member says of its own health in every envelope.
//!
//! A zone seldom dies cleanly. A member can answer every heartbeat while its disk hangs, and a
//! leader can hold its majority while it cannot commit. So members say how their disks are doing,
//! and whether they reach enough others to commit.

use crate::types::MemberId;

/// Election time-outs that any write may take before the disk counts as stalled.
const PATIENCE: u64 = 3;

/// Election time-outs beyond which one long write earns the next no more time.
const SLOWEST: u64 = 20;

/// How fast a disk is, in ticks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Pace {
    /// How long the present write has taken so far, and how long the last one took.
    pub waiting: u32,
    pub last: u32,
}

impl Pace {
    /// Slow is not stalled: a disk is allowed a few times what it took before.
    #[inline]
    pub fn is_stalled(self, election_ticks: u64) -> bool {
        u64::from(self.waiting) > PATIENCE * self.usual(election_ticks).max(election_ticks)
    }

    /// How long a write is likely to take.
    pub fn expected(self, election_ticks: u64) -> u64 {
        self.usual(election_ticks).max(self.waiting.into())
    }

    #[inline]
    fn usual(self, election_ticks: u64) -> u64 {
        u64::from(self.last).min(SLOWEST * election_ticks)
    }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_disk_that_is_always_slow_is_not_stalled() {
        let stalled = |waiting, last| Pace { waiting, last }.is_stalled(10);
        assert_eq!([stalled(30, 0), stalled(31, 0)], [false, true]);
        assert_eq!([stalled(200, 100), stalled(301, 100)], [false, true]);
    }

    #[test]
    fn one_long_hang_does_not_make_every_later_wait_long() {
        assert_eq!(Pace { waiting: 0, last: 36_000 }.expected(10), 200);
    }
}
