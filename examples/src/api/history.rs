//! What has happened: events, emergencies, and the writes that emergencies set aside.

use std::time::UNIX_EPOCH;

use base64::prelude::*;
use raft_ext::driver::TimedEvent;
use raft_ext::{Emergency, GivenUp, Operator, Plan, Quarantine, SignedPlan};
use serde::{Deserialize, Serialize};

use super::EpochView;
use crate::kv::Command;
use crate::text::timestamp;

#[derive(Debug, Serialize, Deserialize)]
pub struct EventView {
    pub at: String,
    pub kind: String,
    pub message: String,
}

impl From<&TimedEvent> for EventView {
    fn from(timed: &TimedEvent) -> Self {
        let at = timed.at.duration_since(UNIX_EPOCH).unwrap_or_default();
        Self {
            at: timestamp(at.as_secs()),
            kind: timed.event.kind().to_owned(),
            message: timed.event.to_string(),
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct EmergencyView {
    pub epoch: u64,
    pub plan_id: Option<String>,
    pub index: u64,
    pub operator: String,
    pub reason: String,
    pub planned_at: String,
    /// Recorded from protocol level 2.
    pub applied_at: Option<String>,
    #[serde(default)]
    pub given_up: Vec<GivenUpView>,
    pub survivors: Vec<u64>,
    pub fenced: Vec<u64>,
    pub source: u64,
    pub verdict: String,
    pub entries_confirmed_lost: u64,
    pub entries_potentially_lost: Option<u64>,
    /// Lost members that have not yet come back and reported what they held.
    pub awaited: Vec<u64>,
    pub degraded_until: Option<String>,
    /// Whether the signature checks out against this member's list of operators.
    pub signature_valid: bool,
    /// The `SignedPlan`, in base64, for anyone who wants to check it again.
    pub signed_plan: String,
}

impl EmergencyView {
    pub fn new(emergency: &Emergency, operators: &[Operator]) -> Self {
        let (plan, losses) = (emergency.plan.plan(), emergency.losses());
        Self {
            epoch: plan.epoch().number(),
            plan_id: EpochView::from(plan.epoch()).plan_id,
            index: emergency.index,
            operator: plan.operator().to_owned(),
            reason: plan.reason().to_owned(),
            planned_at: timestamp(plan.planned_at()),
            applied_at: emergency.applied_at.map(timestamp),
            given_up: plan.given_up().iter().map(GivenUpView::from).collect(),
            survivors: plan.survivors().iter().map(|survivor| survivor.member.id.0).collect(),
            fenced: plan.fenced().iter().map(|member| member.id.0).collect(),
            source: emergency.source.0,
            verdict: emergency.verdict.to_string(),
            entries_confirmed_lost: losses.confirmed,
            entries_potentially_lost: losses.potential,
            awaited: emergency.awaited.iter().map(|id| id.0).collect(),
            degraded_until: emergency.recovered.as_ref().map(|recovered| timestamp(recovered.at)),
            signature_valid: emergency.plan.verify(operators).is_ok(),
            signed_plan: BASE64_STANDARD.encode(emergency.plan.encode()),
        }
    }

    pub fn plan(&self) -> Option<Plan> {
        let bytes = BASE64_STANDARD.decode(&self.signed_plan).ok()?;
        Some(SignedPlan::decode(bytes.into()).ok()?.plan().clone())
    }
}

/// An earlier emergency whose history a plan left behind.
#[derive(Debug, Serialize, Deserialize)]
pub struct GivenUpView {
    #[serde(flatten)]
    pub epoch: EpochView,
    pub operator: String,
    pub reason: String,
    pub planned_at: String,
    pub survivors: Vec<u64>,
}

impl From<&GivenUp> for GivenUpView {
    fn from(earlier: &GivenUp) -> Self {
        Self {
            epoch: earlier.epoch.into(),
            operator: earlier.operator.clone(),
            reason: earlier.reason.clone(),
            planned_at: timestamp(earlier.planned_at),
            survivors: earlier.survivors.iter().map(|id| id.0).collect(),
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct QuarantineView {
    /// The epoch that the member entered when it set these entries aside.
    pub epoch: u64,
    pub from_epoch: u64,
    /// The last index that the two histories share.
    pub fork_index: u64,
    pub last_index: u64,
    pub entries_confirmed_lost: u64,
    pub entries_potentially_lost: u64,
}

impl From<&Quarantine> for QuarantineView {
    fn from(quarantine: &Quarantine) -> Self {
        Self {
            epoch: quarantine.epoch.number(),
            from_epoch: quarantine.from_epoch.number(),
            fork_index: quarantine.fork,
            last_index: quarantine.last,
            entries_confirmed_lost: quarantine.confirmed_lost,
            entries_potentially_lost: quarantine.potentially_lost,
        }
    }
}

/// One line of `quarantine export`.
#[derive(Debug, Serialize)]
pub struct ExportLine {
    /// Names the quarantine.
    pub epoch: u64,
    pub index: u64,
    pub term: Option<u64>,
    pub committed: bool,
    /// The line comes from a snapshot, and gives the key's whole value as of `index`.
    pub compacted: bool,
    #[serde(flatten)]
    pub content: Content,
}

#[derive(Debug, Serialize)]
#[serde(untagged)]
pub enum Content {
    Write {
        op: &'static str,
        key: String,
        #[serde(skip_serializing_if = "Option::is_none")]
        key_text: Option<String>,
        value: String,
    },
    /// A command that this binary cannot decode, kept whole.
    Opaque { raw: String },
}

impl From<Command<'_>> for Content {
    fn from(command: Command<'_>) -> Self {
        Self::Write {
            op: command.op.name(),
            key: BASE64_STANDARD.encode(command.key),
            key_text: str::from_utf8(command.key).ok().map(str::to_owned),
            value: BASE64_STANDARD.encode(command.value),
        }
    }
}
