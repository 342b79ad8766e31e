//! The values of an emergency, and the pure decisions about them.
//!
//! A coordinator probes the members and drafts a [`Plan`] (`planner`), which an operator signs
//! (`keys`). Each survivor seals its log and sends a [`Report`]. From these the coordinator picks
//! a source and a verdict (`decision`), and the resulting [`Record`] begins the new epoch. Sending,
//! waiting and writing to disk are left to the node.

pub(crate) mod coordinator;
pub(crate) mod decision;
pub(crate) mod departure;
pub(crate) mod keys;
pub(crate) mod plan;
pub(crate) mod planner;
pub(crate) mod promises;
pub(crate) mod record;

use std::collections::BTreeSet;

use crate::history::LogShape;
use crate::ids::DiskId;
use crate::layout::Layout;
use crate::loss::LostRun;
use crate::{Epoch, MemberId, MemberInfo};
pub(crate) use record::Record;

/// A plan that a member was sealed for, and that was not aborted as far as it knows.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Participation {
    pub epoch: Epoch,
    pub survivors: Vec<MemberId>,
}

/// A member, as another's log has it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Known {
    pub info: MemberInfo,
    pub disk: Option<DiskId>,
}

/// A member's account of itself, in answer to a probe or a seal.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Report {
    pub member: MemberInfo,
    pub disk: DiskId,
    pub epoch: Epoch,
    pub fenced: bool,
    /// Neither fenced, sealed nor gated.
    pub can_vote: bool,
    /// It has applied its epoch's entry, so `layout` is one of that epoch.
    pub established: bool,
    /// Its log holds `Genesis`.
    pub founded: bool,
    pub in_conflict: bool,
    pub log: LogShape,
    pub commit: u64,
    pub committed_writes: u64,
    /// The layout at its commit index.
    pub layout: Layout,
    /// Its last settled layout, and every later one in its log.
    pub layouts: Vec<Layout>,
    /// The members at the end of its log.
    pub members: Vec<Known>,
    pub known_epochs: Vec<Epoch>,
    pub highest_number: u64,
    pub took_part: Vec<Participation>,
    /// What it quarantined in earlier emergencies.
    pub lost: Vec<LostRun>,
    pub ticks_since_leader: Option<u64>,
    pub highest_commit_heard: u64,
    /// The members of other histories that it knows of: rivals, open plans, and those it has left.
    pub holders: Vec<MemberId>,
}

impl Report {
    pub fn id(&self) -> MemberId {
        self.member.id
    }

    /// The voters of every layout that a leader may have used since this log's commit index.
    pub fn voters(&self) -> impl Iterator<Item = MemberId> {
        self.layouts.iter().flat_map(Layout::voters).map(|voter| voter.id)
    }

    /// Who may hold writes that `kept` lacks, as far as this member can tell.
    pub fn holders_beyond(&self, kept: &LogShape) -> impl Iterator<Item = MemberId> {
        let diverges = !self.log.is_held_by(kept, self.log.last);
        self.voters().filter(move |_| diverges).chain(self.holders.iter().copied())
    }
}

/// The items in order, each once.
pub(crate) fn distinct<T: Ord>(items: impl Iterator<Item = T>) -> Vec<T> {
    items.collect::<BTreeSet<_>>().into_iter().collect()
}

/// Keeps `report` in place of any earlier one from the same member, in order of id.
pub(crate) fn file(reports: &mut Vec<Report>, report: Report) {
    match reports.binary_search_by_key(&report.id(), Report::id) {
        Ok(position) => reports[position] = report,
        Err(position) if reports.len() < crate::limits::MAX_MEMBERS => {
            reports.insert(position, report)
        }
        Err(_) => {}
    }
}
