// The least that runs a cluster: for the examples in the documentation, and for the test of the
// codecs. Nothing here compacts a log, so no snapshot is ever sent.

use std::collections::BTreeMap;

pub use raft_ext_core::conformance::MemoryStorage as MyStorage;
use raft_ext_core::raft::eraftpb::Entry;
use raft_ext_core::{
    ClusterId, Config, Envelope, Event, MemberId, MemberInfo, Node, Operator, Role, SecretKey,
};

/// The key of the operator `ops`.
pub fn key() -> SecretKey {
    SecretKey::from_bytes([7; 32])
}

#[derive(Default)]
pub struct Cluster {
    nodes: BTreeMap<u64, Node<MyStorage>>,
    /// The members that are down, which are neither ticked nor sent to.
    pub down: Vec<u64>,
    /// The data of the application's entries that each member has been handed.
    pub applied: BTreeMap<u64, Vec<Vec<u8>>>,
    /// Every frame sent, and every entry and local record stored.
    pub bytes: Vec<Vec<u8>>,
}

impl Cluster {
    /// Founders 1, 2, … in these zones, once they have a leader and have heard from each other.
    pub fn start(zones: &[&str]) -> Self {
        let founder = |(zone, id): (&&str, u64)| {
            let address = format!("host{id}:7000").parse().unwrap();
            (MemberInfo::new(MemberId(id), zone.parse().unwrap(), address), Role::Voter)
        };
        let founders: Vec<_> = zones.iter().zip(1..).map(founder).collect();
        let (mut cluster, logger) =
            (Self::default(), slog::Logger::root(slog::Discard, slog::o!()));
        for (me, _) in &founders {
            let mut config =
                Config::new(ClusterId(1), me.clone(), "1.0.0".parse().unwrap(), me.id.0);
            config.founders = founders.clone();
            config.commit_rule = raft_ext_core::CommitRule::Majority;
            config.operators = vec![Operator::new("ops", key().public_key())];
            cluster
                .nodes
                .insert(me.id.0, Node::new(&config, MyStorage::default(), &logger).unwrap());
        }
        cluster.run(40);
        cluster
    }

    pub fn node(&mut self, id: u64) -> &mut Node<MyStorage> {
        self.nodes.get_mut(&id).unwrap()
    }

    pub fn lose_zone(&mut self, zone: &str) {
        let members = self.nodes[&1].registry().members().iter();
        self.down.extend(members.filter(|m| m.info.zone.as_str() == zone).map(|m| m.info.id.0));
        self.run(40);
    }

    pub fn run(&mut self, ticks: u64) {
        (0..ticks).for_each(|_| drop(self.tick()));
    }

    pub fn run_until<T>(&mut self, mut wanted: impl FnMut(Event) -> Option<T>) -> T {
        let found = (0..1000).find_map(|_| self.tick().into_iter().find_map(&mut wanted));
        found.expect("the event comes")
    }

    fn tick(&mut self) -> Vec<Event> {
        let running: Vec<_> =
            self.nodes.keys().copied().filter(|id| !self.down.contains(id)).collect();
        running.iter().for_each(|&id| self.node(id).tick());
        let mut events = Vec::new();
        while let Some(&id) = running.iter().find(|id| self.nodes[id].has_ready()) {
            for sent in self.handle_ready(id, &mut events) {
                let mut frame = Vec::new();
                sent.encode(&mut frame);
                self.bytes.push(frame.clone());
                if running.contains(&sent.to().0) {
                    self.node(sent.to().0).step(Envelope::decode(frame.into()).unwrap()).ok();
                }
            }
        }
        events
    }

    fn handle_ready(&mut self, id: u64, events: &mut Vec<Event>) -> Vec<Envelope> {
        let node = self.nodes.get_mut(&id).unwrap();
        let mut ready = node.ready();
        let mut sent: Vec<_> = ready.take_messages().collect();
        let write = ready.take_write();
        let stored = |entry: &Entry| {
            [&[entry.get_entry_type() as u8], entry.get_context(), entry.get_data()].concat()
        };
        self.bytes.extend(write.entries.iter().map(stored));
        self.bytes.extend(write.local_record.iter().map(|record| record.to_vec()));
        node.mut_store().write(write).unwrap();
        let mut committed = ready.take_committed_entries();
        sent.extend(ready.take_persisted_messages());
        events.extend(ready.take_events());
        let mut light = node.advance(ready);
        sent.extend(light.take_messages());
        committed.extend(light.take_committed_entries());
        let data = committed.iter().map(|entry| entry.get_data().to_vec());
        self.applied.entry(id).or_default().extend(data.filter(|data| !data.is_empty()));
        sent
    }
}
