//! Zones that are drained, and the other causes for which writes live in one zone.

use std::time::{Duration, SystemTime};

use raft_ext_core::{CommitRule, Drain, MemberId, Outlook, Registry, Role, Zone};
use serde::{Deserialize, Serialize};

use super::plain;

/// A [`Drain`].
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct DrainView {
    /// The zone.
    #[serde(with = "plain")]
    pub zone: Zone,
    /// The members that get their votes back when it is resumed.
    #[serde(with = "plain")]
    pub voters: Vec<MemberId>,
    /// When it began, in milliseconds since 1970.
    pub since_ms: u64,
}

fn age(since_ms: u64) -> Duration {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    now.saturating_sub(Duration::from_millis(since_ms))
}

impl DrainView {
    /// For how long it has lasted, by this host's clock.
    pub fn age(&self) -> Duration {
        age(self.since_ms)
    }
}

impl From<&Drain> for DrainView {
    fn from(drain: &Drain) -> Self {
        Self { zone: drain.zone.clone(), voters: drain.voters.clone(), since_ms: drain.since_ms }
    }
}

/// A zone that commits alone, so that it may hold the only copy of acknowledged writes.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct OneZoneView {
    /// The zone.
    #[serde(with = "plain")]
    pub zone: Zone,
    /// `drained`, `degraded`, `settling`, `majority_rule` or `no_other_voter`.
    pub code: String,
    /// The same in words.
    pub why: String,
    /// When the drain or the emergency began, in milliseconds since 1970.
    pub since_ms: Option<u64>,
}

impl OneZoneView {
    pub(super) fn of(registry: &Registry) -> Option<Self> {
        let mut zones = registry.forecast().into_iter();
        let zone =
            zones.find(|one| matches!(one.outlook, Outlook::MayLose | Outlook::NoSurvivor))?.zone;
        let mut voters = registry.members().iter().filter(|member| member.role == Role::Voter);
        let has_other_voter = voters.any(|voter| voter.info.zone != zone);
        let spell = registry.emergencies().iter().find(|one| one.recovered.is_none());
        let (code, why, since_ms) = if let Some(drain) = registry.drains().first() {
            ("drained", format!("zone {} is drained", drain.zone), Some(drain.since_ms))
        } else if let Some(emergency) = spell {
            let since = emergency.applied_at.unwrap_or(emergency.plan.plan().planned_at());
            let why = "the members that an emergency gave up do not vote yet".to_owned();
            ("degraded", why, Some(since.saturating_mul(1000)))
        } else if !has_other_voter {
            ("no_other_voter", "no other zone has a voter".to_owned(), None)
        } else if registry.is_settled() && registry.commit_rule() == CommitRule::Majority {
            ("majority_rule", "it has a majority, which the commit rule takes".to_owned(), None)
        } else {
            ("settling", "the last change has yet to settle".to_owned(), None)
        };
        Some(Self { zone, code: code.to_owned(), why, since_ms })
    }

    /// For how long it has been so, by this host's clock, if that is known.
    pub fn age(&self) -> Option<Duration> {
        self.since_ms.map(age)
    }
}
