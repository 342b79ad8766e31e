//! The embedder that the cluster runs, of which one that never awaits is a special case.

use super::contents::Contents;
use super::disk_faults::DiskFaults;
use super::embedder::{Embedder, MachineFiles};
use super::outside::Outside;
use crate::conformance::support::BoxError;
use crate::node::Node;
use crate::node::config::Config;
use crate::node::storage::Storage;
use crate::types::{Binary, Refusal, ReleaseLine};

/// [`Embedder`], for a store whose loop and storage are `async`.
///
/// The kit awaits one call at a time, and no simulated time passes meanwhile. So a seed gives the
/// same run however long each takes, as long as no call leaves a task of its own running.
#[allow(async_fn_in_trait, reason = "a check stays on its task, so nothing need be `Send`")]
pub trait AsyncEmbedder: Sized {
    /// As [`Embedder::Disk`].
    type Disk;
    /// As [`Embedder::Storage`].
    type Storage: Storage;

    /// As [`Embedder::start`].
    async fn start(config: Config, disk: &mut Self::Disk) -> Result<Self, BoxError>;

    /// As [`Embedder::node`].
    fn node(&mut self) -> &mut Node<Self::Storage>;

    /// As [`Embedder::work`].
    async fn work(&mut self, outside: &mut Outside) -> Result<(), BoxError>;

    /// As [`Embedder::compact`].
    async fn compact(&mut self, outside: &mut Outside) -> Result<(), BoxError>;

    /// As [`Embedder::crash`].
    async fn crash(self, disk: &mut Self::Disk);

    /// As [`Embedder::propose`]. It must not wait for the write to commit.
    async fn propose(&mut self, write: u64) -> Result<(), Refusal>;

    /// As [`Embedder::contents`].
    async fn contents(&mut self) -> Result<Contents, BoxError>;

    /// As [`Embedder::machine_files`].
    async fn machine_files(
        _disk: &mut Self::Disk,
        _action: MachineFiles,
    ) -> Result<bool, BoxError> {
        Ok(false)
    }

    /// As [`Embedder::start_read`]. It must not wait for the answer.
    async fn start_read(&mut self, _read: u64) -> Result<(), Refusal> {
        Ok(())
    }

    /// As [`Embedder::disk_faults`].
    fn disk_faults(&self) -> Option<&DiskFaults> {
        None
    }

    /// As [`Embedder::binaries`].
    fn binaries() -> Option<[Binary; 2]> {
        None
    }

    /// As [`Embedder::can_downgrade`].
    async fn can_downgrade(&mut self, _line: ReleaseLine) -> bool {
        true
    }
}

pub struct Blocking<E>(E);

impl<E: Embedder> AsyncEmbedder for Blocking<E> {
    type Disk = E::Disk;
    type Storage = E::Storage;

    async fn start(config: Config, disk: &mut E::Disk) -> Result<Self, BoxError> {
        E::start(config, disk).map(Self)
    }

    fn node(&mut self) -> &mut Node<E::Storage> {
        self.0.node()
    }

    async fn work(&mut self, outside: &mut Outside) -> Result<(), BoxError> {
        self.0.work(outside)
    }

    async fn compact(&mut self, outside: &mut Outside) -> Result<(), BoxError> {
        self.0.compact(outside)
    }

    async fn crash(self, disk: &mut E::Disk) {
        self.0.crash(disk);
    }

    async fn propose(&mut self, write: u64) -> Result<(), Refusal> {
        self.0.propose(write)
    }

    async fn contents(&mut self) -> Result<Contents, BoxError> {
        self.0.contents()
    }

    async fn machine_files(disk: &mut E::Disk, action: MachineFiles) -> Result<bool, BoxError> {
        E::machine_files(disk, action)
    }

    async fn start_read(&mut self, read: u64) -> Result<(), Refusal> {
        self.0.start_read(read)
    }

    fn disk_faults(&self) -> Option<&DiskFaults> {
        self.0.disk_faults()
    }

    fn binaries() -> Option<[Binary; 2]> {
        E::binaries()
    }

    async fn can_downgrade(&mut self, line: ReleaseLine) -> bool {
        self.0.can_downgrade(line)
    }
}
