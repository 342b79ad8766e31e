//! The last chapter: a rolling upgrade, and the downgrade that undoes it.

use super::async_embedder::AsyncEmbedder;
use super::finding::{Checked, Finding, Mistake, TWO_LINES};
use super::world::World;
use crate::registry::{Change, JoinPolicy};
use crate::types::{Binary, MemberId, ReleaseLine};

impl<E: AsyncEmbedder> World<'_, E> {
    pub fn check_binaries(&self) -> Checked {
        match &self.binaries {
            Some([old, new]) if new.follows() != Some(old.line()) => {
                let found = format!("{new} does not follow {old}");
                Err(Finding::new(TWO_LINES, Mistake::Binaries, found))
            }
            _ => Ok(()),
        }
    }

    pub async fn change_versions(&mut self) -> Checked {
        let Some([old, new]) = self.binaries.clone() else { return Ok(()) };
        self.suspects.insert(Mistake::Versions);
        self.is_busy = true;
        self.try_out(&old, &new).await?;
        self.upgrade(&new).await?;
        // A write that came between the question and the downgrade could change the answer.
        self.is_busy = false;
        self.settle().await?;
        if self.can_downgrade(old.line()).await {
            self.downgrade(&old).await?;
        }
        Ok(())
    }

    /// One member tries the new binary, and goes back. Meanwhile it leads, and makes a snapshot
    /// that the old binary must read: on a member that has fallen behind, and then on its own disk.
    async fn try_out(&mut self, old: &Binary, new: &Binary) -> Checked {
        let laggard = self.spare_member();
        let others = self.others(laggard);
        let pioneer = self.dice.choose(&others).expect("a cluster has three members or more");
        self.restart_on(pioneer, new).await?;
        self.give_lead(pioneer).await?;
        self.leave_behind(laggard).await?;
        self.settle().await?;
        self.restart_on(pioneer, old).await?;
        self.settle().await
    }

    async fn upgrade(&mut self, new: &Binary) -> Checked {
        self.storm(30);
        for id in self.ids_in_any_order() {
            self.restart_on(id, new).await?;
        }
        self.run_until("the cluster version to rise", |world| {
            world.leader()?.is_active(new.line()).then_some(())
        })
        .await?;
        self.coverage.upgrades += 1;
        self.settle().await?;
        // Leaves commands and snapshots of the new line for the downgrade to get rid of.
        let id = self.any_member();
        self.leave_behind(id).await?;
        self.run(10).await
    }

    async fn can_downgrade(&mut self, line: ReleaseLine) -> bool {
        for process in self.hosts.values_mut().filter_map(|host| host.process.as_mut()) {
            if !process.can_downgrade(line).await {
                return false;
            }
        }
        true
    }

    async fn downgrade(&mut self, old: &Binary) -> Checked {
        let target = old.line();
        let enable = Change::EnableDowngrade { target, join: JoinPolicy::default() };
        self.change(&format!("a downgrade to {target}"), |registry| {
            registry.downgrade().is_none().then(|| enable.clone())
        })
        .await?;
        self.is_busy = true;
        self.storm(30);
        for id in self.ids_in_any_order() {
            self.run_until(&format!("member {id} to be ready for {target}"), |world| {
                world.leader()?.registry().member(id)?.downgrade_ready.then_some(())
            })
            .await?;
            self.restart_on(id, old).await?;
        }
        self.settle().await?;
        self.run_until("the downgrade to end", |world| {
            world.leader()?.registry().downgrade().is_none().then_some(())
        })
        .await?;
        self.coverage.downgrades += 1;
        Ok(())
    }

    fn ids_in_any_order(&mut self) -> Vec<MemberId> {
        let mut ids = self.ids();
        self.dice.shuffle(&mut ids);
        ids
    }

    async fn restart_on(&mut self, id: MemberId, binary: &Binary) -> Checked {
        self.crash(id, self.now + 2).await;
        self.note(format!("member {id} is given binary {binary}"));
        self.host(id).config.binary = binary.clone();
        self.run(8).await
    }
}
