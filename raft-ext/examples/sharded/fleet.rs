//! Four hosts that share many groups. Hosts 1 and 2 are in zone a, and 3 and 4 in zone b. Each
//! group has a member on three of them, whose id is that of the host.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use raft_ext::raft::SnapshotStatus;
use raft_ext::{
    ClusterId, CommitRule, Config, Envelope, Event, MemberId, MemberInfo, Node, Operator,
    PublicKey, Role,
};

use super::member::{Member, Result};
use super::storage::Memory;

/// A group, and the host that one of its members is on.
pub type Place = (ClusterId, MemberId);

struct Replica {
    config: Config,
    member: Member,
    is_awake: bool,
}

#[derive(Default)]
pub struct Fleet {
    running: BTreeMap<Place, Box<Replica>>,
    stopped: Vec<(Config, Memory)>,
    starts: u64,
    pub network: VecDeque<Envelope>,
    /// What has happened since the last tick.
    events: Vec<(ClusterId, Event)>,
}

pub fn host(id: u64) -> Result<MemberInfo> {
    let (zone, address) = (if id < 3 { "a" } else { "b" }, format!("host-{id}:7000"));
    Ok(MemberInfo::new(MemberId(id), zone.parse()?, address.parse()?))
}

/// The settings of a group's three founders. `key` is that of the operator `ops`.
pub fn founders(group: ClusterId, rule: CommitRule, key: PublicKey) -> Result<Vec<Config>> {
    let hosts = (1..=4).filter(|id| id % 4 != group.0 % 4).map(host).collect::<Result<Vec<_>>>()?;
    let founder = |me: &MemberInfo| {
        let mut config = Config::new(group, me.clone(), "1.0.0".parse()?, 0);
        config.founders = hosts.iter().map(|host| (host.clone(), Role::Voter)).collect();
        config.commit_rule = rule;
        config.operators = vec![Operator::new("ops", key)];
        Ok(config)
    };
    hosts.iter().map(founder).collect()
}

impl Fleet {
    /// Founds groups 1, 2, … under these rules, and runs until they all serve.
    pub fn found(rules: impl IntoIterator<Item = CommitRule>, key: PublicKey) -> Result<Self> {
        let mut fleet = Self::default();
        for (group, rule) in (1..).map(ClusterId).zip(rules) {
            for config in founders(group, rule, key)? {
                fleet.start(config, Memory::default())?;
            }
        }
        fleet.run_until(|member| member.node.registry().cluster_version().is_some())?;
        Ok(fleet)
    }

    pub fn start(&mut self, mut config: Config, storage: Memory) -> Result {
        // A real store draws each seed at random.
        self.starts += 1;
        config.seed = self.starts;
        let member = Member::start(config.clone(), storage)?;
        let place = (config.cluster, config.member.id);
        self.running.insert(place, Box::new(Replica { config, member, is_awake: true }));
        Ok(())
    }

    /// Cuts the power of these hosts.
    pub fn stop(&mut self, hosts: &[u64]) {
        let places = self.running.keys().copied().filter(|(_, host)| hosts.contains(&host.0));
        for replica in Vec::from_iter(places).iter().filter_map(|at| self.running.remove(at)) {
            self.stopped.push((replica.config, replica.member.node.store().clone()));
        }
        self.network.retain(|envelope| !hosts.contains(&envelope.to().0));
    }

    pub fn restart(&mut self, hosts: &[u64]) -> Result {
        let due = self.stopped.extract_if(.., |(config, _)| hosts.contains(&config.member.id.0));
        due.collect::<Vec<_>>().into_iter().try_for_each(|(config, disk)| self.start(config, disk))
    }

    /// The members that run, in order of group.
    pub fn members(&self) -> impl Iterator<Item = (Place, &Member)> {
        self.running.iter().map(|(place, replica)| (*place, &replica.member))
    }

    /// One running member of each group.
    pub fn one_of_each(&self) -> Vec<Place> {
        let mut places: Vec<_> = self.running.keys().copied().collect();
        places.dedup_by_key(|(group, _)| *group);
        places
    }

    /// Stops ticking a group. Each member wakes with the next request or envelope for it.
    pub fn sleep(&mut self, group: ClusterId) {
        let members = self.running.range_mut((group, MemberId(0))..=(group, MemberId(u64::MAX)));
        members.for_each(|(_, replica)| replica.is_awake = false);
    }

    /// Gives a member a request, and does the work that follows from it there.
    pub fn ask<T>(&mut self, at: Place, request: impl FnOnce(&mut Node<Memory>) -> T) -> Result<T> {
        let replica = self.running.get_mut(&at).ok_or("that member is not running")?;
        replica.is_awake = true;
        let (answer, mut sent) = (request(&mut replica.member.node), Vec::new());
        let events = replica.member.work(&mut sent)?;
        self.events.extend(events.into_iter().map(|event| (at.0, event)));
        self.network.extend(sent);
        Ok(answer)
    }

    /// Delivers the next envelope, which says itself which group it is for.
    pub fn deliver(&mut self) -> Result {
        let Some(envelope) = self.network.pop_front() else { return Ok(()) };
        let (group, from, to) = (envelope.cluster(), envelope.from(), envelope.to());
        let is_snapshot = envelope.snapshot().is_some();
        // An error from `step` only says why the envelope was dropped.
        let is_taken = self.running.contains_key(&(group, to))
            && self.ask((group, to), |node| node.step(envelope))?.is_ok();
        if is_snapshot && self.running.contains_key(&(group, from)) {
            let status = if is_taken { SnapshotStatus::Finish } else { SnapshotStatus::Failure };
            self.ask((group, from), |node| node.report_snapshot(to, status))?;
        }
        Ok(())
    }

    fn deliver_all(&mut self) -> Result {
        while !self.network.is_empty() {
            self.deliver()?;
        }
        Ok(())
    }

    /// Ticks the members that are awake, carries their messages, and returns what has happened.
    pub fn tick(&mut self) -> Result<Vec<(ClusterId, Event)>> {
        self.deliver_all()?;
        let awake = self.running.iter().filter(|(_, replica)| replica.is_awake);
        for place in awake.map(|(place, _)| *place).collect::<Vec<_>>() {
            self.ask(place, Node::tick)?;
            self.deliver_all()?;
        }
        Ok(std::mem::take(&mut self.events))
    }

    pub fn run(&mut self, ticks: u64) -> Result {
        (0..ticks).try_for_each(|_| self.tick().map(drop))
    }

    /// Runs until something holds of every running member.
    pub fn run_until(&mut self, holds: impl Fn(&Member) -> bool) -> Result {
        for _ in 0..1000 {
            if self.members().all(|(_, member)| holds(member)) {
                return Ok(());
            }
            self.tick()?;
        }
        Err("some group made no progress".into())
    }

    /// Commits a write in every group.
    pub fn write_everywhere(&mut self, word: &'static str) -> Result {
        // What is forwarded to a leader on a stopped host is lost.
        let hosts: BTreeSet<_> = self.running.keys().map(|(_, host)| *host).collect();
        let is_led = |node: &Node<Memory>| node.leader().is_some_and(|id| hosts.contains(&id));
        self.run_until(|member| is_led(&member.node) && member.node.availability().is_ok())?;
        for place in self.one_of_each() {
            self.ask(place, |node| node.propose("", word))??;
        }
        self.run_until(|member| member.state.ends_with(word.as_bytes()))
    }
}
