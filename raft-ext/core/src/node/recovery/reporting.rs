//! A member's account of itself, for a probe or a seal.

use crate::emergency::{GivenUp, Known, Report};
use crate::node::admission::histories::Alarms;
use crate::node::health;
use crate::node::parts::{Act, Parts};
use crate::node::recovery::Recovering;
use crate::node::storage::Storage;
use crate::registry::{Member, Op, Registry, RegistryTimeline};
use crate::types::{CommitRule, Epoch, Layout, Rule};

impl<S: Storage> Recovering<'_, S> {
    /// The report describes the log as it is in memory. One that a decision rests on leaves only
    /// with the next `Ready`'s persisted messages, when all of that is durable.
    pub(super) fn report(&mut self) -> Report {
        self.parts.read_new_entries();
        report(self.parts, self.alarms, self.state.rejoin_refusal.is_some())
    }
}

/// `is_refused` says that the cluster will not take this member back.
pub(crate) fn report(parts: &Parts<impl Storage>, alarms: &Alarms, is_refused: bool) -> Report {
    let (promises, standing) = (parts.promises(), parts.local.standing());
    let (commit, last) = (parts.raft.committed(), parts.raft.last_index());
    let (committed, end) = (parts.timeline.projected(commit), parts.timeline.projected(last));
    let established = committed.epoch() == parts.epoch();
    let known = |member: &Member| Known {
        info: member.info.clone(),
        disk: member.disk,
        keys: member.keys.clone(),
    };
    let own = committed.member(parts.id()).map_or(&parts.settings.member, |own| &own.info);
    let heard = Some(parts.leadership.heard()).filter(|heard| *heard != 0);
    Report {
        member: own.clone(),
        disk: parts.local.disk,
        epoch: parts.epoch(),
        // A returning member that lacks its epoch's entry holds none of what was written there.
        fenced: standing.has_left_epoch() || standing.awaits_rejoin() && !established,
        can_vote: parts.may(Act::Vote).is_ok() && !is_refused,
        disk_stalled: parts.liveness().has_stalled(parts.id()),
        hears_commits: parts.leadership.hears_commits(&parts.clock),
        is_stuck: health::is_stuck(parts),
        established,
        founded: end.founded,
        is_founding: !committed.founded && parts.timeline.pending_ops().any(ends_adoption),
        in_conflict: super::is_in_conflict(parts, alarms),
        log: end.shape(last),
        commit,
        maybe_applied: parts.delivery.maybe_applied().min(parts.raft.last_index()),
        term: parts.raft.term(),
        commit_term: committed.term_at(commit).unwrap_or(0),
        committed_writes: committed.writes_through(commit),
        layout: committed.layout.clone(),
        layouts: possible_layouts(&parts.timeline, &committed, commit),
        members: end.members().iter().map(known).collect(),
        known_epochs: promises.known_epochs().chain(parts.local.unverified()).collect(),
        highest_number: promises
            .highest_number
            .max(parts.local.unverified().map_or(0, Epoch::number)),
        took_part: promises.took_part.clone(),
        lost: promises.lost.clone(),
        lost_changes: promises.lost_changes.clone(),
        changes: parts.timeline.changes(commit),
        ticks_since_leader: heard.map(|heard| parts.clock.since(heard)),
        highest_commit_heard: health::highest_commit_heard(parts),
        holders: promises.holders(),
        awaited: end.awaited_holders(),
        decided: promises.decided().map(GivenUp::of).collect(),
        claim_mark: end.claim_mark(),
        is_mark_committed: end.claim_mark().is_some() && end.claim_mark() == committed.claim_mark(),
        keys: Some(parts.settings.published_keys().to_vec()),
    }
}

fn ends_adoption(op: &Op) -> bool {
    matches!(op, Op::Genesis { adopted: true, .. })
}

/// Every layout that some leader may be committing under, as far as this log can tell.
fn possible_layouts(timeline: &RegistryTimeline, committed: &Registry, commit: u64) -> Vec<Layout> {
    let mut layouts = if Rule::Settled.holds() {
        committed.layouts().cloned().collect()
    } else {
        vec![committed.layout.clone()]
    };
    // Until the founding commits, the rule is only this member's setting. Another founder's may
    // be the majority rule, and that founder's log may be the one that counts.
    if !committed.founded {
        layouts.iter_mut().for_each(|layout| layout.rule = CommitRule::Majority);
    }
    let uncommitted = timeline.future().filter(|(index, _)| *index > commit);
    layouts.extend(uncommitted.map(|(_, registry)| registry.layout.clone()));
    layouts.dedup();
    layouts
}
