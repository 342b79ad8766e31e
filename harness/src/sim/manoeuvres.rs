//! Moves of several steps, each of which aims at a state that single faults seldom add up to.
//!
//! A manoeuvre draws its members, changes and times like any other move, and goes on whatever else
//! is happening. It knows nothing of what a checker looks for.

use raft_ext::MemberId;

use super::ambushes::{Cue, Glance};
use super::emergencies::keeping;
use super::setup::{MANOEUVRES, Move};
use super::world::{Later, World};
use crate::Stage;

/// Ticks that a manoeuvre and the emergency at its end usually take.
pub(super) const SPAN: u64 = 120;

const LAYOUT_CHANGES: &[(u32, Move)] = &[
    (6, World::switch_rule),
    (1, World::promote),
    (1, World::demote),
    (1, World::remove),
    (1, World::replace),
];

impl World {
    /// Fills a storm of `length` ticks with one manoeuvre after another.
    pub fn schedule_manoeuvres(&mut self, length: u64) {
        for start in (0..length).step_by(SPAN as usize) {
            if let Some(manoeuvre) = self.dice.weighted(MANOEUVRES) {
                self.then(start + 25..=start + 40, move |world| _ = manoeuvre(world));
            }
        }
    }

    /// A leader that outlives its epoch: time stands still for it while its zone is given up.
    pub fn outlast_a_frozen_zone(&mut self) -> Option<()> {
        let leader = self.cluster.leader()?;
        let frozen = if self.dice.chance(50) { self.zone_and_rest(leader).0 } else { vec![leader] };
        frozen.into_iter().for_each(|id| self.stop_clock_of(id, SPAN));
        self.give_up_zone_of(leader)
    }

    /// Followers that apply a layout before their leader does, and then lose it.
    pub fn change_under_a_slow_leader(&mut self) -> Option<()> {
        let (leader, ticks) = (self.cluster.leader()?, self.dice.within(3..=12));
        self.change_layout()?;
        self.cluster.pause(leader, Stage::Disk);
        self.after(ticks, Later::Resume(leader, Stage::Disk));
        self.lie_in_wait(Cue::Reconfigured, ticks, Self::give_up_leader_of);
        Some(())
    }

    /// A follower that is slow, or away, through a new term and a change or two. It gets all of that
    /// at once, and is then cut off with a few others before it hears any more.
    pub fn change_behind_a_slow_follower(&mut self) -> Option<()> {
        let leader = self.cluster.leader()?;
        let mut others = self.cluster.running();
        others.retain(|&id| id != leader);
        let (slow, heir, lag) =
            (self.dice.pick(&others)?, self.dice.pick(&others)?, self.dice.within(15..=40));
        self.write_at(leader);
        if self.dice.chance(70) {
            self.cluster.pause(slow, Stage::Disk);
            self.after(lag, Later::Resume(slow, Stage::Disk));
        } else {
            self.cut_off(&[slow], lag - 3);
        }
        self.hand_lead_to(heir);
        for _ in 0..self.dice.of([1, 2, 3]) {
            self.then(7..=lag - 4, |world| _ = world.change_layout());
        }
        self.then(lag - 2..=lag + 1, move |world| {
            let (mut side, _) = world.dice.split(world.cluster.ids());
            side.extend((!side.contains(&slow)).then_some(slow));
            world.cut_off(&side, SPAN / 2);
        });
        Some(())
    }

    /// A member that learns of a layout only from a snapshot, and is then relied on.
    pub fn leave_a_member_behind(&mut self) -> Option<()> {
        let leader = self.cluster.leader()?;
        let (absent, away) = (self.dice.pick(&self.all_but(&[leader]))?, self.dice.within(12..=25));
        self.cut_off(&[absent], away);
        self.then(0..=3, |world| _ = world.change_layout());
        self.then(away - 3..=away - 1, |world| {
            world.cluster.running().into_iter().for_each(|id| _ = world.cluster.compact(id));
        });
        self.lie_in_wait(Cue::Restored, SPAN, |world, id| {
            world.lie_in_wait(Cue::Elected, 40, Self::give_up_zone_soon);
            world.hand_lead_to(id)
        });
        Some(())
    }

    /// Logs that disagree: two leaders in a row are cut off with entries that nobody else has, and
    /// the first comes back. Often a bystander misses all of it.
    pub fn depose_two_leaders(&mut self) -> Option<()> {
        let first = self.cluster.leader()?;
        let bystander = self.dice.pick(&self.all_but(&[first])).filter(|_| self.dice.chance(80));
        if let Some(id) = bystander {
            let away = self.dice.within(35..=70);
            self.cut_off(&[id], away);
        }
        self.cut_off(&[first], SPAN);
        self.crowd(first);
        self.lie_in_wait(Cue::Elected, 60, move |world, second| {
            let away: Vec<_> = bystander.into_iter().chain([first, second]).collect();
            world.cluster.mend(&[first], &world.all_but(&away));
            world.cut_off(&[second], SPAN);
            world.lie_in_wait(Cue::CatchingUp, SPAN, |world, id| {
                world.dice.chance(70).then(|| world.keep_stragglers(id))?
            });
            Some(())
        });
        Some(())
    }

    fn change_layout(&mut self) -> Option<()> {
        self.dice.weighted(LAYOUT_CHANGES)?(self)
    }

    /// A few writes at once.
    fn crowd(&mut self, id: u64) {
        for _ in 0..self.dice.within(1..=4) {
            self.write_at(id);
        }
    }

    /// The member's zone is cut off in the middle of some writes, for long enough to be given up.
    pub fn give_up_zone_of(&mut self, id: u64) -> Option<()> {
        let ((lost, rest), outage) = (self.zone_and_rest(id), self.dice.within(60..=SPAN));
        self.call_operator(&rest, self.loss_of(id))?;
        self.partition(lost, rest, outage);
        if self.cluster.is_up(id) {
            self.crowd(id);
        }
        Some(())
    }

    fn give_up_zone_soon(&mut self, id: u64) -> Option<()> {
        self.then(0..=6, move |world| _ = world.give_up_zone_of(id));
        Some(())
    }

    /// Gives up the leader's zone, if the member is in another.
    pub fn give_up_leader_of(&mut self, id: u64) -> Option<()> {
        let leader = self.cluster.leader()?;
        let is_remote = self.cluster.zone_of(leader) != self.cluster.zone_of(id);
        is_remote.then(|| self.give_up_zone_of(leader))?
    }

    /// The worst survivors: only those are left that have no entry of this member's term.
    pub fn keep_stragglers(&mut self, id: u64) -> Option<()> {
        let term = Glance::at(&self.cluster, id).term;
        let mut kept = self.cluster.running();
        kept.retain(|&other| Glance::at(&self.cluster, other).last_term < term);
        self.call_operator(&kept, keeping(&kept))?;
        let outage = self.dice.within(50..=SPAN);
        self.cluster.mend(&kept, &kept);
        self.cut_off(&kept, outage);
        if self.dice.chance(70) {
            self.all_but(&kept).into_iter().for_each(|lost| self.crash(lost, outage));
        }
        Some(())
    }

    pub fn hand_lead_to(&mut self, id: u64) -> Option<()> {
        self.then(1..=6, move |world| {
            if let Some(leader) = world.cluster.leader() {
                world.cluster.note(format_args!("operator asks m{leader} to hand over to m{id}"));
                world.cluster.core_mut(leader).transfer_leader(MemberId(id)).ok();
            }
        });
        Some(())
    }
}
