//! The body of `POST /admin`, and its answers.
//!
//! Every operation shares that one route, so there is one place where credentials are checked.

use raft_ext::{
    Address, Binary, Change, CommitRule, JoinPolicy, MemberId, MemberInfo, ParseError, ReleaseLine,
    Scope, Zone,
};
use serde::{Deserialize, Serialize};

use crate::config::Typed;

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "op", rename_all = "kebab-case", deny_unknown_fields)]
pub(crate) enum AdminRequest {
    Change {
        change: ChangeRequest,
    },
    CheckChange {
        change: ChangeRequest,
    },
    TransferLeader {
        id: u64,
    },
    PlanEmergency {
        scope: ScopeRequest,
        reason: String,
    },
    /// Carries a `SignedPlan`, in base64.
    ApplyEmergency {
        signed_plan: String,
    },
    LatestRecord,
    /// Carries an `EmergencyRecord`, in base64.
    AcceptRecord {
        record: String,
    },
    /// With no epoch, every quarantine on the member.
    ExportQuarantine {
        epoch: Option<u64>,
    },
    DeleteQuarantine {
        epoch: Option<u64>,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub(crate) enum ChangeRequest {
    Add {
        id: u64,
        zone: Typed<Zone>,
        address: Typed<Address>,
        version: Typed<Binary>,
        follows: Option<Typed<ReleaseLine>>,
    },
    Promote(Vec<u64>),
    Demote(u64),
    Remove(u64),
    Replace {
        old: u64,
        new: u64,
    },
    SetAddress {
        id: u64,
        address: Typed<Address>,
    },
    CommitRule(Typed<CommitRule>),
    HoldVersion,
    ReleaseVersion,
    EnableDowngrade {
        target: Typed<ReleaseLine>,
        join: Typed<JoinPolicy>,
    },
    CancelDowngrade,
}

impl TryFrom<ChangeRequest> for Change {
    type Error = ParseError;

    fn try_from(request: ChangeRequest) -> Result<Self, ParseError> {
        Ok(match request {
            ChangeRequest::Add { id, zone, address, version, follows } => Self::AddLearner {
                member: MemberInfo::new(MemberId(id), zone.0, address.0),
                binary: follows
                    .into_iter()
                    .try_fold(version.0, |binary, line| binary.following(line.0))?,
            },
            ChangeRequest::Promote(ids) => Self::Promote(ids.into_iter().map(MemberId).collect()),
            ChangeRequest::Demote(id) => Self::Demote(MemberId(id)),
            ChangeRequest::Remove(id) => Self::Remove(MemberId(id)),
            ChangeRequest::Replace { old, new } => {
                Self::Replace { old: MemberId(old), new: MemberId(new) }
            }
            ChangeRequest::SetAddress { id, address } => {
                Self::SetAddress { id: MemberId(id), address: address.0 }
            }
            ChangeRequest::CommitRule(rule) => Self::SetCommitRule(rule.0),
            ChangeRequest::HoldVersion => Self::HoldVersion,
            ChangeRequest::ReleaseVersion => Self::ReleaseVersion,
            ChangeRequest::EnableDowngrade { target, join } => {
                Self::EnableDowngrade { target: target.0, join: join.0 }
            }
            ChangeRequest::CancelDowngrade => Self::CancelDowngrade,
        })
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum ScopeRequest {
    LostZone(Typed<Zone>),
    Survivors(Vec<u64>),
    ResolveConflict,
}

impl From<ScopeRequest> for Scope {
    fn from(request: ScopeRequest) -> Self {
        match request {
            ScopeRequest::LostZone(zone) => Self::LostZone(zone.0),
            ScopeRequest::Survivors(ids) => {
                Self::Survivors(ids.into_iter().map(MemberId).collect())
            }
            ScopeRequest::ResolveConflict => Self::ResolveConflict,
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Challenge {
    pub challenge: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Applied {
    /// Where in the log the change took effect, if it is one that the log records.
    pub index: Option<u64>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Planned {
    /// A `Plan`, in base64.
    pub plan: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct LatestRecord {
    /// An `EmergencyRecord`, in base64, unless the member knows of no emergency.
    pub record: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct RecordAccepted {
    /// The member's mode now.
    pub mode: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Installed {
    pub epoch: u64,
    /// Whether the coordinator has already served a linearizable read in the new epoch.
    pub serving: bool,
}
