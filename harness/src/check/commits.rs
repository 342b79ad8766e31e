//! What each epoch has truly committed, which is whatever a leader has found on enough disks.

use std::collections::BTreeMap;
use std::sync::Arc;

use raft_ext::{Epoch, Registry};

use super::facts::Member;
use super::state::{Running, State};
use super::{Finding, require};

/// The last entry that an epoch has committed.
pub(crate) struct Commit {
    pub index: u64,
    pub term: u64,
    /// The registry after it.
    pub registry: Arc<Registry>,
}

#[derive(Default)]
pub(crate) struct Commits {
    last: BTreeMap<Epoch, Commit>,
    /// How far the leader of each term has committed.
    by_term: BTreeMap<(Epoch, u64), u64>,
}

impl Commits {
    pub fn last(&self, epoch: Epoch) -> Option<&Commit> {
        self.last.get(&epoch)
    }

    /// Whether `index` had committed by the end of `term`.
    pub fn is_committed_by(&self, epoch: Epoch, index: u64, term: u64) -> bool {
        self.by_term.range((epoch, 0)..=(epoch, term)).any(|(_, through)| index <= *through)
    }

    /// Follows a member's commit index. A leader's must be durable on a set that can commit, and no
    /// other member's may be ahead of all leaders'.
    pub fn absorb(&mut self, members: &BTreeMap<u64, Member>, state: &State) -> Finding {
        let Some(member @ Running { id, node, stance, .. }) = state.stepped else { return Ok(()) };
        let (epoch, index) = (stance.epoch, stance.commit);
        let known = self.last(epoch).map(|commit| commit.index);
        if known.is_none() && epoch != Epoch::FIRST && node.registry().epoch() == epoch {
            // The source commits the entry that begins an epoch all by itself.
            self.note(member, 0);
            return Ok(());
        }
        let Some((before, quorums)) = state.before.filter(|(before, _)| before.commit < index)
        else {
            return Ok(());
        };
        let leading = [stance, before].into_iter().find(|stance| stance.leads);
        let Some(led) = leading.map(|stance| stance.term).filter(|&led| member.holds(index, led))
        else {
            require!(
                known.is_none_or(|known| index <= known) || state.adopts,
                "m{id} takes entry {index} for committed, and no leader of {epoch} has committed it"
            );
            return Ok(());
        };
        // An acknowledgement can outlive the log that it spoke of, if that was lost or given up.
        let held = |id: u64| {
            let has_moved_on =
                members.get(&id).is_some_and(|m| m.lost_disk || m.durable_epoch > epoch);
            has_moved_on
                || state.disks.iter().any(|&(own, disk)| own == id && disk.holds(index, led))
        };
        require!(
            quorums.commit(held) || member.quorums.commit(held),
            "m{id} committed entry {index}, which is not durable on a set that can commit"
        );
        self.note(member, led);
        Ok(())
    }

    fn note(&mut self, Running { node, stance, .. }: Running, leaders_term: u64) {
        let (epoch, index) = (stance.epoch, stance.commit);
        self.by_term.insert((epoch, leaders_term), index);
        if self.last(epoch).is_none_or(|last| last.index < index) {
            let term = node.term_at(index).expect("a member holds the entry at its commit index");
            self.last.insert(epoch, Commit { index, term, registry: node.committed_registry() });
        }
    }
}
