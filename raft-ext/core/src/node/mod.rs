//! The node: it routes ticks, envelopes and requests to the parts that deal with them.
//!
//! [`Node`] decides little itself. Each concern keeps its own state, and borrows the [`Parts`] that
//! they share to act. From the top down, each row using only those below it:
//!
//! | Modules | Job |
//! |---|---|
//! | `start`, `tick`, `inbound`, `verbs`, `tuning`, `snapshots`, `cycle`, `applying`, `view`, `bare` | `Node`'s methods, which route |
//! | `recovery` | an emergency, from the plan to the return of the fenced |
//! | `requests`, `admission` | what clients have under way; whom and what the member believes |
//! | `proposals`, `reads`, `changes` | writes, linearizable reads, and changes to the registry |
//! | `election` | when to campaign, take over and hand over |
//! | `greetings`, `heartbeats`, `health` | finding out who is there, and whether anything commits |
//! | `parts` | what they all share, and what the member may do |
//! | `raft` | the only code that touches raft-rs's internals |
//! | `config`, `storage`, `load`, `import`, `ready`, `outbox`, `event`, `status` | what the embedder gives and gets |

mod admission;
mod applying;
mod bare;
mod changes;
pub(crate) mod config;
mod cycle;
mod election;
pub(crate) mod event;
mod greetings;
mod health;
mod heartbeats;
mod import;
mod inbound;
#[cfg(feature = "simulation")]
mod invariants;
mod load;
mod outbox;
mod parts;
mod proposals;
mod raft;
mod reads;
pub(crate) mod ready;
mod recovery;
mod registry_events;
mod requests;
mod snapshots;
mod start;
pub(crate) mod status;
pub(crate) mod storage;
mod tick;
mod tuning;
mod verbs;
mod view;

use std::sync::Arc;

use crate::node::admission::histories::Alarms;
use crate::node::cycle::Buffers;
use crate::node::election::Elections;
use crate::node::parts::{Act, Parts, PerPeer};
use crate::node::recovery::{Recovering, Recovery};
use crate::node::requests::Requests;
use crate::node::storage::Storage;
use crate::registry::Registry;
use crate::types::{Epoch, MemberId, Refusal, ReleaseLine, Tick};

/// A [`RawNode`](::raft::RawNode) with a registry, version checks and emergencies.
///
/// Feed it with [`tick`](Self::tick), [`step`](Self::step) and your requests. Then, while
/// [`has_ready`](Self::has_ready), take a [`Ready`](crate::Ready) and:
///
/// 1. Send [`take_messages`](crate::Ready::take_messages).
/// 2. Store [`take_write`](crate::Ready::take_write) atomically or
///    [in parts](crate::Write::split), so that the storage reads it back.
/// 3. Apply the write's snapshot or [rewind](crate::Rewind::keep), then the committed entries;
///    serve the read states. A state machine on disk follows a snapshot or a rewind only once that
///    is durable, since the log must account for whatever it holds after a crash.
/// 4. Once the write is persisted, send the persisted messages and act on the events.
/// 5. Call [`advance`](Self::advance), and carry out the [`LightReady`](crate::LightReady).
///
/// To persist in the background, call [`advance_append_async`](Self::advance_append_async) after
/// step 2 and [`on_persist_ready`](Self::on_persist_ready) later. As with raft-rs, do not feed the
/// node between `ready` and `advance*`, and it panics if the storage fails to read what it stored.
/// From time to time, check [`snapshot_wanted`](Self::snapshot_wanted).
///
/// # Example
///
/// A cluster of one commits a write. It has no peers to send to, and never meets a snapshot or a
/// rewind; the `ready_loop` example has the whole loop, and the storage.
///
/// ```
/// # use raft_ext_core as raft_ext;
/// use raft_ext::{ClusterId, Config, MemberId, MemberInfo, Node, Role};
/// # mod support { include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/mod.rs")); }
/// # use support::MyStorage;
///
/// let me = MemberInfo::new(MemberId(1), "a".parse()?, "localhost:7001".parse()?);
/// let seed = 0x5eed; // Draw a new one on every start.
/// let mut config = Config::new(ClusterId(1), me.clone(), "1.0.0".parse()?, seed);
/// config.founders = vec![(me, Role::Voter)];
/// let logger = slog::Logger::root(slog::Discard, slog::o!());
/// let mut node = Node::new(&config, MyStorage::default(), &logger)?;
///
/// node.campaign()?;
/// node.propose("request 1", "colour=teal")?;
///
/// let mut committed = Vec::new();
/// while node.has_ready() {
///     let mut ready = node.ready();
///     node.mut_store().write(ready.take_write())?;
///     committed.extend(ready.take_committed_entries());
///     committed.extend(node.advance(ready).take_committed_entries());
///     node.advance_apply();
/// }
/// // The layer's own entries come as empty ones.
/// committed.retain(|entry| !entry.data.is_empty());
/// assert_eq!(committed[0].get_data(), b"colour=teal");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Node<S: Storage> {
    parts: Parts<S>,
    elections: Elections,
    requests: Requests,
    alarms: Alarms,
    recovery: Recovery,
    buffers: Buffers,
    /// When each peer last answered as a bare member with this one's settings.
    bare_answers: PerPeer<Tick>,
}

impl<S: Storage> Node<S> {
    /// This member's id.
    #[inline]
    pub fn id(&self) -> MemberId {
        self.parts.id()
    }

    /// The epoch that this member is in.
    #[inline]
    pub fn epoch(&self) -> Epoch {
        self.parts.epoch()
    }

    /// The Raft term.
    #[inline]
    pub fn term(&self) -> u64 {
        self.parts.raft.term()
    }

    /// The leader, if one is known.
    #[inline]
    pub fn leader(&self) -> Option<MemberId> {
        self.parts.raft.leader()
    }

    /// Whether this member leads.
    #[inline]
    pub fn is_leader(&self) -> bool {
        self.parts.is_leader()
    }

    /// The registry, as of the last entry that is committed and durable here.
    #[inline]
    pub fn registry(&self) -> &Arc<Registry> {
        self.parts.registry()
    }

    /// Whether what `line` introduced may be used. Propose such entries with
    /// [`propose_gated`](Self::propose_gated), because a downgrade can begin at any time.
    pub fn is_active(&self, line: ReleaseLine) -> bool {
        self.parts.is_active(line)
    }

    /// Whether this member takes reads and writes at present, and if not, why.
    #[inline]
    pub fn availability(&self) -> Result<(), Refusal> {
        self.parts.may(Act::TakeRequests)
    }

    /// The storage.
    #[inline]
    pub fn store(&self) -> &S {
        self.parts.raft.storage().store()
    }

    /// The storage, for carrying out writes, storing snapshots and compacting.
    #[inline]
    pub fn mut_store(&mut self) -> &mut S {
        self.parts.raft.storage_mut().mut_store()
    }

    fn recovering(&mut self) -> Recovering<'_, S> {
        Recovering::new(&mut self.recovery, &mut self.parts, &mut self.requests, &mut self.alarms)
    }

    #[inline]
    fn follow_leadership(&mut self) {
        self.requests.follow_leadership(&mut self.parts);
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
