//! The chapters of a run. Each begins and ends with a healthy cluster, and the seed orders them.

use super::embedder::{Embedder, MachineFiles};
use super::finding::{Checked, Finding, Mistake, STARTS};
use super::operator::member_info;
use super::world::World;
use crate::registry::Change;
use crate::types::names::list;
use crate::types::{CommitRule, MemberId, Tick, Zone};

fn zone(name: &str) -> Zone {
    name.parse().expect("it is a zone")
}

impl<E: Embedder> World<'_, E> {
    pub fn tell_story(&mut self) -> Checked {
        self.found()?;
        let mut chapters: [fn(&mut Self) -> Checked; 4] = [
            Self::fall_behind,
            Self::change_members,
            |world| world.lose_zone(CommitRule::Majority),
            |world| world.lose_zone(CommitRule::CrossZone),
        ];
        self.dice.shuffle(&mut chapters);
        for chapter in chapters {
            self.is_busy = true;
            self.ambushes = self.dice.between(0..=2);
            chapter(self)?;
            self.settle()?;
        }
        self.coverage.writes += self.ledger.committed();
        Ok(())
    }

    fn found(&mut self) -> Checked {
        let zones = if self.dice.percent(75) { "aab" } else { "aaabb" };
        self.note(format!("the founders are in zones {}", list(zones.chars())));
        let founder = |(id, name): (u64, char)| member_info(MemberId(id), zone(&name.to_string()));
        let founders: Vec<_> = (1..).zip(zones.chars()).map(founder).collect();
        founders.iter().try_for_each(|member| self.install(member.clone(), &founders))?;
        self.settle()?;
        // What goes wrong with no fault at all should not be blamed on one.
        self.is_busy = true;
        self.run(15)
    }

    fn storm(&mut self, ticks: u64) {
        self.note(format!("for {ticks} ticks, the network is bad and members crash"));
        self.storm_ends = self.now + ticks;
    }

    fn zone_members(&self, zone: &Zone) -> Vec<MemberId> {
        let hosts = self.hosts.iter().filter(|(_, host)| host.config.member.zone == *zone);
        hosts.map(|(id, _)| *id).collect()
    }

    /// One member misses so much that it needs a snapshot, and comes back into a storm.
    fn fall_behind(&mut self) -> Checked {
        let id = self.any_member();
        self.crash(id, self.now + 31);
        self.run(25)?;
        self.ids().into_iter().try_for_each(|id| self.compact(id))?;
        self.run(5)?;
        self.storm(80);
        self.run(80)
    }

    /// Replaces a member with a new one in its zone, so that zone a stays the larger.
    fn change_members(&mut self) -> Checked {
        self.storm(40);
        let (old, new) = (self.any_member(), MemberId(self.hosts.len() as u64 + 1));
        let member = member_info(new, self.host(old).config.member.zone.clone());
        let binary = self.run_until("a leader", |world| {
            world.leader()?.registry().member(old)?.binary.clone()
        })?;
        let add = Change::AddLearner { member: member.clone(), binary };
        // If all members restart with the addition in a log, the gate waits for the new one too.
        self.install(member, &[])?;
        self.change(&format!("member {new} to be added"), |registry| {
            registry.member(new).is_none().then(|| add.clone())
        })?;
        self.change(&format!("member {new} to replace member {old}"), |registry| {
            registry.member(old).map(|_| Change::Replace { old, new })
        })?;
        self.host(old).crash();
        self.hosts.remove(&old);
        self.coverage.members_replaced += 1;
        Ok(())
    }

    /// Under the majority rule the larger zone is lost, with writes that only it has. Under the
    /// cross-zone rule either is.
    fn lose_zone(&mut self, rule: CommitRule) -> Checked {
        self.change(&format!("the {rule} rule"), |registry| {
            (registry.commit_rule() != rule).then_some(Change::SetCommitRule(rule))
        })?;
        self.settle()?;
        let mut zones = ["a", "b"].map(|name| self.zone_members(&zone(name)));
        if rule == CommitRule::CrossZone {
            self.dice.shuffle(&mut zones);
        }
        let [lost, survivors] = zones;
        let copied = self.cut_off(&lost)?;
        if self.dice.percent(30) {
            self.storm(40);
        }
        self.recover(&survivors)?;
        self.is_busy = true;
        let ticks = self.dice.between(0..=20);
        self.run(ticks)?;
        if self.dice.percent(30) {
            survivors.iter().try_for_each(|id| self.compact(*id))?;
        }
        self.note("the lost zone comes back");
        self.ambushes = self.dice.between(0..=4);
        self.settle()?;
        copied.map_or(Ok(()), |id| self.put_back(id))
    }

    /// Parts a zone from the rest, lets it take writes, and mostly cuts its power. Returns a
    /// member whose state machine was copied then, if any.
    fn cut_off(&mut self, lost: &[MemberId]) -> Checked<Option<MemberId>> {
        let leader = self.dice.choose(lost).expect("a zone has members");
        self.run_until("a member to take the lead", |world| {
            let node = world.leader()?;
            if node.id() != leader {
                node.transfer_leader(leader).ok();
            }
            (node.id() == leader).then_some(())
        })?;
        self.run(2)?;
        self.note(format!("members {} are cut off", list(lost)));
        self.network.lost_zone = lost.to_vec();
        // After one last write, no later sync carries the commit index that covers it to the disk.
        self.is_busy = self.dice.percent(50);
        self.write(leader);
        self.run(if self.is_busy { 15 } else { 5 })?;
        if self.dice.percent(25) {
            return Ok(None);
        }
        lost.iter().for_each(|id| self.crash(*id, Tick::MAX));
        Ok(self.handle_files(leader, MachineFiles::Copy)?.then_some(leader))
    }

    /// The copy may hold writes that are lost by now. A member that notices may refuse to start.
    fn put_back(&mut self, id: MemberId) -> Checked {
        self.crash(id, self.now);
        self.note(format!(
            "the state machine of member {id} is put back from before the emergency"
        ));
        self.handle_files(id, MachineFiles::PutBack)?;
        self.coverage.machines_put_back += 1;
        let started = self.start(id, Mistake::BareIndex);
        if self.node(id).is_some() {
            return started;
        }
        self.note(format!("member {id} refuses it, and the operator deletes it"));
        self.handle_files(id, MachineFiles::Remove)?;
        self.start(id, Mistake::Restart)
    }

    fn handle_files(&mut self, id: MemberId, action: MachineFiles) -> Checked<bool> {
        E::machine_files(&mut self.host(id).disk, action).map_err(|error| {
            Finding::new(STARTS, Mistake::Unknown, format!("{action:?} on member {id}: {error}"))
        })
    }
}
