//! A tick, and the faults that strike at random.

use super::embedder::Embedder;
use super::finding::{Checked, Finding, Mistake, RECOVERS};
use super::world::World;
use crate::node::Node;

/// Ticks that the cluster has for any one step: a storm, and fifty election time-outs after it.
const PATIENCE: u64 = 600;
/// Times that an envelope and its answers cross the network in one tick.
const HOPS: usize = 6;

impl<E: Embedder> World<'_, E> {
    pub fn run(&mut self, ticks: u64) -> Checked {
        (0..ticks).try_for_each(|_| self.tick())
    }

    /// Runs until `step` has a result. It is called before each tick, and may act.
    pub fn run_until<T>(
        &mut self,
        goal: &str,
        mut step: impl FnMut(&mut Self) -> Option<T>,
    ) -> Checked<T> {
        for _ in 0..PATIENCE {
            if let Some(result) = step(self) {
                return Ok(result);
            }
            self.tick()?;
        }
        Err(self.stuck(goal))
    }

    fn stuck(&mut self, goal: &str) -> Finding {
        let mut found = format!("it waited {PATIENCE} ticks for {goal}");
        let mut mistake = Mistake::Stuck;
        for id in self.ids() {
            let Some(node) = self.node(id) else { continue };
            if node.snapshot_wanted().is_some() {
                mistake = Mistake::NoSnapshot;
            }
            let status = node.status();
            let (applied, last) = (status.applied_index, status.last_index);
            found += &format!("\n  member {id}, at {applied} of {last}: {}", status.explanation());
        }
        Finding::new(RECOVERS, mistake, found)
    }

    fn tick(&mut self) -> Checked {
        self.now += 1;
        self.events.clear();
        if self.is_stormy() {
            self.strike()?;
        } else {
            self.network.partition.clear();
        }
        if self.is_busy && self.dice.percent(30) {
            let id = self.any_member();
            (0..self.dice.between(1..=2)).for_each(|_| self.write(id));
        }
        for id in self.ids() {
            if self.node(id).is_none() && self.host(id).restarts_at <= self.now {
                self.start(id, Mistake::Restart)?;
            }
            // A turn with no `Ready`, for snapshots and work in the background.
            self.call(id, E::work)?;
            self.node(id).map(Node::tick);
            self.work(id)?;
        }
        (0..HOPS).try_for_each(|_| self.carry())?;
        self.hosts.values_mut().try_for_each(|host| host.inspect(&mut self.ledger))
    }

    /// One tick of a storm.
    fn strike(&mut self) -> Checked {
        let id = self.any_member();
        match self.dice.between(1..=100) {
            1..=5 => self.light_fuse(id),
            6 => self.ids().into_iter().for_each(|id| self.light_fuse(id)),
            7..=9 => {
                self.note(format!("member {id} is cut off, or its link is mended"));
                let side = &mut self.network.partition;
                if side.extract_if(.., |cut_off| *cut_off == id).count() == 0 {
                    side.push(id);
                }
            }
            10..=11 if self.leader().is_some_and(|node| node.transfer_leader(id).is_ok()) => {
                self.note(format!("member {id} is offered the lead"));
            }
            12..=17 => self.compact(id)?,
            _ => {}
        }
        Ok(())
    }
}
