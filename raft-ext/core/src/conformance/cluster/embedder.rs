//! What an embedder gives the cluster, and the world as its loop sees it.

use std::hash::{DefaultHasher, Hash, Hasher};

use crate::conformance::support::BoxError;
use crate::message::Envelope;
use crate::node::Node;
use crate::node::config::Config;
use crate::node::event::Event;
use crate::node::storage::Storage;
use crate::types::Refusal;

/// One running member of your store: its node, its storage, its `Ready` loop and its state machine.
///
/// [`check_embedder`](super::check_embedder) ticks and steps the node, and plays the operator.
/// Everything that is stored, sent or applied goes through your code.
pub trait Embedder: Sized {
    /// What outlives a crash: a directory, or a value that stands for one.
    type Disk;
    /// The node's storage.
    type Storage: Storage;

    /// Starts a member, on an empty disk or after a crash.
    ///
    /// Add to `config` where your state machine stands, and any settings of your own. Leave the
    /// election and heartbeat ticks as they are.
    fn start(config: Config, disk: &mut Self::Disk) -> Result<Self, BoxError>;

    /// Its node.
    fn node(&mut self) -> &mut Node<Self::Storage>;

    /// One turn of your loop: handle a `Ready` if there is one, and make a snapshot if one is
    /// [wanted](Node::snapshot_wanted). It is called for as long as the node has a `Ready`, and
    /// once more at every tick, so work that a turn leaves in the background can end in a later one.
    fn work(&mut self, outside: &mut Outside) -> Result<(), BoxError>;

    /// Stores a snapshot and drops the log behind it, if the node has a checkpoint.
    fn compact(&mut self, outside: &mut Outside) -> Result<(), BoxError>;

    /// Loses power. Leave on `disk` what had been synced, and no more.
    fn crash(self, disk: &mut Self::Disk);

    /// Proposes the write with this number, such as a put of that key. No number is used twice.
    fn propose(&mut self, write: u64) -> Result<(), Refusal>;

    /// Reads the state machine as it is now.
    fn contents(&mut self) -> Result<Contents, BoxError>;

    /// For a state machine with files of its own: handles those, and leaves the log alone. The
    /// member is not running. Return whether you did; by default these faults are left out.
    fn machine_files(_disk: &mut Self::Disk, _action: MachineFiles) -> Result<bool, BoxError> {
        Ok(false)
    }
}

/// What an operator does with a state machine's files.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MachineFiles {
    /// Makes a copy of them, in place of any earlier one.
    Copy,
    /// Replaces them with that copy, after an emergency. The member may then refuse to start.
    PutBack,
    /// Deletes them, because it did refuse. It must then rebuild the state from its storage.
    Remove,
}

/// What a state machine holds.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Contents {
    pub(super) applied: u64,
    /// In order of number, repeats included.
    pub(super) writes: Vec<u64>,
    pub(super) digest: u64,
}

impl Contents {
    /// A state that has applied the log through `applied`, and shows these writes, in any order.
    /// If it shows that a write took effect twice, name that twice.
    pub fn new(applied: u64, writes: impl IntoIterator<Item = u64>) -> Self {
        let mut writes = Vec::from_iter(writes);
        writes.sort_unstable();
        Self { applied, writes, digest: 0 }
    }

    /// Adds anything else that must be the same on all members at that index.
    #[must_use]
    pub fn with_state(self, state: impl Hash) -> Self {
        let mut hasher = DefaultHasher::new();
        (self.digest, state).hash(&mut hasher);
        Self { digest: hasher.finish(), ..self }
    }

    pub(super) fn holds(&self, write: u64) -> bool {
        self.writes.binary_search(&write).is_ok()
    }
}

/// The network, the operator and the power supply, for one turn of a loop.
#[derive(Debug, Default)]
pub struct Outside {
    pub(super) sent: Vec<Envelope>,
    pub(super) events: Vec<Event>,
    /// How many more chances to crash will be passed up, if a crash is coming.
    pub(super) fuse: Option<u64>,
    pub(super) is_cut: bool,
}

impl Outside {
    /// Sends envelopes. The cluster [reports](Node::report_snapshot) on snapshots for you.
    pub fn send(&mut self, envelopes: impl IntoIterator<Item = Envelope>) {
        self.sent.extend(envelopes.into_iter().filter(|_| !self.is_cut));
    }

    /// Passes on the node's events.
    pub fn report(&mut self, events: impl IntoIterator<Item = Event>) {
        self.events.extend(events.into_iter().filter(|_| !self.is_cut));
    }

    /// Lets the power fail here. Call it before each step that makes something durable, and
    /// return its error at once. Without it, a member crashes only between turns.
    pub fn may_crash(&mut self) -> Result<(), PowerCut> {
        self.is_cut |= self.fuse == Some(0);
        self.fuse = self.fuse.map(|left| left.saturating_sub(1));
        if self.is_cut { Err(PowerCut) } else { Ok(()) }
    }
}

/// The power has failed. [`Embedder::crash`] comes next.
#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("the test has cut the power")]
#[non_exhaustive]
pub struct PowerCut;
