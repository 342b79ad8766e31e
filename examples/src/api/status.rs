//! One member's view of the cluster.

use std::time::Duration;

use raft_ext::driver::{Metrics, Transfer, TransferPhase};
use raft_ext::{Forecast, Member, MemberId, Outlook, Plan, ProtocolLevel, Refusal, Status};
use serde::{Deserialize, Serialize};

use super::{EpochView, Problem, Warning};

pub(crate) const LOSING_GROUND: &str = "losing_ground";

/// The answer to `GET /status`. `docs/zonekv.md` describes each field.
///
/// The fields with a default are those that the first release does not send.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StatusView {
    pub cluster: String,
    pub id: u64,
    pub zone: String,
    pub epoch: u64,
    #[serde(default)]
    pub plan_id: Option<String>,
    #[serde(default)]
    pub fenced_by: Option<EpochView>,
    pub mode: String,
    pub explanation: String,
    pub unavailable: Option<Problem>,
    #[serde(default)]
    pub losing_ground: bool,
    #[serde(default)]
    pub disk_stalled: bool,
    #[serde(default)]
    pub disk_wait_ms: u64,
    pub leader: Option<u64>,
    pub tick_ms: u64,
    pub term: u64,
    pub commit_index: u64,
    pub applied_index: u64,
    pub last_index: u64,
    pub lag: u64,
    pub cluster_version: Option<String>,
    pub version_held: bool,
    pub version_wait: Option<String>,
    pub downgrade_target: Option<String>,
    #[serde(default = "first_level")]
    pub protocol_level: u8,
    #[serde(default = "first_level")]
    pub max_protocol_level: u8,
    pub commit_rule: String,
    pub protected: bool,
    pub emergencies_enabled: bool,
    pub gated: bool,
    pub seals: Vec<SealView>,
    pub rival_epochs: Vec<u64>,
    #[serde(default)]
    pub alarms: Vec<Warning>,
    #[serde(default)]
    pub unready: Vec<Warning>,
    pub entries_potentially_lost: Option<u64>,
    pub entries_confirmed_lost: u64,
    pub members: Vec<MemberView>,
    pub zones: Vec<ZoneView>,
    pub transfers: Vec<TransferView>,
}

fn first_level() -> u8 {
    ProtocolLevel::ONE.number()
}

fn has_stalled(status: &Status, member: MemberId) -> bool {
    match status.peers.iter().find(|peer| peer.id == member) {
        Some(peer) => peer.disk_stalled,
        None => status.unavailable == Some(Refusal::DiskStalled { member }),
    }
}

impl StatusView {
    pub fn new(config: &raft_ext::Config, metrics: &Metrics, tick: Duration) -> Self {
        let (status, registry) = (&metrics.status, &metrics.status.registry);
        Self {
            cluster: config.cluster.to_string(),
            id: status.id.0,
            zone: config.member.zone.to_string(),
            epoch: status.epoch.number(),
            plan_id: EpochView::from(status.epoch).plan_id,
            fenced_by: status.fenced_by.map(EpochView::from),
            mode: status.mode.to_string(),
            explanation: status.explanation(),
            unavailable: status
                .unavailable
                .as_ref()
                .map(|why| Problem { code: why.code().to_owned(), error: why.to_string() }),
            losing_ground: status.losing_ground,
            disk_stalled: has_stalled(status, status.id),
            disk_wait_ms: metrics.sync_stalled_for.as_millis() as u64,
            leader: status.leader.map(|id| id.0),
            tick_ms: tick.as_millis() as u64,
            term: status.term,
            commit_index: status.commit_index,
            applied_index: status.applied_index,
            last_index: status.last_index,
            lag: metrics
                .apply_lag
                .max(status.highest_commit_heard.saturating_sub(status.applied_index)),
            cluster_version: registry.cluster_version().map(|line| line.to_string()),
            version_held: registry.is_held(),
            version_wait: status.version_wait.as_ref().map(ToString::to_string),
            downgrade_target: registry.downgrade().map(|downgrade| downgrade.target.to_string()),
            protocol_level: registry.level().number(),
            max_protocol_level: status.max_level.number(),
            commit_rule: registry.commit_rule().to_string(),
            protected: status.protected,
            emergencies_enabled: status.emergencies_enabled,
            gated: status.gated,
            seals: status.seals.iter().map(SealView::from).collect(),
            rival_epochs: status.rivals.iter().map(|epoch| epoch.number()).collect(),
            alarms: status.alarms.iter().map(Warning::from).collect(),
            unready: status.unready.iter().map(Warning::from).collect(),
            entries_potentially_lost: status.losses.potential,
            entries_confirmed_lost: status.losses.confirmed,
            members: registry
                .members()
                .iter()
                .map(|member| MemberView::new(member, status, tick))
                .collect(),
            zones: registry.forecast().iter().map(ZoneView::from).collect(),
            transfers: metrics.transfers.iter().map(TransferView::from).collect(),
        }
    }

    /// Why a request to this member would fail. `status`, `/health` and the metrics all go by this.
    pub fn obstacle(&self) -> Option<Problem> {
        let behind = || Problem {
            code: LOSING_GROUND.to_owned(),
            error: format!(
                "this member is {} entries behind and losing ground; use another member, and give this one a faster link or disk",
                self.lag
            ),
        };
        self.unavailable.clone().or_else(|| self.losing_ground.then(behind))
    }

    /// Whether it takes requests. They may still time out: see [`obstacle`](Self::obstacle).
    pub fn is_serving(&self) -> bool {
        self.unavailable.is_none()
    }

    pub fn is_unheard(&self) -> bool {
        self.refuses_with("unheard")
    }

    pub fn refuses_with(&self, code: &str) -> bool {
        self.unavailable.as_ref().is_some_and(|problem| problem.code == code)
    }

    pub fn is_fenced(&self) -> bool {
        self.mode == "fenced"
    }

    pub fn epoch_view(&self) -> EpochView {
        EpochView { epoch: self.epoch, plan_id: self.plan_id.clone() }
    }

    /// The epoch that the member is in, or the later one that has fenced it.
    pub fn latest_epoch(&self) -> EpochView {
        let later = self.fenced_by.clone().filter(|fence| fence.epoch > self.epoch);
        later.unwrap_or_else(|| self.epoch_view())
    }

    pub fn member(&self, id: u64) -> Option<&MemberView> {
        self.members.iter().find(|member| member.id == id)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MemberView {
    pub id: u64,
    pub zone: String,
    pub role: String,
    pub version: Option<String>,
    pub downgrade_ready: bool,
    /// The highest protocol level that it supported when it was last heard from.
    #[serde(default)]
    pub max_protocol_level: Option<u8>,
    pub address: String,
    /// The role that an emergency took from it, until it has that role back.
    pub former_role: Option<String>,
    pub last_heard_ms: Option<u64>,
    /// Whether its disk had stalled when it was last heard from.
    #[serde(default)]
    pub disk_stalled: bool,
    /// How many of the leader's entries it lacks. Only the leader knows.
    pub lag: Option<u64>,
}

impl MemberView {
    fn new(member: &Member, status: &Status, tick: Duration) -> Self {
        let peer = status.peers.iter().find(|peer| peer.id == member.info.id);
        let own_level = (member.info.id == status.id).then_some(status.max_level);
        let max_level = own_level.or(peer.and_then(|peer| peer.max_level));
        let ticks = peer.and_then(|peer| peer.ticks_since_heard);
        Self {
            id: member.info.id.0,
            zone: member.info.zone.to_string(),
            role: member.role.to_string(),
            version: member.binary.as_ref().map(ToString::to_string),
            downgrade_ready: member.downgrade_ready,
            max_protocol_level: max_level.map(ProtocolLevel::number),
            address: member.info.address.to_string(),
            former_role: member.owed.map(|role| role.to_string()),
            last_heard_ms: ticks.map(|ticks| ticks.saturating_mul(tick.as_millis() as u64)),
            disk_stalled: has_stalled(status, member.info.id),
            lag: peer
                .and_then(|peer| peer.matched)
                .map(|matched| status.last_index.saturating_sub(matched)),
        }
    }

    pub fn is_fenced(&self) -> bool {
        self.role == "fenced"
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SealView {
    #[serde(flatten)]
    pub epoch: EpochView,
    pub coordinator: u64,
}

impl From<&Plan> for SealView {
    fn from(plan: &Plan) -> Self {
        Self { epoch: plan.epoch().into(), coordinator: plan.coordinator().0 }
    }
}

/// What the loss of one zone would mean.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ZoneView {
    pub zone: String,
    pub if_lost: String,
    pub explanation: String,
    pub advice: Option<String>,
    #[serde(default)]
    pub unready: Vec<Warning>,
}

impl From<&Forecast> for ZoneView {
    fn from(forecast: &Forecast) -> Self {
        let if_lost = match forecast.outlook {
            Outlook::CarriesOn => "carries-on",
            Outlook::Lossless => "lossless",
            Outlook::NoSurvivor => "no-survivor",
            _ => "may-lose",
        };
        Self {
            zone: forecast.zone.to_string(),
            if_lost: if_lost.to_owned(),
            explanation: forecast.outlook.to_string(),
            advice: forecast.advice.clone(),
            unready: forecast.unready.iter().map(Warning::from).collect(),
        }
    }
}

/// A snapshot on its way.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TransferView {
    pub phase: String,
    pub peer: Option<u64>,
    pub done_bytes: u64,
    pub total_bytes: u64,
}

impl From<&Transfer> for TransferView {
    fn from(transfer: &Transfer) -> Self {
        let phase = match transfer.phase {
            TransferPhase::Sending => "sending",
            TransferPhase::Receiving => "receiving",
            _ => "restoring",
        };
        Self {
            phase: phase.to_owned(),
            peer: transfer.peer.map(|id| id.0),
            done_bytes: transfer.done_bytes,
            total_bytes: transfer.total_bytes,
        }
    }
}
