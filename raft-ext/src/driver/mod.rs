//! Runs a [`Node`](crate::Node) on threads: bring a [`StateMachine`], get a [`Handle`].
//!
//! One thread steps the node, applies commands and answers reads. It takes whatever has queued
//! up as one batch, so a busier member does less work for each request. A second thread syncs
//! the store, one batch at a time, while the first goes on. Snapshots are written, sent,
//! received and restored as streams, each on a thread of its own.
//!
//! Left out: retries of proposals, since only the application knows which are safe to repeat,
//! and more than one Raft group to a thread.

mod error;
mod export;
mod handle;
pub(crate) mod log;
mod machine;
mod mailbox;
mod member;
mod metrics;
mod options;
mod reply;
mod shared;
pub(crate) mod state_file;
mod watchdog;

use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

pub use error::{Error, StartFailure, StopReason, Uncertainty};
pub use export::{Export, OldState, QuarantinedEntry};
pub use handle::Handle;
pub use machine::{BoxError, SnapshotWriter, StateMachine};
pub use metrics::{Histogram, Metrics, TimedEvent, Transfer, TransferPhase};
pub use options::Options;
pub use reply::{Applied, Reply, Stopped};

use crate::Config;
use crate::store::Store;
use crate::transport::Transport;

/// Starts a member.
///
/// It checks the store, lets the node judge the configuration and the binary, and only then
/// brings `machine` up to the stored snapshot. The driver sets `config.raft.applied` itself.
pub fn start<M: StateMachine>(
    config: &Config,
    options: Options,
    store: impl Store,
    transport: impl Transport,
    machine: M,
) -> Result<Handle<M>, StartFailure> {
    options.validate()?;
    let (store, transport) = (Arc::new(store), Box::new(transport));
    member::start(config, options, store, transport, machine)
}

/// A seed for [`Config::new`] that differs on every call.
pub fn random_seed() -> u64 {
    getrandom::u64().unwrap_or_else(|_| RandomState::new().hash_one(std::time::SystemTime::now()))
}

/// No lock here is held across a step that could panic half done.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
