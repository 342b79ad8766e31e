//! The members, and all else that a run holds.

use std::collections::{BTreeMap, BTreeSet};

use super::async_embedder::AsyncEmbedder;
use super::coverage::Coverage;
use super::dice::Dice;
use super::finding::{Checked, Mistake};
use super::host::Host;
use super::ledger::{Ledger, Upset};
use super::network::Network;
use crate::node::Node;
use crate::node::event::Event;
use crate::types::{Binary, MemberId, Tick};

/// The calls in a row that a broken disk fails: more than its member makes before it loses power.
const LASTING_FAILURES: u64 = 100;

/// What a client asks of a member, with its number.
#[derive(Clone, Copy)]
pub enum Request {
    Write(u64),
    Read(u64),
}

pub struct World<'a, E: AsyncEmbedder> {
    pub hosts: BTreeMap<MemberId, Host<E>>,
    /// The binary that founds the cluster and the next one, if versions are to change.
    pub binaries: Option<[Binary; 2]>,
    pub network: Network,
    pub ledger: Ledger,
    pub dice: Dice,
    /// For reads and disk errors, so that the rest of a run is the same with or without them.
    pub side_dice: Dice,
    pub now: Tick,
    /// Until then, the network misbehaves and members crash.
    pub storm_ends: Tick,
    /// How many more crashes may be aimed at a member that is sent a snapshot or a step of an
    /// emergency. Random ones would seldom fall inside those few writes.
    pub ambushes: u64,
    /// A member that is to crash, after so many steps, in its next write that catches it up.
    pub trap: Option<(MemberId, u64)>,
    /// Whether the loop has been seen to let the power fail inside a turn.
    pub crashes_mid_work: bool,
    /// Whether clients are writing.
    pub is_busy: bool,
    pub next_write: u64,
    pub next_read: u64,
    /// Whether any read has been answered.
    pub serves_reads: bool,
    /// The read that was made to wait for a fence.
    pub stranded_read: Option<(MemberId, u64)>,
    /// What clients will ask in the next tick.
    pub requests: Vec<(MemberId, Request)>,
    /// The emergencies whose losses have been checked.
    pub audited: usize,
    /// What the members have reported in this tick.
    pub events: Vec<Event>,
    pub diary: Vec<(Tick, String)>,
    /// Mistakes that the run has given a chance, and that can show as any other.
    pub suspects: BTreeSet<Mistake>,
    pub coverage: &'a mut Coverage,
}

impl<'a, E: AsyncEmbedder> World<'a, E> {
    pub fn new(seed: u64, binaries: Option<[Binary; 2]>, coverage: &'a mut Coverage) -> Self {
        Self {
            hosts: BTreeMap::new(),
            binaries,
            network: Network::default(),
            ledger: Ledger::default(),
            dice: Dice(seed),
            side_dice: Dice(!seed),
            now: 0,
            storm_ends: 0,
            ambushes: 0,
            trap: None,
            crashes_mid_work: false,
            is_busy: false,
            next_write: 1,
            next_read: 1,
            serves_reads: false,
            stranded_read: None,
            requests: Vec::new(),
            audited: 0,
            events: Vec::new(),
            diary: Vec::new(),
            suspects: BTreeSet::new(),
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

    /// A follower that the cluster can commit without: zone a always has two members or more.
    pub fn spare_member(&mut self) -> MemberId {
        let leader = self.leader().map(|node| node.id());
        let mut members = self.hosts.values().map(|host| &host.config.member);
        let spare = members.find(|it| it.zone.to_string() == "a" && Some(it.id) != leader);
        spare.expect("zone a has two members").id
    }

    pub fn others(&self, id: MemberId) -> Vec<MemberId> {
        self.hosts.keys().copied().filter(|other| *other != id).collect()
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

    /// Has a client bring a new write to this member, if it is running.
    pub fn write(&mut self, id: MemberId) {
        if self.node(id).is_some() {
            self.requests.push((id, Request::Write(self.next_write)));
            self.next_write += 1;
        }
    }

    /// Has a client bring a read to this member, and gives its number.
    pub fn read(&mut self, id: MemberId) -> u64 {
        self.requests.push((id, Request::Read(self.next_read)));
        self.next_read += 1;
        self.next_read - 1
    }

    pub async fn crash(&mut self, id: MemberId, restarts_at: Tick) {
        if self.node(id).is_some() {
            self.note(format!("member {id} loses power"));
            self.coverage.crashes += 1;
        }
        self.host(id).crash().await;
        self.host(id).restarts_at = restarts_at;
    }

    /// `mistake` is the one that this start would show up.
    pub async fn start(&mut self, id: MemberId, mistake: Mistake) -> Checked {
        self.note(format!("member {id} starts"));
        let (seed, at) = (self.dice.roll(), self.now);
        let host = self.hosts.get_mut(&id).expect("it is a member");
        if host.restarts_at > 0 {
            host.upset = Upset { at, mistake };
        }
        host.start(seed).await?;
        host.inspect(&mut self.ledger).await
    }

    pub fn is_stormy(&self) -> bool {
        self.now < self.storm_ends
    }

    /// Makes a running member crash within its next few steps.
    pub fn light_fuse(&mut self, id: MemberId) {
        let (steps, host) = (self.dice.between(0..=6), self.host(id));
        host.fuse = host.process.is_some().then_some(steps);
    }

    /// Makes a running member's disk fail within its next few steps, once or for good.
    pub fn break_disk(&mut self, id: MemberId) {
        let passes = self.side_dice.between(0..=2);
        let failures = if self.side_dice.percent(50) { 1 } else { LASTING_FAILURES };
        if let Some(faults) = self.host(id).disk_faults() {
            faults.plan(passes, failures);
        }
    }
}
