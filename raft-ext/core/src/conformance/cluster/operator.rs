//! What an operator does. A storm can undo any step, so each is repeated until it has taken effect.

use super::async_embedder::AsyncEmbedder;
use super::finding::{Checked, Finding, Mistake, STARTS, WRITES_SURVIVE};
use super::host::Host;
use super::ledger::Upset;
use super::world::World;
use crate::conformance::support::BoxError;
use crate::emergency::{Operator, PlanRequest, Scope, SecretKey, Verdict};
use crate::node::config::Config;
use crate::node::event::Event;
use crate::registry::{Change, Registry, Role};
use crate::types::{ClusterId, MemberId, MemberInfo, Zone};

const OPERATOR: &str = "test";
/// Ticks between two tries of a request, and of an emergency.
const RETRY: u64 = 4;
const REPLAN: u64 = 40;

fn key() -> SecretKey {
    SecretKey::from_bytes([1; 32])
}

pub fn member_info(id: MemberId, zone: Zone) -> MemberInfo {
    MemberInfo::new(id, zone, format!("member-{id}:7000").parse().expect("it is an address"))
}

impl<E: AsyncEmbedder> World<'_, E> {
    /// Gives a member an empty disk. It starts at the next tick.
    pub fn install(
        &mut self,
        member: MemberInfo,
        founders: &[MemberInfo],
        disk: Result<E::Disk, BoxError>,
    ) -> Checked {
        let id = member.id;
        let binary = match &self.binaries {
            Some([first, _]) => first.clone(),
            None => "1.0.0".parse().expect("it is a version"),
        };
        let mut config = Config::new(ClusterId(1), member, binary, 0);
        config.founders = founders.iter().map(|info| (info.clone(), Role::Voter)).collect();
        config.operators = vec![Operator::new(OPERATOR, key().public_key())];
        let disk = disk.map_err(|error| {
            Finding::new(STARTS, Mistake::Unknown, format!("no disk for member {id}: {error}"))
        })?;
        self.hosts.insert(id, Host::new(config, disk));
        Ok(())
    }

    /// Proposes what `next` asks for, given the leader's registry, until it asks for nothing.
    pub async fn change(
        &mut self,
        goal: &str,
        next: impl Fn(&Registry) -> Option<Change>,
    ) -> Checked {
        self.note(format!("the operator asks for {goal}"));
        self.run_until(goal, |world| {
            let is_due = world.now.is_multiple_of(RETRY);
            let leader = world.leader().filter(|leader| leader.registry().is_settled())?;
            let Some(change) = next(leader.registry()) else { return Some(()) };
            if is_due {
                leader.propose_change(change).ok();
            }
            None
        })
        .await
    }

    pub async fn give_lead(&mut self, leader: MemberId) -> Checked {
        self.run_until("a member to take the lead", |world| {
            let node = world.leader()?;
            if node.id() != leader {
                node.transfer_leader(leader).ok();
            }
            (node.id() == leader).then_some(())
        })
        .await
    }

    pub fn storm(&mut self, ticks: u64) {
        self.note(format!("for {ticks} ticks, the network is bad and members crash"));
        self.storm_ends = self.now + ticks;
    }

    /// Keeps a member down until the others have compacted the log that it needs.
    pub async fn leave_behind(&mut self, id: MemberId) -> Checked {
        self.crash(id, self.now + 31).await;
        self.run(25).await?;
        self.compact(&self.ids()).await?;
        self.run(5).await
    }

    /// Runs until each of `members` holds a write that was proposed, on one of them, since the call.
    pub async fn prove_service(
        &mut self,
        goal: &str,
        members: &[MemberId],
        mut meanwhile: impl FnMut(&mut Self),
    ) -> Checked {
        let (first, began) = (self.next_write, self.now);
        self.run_until(goal, |world| {
            let is_current = |id| {
                let seen = world.hosts[id].seen.as_ref();
                seen.and_then(|seen| seen.contents.writes.last()).is_some_and(|last| *last >= first)
            };
            if members.iter().all(is_current) {
                return Some(());
            }
            if (world.now - began).is_multiple_of(RETRY) {
                let id = world.dice.choose(members)?;
                world.write(id);
            }
            meanwhile(world);
            None
        })
        .await
    }

    /// Gives up everyone but `survivors`, unless those can go on without an emergency.
    pub async fn recover(&mut self, survivors: &[MemberId]) -> Checked {
        let scope = Scope::Survivors(survivors.to_vec());
        let request = PlanRequest::new(scope, OPERATOR, "a zone is lost").expect("plain text");
        let mut due = self.now;
        self.prove_service("the surviving zone to commit a write", survivors, |world| {
            world.sign_plans();
            if world.now >= due {
                due = world.now + REPLAN;
                let coordinator = world.dice.choose(survivors).and_then(|id| world.node(id));
                coordinator.map(|node| node.plan_emergency(request.clone()));
            }
        })
        .await
    }

    fn sign_plans(&mut self) {
        for event in std::mem::take(&mut self.events) {
            let Event::Planned { result: Ok(plan), .. } = event else { continue };
            let signed = key().sign_plan(&plan, true).expect("the loss is accepted");
            let (id, verdict) = (plan.coordinator(), plan.verdict());
            if self.node(id).is_some_and(|node| node.apply_emergency(signed).is_ok()) {
                self.note(format!("member {id} applies a {verdict} plan"));
                self.ledger.is_split |= verdict == Verdict::MayLose;
            }
        }
    }

    /// Ends every fault, makes every member a voter, and checks that the cluster serves and has
    /// lost no more than it says.
    pub async fn settle(&mut self) -> Checked {
        self.storm_ends = 0;
        self.network.lost_zone.clear();
        for host in self.hosts.values_mut() {
            host.restarts_at = host.restarts_at.min(self.now);
        }
        self.change("every member to vote", |registry| {
            let others = registry.members().iter().filter(|member| member.role != Role::Voter);
            let others: Vec<_> = others.map(|member| member.info.id).collect();
            let is_founded = registry.members().iter().all(|member| member.binary.is_some());
            (!others.is_empty() || !is_founded).then_some(Change::Promote(others))
        })
        .await?;
        self.prove_service("every member to apply a write", &self.ids(), |_| {}).await?;
        self.hosts.values_mut().for_each(|host| host.upset = Upset::NONE);
        let registry = self
            .run_until("the count of lost writes", |world| {
                let registry = world.leader()?.registry();
                registry.losses().potential.map(|_| registry.clone())
            })
            .await?;
        self.audit(&registry)
    }

    fn audit(&mut self, registry: &Registry) -> Checked {
        let gone = self.ledger.write_off(registry.epoch());
        let losses = registry.losses();
        let mut verdicts = registry.emergencies().iter().skip(self.audited).map(|e| e.verdict);
        let may_lose = verdicts.any(|verdict| verdict == Verdict::MayLose);
        let allowed = losses.potential.filter(|_| may_lose).unwrap_or(0);
        if gone.len() as u64 > allowed {
            let found = format!("writes {gone:?} are gone, and {allowed} are counted as lost");
            return Err(Finding::new(WRITES_SURVIVE, Mistake::Durability, found));
        }
        if registry.emergencies().len() > self.audited {
            self.audited = registry.emergencies().len();
            self.coverage.lossy_emergencies += u64::from(may_lose);
            self.coverage.lossless_emergencies += u64::from(!may_lose);
            self.coverage.lost_writes += gone.len() as u64;
        }
        Ok(())
    }
}
