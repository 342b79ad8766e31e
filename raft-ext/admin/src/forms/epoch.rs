//! An epoch as members report it.

use std::fmt;

use raft_ext_core::{Epoch, Plan};
use serde::{Deserialize, Serialize};

/// An [`Epoch`]. Rival emergencies can pick the same number, so it takes the plan to name one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct EpochView {
    /// Its number.
    pub epoch: u64,
    /// The plan that began it. There is none in epoch 0, and a client may not say.
    pub plan_id: Option<String>,
}

impl EpochView {
    /// The header for an epoch's number. In a request, it names the latest that the client has seen.
    pub const EPOCH_HEADER: &str = "raft-epoch";
    /// The header for the plan that began that epoch.
    pub const PLAN_HEADER: &str = "raft-plan";

    /// The headers that name it, in an answer or in a request.
    pub fn headers(&self) -> impl Iterator<Item = (&'static str, String)> + use<> {
        let plan = self.plan_id.clone().map(|plan| (Self::PLAN_HEADER, plan));
        [(Self::EPOCH_HEADER, self.epoch.to_string())].into_iter().chain(plan)
    }

    /// The code for why a client that has seen this epoch must stay out of `other`, if it must.
    ///
    /// A higher number is not enough, since a rival can have one too. The plan that began `other`
    /// must supersede this epoch, and `plan_of_other` is asked for it only where that matters.
    pub(crate) fn objection_to(
        &self,
        other: &Self,
        plan_of_other: impl FnOnce() -> Option<Plan>,
    ) -> Option<&'static str> {
        let is_succeeded =
            || self.plan_id.is_none() || plan_of_other().is_some_and(|plan| self.yields_to(&plan));
        if self.epoch > other.epoch {
            Some("stale_epoch")
        } else if !self.differs_from(other) || self.epoch < other.epoch && is_succeeded() {
            None
        } else {
            Some("rival_epoch")
        }
    }

    /// Whether the two are known not to be the same.
    pub(crate) fn differs_from(&self, other: &Self) -> bool {
        let plans = self.plan_id.as_ref().zip(other.plan_id.as_ref());
        self.epoch != other.epoch || plans.is_some_and(|(one, other)| one != other)
    }

    /// Whether `plan` begins this epoch or supersedes it.
    pub(crate) fn yields_to(&self, plan: &Plan) -> bool {
        let mut epochs = plan.superseded().iter().copied().chain([Epoch::FIRST, plan.epoch()]);
        epochs.any(|epoch| !self.differs_from(&epoch.into()))
    }
}

impl From<Epoch> for EpochView {
    fn from(epoch: Epoch) -> Self {
        let plan_id = (epoch != Epoch::FIRST).then(|| epoch.plan().to_string());
        Self { epoch: epoch.number(), plan_id }
    }
}

impl fmt::Display for EpochView {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.plan_id {
            Some(plan) => write!(f, "{} (plan {plan})", self.epoch),
            None => write!(f, "{}", self.epoch),
        }
    }
}
