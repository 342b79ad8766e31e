//! What an autopilot's key may ask of a member.
//!
//! The key sits on a running host, where it is easier to steal than a person's. So it can do nothing
//! that loses a write, shows one, or changes who the members are.

use std::time::SystemTime;

use axum::http::StatusCode;
use raft_ext_core::{Change, MemberId, Plan, Role, Scope, Verdict};

use super::{LocalMember, Rejection, Service};
use crate::forms::Request;
use crate::text::duration;

fn is_harmless(plan: &Plan) -> bool {
    plan.is_automatic() && plan.verdict() == Verdict::Lossless
}

impl<M: LocalMember> Service<M> {
    /// Refuses all that an autopilot does not need, and so any request that is added later. That
    /// includes a record: only the plan in it is signed, and the rest says which entries to drop.
    pub(super) async fn limit_automatic(&self, request: &Request) -> Result<(), Rejection> {
        let is_allowed = match request {
            _ if request.is_routine() => true,
            Request::PlanEmergency { scope: Scope::LostZone(_), claimed, operator, .. } => {
                *claimed && operator.is_none()
            }
            Request::ApplyEmergency { signed_plan } => is_harmless(signed_plan.plan()),
            Request::Change { change: Change::Promote(ids) } => self.have_returned(ids).await?,
            _ => false,
        };
        let message = "an automatic key only recovers without loss, and promotes members that have returned; use a person's key with --key";
        if !is_allowed {
            return Err(Rejection::new(StatusCode::FORBIDDEN, "needs_person", message));
        }
        match request {
            Request::PlanEmergency { .. } => self.check_not_paused().await,
            Request::Change { change: Change::Promote(ids) } => {
                self.check_not_paused().await.and(self.check_not_drained(ids).await)
            }
            _ => Ok(()),
        }
    }

    pub(super) async fn pause(&self, for_ms: u64) -> Result<u64, Rejection> {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64;
        let until_ms = if for_ms == 0 { 0 } else { now.saturating_add(for_ms) };
        Ok(self.member.change(Change::Pause { until_ms }).await?)
    }

    /// An autopilot heeds a pause by itself, unless its build is old or its view is stale.
    pub(super) async fn check_not_paused(&self) -> Result<(), Rejection> {
        let Some(left) = self.member.status().await?.paused_for else { return Ok(()) };
        let message = format!(
            "the autopilots are paused for another {}; run `pause --end`, or act with a person's key",
            duration(left.as_millis() as u64)
        );
        Err(Rejection::new(StatusCode::CONFLICT, "paused", message))
    }

    async fn check_not_drained(&self, ids: &[MemberId]) -> Result<(), Rejection> {
        let registry = self.member.status().await?.registry;
        let drain_of = |id: &MemberId| registry.drain(&registry.member(*id)?.info.zone);
        let Some(drain) = ids.iter().find_map(drain_of) else { return Ok(()) };
        let message = format!("zone {0} is drained; run `zone resume {0}`", drain.zone);
        Err(Rejection::new(StatusCode::CONFLICT, "drained", message))
    }

    async fn have_returned(&self, ids: &[MemberId]) -> Result<bool, Rejection> {
        let registry = self.member.status().await?.registry;
        let is_owed_a_vote =
            |id: &MemberId| registry.member(*id).is_some_and(|one| one.owed == Some(Role::Voter));
        Ok(ids.iter().all(is_owed_a_vote))
    }
}
