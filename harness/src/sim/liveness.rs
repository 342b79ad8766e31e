//! The liveness mode: part-way through a storm, the faults stop changing and never heal.

use super::marks::Mark;
use super::world::World;
use crate::{ELECTION_TICKS, Stage};

/// What narrow links may add to P11's bound. Nobody knows that a link is narrow until a leader has
/// tried it, so this allows for two more leaders that are no better.
const TRANSFER: u64 = 20 * ELECTION_TICKS;

impl World {
    /// Heals the storm's faults, puts permanent ones in their place, and asks for progress.
    pub fn keep_faults(&mut self) {
        self.end_faults();
        for id in self.cluster.ids() {
            if self.dice.chance(85) {
                self.start(id);
            }
        }
        // Often the faults meet a cluster that serves, and otherwise one that is in an election.
        let calm = self.dice.of([0, 1, 3 * ELECTION_TICKS, 3 * ELECTION_TICKS]);
        self.cluster.tick(calm);
        if self.dice.chance(15) {
            self.restart_twice();
        }
        if self.dice.chance(25) {
            let ticks = self.dice.of([3, 6, 12, 25]);
            self.cluster.ids().into_iter().for_each(|id| self.cluster.slow_disk(id, ticks));
            self.marks.hit(Mark::AllDisksSlow);
        }
        let healthy = self.dice.chance(70).then(|| self.draw_healthy()).flatten();
        match healthy {
            Some(healthy) => self.spare_only(&healthy),
            None => _ = self.fail_a_zone(),
        }
        self.read_events(0);
    }

    /// Its peers take that for a restart loop, and must come to trust it again.
    fn restart_twice(&mut self) -> Option<()> {
        let id = self.any_running()?;
        for _ in 0..2 {
            self.cluster.crash(id);
            self.start(id);
            self.cluster.tick(self.dice.within(1..=3));
        }
        self.marks.hit(Mark::RestartedTwice);
        Some(())
    }

    /// Members that can commit together, if a few tries find some. They seldom include the leader.
    fn draw_healthy(&mut self) -> Option<Vec<u64>> {
        let leader = self.cluster.leader();
        (0..8).find_map(|attempt| {
            let mut members = self.cluster.running();
            members
                .retain(|&id| self.dice.chance(if Some(id) == leader { 10 * attempt } else { 85 }));
            self.cluster.could_serve(&members).then_some(members)
        })
    }

    fn spare_only(&mut self, healthy: &[u64]) {
        self.cluster
            .note(format_args!("{healthy:?} stay healthy, and any other fault is for good"));
        self.marks.hit(Mark::HealthyQuorum);
        let mut transfer = 0;
        for id in self.all_but(healthy) {
            match self.dice.within(0..=5) {
                _ if !self.cluster.is_up(id) => {}
                0 => self.cluster.crash(id),
                1 | 2 => self.cluster.pause(id, Stage::Disk),
                3 => self.cluster.slow_disk(id, self.dice.of([8, 40, 200])),
                _ => {}
            }
            let (cuts, narrows) = (self.dice.of([0, 30, 60]), self.dice.chance(15));
            for other in self.all_but(&[id]) {
                for (from, to) in [(id, other), (other, id)] {
                    if self.dice.chance(cuts) {
                        self.cluster.cut(from, to);
                    } else if narrows {
                        self.cluster.narrow_link(from, to, self.dice.of([5, 30, 500]));
                        transfer = TRANSFER;
                    }
                }
            }
        }
        self.cluster.expect_progress(healthy, transfer);
    }

    /// One zone crashes, hangs or is cut off. If that stops the cluster, the runbook is followed.
    fn fail_a_zone(&mut self) -> Option<()> {
        let id = self.any_contact()?;
        let (zone, rest) = self.zone_and_rest(id);
        match self.dice.within(0..=3) {
            0 => zone.iter().for_each(|&id| self.cluster.crash(id)),
            1 => self.cluster.partition(&zone, &rest),
            _ => {
                let running = zone.iter().filter(|&&id| self.cluster.is_up(id));
                running
                    .copied()
                    .collect::<Vec<_>>()
                    .into_iter()
                    .for_each(|id| self.cluster.pause(id, Stage::Disk));
            }
        }
        self.cluster.expect_outage().then_some(())?;
        self.marks.hit(Mark::Outage);
        let can_coordinate = |&id: &u64| {
            let status = self.cluster.is_up(id).then(|| self.cluster.status(id));
            status.is_some_and(|status| {
                let is_member = status.registry.member(status.id).is_some();
                let knows_zone = status.registry.members().iter().any(|m| {
                    zone.contains(&m.info.id.0)
                        && m.info.zone.as_str() == self.cluster.zone_of(zone[0])
                });
                status.emergencies_enabled
                    && status.registry.cluster_version().is_some()
                    && is_member
                    && knows_zone
            })
        };
        let coordinators: Vec<_> = rest.into_iter().filter(can_coordinate).collect();
        let coordinator = self.dice.pick(&coordinators)?;
        self.marks.hit(Mark::OutageRecovered);
        self.cluster.expect_recovery(coordinator, &self.loss_of(id));
        Some(())
    }
}
