//! Zones that are drained, and the other causes for which writes live in one zone.

use std::time::{Duration, SystemTime};

use raft_ext_core::autopilot::Exposure;
use raft_ext_core::{CommitRule, Drain, MemberId, Outlook, Registry, Zone};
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
        let exposure = Exposure::of(registry, &zone);
        let code = match exposure {
            Some(Exposure::Drained(_)) => "drained",
            Some(Exposure::Fenced(_) | Exposure::Unpromoted(_)) => "degraded",
            Some(Exposure::NoOtherVoter) => "no_other_voter",
            None if registry.commit_rule() == CommitRule::Majority => "majority_rule",
            _ => "settling",
        };
        let since = exposure.as_ref().and_then(|exposure| exposure.since(registry));
        let why = exposure.map_or("its voters are a majority".to_owned(), |why| why.to_string());
        let since_ms = since.map(|seconds| seconds.saturating_mul(1000));
        Some(Self { zone, code: code.to_owned(), why, since_ms })
    }

    /// For how long it has been so, by this host's clock, if that is known.
    pub fn age(&self) -> Option<Duration> {
        self.since_ms.map(age)
    }
}
