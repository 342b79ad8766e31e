//! Manoeuvres in which an emergency gets entangled with something else: another emergency, a change
//! of members, or a long absence.

use raft_ext::{Change, MemberId, Role};

use super::ambushes::Cue;
use super::emergencies::keeping;
use super::manoeuvres::SPAN;
use super::world::{Later, World};
use crate::{Fate, Stage};

impl World {
    /// One member of a zone that is cut off hears of the emergency in the other, and is then asked
    /// about by a neighbour who has not heard. Its links are poor.
    pub fn plan_beside_a_go_between(&mut self) -> Option<()> {
        let id = self.any_running()?;
        let (zone, rest) = self.zone_and_rest(id);
        let neighbours: Vec<_> = zone.iter().copied().filter(|&other| other != id).collect();
        let (coordinator, far) = (self.dice.pick(&neighbours)?, self.dice.pick(&rest)?);
        self.partition(neighbours.clone(), rest.clone(), SPAN);
        self.cut_off(&[id], SPAN);
        self.call_operator(&rest, self.loss_of(id))?;
        let others = rest.clone();
        self.lie_in_wait(Cue::Installed, SPAN, move |world, _| {
            world.cluster.mend(&[id], &others);
            Some(())
        });
        self.lie_in_wait(Cue::Fenced, SPAN, move |world, fenced| {
            (fenced == id).then(|| world.cut_off(&[id], SPAN))?;
            let scope = world.loss_of(far);
            world.then(1..=15, move |world| {
                world.plan(coordinator, scope);
                world.cluster.reconnect(id, coordinator);
                world.lose_records(coordinator, 40);
                world.then(2..=10, move |world| world.cut_off(&[id], 40));
            });
            Some(())
        });
        Some(())
    }

    /// A zone holds an emergency of its own, and goes down before all its members have heard how
    /// that ended. The rest give it up, and it comes back before its links do.
    pub fn lose_a_zone_in_mid_emergency(&mut self) -> Option<()> {
        let id = self.cluster.leader()?;
        let (zone, _) = self.zone_and_rest(id);
        let absent = &self.dice.shuffled(zone.clone())[..zone.len() / 2];
        absent.iter().for_each(|&id| self.crash(id, 2 * SPAN));
        let (kept, deaf) = (self.all_but(absent), self.dice.pick(&zone)?);
        let coordinators: Vec<_> = zone.iter().copied().filter(|id| !absent.contains(id)).collect();
        self.call_operator(&coordinators, keeping(&kept))?;
        self.lose_records(deaf, 50);
        self.lie_in_wait(Cue::Installed, SPAN, move |world, _| {
            world.then(0..=2, move |world| world.lose_zone_and_return_unseen(id));
            Some(())
        });
        Some(())
    }

    /// A zone is lost just after it has added a member elsewhere, while appends are still on their
    /// way to some of its own.
    pub fn lose_a_zone_that_has_just_grown(&mut self) -> Option<()> {
        let leader = self.cluster.leader()?;
        let slow = self.dice.pick(&self.zone_and_rest(leader).0).filter(|&id| id != leader)?;
        let version = self.plausible_binary(leader);
        self.add_member_in(leader, "c", version)?;
        let delay = self.dice.within(60..=100);
        self.slow_link = Some((slow, self.cluster.now() + 5, self.cluster.now() + delay));
        self.then(5..=12, move |world| world.lose_zone_and_return_unseen(leader));
        Some(())
    }

    /// A member of the other zone is down, or is removed while it is cut off, when a zone is lost. It
    /// knows nothing of the emergency, and is the first that the lost zone meets on its return.
    pub fn lose_a_zone_during_maintenance(&mut self) -> Option<()> {
        let leader = self.cluster.leader()?;
        let (zone, mut kept) = self.zone_and_rest(leader);
        let absent = self.dice.pick(&kept).filter(|_| kept.len() > 1)?;
        kept.retain(|&id| id != absent);
        let outage = self.dice.within(50..=70);
        self.partition(vec![absent], kept.clone(), outage + SPAN);
        if self.dice.chance(50) {
            self.crash(absent, outage);
        } else {
            self.partition(vec![absent], zone.clone(), outage);
            self.request(leader, Change::Remove(MemberId(absent)));
        }
        self.then(2..=10, move |world| {
            zone.iter().for_each(|&id| world.crash(id, outage));
            world.partition(zone, kept.clone(), outage + SPAN);
            world.call_operator(&kept, keeping(&kept));
        });
        Some(())
    }

    /// A few members go on alone. Just as the others are being taken back, they are lost in turn.
    pub fn lose_the_survivors_in_turn(&mut self) -> Option<()> {
        let survivor = self.any_running()?;
        let away = self.dice.within(45..=60);
        self.cut_off(&[survivor], away);
        self.call_operator(&[survivor], keeping(&[survivor]))?;
        self.lie_in_wait(Cue::Rejoined, SPAN, move |world, back| {
            (world.cluster.zone_of(back) != world.cluster.zone_of(survivor)).then(|| {
                world.then(0..=3, move |world| world.lose_zone_and_return_unseen(survivor));
            })
        });
        Some(())
    }

    fn lose_zone_and_return_unseen(&mut self, id: u64) {
        let ((lost, rest), outage) = (self.zone_and_rest(id), self.dice.within(40..=60));
        lost.iter().for_each(|&id| self.crash(id, outage));
        self.partition(lost, rest.clone(), outage + SPAN);
        self.call_operator(&rest, self.loss_of(id));
    }

    /// A zone is cut off, takes a last write, and loses power. On its return the power fails again
    /// for a member that is starting over.
    pub fn lose_power_just_after_the_link(&mut self) -> Option<()> {
        let leader = self.cluster.leader()?;
        let (lost, rest) = self.zone_and_rest(leader);
        self.cluster.partition(&lost, &rest);
        self.write_at(leader);
        self.then(1..=3, move |world| world.lose_zone_and_return_unseen(leader));
        self.lie_in_wait(Cue::StartingOver, 3 * SPAN, |world, id| {
            world.cluster.crash_after(id, usize::MAX);
            world.within(10, Later::Start(id));
            Some(())
        });
        Some(())
    }

    /// A zone that is cut off and given up goes on changing its members. They return one by one, to
    /// an operator who hands out their ids again and removes those who are back.
    pub fn let_the_lost_zone_move_on(&mut self) -> Option<()> {
        let leader = self.cluster.leader()?;
        let (zone, rest) = (self.cluster.zone_of(leader).to_owned(), self.zone_and_rest(leader).1);
        let version = self.plausible_binary(leader);
        let added = self.add_member_in(leader, &zone, version);
        let lost = self.zone_and_rest(leader).0;
        for &id in &lost {
            let away = self.dice.within(60..=SPAN);
            self.partition(vec![id], rest.clone(), away);
        }
        self.call_operator(&rest, self.loss_of(leader))?;
        self.then(10..=20, move |world| {
            if let Some(added) = added.filter(|_| world.cluster.is_up(leader)) {
                world.request(leader, Change::Promote(vec![MemberId(added)]));
            }
        });
        // The last writes reach only some of the zone.
        self.then(35..=50, move |world| {
            let (left, right) = world.dice.split(lost);
            world.partition(left, right, SPAN / 2);
        });
        self.lie_in_wait(Cue::Installed, SPAN, |world, survivor| {
            world.then(3..=10, move |world| {
                if world.cluster.is_up(survivor) && world.dice.chance(60) {
                    world.reuse_an_id_at(survivor);
                }
            });
            Some(())
        });
        self.lie_in_wait(Cue::Rejoined, 2 * SPAN, |world, back| {
            let is_learner = world.with_role(back, Role::Learner).contains(&MemberId(back));
            (is_learner && world.dice.chance(60))
                .then(|| world.request(back, Change::Remove(MemberId(back))))?
        });
        Some(())
    }

    /// A member sleeps through many terms, and wakes as a survivor beside others that are each a
    /// different way behind the leader.
    pub fn keep_a_member_far_behind(&mut self) -> Option<()> {
        let leader = self.cluster.leader()?;
        let (zone, rest) = self.zone_and_rest(leader);
        let (sleeper, terms) = (self.dice.pick(&rest)?, self.dice.within(1..=6));
        self.crash(sleeper, 6 * terms + 8);
        for turn in 0..terms {
            let heir = zone[turn as usize % zone.len()];
            self.then(6 * turn..=6 * turn, move |world| _ = world.hand_lead_to(heir));
        }
        let laggard = self.dice.pick(&rest)?;
        self.then(6 * terms - 6..=6 * terms, move |world| {
            if world.cluster.is_up(laggard) {
                world.cluster.pause(laggard, Stage::Ready);
                world.after(10, Later::Resume(laggard, Stage::Ready));
            }
        });
        self.then(6 * terms + 2..=6 * terms + 7, move |world| _ = world.give_up_zone_of(leader));
        Some(())
    }

    /// Loses the records of emergencies that go to one member.
    fn lose_records(&mut self, to: u64, ticks: u64) {
        self.cluster.note(format_args!("for a while, no record reaches m{to}"));
        let filter = self.cluster.intercept(move |envelope| {
            let is_lost = envelope.kind() == "Record" && envelope.to().0 == to;
            if is_lost { Fate::Drop } else { Fate::Deliver }
        });
        self.then(ticks..=ticks, move |world| world.cluster.remove_filter(filter));
    }
}
