//! A step of P7, which needs no emergency to show: a word at the restart gate is never made up.
//!
//! A member has one only if it was elected, or entered its epoch as a survivor, or another member of
//! that epoch has had one while it ran. So every word goes back, through members that ran side by
//! side, to one that knew the epoch to be alive.

use std::collections::{BTreeMap, BTreeSet};

use raft_ext::Epoch;

use super::state::{Running, State};
use super::{Checker, Facts, Finding, Seen, require};

#[derive(Default)]
pub(super) struct Words {
    /// The running members that have a word, and for which epoch.
    holders: BTreeMap<u64, Epoch>,
    /// Each running member with the epochs for which it may have been given one.
    within_reach: BTreeSet<(u64, Epoch)>,
}

impl Checker for Words {
    fn observe(&mut self, _: &Facts, id: u64, seen: Seen) -> Finding {
        match seen {
            Seen::Started { .. } => {
                self.within_reach.retain(|(other, _)| *other != id);
                self.within_reach.extend(self.holders.values().map(|epoch| (id, *epoch)));
            }
            Seen::Stopped { .. } => _ = self.holders.remove(&id),
            _ => {}
        }
        Ok(())
    }

    fn inspect(&mut self, facts: &Facts, _: u64, state: &State) -> Finding {
        let Some(Running { id, stance, .. }) = state.stepped else { return Ok(()) };
        let epoch = stance.epoch;
        if !stance.has_word {
            self.holders.remove(&id);
        } else if self.holders.insert(id, epoch) != Some(epoch) {
            let has_survived = state.before.is_none() && facts.survives(id, epoch);
            require!(
                stance.leads || has_survived || self.within_reach.contains(&(id, epoch)),
                "m{id} vouches for {epoch}, and nobody who knew it to be alive has run beside it"
            );
            self.within_reach.extend(facts.members.keys().map(|other| (*other, epoch)));
        }
        Ok(())
    }
}
