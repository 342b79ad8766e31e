//! What has happened: events, emergencies, and the writes that emergencies set aside.

use std::time::SystemTime;

use raft_ext_core::{
    Emergency, Event, GivenUp, LoggedChange, MemberId, Operator, Plan, Quarantine, SignedPlan,
    Status,
};
use serde::{Deserialize, Serialize};

use super::EpochView;
use super::plain::{self, Plain};
use crate::text::{timestamp, unix_seconds};

/// An [`Event`], and when a member saw it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct EventView {
    /// By that member's clock, in RFC 3339.
    pub at: String,
    /// Its [`Event::kind`].
    pub kind: String,
    /// What happened, in words.
    pub message: String,
}

impl EventView {
    /// The form of `event`, which was seen `at` that time.
    pub fn new(at: SystemTime, event: &Event) -> Self {
        let at = timestamp(unix_seconds(at));
        Self { at, kind: event.kind().to_owned(), message: event.to_string() }
    }
}

/// An [`Emergency`] in the audit history. Times are in RFC 3339.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct EmergencyView {
    /// The number of the epoch that it began.
    pub epoch: u64,
    /// The id of its plan.
    pub plan_id: Option<String>,
    /// Where the epoch begins in the log.
    pub index: u64,
    /// Who signed it.
    pub operator: String,
    /// Whether that was an autopilot.
    pub automatic: bool,
    /// Their reason.
    pub reason: String,
    /// When it was planned.
    pub planned_at: String,
    /// When it was applied. That is recorded from protocol level 2.
    pub applied_at: Option<String>,
    /// The earlier emergencies whose histories it left behind.
    pub given_up: Vec<GivenUpView>,
    /// The members that went on.
    #[serde(with = "plain")]
    pub survivors: Vec<MemberId>,
    /// The members that were given up.
    #[serde(with = "plain")]
    pub fenced: Vec<MemberId>,
    /// The survivor whose log was kept.
    #[serde(with = "plain")]
    pub source: MemberId,
    /// The [`Verdict`](raft_ext_core::Verdict) as it was decided.
    pub verdict: String,
    /// The lost writes that are known to have been committed.
    pub entries_confirmed_lost: u64,
    /// All lost writes, once that is known.
    pub entries_potentially_lost: Option<u64>,
    /// The operators' changes that it lost, as far as members have reported.
    #[serde(default)]
    pub changes_lost: Vec<ChangeView>,
    /// Lost members that have not yet come back and reported what they held.
    #[serde(with = "plain")]
    pub awaited: Vec<MemberId>,
    /// When degraded mode ended.
    pub degraded_until: Option<String>,
    /// Whether the signature checks out against this member's list of operators.
    pub signature_valid: bool,
    /// The [`SignedPlan`], in base64, for anyone who wants to check it again.
    pub signed_plan: String,
}

impl EmergencyView {
    /// The form of `emergency`, with its signature checked against `operators`.
    pub fn new(emergency: &Emergency, operators: &[Operator]) -> Self {
        let (plan, losses) = (emergency.plan.plan(), emergency.losses());
        Self {
            epoch: plan.epoch().number(),
            plan_id: EpochView::from(plan.epoch()).plan_id,
            index: emergency.index,
            operator: plan.operator().to_owned(),
            automatic: plan.is_automatic(),
            reason: plan.reason().to_owned(),
            planned_at: timestamp(plan.planned_at()),
            applied_at: emergency.applied_at.map(timestamp),
            given_up: plan.given_up().iter().map(GivenUpView::from).collect(),
            survivors: plan.survivors().iter().map(|survivor| survivor.member.id).collect(),
            fenced: plan.fenced().iter().map(|member| member.id).collect(),
            source: emergency.source,
            verdict: emergency.verdict.to_string(),
            entries_confirmed_lost: losses.confirmed,
            entries_potentially_lost: losses.potential,
            changes_lost: Vec::new(),
            awaited: emergency.awaited.clone(),
            degraded_until: emergency.recovered.as_ref().map(|recovered| timestamp(recovered.at)),
            signature_valid: emergency.plan.verify(operators).is_ok(),
            signed_plan: plain::base64(emergency.plan.encode()),
        }
    }

    /// Its plan, unless this build cannot read that.
    pub fn plan(&self) -> Option<Plan> {
        Some(SignedPlan::from_form(self.signed_plan.clone()).ok()?.plan().clone())
    }
}

/// An earlier emergency whose history a plan left behind.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct GivenUpView {
    /// The epoch that it began.
    #[serde(flatten)]
    pub epoch: EpochView,
    /// Who signed it.
    pub operator: String,
    /// Their reason.
    pub reason: String,
    /// When it was planned, in RFC 3339.
    pub planned_at: String,
    /// Its survivors.
    #[serde(with = "plain")]
    pub survivors: Vec<MemberId>,
}

impl From<&GivenUp> for GivenUpView {
    fn from(earlier: &GivenUp) -> Self {
        Self {
            epoch: earlier.epoch.into(),
            operator: earlier.operator.clone(),
            reason: earlier.reason.clone(),
            planned_at: timestamp(earlier.planned_at),
            survivors: earlier.survivors.clone(),
        }
    }
}

/// A [`LoggedChange`].
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ChangeView {
    /// The number of the epoch in which it was made.
    pub epoch: u64,
    /// Its index there.
    pub index: u64,
    /// What it did, in words.
    pub what: String,
    /// Whether some member knew it to be committed.
    pub committed: bool,
}

impl ChangeView {
    /// The changes that were lost by the emergencies which meet `test`.
    pub(crate) fn lost_by(status: &Status, test: impl Fn(&Emergency) -> bool) -> Vec<Self> {
        let is_meant = |change: &&LoggedChange| status.registry.loser_of(change).is_some_and(&test);
        status.lost_changes.iter().filter(is_meant).map(Self::from).collect()
    }
}

impl From<&LoggedChange> for ChangeView {
    fn from(change: &LoggedChange) -> Self {
        let &LoggedChange { index, committed, .. } = change;
        Self { epoch: change.epoch().number(), index, what: change.what.clone(), committed }
    }
}

/// One term of a history that was lost.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct TermView {
    /// The epoch that it belongs to.
    #[serde(flatten)]
    pub epoch: EpochView,
    /// Its number.
    pub term: u64,
    /// The index of its first entry.
    pub first_index: u64,
}

/// A [`Quarantine`].
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct QuarantineView {
    /// The number of the epoch that the member entered when it set these entries aside.
    pub epoch: u64,
    /// The number of the epoch that it left.
    pub from_epoch: u64,
    /// The plan that began that epoch.
    pub from_plan_id: Option<String>,
    /// The last index that the two histories share.
    pub fork_index: u64,
    /// The last index in the log that it left.
    pub last_index: u64,
    /// The writes past the fork that it knew to be committed.
    pub entries_confirmed_lost: u64,
    /// All writes past the fork.
    pub entries_potentially_lost: u64,
    /// Whether it is certain that none of them was acknowledged, as after a lossless emergency.
    #[serde(default)]
    pub unacknowledged: bool,
    /// The operators' changes past the fork.
    #[serde(default)]
    pub changes: Vec<ChangeView>,
    /// The terms past the fork, in order.
    #[serde(default)]
    pub terms: Vec<TermView>,
}

impl From<&Quarantine> for QuarantineView {
    fn from(quarantine: &Quarantine) -> Self {
        let term = |(first_index, epoch, term)| TermView {
            epoch: EpochView::from(epoch),
            term,
            first_index,
        };
        Self {
            epoch: quarantine.epoch.number(),
            from_epoch: quarantine.from_epoch.number(),
            from_plan_id: EpochView::from(quarantine.from_epoch).plan_id,
            fork_index: quarantine.fork,
            last_index: quarantine.last,
            entries_confirmed_lost: quarantine.confirmed_lost,
            entries_potentially_lost: quarantine.potentially_lost,
            unacknowledged: false,
            changes: quarantine.changes.iter().map(ChangeView::from).collect(),
            terms: quarantine.terms().map(term).collect(),
        }
    }
}
