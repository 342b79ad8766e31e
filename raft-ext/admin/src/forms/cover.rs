//! What an autopilot has proved, and what a member makes of it.

use std::time::{Duration, SystemTime};

use raft_ext_core::autopilot::{Basis, Cover, Flaw, Gap, Proof};
use raft_ext_core::{Registry, Zone};
use serde::{Deserialize, Serialize};

use super::plain;
use crate::text::{duration, plain_line, unix_seconds};

const MAX_FLAW_CHARS: usize = 1024;

/// An autopilot's [`Proof`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProofView {
    #[serde(with = "plain")]
    basis: Basis,
    /// How long ago its rehearsal began.
    age_ms: u64,
    zones: Vec<ZoneProof>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct ZoneProof {
    #[serde(with = "plain")]
    zone: Zone,
    /// The step that failed, and why.
    flaw: Option<(String, String)>,
}

fn shortened(why: &str) -> String {
    plain_line(why).chars().take(MAX_FLAW_CHARS).collect()
}

impl ProofView {
    /// The form of `proof`, whose rehearsal began `age` ago.
    pub fn new(proof: &Proof, age: Duration) -> Self {
        let form = |(zone, flaw): (&Zone, &Option<Flaw>)| ZoneProof {
            zone: zone.clone(),
            flaw: flaw.as_ref().map(|flaw| (<&str>::from(flaw.step).into(), shortened(&flaw.why))),
        };
        let zones = proof.zones.iter().map(form).collect();
        Self { basis: proof.basis, age_ms: age.as_millis() as u64, zones }
    }

    /// The proof and its age. A zone that failed at a step which only a later build knows is left
    /// out, and so is not covered.
    pub(crate) fn into_proof(self) -> (Proof, Duration) {
        let read = |ZoneProof { zone, flaw }| match flaw {
            Some((step, why)) => {
                Some((zone, Some(Flaw { step: step.parse().ok()?, why: shortened(&why) })))
            }
            None => Some((zone, None)),
        };
        let zones = self.zones.into_iter().filter_map(read).collect();
        (Proof { basis: self.basis, zones }, Duration::from_millis(self.age_ms))
    }
}

/// A zone's [`Cover`]. A member of an older build gives none, which reads as not covered.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct CoverView {
    /// Whether the zone's loss would be recovered with nobody typing, and no write lost.
    pub covered: bool,
    /// If not, why.
    pub reason: Option<String>,
    /// A stable name for that.
    pub reason_code: Option<String>,
    /// Whether it is a fault for the zone not to be covered.
    pub cover_expected: bool,
}

impl CoverView {
    pub(crate) fn new(cover: &Cover, registry: &Registry) -> Self {
        let describe = |gap: &Gap| {
            let Gap::OneZone(exposure) = gap else { return gap.to_string() };
            let Some(since) = exposure.since(registry) else { return gap.to_string() };
            let seconds = unix_seconds(SystemTime::now()).saturating_sub(since);
            format!("{gap}; that has been so for {}", duration(seconds.saturating_mul(1000)))
        };
        Self {
            covered: cover.gap.is_none(),
            reason: cover.gap.as_ref().map(describe),
            reason_code: cover.gap.as_ref().map(|gap| gap.code().to_owned()),
            cover_expected: cover.is_expected,
        }
    }
}
