//! What a node tells its embedder.

use std::fmt;

use bytes::Bytes;

use crate::emergency::{Plan, Quarantine, Verdict};
use crate::registry::{Outcome, Role};
use crate::types::{
    Alarm, ClusterId, CommitRule, DecodeError, Epoch, MemberId, ProtocolLevel, Refusal,
    ReleaseLine, RequestId, StepError, Zone,
};

/// Something that happened, from [`Ready::take_events`](crate::Ready::take_events).
///
/// You must act on [`PeersChanged`](Self::PeersChanged), [`Fenced`](Self::Fenced) and
/// [`Excluded`](Self::Excluded). The rest end your requests, or inform.
#[derive(Clone, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
#[non_exhaustive]
pub enum Event {
    /// A change proposed on this member has ended.
    ChangeEnded {
        /// From [`Node::propose_change`](crate::Node::propose_change).
        request: RequestId,
        /// How it ended.
        outcome: Outcome,
    },
    /// A committed change failed its check when applied, and altered nothing on any member.
    ChangeRejected {
        /// The index of its entry.
        index: u64,
        /// Why.
        refusal: Refusal,
    },
    /// A read will not be confirmed.
    ReadFailed {
        /// As given to [`Node::read_index`](crate::Node::read_index).
        context: Vec<u8>,
        /// Why.
        refusal: Refusal,
    },
    /// The leader turned down a proposal that this member had forwarded. None of its entries will
    /// take effect.
    ProposalRefused {
        /// The contexts of its entries, less the empty ones.
        contexts: Vec<Bytes>,
        /// Why.
        refusal: Refusal,
    },
    /// A gated entry found its line inactive, and is empty on every member.
    EntryVoided {
        /// The index of the entry.
        index: u64,
        /// As given to [`Node::propose_gated`](crate::Node::propose_gated).
        context: Bytes,
        /// The line it needed.
        line: ReleaseLine,
    },
    /// [`Node::peers`](crate::Node::peers) may have changed: pass it to your transport.
    PeersChanged,
    /// A member was added or removed, or has a new role.
    MemberChanged {
        /// The member.
        id: MemberId,
        /// Its role now, or `None` if it was removed.
        role: Option<Role>,
    },
    /// The cluster version rose or fell.
    ClusterVersionChanged {
        /// The cluster version now.
        line: ReleaseLine,
    },
    /// The cluster's protocol level rose or fell.
    LevelChanged {
        /// The level now.
        level: ProtocolLevel,
    },
    /// A downgrade began or ended.
    DowngradeChanged {
        /// Its target, or `None` if it ended.
        target: Option<ReleaseLine>,
    },
    /// The commit rule was switched.
    CommitRuleChanged {
        /// The rule now.
        rule: CommitRule,
    },
    /// Planning has ended.
    Planned {
        /// From [`Node::plan_emergency`](crate::Node::plan_emergency).
        request: RequestId,
        /// The plan to sign, or why there is none.
        result: Result<Box<Plan>, Refusal>,
    },
    /// A plan applied on this member is durably decided, or aborted.
    EmergencyEnded {
        /// From [`Node::apply_emergency`](crate::Node::apply_emergency).
        request: RequestId,
        /// The new epoch, or why the plan was aborted.
        result: Result<Epoch, Refusal>,
    },
    /// This member stopped taking part in Raft until a plan is decided.
    Sealed {
        /// The epoch that the plan would begin.
        epoch: Epoch,
    },
    /// A plan was aborted, and its seal lifted.
    Unsealed {
        /// The epoch that it would have begun.
        epoch: Epoch,
    },
    /// This member entered a new epoch as a survivor.
    Installed {
        /// The epoch.
        epoch: Epoch,
        /// Whether acknowledged writes may be missing from it.
        verdict: Verdict,
    },
    /// The emergency that this member has just installed was signed by an autopilot.
    Automatic {
        /// The epoch that it began.
        epoch: Epoch,
    },
    /// An emergency left this member out. End its pending reads, and its pending proposals as
    /// "outcome unknown": the new history may or may not hold them.
    Fenced {
        /// The new epoch.
        by: Epoch,
    },
    /// Entries that the new history lacks were moved to a quarantine.
    Quarantined(Quarantine),
    /// This member is back, as a learner.
    Rejoined {
        /// The epoch it is in.
        epoch: Epoch,
    },
    /// The cluster will not take this member back. It stays up, so that its quarantine can be read.
    RejoinRefused {
        /// Why.
        refusal: Refusal,
    },
    /// This member met a rival emergency. Raise an alarm: two histories are taking writes.
    Conflict {
        /// The other side's epoch.
        rival: Epoch,
    },
    /// This member met a peer that it cannot share a history with. Tell an operator.
    Alarm(Alarm),
    /// An emergency has fenced members.
    DegradedEntered,
    /// Every fenced member has its old role back, or was removed.
    DegradedLeft,
    /// This member has left the [bare](crate::Config::bare) phase, and speaks envelopes from now on.
    Adopted,
    /// This member has passed the restart gate, and may vote.
    GatePassed,
    /// A member of another cluster is sending here.
    ForeignCluster {
        /// The sender.
        from: MemberId,
        /// Its cluster.
        cluster: ClusterId,
    },
    /// This member takes no further part. Persist this `Ready`, then stop it as having failed.
    Excluded(Exclusion),
}

impl Event {
    /// A stable `snake_case` name.
    pub fn kind(&self) -> &'static str {
        self.into()
    }

    pub(crate) fn log(&self, logger: &slog::Logger) {
        let kind = self.kind();
        match self {
            Self::PeersChanged
            | Self::ProposalRefused { .. }
            | Self::ReadFailed { .. }
            | Self::EntryVoided { .. } => {
                slog::debug!(logger, "{}", self; "event" => kind);
            }
            Self::Conflict { .. }
            | Self::Alarm(_)
            | Self::Excluded(_)
            | Self::RejoinRefused { .. } => {
                slog::error!(logger, "{}", self; "event" => kind);
            }
            Self::Sealed { .. }
            | Self::Installed { .. }
            | Self::Automatic { .. }
            | Self::Fenced { .. }
            | Self::Quarantined(_)
            | Self::DegradedEntered
            | Self::ForeignCluster { .. } => {
                slog::warn!(logger, "{}", self; "event" => kind);
            }
            _ => slog::info!(logger, "{}", self; "event" => kind),
        }
    }
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::ChangeEnded { outcome, .. } => write!(f, "change {outcome}"),
            Self::ChangeRejected { index, refusal } => {
                write!(f, "change {index} rejected: {refusal}")
            }
            Self::ReadFailed { refusal, .. } => write!(f, "read failed: {refusal}"),
            Self::EntryVoided { index, line, .. } => {
                write!(f, "entry {index} is void: it needs {line}")
            }
            Self::ProposalRefused { refusal, .. } => write!(f, "proposal refused: {refusal}"),
            Self::LevelChanged { level } => write!(f, "protocol level is {level}"),
            Self::Alarm(alarm) => alarm.fmt(f),
            Self::PeersChanged => f.write_str("peers changed"),
            Self::MemberChanged { id, role: Some(role) } => write!(f, "member {id} is now: {role}"),
            Self::MemberChanged { id, role: None } => write!(f, "member {id} was removed"),
            Self::ClusterVersionChanged { line } => write!(f, "cluster version is {line}"),
            Self::DowngradeChanged { target: Some(line) } => write!(f, "downgrade to {line} began"),
            Self::DowngradeChanged { target: None } => f.write_str("downgrade ended"),
            Self::CommitRuleChanged { rule } => write!(f, "commit rule is {rule}"),
            Self::Planned { result: Ok(plan), .. } => write!(f, "planned epoch {}", plan.epoch()),
            Self::Planned { result: Err(why), .. } => write!(f, "no plan: {why}"),
            Self::EmergencyEnded { result: Ok(epoch), .. } => write!(f, "decided epoch {epoch}"),
            Self::EmergencyEnded { result: Err(why), .. } => write!(f, "plan aborted: {why}"),
            Self::Sealed { epoch } => write!(f, "sealed for epoch {epoch}"),
            Self::Unsealed { epoch } => write!(f, "seal for epoch {epoch} lifted"),
            Self::Installed { epoch, verdict } => write!(f, "installed epoch {epoch}: {verdict}"),
            Self::Automatic { epoch } => write!(f, "epoch {epoch} was begun automatically"),
            Self::Fenced { by } => write!(f, "fenced by epoch {by}"),
            Self::Quarantined(quarantine) => write!(f, "quarantined {quarantine}"),
            Self::Rejoined { epoch } => write!(f, "rejoined epoch {epoch} as a learner"),
            Self::RejoinRefused { refusal } => write!(f, "cannot rejoin: {refusal}"),
            Self::Conflict { rival } => write!(f, "in conflict with rival epoch {rival}"),
            Self::DegradedEntered => f.write_str("entered degraded mode"),
            Self::DegradedLeft => f.write_str("left degraded mode"),
            Self::Adopted => f.write_str("left the bare phase"),
            Self::GatePassed => f.write_str("passed the restart gate"),
            &Self::ForeignCluster { from, cluster } => {
                StepError::WrongCluster { from, cluster }.fmt(f)
            }
            Self::Excluded(exclusion) => exclusion.fmt(f),
        }
    }
}

/// Why a member takes no further part in its cluster.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Exclusion {
    /// An operator removed it.
    #[error("this member was removed from the cluster; to return, add a new member under a new id")]
    Removed,
    /// Its disk was wiped or rolled back.
    #[error(
        "this member's disk is not mounted, or was wiped or rolled back; mount it and start again or, if its data is gone, remove it and add a new member under a new id"
    )]
    DiskLost,
    /// The skew rule or the protocol level does not admit its binary.
    #[error("{0}")]
    Version(Refusal),
    /// It runs in another zone than it is registered in.
    #[error("{}", Refusal::WrongZone { registered: registered.clone() })]
    WrongZone {
        /// The zone in the registry.
        registered: Zone,
    },
    /// Its leader sent an entry or a snapshot that it cannot read.
    #[error("this member cannot read what its leader sent: {0}")]
    Unreadable(DecodeError),
    /// A `RawNode` has changed the members of a cluster in which this one is bare.
    #[error(
        "the old binary is changing the members while this one is bare; go back to it here until the change is applied, then start again with the new members as founders"
    )]
    ConfChange,
    /// Its `Ready` loop did not carry out a write, so that going on would make it differ from the others.
    #[error("the Ready loop is faulty: {0}; fix it, and start this member again")]
    Misused(&'static str),
}
