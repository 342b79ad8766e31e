//! The parts of a node that more than one concern needs.
//!
//! Each part keeps its state to itself, and changes it only in its own methods. [`Parts`] holds them
//! side by side. It starts nothing: the concerns above it borrow it to act.
//!
//! | Part | Answers |
//! |---|---|
//! | `clock` | What time is it, and how long does each wait last? |
//! | `local` | What has this member promised, and where does that leave it? |
//! | `durability` | Which of its writes are on the disk? |
//! | `delivery` | How far has the state machine got? |
//! | `contacts`, `liveness` | What did each peer last say? Who is alive, and how quick are their disks? |
//! | `leadership`, `progress` | What does the leader say? Is anything committing? |
//! | `gate` | May it have been given up while it was down? |
//! | `headers` | What does it say of itself, and which peers' words has it checked? |
//! | `permits` | Given all that, what may it do? |

mod clock;
mod contacts;
mod delivery;
mod durability;
#[cfg(test)]
pub(crate) mod fixture;
mod gate;
mod headers;
mod leadership;
mod liveness;
mod local;
mod permits;
mod progress;
mod settings;
mod start;

use std::sync::Arc;

use raft::StateRole;

pub(crate) use self::clock::Wait;
pub(crate) use self::contacts::{Contact, PerPeer};
pub(crate) use self::gate::{Gate, OwnLog, Witness};
pub(crate) use self::leadership::LeadersWord;
pub(crate) use self::local::Standing;
pub(crate) use self::permits::Act;
pub(crate) use self::start::Earlier;
use crate::emergency::{Plan, Promises};
use crate::message::{Header, Signal};
use crate::node::event::Event;
use crate::node::outbox::Outbox;
use crate::node::raft::Raft;
use crate::node::storage::Storage;
use crate::registry::{Registry, RegistryTimeline};
use crate::types::{Epoch, MemberId, MemberInfo, Nonces, ReleaseLine};

pub(crate) struct Parts<S: Storage> {
    /// Apart from the rest, since an idle member never reads them.
    pub settings: Box<settings::Settings>,
    pub clock: clock::Clock,
    pub nonces: Nonces,
    pub raft: Raft<S>,
    pub timeline: RegistryTimeline,
    pub local: local::Local,
    pub durability: durability::Durability,
    pub delivery: delivery::Delivery,
    pub contacts: contacts::Contacts,
    pub leadership: leadership::Leadership,
    pub progress: progress::Progress,
    pub gate: Gate,
    pub outbox: Outbox,
    said: headers::Said,
}

/// Who and where this member is.
impl<S: Storage> Parts<S> {
    #[inline]
    pub fn id(&self) -> MemberId {
        self.local.member
    }

    #[inline]
    pub fn epoch(&self) -> Epoch {
        self.local.promises().epoch()
    }

    #[inline]
    pub fn promises(&self) -> &Promises {
        self.local.promises()
    }

    #[inline]
    pub fn is_leader(&self) -> bool {
        self.raft.role() == StateRole::Leader
    }

    #[inline]
    pub fn registry(&self) -> &Arc<Registry> {
        self.timeline.registry()
    }

    /// Whether it has applied the entry that began its epoch. Until then its registry is of an
    /// earlier one, and says nothing about who is a member now.
    pub fn is_established(&self) -> bool {
        self.registry().epoch() == self.epoch()
    }

    /// Whether what `line` introduced may be used.
    pub fn is_active(&self, line: ReleaseLine) -> bool {
        line <= self.local.line && self.registry().is_active(line)
    }

    #[inline]
    pub fn liveness(&self) -> liveness::Liveness<'_> {
        liveness::Liveness::new(
            self.id(),
            self.durability.pace(),
            &self.clock,
            &self.contacts,
            self.registry(),
        )
    }

    /// Everyone that this member may have to send to, in order of id.
    pub fn peers(&self) -> Vec<MemberInfo> {
        let promises = self.local.promises();
        let mut peers: Vec<MemberInfo> = Vec::new();
        // The first address found for a member is kept, so the newest sources come first.
        let mut add = |peer: &MemberInfo| {
            let position = peers.binary_search_by_key(&peer.id, |known| known.id);
            if let Some(position) = position.err().filter(|_| peer.id != self.id()) {
                peers.insert(position, peer.clone());
            }
        };
        if !self.is_established() || promises.fence.is_some() {
            promises.plans().flat_map(Plan::members).for_each(&mut add);
        }
        for registry in self.timeline.present_and_future() {
            registry.members().iter().for_each(|member| add(&member.info));
        }
        let other_plans = promises.plans().filter(|plan| plan.epoch() != self.epoch());
        other_plans.flat_map(Plan::members).chain(self.contacts.probed()).for_each(add);
        peers
    }
}

/// What goes out with the next `Ready`.
impl<S: Storage> Parts<S> {
    /// For changing the promises. The change is durable before any later message leaves.
    pub fn promise(&mut self) -> &mut Promises {
        self.outbox.ask_for_chores();
        self.local.promise()
    }

    /// A bare member sends none: its peers may be `RawNode`s, which could not read them.
    pub fn send(&mut self, to: MemberId, signal: Signal) {
        if !self.local.is_bare() {
            self.outbox.send(to, signal);
        }
    }

    /// Allows one reply a tick to a sender whose envelopes are being dropped.
    pub fn may_tell(&mut self, header: &Header) -> bool {
        self.contacts.may_tell(header, self.clock.now())
    }

    pub fn broadcast(&mut self, signal: &Signal) {
        for peer in self.peers() {
            self.send(peer.id, signal.clone());
        }
    }

    pub fn emit(&mut self, event: Event) {
        event.log(&self.settings.logger);
        self.outbox.emit(event);
    }

    pub fn emit_all(&mut self, events: impl IntoIterator<Item = Event>) {
        events.into_iter().for_each(|event| self.emit(event));
    }
}

/// Keeping raft-rs and the registry in step.
impl<S: Storage> Parts<S> {
    /// Lets the timeline see the entries that raft-rs has taken since the last `Ready`.
    #[inline]
    pub fn read_new_entries(&mut self) {
        self.timeline.observe(self.raft.new_entries());
    }

    /// Brings a new `RawNode` in line with the registry.
    pub fn attach_raft(&mut self) {
        self.raft.configure(self.timeline.registry());
        self.raft.storage_mut().note_registry(&self.timeline);
        self.raft.storage_mut().set_bare(self.local.is_bare());
        self.review_batching();
    }

    /// raft-rs can batch entries into an append that they do not follow. The layer drops such a
    /// message, but a `RawNode` takes it and can lose an entry that it has acknowledged.
    pub fn review_batching(&mut self) {
        self.raft.set_batch_append(self.settings.raft.batch_append && !self.local.is_bare());
    }
}
