//! What it takes to get past a plan in the claim, short of superseding it.

use crate::emergency::{Holder, Plan};
use crate::types::{Epoch, MemberId};

/// Stands for one plan, or for any number with the same survivors.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Stake {
    pub survivors: Vec<Holder>,
    /// The highest of their epochs.
    pub latest: Epoch,
    /// The furthest of their [bounds](Plan::bound). No commit is past that of a plan without one.
    pub bound_term: u64,
    pub bound_index: u64,
}

impl Stake {
    pub fn of(plan: &Plan) -> Self {
        let (bound_term, bound_index) = plan.bound().unwrap_or((u64::MAX, u64::MAX));
        let (survivors, latest) = (plan.survivor_disks().collect(), plan.epoch());
        Self { survivors, latest, bound_term, bound_index }
    }

    fn bound(&self) -> (u64, u64) {
        (self.bound_term, self.bound_index)
    }

    pub fn members(&self) -> impl Iterator<Item = MemberId> {
        self.survivors.iter().map(|survivor| survivor.id)
    }

    /// Whether a commit at this term and index shows that its plans are never decided.
    ///
    /// If a lossless plan is decided, the log that it keeps holds all that the epochs before it ever
    /// commit, and ends within its bound. So a commit past the bound rules it out. A commit *index*
    /// would not: the two sides can know of different ones, and a survivor can hold an entry without
    /// knowing that it has committed.
    pub fn is_void(&self, committed: (u64, u64)) -> bool {
        committed > self.bound()
    }

    /// A member is sealed for a second plan only if that supersedes the first, or the first was aborted.
    pub fn shares_survivor(&self, other: &Self) -> bool {
        self.survivors.iter().any(|survivor| other.survivors.contains(survivor))
    }

    /// Whether all that gets past this gets past `other`.
    pub fn covers(&self, other: &Self) -> bool {
        self.survivors == other.survivors
            && self.latest.number() >= other.latest.number()
            && self.bound() >= other.bound()
    }

    /// Makes one of `stakes` cover this, and all that it covered before.
    pub fn add_to(self, stakes: &mut Vec<Self>) {
        match stakes.iter_mut().find(|stake| stake.survivors == self.survivors) {
            Some(stake) => {
                stake.latest = stake.latest.max(self.latest);
                (stake.bound_term, stake.bound_index) = stake.bound().max(self.bound());
            }
            None => stakes.push(self),
        }
    }
}
