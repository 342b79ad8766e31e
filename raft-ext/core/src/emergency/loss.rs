//! Counting lost writes, once each however many members held them.

use std::fmt;

use crate::emergency::LoggedChange;
use crate::types::{DiskId, MemberId, PlanId, Rule};

/// How many application entries an emergency lost.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Losses {
    /// Entries that were committed and are missing from the new history. It can grow until
    /// `potential` is known.
    pub confirmed: u64,
    /// All entries missing from the new history, committed or not: a member can acknowledge a
    /// write and crash before saving its commit index. `None` until every lost member has reported.
    pub potential: Option<u64>,
}

impl fmt::Display for Losses {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} confirmed lost, ", self.confirmed)?;
        match self.potential {
            Some(potential) => write!(f, "{potential} potentially lost"),
            None => f.write_str("an unknown number potentially lost"),
        }
    }
}

/// Writes of one term that a new history lacks, numbered from the start of the log. Every log
/// that holds some of a term numbers its writes alike, so runs from several members can be merged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct LostRun {
    pub plan: PlanId,
    pub term: u64,
    /// The run starts after this write.
    pub after: u64,
    /// It is known to be committed up to this one, if that is past `after`.
    pub committed: u64,
    pub last: u64,
}

impl LostRun {
    /// Writes that the new history may hold all the same. They go under term 0, which no leader has.
    /// Merged with another member's run of their real term, they would make its committed part begin
    /// too early.
    pub fn in_doubt(plan: PlanId, after: u64, last: u64) -> Self {
        Self { plan, term: 0, after, committed: after, last }
    }
}

/// A member that may hold lost writes. Two histories can give one id to different members, so the
/// disk is part of its name, where that is known.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Holder {
    pub id: MemberId,
    pub disk: Option<DiskId>,
    /// An earlier emergency's count was waiting for it, in a history that may have been lost since.
    pub is_inherited: bool,
}

impl Holder {
    pub fn new(id: MemberId, disk: Option<DiskId>) -> Self {
        Self { id, disk, is_inherited: false }
    }

    pub fn on(id: MemberId, disk: DiskId) -> Self {
        Self::new(id, Some(disk))
    }

    pub fn may_be(self, other: Holder) -> bool {
        let disks_differ = self.disk.zip(other.disk).is_some_and(|(ours, theirs)| ours != theirs);
        self.id == other.id && !(disks_differ && Rule::HolderDisks.holds())
    }
}

/// What a returning member reports of the history that it left.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Account {
    /// It had no log. That may be a wiped disk, so it proves nothing of what its id once held.
    pub newcomer: bool,
    pub losses: Vec<LostRun>,
    pub lost_changes: Vec<LoggedChange>,
    /// Who else may hold some of that history. The new one may never have heard of them.
    pub holders: Vec<Holder>,
}

pub(crate) fn merge(into: &mut Vec<LostRun>, runs: impl IntoIterator<Item = LostRun>) {
    for run in runs {
        match into.iter_mut().find(|known| (known.plan, known.term) == (run.plan, run.term)) {
            Some(known) => {
                let confirmed = [*known, run].into_iter().filter(|run| run.committed > run.after);
                known.after = known.after.min(run.after);
                known.committed = confirmed.map(|run| run.committed).max().unwrap_or(known.after);
                known.last = known.last.max(run.last);
            }
            None => into.push(run),
        }
    }
}

/// The writes in `runs`: those known to be committed, and all.
pub(crate) fn count(runs: &[LostRun]) -> (u64, u64) {
    runs.iter().fold((0, 0), |(confirmed, all): (u64, u64), run| {
        (
            confirmed.saturating_add(run.committed - run.after),
            all.saturating_add((run.last - run.after).saturating_sub(confirmed_apart(run, runs))),
        )
    })
}

/// How many writes in doubt another member has confirmed as lost. One epoch commits one history, so
/// each is that very write, or was never acknowledged.
fn confirmed_apart(run: &LostRun, runs: &[LostRun]) -> u64 {
    let of_its_epoch = runs.iter().filter(|other| run.term == 0 && other.plan == run.plan);
    let overlap =
        |other: &LostRun| other.committed.min(run.last).saturating_sub(other.after.max(run.after));
    of_its_epoch.map(overlap).fold(0, u64::saturating_add)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_write_held_by_two_members_counts_once() {
        let run = |term, after, committed, last| LostRun {
            plan: PlanId(0),
            term,
            after,
            committed,
            last,
        };
        let mut runs = vec![run(1, 10, 13, 15)];
        merge(&mut runs, [run(1, 10, 14, 14), run(2, 14, 14, 16)]);
        assert_eq!(count(&runs), (4, 7));
        merge(&mut runs, [LostRun::in_doubt(PlanId(0), 9, 15)]);
        assert_eq!(count(&runs), (4, 9));
        merge(&mut runs, [LostRun::in_doubt(PlanId(1), 9, 15)]);
        assert_eq!(count(&runs), (4, 15));
    }
}
