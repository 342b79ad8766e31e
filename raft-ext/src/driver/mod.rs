//! Runs a [`Node`](crate::Node) on threads: bring a [`StateMachine`], get a [`Handle`].
//!
//! One thread at a time steps the node, applies commands and answers reads. It takes whatever has
//! queued up as one batch, so a busier member does less work for each request. Another syncs the
//! store meanwhile, one batch at a time. Snapshots are written, sent, received and restored as
//! streams, each on a thread of its own.
//!
//! A machine that keeps its state [on disk](OnDisk) is spared most snapshots. A [`Backup`] of any
//! machine can be [imported](import) to found a new cluster, and a [`Subscription`] follows a
//! member's events, its leader or its availability.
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
#[cfg(unix)]
mod space;
pub(crate) mod state_file;
#[doc(hidden)]
mod step;
mod subscription;
mod throttle;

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
pub use shell::threads::start;
#[cfg(unix)]
pub use space::{DiskSpace, Footprint};
pub use subscription::{Availability, Leadership, Stopped, Subscription, SubscriptionError};
