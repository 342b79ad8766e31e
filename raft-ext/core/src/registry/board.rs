//! The board: members' cards, the pause and the drains. Tools read them, and Raft never does.
//!
//! An earlier release neither applies them nor keeps them in its snapshots, so nothing else in the
//! registry may depend on them. A member that starts from such a snapshot lacks its own card too,
//! and the entry that publishes a card restates the whole board.

use std::time::Duration;

use bytes::Bytes;

use crate::emergency::report::distinct;
use crate::registry::{Registry, Role};
use crate::types::limits::{MAX_CARD_BYTES, MAX_MEMBERS};
use crate::types::{Address, MemberId, Refusal, Zone};

/// What a member tells the tools, and the other members, about itself.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Card {
    /// Where clients and operators reach it.
    pub client_address: Option<Address>,
    /// The store's own, of at most [`MAX_CARD_BYTES`].
    pub data: Bytes,
}

impl Card {
    pub(crate) fn fits(&self) -> bool {
        self.data.len() <= MAX_CARD_BYTES
    }
}

/// A zone that has given up its votes for planned work.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Drain {
    /// The zone.
    pub zone: Zone,
    /// The voters that it had, but for those removed since.
    pub voters: Vec<MemberId>,
    /// The leader's [wall clock](crate::Node::set_wall_clock) when it began, in milliseconds.
    pub since_ms: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct MemberCard {
    pub member: MemberId,
    pub card: Card,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Board {
    /// In order of id.
    pub cards: Vec<MemberCard>,
    /// 0 without a pause.
    pub paused_until_ms: u64,
    /// In order of zone.
    pub drains: Vec<Drain>,
}

/// What a member that has a card, or had one, publishes with its binary.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Posting {
    pub card: Option<Card>,
    /// How far the member's registry had got when it asked.
    pub asked_at: u64,
    /// The leader's, which it fills in.
    pub board: Board,
}

impl Board {
    pub fn is_well_formed(&self) -> bool {
        self.cards.len().max(self.drains.len()) <= MAX_MEMBERS
            && self.cards.is_sorted_by(|a, b| a.member < b.member)
            && self.drains.is_sorted_by(|a, b| a.zone < b.zone)
    }

    pub(super) fn set_card(&mut self, member: MemberId, card: Option<Card>) {
        self.cards.retain(|old| old.member != member);
        let position = self.cards.partition_point(|other| other.member < member);
        self.cards.splice(position..position, card.map(|card| MemberCard { member, card }));
    }

    /// What any member has is current, but the leader too may lack some of it. A card that it lacks
    /// is dropped, so that its member publishes it again. Nobody would repeat a pause or a drain.
    fn restate(&mut self, leaders: &Self) {
        self.cards.clone_from(&leaders.cards);
        self.paused_until_ms = self.paused_until_ms.max(leaders.paused_until_ms);
        leaders.drains.iter().for_each(|drain| self.set_drain(drain.clone()));
    }

    fn set_drain(&mut self, drain: Drain) {
        self.end_drain(&drain.zone);
        let position = self.drains.partition_point(|other| other.zone < drain.zone);
        self.drains.insert(position, drain);
    }

    pub(super) fn end_drain(&mut self, zone: &Zone) {
        self.drains.retain(|drain| drain.zone != *zone);
    }
}

impl Registry {
    /// The [card](crate::Config::card) that a member has published.
    ///
    /// It is published with the member's [binary](crate::Member::binary), and goes when a build that
    /// knows of no cards publishes another. If such a build can have the same version as yours,
    /// give yours an [ability](crate::Binary::with_ability).
    #[inline]
    pub fn card(&self, id: MemberId) -> Option<&Card> {
        self.board.cards.iter().find(|posted| posted.member == id).map(|posted| &posted.card)
    }

    /// The zones that are [drained](crate::Change::Drain), or on the way there or back.
    pub fn drains(&self) -> &[Drain] {
        &self.board.drains
    }

    /// The drain of `zone`, if it has one.
    pub fn drain(&self, zone: &Zone) -> Option<&Drain> {
        self.drains().iter().find(|drain| drain.zone == *zone)
    }

    /// What is left of the pause, `now` seconds after 1970.
    pub(crate) fn paused_for(&self, now: u64) -> Option<Duration> {
        let left = self.board.paused_until_ms.saturating_sub(now.saturating_mul(1000));
        (left > 0).then(|| Duration::from_millis(left))
    }

    pub(super) fn post(&mut self, member: MemberId, posting: Option<&Posting>) {
        if let Some(posting) = posting {
            self.board.restate(&posting.board);
        }
        self.board.set_card(member, posting.and_then(|posting| posting.card.clone()));
        self.tidy_board();
    }

    /// Notes the zone's voters. A drain that is under way keeps those that it has demoted.
    pub(super) fn begin_drain(&mut self, zone: &Zone, now: u64) -> Result<(), Refusal> {
        self.check_zone_is_known(zone)?;
        let (inside, outside): (Vec<_>, Vec<_>) =
            self.voters().into_iter().partition(|voter| voter.zone == *zone);
        if outside.iter().all(|voter| self.drain(&voter.zone).is_some()) {
            return Err(Refusal::LastVoter);
        }
        let since_ms = now.saturating_mul(1000);
        let new = Drain { zone: zone.clone(), voters: Vec::new(), since_ms };
        let mut drain = self.drain(zone).cloned().unwrap_or(new);
        drain.voters.extend(inside.iter().map(|voter| voter.id));
        drain.voters.sort_unstable();
        drain.voters.dedup();
        self.board.set_drain(drain);
        Ok(())
    }

    fn check_zone_is_known(&self, zone: &Zone) -> Result<(), Refusal> {
        let known = distinct(self.members.iter().map(|member| member.info.zone.clone()));
        if known.contains(zone) {
            return Ok(());
        }
        Err(Refusal::UnknownZone { zone: zone.clone(), known })
    }

    /// A zone in which these members have just got votes is drained no longer, unless its drain
    /// still has a vote to give back.
    pub(super) fn end_drains_of(&mut self, new_voters: &[MemberId]) {
        let members = &self.members;
        self.board.drains.retain(|drain| {
            let mut own = members.iter().filter(|member| member.info.zone == drain.zone);
            !own.clone().any(|member| new_voters.contains(&member.info.id))
                || own.any(|member| {
                    drain.voters.contains(&member.info.id)
                        && member.role != Role::Voter
                        && !member.leaving
                })
        });
    }

    /// The registry with every vote back that a drain has taken.
    pub(super) fn as_resumed(&self) -> Self {
        let mut resumed = self.clone();
        resumed.leave_joint();
        for member in resumed.members.iter_mut().filter(|member| member.role == Role::Learner) {
            if self.drains().iter().any(|drain| drain.voters.contains(&member.info.id)) {
                member.role = Role::Voter;
            }
        }
        resumed.layout.incoming = resumed.voters();
        resumed
    }

    /// Forgets members that were removed, and zones that have none left.
    pub(super) fn tidy_board(&mut self) {
        let infos = || self.members.iter().map(|member| &member.info);
        let is_member = |id: &MemberId| infos().any(|info| info.id == *id);
        self.board.cards.retain(|posted| is_member(&posted.member));
        self.board.drains.retain(|drain| infos().any(|info| info.zone == drain.zone));
        self.board.drains.iter_mut().for_each(|drain| drain.voters.retain(is_member));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::registry::{Change, Control, Founder, Op, Origin};
    use crate::types::{CommitRule, DiskId, MemberInfo, RequestId};
    use crate::wire;

    fn zone(name: &str) -> Zone {
        name.parse().unwrap()
    }

    /// The registry after `op` has been through the wire, and has settled.
    fn after(registry: &Registry, op: Op) -> Result<Registry, Refusal> {
        let control = wire::decode(wire::encode(&Control { at: 7, op })).unwrap();
        let mut next = registry.after(1, &control)?;
        next.leave_joint();
        next.unsettled.clear();
        assert_eq!(wire::decode(wire::encode(&next)).as_ref(), Ok(&next));
        Ok(next)
    }

    fn changed(registry: &Registry, change: Change) -> Result<Registry, Refusal> {
        let origin = Origin { member: MemberId(1), request: RequestId(1) };
        after(registry, Op::Requested { origin, change })
    }

    fn posted(registry: &Registry, id: u64, leaders: Option<&Registry>) -> Registry {
        let card = Some(Card { data: vec![id as u8].into(), ..Card::default() });
        let posting = leaders.map(|l| Posting { card, asked_at: 0, board: l.board.clone() }.into());
        let (member, binary) = (MemberId(id), "1.0.0".parse().unwrap());
        after(registry, Op::Publish { member, binary, disk: DiskId(id), posting }).unwrap()
    }

    /// Voters 1 and 2 in zone a, and 3 in zone b, each with a card.
    fn founded() -> Registry {
        let founder = |(id, name): (u64, &str)| Founder {
            info: MemberInfo::new(MemberId(id), zone(name), format!("m{id}:1").parse().unwrap()),
            role: Role::Voter,
        };
        let founders = [(1, "a"), (2, "a"), (3, "b")].map(founder);
        let seed = Registry { founded: true, ..Registry::seed(&founders, CommitRule::CrossZone) };
        (1..=3).fold(seed, |registry, id| posted(&registry, id, Some(&registry)))
    }

    fn with_planned_work() -> Registry {
        let changes = [
            Change::Pause { until_ms: 9500 },
            Change::Drain(zone("a")),
            Change::Demote(MemberId(1)),
            Change::Drain(zone("a")),
            Change::Demote(MemberId(2)),
        ];
        changes.into_iter().fold(founded(), |registry, change| changed(&registry, change).unwrap())
    }

    #[test]
    fn a_drain_ends_with_the_last_vote_that_it_took() {
        let drained = with_planned_work();
        let voters = vec![MemberId(1), MemberId(2)];
        assert_eq!(drained.drains(), [Drain { zone: zone("a"), voters, since_ms: 7000 }]);
        let half = changed(&drained, Change::Promote(vec![MemberId(1)])).unwrap();
        assert_eq!(half.drains(), drained.drains());
        assert_eq!(changed(&half, Change::Drain(zone("b"))), Err(Refusal::LastVoter));
        assert_eq!(changed(&half, Change::Promote(vec![MemberId(2)])).unwrap().drains(), []);

        let removed = changed(&half, Change::Remove(MemberId(2))).unwrap();
        assert_eq!(removed.drains()[0].voters, [MemberId(1)]);
        assert_eq!(removed.card(MemberId(2)), None);
    }

    #[test]
    fn a_pause_runs_out_by_the_clock() {
        let left = [9, 10].map(|now| with_planned_work().paused_for(now));
        assert_eq!(left, [Some(Duration::from_millis(500)), None]);
    }

    #[test]
    fn a_card_restates_the_board_and_a_leader_that_lacks_it_ends_no_pause_or_drain() {
        let whole = with_planned_work();
        let lacking = Registry { board: Board::default(), ..whole.clone() };
        assert_eq!(posted(&lacking, 2, Some(&whole)), whole);

        let board = posted(&whole, 2, Some(&lacking)).board;
        assert_eq!(board, Board { cards: board.cards.clone(), ..whole.board.clone() });
        assert_eq!(board.cards, whole.board.cards[1..2]);
    }

    #[test]
    fn a_build_that_knows_of_no_cards_leaves_none_behind() {
        let registry = posted(&founded(), 2, None);
        assert_eq!([1, 2].map(|id| registry.card(MemberId(id)).is_some()), [true, false]);
    }
}
