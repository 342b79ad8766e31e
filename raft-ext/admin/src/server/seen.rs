//! Keeps a client that has seen one side of a fork out of the other.

use axum::http::HeaderMap;
use raft_ext_core::{Epoch, Status};

use super::Rejection;
use crate::forms::EpochView;

/// The epoch that a request's `Raft-Epoch` and `Raft-Plan` say that its client has seen.
///
/// A zone that was given up can be alive, and can even have an emergency of its own. Check each
/// request on your own routes before you serve it, and name the epoch in each answer with
/// [`EpochView::headers`]. A member enters only epochs that supersede its own, so a request that
/// passes is served in the client's epoch or in a successor.
#[derive(Clone, Debug)]
pub struct SeenEpoch(EpochView);

impl SeenEpoch {
    /// Reads the two headers. A request with neither has seen no emergency.
    pub fn from_headers(headers: &HeaderMap) -> Result<Self, Rejection> {
        let malformed = || {
            Rejection::bad_request(
                "Raft-Epoch and Raft-Plan must be as one earlier answer gave them, each at most once",
            )
        };
        let text = |name| match headers.get_all(name).iter().collect::<Vec<_>>()[..] {
            [] => Ok(None),
            [value] => value.to_str().map(Some).map_err(|_| malformed()),
            _ => Err(malformed()),
        };
        let epoch = text(EpochView::EPOCH_HEADER)?.map_or(Ok(0), str::parse);
        let plan = text(EpochView::PLAN_HEADER)?.map(|plan| u64::from_str_radix(plan, 16));
        match (epoch, plan.transpose()) {
            (Ok(0), Ok(Some(_))) | (Err(_), _) | (_, Err(_)) => Err(malformed()),
            (Ok(epoch), Ok(plan)) => {
                Ok(Self(EpochView { epoch, plan_id: plan.map(|plan| format!("{plan:016x}")) }))
            }
        }
    }

    /// Whether a member that has reached `epoch` passes, with no need to ask for its status.
    pub fn is_met_by(&self, epoch: Epoch) -> bool {
        self.0.objection_to(&epoch.into(), || None).is_none()
    }

    /// Refuses with 503, as `stale_epoch` or `rival_epoch`, unless the member passes.
    pub fn check(&self, status: &Status) -> Result<(), Rejection> {
        let own = EpochView::from(status.epoch);
        let latest = status.registry.emergencies().last().map(|last| last.plan.plan());
        let plan = || latest.filter(|plan| plan.epoch() == status.epoch).cloned();
        let Some(objection) = self.0.objection_to(&own, plan) else { return Ok(()) };
        let message = format!(
            "the client has seen epoch {}, but this member is in epoch {own}, which does not follow it; ask another member",
            self.0
        );
        Err(Rejection::unavailable(objection, message))
    }
}
