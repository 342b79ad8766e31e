//! An epoch as members report it.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Epoch, Plan};

/// An [`Epoch`]. Rival emergencies can pick the same number, so it takes the plan to name one.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct EpochView {
    /// Its number.
    pub epoch: u64,
    /// The plan that began it. There is none in epoch 0, and an older member may not say.
    #[serde(default)]
    pub plan_id: Option<String>,
}

impl EpochView {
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
