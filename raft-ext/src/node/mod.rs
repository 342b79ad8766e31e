//! The node: it routes ticks, envelopes and requests between raft-rs and the layer's parts.
//!
//! | Module | Job |
//! |---|---|
//! | `start` | checks the storage and builds the node |
//! | `inbound` | checks and routes each envelope |
//! | `admission`, `alarms` | whom it listens to: disks, versions and levels; other histories |
//! | `clock`, `gating`, `succession` | ticks and campaigns; the restart gate; hand-overs |
//! | `propose`, `forwarding`, `reading`, `changes` | what the application and the operator ask for |
//! | `health`, `take_over` | whether the leader can commit, and replacing one that cannot |
//! | `leading` | which control entry a leader appends next |
//! | `applying` | carries the registry's steps over to raft-rs |
//! | `cycle` | `ready` and `advance` |
//! | `planning`, `sealing`, `fencing`, `entering` | an emergency, in that order |
//! | `view` | status, peers and checkpoints |

mod admission;
mod alarms;
mod applying;
mod changes;
mod clock;
mod cycle;
mod entering;
mod fencing;
mod forwarding;
mod gating;
mod health;
mod inbound;
#[cfg(feature = "simulation")]
mod invariants;
mod leading;
mod planning;
mod propose;
mod reading;
mod sealing;
mod start;
mod succession;
mod take_over;
mod view;

use std::sync::Arc;

use raft::{INVALID_ID, RawNode, StateRole};

use crate::alarm::Alarms;
use crate::backlog::Backlog;
use crate::contacts::{Contacts, Tick};
use crate::durability::Durability;
use crate::emergency::coordinator::{Probe, Sealing};
use crate::emergency::promises::Promises;
use crate::envelope::{Header, Signal, Standing};
use crate::gate::Gate;
use crate::ids::Nonces;
use crate::ledger::Ledger;
use crate::local::Local;
use crate::log::Log;
use crate::outbox::Outbox;
use crate::reads::{Reads, Rounds};
use crate::ready::Work;
use crate::requests::Requests;
use crate::tickets::{Arrived, Issued};
use crate::{
    Binary, Epoch, Event, Exclusion, MemberId, MemberInfo, Operator, ProtocolLevel, PublishedKey,
    Refusal, Registry, ReleaseLine, Storage,
};
use clock::{Clock, Leadership};
use entering::Entering;
use health::Progress;
use take_over::Bid;

/// A [`raft::RawNode`] with a registry, version checks and emergencies.
///
/// Feed it with [`tick`](Self::tick), [`step`](Self::step) and your requests. Then, while
/// [`has_ready`](Self::has_ready), take a [`Ready`](crate::Ready) and:
///
/// 1. Send [`take_messages`](crate::Ready::take_messages).
/// 2. Store [`take_write`](crate::Ready::take_write) atomically, so that the storage reads it back.
/// 3. Apply the write's snapshot or [rewind](crate::Rewind::keep), then the committed entries;
///    serve the read states.
/// 4. Once the write is persisted, send the persisted messages and act on the events.
/// 5. Call [`advance`](Self::advance), and carry out the [`LightReady`](crate::LightReady).
///
/// To persist in the background, call [`advance_append_async`](Self::advance_append_async) after
/// step 2 and [`on_persist_ready`](Self::on_persist_ready) later. As with raft-rs, do not feed the
/// node between `ready` and `advance*`, and it panics if the storage fails to read what it stored.
/// From time to time, check [`snapshot_wanted`](Self::snapshot_wanted).
pub struct Node<S: Storage> {
    raw: RawNode<Log<S>>,
    settings: Settings,
    local: Local,
    ledger: Ledger,
    durability: Durability,
    /// The last index handed to the state machine, and the last that it has applied.
    handed: u64,
    applied: u64,
    /// How far a state machine on disk may have got in an earlier run.
    maybe_applied: u64,
    clock: Clock,
    leadership: Leadership,
    progress: Progress,
    bid: Bid,
    contacts: Contacts,
    nonces: Nonces,
    gate: Gate,
    /// Something has happened that the next `ready` must follow up.
    chores_due: bool,
    fenced_messages: u64,
    requests: Requests,
    // Boxed parts are absent while unused, because a process may hold thousands of idle nodes.
    spare: Option<Box<Work>>,
    outbox: Option<Box<Outbox>>,
    reading: Option<Box<(Reads, Rounds)>>,
    backlog: Option<Box<Backlog>>,
    issued: Option<Box<Issued>>,
    arrived: Option<Box<Arrived>>,
    trouble: Option<Box<Trouble>>,
}

/// What is kept of the `Config`.
struct Settings {
    raft: raft::Config,
    member: MemberInfo,
    binary: Binary,
    operators: Box<[Operator]>,
    published_keys: Box<[PublishedKey]>,
    max_level: ProtocolLevel,
    applied_is_exact: bool,
    adopt: bool,
    promotion_lag: u64,
    logger: slog::Logger,
}

/// What an emergency, an alarm or an exclusion needs in memory.
#[derive(Default)]
struct Trouble {
    probes: Vec<Probe>,
    sealing: Option<Sealing>,
    /// The first plan that this run was sealed for. Every later seal has a higher number.
    first_seal: Option<Epoch>,
    entering: Option<Entering>,
    rejoin_refusal: Option<Refusal>,
    exclusion: Option<Exclusion>,
    alarms: Alarms,
    unverified: Option<Epoch>,
    /// When a member of another cluster was last reported.
    warned: Tick,
}

impl<S: Storage> Node<S> {
    /// This member's id.
    #[inline]
    pub fn id(&self) -> MemberId {
        self.local.member
    }

    /// The epoch that this member is in.
    #[inline]
    pub fn epoch(&self) -> Epoch {
        self.local.epoch()
    }

    /// The Raft term.
    #[inline]
    pub fn term(&self) -> u64 {
        self.raw.raft.term
    }

    /// The leader, if one is known.
    #[inline]
    pub fn leader(&self) -> Option<MemberId> {
        Some(self.raw.raft.leader_id).filter(|id| *id != INVALID_ID).map(MemberId)
    }

    /// Whether this member leads.
    #[inline]
    pub fn is_leader(&self) -> bool {
        self.raw.raft.state == StateRole::Leader
    }

    /// The registry, as of the last entry that is committed and durable here.
    #[inline]
    pub fn registry(&self) -> &Arc<Registry> {
        self.ledger.registry()
    }

    /// Whether what `line` introduced may be used. Propose such entries with
    /// [`propose_gated`](Self::propose_gated), because a downgrade can begin at any time.
    pub fn is_active(&self, line: ReleaseLine) -> bool {
        line <= self.local.line && self.registry().is_active(line)
    }

    /// The storage.
    #[inline]
    pub fn store(&self) -> &S {
        self.raw.store().store()
    }

    /// The storage, for carrying out writes, storing snapshots and compacting.
    #[inline]
    pub fn mut_store(&mut self) -> &mut S {
        self.raw.mut_store().mut_store()
    }

    /// Whether it has applied the entry that began its epoch. Until then its registry is of an
    /// earlier one, and says nothing about who is a member now.
    fn is_established(&self) -> bool {
        self.registry().epoch() == self.epoch()
    }

    /// Why this member takes no part in Raft, if it does not.
    #[inline]
    fn halt(&self) -> Result<(), Refusal> {
        if self.local.promises.is_none() && self.trouble.is_none() {
            return Ok(());
        }
        match (self.exclusion(), self.local.seal(), &self.local.fence) {
            (Some(Exclusion::Removed), ..) => Err(Refusal::Retired { member: self.id() }),
            (Some(Exclusion::DiskLost), ..) => Err(Refusal::DiskLost { member: self.id() }),
            (Some(Exclusion::Version(refusal)), ..) => Err(refusal.clone()),
            (Some(Exclusion::WrongZone { registered }), ..) => {
                Err(Refusal::WrongZone { registered: registered.clone() })
            }
            (Some(Exclusion::Unreadable(_)), ..) => Err(Refusal::Unreadable),
            _ if let Some(epoch) = self.unverified() => Err(Refusal::CannotVerify { epoch }),
            (_, Some(plan), _) => Err(Refusal::Sealed { epoch: plan.epoch() }),
            (.., Some(record)) => Err(Refusal::Fenced { epoch: record.epoch() }),
            _ if self.is_rewriting() => {
                Err(self.local.fenced_by().map_or(Refusal::Busy, |epoch| Refusal::Fenced { epoch }))
            }
            _ => Ok(()),
        }
    }

    /// Whether it has been told that an emergency left it out, and has yet to enter another epoch.
    #[inline]
    fn has_left_epoch(&self) -> bool {
        self.local.fence.is_some() || self.unverified().is_some()
    }

    #[inline]
    fn exclusion(&self) -> Option<&Exclusion> {
        self.trouble.as_ref()?.exclusion.as_ref()
    }

    /// Whether it must leave even an emergency's messages and requests alone.
    #[inline]
    fn is_frozen(&self) -> bool {
        self.exclusion().is_some() || self.is_rewriting()
    }

    fn exclude(&mut self, exclusion: Exclusion) {
        if self.exclusion().is_some() {
            return;
        }
        if exclusion == Exclusion::DiskLost {
            (self.local.disk_lost, self.durability.record_due) = (true, true);
        }
        self.trouble().exclusion = Some(exclusion.clone());
        self.withdraw();
        self.raw.raft.msgs.clear();
        self.abandon_changes();
        self.abandon_emergencies();
        self.emit(Event::Excluded(exclusion));
    }

    /// Stops leading, campaigning and reading, once `halt` gives a reason.
    fn withdraw(&mut self) {
        self.raw.raft.become_follower(self.term(), INVALID_ID);
        self.note_leadership();
        self.abandon_reads();
    }

    #[inline]
    fn header(&self) -> Header {
        let standing = match self.local.promises.as_deref() {
            _ if self.unverified().is_some() => Standing::Fenced,
            Some(promises) if promises.fenced_by().is_some() => Standing::Fenced,
            // As in its answer to a probe, by which a plan may have given it up.
            Some(promises) if promises.returning.is_some() && !self.is_established() => {
                Standing::Fenced
            }
            Some(promises) if promises.seal().is_some() => Standing::Sealed,
            _ if self.is_leader() => self.leadership.standing,
            _ => Standing::Active,
        };
        Header {
            cluster: self.local.cluster,
            from: self.id(),
            disk: self.local.disk,
            epoch: self.epoch(),
            line: self.local.line,
            follows: self.settings.binary.follows(),
            version_at: self.registry().versions.changed_at,
            standing,
            max_level: self.settings.max_level,
            lineage: self.registry().lineage(),
            vitals: self.vitals(),
        }
    }

    /// For changing the local record. The change is durable before any later message leaves.
    fn promise(&mut self) -> &mut Promises {
        (self.durability.record_due, self.chores_due) = (true, true);
        self.local.promises_mut()
    }

    fn trouble(&mut self) -> &mut Trouble {
        self.trouble.get_or_insert_default()
    }

    fn outbox(&mut self) -> &mut Outbox {
        self.outbox.get_or_insert_default()
    }

    fn send(&mut self, to: MemberId, signal: Signal) {
        self.outbox().send(to, signal);
    }

    fn broadcast(&mut self, signal: &Signal) {
        for peer in self.peers() {
            self.send(peer.id, signal.clone());
        }
    }

    fn emit(&mut self, event: Event) {
        event.log(&self.settings.logger);
        self.outbox().emit(event);
    }

    fn emit_all(&mut self, events: impl IntoIterator<Item = Event>) {
        events.into_iter().for_each(|event| self.emit(event));
    }
}

impl<S: Storage> std::fmt::Debug for Node<S> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Node")
            .field("id", &self.id())
            .field("epoch", &self.epoch())
            .field("term", &self.term())
            .finish_non_exhaustive()
    }
}
