//! A member's account of itself, from which plans are made and decided.

use std::collections::BTreeSet;

use crate::emergency::{
    ClaimMark, Fork, GivenUp, Holder, LogShape, LoggedChange, LostRun, PublishedKey, loss,
};
use crate::types::{DiskId, Epoch, Layout, MemberId, MemberInfo, Rule};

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
    pub keys: Option<Vec<PublishedKey>>,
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
    pub disk_stalled: bool,
    /// It has just heard a leader that can commit, and would refuse a seal.
    pub hears_commits: bool,
    /// It has heard none for longer than any election takes.
    pub is_stuck: bool,
    /// It has applied its epoch's entry, so `layout` is one of that epoch.
    pub established: bool,
    /// Its log holds `Genesis`.
    pub founded: bool,
    /// That `Genesis` ends an adoption, and is not known to have committed.
    pub is_founding: bool,
    pub in_conflict: bool,
    pub log: LogShape,
    pub commit: u64,
    /// The term of that entry, which later terms can push out of `log`. Release f9966e3 says 0.
    pub commit_term: u64,
    /// How far its state machine may have got in an earlier run, whose commit index a crash has lost.
    pub maybe_applied: u64,
    /// Its Raft term. Release f9966e3 says 0 for both of these.
    pub term: u64,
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
    pub lost_changes: Vec<LoggedChange>,
    /// The latest changes that operators have made in its log.
    pub changes: Vec<LoggedChange>,
    pub ticks_since_leader: Option<u64>,
    pub highest_commit_heard: u64,
    /// The members of other histories that it knows of: rivals, its fence, open plans, and those
    /// it has left.
    pub holders: Vec<Holder>,
    /// Whom the counts in its log are waiting for. The reports that named them may be in no other.
    pub awaited: Vec<Holder>,
    /// The decided emergencies whose records it holds.
    pub decided: Vec<GivenUp>,
    /// Its operators' keys. A member on level 1 does not say.
    pub keys: Option<Vec<PublishedKey>>,
    /// The last mark in its log. It may have committed without this member knowing.
    pub claim_mark: Option<ClaimMark>,
    /// It knows that mark to be committed.
    pub is_mark_committed: bool,
}

impl Report {
    pub fn id(&self) -> MemberId {
        self.member.id
    }

    /// The voters of every layout that a leader may have used since this log's commit index.
    pub fn voters(&self) -> impl Iterator<Item = Holder> {
        self.layouts.iter().flat_map(Layout::voters).map(|voter| {
            let known = self.members.iter().find(|known| known.info.id == voter.id);
            Holder::new(voter.id, known.and_then(|known| known.disk))
        })
    }

    /// The last entry that this log is known to share with `other`, the log of a member that is in
    /// `epoch` and has committed through `commit`.
    ///
    /// Logs remember only their latest terms. If these two have none in common, one epoch still
    /// commits one history, so the member that has committed more holds all that this one has.
    /// Unless both remember the term of this commit index: then restored disks have made two.
    pub fn fork(&self, other: &LogShape, epoch: Epoch, commit: u64) -> Option<Fork> {
        let is_forgotten = !self.log.remembers(self.commit) || !other.remembers(self.commit);
        let is_behind = self.epoch == epoch
            && self.commit <= commit
            && is_forgotten
            && Rule::ForgottenTerms.holds();
        let committed = Fork { index: self.commit, writes: self.committed_writes };
        self.log.fork(other).or(is_behind.then_some(committed))
    }

    pub fn fork_from(&self, other: &Report) -> Option<Fork> {
        self.fork(&other.log, other.epoch, other.commit)
    }

    /// The writes that `other` lacks, of those that this member gives up `now` or has set aside
    /// before. `other` is the log of a member in `epoch`.
    pub fn missing_from(
        &self,
        other: &LogShape,
        epoch: Option<Epoch>,
        now: Vec<LostRun>,
    ) -> Vec<LostRun> {
        // This member's history lacks what it set aside. So does any that agrees with it past that
        // term, even one that has forgotten the term. Put in doubt, the loss would be counted twice.
        let has_same_past =
            epoch == Some(self.epoch) || self.log.fork(other).is_some_and(|fork| fork.index > 0);
        let judge = |run: &LostRun| match has_same_past && other.has_forgotten(run.term) {
            true => Some(*run),
            false => other.lacking(*run),
        };
        let mut missing = Vec::new();
        loss::merge(&mut missing, self.lost.iter().filter_map(judge));
        loss::merge(&mut missing, now.into_iter().filter_map(|run| other.lacking(run)));
        missing
    }

    /// Whether it can have seen entries commit that a log of its own epoch lacks, although that log
    /// is no worse than its own. Only the leader of a later term than the log's last can have
    /// committed them, and nothing is applied before the term that committed it is durable.
    pub fn has_seen_past(&self, log: &LogShape) -> bool {
        self.term > log.last_term()
    }

    /// Whether the two logs remember no common term, because `other` has committed in a later one
    /// than any here. Each entry of this log is then in that one, or can never have committed.
    pub fn is_outrun_by(&self, other: &Report) -> bool {
        self.log.fork(&other.log).is_none()
            && self.fork_from(other).is_some()
            && self.log.last_term() < other.log.term_at(other.commit)
    }

    /// Who may hold writes that come after `fork`, as far as this member can tell.
    pub fn holders_beyond(&self, fork: Option<Fork>) -> impl Iterator<Item = Holder> {
        let diverges = fork.unwrap_or_default().index < self.log.last;
        let own_history = self.voters().chain(self.awaited.iter().copied());
        own_history.filter(move |_| diverges).chain(self.holders.iter().copied())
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
