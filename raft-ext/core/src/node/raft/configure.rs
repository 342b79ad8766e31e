//! Gives raft-rs the configuration that the registry holds.
//!
//! The configuration is always replaced whole. No conf change is ever queued for raft-rs, so none
//! can be applied late, twice, or on top of a snapshot.

use raft::eraftpb::{ConfChangeSingle, ConfChangeType, ConfState};
use raft::{Changer, INVALID_ID, ProgressTracker, Raft, StateRole};

use crate::registry::Registry;
use crate::types::{CommitRule, MemberId};

pub(super) fn configure<T: raft::Storage>(raft: &mut Raft<T>, registry: &Registry) {
    // A leader that is no voter would go on leading, and can panic on its own missing progress.
    // A candidate's votes were counted under the old configuration.
    let may_lead = raft.state == StateRole::Leader && registry.layout.has_voter(MemberId(raft.id));
    if raft.state != StateRole::Follower && !may_lead {
        raft.become_follower(raft.term, INVALID_ID);
    }
    let tracker = build(&registry.conf_state(), raft.max_inflight, raft.raft_log.last_index());
    let mut tracker = tracker.expect("a registry is a valid configuration");
    for (id, progress) in tracker.iter_mut() {
        if let Some(known) = raft.mut_prs().get_mut(*id) {
            std::mem::swap(progress, known);
        }
    }
    tracker.enable_group_commit(registry.commit_rule() == CommitRule::CrossZone);
    for (id, group) in registry.layout.commit_groups() {
        if let Some(progress) = tracker.get_mut(id.0) {
            progress.commit_group_id = group;
        }
    }
    *raft.mut_prs() = tracker;
    raft.post_conf_change();
}

/// Reaches `conf` from nothing, by the only steps that raft-rs allows.
fn build(conf: &ConfState, max_inflight: usize, next_index: u64) -> raft::Result<ProgressTracker> {
    use ConfChangeType::{AddLearnerNode, AddNode, RemoveNode};
    let mut tracker =
        ProgressTracker::with_capacity(conf.voters.len(), conf.learners.len(), max_inflight);
    let is_joint = !conf.voters_outgoing.is_empty();
    let first_voters = if is_joint { &conf.voters_outgoing } else { &conf.voters };
    for change in changes(AddNode, first_voters).chain(changes(AddLearnerNode, &conf.learners)) {
        let (next, added) = Changer::new(&tracker).simple(&[change])?;
        tracker.apply_conf(next, added, next_index);
    }
    if is_joint {
        let voters = changes(RemoveNode, first_voters).chain(changes(AddNode, &conf.voters));
        let all: Vec<_> = voters.chain(changes(AddLearnerNode, &conf.learners_next)).collect();
        let (next, added) = Changer::new(&tracker).enter_joint(false, &all)?;
        tracker.apply_conf(next, added, next_index);
    }
    Ok(tracker)
}

fn changes(change_type: ConfChangeType, ids: &[u64]) -> impl Iterator<Item = ConfChangeSingle> {
    ids.iter().map(move |&node_id| {
        let mut change = ConfChangeSingle { node_id, ..Default::default() };
        change.set_change_type(change_type);
        change
    })
}
