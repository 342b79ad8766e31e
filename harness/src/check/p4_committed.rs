//! P4: nothing that any survivor had committed is dropped, and all members of an epoch apply one
//! history.
//!
//! The second half is checked as histories are recorded, and so is what a survivor had applied.
//! This checker adds what its disk marked as committed, and that an index and a term name one entry
//! even across a fork.

use std::collections::HashMap;

use raft_ext::raft::eraftpb::Entry;
use raft_ext::{Epoch, Write};

use super::{Checker, Facts, Finding, Seen, require};
use crate::Image;

#[derive(Default)]
pub(super) struct Committed {
    witnesses: Vec<Witness>,
    /// The first history seen to end at each index and term, and the epoch it was seen in.
    named: HashMap<(u64, u64), (u64, Epoch)>,
}

/// The last entry that a survivor's disk marked as committed when it entered an epoch.
struct Witness {
    id: u64,
    epoch: Epoch,
    index: u64,
    term: Option<u64>,
}

impl Checker for Committed {
    fn observe(&mut self, facts: &Facts, id: u64, seen: Seen) -> Finding {
        if let Seen::Applied { epoch, entry: &Entry { index, term, .. }, digest, .. } = seen {
            let (known, other) = *self.named.entry((index, term)).or_insert((digest, epoch));
            // Only rivals, and what descends from them, can have picked the same terms.
            let excused = || facts.first_rivalry().is_some();
            require!(
                known == digest || other == epoch || excused(),
                "index {index} of term {term} is one entry in {other} and another in {epoch}"
            );
        }
        let Seen::Writing { epoch, write, disk, .. } = seen else {
            return Ok(());
        };
        let index = disk.hard_state.commit.max(disk.snapshot_index());
        if epoch != facts.members[&id].epoch {
            if !facts.survives(id, epoch) {
                // A returning member may drop committed entries. P8 says where they must go.
                return Ok(());
            }
            self.witnesses.push(Witness { id, epoch, index, term: disk.term(index) });
            // A survivor that cannot vouch for its state machine starts over, and is sent the same
            // entries again. The witness holds the new epoch to that.
            let starts_over = write.rewind.as_ref().is_some_and(|rewind| rewind.keep.is_none());
            if starts_over && !facts.members[&id].tells_applied {
                return Ok(());
            }
        }
        require!(keeps(write, disk, index), "m{id} dropped entries committed through {index}");
        Ok(())
    }

    fn conclude(&self, facts: &Facts) -> Finding {
        for &Witness { id, epoch, index, term } in &self.witnesses {
            let replaced =
                facts.histories.at(epoch, index).is_some_and(|link| Some(link.term) != term);
            require!(
                !replaced,
                "{epoch} replaced entry {index}, which survivor m{id} had committed"
            );
        }
        Ok(())
    }
}

fn keeps(write: &Write, disk: &Image, committed: u64) -> bool {
    let rewound = write.rewind.as_ref().is_some_and(|r| r.keep.unwrap_or(0) < committed);
    let mut rewritten = write.entries.iter().take_while(|entry| entry.index <= committed);
    !rewound && rewritten.all(|entry| disk.term(entry.index).is_none_or(|term| term == entry.term))
}
