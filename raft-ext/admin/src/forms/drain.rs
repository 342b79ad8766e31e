//! A zone that is drained for planned work.

use std::time::{Duration, SystemTime};

use raft_ext_core::{Drain, MemberId, Zone};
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

impl DrainView {
    /// For how long it has lasted, by this host's clock.
    pub fn age(&self) -> Duration {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        now.saturating_sub(Duration::from_millis(self.since_ms))
    }
}

impl From<&Drain> for DrainView {
    fn from(drain: &Drain) -> Self {
        Self { zone: drain.zone.clone(), voters: drain.voters.clone(), since_ms: drain.since_ms }
    }
}
