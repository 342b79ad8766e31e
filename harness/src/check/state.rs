//! The whole cluster between two steps, and what could happen in it next.
//!
//! A disaster needs a dangerous state and then bad luck. Checkers that read this find the state.

use raft_ext::raft::StateRole;
use raft_ext::{Epoch, Node, Storage};

use super::Facts;
use crate::{Core, Image, Quorums};

/// What the checkers read of a running node. They look again only when this or a disk has changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Stance {
    pub epoch: Epoch,
    pub term: u64,
    pub leads: bool,
    /// It campaigns, or would if its time-out ended.
    pub stands: bool,
    pub is_past_gate: bool,
    pub has_word: bool,
    pub sealed_for: Option<Epoch>,
    /// The last term and index of its log.
    pub log: (u64, u64),
    pub commit: u64,
    /// How far its registry has got.
    pub applied: u64,
}

impl Stance {
    /// `None` while the node's storage is being rewritten for a new epoch.
    pub fn of(node: &Node<impl Storage>) -> Option<Self> {
        let raft = &node.raw()?.raft;
        let leads = raft.state == StateRole::Leader;
        Some(Self {
            epoch: node.epoch(),
            term: raft.term,
            leads,
            stands: !leads && (raft.state != StateRole::Follower || node.may_campaign()),
            is_past_gate: node.is_past_gate(),
            has_word: node.has_word(),
            sealed_for: node.sealed_for(),
            log: (raft.raft_log.last_term(), raft.raft_log.last_index()),
            commit: raft.raft_log.committed,
            applied: raft.raft_log.applied,
        })
    }
}

/// A running member, as it stood after its last step.
#[derive(Clone, Copy)]
pub(crate) struct Running<'a> {
    pub id: u64,
    pub node: &'a dyn Core,
    /// What its node has written, durable or not.
    pub written: &'a Image,
    pub stance: Stance,
    /// Those of the layout that it has applied.
    pub quorums: &'a Quorums,
}

impl Running<'_> {
    /// Whether its log holds this entry, or has compacted it.
    pub fn holds(&self, index: u64, term: u64) -> bool {
        let first = self.node.first_index().expect("it has a stance");
        index < first.max(self.written.compacted.0 + 1) || self.node.term_at(index) == Some(term)
    }
}

/// Every disk and every running node, just after one member has taken a step.
pub(crate) struct State<'a> {
    pub disks: Vec<(u64, &'a Image)>,
    pub running: Vec<Running<'a>>,
    /// That member, if it has a stance.
    pub stepped: Option<Running<'a>>,
    /// What it was before the step, unless it has only just started in its epoch.
    pub before: Option<(Stance, &'a Quorums)>,
    /// Some members may be `RawNode`s, whose commits are not seen.
    pub adopts: bool,
}

impl State<'_> {
    pub fn running_in(&self, epoch: Epoch) -> impl Iterator<Item = &Running<'_>> {
        self.running.iter().filter(move |member| member.stance.epoch == epoch)
    }

    /// The members whose disks are in `epoch` and pass `test`. A crash can take a running member
    /// back to its disk, so that decides what it may yet do. A lost disk is found out and left out.
    fn disks_in(&self, facts: &Facts, epoch: Epoch, test: impl Fn(&Image) -> bool) -> Vec<u64> {
        let counts =
            |id| facts.members.get(id).is_some_and(|m| m.durable_epoch == epoch && !m.lost_disk);
        self.disks.iter().filter(|(id, disk)| counts(id) && test(disk)).map(|(id, _)| *id).collect()
    }

    /// Who could give this member a vote, or acknowledge its entries if it leads already.
    pub fn backers(&self, facts: &Facts, member: &Running) -> Vec<u64> {
        let Stance { epoch, term, leads, log, .. } = member.stance;
        self.disks_in(facts, epoch, |disk| {
            if leads { disk.hard_state.term <= term } else { disk.position() <= log }
        })
    }

    /// The members of `epoch` that lead and could still commit, or could be elected, each with its
    /// backers.
    pub fn contenders(&self, facts: &Facts, epoch: Epoch) -> Vec<(Running<'_>, Vec<u64>)> {
        let hopeful = self.running_in(epoch).filter(|m| m.stance.leads || m.stance.stands);
        let hopeful = hopeful.filter(|member| !facts.members[&member.id].lost_disk);
        let backed = hopeful.map(|member| (*member, self.backers(facts, member)));
        backed
            .filter(|(member, backers)| member.quorums.elect(|id| backers.contains(&id)))
            .collect()
    }
}
