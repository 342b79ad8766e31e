//! One member's view of the cluster.

use std::time::Duration;

use raft_ext_core::{
    Address, ClusterId, CommitRule, Config, Forecast, Member, MemberId, Outlook, Plan,
    ProtocolLevel, Refusal, ReleaseLine, Status, Zone,
};
use serde::{Deserialize, Serialize};

use super::signers::SightingForm;
use super::{
    Adoption, AutopilotView, CertificateView, ClientAccess, CoverView, DrainView, EpochView,
    KeyView, OneZoneView, Problem, Warning, plain,
};

/// One member's [`Status`]. It needs no quorum, and may be stale.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct StatusView {
    /// The member's cluster.
    #[serde(with = "plain")]
    pub cluster: ClusterId,
    /// The member.
    #[serde(with = "plain")]
    pub id: MemberId,
    /// Its zone.
    #[serde(with = "plain")]
    pub zone: Zone,
    /// The number of its epoch.
    pub epoch: u64,
    /// The plan that began that epoch.
    pub plan_id: Option<String>,
    /// The epoch that fenced it, until it has rejoined.
    pub fenced_by: Option<EpochView>,
    /// Its [`Mode`](raft_ext_core::Mode).
    pub mode: String,
    /// In an adopted store, until it knows that the founding has committed: `bare` or `founding`.
    pub adoption: Option<String>,
    /// Its state in plain words.
    pub explanation: String,
    /// Why it refuses reads and writes at present.
    pub unavailable: Option<Problem>,
    /// Whether it is far behind, and falling further behind.
    pub losing_ground: bool,
    /// Whether its disk has stalled.
    pub disk_stalled: bool,
    /// How long its disk has been at work on one write.
    pub disk_wait_ms: u64,
    /// The leader, if one is known.
    #[serde(with = "plain")]
    pub leader: Option<MemberId>,
    /// The length of its tick.
    pub tick_ms: u64,
    /// Its Raft term.
    pub term: u64,
    /// Its commit index.
    pub commit_index: u64,
    /// The last index that its state machine has applied.
    pub applied_index: u64,
    /// The last index in its log.
    pub last_index: u64,
    /// The committed entries that it has yet to apply.
    pub lag: u64,
    /// The cluster version, once there is one.
    #[serde(with = "plain")]
    pub cluster_version: Option<ReleaseLine>,
    /// Whether an operator holds that version.
    pub version_held: bool,
    /// What a raise of the cluster version, or a downgrade, waits for.
    pub version_wait: Option<String>,
    /// The target of the downgrade that is under way.
    #[serde(with = "plain")]
    pub downgrade_target: Option<ReleaseLine>,
    /// The protocol level that the cluster uses, or 0 during an adoption.
    pub protocol_level: u8,
    /// The highest protocol level that the member supports.
    pub max_protocol_level: u8,
    /// The [`CommitRule`](raft_ext_core::CommitRule).
    pub commit_rule: String,
    /// Whether its settings name a rule. An older member does not say.
    pub commit_rule_named: Option<bool>,
    /// Whether every acknowledged write is, right now, held in two zones.
    pub protected: bool,
    /// Where writes live in one zone: which, why and since when.
    pub one_zone: Option<OneZoneView>,
    /// Whether the last change of voters or commit rule has yet to bind every leader.
    #[serde(default)]
    pub unsettled: bool,
    /// The zones that are drained for planned work.
    #[serde(default)]
    pub drains: Vec<DrainView>,
    /// For how much longer the autopilots are paused.
    pub paused_for_ms: Option<u64>,
    /// Whether its node has an operator's key.
    pub emergencies_enabled: bool,
    /// The keys that its node holds.
    pub keys: Vec<KeyView>,
    /// What it has heard from each autopilot.
    pub autopilots: Vec<AutopilotView>,
    /// Whether the restart gate keeps it from voting.
    pub gated: bool,
    /// Its open seals, oldest first.
    pub seals: Vec<SealView>,
    /// The numbers of the rival epochs that it knows of.
    pub rival_epochs: Vec<u64>,
    /// The peers that it cannot share a history with.
    pub alarms: Vec<Warning>,
    /// The members that an emergency could fail on.
    pub unready: Vec<Warning>,
    /// All writes that the current or last spell of degraded mode lost, once that is known.
    pub entries_potentially_lost: Option<u64>,
    /// Those of them that are known to have been committed.
    pub entries_confirmed_lost: u64,
    /// The operators' changes that it lost, as far as members have reported.
    #[serde(default)]
    pub changes_lost: Vec<super::ChangeView>,
    /// Every member in its registry, itself included.
    pub members: Vec<MemberView>,
    /// What the loss of each zone would mean.
    pub zones: Vec<ZoneView>,
    /// Its snapshots on the move.
    pub transfers: Vec<TransferView>,
    /// The writes in its quarantines that may have been acknowledged, until an operator deletes
    /// them. `None` if it does not say.
    pub quarantined_writes: Option<u64>,
    /// The writes in its quarantines that certainly were not.
    #[serde(default)]
    pub unacknowledged_writes: u64,
    /// When its certificate expires, if it has one.
    pub certificate: Option<CertificateView>,
    /// Whom it lets reach the store's data, if it says.
    pub client_access: Option<ClientAccess>,
    /// Whether its refusals say `"applied": false`. An older member's do not.
    #[serde(default)]
    pub marks_unapplied: bool,
    pub(super) sighting: SightingForm,
}

fn has_stalled(status: &Status, member: MemberId) -> bool {
    match status.peers.iter().find(|peer| peer.id == member) {
        Some(peer) => peer.disk_stalled,
        None => status.unavailable == Some(Refusal::DiskStalled { member }),
    }
}

fn milliseconds(ticks: u64, tick: Duration) -> u64 {
    ticks.saturating_mul(tick.as_millis() as u64)
}

impl StatusView {
    /// The form of `status`, from a node that was made with `config` and is ticked every `tick`.
    pub fn new(config: &Config, tick: Duration, status: &Status) -> Self {
        let registry = &status.registry;
        let committed = status.commit_index.max(status.highest_commit_heard);
        let spell = registry.emergencies().last().map(|last| last.recovered);
        let member = |member| MemberView::new(member, status, tick);
        let mut view = Self {
            cluster: config.cluster,
            id: status.id,
            zone: config.member.zone.clone(),
            epoch: status.epoch.number(),
            plan_id: EpochView::from(status.epoch).plan_id,
            fenced_by: status.fenced_by.map(EpochView::from),
            mode: status.mode.to_string(),
            adoption: None,
            explanation: status.explanation(),
            unavailable: status.unavailable.as_ref().map(Problem::from),
            losing_ground: status.losing_ground,
            disk_stalled: has_stalled(status, status.id),
            disk_wait_ms: milliseconds(status.disk_wait_ticks, tick),
            leader: status.leader,
            tick_ms: milliseconds(1, tick),
            term: status.term,
            commit_index: status.commit_index,
            applied_index: status.applied_index,
            last_index: status.last_index,
            lag: committed.saturating_sub(status.applied_index),
            cluster_version: registry.cluster_version(),
            version_held: registry.is_held(),
            version_wait: status.version_wait.as_ref().map(ToString::to_string),
            downgrade_target: registry.downgrade().map(|downgrade| downgrade.target),
            protocol_level: registry.level().number(),
            max_protocol_level: status.max_level.number(),
            commit_rule: registry.commit_rule().to_string(),
            commit_rule_named: Some(config.commit_rule != CommitRule::Unnamed),
            protected: status.protected,
            one_zone: OneZoneView::of(registry),
            unsettled: !registry.is_settled(),
            drains: registry.drains().iter().map(DrainView::from).collect(),
            paused_for_ms: status.paused_for.map(|left| left.as_millis() as u64),
            emergencies_enabled: status.emergencies_enabled,
            keys: status.operators.iter().map(KeyView::from).collect(),
            autopilots: Vec::new(),
            gated: status.gated,
            seals: status.seals.iter().map(SealView::from).collect(),
            rival_epochs: status.rivals.iter().map(|epoch| epoch.number()).collect(),
            alarms: status.alarms.iter().map(Warning::from).collect(),
            unready: status.unready.iter().map(Warning::from).collect(),
            entries_potentially_lost: status.losses.potential,
            entries_confirmed_lost: status.losses.confirmed,
            changes_lost: super::ChangeView::lost_by(status, |one| Some(one.recovered) == spell),
            members: registry.members().iter().map(member).collect(),
            zones: registry.forecast().iter().map(ZoneView::from).collect(),
            transfers: Vec::new(),
            quarantined_writes: None,
            unacknowledged_writes: 0,
            certificate: None,
            client_access: None,
            marks_unapplied: false,
            sighting: status.into(),
        };
        if let Some(phase) = Adoption::of(config, status) {
            view.note_adoption(phase);
        }
        view
    }

    /// Whether the member takes requests. They may still time out, if it is losing ground.
    pub fn is_serving(&self) -> bool {
        self.unavailable.is_none()
    }

    /// What this member knows of member `id`.
    pub fn member(&self, id: MemberId) -> Option<&MemberView> {
        self.members.iter().find(|member| member.id == id)
    }

    /// The members that vote.
    pub fn voters(&self) -> impl Iterator<Item = &MemberView> {
        self.members.iter().filter(|member| member.is_voter())
    }

    /// The drain of `zone`, if it has one.
    pub fn drain(&self, zone: &Zone) -> Option<&DrainView> {
        self.drains.iter().find(|drain| drain.zone == *zone)
    }

    /// Why a request to this member would fail. `status`, `/health` and the metrics all go by this.
    pub(crate) fn obstacle(&self) -> Option<Problem> {
        let behind = || Problem {
            code: "losing_ground".to_owned(),
            error: format!(
                "this member is {} entries behind and losing ground; use another member, and give this one a faster link or disk",
                self.lag
            ),
        };
        self.unavailable.clone().or_else(|| self.losing_ground.then(behind))
    }

    pub(crate) fn is_unheard(&self) -> bool {
        self.refuses_with("unheard")
    }

    pub(crate) fn refuses_with(&self, code: &str) -> bool {
        self.unavailable.as_ref().is_some_and(|problem| problem.code == code)
    }

    pub(crate) fn is_fenced(&self) -> bool {
        self.mode == "fenced"
    }

    pub(crate) fn epoch_view(&self) -> EpochView {
        EpochView { epoch: self.epoch, plan_id: self.plan_id.clone() }
    }

    /// The epoch that the member is in, or the later one that has fenced it.
    pub(crate) fn latest_epoch(&self) -> EpochView {
        let later = self.fenced_by.clone().filter(|fence| fence.epoch > self.epoch);
        later.unwrap_or_else(|| self.epoch_view())
    }
}

/// A [`Member`], as the one whose status this is knows it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct MemberView {
    /// Its id.
    #[serde(with = "plain")]
    pub id: MemberId,
    /// Its zone.
    #[serde(with = "plain")]
    pub zone: Zone,
    /// Its [`Role`](raft_ext_core::Role).
    pub role: String,
    /// The version that it has published.
    pub version: Option<String>,
    /// Whether it can restart on the target of a downgrade.
    pub downgrade_ready: bool,
    /// The highest protocol level that it supported when it was last heard from.
    pub max_protocol_level: Option<u8>,
    /// Whether it has published its keys, which it does from protocol level 2.
    pub keys_published: bool,
    /// Where its peers reach it.
    #[serde(with = "plain")]
    pub address: Address,
    /// Where clients and operators reach it, if its [card](raft_ext_core::Card) says.
    #[serde(default, with = "plain")]
    pub client_address: Option<Address>,
    /// The role that an emergency took from it, until it has that role back.
    pub former_role: Option<String>,
    /// How long ago it was heard from. Followers seldom hear from each other.
    pub last_heard_ms: Option<u64>,
    /// Whether its disk had stalled then.
    pub disk_stalled: bool,
    /// How many of the leader's entries it lacks. Only the leader knows, once they have met.
    pub lag: Option<u64>,
}

impl MemberView {
    fn new(member: &Member, status: &Status, tick: Duration) -> Self {
        let peer = status.peers.iter().find(|peer| peer.id == member.info.id);
        let own_level = (member.info.id == status.id).then_some(status.max_level);
        let max_level = own_level.or(peer.and_then(|peer| peer.max_level));
        let card = status.registry.card(member.info.id);
        let ticks = peer.and_then(|peer| peer.ticks_since_heard);
        // A new leader starts from 0 for every member, which is true only of one that never ran.
        let is_new = member.binary.is_none() && status.registry.is_founded();
        let is_known = |matched: &u64| *matched > 0 || is_new;
        let matched = peer.and_then(|peer| peer.matched).filter(is_known);
        Self {
            id: member.info.id,
            zone: member.info.zone.clone(),
            role: member.role.to_string(),
            version: member.binary.as_ref().map(ToString::to_string),
            downgrade_ready: member.downgrade_ready,
            max_protocol_level: max_level.map(ProtocolLevel::number),
            keys_published: member.keys.is_some(),
            address: member.info.address.clone(),
            client_address: card.and_then(|card| card.client_address.clone()),
            former_role: member.owed.map(|role| role.to_string()),
            last_heard_ms: ticks.map(|ticks| milliseconds(ticks, tick)),
            disk_stalled: has_stalled(status, member.info.id),
            lag: matched.map(|matched| status.last_index.saturating_sub(matched)),
        }
    }

    pub(crate) fn is_voter(&self) -> bool {
        self.role == "voter"
    }

    pub(crate) fn is_fenced(&self) -> bool {
        self.role == "fenced"
    }
}

/// A plan that a member is sealed for.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct SealView {
    /// The epoch that the plan would begin.
    #[serde(flatten)]
    pub epoch: EpochView,
    /// The member that decides it.
    #[serde(with = "plain")]
    pub coordinator: MemberId,
}

impl From<&Plan> for SealView {
    fn from(plan: &Plan) -> Self {
        Self { epoch: plan.epoch().into(), coordinator: plan.coordinator() }
    }
}

/// A [`Forecast`]: what the loss of one zone would mean.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ZoneView {
    /// The zone.
    #[serde(with = "plain")]
    pub zone: Zone,
    /// `carries-on`, `lossless`, `may-lose`, `no-survivor` or, during an adoption, `stops`.
    pub if_lost: String,
    /// The same in words.
    pub explanation: String,
    /// How to do better, where writes are at risk.
    pub advice: Option<String>,
    /// The members that the emergency could fail on.
    pub unready: Vec<Warning>,
    /// Whether an autopilot has proved that it would see to all that.
    #[serde(flatten)]
    pub cover: CoverView,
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
            zone: forecast.zone.clone(),
            if_lost: if_lost.to_owned(),
            explanation: forecast.outlook.to_string(),
            advice: forecast.advice.clone(),
            unready: forecast.unready.iter().map(Warning::from).collect(),
            cover: CoverView::default(),
        }
    }
}

/// A snapshot on its way.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct TransferView {
    /// `sending`, `receiving` or `restoring`.
    pub phase: String,
    /// The member at the other end, while it is on the network.
    #[serde(with = "plain")]
    pub peer: Option<MemberId>,
    /// How much of the state has passed.
    pub done_bytes: u64,
    /// The size of the state.
    pub total_bytes: u64,
}
