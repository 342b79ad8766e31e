//! A tick, and the faults that strike at random.

use super::async_embedder::AsyncEmbedder;
use super::finding::{Checked, Finding, Mistake, RECOVERS};
use super::host::Job;
use super::world::World;
use crate::node::Node;
use crate::types::MemberId;

/// Ticks that the cluster has for any one step: a storm, and fifty election time-outs after it.
const PATIENCE: u64 = 600;
/// Times that an envelope and its answers cross the network in one tick.
const HOPS: usize = 6;

impl<E: AsyncEmbedder> World<'_, E> {
    pub async fn run(&mut self, ticks: u64) -> Checked {
        for _ in 0..ticks {
            // On the heap, or every step of the story would hold room for one.
            Box::pin(self.tick()).await?;
        }
        Ok(())
    }

    /// Runs until `step` has a result. It is called before each tick, and may act.
    pub async fn run_until<T>(
        &mut self,
        goal: &str,
        mut step: impl FnMut(&mut Self) -> Option<T>,
    ) -> Checked<T> {
        for _ in 0..PATIENCE {
            if let Some(result) = step(self) {
                return Ok(result);
            }
            self.run(1).await?;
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

    async fn tick(&mut self) -> Checked {
        self.now += 1;
        self.events.clear();
        if self.is_stormy() {
            self.strike().await?;
        } else {
            self.network.partition.clear();
        }
        if self.is_busy && self.dice.percent(30) {
            let id = self.any_member();
            (0..self.dice.between(1..=2)).for_each(|_| self.write(id));
        }
        let ids = self.ids();
        if let Some(id) = self.side_dice.choose(&ids).filter(|_| self.side_dice.percent(50)) {
            self.read(id);
        }
        self.bring_requests().await;
        for id in ids {
            self.tick_member(id).await?;
        }
        for _ in 0..HOPS {
            self.carry().await?;
        }
        for host in self.hosts.values_mut() {
            host.inspect(&mut self.ledger).await?;
        }
        Ok(())
    }

    async fn tick_member(&mut self, id: MemberId) -> Checked {
        if self.host(id).cut_at.is_some_and(|at| at <= self.now) {
            self.interrupt(id).await;
        }
        if self.node(id).is_none() && self.host(id).restarts_at <= self.now {
            self.start(id, Mistake::Restart).await?;
        }
        // A turn with no `Ready`, for snapshots and work in the background.
        self.call(id, Job::Work).await?;
        self.node(id).map(Node::tick);
        self.work(id).await
    }

    /// One tick of a storm.
    async fn strike(&mut self) -> Checked {
        let id = self.any_member();
        if self.side_dice.percent(4) {
            self.break_disk(id);
        }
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
            12..=17 => self.compact(&[id]).await?,
            _ => {}
        }
        Ok(())
    }
}
