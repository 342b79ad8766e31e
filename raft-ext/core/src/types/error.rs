//! Errors about text, bytes, start-up and incoming messages. Refused requests are in `refusal`.

use crate::types::names::list;
use crate::types::{Alarm, Binary, ClusterId, Epoch, MemberId, Refusal, ReleaseLine, Zone};

/// Text that is not what it should be.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{text:?} is not a valid {what}: expected {expected}")]
pub struct ParseError {
    what: &'static str,
    text: String,
    expected: &'static str,
}

impl ParseError {
    pub(crate) fn new(what: &'static str, text: &str, expected: &'static str) -> Self {
        Self { what, text: text.chars().take(80).collect(), expected }
    }
}

/// Bytes from a disk or a peer that cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum DecodeError {
    /// A later release wrote them.
    #[error(
        "format version {found} is newer than {supported}, the last this binary reads; use a newer binary"
    )]
    NewerFormat {
        /// The version in the bytes.
        found: u8,
        /// The newest version that this release reads.
        supported: u8,
    },
    /// They pass a limit.
    #[error("{size} {unit} is over the limit of {limit}; check what wrote them")]
    TooLarge {
        /// How many there are, at least.
        size: usize,
        /// How many there may be.
        limit: usize,
        /// What was counted.
        unit: &'static str,
    },
    /// They are damaged, or something else altogether.
    #[error("damaged or foreign data ({0}); check what wrote it")]
    Malformed(String),
}

impl DecodeError {
    pub(crate) fn malformed(cause: impl ToString) -> Self {
        Self::Malformed(cause.to_string())
    }
}

/// Why a [`Node`](crate::Node) did not start. Its storage is untouched.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StartError {
    /// The [`Config`](crate::Config) is unusable.
    #[error("invalid configuration: {0}")]
    Config(String),
    /// The storage failed to answer.
    #[error("the storage cannot be read: {0}")]
    Storage(#[from] raft::Error),
    /// A stored record cannot be decoded.
    #[error("the stored data cannot be read: {0}")]
    Decode(#[from] DecodeError),
    /// The parts of the storage contradict each other.
    #[error(
        "the stored data is corrupt ({0}); remove this member and add a new one under a new id"
    )]
    Damaged(String),
    /// The start of the log was dropped, and no checkpoint says what it had made of the members.
    #[error(
        "the log was truncated through entry {index} and no stored checkpoint reaches that far, so the cluster's members are unknown; make the store save a `Node::checkpoint` before it truncates, and put those entries back or replace this member under a new id"
    )]
    Truncated {
        /// The last entry that is gone.
        index: u64,
    },
    /// The storage is another member's or another cluster's.
    #[error(
        "this data belongs to member {member} of cluster {cluster}; point at the right directory, or give a new member an empty one"
    )]
    Foreign {
        /// The cluster that the storage belongs to.
        cluster: ClusterId,
        /// The member that it belongs to.
        member: MemberId,
    },
    /// The configured zone is not the registered one.
    #[error("{}", Refusal::WrongZone { registered: registered.clone() })]
    WrongZone {
        /// The zone in the registry.
        registered: Zone,
    },
    /// The binary is outside the cluster's window, or older than the data.
    #[error(
        "member {member} cannot start on version {version}; use a binary of release line {}",
        list(allowed)
    )]
    Version {
        /// This member.
        member: MemberId,
        /// This binary.
        version: Binary,
        /// The lines that would work.
        allowed: Vec<ReleaseLine>,
    },
    /// The state machine holds what the log does not lead to.
    #[error(
        "the state machine has applied entry {index} of another history or cluster than this member's log; move its files aside, and start again to rebuild it"
    )]
    StaleMachine {
        /// The last entry that it has applied.
        index: u64,
    },
    /// The state machine is behind the stored checkpoint, and there is no snapshot to restore it from.
    #[error(
        "the state machine has applied entry {applied}, but the stored checkpoint is at {index} and has no snapshot; make the store sync its state machine before it saves a checkpoint and say in `Config::position` where that stands, and put that machine's latest files back or replace this member under a new id"
    )]
    MachineBehind {
        /// The last entry that it has applied.
        applied: u64,
        /// The checkpoint's index.
        index: u64,
    },
    /// The member was found to have lost data.
    #[error(
        "this member's disk is not mounted, or was wiped or rolled back; mount it and start again or, if its data is gone, remove it and add a new member under a new id"
    )]
    DiskLost,
}

/// Why [`Node::step`](crate::Node::step) dropped an envelope. The node carries on.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum StepError {
    /// It came from another cluster.
    #[error(
        "member {from} belongs to cluster {cluster}; fix its addresses, or add it here as a new member with an empty disk"
    )]
    WrongCluster {
        /// The sender.
        from: MemberId,
        /// Its cluster.
        cluster: ClusterId,
    },
    /// It is for another member.
    #[error("the envelope is for member {0}; check the members' addresses")]
    WrongRecipient(MemberId),
    /// It came from another epoch, or this member is fenced.
    #[error(
        "a message of epoch {0} was fenced off; the members will sort out which epoch is current"
    )]
    Fenced(Epoch),
    /// The sender has other founders, or has committed another history.
    #[error("{0}")]
    OtherHistory(Alarm),
    /// The sender, or what it sent, is not acceptable.
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// No correct member sends such a message.
    #[error("invalid message: {0}; check the sender")]
    Invalid(&'static str),
}
