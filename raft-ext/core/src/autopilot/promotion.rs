//! When a member that has returned gets its vote back.
//!
//! A zone that votes can stop writes again by failing again. So it must first be stable for a while,
//! and for longer each time that it has flapped.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Sighting;
use crate::types::MemberId;

/// How often the wait can double.
const MAX_DOUBLINGS: u32 = 6;
/// An emergency is a flap if it comes within this many waits of the last promotion.
const FLAP_WAITS: u32 = 6;

#[derive(Debug, Default)]
pub(super) struct Promotion {
    /// Since when each returned member has been caught up, without a break.
    stable_since: BTreeMap<MemberId, Duration>,
    epoch_number: u64,
    /// When a returned member was last seen waiting. Another autopilot may have promoted it.
    last_waiting: Option<Duration>,
    doublings: u32,
}

impl Promotion {
    /// Whom to ask, and whom to promote. Call it for every round of sightings.
    pub fn due(
        &mut self,
        now: Duration,
        least: Duration,
        leader: Option<&Sighting>,
    ) -> Option<(MemberId, Vec<MemberId>)> {
        let returned = leader.map_or(&[][..], |leader| &leader.returned);
        self.stable_since.retain(|id, _| returned.contains(id));
        let leader = leader?;
        if leader.epoch_number > self.epoch_number {
            self.epoch_number = leader.epoch_number;
            let soon = self.wait(least).saturating_mul(FLAP_WAITS);
            let is_flap = self.last_waiting.is_some_and(|then| now.saturating_sub(then) <= soon);
            self.doublings = if is_flap { MAX_DOUBLINGS.min(self.doublings + 1) } else { 0 };
        }
        for id in returned {
            self.stable_since.entry(*id).or_insert(now);
            self.last_waiting = Some(now);
        }
        // One that is refused waits all over again.
        let wait = self.wait(least);
        let is_due = |id: &MemberId| now.saturating_sub(self.stable_since[id]) >= wait;
        let due: Vec<_> = returned.iter().copied().filter(is_due).collect();
        self.stable_since.retain(|id, _| !due.contains(id));
        (!due.is_empty()).then_some((leader.id, due))
    }

    fn wait(&self, least: Duration) -> Duration {
        least.saturating_mul(1 << self.doublings)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The second at which member 2, which is back from `start` on, is promoted in this epoch.
    fn promoted_at(promotion: &mut Promotion, epoch_number: u64, start: u64) -> u64 {
        let leader =
            Sighting { epoch_number, returned: vec![MemberId(2)], ..Sighting::new(MemberId(1)) };
        let seconds = Duration::from_secs;
        (start..)
            .find(|now| promotion.due(seconds(*now), seconds(10), Some(&leader)).is_some())
            .unwrap()
    }

    #[test]
    fn the_wait_doubles_while_a_zone_flaps_and_is_short_again_after_a_calm() {
        let mut promotion = Promotion::default();
        assert_eq!(promoted_at(&mut promotion, 1, 0), 10);
        assert_eq!(promoted_at(&mut promotion, 2, 20), 40);
        assert_eq!(promoted_at(&mut promotion, 3, 50), 90);
        assert_eq!(promoted_at(&mut promotion, 4, 1000), 1010);
    }

    #[test]
    fn a_break_starts_the_wait_again() {
        let (mut promotion, seconds) = (Promotion::default(), Duration::from_secs);
        let leader = Sighting { returned: vec![MemberId(2)], ..Sighting::new(MemberId(1)) };
        assert_eq!(promotion.due(seconds(0), seconds(10), Some(&leader)), None);
        assert_eq!(promotion.due(seconds(5), seconds(10), None), None);
        assert_eq!(promoted_at(&mut promotion, 0, 6), 16);
    }
}
