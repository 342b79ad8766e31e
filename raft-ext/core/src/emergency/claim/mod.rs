//! The claim, by which signers who cannot see each other's zones avoid making rivals.
//!
//! A lock would not do. A signer can take it and die, with its plan applied or not, and a plan that
//! is signed can arrive at any later time. So nothing is ever released. The claim holds the plans
//! that may be decided, and takes another only if that cannot become the rival of any of them.
//! It needs no clock, and no word from the other side.
//!
//! All of that needs one claim. `copies` tells that one from a copy of it.

mod copies;
mod stake;

use bytes::Bytes;

pub use self::copies::{ClaimMark, ClaimSite, ClaimWitness};
pub(crate) use self::stake::Stake;
use crate::emergency::Plan;
use crate::types::names::list;
use crate::types::{ClusterId, DecodeError, Epoch, MemberId, Rule};
use crate::wire;

/// Plans that a claim lists, and sets of survivors whose older attempts it sums up.
const MAX_OPEN: usize = 64;
/// Lossless plans that are listed one by one. An autopilot can make any number in one outage.
const MAX_ATTEMPTS: usize = 4;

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
    /// The same, by one of the attempts that the claim no longer lists one by one.
    #[error(
        "the claim is held for earlier attempts of members {}, who may be serving; restore the link to them, or if they are lost, plan without the claim and accept the loss",
        list(.0)
    )]
    HeldEarlier(Vec<MemberId>),
    /// It may lack a plan that the cluster's own claim has taken.
    #[error(
        "this is a copy of the claim, or it was moved, made anew or put back from a backup, so it may not know of the other side's plan; give every signer the same claim, and adopt that one while the cluster serves"
    )]
    Copy,
    /// It lists too many plans.
    #[error("the claim lists {MAX_OPEN} plans that may be decided; plan without the claim")]
    Full,
}

impl ClaimRefusal {
    /// A stable `snake_case` name, for metrics and machine-readable output.
    pub fn code(&self) -> &'static str {
        if *self == Self::Copy { "claim_copied" } else { "claim_refused" }
    }
}

/// The plans that may be decided, of all that its signers have made for one cluster.
///
/// Keep it outside the cluster. To take it for a plan, read it, [`admit`](Self::admit) the plan, and
/// replace what you read with the result, in one atomic and durable compare-and-set. Apply the plan
/// only after that. Signers who all do so never make rivals.
///
/// While the cluster serves, [mark](Self::marked) it now and then, so that a copy takes no plan.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Claim {
    pub(crate) cluster: ClusterId,
    /// The newest epoch that is known to be decided.
    pub(crate) decided: Epoch,
    pub(crate) open: Vec<Plan>,
    /// The lossless plans that have left `open` for want of room, by their survivors.
    pub(crate) earlier: Vec<Stake>,
    /// The cluster's mark when it was last seen, and then those that were drawn to follow it.
    pub(crate) marks: Vec<ClaimMark>,
    /// It has been found to be a copy, and the cluster has not been seen to adopt it.
    pub(crate) is_copy: bool,
    /// The mark drawn since then. Once the cluster has committed it, this is the one claim.
    pub(crate) candidate: Option<ClaimMark>,
    pub(crate) site: Option<ClaimSite>,
    /// Nothing is decided by it.
    pub(crate) trial: u64,
}

impl Claim {
    /// The claim of a cluster for which nobody has taken it yet.
    pub fn new(cluster: ClusterId) -> Self {
        Self {
            cluster,
            decided: Epoch::FIRST,
            open: Vec::new(),
            earlier: Vec::new(),
            marks: Vec::new(),
            is_copy: false,
            candidate: None,
            site: None,
            trial: 0,
        }
    }

    /// The cluster that it belongs to.
    pub fn cluster(&self) -> ClusterId {
        self.cluster
    }

    /// The same claim in other bytes, for writers that race to try a store's compare-and-set. It
    /// takes and refuses the same plans whatever `trial` is. A claim begins with 0.
    #[must_use]
    pub fn with_trial(&self, trial: u64) -> Self {
        Self { trial, ..self.clone() }
    }

    /// The newest epoch that it knows to be decided. It takes only plans that supersede this.
    pub fn decided(&self) -> Epoch {
        self.decided
    }

    /// The plans that may be decided, oldest first. Those that are shown to be settled leave. Of
    /// lossless plans only the latest few are listed, though the others still hold the claim.
    pub fn open(&self) -> &[Plan] {
        &self.open
    }

    /// The lossless attempts that have left [`open`](Self::open), summed up by their survivors. Each
    /// sum goes by the epoch of its latest attempt.
    pub fn earlier(&self) -> impl Iterator<Item = (Epoch, Vec<MemberId>)> {
        self.earlier.iter().map(|stake| (stake.latest, stake.members().collect()))
    }

    /// Whether it is held for `plan`, listed or not.
    pub fn is_held_for(&self, plan: &Plan) -> bool {
        self.open.contains(plan) || self.earlier.iter().any(|stake| stake.covers(&Stake::of(plan)))
    }

    /// The highest epoch number that it knows of, to [plan above](crate::PlanRequest::above).
    pub fn highest_number(&self) -> u64 {
        let listed = self.open.iter().map(|plan| plan.epoch().number());
        let earlier = self.earlier.iter().map(|stake| stake.latest.number());
        listed.chain(earlier).fold(self.decided.number(), Ord::max)
    }

    /// The claim once it is taken for `plan`. Taking it twice for one plan changes nothing.
    pub fn admit(&self, plan: &Plan) -> Result<Self, ClaimRefusal> {
        self.check_cluster(plan)?;
        if !plan.is_claimed() {
            return Err(ClaimRefusal::Unclaimed);
        }
        let claim = self.knowing(plan.committed_claim_mark());
        claim.check_original(plan.claim_mark())?;
        if self.open.contains(plan) {
            return Ok(claim);
        }
        if !plan.supersedes(self.decided) {
            return Err(ClaimRefusal::Outdated(self.decided));
        }
        let decided =
            plan.survivors().iter().map(|survivor| survivor.epoch).fold(self.decided, Ord::max);
        let mut next = claim.settled(decided, plan.committed());
        let own = Stake::of(plan);
        next.check_free(|epoch| plan.supersedes(epoch), |other| own.shares_survivor(other))?;
        // A later attempt says nothing of an earlier one, which may be the one that is decided.
        next.open.retain(|other| Rule::ClaimKeepsPlans.holds() || !own.covers(&Stake::of(other)));
        next.listing(plan)
    }

    /// The claim once it knows of a plan that goes ahead without it. It then holds back the side
    /// that the plan gives up.
    pub fn overruled_by(&self, plan: &Plan) -> Result<Self, ClaimRefusal> {
        self.check_cluster(plan)?;
        if self.open.contains(plan) { Ok(self.clone()) } else { self.clone().listing(plan) }
    }

    /// The claim without a plan that is certainly never going to be applied.
    ///
    /// A lossless plan needs none of this: it stops counting once the cluster commits again. One
    /// that may lose writes stands in the other zone's way until a later emergency, or until this.
    #[must_use]
    pub fn without(&self, epoch: Epoch) -> Self {
        let mut next = self.clone();
        next.open.retain(|plan| plan.epoch() != epoch);
        next
    }

    /// The claim without one sum of [`earlier`](Self::earlier) attempts, none of which is ever
    /// going to be applied.
    #[must_use]
    pub fn without_earlier(&self, latest: Epoch) -> Self {
        let mut next = self.clone();
        next.earlier.retain(|stake| stake.latest != latest);
        next
    }

    /// Why it would refuse a plan that kept `survivors`, made now on the side of `witness`.
    pub fn forecast(
        &self,
        witness: &ClaimWitness,
        survivors: &[MemberId],
    ) -> Result<(), ClaimRefusal> {
        self.knowing(witness.mark).check_original(witness.mark)?;
        let next = self.informed(witness)?;
        next.check_free(|_| false, |other| other.members().any(|id| survivors.contains(&id)))
    }

    fn check_cluster(&self, plan: &Plan) -> Result<(), ClaimRefusal> {
        let is_own = plan.cluster() == self.cluster;
        is_own.then_some(()).ok_or(ClaimRefusal::WrongCluster(self.cluster))
    }

    /// The claim without the plans that need no holding, given a decided epoch that supersedes
    /// `self.decided` and the term and index of a committed entry. Nothing else takes a plan out,
    /// but an operator.
    fn settled(&self, decided: Epoch, committed: (u64, u64)) -> Self {
        // Decided plans are no rivals. So one with no higher a number than `decided` is that, or is
        // superseded by it, or is never decided. And all later plans supersede `decided`.
        let counts =
            |stake: &Stake| stake.latest.number() > decided.number() && !stake.is_void(committed);
        let mut next = Self { decided, ..self.clone() };
        next.open.retain(|plan| counts(&Stake::of(plan)));
        next.earlier.retain(counts);
        next
    }

    /// Refuses a plan that could be the rival of one that is held.
    fn check_free(
        &self,
        supersedes: impl Fn(Epoch) -> bool,
        shares_survivor: impl Fn(&Stake) -> bool,
    ) -> Result<(), ClaimRefusal> {
        let is_rival =
            |plan: &&Plan| !supersedes(plan.epoch()) && !shares_survivor(&Stake::of(plan));
        if let Some(plan) = self.open.iter().find(is_rival) {
            return Err(ClaimRefusal::Held(plan.clone()));
        }
        // These have no names any more, so no plan is known to supersede them.
        match self.earlier.iter().find(|stake| !shares_survivor(stake)) {
            Some(stake) => Err(ClaimRefusal::HeldEarlier(stake.members().collect())),
            None => Ok(()),
        }
    }

    fn listing(mut self, plan: &Plan) -> Result<Self, ClaimRefusal> {
        self.open.push(plan.clone());
        let is_attempt = |plan: &mut Plan| plan.bound().is_some();
        let attempts = self.open.iter().filter(|plan| plan.bound().is_some()).count();
        for old in self.open.extract_if(.., is_attempt).take(attempts.saturating_sub(MAX_ATTEMPTS))
        {
            Stake::of(&old).add_to(&mut self.earlier);
        }
        if self.is_well_formed() { Ok(self) } else { Err(ClaimRefusal::Full) }
    }

    pub(crate) fn is_well_formed(&self) -> bool {
        self.open.len().max(self.earlier.len()) <= MAX_OPEN
            && self.open.iter().all(|plan| plan.cluster() == self.cluster)
    }

    /// Whether a signer that knows only the first format would drop something that it must not.
    pub(crate) fn needs_second_format(&self) -> bool {
        !self.earlier.is_empty() || !self.marks.is_empty() || self.is_copy || self.site.is_some()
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
