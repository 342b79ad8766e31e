//! The signs of another history that a member has seen lately.

use crate::types::limits::MAX_MEMBERS;
use crate::types::{Alarm, DiskId, Epoch, MemberId, Tick};

#[derive(Debug)]
struct Sighting {
    alarm: Alarm,
    first: Tick,
    last: Tick,
    raised: bool,
}

/// The alarms of one member, and the peers that it no longer listens to.
#[derive(Debug, Default)]
pub(super) struct Sightings {
    sightings: Vec<Sighting>,
    /// Peers that sent one message which contradicts this member's log. Their other messages show
    /// nothing wrong, and must not be believed either.
    shunned: Vec<(MemberId, DiskId, Epoch)>,
}

impl Sightings {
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

    pub fn shuns_nobody(&self) -> bool {
        self.shunned.is_empty()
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
        let (mut alarms, alarm) =
            (Sightings::default(), Alarm::StillCommits { member: MemberId(2) });
        let rises = [1, 5, 6, 7].map(|now| alarms.sight(alarm, now, 5));
        assert_eq!(rises, [false, false, true, false]);
        alarms.expire(8);
        assert_eq!(alarms.raised().count(), 0);
        assert!(alarms.sight(alarm, 9, 0));
    }
}
