//! What an autopilot needs to know of one member.

use crate::node::status::{Mode, Status};
use crate::registry::Role;
use crate::types::{MemberId, Refusal, Zone};

/// The part of a member's [`Status`] that an autopilot acts on.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Sighting {
    /// The member.
    pub id: MemberId,
    /// The number of its epoch.
    pub epoch_number: u64,
    /// The last index in its log.
    pub last_index: u64,
    /// Whether it leads.
    pub leads: bool,
    /// [`Status::hears_commits`].
    pub hears_commits: bool,
    /// [`Status::silent_zones`].
    pub silent_zones: Vec<Zone>,
    /// Whether it could be a survivor: it is not bare, fenced or stopped, and its disk works.
    pub can_coordinate: bool,
    /// On a leader: the learners that were voters before an emergency, and have caught up.
    pub returned: Vec<MemberId>,
}

impl Sighting {
    /// A member of which nothing is known but its id. Fill in the rest.
    pub fn new(id: MemberId) -> Self {
        Self {
            id,
            epoch_number: 0,
            last_index: 0,
            leads: false,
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
            })
        };
        let caught_up = status.peers.iter().filter(|peer| peer.caught_up && !peer.disk_stalled);
        Self {
            id: status.id,
            epoch_number: status.epoch.number(),
            last_index: status.last_index,
            leads: status.leader == Some(status.id),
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
