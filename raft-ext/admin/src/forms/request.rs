//! What an operator can ask of a member.
//!
//! All of it travels as one kind of request, so there is one place where credentials are checked.

use raft_ext_core::{
    Address, Binary, Change, ClaimMark, CommitRule, EmergencyRecord, JoinPolicy, MemberId,
    MemberInfo, ReleaseLine, Scope, SignedPlan, Zone,
};
use serde::{Deserialize, Serialize};

use super::plain::{self, Plain};
use super::{Problem, ProofView};
use crate::failure::{Failure, FailureKind, Result};

/// A request that needs an operator's credential. Its format's version is that of the credential.
///
/// A member refuses a request with an operation or a field that it does not know, rather than do
/// only a part of what was signed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "op", rename_all = "kebab-case", deny_unknown_fields)]
#[non_exhaustive]
pub enum Request {
    /// Makes a change. One that would end cross-zone protection is refused as `ends_protection`.
    Change {
        /// The change.
        #[serde(with = "plain")]
        change: Change,
    },
    /// Makes a change, even if one zone can then commit alone.
    EndProtection {
        /// The change.
        #[serde(with = "plain")]
        change: Change,
    },
    /// Says whether a change would be refused, and changes nothing.
    CheckChange {
        /// The change.
        #[serde(with = "plain")]
        change: Change,
    },
    /// Pauses the autopilots. The member works out the end, since the sender's clock may be wrong.
    Pause {
        /// For how long. With 0 the pause ends.
        for_ms: u64,
    },
    /// Moves the lead.
    TransferLeader {
        /// The voter that is to lead.
        #[serde(with = "plain")]
        id: MemberId,
    },
    /// Ends the bare phase of an adoption, and answers once the founding has committed. It is safe
    /// to repeat.
    Found,
    /// Drafts an emergency.
    PlanEmergency {
        /// Who is to survive.
        #[serde(with = "plain")]
        scope: Scope,
        /// Why, for the audit history.
        reason: String,
        /// Whether the claim will be taken for it.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        claimed: bool,
        /// Whether its signer tells the claim from a copy by its marks. Say so only to a member that
        /// gives a witness of the claim in its status, since an older one refuses the field.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        checks_marks: bool,
        /// Who is to sign the plan, if not the operator who signed the request.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        operator: Option<String>,
        /// An epoch number that the plan's must be [above](raft_ext_core::PlanRequest::above).
        #[serde(default, skip_serializing_if = "Option::is_none")]
        above: Option<u64>,
    },
    /// Carries out a plan that this member drafted.
    ApplyEmergency {
        /// The plan, under a signature of its own.
        #[serde(with = "plain")]
        signed_plan: SignedPlan,
    },
    /// Fetches the record of the newest emergency that the member knows of.
    LatestRecord,
    /// Gives the member a record that its peers cannot bring it.
    AcceptRecord {
        /// The record.
        #[serde(with = "plain")]
        record: EmergencyRecord,
    },
    /// Tells the member that the autopilot with this key is running.
    CheckIn {
        /// What keeps it from recovering, or would.
        concern: Option<Problem>,
        /// What its last rehearsal showed. An older member refuses the field.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        proof: Option<ProofView>,
    },
    /// Drafts the plan that the autopilot with this key would get, if a zone were lost now.
    Rehearse {
        /// The zone.
        #[serde(with = "plain")]
        zone: Zone,
    },
    /// Fetches quarantined writes.
    ExportQuarantine {
        /// The number of the quarantine's epoch, or `None` for all on the member.
        epoch: Option<u64>,
    },
    /// Deletes quarantines for good. If one may hold an acknowledged write, it is refused as
    /// `data_loss_not_accepted`.
    DeleteQuarantine {
        /// The number of the quarantine's epoch, or `None` for all on the member.
        epoch: Option<u64>,
    },
    /// Deletes quarantines for good, whatever they hold.
    DiscardWrites {
        /// The number of the quarantine's epoch, or `None` for all on the member.
        epoch: Option<u64>,
    },
    /// Fetches a backup.
    Backup {
        /// Whether it is of this member's state as it is, which needs no quorum and may be stale.
        local: bool,
    },
    /// Fetches a backup of the state that the member set aside on entering an epoch.
    BackupQuarantine {
        /// The number of the quarantine's epoch.
        epoch: u64,
    },
}

impl Request {
    /// Whether an autopilot sends it every few seconds.
    pub(crate) fn is_routine(&self) -> bool {
        matches!(
            self,
            Self::CheckIn { .. }
                | Self::Rehearse { .. }
                | Self::Change { change: Change::MarkClaim(_) }
        )
    }

    /// The most bytes of a request that a member reads.
    pub const MAX_BYTES: usize = 256 << 10;

    /// The bytes to sign and send.
    pub fn encode(&self) -> Result<Vec<u8>> {
        serde_json::to_vec(self).map_err(Failure::usage)
    }

    /// Reads what [`encode`](Self::encode) wrote. Check the credential first.
    pub fn decode(body: &[u8]) -> Result<Self> {
        serde_json::from_slice(body).map_err(|error| {
            let message = format!("this member does not understand the request: {error}");
            Failure::new(FailureKind::Usage, "bad_request", message)
        })
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub enum ChangeForm {
    Add {
        #[serde(with = "plain")]
        id: MemberId,
        #[serde(with = "plain")]
        zone: Zone,
        #[serde(with = "plain")]
        address: Address,
        #[serde(with = "plain")]
        version: Binary,
        #[serde(default, with = "plain")]
        follows: Option<ReleaseLine>,
    },
    Promote(#[serde(with = "plain")] Vec<MemberId>),
    Demote(#[serde(with = "plain")] MemberId),
    Remove(#[serde(with = "plain")] MemberId),
    Replace {
        #[serde(with = "plain")]
        old: MemberId,
        #[serde(with = "plain")]
        new: MemberId,
    },
    SetAddress {
        #[serde(with = "plain")]
        id: MemberId,
        #[serde(with = "plain")]
        address: Address,
    },
    CommitRule(#[serde(with = "plain")] CommitRule),
    HoldVersion,
    ReleaseVersion,
    EnableDowngrade {
        #[serde(with = "plain")]
        target: ReleaseLine,
        #[serde(with = "plain")]
        join: JoinPolicy,
    },
    CancelDowngrade,
    MarkClaim(#[serde(with = "plain")] ClaimMark),
    Pause {
        until_ms: u64,
    },
    Drain(#[serde(with = "plain")] Zone),
    EndDrain(#[serde(with = "plain")] Zone),
}

impl Plain for Change {
    type Form = ChangeForm;

    fn to_form(&self) -> Result<ChangeForm, String> {
        Ok(match self.clone() {
            Self::AddLearner { member, binary } => ChangeForm::Add {
                id: member.id,
                zone: member.zone,
                address: member.address,
                follows: binary.follows(),
                version: binary,
            },
            Self::Promote(ids) => ChangeForm::Promote(ids),
            Self::Demote(id) => ChangeForm::Demote(id),
            Self::Remove(id) => ChangeForm::Remove(id),
            Self::Replace { old, new } => ChangeForm::Replace { old, new },
            Self::SetAddress { id, address } => ChangeForm::SetAddress { id, address },
            Self::SetCommitRule(rule) => ChangeForm::CommitRule(rule),
            Self::HoldVersion => ChangeForm::HoldVersion,
            Self::ReleaseVersion => ChangeForm::ReleaseVersion,
            Self::EnableDowngrade { target, join } => ChangeForm::EnableDowngrade { target, join },
            Self::CancelDowngrade => ChangeForm::CancelDowngrade,
            Self::MarkClaim(mark) => ChangeForm::MarkClaim(mark),
            Self::Pause { until_ms } => ChangeForm::Pause { until_ms },
            Self::Drain(zone) => ChangeForm::Drain(zone),
            Self::EndDrain(zone) => ChangeForm::EndDrain(zone),
            other => return Err(format!("no request carries {other:?}; propose it on a member")),
        })
    }

    fn from_form(form: ChangeForm) -> Result<Self, String> {
        Ok(match form {
            ChangeForm::Add { id, zone, address, version, follows } => {
                let binary = follows.into_iter().try_fold(version, Binary::following);
                let binary = binary.map_err(|error| error.to_string())?;
                Self::AddLearner { member: MemberInfo::new(id, zone, address), binary }
            }
            ChangeForm::Promote(ids) => Self::Promote(ids),
            ChangeForm::Demote(id) => Self::Demote(id),
            ChangeForm::Remove(id) => Self::Remove(id),
            ChangeForm::Replace { old, new } => Self::Replace { old, new },
            ChangeForm::SetAddress { id, address } => Self::SetAddress { id, address },
            ChangeForm::CommitRule(rule) => Self::SetCommitRule(rule),
            ChangeForm::HoldVersion => Self::HoldVersion,
            ChangeForm::ReleaseVersion => Self::ReleaseVersion,
            ChangeForm::EnableDowngrade { target, join } => Self::EnableDowngrade { target, join },
            ChangeForm::CancelDowngrade => Self::CancelDowngrade,
            ChangeForm::MarkClaim(mark) => Self::MarkClaim(mark),
            ChangeForm::Pause { until_ms } => Self::Pause { until_ms },
            ChangeForm::Drain(zone) => Self::Drain(zone),
            ChangeForm::EndDrain(zone) => Self::EndDrain(zone),
        })
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ScopeForm {
    LostZone(#[serde(with = "plain")] Zone),
    Survivors(#[serde(with = "plain")] Vec<MemberId>),
    ResolveConflict,
}

impl Plain for Scope {
    type Form = ScopeForm;

    fn to_form(&self) -> Result<ScopeForm, String> {
        Ok(match self.clone() {
            Self::LostZone(zone) => ScopeForm::LostZone(zone),
            Self::Survivors(ids) => ScopeForm::Survivors(ids),
            Self::ResolveConflict => ScopeForm::ResolveConflict,
            other => return Err(format!("no request carries {other:?}; plan it on a member")),
        })
    }

    fn from_form(form: ScopeForm) -> Result<Self, String> {
        Ok(match form {
            ScopeForm::LostZone(zone) => Self::LostZone(zone),
            ScopeForm::Survivors(ids) => Self::Survivors(ids),
            ScopeForm::ResolveConflict => Self::ResolveConflict,
        })
    }
}
