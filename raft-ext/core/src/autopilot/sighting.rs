//! What an autopilot needs to know of one member.

use std::time::Duration;

use crate::node::status::{Mode, Status};
use crate::registry::Role;
use crate::types::{MemberId, Refusal, Zone};

/// The part of a member's [`Status`] that an autopilot acts on.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Sighting {
    /// The member.
    pub id: MemberId,
    /// How long ago it was asked, if it was not asked for this very [`Action`](super::Action).
    pub age: Duration,
    /// The number of its epoch.
    pub epoch_number: u64,
    /// The last index in its log.
    pub last_index: u64,
    /// The term of that entry.
    pub last_term: u64,
    /// Its commit index.
    pub commit_index: u64,
    /// Whether it leads.
    pub leads: bool,
    /// Whether it is a voter.
    pub votes: bool,
    /// [`Status::hears_commits`].
    pub hears_commits: bool,
    /// [`Status::at_rest`].
    pub at_rest: bool,
    /// Whether it holds a [pause](Status::paused_for).
    pub is_paused: bool,
    /// [`Status::silent_zones`].
    pub silent_zones: Vec<Zone>,
    /// Whether it could be a survivor: it is not bare, fenced or stopped, and its disk works.
    pub can_coordinate: bool,
    /// On a leader: the learners that were voters before an emergency, and have caught up. Those
    /// of a drained zone are left to the operator.
    pub returned: Vec<MemberId>,
}

impl Sighting {
    /// A member of which nothing is known but its id. Fill in the rest.
    pub fn new(id: MemberId) -> Self {
        Self {
            id,
            age: Duration::ZERO,
            epoch_number: 0,
            last_index: 0,
            last_term: 0,
            commit_index: 0,
            at_rest: false,
            is_paused: false,
            leads: false,
            votes: false,
            hears_commits: false,
            silent_zones: Vec::new(),
            can_coordinate: false,
            returned: Vec::new(),
        }
    }
}

impl From<&Status> for Sighting {
    fn from(status: &Status) -> Self {
        let is_owed_a_vote = |id: &MemberId| {
            let member = status.registry.member(*id);
            member.is_some_and(|member| {
                (member.role, member.owed) == (Role::Learner, Some(Role::Voter))
                    && status.registry.drain(&member.info.zone).is_none()
            })
        };
        let caught_up = status.peers.iter().filter(|peer| peer.caught_up && !peer.disk_stalled);
        Self {
            id: status.id,
            epoch_number: status.epoch.number(),
            age: Duration::ZERO,
            last_index: status.last_index,
            last_term: status.last_term,
            commit_index: status.commit_index,
            at_rest: status.at_rest,
            is_paused: status.paused_for.is_some(),
            leads: status.leader == Some(status.id),
            votes: status.registry.member(status.id).is_some_and(|own| own.role == Role::Voter),
            hears_commits: status.hears_commits,
            silent_zones: status.silent_zones.clone(),
            can_coordinate: status.mode != Mode::Fenced
                && !status.bare
                && status.exclusion.is_none()
                && status.unavailable != Some(Refusal::DiskStalled { member: status.id }),
            returned: caught_up.map(|peer| peer.id).filter(is_owed_a_vote).collect(),
        }
    }
}
