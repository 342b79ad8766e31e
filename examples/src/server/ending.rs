//! Why a member ends in failure, and whether starting it again could help.

use std::error::Error;
use std::io;
use std::path::Path;

use raft_ext::MemberId;
use raft_ext::admin::Failure;
use raft_ext::driver::{StartFailure, StopReason};
use raft_ext::store::StoreError;

pub(super) struct Ending {
    pub failure: Failure,
    /// It will end so again, until a person has changed something.
    pub is_permanent: bool,
}

impl Ending {
    pub fn of_store(directory: &Path, error: &StoreError) -> Self {
        Self { failure: Failure::file(directory, error), is_permanent: store_stays_so(error) }
    }

    pub fn of_state(error: io::Error) -> Self {
        Self { is_permanent: machine_stays_so(&error), failure: Failure::refused("start", error) }
    }

    pub fn of_start(error: &StartFailure) -> Self {
        let is_permanent = match error {
            StartFailure::Store(error) => store_stays_so(error),
            StartFailure::StateMachine(error) => machine_stays_so(&**error),
            StartFailure::Io(_) => false,
            _ => true,
        };
        Self { failure: Failure::refused("start", error), is_permanent }
    }

    pub fn of_stop(id: MemberId, reason: &StopReason) -> Self {
        let is_permanent = match reason {
            StopReason::Excluded(_) => true,
            StopReason::Store(error) => store_stays_so(error),
            StopReason::StateMachine { error, .. } => machine_stays_so(&**error),
            _ => false,
        };
        let failure = Failure::refused("stopped", format!("member {id} stopped: {reason}"));
        Self { failure, is_permanent }
    }
}

/// A lock may be released, and a full disk may get room.
fn store_stays_so(error: &StoreError) -> bool {
    !matches!(error, StoreError::Locked(_) | StoreError::Io(_))
}

/// What is damaged, or cannot be decoded, stays so.
fn machine_stays_so(error: &(dyn Error + 'static)) -> bool {
    error.downcast_ref::<io::Error>().is_none_or(|error| error.kind() == io::ErrorKind::InvalidData)
}

/// A port may come free, and a name may resolve. A file is put right by a person.
impl From<Failure> for Ending {
    fn from(failure: Failure) -> Self {
        Self { is_permanent: !["listen", "io"].contains(&failure.code()), failure }
    }
}

impl From<io::Error> for Ending {
    fn from(error: io::Error) -> Self {
        Failure::from(error).into()
    }
}
