use std::any::Any;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use crate::store::StoreError;
use crate::{Exclusion, Refusal, StartError};

/// Any error of the application's.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// Why a request has no result. Unless it is [`Unknown`](Self::Unknown), it had no effect.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The node refused it.
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// Too much is under way already.
    #[error("this member has too many requests under way; slow down and try again")]
    Overloaded,
    /// The member has stopped, or is stopping.
    #[error("this member has stopped; try another")]
    Stopped,
    /// The closure of a read panicked. The member goes on.
    #[error("the query panicked: {0}")]
    QueryPanicked(String),
    /// The state machine [refuses](super::StateMachine::check_downgrade) the downgrade.
    #[error("the state cannot go back: {0}")]
    Irreversible(String),
    /// It may have taken effect, or may yet.
    #[error("the outcome is unknown: {0}; check before trying again")]
    Unknown(Uncertainty),
}

impl Error {
    /// Whether the request may have taken effect.
    pub fn is_unknown(&self) -> bool {
        matches!(self, Self::Unknown(_))
    }

    /// Whether it had no effect, and may succeed later or on another member.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::Refused(refusal) => refusal.is_transient(),
            Self::Overloaded | Self::Stopped => true,
            Self::QueryPanicked(_) | Self::Irreversible(_) | Self::Unknown(_) => false,
        }
    }

    /// A stable name for metrics and JSON.
    pub fn code(&self) -> &'static str {
        match self {
            Self::Refused(refusal) => refusal.code(),
            Self::Overloaded => "overloaded",
            Self::Stopped => "stopped",
            Self::QueryPanicked(_) => "query_panicked",
            Self::Irreversible(_) => "irreversible",
            Self::Unknown(_) => "unknown",
        }
    }
}

/// Why a member cannot tell what became of a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Uncertainty {
    /// No answer came in time.
    #[error("no answer came in time")]
    TimedOut,
    /// Leadership moved while it was under way.
    #[error("the leader changed")]
    LeaderChanged,
    /// An emergency superseded this member, and may have committed it.
    #[error("this member was fenced by an emergency")]
    Fenced,
    /// This member entered a new epoch.
    #[error("an emergency began a new epoch")]
    EpochChanged,
    /// This member caught up from a snapshot, which may include it.
    #[error("this member skipped ahead to a snapshot")]
    SnapshotSkipped,
    /// This member stopped while it was under way.
    #[error("this member stopped")]
    Stopped,
}

/// Why a member stopped.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StopReason {
    /// It was asked to.
    #[error("the member was shut down")]
    Shutdown,
    /// The cluster will not have it.
    #[error("{0}")]
    Excluded(Exclusion),
    /// Its store failed.
    #[error(transparent)]
    Store(Arc<StoreError>),
    /// Its state machine failed.
    #[error("the state machine failed at index {index}: {error}")]
    StateMachine {
        /// The entry or snapshot it was working on.
        index: u64,
        /// What it said.
        error: Arc<dyn std::error::Error + Send + Sync>,
    },
    /// One of its threads panicked, or could not be started.
    #[error("a thread of the member failed: {0}")]
    Panicked(String),
    /// It was asked to stop, and a call to its store or state machine outlasted
    /// [`stop_timeout`](super::Options::stop_timeout). The store stays open until that call
    /// returns, so end the process.
    #[error(
        "its disk or state machine did not answer in time; no acknowledged write is lost, but check the disk before you start it again"
    )]
    Stalled,
}

impl StopReason {
    /// Whether the process should exit with status 0.
    pub fn is_clean(&self) -> bool {
        matches!(self, Self::Shutdown)
    }
}

/// Why a member did not start. Its store is as it was.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StartFailure {
    /// The node refused its configuration, its binary or its data.
    #[error(transparent)]
    Node(#[from] StartError),
    /// The store cannot be read.
    #[error(transparent)]
    Store(#[from] StoreError),
    /// The state machine cannot be brought up to date.
    #[error("the state machine cannot start: {0}")]
    StateMachine(#[source] BoxError),
    /// The store is new and the state machine is not. The machine is as it was, too.
    #[error(
        "the state machine holds data, but this member's store is new; to found a cluster on that \
         data, import a backup of it and start with an empty machine; if the store's disk is not \
         mounted, mount it; if the store was lost, remove this member and add a new one under a new id"
    )]
    MachineHoldsData,
    /// The files of a machine [on disk](super::OnDisk) are missing, older than its last sync, or of
    /// another history, and the log that would rebuild them is gone.
    #[error(
        "the state machine does not hold this member's history up to entry {index}, and the store has \
         no copy of it; mount the machine's disk or put its latest files back, or remove this member and add a new \
         one under a new id"
    )]
    MachineLost {
        /// The entry up to which the store relies on the machine.
        index: u64,
    },
    /// A thread or the transport could not be started.
    #[error("cannot start the member: {0}")]
    Io(#[from] io::Error),
}

/// A failure of the store or of the state machine, at start-up or later.
#[derive(Debug)]
pub enum Fault {
    Store(StoreError),
    Machine(u64, BoxError),
}

impl Fault {
    pub fn machine(index: u64) -> impl Fn(BoxError) -> Self {
        move |error| Self::Machine(index, error)
    }
}

impl From<StoreError> for Fault {
    fn from(error: StoreError) -> Self {
        Self::Store(error)
    }
}

impl From<Fault> for StartFailure {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Store(error) => Self::Store(error),
            Fault::Machine(_, error) => Self::StateMachine(error),
        }
    }
}

impl From<Fault> for StopReason {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Store(error) => error.into(),
            Fault::Machine(index, error) => Self::StateMachine { index, error: error.into() },
        }
    }
}

impl From<StoreError> for StopReason {
    fn from(error: StoreError) -> Self {
        Self::Store(Arc::new(error))
    }
}

/// Turns an unwind into a reason to stop. That is also how a failed read of the log leaves raft-rs.
pub(super) fn guarded<T>(work: impl FnOnce() -> T) -> Result<T, StopReason> {
    catch_unwind(AssertUnwindSafe(work)).map_err(|payload| match payload.downcast::<StoreError>() {
        Ok(error) => (*error).into(),
        Err(payload) => StopReason::Panicked(panic_text(&*payload)),
    })
}

pub(super) fn panic_text(payload: &(dyn Any + Send)) -> String {
    let text = payload.downcast_ref::<String>().map(String::as_str);
    text.or(payload.downcast_ref::<&str>().copied()).unwrap_or("it panicked").to_owned()
}
