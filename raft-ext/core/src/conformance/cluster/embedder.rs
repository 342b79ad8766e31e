//! What an embedder gives the cluster.

use super::contents::Contents;
use super::disk_faults::DiskFaults;
use super::outside::Outside;
use crate::conformance::support::BoxError;
use crate::node::Node;
use crate::node::config::Config;
use crate::node::storage::Storage;
use crate::types::{Binary, Refusal, ReleaseLine};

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

    /// If the node has a checkpoint, stores that or a snapshot, and drops the log behind it.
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

    /// Begins the linearizable read with this number, which a later turn of your loop
    /// [answers](Outside::answer) or gives up. By default reads are left out.
    fn start_read(&mut self, _read: u64) -> Result<(), Refusal> {
        Ok(())
    }

    /// What this member's storage asks before each write and sync. By default its disk never fails.
    fn disk_faults(&self) -> Option<&DiskFaults> {
        None
    }

    /// Two binaries of your store: an older, and one of the line that follows it. The cluster is
    /// upgraded and downgraded between them, so `start` must act as its [`Config::binary`] would.
    /// By default every member runs 1.0.0 throughout.
    fn binaries() -> Option<[Binary; 2]> {
        None
    }

    /// Whether the state as it is now can be written for `line`. If not, no downgrade is made.
    fn can_downgrade(&mut self, _line: ReleaseLine) -> bool {
        true
    }
}

/// What an operator does with a state machine's files.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MachineFiles {
    /// Makes a copy of them, in place of any earlier one.
    Copy,
    /// Replaces them with that copy, after an emergency. The member may then refuse to start.
    PutBack,
    /// Deletes them, because it did refuse. It must then rebuild the state from its storage. If
    /// that keeps only a checkpoint, bring back the files that `PutBack` replaced.
    Remove,
}
