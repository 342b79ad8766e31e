//! A node's parts on a storage in memory, for unit tests.

use crate::conformance::MemoryStorage;
use crate::message::{Header, Signal};
use crate::node::config::Config;
use crate::node::event::Event;
use crate::node::parts::Parts;
use crate::registry::Role;
use crate::types::{ClusterId, MemberId, MemberInfo, codec};

/// Settings for founder `id` of voters 1, 2, …, one in each of `zones`.
pub(crate) fn config(id: u64, zones: &str) -> Config {
    let info = |(zone, id): (&str, u64)| {
        MemberInfo::new(MemberId(id), zone.parse().unwrap(), format!("m{id}:1").parse().unwrap())
    };
    let founders: Vec<_> = zones.split(' ').zip(1..).map(info).collect();
    let own = founders[id as usize - 1].clone();
    let mut config = Config::new(ClusterId(1), own, "1.0.0".parse().unwrap(), id);
    config.founders = founders.into_iter().map(|info| (info, Role::Voter)).collect();
    config
}

impl Parts<MemoryStorage> {
    pub fn with(config: &Config) -> Self {
        let logger = slog::Logger::root(slog::Discard, slog::o!());
        let (mut parts, _) = Self::open(config, MemoryStorage::default(), &logger).unwrap();
        parts.attach_raft();
        parts
    }

    pub fn founder(id: u64, zones: &str) -> Self {
        Self::with(&config(id, zones))
    }

    /// The header of a peer that is otherwise like this member.
    pub fn header_of(&self, id: u64) -> Header {
        Header { from: MemberId(id), ..self.header() }
    }

    /// Takes a heartbeat from the leader of `term`.
    pub fn follow(&mut self, leader: u64, term: u64) {
        let kind = raft::eraftpb::MessageType::MsgHeartbeat;
        let beat = raft::eraftpb::Message { from: leader, term, ..codec::message(kind) };
        self.raft.step(beat).unwrap();
        self.raft.outgoing().clear();
        self.leadership.change(term, Some(MemberId(leader)), self.clock.now());
    }

    pub fn pass(&mut self, ticks: u64) {
        (0..ticks).for_each(|_| self.clock.tick());
    }

    /// Empties the outbox, and gives its signals, each with its recipient.
    pub fn take_signals(&mut self) -> Vec<(u64, Signal)> {
        let signals = self.outbox.take().unwrap_or_default().signals;
        signals.into_iter().map(|(to, signal)| (to.0, *signal)).collect()
    }

    /// The same for its events.
    pub fn take_events(&mut self) -> Vec<Event> {
        let events = self.outbox.take().unwrap_or_default().events;
        events.into_iter().filter(|event| *event != Event::PeersChanged).collect()
    }
}
