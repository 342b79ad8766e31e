//! Whether each zone's loss would be recovered with nobody typing.
//!
//! A zone is covered only on a fresh [`Proof`] for the registry as it is. What a member knows by
//! itself can take that away at once, and explains it better, but never grants it.

use std::time::Duration;

use super::{Basis, Flaw, Proof, Step};
use crate::emergency::Unready;
use crate::node::status::Status;
use crate::registry::{Forecast, Outlook, Registry, Role};
use crate::types::names::list;
use crate::types::{Layout, MemberId, Refusal, Zone};

/// One zone's cover.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Cover {
    /// The zone.
    pub zone: Zone,
    /// Why it is not covered, or `None` if it is.
    pub gap: Option<Gap>,
    /// Whether a gap is a fault. It is none without an automatic key, where every autopilot relies
    /// on this zone, or in the first moments of a cluster that has never had an autopilot.
    pub is_expected: bool,
}

/// The last proof that a member has had under one automatic key.
#[derive(Clone, Debug)]
pub struct Heard {
    /// The name of the key.
    pub operator: String,
    /// The proof.
    pub proof: Proof,
    /// How long ago its rehearsal began.
    pub age: Duration,
}

/// Why a zone is not covered.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Gap {
    /// Writes live in this zone alone.
    #[error("writes live in this zone alone, because {0}")]
    OneZone(Exposure),
    /// It has voters enough to commit by itself, although there are others.
    #[error("this zone can commit by itself, so its loss may lose writes")]
    MayLose,
    /// No key is an automatic one.
    #[error("the cluster has no autopilot")]
    NoAutopilot,
    /// An operator has paused the autopilots.
    #[error("autopilots are paused for another {} s", .0.as_secs())]
    Paused(Duration),
    /// The member cannot tell, since it does not serve.
    #[error("the member that was asked is not serving: {0}")]
    NotServing(Refusal),
    /// The member cannot tell, since it lacks entries that may have changed the cluster.
    #[error("the member that was asked is behind its leader")]
    Behind,
    /// A member could not take part, or be fenced.
    #[error("{0}")]
    Unready(Unready),
    /// A step of the last rehearsal failed.
    #[error("the autopilot with key {operator} fails at the step `{}`: {}", <&str>::from(.flaw.step), .flaw.why)]
    Failed {
        /// The name of its key.
        operator: String,
        /// The step, and why.
        flaw: Flaw,
    },
    /// The last proof is for another registry.
    #[error("the cluster has changed since the autopilot's last rehearsal")]
    Changed,
    /// There is no fresh proof under this key.
    #[error("no rehearsal has come from the autopilot with key {0} in the last {life} s", life = Proof::LIFE.as_secs())]
    Silent(String),
}

/// Why writes live in one zone.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Exposure {
    /// An operator has drained another.
    #[error("zone {0} is drained")]
    Drained(Zone),
    /// An emergency gave these members up, and they have not returned.
    #[error("an emergency gave up members that have not returned ({})", list(.0))]
    Fenced(Vec<MemberId>),
    /// These have returned, and wait for their votes.
    #[error("members that have returned after an emergency are not yet promoted ({})", list(.0))]
    Unpromoted(Vec<MemberId>),
    /// The change that ends it has yet to bind every leader.
    #[error("the last change of voters has yet to settle")]
    Settling,
    /// The layout is like that.
    #[error("no other zone has a voter")]
    NoOtherVoter,
}

impl Gap {
    /// A stable `snake_case` name, for metrics and machine-readable output.
    pub fn code(&self) -> &'static str {
        match self {
            Self::OneZone(Exposure::Drained(_)) => "drained",
            Self::OneZone(_) => "one_zone",
            Self::MayLose => "may_lose",
            Self::NoAutopilot => "no_autopilot",
            Self::Paused(_) => "paused",
            Self::NotServing(_) => "not_serving",
            Self::Behind => "behind",
            Self::Unready(_) => "unready",
            Self::Changed => "not_rehearsed",
            Self::Silent(_) => "autopilot_silent",
            Self::Failed { flaw, .. } => match flaw.step {
                Step::Site => "autopilot_in_zone",
                Step::Files => "autopilot_files",
                Step::Members => "autopilot_members",
                Step::Verdict => "autopilot_verdict",
                Step::Claim => "autopilot_claim",
                Step::Fence => "autopilot_fence",
            },
        }
    }

    /// With several autopilots, the gap to show is the one that says most of what to repair.
    fn rank(&self) -> u8 {
        match self {
            Self::Failed { flaw: Flaw { step: Step::Site, .. }, .. } => 3,
            Self::Silent(_) => 2,
            Self::Changed => 1,
            _ => 0,
        }
    }
}

impl Exposure {
    /// Why `zone`, which can commit alone, is the only one with a say. `None` if it is not.
    pub fn of(registry: &Registry, zone: &Zone) -> Option<Self> {
        let has_other_voter = |layout: &Layout| layout.voters().any(|v| v.zone != *zone);
        if registry.layouts().all(has_other_voter) {
            return None;
        }
        let owed = |role| {
            let members =
                registry.members().iter().filter(|member| member.owed == Some(Role::Voter));
            let ids = members.filter(|member| member.role == role).map(|member| member.info.id);
            Some(ids.collect::<Vec<_>>()).filter(|ids| !ids.is_empty())
        };
        let drained = registry.drains().iter().find(|drain| drain.zone != *zone);
        let cause = (has_other_voter(&registry.layout).then_some(Self::Settling))
            .or(drained.map(|drain| Self::Drained(drain.zone.clone())))
            .or(owed(Role::Learner).map(Self::Unpromoted))
            .or(owed(Role::Fenced).map(Self::Fenced));
        Some(cause.unwrap_or(Self::NoOtherVoter))
    }

    /// Since when it has been so, in seconds since 1970, if `registry` shows that.
    pub fn since(&self, registry: &Registry) -> Option<u64> {
        match self {
            Self::Drained(zone) => Some(registry.drain(zone)?.since_ms / 1000),
            Self::Fenced(_) | Self::Unpromoted(_) => {
                let spell = registry.emergencies().iter().find(|one| one.recovered.is_none())?;
                Some(spell.applied_at.unwrap_or(spell.plan.plan().planned_at()))
            }
            Self::Settling | Self::NoOtherVoter => None,
        }
    }
}

impl Status {
    /// The cover of each zone that has members which are not fenced, given the proofs that this
    /// member has `heard` in the time for which it has `listened`.
    pub fn cover(&self, heard: &[Heard], listened: Duration) -> Vec<Cover> {
        let automatic = self.operators.iter().filter(|key| key.signs_automatically());
        let keys: Vec<_> = automatic.map(|key| key.name.as_str()).collect();
        // An autopilot marks the claim as soon as it runs, and may be starting with the members.
        let is_early = heard.is_empty()
            && self.registry.claim_mark().is_none()
            && listened < 2 * Proof::INTERVAL;
        // A change that is in the log may have committed already.
        let basis = Basis::of(&self.next_registry);
        let cover = |forecast: Forecast| {
            let of_key = |key: &&str| proven(key, &forecast.zone, basis, heard).err();
            let unproven = keys.iter().map(of_key).min_by_key(|gap| gap.as_ref().map(Gap::rank));
            let unproven = unproven.unwrap_or(Some(Gap::NoAutopilot));
            let is_excused = match &unproven {
                Some(Gap::Failed { flaw, .. }) => flaw.step == Step::Site,
                gap => *gap == Some(Gap::NoAutopilot),
            };
            let known = self.known_gap(&forecast, !keys.is_empty());
            let is_awaited = is_early && known.is_none();
            let is_expected = !is_excused && !is_awaited;
            Cover { zone: forecast.zone, gap: known.or(unproven), is_expected }
        };
        self.registry.forecast().into_iter().map(cover).collect()
    }

    fn known_gap(&self, forecast: &Forecast, has_autopilot: bool) -> Option<Gap> {
        if matches!(forecast.outlook, Outlook::MayLose | Outlook::NoSurvivor) {
            return Some(
                Exposure::of(&self.registry, &forecast.zone).map_or(Gap::MayLose, Gap::OneZone),
            );
        }
        let paused = self.paused_for.map(Gap::Paused);
        let not_serving = || self.unavailable.clone().map(Gap::NotServing);
        let unready = || forecast.unready.first().cloned().map(Gap::Unready);
        let behind = (self.last_index < self.highest_commit_heard).then_some(Gap::Behind);
        paused.or_else(not_serving).or_else(unready).or(behind).filter(|_| has_autopilot)
    }
}

fn proven(operator: &str, zone: &Zone, basis: Basis, heard: &[Heard]) -> Result<(), Gap> {
    let fresh = heard.iter().find(|one| one.operator == operator && one.age <= Proof::LIFE);
    let proof = &fresh.ok_or_else(|| Gap::Silent(operator.into()))?.proof;
    match proof.zones.get(zone) {
        Some(None) if proof.basis == basis => Ok(()),
        Some(Some(flaw)) if proof.basis == basis || flaw.step == Step::Site => {
            Err(Gap::Failed { operator: operator.into(), flaw: flaw.clone() })
        }
        _ => Err(Gap::Changed),
    }
}
