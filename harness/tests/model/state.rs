//! What the model remembers: logs, members, plans and what clients were told.

use std::fmt;
use std::ops::{BitAnd, BitOr, BitOrAssign, Sub, SubAssign};

pub const MAX_MEMBERS: usize = 5;
/// The first epoch, and one for each of up to three plans.
pub const MAX_EPOCHS: usize = 4;

/// A position in [`State::members`].
pub type Id = usize;
/// A position in [`State::epochs`]. It stands for the plan's id, so rivals may share a number.
pub type EpochId = usize;
pub const FIRST: EpochId = 0;

/// A set of members, of epochs or of entries.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Set(u8);

impl Set {
    pub const EMPTY: Set = Set(0);

    pub const fn one(item: usize) -> Set {
        Set(1 << item)
    }

    pub fn of(items: &[usize]) -> Set {
        items.iter().copied().collect()
    }

    pub fn has(self, item: usize) -> bool {
        self.0 >> item & 1 == 1
    }

    pub fn covers(self, other: Set) -> bool {
        other.0 & !self.0 == 0
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn len(self) -> u32 {
        self.0.count_ones()
    }

    pub fn lowest(self) -> Option<usize> {
        (self.0 != 0).then(|| self.0.trailing_zeros() as usize)
    }

    pub fn highest(self) -> Option<usize> {
        self.0.checked_ilog2().map(|item| item as usize)
    }

    pub fn iter(mut self) -> impl Iterator<Item = usize> {
        std::iter::from_fn(move || {
            let item = self.lowest()?;
            self.0 &= self.0 - 1;
            Some(item)
        })
    }

    pub fn subsets(self) -> impl Iterator<Item = Set> {
        (1..=self.0).map(Set).filter(move |set| self.covers(*set))
    }

    /// Of two logs, the entries before the first place where they differ.
    pub fn shared_prefix(self, other: Set) -> Set {
        match Set(self.0 ^ other.0).lowest() {
            Some(fork) => Set(self.0 & ((1 << fork) - 1)),
            None => self,
        }
    }
}

impl FromIterator<usize> for Set {
    fn from_iter<I: IntoIterator<Item = usize>>(items: I) -> Set {
        Set(items.into_iter().fold(0, |set, item| set | 1 << item))
    }
}

impl BitOr for Set {
    type Output = Set;
    fn bitor(self, other: Set) -> Set {
        Set(self.0 | other.0)
    }
}

impl BitAnd for Set {
    type Output = Set;
    fn bitand(self, other: Set) -> Set {
        Set(self.0 & other.0)
    }
}

impl Sub for Set {
    type Output = Set;
    fn sub(self, other: Set) -> Set {
        Set(self.0 & !other.0)
    }
}

impl BitOrAssign for Set {
    fn bitor_assign(&mut self, other: Set) {
        *self = *self | other;
    }
}

impl SubAssign for Set {
    fn sub_assign(&mut self, other: Set) {
        *self = *self - other;
    }
}

impl fmt::Debug for Set {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.iter()).finish()
    }
}

/// A set of entries. Each epoch has one opening entry and at most one write, and a plan only
/// follows plans made before it, so ascending order is log order.
pub type Log = Set;

/// The `EmergencyReconfigure` entry of `epoch`.
pub fn opening(epoch: EpochId) -> Log {
    match epoch {
        FIRST => Set::EMPTY,
        _ => Set::one(2 * epoch),
    }
}

/// The one client write of `epoch`.
pub fn write(epoch: EpochId) -> Log {
    match epoch {
        FIRST => Set::one(0),
        _ => Set::one(2 * epoch + 1),
    }
}

/// A deposed leader's entry, at the index of the first epoch's write but of a later term.
pub const DEPOSED: Log = Set::one(1);

/// The epoch in which the last entry of `log` was made.
pub fn last_epoch(log: Log) -> EpochId {
    log.highest().map_or(FIRST, |entry| entry / 2)
}

/// One member's disk.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Member {
    pub epoch: EpochId,
    pub log: Log,
    pub committed: Log,
    pub quarantine: Log,
    /// Open seals. Each supersedes those before it, so the highest is the top of the stack.
    pub seals: Set,
    /// Plans that it sealed and has not seen aborted.
    pub took_part: Set,
    /// Decided plans that it has verified, and all that those supersede.
    pub known: Set,
    pub highest_number: u8,
    pub fence: Option<EpochId>,
    pub in_conflict: bool,
}

impl Member {
    /// Whether it takes part in Raft.
    pub fn is_active(&self) -> bool {
        self.seals.is_empty() && self.fence.is_none()
    }
}

/// What a survivor tells the coordinator when it seals.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Report {
    pub log: Log,
    pub committed: Log,
    pub fenced: bool,
    pub in_conflict: bool,
    pub took_part: Set,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Decision {
    pub source: Id,
    /// The source's log, as reported.
    pub base: Log,
    pub voters: Set,
    pub lossless: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Phase {
    #[default]
    Unplanned,
    /// Made, by a signer who has yet to take the claim.
    Made,
    /// Signed, and on its way to the coordinator.
    Signed,
    Sealing([Option<Report>; MAX_MEMBERS]),
    Aborted,
    Decided(Decision),
}

/// A plan and the epoch that it would make.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Epoch {
    pub number: u8,
    pub coordinator: Id,
    pub survivors: Set,
    pub supersedes: Set,
    pub phase: Phase,
    /// Whether the source has appended the opening entry.
    pub opened: bool,
    /// Who has told a leader that it holds the epoch's write. The word may arrive at any time.
    pub holders: Set,
    /// What the plan says for the claim's sake, where signers share one.
    pub claimed: Option<Claimed>,
}

/// Where a log ends, in the order in which Raft compares logs.
pub type LogEnd = (u8, Option<u8>);

/// What a plan's survivors held when it was made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Claimed {
    /// The verdict that is signed. An autopilot signs only if this is true.
    pub lossless: bool,
    /// The end of the best log.
    pub bound: LogEnd,
    /// The last entry that any of them knew to be committed.
    pub committed: LogEnd,
    /// The newest epoch that any of them was in.
    pub newest: EpochId,
}

/// The one value that all signers read and replace atomically.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Claim {
    pub decided: EpochId,
    /// The plans that may be decided.
    pub open: Set,
}

impl Epoch {
    pub fn decision(&self) -> Option<Decision> {
        match self.phase {
            Phase::Decided(decision) => Some(decision),
            _ => None,
        }
    }
}

/// Steps that break a promise, noted when they are taken because no later state shows them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Faults {
    pub number_fell: bool,
    pub dropped_committed: bool,
    pub acted_when_superseded: bool,
    pub crossed_to_rival: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct State {
    pub members: [Member; MAX_MEMBERS],
    pub epochs: [Epoch; MAX_EPOCHS],
    /// The writes that a client was told had succeeded.
    pub acknowledged: Log,
    pub claim: Claim,
    pub faults: Faults,
}

impl State {
    pub fn decided(&self) -> Set {
        (0..MAX_EPOCHS).filter(|&epoch| self.epochs[epoch].decision().is_some()).collect()
    }

    pub fn supersedes(&self, later: EpochId, earlier: EpochId) -> bool {
        self.epochs[later].supersedes.has(earlier)
    }

    pub fn are_rivals(&self, a: EpochId, b: EpochId) -> bool {
        a != b && !self.supersedes(a, b) && !self.supersedes(b, a)
    }

    /// The decided epochs that no decided epoch supersedes. More than one means rivals.
    pub fn newest(&self) -> Set {
        let decided = self.decided();
        let superseded = |set, epoch: EpochId| set - self.epochs[epoch].supersedes;
        decided.iter().fold(decided, superseded)
    }

    /// Every entry that a member of `epoch` can come to hold.
    pub fn history(&self, epoch: EpochId) -> Log {
        let base = self.epochs[epoch].decision().map(|decision| decision.base);
        base.unwrap_or_default() | opening(epoch) | write(epoch)
    }

    pub fn end_of(&self, log: Log) -> LogEnd {
        (self.epochs[last_epoch(log)].number, log.highest().map(|entry| entry as u8))
    }

    pub fn voters(&self, epoch: EpochId) -> Set {
        let decision = self.epochs[epoch].decision();
        decision.map_or(Set::EMPTY, |decision| decision.voters)
    }
}
