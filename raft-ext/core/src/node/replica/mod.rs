//! What every concern of a node shares: its log, its registry, its promises and its view of its peers.
//!
//! A [`Replica`] answers questions, such as where the member [stands](Standing) or whether a peer's
//! disk has stalled, and queues what is to be sent. It starts nothing by itself. The concerns above
//! it each keep their own state, and borrow it to act.

mod commits;
pub(crate) mod contacts;
pub(crate) mod delivery;
pub(crate) mod durability;
#[cfg(test)]
pub(crate) mod fixture;
pub(crate) mod gate;
mod gating;
pub(crate) mod health;
mod heartbeats;
pub(crate) mod leadership;
mod peers;
pub(crate) mod standing;
mod start;

use std::sync::Arc;

use raft::StateRole;

use crate::emergency::{LocalRecord, Operator, Promises, PublishedKey};
use crate::message::{Header, Phase, Signal};
use crate::node::event::{Event, Exclusion};
use crate::node::outbox::Outbox;
use crate::node::raft::Raft;
use crate::node::replica::contacts::Contacts;
use crate::node::replica::delivery::Delivery;
use crate::node::replica::durability::Durability;
use crate::node::replica::gate::Gate;
use crate::node::replica::health::Health;
use crate::node::replica::leadership::Leadership;
use crate::node::storage::Storage;
use crate::registry::{Registry, RegistryTimeline};
use crate::types::tick::is_recent;
use crate::types::{
    Binary, Epoch, MemberId, MemberInfo, Nonces, ProtocolLevel, Refusal, ReleaseLine, Tick,
};

/// One member's state, less that of its elections, requests and recovery.
pub(crate) struct Replica<S: Storage> {
    pub raft: Raft<S>,
    pub settings: Settings,
    /// Change it through [`promise`](Self::promise), so that the change is stored.
    pub local: LocalRecord,
    pub phase: Phase,
    pub timeline: RegistryTimeline,
    pub durability: Durability,
    pub delivery: Delivery,
    /// The ticks of this run, and the embedder's word for the seconds since 1970.
    pub now: Tick,
    pub wall_clock: u64,
    pub leadership: Leadership,
    /// When this member's term last rose.
    pub term_began: Tick,
    pub health: Health,
    pub contacts: Contacts,
    /// The members that the answers to open probes name, some of which this log may lack.
    pub probed: Vec<MemberInfo>,
    pub gate: Gate,
    /// Why it takes no further part in its cluster.
    pub exclusion: Option<Box<Exclusion>>,
    /// The epoch that claims to have left it out, on a signature that it cannot check.
    pub unverified: Option<Epoch>,
    /// The storage is being rewritten for a new epoch, so raft-rs must not look at it.
    pub is_rewriting: bool,
    pub nonces: Nonces,
    /// Something has happened that the next `ready` must follow up.
    pub chores_due: bool,
    /// Absent while empty, like all boxed state: a process may hold thousands of idle nodes.
    pub outbox: Option<Box<Outbox>>,
}

/// What is kept of the `Config`.
pub(crate) struct Settings {
    pub raft: raft::Config,
    pub member: MemberInfo,
    pub binary: Binary,
    pub operators: Box<[Operator]>,
    pub published_keys: Box<[PublishedKey]>,
    pub founding_level: ProtocolLevel,
    pub announces_address: bool,
    pub adopt: bool,
    pub promotion_lag: u64,
    pub logger: slog::Logger,
}

/// Who and where this member is.
impl<S: Storage> Replica<S> {
    #[inline]
    pub fn id(&self) -> MemberId {
        self.local.member
    }

    #[inline]
    pub fn epoch(&self) -> Epoch {
        self.promises().epoch()
    }

    #[inline]
    pub fn term(&self) -> u64 {
        self.raft.term()
    }

    #[inline]
    pub fn leader(&self) -> Option<MemberId> {
        self.raft.leader()
    }

    #[inline]
    pub fn is_leader(&self) -> bool {
        self.raft.role() == StateRole::Leader
    }

    #[inline]
    pub fn registry(&self) -> &Arc<Registry> {
        self.timeline.registry()
    }

    /// Whether its peers may be plain `RawNode`s, which can read nothing of the layer's.
    #[inline]
    pub fn is_bare(&self) -> bool {
        self.phase == Phase::Bare
    }

    /// Refuses what needs a registry that all members share.
    pub fn check_layered(&self) -> Result<(), Refusal> {
        if self.is_bare() { Err(Refusal::Bare) } else { Ok(()) }
    }

    /// Whether what `line` introduced may be used.
    pub fn is_active(&self, line: ReleaseLine) -> bool {
        line <= self.local.line && self.registry().is_active(line)
    }

    /// Whether the stored log still has an entry at or before `index`.
    pub fn holds_log_through(&self, index: u64) -> bool {
        !self.raft.storage().store().first_index().is_ok_and(|first| first > index)
    }

    #[inline]
    pub fn promises(&self) -> &Promises {
        self.local.promises()
    }

    /// For changing the local record. The change is durable before any later message leaves.
    pub fn promise(&mut self) -> &mut Promises {
        self.durability.record_due = true;
        self.chores_due = true;
        self.local.promises_mut()
    }

    /// Lets the registry's timeline see the entries that raft-rs has taken since the last `Ready`.
    #[inline]
    pub fn read_new_entries(&mut self) {
        self.timeline.observe(self.raft.new_entries());
    }

    /// Tells the storage's view which snapshots are too old for the present registry.
    pub fn note_registry(&mut self) {
        self.raft.storage_mut().note_registry(self.timeline.since(), self.timeline.registry());
    }
}

/// Time, in ticks.
impl<S: Storage> Replica<S> {
    pub fn election_ticks(&self) -> u64 {
        self.settings.raft.election_tick as u64
    }

    pub fn heartbeat_ticks(&self) -> u64 {
        self.settings.raft.heartbeat_tick as u64
    }

    /// How long an unanswered signal waits before it is sent again.
    pub fn retry_ticks(&self) -> u64 {
        self.election_ticks().div_ceil(2)
    }

    /// Whether `then` was within an election time-out.
    pub fn is_fresh(&self, then: Tick) -> bool {
        is_recent(then, self.now, self.election_ticks())
    }

    pub fn is_every(&self, ticks: u64) -> bool {
        self.now.is_multiple_of(ticks)
    }
}

/// What goes out with the next `Ready`.
impl<S: Storage> Replica<S> {
    #[inline]
    pub fn header(&self) -> Header {
        Header {
            cluster: self.local.cluster,
            from: self.id(),
            disk: self.local.disk,
            epoch: self.epoch(),
            line: self.local.line,
            follows: self.settings.binary.follows(),
            version_at: self.registry().versions.changed_at,
            activity: self.activity(),
            max_level: ProtocolLevel::LATEST,
            lineage: self.registry().lineage(),
            vitals: self.vitals(),
            phase: self.phase,
            knows_marks: true,
        }
    }

    pub fn outbox(&mut self) -> &mut Outbox {
        self.outbox.get_or_insert_default()
    }

    pub fn send(&mut self, to: MemberId, signal: Signal) {
        if !self.is_bare() {
            self.outbox().send(to, signal);
        }
    }

    pub fn broadcast(&mut self, signal: &Signal) {
        for peer in self.peers() {
            self.send(peer.id, signal.clone());
        }
    }

    pub fn emit(&mut self, event: Event) {
        event.log(&self.settings.logger);
        self.outbox().emit(event);
    }

    pub fn emit_all(&mut self, events: impl IntoIterator<Item = Event>) {
        events.into_iter().for_each(|event| self.emit(event));
    }
}
