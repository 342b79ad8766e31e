//! The members, and all else that a run holds.

use std::collections::BTreeMap;

use super::coverage::Coverage;
use super::dice::Dice;
use super::embedder::Embedder;
use super::finding::{Checked, Mistake};
use super::host::Host;
use super::ledger::{Ledger, Upset};
use super::network::Network;
use crate::conformance::support::BoxError;
use crate::node::Node;
use crate::node::event::Event;
use crate::types::{MemberId, Tick};

pub type NewDisk<'a, E> = &'a mut dyn FnMut() -> Result<<E as Embedder>::Disk, BoxError>;

pub struct World<'a, E: Embedder> {
    pub hosts: BTreeMap<MemberId, Host<E>>,
    pub new_disk: NewDisk<'a, E>,
    pub network: Network,
    pub ledger: Ledger,
    pub dice: Dice,
    pub now: Tick,
    /// Until then, the network misbehaves and members crash.
    pub storm_ends: Tick,
    /// How many more crashes may be aimed at a member that is sent a snapshot or a step of an
    /// emergency. Random ones would seldom fall inside those few writes.
    pub ambushes: u64,
    /// Whether clients are writing.
    pub is_busy: bool,
    pub next_write: u64,
    /// The emergencies whose losses have been checked.
    pub audited: usize,
    /// What the members have reported in this tick.
    pub events: Vec<Event>,
    pub diary: Vec<(Tick, String)>,
    pub coverage: &'a mut Coverage,
}

impl<'a, E: Embedder> World<'a, E> {
    pub fn new(seed: u64, new_disk: NewDisk<'a, E>, coverage: &'a mut Coverage) -> Self {
        Self {
            hosts: BTreeMap::new(),
            new_disk,
            network: Network::default(),
            ledger: Ledger::default(),
            dice: Dice(seed),
            now: 0,
            storm_ends: 0,
            ambushes: 0,
            is_busy: false,
            next_write: 1,
            audited: 0,
            events: Vec::new(),
            diary: Vec::new(),
            coverage,
        }
    }

    pub fn note(&mut self, line: impl Into<String>) {
        self.diary.push((self.now, line.into()));
    }

    pub fn ids(&self) -> Vec<MemberId> {
        self.hosts.keys().copied().collect()
    }

    pub fn any_member(&mut self) -> MemberId {
        let ids = self.ids();
        self.dice.choose(&ids).expect("a cluster has members")
    }

    pub fn host(&mut self, id: MemberId) -> &mut Host<E> {
        self.hosts.get_mut(&id).expect("it is a member")
    }

    pub fn node(&mut self, id: MemberId) -> Option<&mut Node<E::Storage>> {
        self.hosts.get_mut(&id)?.process.as_mut().map(E::node)
    }

    /// The running leader of the latest term.
    pub fn leader(&mut self) -> Option<&mut Node<E::Storage>> {
        let nodes = self.hosts.values_mut().filter_map(|host| host.process.as_mut().map(E::node));
        nodes.filter(|node| node.is_leader()).max_by_key(|node| node.term())
    }

    /// Proposes a new write on this member, if it is running. A refusal is as good as any outcome.
    pub fn write(&mut self, id: MemberId) {
        if let Some(process) = self.hosts.get_mut(&id).and_then(|host| host.process.as_mut()) {
            process.propose(self.next_write).ok();
            self.next_write += 1;
        }
    }

    pub fn crash(&mut self, id: MemberId, restarts_at: Tick) {
        if self.node(id).is_some() {
            self.note(format!("member {id} loses power"));
            self.coverage.crashes += 1;
        }
        self.host(id).crash();
        self.host(id).restarts_at = restarts_at;
    }

    /// `mistake` is the one that this start would show up.
    pub fn start(&mut self, id: MemberId, mistake: Mistake) -> Checked {
        self.note(format!("member {id} starts"));
        let (seed, at) = (self.dice.roll(), self.now);
        let host = self.hosts.get_mut(&id).expect("it is a member");
        if host.restarts_at > 0 {
            host.upset = Upset { at, mistake };
        }
        host.start(seed)?;
        host.inspect(&mut self.ledger)
    }

    pub fn is_stormy(&self) -> bool {
        self.now < self.storm_ends
    }

    /// Makes a running member crash within its next few steps.
    pub fn light_fuse(&mut self, id: MemberId) {
        let (steps, host) = (self.dice.between(0..=6), self.host(id));
        host.fuse = host.process.is_some().then_some(steps);
    }
}
