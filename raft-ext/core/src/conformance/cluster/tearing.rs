//! The chapter that cuts the power between the steps of a write, where their order matters most.
//! A crash at random seldom falls there.

use super::async_embedder::AsyncEmbedder;
use super::finding::Checked;
use super::world::World;
use crate::types::Tick;

impl<E: AsyncEmbedder> World<'_, E> {
    pub async fn tear_writes(&mut self) -> Checked {
        if !self.crashes_mid_work {
            return Ok(());
        }
        self.is_busy = true;
        for steps in [1, self.dice.between(2..=4)] {
            for needs_snapshot in [false, true] {
                self.tear_catch_up(steps, needs_snapshot).await?;
            }
        }
        for steps in 1..=3 {
            let id = self.spare_member();
            self.host(id).fuse = self.node(id).map(|_| steps);
            self.compact(&[id]).await?;
            self.settle().await?;
        }
        Ok(())
    }

    /// A member that catches up has one write with a commit index and the log that it covers.
    async fn tear_catch_up(&mut self, steps: u64, needs_snapshot: bool) -> Checked {
        let id = self.spare_member();
        let others = self.others(id);
        self.crash(id, Tick::MAX).await;
        self.prove_service("the others to commit a write", &others, |_| {}).await?;
        if needs_snapshot {
            self.run(3).await?;
            self.compact(&others).await?;
        }
        self.trap = Some((id, steps));
        self.settle().await?;
        self.trap = None;
        Ok(())
    }
}
