//! Signs that this cluster has two histories.

use std::fmt;

use crate::contacts::Tick;
use crate::ids::DiskId;
use crate::limits::MAX_MEMBERS;
use crate::{Epoch, MemberId};

/// A peer that this member cannot share a history with. An operator must act.
///
/// It stays in [`Status::alarms`](crate::Status::alarms) while the two are in contact, and for ten
/// election time-outs more. Nothing is deleted on either side.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Alarm {
    /// The peer was configured with other founders.
    OtherFounders {
        /// The peer.
        member: MemberId,
    },
    /// The peer has committed other entries in the same epoch.
    OtherHistory {
        /// The peer.
        member: MemberId,
    },
    /// A member, this one or a peer, lacks the key that proves an emergency.
    CannotVerify {
        /// The member without the key.
        member: MemberId,
        /// The epoch that the emergency began.
        epoch: Epoch,
    },
    /// The peer goes on committing in an epoch that an emergency ended, although it was told.
    StillCommits {
        /// The peer.
        member: MemberId,
    },
    /// The peer's side went on without this epoch, and removed a member that was sealed for it.
    Disowned {
        /// The peer.
        member: MemberId,
    },
}

impl Alarm {
    /// A stable `snake_case` name, for metrics and machine-readable output.
    pub fn code(&self) -> &'static str {
        match self {
            Self::OtherFounders { .. } => "other_founders",
            Self::OtherHistory { .. } => "other_history",
            Self::CannotVerify { .. } => "cannot_verify",
            Self::StillCommits { .. } => "still_commits",
            Self::Disowned { .. } => "disowned",
        }
    }

    /// The member that it names.
    pub fn member(&self) -> MemberId {
        match *self {
            Self::OtherFounders { member }
            | Self::OtherHistory { member }
            | Self::CannotVerify { member, .. }
            | Self::StillCommits { member }
            | Self::Disowned { member } => member,
        }
    }
}

impl fmt::Display for Alarm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::OtherFounders { member } => write!(
                f,
                "member {member} lists other founders than this member; correct the list that is wrong, \
                 and if that side has taken writes, replace its members with new ones"
            ),
            Self::OtherHistory { member } => write!(
                f,
                "member {member} has committed another history than this member, as happens when disks are \
                 emptied or restored; stop the side that you give up, and replace its members with new ones"
            ),
            Self::CannotVerify { member, epoch } => write!(
                f,
                "member {member} cannot verify the emergency that began epoch {epoch}; turn emergencies \
                 on there with the key that signed it, and restart it"
            ),
            Self::StillCommits { member } => write!(
                f,
                "member {member} was given up and still commits writes, which will be lost; stop it, and \
                 check that it has the operator's key and can be reached from here"
            ),
            Self::Disowned { member } => write!(
                f,
                "member {member} and its side went on without this epoch, so two histories are taking \
                 writes; pick the side to keep, and resolve the conflict with a plan there"
            ),
        }
    }
}

#[derive(Debug)]
struct Sighting {
    alarm: Alarm,
    first: Tick,
    last: Tick,
    raised: bool,
}

/// The alarms of one member, and the peers that it no longer listens to.
#[derive(Debug, Default)]
pub(crate) struct Alarms {
    sightings: Vec<Sighting>,
    /// Peers that sent one message which contradicts this member's log. Their other messages show
    /// nothing wrong, and must not be believed either.
    shunned: Vec<(MemberId, DiskId, Epoch)>,
}

impl Alarms {
    /// Notes a sign of `alarm`. True if that raises it, which takes signs over `grace` ticks.
    pub fn sight(&mut self, alarm: Alarm, now: Tick, grace: u64) -> bool {
        let known = self.sightings.iter().position(|sighting| sighting.alarm == alarm);
        if known.is_none() && self.sightings.len() < 2 * MAX_MEMBERS {
            self.sightings.push(Sighting { alarm, first: now, last: now, raised: false });
        }
        let Some(sighting) = self.sightings.iter_mut().find(|sighting| sighting.alarm == alarm)
        else {
            return false;
        };
        sighting.last = now;
        let rises = !sighting.raised && now - sighting.first >= grace;
        sighting.raised |= rises;
        rises
    }

    pub fn raised(&self) -> impl Iterator<Item = Alarm> {
        self.sightings.iter().filter(|sighting| sighting.raised).map(|sighting| sighting.alarm)
    }

    pub fn shun(&mut self, peer: (MemberId, DiskId, Epoch)) {
        self.shunned.retain(|(id, ..)| *id != peer.0);
        self.shunned.push(peer);
    }

    #[inline]
    pub fn shuns(&self, peer: (MemberId, DiskId, Epoch)) -> bool {
        self.shunned.contains(&peer)
    }

    /// Forgets the alarms that have had no sign since `cutoff`.
    pub fn expire(&mut self, cutoff: Tick) {
        self.sightings.retain(|sighting| sighting.last >= cutoff);
        let sightings = &self.sightings;
        self.shunned.retain(|&(member, ..)| {
            sightings.iter().any(|sighting| sighting.alarm == Alarm::OtherHistory { member })
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_alarm_rises_once_after_its_grace_and_again_after_it_has_lapsed() {
        let (mut alarms, alarm) = (Alarms::default(), Alarm::StillCommits { member: MemberId(2) });
        let rises = [1, 5, 6, 7].map(|now| alarms.sight(alarm, now, 5));
        assert_eq!(rises, [false, false, true, false]);
        alarms.expire(8);
        assert_eq!(alarms.raised().count(), 0);
        assert!(alarms.sight(alarm, 9, 0));
    }
}
