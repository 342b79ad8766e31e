//! Crashes, partitions, stalls and lost disks. Each schedules its own end.

use super::marks::Mark;
use super::world::{Later, World};
use crate::Stage;

impl World {
    /// How long a fault lasts: less than an election time-out, or several.
    pub fn spell(&mut self) -> u64 {
        let most = self.dice.of([3, 15, 40, 80]);
        self.dice.within(1..=most)
    }

    /// Cuts the power. The disk may have stored some writes that it never reported.
    pub fn crash(&mut self, id: u64, down_for: u64) {
        if self.cluster.is_up(id) {
            let queued = self.cluster.queued_writes(id) as u64;
            self.marks.hit_if(queued > 0, Mark::CrashMidWrite);
            if self.cluster.is_whole() {
                self.end_process(id);
            } else if self.tear_in_crash(id) || self.dice.chance(70) {
                self.cluster.crash(id);
            } else {
                self.cluster.crash_after(id, self.dice.within(0..=queued) as usize);
            }
            self.after(down_for, Later::Start(id));
        }
    }

    pub fn crash_briefly(&mut self, ids: &[u64]) -> Option<()> {
        let spell = self.spell();
        for &id in ids {
            let stagger = self.dice.within(0..=5);
            self.crash(id, spell + stagger);
        }
        Some(())
    }

    pub fn crash_member(&mut self) -> Option<()> {
        let id = self.any_running()?;
        self.crash_briefly(&[id])
    }

    pub fn crash_leader(&mut self) -> Option<()> {
        self.crash_briefly(&[self.cluster.leader()?])
    }

    pub fn crash_everyone(&mut self) -> Option<()> {
        self.crash_briefly(&self.cluster.running())
    }

    pub fn bounce_zone(&mut self) -> Option<()> {
        let id = self.any_running()?;
        self.crash_briefly(&self.zone_and_rest(id).0)
    }

    /// The members in the zone of `id`, and all others.
    pub fn zone_and_rest(&self, id: u64) -> (Vec<u64>, Vec<u64>) {
        let zone = self.cluster.zone_of(id);
        self.cluster.ids().iter().partition(|&&other| self.cluster.zone_of(other) == zone)
    }

    pub fn partition(&mut self, left: Vec<u64>, right: Vec<u64>, ticks: u64) {
        self.cluster.partition(&left, &right);
        self.after(ticks, Later::Mend(left, right));
    }

    pub fn split_network(&mut self) -> Option<()> {
        let id = self.any_running()?;
        let by_zone = self.dice.chance(40);
        let (left, right) =
            if by_zone { self.zone_and_rest(id) } else { self.dice.split(self.cluster.ids()) };
        let spell = self.spell();
        self.partition(left, right, spell);
        Some(())
    }

    pub fn isolate(&mut self, id: u64) -> Option<()> {
        let spell = self.spell();
        self.cut_off(&[id], spell);
        Some(())
    }

    /// Parts `ids` from all the others.
    pub fn cut_off(&mut self, ids: &[u64], ticks: u64) {
        self.partition(ids.to_vec(), self.all_but(ids), ticks);
    }

    pub fn all_but(&self, ids: &[u64]) -> Vec<u64> {
        self.cluster.ids().into_iter().filter(|id| !ids.contains(id)).collect()
    }

    pub fn isolate_leader(&mut self) -> Option<()> {
        self.isolate(self.cluster.leader()?)
    }

    pub fn cut_one_way(&mut self) -> Option<()> {
        let (senders, mut deaf) = self.dice.split(self.cluster.ids());
        deaf.truncate(self.dice.of([1, usize::MAX]));
        for &from in &senders {
            deaf.iter().for_each(|&to| self.cluster.cut(from, to));
        }
        let spell = self.spell();
        self.after(spell, Later::Mend(senders, deaf));
        Some(())
    }

    pub fn stall(&mut self, id: u64) -> Option<()> {
        let (stage, spell) = (self.dice.of(Stage::ALL), self.spell());
        self.cluster.pause(id, stage);
        self.after(spell, Later::Resume(id, stage));
        Some(())
    }

    pub fn stall_stage(&mut self) -> Option<()> {
        let id = self.any_contact()?;
        self.stall(id)
    }

    /// A leader whose clock stands still never notices that it has lost its quorum.
    pub fn stop_clock(&mut self) -> Option<()> {
        let id = self.any_contact()?;
        let ticks = self.dice.within(0..=80);
        self.stop_clock_of(id, ticks);
        Some(())
    }

    pub fn stop_clock_of(&mut self, id: u64, ticks: u64) {
        self.cluster.note(format_args!("m{id}'s clock stops for a while"));
        self.stopped_clocks.push(id);
        self.after(ticks, Later::StartClock(id));
    }

    pub fn compact_log(&mut self) -> Option<()> {
        let id = self.any_contact()?;
        let keep = self.dice.of([0, 0, 3, u64::MAX]);
        self.cluster.save_snapshot(id, self.cluster.applied(id).saturating_sub(keep));
        Some(())
    }
}
