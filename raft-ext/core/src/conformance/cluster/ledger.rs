//! Every state that a member has been seen in, and the checks between them.
//!
//! The members of an epoch apply one history. So two states of one epoch are equal if they have
//! reached the same index, and otherwise the later holds every write of the earlier. Only committed
//! writes are applied, so any write that is seen may have been acknowledged, and is treated so.

use std::collections::{BTreeMap, BTreeSet};

use super::contents::Contents;
use super::finding::{Checked, Finding, LOST_STAYS_LOST, Mistake, ONCE, ONE_STATE};
use crate::types::{Epoch, MemberId, Tick};

/// The last thing that happened to a member which could have spoilt its state, as the mistake that
/// it would show up.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Upset {
    pub at: Tick,
    pub mistake: Mistake,
}

impl Upset {
    pub const NONE: Self = Self { at: 0, mistake: Mistake::Applying };
}

#[derive(Clone, PartialEq, Eq)]
pub struct Sighting {
    pub member: MemberId,
    pub epoch: Epoch,
    pub contents: Contents,
    pub upset: Upset,
}

impl Sighting {
    fn name(&self) -> String {
        format!("member {} at entry {}", self.member, self.contents.applied)
    }

    /// A write that this state holds and `other` lacks.
    fn beyond(&self, other: &Self) -> Option<u64> {
        self.contents.writes.iter().copied().find(|write| !other.contents.holds(*write))
    }
}

#[derive(Default)]
pub struct Ledger {
    /// The first sighting at each index of each epoch.
    states: BTreeMap<(Epoch, u64), Sighting>,
    /// The epoch in which each write was first seen.
    committed: BTreeMap<u64, Epoch>,
    /// The same writes, in the order in which they were first seen.
    order: Vec<u64>,
    /// Whether a plan that may lose writes has been applied since the last were written off.
    pub is_split: bool,
    /// The writes that an emergency is known to have lost.
    lost: BTreeSet<u64>,
}

impl Ledger {
    pub fn committed(&self) -> u64 {
        self.committed.len() as u64
    }

    /// One of the first `count` committed writes that `answer` should hold, and does not. The read
    /// began and ended in `epochs`.
    ///
    /// While a lossy emergency has parted the history, each side answers for its own writes alone.
    pub fn missed(&self, count: u64, epochs: [Epoch; 2], answer: &Contents) -> Option<u64> {
        let is_owed = |write: &u64| {
            !self.lost.contains(write) && (!self.is_split || epochs == [self.committed[write]; 2])
        };
        let earlier = self.order[..count as usize].iter().copied();
        earlier.filter(|write| !answer.holds(*write)).find(is_owed)
    }

    pub fn record(&mut self, new: &Sighting) -> Checked {
        let (epoch, Contents { applied, writes, .. }) = (new.epoch, &new.contents);
        if let Some(pair) = writes.windows(2).find(|pair| pair[0] == pair[1]) {
            let mistake = match new.upset.mistake {
                Mistake::Snapshot => Mistake::Snapshot,
                _ => Mistake::AppliedTwice,
            };
            let found = format!("{} holds write {} twice", new.name(), pair[0]);
            return Err(Finding::new(ONCE, mistake, found));
        }
        if let Some(write) = self.lost.iter().find(|write| new.contents.holds(**write)) {
            return Err(reappearance(new, *write));
        }
        if let Some((_, later)) = self.states.range((epoch, *applied)..=(epoch, u64::MAX)).next() {
            self.compare(new, later)?;
        }
        if let Some((_, earlier)) = self.states.range((epoch, 0)..=(epoch, *applied)).next_back() {
            self.compare(earlier, new)?;
        }
        self.states.entry((epoch, *applied)).or_insert_with(|| {
            for write in writes {
                self.committed.entry(*write).or_insert_with(|| {
                    self.order.push(*write);
                    epoch
                });
            }
            new.clone()
        });
        Ok(())
    }

    /// `later` has applied at least as much as `earlier`.
    fn compare(&self, earlier: &Sighting, later: &Sighting) -> Checked {
        let (first, second) = (&earlier.contents, &later.contents);
        let found = match earlier.beyond(later) {
            Some(write) if self.was_left_behind(write, later.epoch) => {
                return Err(reappearance(earlier, write));
            }
            Some(write) => format!("holds write {write}, which {} lacks", later.name()),
            None if first.applied == second.applied && first.digest != second.digest => {
                format!("has another state than {} has", later.name())
            }
            None => return Ok(()),
        };
        // The member that was upset last is the likelier to be wrong.
        let suspect = if earlier.upset.at > later.upset.at { earlier } else { later };
        Err(Finding::new(ONE_STATE, suspect.upset.mistake, format!("{} {found}", earlier.name())))
    }

    fn latest(&self, epoch: Epoch) -> Option<&Contents> {
        let mut states = self.states.range((epoch, 0)..=(epoch, u64::MAX));
        states.next_back().map(|(_, sighting)| &sighting.contents)
    }

    fn was_left_behind(&self, write: u64, epoch: Epoch) -> bool {
        self.committed.get(&write).is_some_and(|seen_in| *seen_in != epoch)
            && self.latest(epoch).is_some_and(|latest| !latest.holds(write))
    }

    /// The writes that have gone missing since the last call. Every member must have caught up in
    /// `epoch`, and from now on none may hold these.
    pub fn write_off(&mut self, epoch: Epoch) -> Vec<u64> {
        let is_gone =
            |write: &u64| self.was_left_behind(*write, epoch) && !self.lost.contains(write);
        let gone: Vec<_> = self.committed.keys().copied().filter(is_gone).collect();
        self.lost.extend(&gone);
        self.is_split = false;
        gone
    }
}

fn reappearance(holder: &Sighting, write: u64) -> Finding {
    let was_put_back = holder.upset.mistake == Mistake::BareIndex;
    let mistake = if was_put_back { Mistake::BareIndex } else { Mistake::StartOver };
    let (name, epoch) = (holder.name(), holder.epoch.number());
    let found = format!("{name} holds write {write}, which is not in the history of epoch {epoch}");
    Finding::new(LOST_STAYS_LOST, mistake, found)
}
