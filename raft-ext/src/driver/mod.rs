//! Runs a [`Node`](crate::Node) on threads: bring a [`StateMachine`], get a [`Handle`].
//!
//! One thread steps the node, applies commands and answers reads. It takes whatever has queued
//! up as one batch, so a busier member does less work for each request. A second thread syncs
//! the store, one batch at a time, while the first goes on. Snapshots are written, sent,
//! received and restored as streams, each on a thread of its own.
//!
//! A machine that keeps its state [on disk](OnDisk) is spared most snapshots. A [`Backup`] of any
//! machine can be [imported](import) to found a new cluster, and a [`Subscription`] follows a
//! member's events or its leader.
//!
//! Left out: retries of proposals, since only the application knows which are safe to repeat,
//! and more than one Raft group to a thread.

mod backup;
mod chunks;
mod error;
mod export;
#[doc(hidden)]
mod job;
#[doc(hidden)]
pub(crate) mod log;
mod machine;
mod metrics;
mod on_disk;
mod options;
mod reply;
mod shared;
mod shell;
#[cfg(feature = "simulation")]
#[doc(hidden)]
pub mod simulation;
pub(crate) mod state_file;
#[doc(hidden)]
mod step;
mod subscription;
mod throttle;

use std::sync::Arc;

pub use crate::common::random_seed;
pub use backup::{
    Backup, BackupError, BackupInfo, BackupOrigin, BackupReader, ImportError, import,
};
pub use error::{BoxError, Error, StartFailure, StopReason, Uncertainty};
pub use export::{Export, OldState, QuarantinedEntry};
pub use machine::{SnapshotWriter, StateMachine};
pub use metrics::{Histogram, Metrics, TimedEvent, Transfer, TransferPhase};
pub use on_disk::{OnDisk, Syncer};
pub use options::Options;
pub use reply::{Applied, Reply};
pub use shell::handle::Handle;
pub use subscription::{Leadership, Stopped, Subscription, SubscriptionError};

use crate::Config;
use crate::common::reseeded;
use crate::store::Store;
use crate::transport::Transport;

/// Starts a member.
///
/// It checks the store, lets the node judge the configuration and the binary, and only then
/// brings `machine` up to the stored snapshot. The driver sets `config.raft.applied` and
/// `config.position` itself.
///
/// # Example
///
/// Three founders in two zones, in one process. A real store gives each a durable store and a
/// network transport. `Counter` is the example of [`StateMachine`].
///
/// ```
/// use raft_ext::driver::{self, Options};
/// use raft_ext::{ClusterId, Config, MemberId, MemberInfo, Role};
/// use raft_ext::{store::MemoryStore, transport::MemoryNetwork};
/// # mod doc { include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/doc/mod.rs")); }
/// # use doc::Counter;
///
/// let mut founders = Vec::new();
/// for (id, zone) in [(1, "a"), (2, "a"), (3, "b")] {
///     let info = MemberInfo::new(MemberId(id), zone.parse()?, format!("host{id}:7000").parse()?);
///     founders.push((info, Role::Voter));
/// }
///
/// let network = MemoryNetwork::new();
/// let mut members = Vec::new();
/// for (me, _) in &founders {
///     let mut config = Config::new(ClusterId(7), me.clone(), "1.0.0".parse()?, driver::random_seed());
///     config.founders = founders.clone();
///     let (store, transport) = (MemoryStore::new(), network.transport(me.id));
///     members.push(driver::start(&config, Options::default(), store, transport, Counter(0))?);
/// }
///
/// // A member answers this at once. It takes writes when it has a leader.
/// assert_eq!(members[2].status().wait()?.registry.members().len(), 3);
/// # Ok::<(), driver::BoxError>(())
/// ```
pub fn start<M: StateMachine>(
    config: &Config,
    options: Options,
    store: impl Store,
    transport: impl Transport,
    machine: M,
) -> Result<Handle<M>, StartFailure> {
    shell::threads::start(&reseeded(config), options, Arc::new(store), Box::new(transport), machine)
}
