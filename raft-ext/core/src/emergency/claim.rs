//! The claim, by which signers who cannot see each other's zones avoid making rivals.
//!
//! A lock would not do. A signer can take it and die, with its plan applied or not, and a plan that
//! is signed can arrive at any later time. So nothing is ever released. The claim lists the plans
//! that may be decided, and takes another only if that cannot become the rival of any of them.
//! It needs no clock, and no word from the other side.

use bytes::Bytes;

use crate::emergency::Plan;
use crate::types::names::list;
use crate::types::{ClusterId, DecodeError, Epoch};
use crate::wire;

/// Plans that a claim lists. Another attempt by the same survivors takes the place of the last.
const MAX_OPEN: usize = 64;

/// Why a claim does not take a plan. The plan must then not be applied.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ClaimRefusal {
    /// The claim is another cluster's.
    #[error("the claim belongs to cluster {0}; give each cluster a claim of its own")]
    WrongCluster(ClusterId),
    /// The plan was not made with [`PlanRequest::claimed`](crate::PlanRequest::claimed).
    #[error("the plan was made without the claim; make a new one with it")]
    Unclaimed,
    /// Its survivors have not heard of an emergency that was decided.
    #[error(
        "emergency epoch {0} has been decided, and this side has not heard of it; restore the link to the side that serves"
    )]
    Outdated(Epoch),
    /// Another side may have recovered.
    #[error(
        "the claim is held for epoch {} of members {}, planned by {}, who may be serving; restore the link to them, or if they are lost, plan without the claim and accept the loss",
        .0.epoch(), list(.0.survivor_ids()), .0.operator()
    )]
    Held(Plan),
    /// It lists too many plans.
    #[error("the claim lists {MAX_OPEN} plans that may be decided; plan without the claim")]
    Full,
}

/// The plans that may be decided, of all that its signers have made for one cluster.
///
/// Keep it outside the cluster. To take it for a plan, read it, [`admit`](Self::admit) the plan, and
/// replace what you read with the result, in one atomic and durable compare-and-set. Apply the plan
/// only after that. Signers who all do so never make rivals.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Claim {
    pub(crate) cluster: ClusterId,
    /// The newest epoch that is known to be decided.
    pub(crate) decided: Epoch,
    pub(crate) open: Vec<Plan>,
}

impl Claim {
    /// The claim of a cluster for which nobody has taken it yet.
    pub fn new(cluster: ClusterId) -> Self {
        Self { cluster, decided: Epoch::FIRST, open: Vec::new() }
    }

    /// The cluster that it belongs to.
    pub fn cluster(&self) -> ClusterId {
        self.cluster
    }

    /// The plans that may be decided, oldest first. Those that later plans show to be settled leave.
    pub fn open(&self) -> &[Plan] {
        &self.open
    }

    /// The claim once it is taken for `plan`. Taking it twice for one plan changes nothing.
    pub fn admit(&self, plan: &Plan) -> Result<Self, ClaimRefusal> {
        if plan.cluster() != self.cluster {
            return Err(ClaimRefusal::WrongCluster(self.cluster));
        }
        if !plan.is_claimed() {
            return Err(ClaimRefusal::Unclaimed);
        }
        if self.open.contains(plan) {
            return Ok(self.clone());
        }
        if !plan.supersedes(self.decided) {
            return Err(ClaimRefusal::Outdated(self.decided));
        }
        let decided =
            plan.survivors().iter().map(|survivor| survivor.epoch).fold(self.decided, Ord::max);
        let mut open = Vec::new();
        for earlier in &self.open {
            // Decided plans are no rivals. So one with no higher a number than `decided` is that,
            // or is superseded by it, or is never decided. And all later plans supersede `decided`.
            let is_settled = earlier.epoch().number() <= decided.number();
            if is_settled || shows_void(plan, earlier) || stands_for(plan, earlier) {
                continue;
            }
            if !plan.supersedes(earlier.epoch()) && !shares_survivor(plan, earlier) {
                return Err(ClaimRefusal::Held(earlier.clone()));
            }
            open.push(earlier.clone());
        }
        open.push(plan.clone());
        if open.len() > MAX_OPEN {
            return Err(ClaimRefusal::Full);
        }
        Ok(Self { cluster: self.cluster, decided, open })
    }

    /// The claim without a plan that is certainly never going to be applied.
    ///
    /// A lossless plan needs none of this: it stops counting once the cluster commits again. One
    /// that may lose writes stands in the other zone's way until a later emergency, or until this.
    #[must_use]
    pub fn without(&self, epoch: Epoch) -> Self {
        let open = self.open.iter().filter(|plan| plan.epoch() != epoch).cloned().collect();
        Self { open, ..*self }
    }

    pub(crate) fn is_well_formed(&self) -> bool {
        self.open.len() <= MAX_OPEN && self.open.iter().all(|plan| plan.cluster() == self.cluster)
    }

    /// Encodes it, with a format version.
    pub fn encode(&self) -> Bytes {
        wire::encode(self)
    }

    /// Reads what [`encode`](Self::encode) wrote.
    pub fn decode(bytes: Bytes) -> Result<Self, DecodeError> {
        wire::decode(bytes)
    }
}

/// Whether `plan` shows that `earlier` is never decided.
///
/// If a lossless plan is decided, the log that it keeps holds all that the epochs before it ever
/// commit, and ends within its bound. So a commit past the bound rules it out. A commit *index* would
/// not: the two sides can know of different ones, and a survivor can hold an entry without knowing
/// that it has committed.
fn shows_void(plan: &Plan, earlier: &Plan) -> bool {
    earlier.bound().is_some_and(|bound| plan.committed() > bound)
}

/// A member is sealed for a second plan only if that supersedes the first, or the first was aborted.
fn shares_survivor(plan: &Plan, other: &Plan) -> bool {
    plan.survivor_disks().any(|survivor| other.survivor_disks().any(|theirs| theirs == survivor))
}

/// Whether every later plan that gets past `plan` would get past `earlier` too.
fn stands_for(plan: &Plan, earlier: &Plan) -> bool {
    let is_void_no_sooner =
        plan.bound().is_none_or(|bound| earlier.bound().is_some_and(|theirs| theirs <= bound));
    is_void_no_sooner
        && plan.epoch().number() >= earlier.epoch().number()
        && plan
            .survivor_disks()
            .all(|survivor| earlier.survivor_disks().any(|theirs| theirs == survivor))
}
