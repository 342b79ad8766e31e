//! Who can sign an emergency on a member, and what an autopilot needs of its status.

use raft_ext_core::autopilot::{Basis, Sighting};
use raft_ext_core::{ClaimWitness, MemberId, Operator, Status, Zone};
use serde::{Deserialize, Serialize};

use super::{Problem, StatusView, plain};

/// An [`Operator`] whose key a member's node holds.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[non_exhaustive]
pub struct KeyView {
    /// The operator's name.
    pub name: String,
    /// The key's [`Fingerprint`](raft_ext_core::Fingerprint).
    pub fingerprint: String,
    /// Whether it only proves earlier emergencies.
    pub retired: bool,
    /// Whether it is an autopilot's.
    pub automatic: bool,
}

impl KeyView {
    pub(crate) fn state(&self) -> &'static str {
        match (self.retired, self.automatic) {
            (true, _) => "retired",
            (false, true) => "automatic",
            (false, false) => "active",
        }
    }
}

impl From<&Operator> for KeyView {
    fn from(Operator { name, key, retired, automatic, .. }: &Operator) -> Self {
        let fingerprint = key.fingerprint().to_string();
        Self { name: name.clone(), fingerprint, retired: *retired, automatic: *automatic }
    }
}

/// What a member has heard from the autopilot that holds one automatic key.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct AutopilotView {
    /// The name of the key.
    pub operator: String,
    /// How long ago it last checked in, if it has since the member started.
    pub last_heard_ms: Option<u64>,
    /// What kept it from recovering then, or would have.
    pub concern: Option<Problem>,
}

impl AutopilotView {
    /// An autopilot checks in every five seconds, unless it is in the middle of an emergency.
    const SILENCE_MS: u64 = 60_000;

    pub(crate) fn is_running(&self) -> bool {
        self.last_heard_ms.is_some_and(|ms| ms < Self::SILENCE_MS)
    }
}

/// The parts of a [`Sighting`] that a status does not give otherwise, and what bears on the claim.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct SightingForm {
    hears_commits: bool,
    #[serde(with = "plain")]
    silent_zones: Vec<Zone>,
    can_coordinate: bool,
    #[serde(with = "plain")]
    returned: Vec<MemberId>,
    #[serde(default, with = "plain")]
    claim_witness: Option<ClaimWitness>,
    at_rest: Option<bool>,
    last_term: Option<u64>,
    #[serde(default, with = "plain")]
    basis: Option<Basis>,
}

impl From<&Status> for SightingForm {
    fn from(status: &Status) -> Self {
        let Sighting { hears_commits, silent_zones, can_coordinate, returned, .. } = status.into();
        Self {
            hears_commits,
            silent_zones,
            can_coordinate,
            returned,
            claim_witness: Some(status.claim_witness()),
            at_rest: Some(status.at_rest),
            last_term: Some(status.last_term),
            basis: Some(Basis::of(&status.registry)),
        }
    }
}

impl StatusView {
    /// [`Status::claim_witness`]. A member that knows of no marks gives none.
    pub(crate) fn claim_witness(&self) -> Option<&ClaimWitness> {
        self.sighting.claim_witness.as_ref()
    }

    /// What a proof must be made for, to count on this member. An older build takes no proofs.
    pub(crate) fn basis(&self) -> Option<Basis> {
        self.sighting.basis
    }

    /// What an [`Autopilot`](raft_ext_core::autopilot::Autopilot) needs of it.
    pub(crate) fn to_sighting(&self) -> Sighting {
        let mut sighting = Sighting::new(self.id);
        sighting.epoch_number = self.epoch;
        sighting.last_index = self.last_index;
        sighting.last_term = self.sighting.last_term.unwrap_or(self.term);
        sighting.commit_index = self.commit_index;
        sighting.at_rest = self.sighting.at_rest.unwrap_or(self.sighting.hears_commits);
        sighting.is_paused = self.paused_for_ms.is_some();
        sighting.leads = self.leader == Some(self.id);
        sighting.votes = self.members.iter().any(|one| one.id == self.id && one.is_voter());
        sighting.hears_commits = self.sighting.hears_commits;
        sighting.silent_zones = self.sighting.silent_zones.clone();
        sighting.can_coordinate = self.sighting.can_coordinate;
        sighting.returned = self.sighting.returned.clone();
        sighting
    }
}
