//! Who is alive, and how quick their disks are, as far as one member can tell.

use super::clock::{Clock, Wait};
use super::contacts::{Contact, Contacts};
use crate::message::Pace;
use crate::registry::Registry;
use crate::types::{CommitRule, MemberId, ReleaseLine, Rule, Tick};

/// Election time-outs beyond which one long write earns the next no more time.
const SLOWEST: u64 = 20;

/// A view for asking. It keeps nothing.
#[derive(Clone, Copy)]
pub(crate) struct Liveness<'a> {
    me: MemberId,
    own_pace: Pace,
    clock: &'a Clock,
    contacts: &'a Contacts,
    registry: &'a Registry,
}

/// Members.
impl<'a> Liveness<'a> {
    #[inline]
    pub fn new(
        me: MemberId,
        own_pace: Pace,
        clock: &'a Clock,
        contacts: &'a Contacts,
        registry: &'a Registry,
    ) -> Self {
        Self { me, own_pace, clock, contacts, registry }
    }

    fn is_fresh(self, id: MemberId, sign: fn(&Contact) -> Tick) -> bool {
        self.contacts.get(id).is_some_and(|peer| self.clock.is_within(sign(peer), Wait::Timeout))
    }

    /// Whether a peer's envelopes arrive.
    pub fn hears(self, id: MemberId) -> bool {
        self.is_fresh(id, |peer| peer.heard)
    }

    /// Whether a member answers this leader.
    pub fn answers(self, id: MemberId) -> bool {
        id == self.me || self.is_fresh(id, |peer| peer.answered)
    }

    /// Whether a member answers this one's hellos.
    pub fn greets(self, id: MemberId) -> bool {
        id == self.me || self.is_fresh(id, |peer| peer.greeted)
    }

    /// Whether a member could acknowledge this leader's next entry.
    pub fn can_acknowledge(self, id: MemberId) -> bool {
        self.answers(id) && !self.has_stalled(id)
    }

    /// The members that have not just answered on `line`, where this one runs `own`. One of them
    /// may be restarting on the old line.
    pub fn silent_on(self, line: ReleaseLine, own: ReleaseLine) -> Vec<MemberId> {
        let is_live = |id| match self.contacts.get(id) {
            _ if id == self.me => own == line,
            peer => peer.is_some_and(|peer| {
                peer.line == line && self.clock.is_within(peer.answered, Wait::JustNow)
            }),
        };
        self.registry.admitted().map(|member| member.info.id).filter(|id| !is_live(*id)).collect()
    }
}

/// Disks.
impl Liveness<'_> {
    /// The pace of a member's disk, as it last said.
    #[inline]
    pub fn pace_of(self, id: MemberId) -> Pace {
        let of_peer = || self.contacts.get(id).map(|peer| peer.vitals.pace).unwrap_or_default();
        if id == self.me { self.own_pace } else { of_peer() }
    }

    #[inline]
    fn usual_ticks(self, pace: Pace) -> u64 {
        u64::from(pace.last).min(SLOWEST * self.clock.ticks(Wait::Timeout))
    }

    /// How long a member's next write is likely to take.
    pub fn sync_ticks_of(self, id: MemberId) -> u64 {
        let pace = self.pace_of(id);
        self.usual_ticks(pace).max(pace.waiting.into())
    }

    /// Slow is not stalled: a disk is allowed a few times what it took before.
    #[inline]
    pub fn has_stalled(self, id: MemberId) -> bool {
        let pace = self.pace_of(id);
        u64::from(pace.waiting) > self.clock.ticks(Wait::Stall(self.usual_ticks(pace)))
            && Rule::StalledDisks.holds()
    }

    /// Whether a member's writes are slow, and take three times as long as this one's. Its last
    /// write counts too, or the answer would change with every write that it ends.
    pub fn is_far_slower(self, id: MemberId) -> bool {
        let ticks = self.sync_ticks_of(id);
        ticks > self.clock.ticks(Wait::SlowWrite) && self.sync_ticks_of(self.me) <= ticks / 3
    }

    /// The ticks in which the quickest majority of the voters that are heard from could each sync.
    /// A slow disk that no majority needs makes nobody wait.
    pub fn quorum_sync_ticks(self) -> u64 {
        self.sync_ticks_under(CommitRule::Majority, |id| id == self.me || self.hears(id))
    }

    /// The same for the quickest of the voters present that satisfy `rule`.
    pub fn sync_ticks_under(self, rule: CommitRule, is_present: impl Fn(MemberId) -> bool) -> u64 {
        let layout = &self.registry.layout;
        let ticks = |id| (is_present(id) && !self.has_stalled(id)).then(|| self.sync_ticks_of(id));
        let suffices = |most: &u64| {
            layout.satisfies(rule, |voter| ticks(voter.id).is_some_and(|own| own <= *most))
        };
        layout.voters().filter_map(|voter| ticks(voter.id)).filter(suffices).min().unwrap_or(0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether a disk has stalled, and what its next write is expected to take.
    fn judge(waiting: u32, last: u32) -> (bool, u64) {
        let clock = Clock::new(&raft::Config { election_tick: 10, ..Default::default() });
        let (me, contacts, registry) = (MemberId(1), Contacts::default(), Registry::default());
        let liveness = Liveness::new(me, Pace { waiting, last }, &clock, &contacts, &registry);
        (liveness.has_stalled(me), liveness.sync_ticks_of(me))
    }

    #[test]
    fn a_disk_that_is_always_slow_is_not_stalled() {
        assert_eq!([judge(30, 0).0, judge(31, 0).0], [false, true]);
        assert_eq!([judge(200, 100).0, judge(301, 100).0], [false, true]);
    }

    #[test]
    fn one_long_hang_does_not_make_every_later_wait_long() {
        assert_eq!(judge(0, 36_000).1, 200);
    }
}
