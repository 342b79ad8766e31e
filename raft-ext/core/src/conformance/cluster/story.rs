//! The chapters of a run. Each begins and ends with a healthy cluster, and the seed orders
//! the first four.

use super::async_embedder::AsyncEmbedder;
use super::embedder::MachineFiles;
use super::finding::{Checked, Finding, Mistake, STARTS};
use super::operator::member_info;
use super::world::World;
use crate::conformance::support::BoxError;
use crate::registry::Change;
use crate::types::names::list;
use crate::types::{CommitRule, MemberId, Tick, Zone};

fn zone(name: &str) -> Zone {
    name.parse().expect("it is a zone")
}

#[derive(Clone, Copy)]
enum Chapter {
    FallBehind,
    ChangeMembers,
    LoseZone(CommitRule),
}

impl<E: AsyncEmbedder> World<'_, E> {
    pub async fn tell_story(
        &mut self,
        new_disk: &mut impl AsyncFnMut() -> Result<E::Disk, BoxError>,
    ) -> Checked {
        self.check_binaries()?;
        self.found(new_disk).await?;
        let mut chapters = [
            Chapter::FallBehind,
            Chapter::ChangeMembers,
            Chapter::LoseZone(CommitRule::Majority),
            Chapter::LoseZone(CommitRule::CrossZone),
        ];
        self.dice.shuffle(&mut chapters);
        for chapter in chapters {
            self.is_busy = true;
            self.ambushes = self.dice.between(0..=2);
            match chapter {
                Chapter::FallBehind => self.fall_behind().await?,
                Chapter::ChangeMembers => self.change_members(new_disk().await).await?,
                Chapter::LoseZone(rule) => self.lose_zone(rule).await?,
            }
            self.settle().await?;
        }
        self.tear_writes().await?;
        self.change_versions().await?;
        self.coverage.writes += self.ledger.committed();
        Ok(())
    }

    async fn found(
        &mut self,
        new_disk: &mut impl AsyncFnMut() -> Result<E::Disk, BoxError>,
    ) -> Checked {
        let zones = if self.dice.percent(75) { "aab" } else { "aaabb" };
        self.note(format!("the founders are in zones {}", list(zones.chars())));
        let founder = |(id, name): (u64, char)| member_info(MemberId(id), zone(&name.to_string()));
        let founders: Vec<_> = (1..).zip(zones.chars()).map(founder).collect();
        for member in &founders {
            self.install(member.clone(), &founders, new_disk().await)?;
        }
        self.settle().await?;
        // What goes wrong with no fault at all should not be blamed on one.
        self.is_busy = true;
        self.run(15).await
    }

    fn zone_members(&self, zone: &Zone) -> Vec<MemberId> {
        let hosts = self.hosts.iter().filter(|(_, host)| host.config.member.zone == *zone);
        hosts.map(|(id, _)| *id).collect()
    }

    /// One member misses so much that it needs a snapshot, and comes back into a storm.
    async fn fall_behind(&mut self) -> Checked {
        let id = self.any_member();
        self.leave_behind(id).await?;
        self.storm(80);
        self.run(80).await
    }

    /// Replaces a member with a new one in its zone, so that zone a stays the larger.
    async fn change_members(&mut self, disk: Result<E::Disk, BoxError>) -> Checked {
        self.storm(40);
        let (old, new) = (self.any_member(), MemberId(self.hosts.len() as u64 + 1));
        let member = member_info(new, self.host(old).config.member.zone.clone());
        let binary = self
            .run_until("a leader", |world| world.leader()?.registry().member(old)?.binary.clone())
            .await?;
        let add = Change::AddLearner { member: member.clone(), binary };
        // If all members restart with the addition in a log, the gate waits for the new one too.
        self.install(member, &[], disk)?;
        self.change(&format!("member {new} to be added"), |registry| {
            registry.member(new).is_none().then(|| add.clone())
        })
        .await?;
        self.change(&format!("member {new} to replace member {old}"), |registry| {
            registry.member(old).map(|_| Change::Replace { old, new })
        })
        .await?;
        self.host(old).crash().await;
        self.hosts.remove(&old);
        self.coverage.members_replaced += 1;
        Ok(())
    }

    /// Under the majority rule the larger zone is lost, with writes that only it has. Under the
    /// cross-zone rule either is.
    async fn lose_zone(&mut self, rule: CommitRule) -> Checked {
        self.change(&format!("the {rule} rule"), |registry| {
            (registry.commit_rule() != rule).then_some(Change::SetCommitRule(rule))
        })
        .await?;
        self.settle().await?;
        let mut zones = ["a", "b"].map(|name| self.zone_members(&zone(name)));
        if rule == CommitRule::CrossZone {
            self.dice.shuffle(&mut zones);
        }
        let [lost, survivors] = zones;
        let copied = self.cut_off(&lost, rule).await?;
        if self.dice.percent(30) {
            self.storm(40);
        }
        self.recover(&survivors).await?;
        self.is_busy = true;
        let ticks = self.dice.between(0..=20);
        self.run(ticks).await?;
        if self.dice.percent(30) {
            self.compact(&survivors).await?;
        }
        self.note("the lost zone comes back");
        self.ambushes = self.dice.between(0..=4);
        self.settle().await?;
        match copied {
            Some(id) => self.put_back(id).await,
            None => Ok(()),
        }
    }

    /// Parts a zone from the rest, lets it take writes, and mostly cuts its power. Returns a
    /// member whose state machine was copied then, if any.
    async fn cut_off(&mut self, lost: &[MemberId], rule: CommitRule) -> Checked<Option<MemberId>> {
        let leader = self.dice.choose(lost).expect("a zone has members");
        self.give_lead(leader).await?;
        self.run(2).await?;
        // Under the majority rule, the lost zone needs all its members to commit on its own.
        let mut reader =
            lost.iter().copied().find(|id| *id != leader && rule == CommitRule::CrossZone);
        reader = reader.filter(|_| self.serves_reads && self.side_dice.percent(70));
        if let Some(reader) = reader {
            self.strand_read(reader, leader).await?;
        }
        self.note(format!("members {} are cut off", list(lost)));
        self.network.lost_zone = lost.to_vec();
        // After one last write, no later sync carries the commit index that covers it to the disk.
        self.is_busy = self.dice.percent(50);
        self.write(leader);
        self.run(if self.is_busy { 15 } else { 5 }).await?;
        if self.dice.percent(25) {
            return Ok(None);
        }
        for &id in lost.iter().filter(|id| Some(**id) != reader) {
            self.crash(id, Tick::MAX).await;
        }
        Ok(self.handle_files(leader, MachineFiles::Copy).await?.then_some(leader))
    }

    /// Has a read confirmed on a member that will not reach the read's index in this epoch.
    async fn strand_read(&mut self, reader: MemberId, leader: MemberId) -> Checked {
        self.note(format!("member {reader} gets no more entries, and a client reads from it"));
        self.network.starved = self.node(reader).map(|node| (reader, node.epoch()));
        self.write(leader);
        self.run(2).await?;
        self.stranded_read = Some((reader, self.read(reader)));
        self.run(2).await
    }

    /// The copy may hold writes that are lost by now. A member that notices may refuse to start.
    async fn put_back(&mut self, id: MemberId) -> Checked {
        self.crash(id, self.now).await;
        self.note(format!(
            "the state machine of member {id} is put back from before the emergency"
        ));
        self.handle_files(id, MachineFiles::PutBack).await?;
        self.coverage.machines_put_back += 1;
        let started = self.start(id, Mistake::BareIndex).await;
        if self.node(id).is_some() {
            return started;
        }
        self.note(format!("member {id} refuses it, and the operator deletes it"));
        self.handle_files(id, MachineFiles::Remove).await?;
        self.start(id, Mistake::Restart).await
    }

    async fn handle_files(&mut self, id: MemberId, action: MachineFiles) -> Checked<bool> {
        E::machine_files(&mut self.host(id).disk, action).await.map_err(|error| {
            Finding::new(STARTS, Mistake::Unknown, format!("{action:?} on member {id}: {error}"))
        })
    }
}
