//! etcd's errors. Its clients know them by their exact text, and act on that.

use std::fmt::Display;

use raft_ext::Refusal;
use raft_ext::admin::server::Rejection;
use raft_ext::driver::Error;
use tonic::{Code, Status};

use crate::kv::{ReadError, Refused};
use crate::server::store::StoreError;

fn etcd(code: Code, text: &str) -> Status {
    Status::new(code, format!("etcdserver: {text}"))
}

/// The one error on which etcd's client repeats even a write, on its next endpoint. So it is only
/// for a request that has certainly had no effect.
pub fn elsewhere() -> Status {
    etcd(Code::FailedPrecondition, "rpc not supported for learner")
}

/// Ends a stream so that its client resumes it on the next endpoint. On `no leader` it would give up.
pub fn stopped() -> Status {
    etcd(Code::Unavailable, "server stopped")
}

/// The request may have taken effect. Clients repeat only a read.
pub fn unknown_outcome() -> Status {
    etcd(Code::Unavailable, "request timed out")
}

pub fn too_many() -> Status {
    etcd(Code::ResourceExhausted, "too many requests")
}

pub fn too_large() -> Status {
    etcd(Code::InvalidArgument, "request is too large")
}

pub fn malformed(problem: impl Display) -> Status {
    Status::invalid_argument(format!("the request cannot be decoded: {problem}"))
}

pub fn stranger() -> Status {
    Status::unauthenticated(
        "etcd's API is only for clients that show a current certificate from an authority in this \
         member's `client_ca`; pass one, as with `etcdctl --cert --key`",
    )
}

pub fn of_driver(error: Error) -> Status {
    match error {
        Error::Refused(Refusal::TooLarge { .. }) => too_large(),
        Error::Refused(_) | Error::Stopped => elsewhere(),
        Error::Overloaded => too_many(),
        Error::QueryPanicked(_) => Status::internal(error.to_string()),
        _ => unknown_outcome(),
    }
}

pub fn of_store(error: StoreError) -> Status {
    match error {
        StoreError::Driver(error) => of_driver(error),
        StoreError::Refused(refused) => of_refusal(refused),
        StoreError::NoSpace(_) => etcd(Code::ResourceExhausted, "mvcc: database space exceeded"),
        StoreError::NotUpgraded(why) => Status::failed_precondition(why),
    }
}

pub fn of_refusal(refused: Refused) -> Status {
    let (code, text) = match refused {
        Refused::Compacted => (Code::OutOfRange, "mvcc: required revision has been compacted"),
        Refused::FutureRevision => {
            (Code::OutOfRange, "mvcc: required revision is a future revision")
        }
        Refused::LeaseNotFound => (Code::NotFound, "requested lease not found"),
        Refused::LeaseExists => (Code::FailedPrecondition, "lease already exists"),
        Refused::LeaseTtlTooLarge => (Code::OutOfRange, "too large lease TTL"),
        Refused::KeyNotFound => (Code::InvalidArgument, "key not found"),
        Refused::EmptyKey => (Code::InvalidArgument, "key is not provided"),
        Refused::ValueProvided => (Code::InvalidArgument, "value is provided"),
        Refused::LeaseProvided => (Code::InvalidArgument, "lease is provided"),
        Refused::TooManyOps => (Code::InvalidArgument, "too many operations in txn request"),
        Refused::DuplicateKey => (Code::InvalidArgument, "duplicate key given in txn request"),
        Refused::InvalidSort => (Code::InvalidArgument, "invalid sort option"),
        Refused::TooLarge => return too_large(),
        Refused::NotInUse => return elsewhere(),
        other => return Status::failed_precondition(other.to_string()),
    };
    etcd(code, text)
}

/// Another member's disk may well answer.
pub fn of_read(error: ReadError) -> Status {
    match error {
        ReadError::Refused(refused) => of_refusal(refused),
        ReadError::Disk(error) => {
            Status::unavailable(format!("this member cannot read its state: {error}"))
        }
    }
}

/// For a write that has been applied, which no error of a read may pass for a refusal.
pub fn unanswerable(error: ReadError) -> Status {
    Status::unknown(format!("the request has taken effect, but its answer cannot be made: {error}"))
}

/// What stops a request before it has reached the driver.
pub fn of_rejection(rejection: Rejection) -> Status {
    match rejection.code() {
        "too_large" => too_large(),
        "overloaded" => too_many(),
        _ => elsewhere(),
    }
}

/// `call` is its service and its name.
pub fn unimplemented(call: &str) -> Status {
    let instead = match call {
        "Cluster/MemberAdd" => "use `zonekv member add`",
        "Cluster/MemberRemove" => "use `zonekv member remove`",
        "Cluster/MemberPromote" => "use `zonekv member promote`",
        "Cluster/MemberUpdate" => "use `zonekv member set-address`",
        "Maintenance/MoveLeader" => "use `zonekv member transfer-leader`",
        "Maintenance/Snapshot" => "use `zonekv backup`",
        "Maintenance/Downgrade" => "use `zonekv downgrade`",
        "Maintenance/Defragment" => "it uses freed space again by itself, so none is needed",
        "Maintenance/Alarm" => "members raise their own alarms, which `zonekv doctor` explains",
        "KV/RangeStream" => "use Range",
        _ if call.starts_with("Auth/") => {
            "it has no users or roles; admit a client with `zonekv client-certificate`"
        }
        _ if call.starts_with("/v3lockpb.") || call.starts_with("/v3electionpb.") => {
            "lock or elect with a lease, a transaction and a watch, as `etcdctl lock` does"
        }
        _ => "see `zonekv --help`",
    };
    Status::unimplemented(format!("zonekv does not implement this call: {instead}"))
}

#[cfg(test)]
mod tests {
    use raft_ext::driver::Uncertainty::*;

    use super::*;

    #[test]
    fn an_unknown_outcome_is_never_reported_as_a_refusal() {
        for why in [TimedOut, LeaderChanged, Fenced, EpochChanged, SnapshotSkipped, Stopped] {
            let status = of_store(StoreError::Driver(Error::Unknown(why)));
            assert_eq!(status.code(), Code::Unavailable);
            assert_eq!(status.message(), "etcdserver: request timed out");
        }
    }
}
