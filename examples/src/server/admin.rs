//! `POST /admin`: everything that needs an operator.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use base64::prelude::*;
use raft_ext::{Change, EmergencyRecord, MemberId, Plan, PlanRequest, Quarantine, SignedPlan};
use slog::{info, warn};

use super::reject::{Answer, Rejection, on_disk};
use super::{Member, auth, export};
use crate::api::{
    AdminRequest, Applied, Challenge, ChangeRequest, Installed, LatestRecord, Planned,
    QuarantineView, RecordAccepted, ScopeRequest,
};
use crate::config::OperatorName;
use crate::limits::MAX_ADMIN_BYTES;

pub(super) async fn challenge(State(member): State<Arc<Member>>) -> Json<Challenge> {
    Json(Challenge { challenge: member.authenticator.challenge() })
}

pub(super) async fn handle(State(member): State<Arc<Member>>, request: Request) -> Response {
    let answer = async {
        let (head, body) = request.into_parts();
        let body = member.bodies.read(&head.headers, body, MAX_ADMIN_BYTES).await?;
        let operator = member.authenticator.admit(auth::credential_of(&head.headers)?, &body)?;
        let request = serde_json::from_slice(&body).map_err(|error| {
            Rejection::bad_request(format!("this member does not understand the request: {error}"))
        })?;
        info!(member.logger, "admin request"; "operator" => %operator, "request" => %String::from_utf8_lossy(&body));
        perform(&member, &operator, request).await.inspect_err(|rejection| {
            warn!(member.logger, "admin request failed"; "operator" => %operator, "cause" => &rejection.message);
        })
    };
    answer.await.unwrap_or_else(|rejection| member.refuse(rejection))
}

async fn perform(member: &Member, operator: &OperatorName, request: AdminRequest) -> Answer {
    let parse = |change: ChangeRequest| Change::try_from(change).map_err(Rejection::bad_request);
    let index = match request {
        AdminRequest::Change { change } => Some(member.driver.change(parse(change)?).await?),
        AdminRequest::CheckChange { change } => {
            member.driver.check_change(parse(change)?).await.map(|()| None)?
        }
        AdminRequest::TransferLeader { id } => {
            member.driver.transfer_leader(MemberId(id)).await.map(|()| None)?
        }
        AdminRequest::PlanEmergency { scope, reason } => {
            return plan(member, operator, scope, &reason).await;
        }
        AdminRequest::ApplyEmergency { signed_plan } => return apply(member, &signed_plan).await,
        AdminRequest::LatestRecord => return latest_record(member).await,
        AdminRequest::AcceptRecord { record } => return accept_record(member, &record).await,
        AdminRequest::ExportQuarantine { epoch } => {
            return Ok(export::respond(member, select(member, epoch).await?));
        }
        AdminRequest::DeleteQuarantine { epoch } => {
            return delete(member, select(member, epoch).await?).await;
        }
    };
    Ok(Json(Applied { index }).into_response())
}

async fn plan(
    member: &Member,
    operator: &OperatorName,
    scope: ScopeRequest,
    reason: &str,
) -> Answer {
    let request = PlanRequest::new(scope.into(), operator.as_str(), reason)
        .map_err(Rejection::bad_request)?;
    let plan = member.driver.plan_emergency(request).await?;
    Ok(Json(Planned { plan: BASE64_STANDARD.encode(plan.encode()) }).into_response())
}

async fn apply(member: &Member, signed_plan: &str) -> Answer {
    let bytes = BASE64_STANDARD.decode(signed_plan).map_err(Rejection::bad_request)?;
    let signed = SignedPlan::decode(bytes.into()).map_err(Rejection::bad_request)?;
    match member.driver.apply_emergency(signed.clone()).await {
        Ok(epoch) => {
            Ok(Json(Installed { epoch: epoch.number(), serving: serves_soon(member).await })
                .into_response())
        }
        Err(error) if !error.is_unknown() && was_applied(member, signed.plan()).await => {
            let epoch = signed.plan().epoch().number();
            let message = format!(
                "this plan was already applied and began epoch {epoch}, so it is stale and nothing more was done; see `status` and `audit`"
            );
            Err(Rejection::new(StatusCode::CONFLICT, "already_applied", message))
        }
        Err(error) => Err(error.into()),
    }
}

async fn was_applied(member: &Member, plan: &Plan) -> bool {
    member.driver.status().await.is_ok_and(|status| {
        let mut past =
            status.registry.emergencies().iter().map(|emergency| emergency.plan.plan().epoch());
        status.epoch == plan.epoch() || past.any(|epoch| epoch == plan.epoch())
    })
}

/// Waits for the new epoch's first election, so that the operator is told what clients will see.
async fn serves_soon(member: &Member) -> bool {
    let serving = async {
        while member.driver.read(|_| ()).await.is_err() {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(5), serving).await.is_ok()
}

async fn latest_record(member: &Member) -> Answer {
    let record = member.driver.latest_record().await?;
    let record = record.map(|record| BASE64_STANDARD.encode(record.encode()));
    Ok(Json(LatestRecord { record }).into_response())
}

async fn accept_record(member: &Member, record: &str) -> Answer {
    let bytes = BASE64_STANDARD.decode(record).map_err(Rejection::bad_request)?;
    let record = EmergencyRecord::decode(bytes.into()).map_err(Rejection::bad_request)?;
    member.driver.accept_record(record).await?;
    let mode = member.driver.status().await?.mode.to_string();
    Ok(Json(RecordAccepted { mode }).into_response())
}

/// The quarantines of `epoch`, or all of them.
async fn select(member: &Member, epoch: Option<u64>) -> Answer<Vec<Quarantine>> {
    let driver = member.driver.clone();
    let mut quarantines = on_disk(move || driver.quarantines()).await?;
    if let Some(epoch) = epoch {
        quarantines.retain(|quarantine| quarantine.epoch.number() == epoch);
        if quarantines.is_empty() {
            let message =
                format!("this member has no quarantine of epoch {epoch}; see `quarantine list`");
            return Err(Rejection::new(StatusCode::NOT_FOUND, "no_such_quarantine", message));
        }
    }
    Ok(quarantines)
}

async fn delete(member: &Member, quarantines: Vec<Quarantine>) -> Answer {
    for epoch in quarantines.iter().map(|quarantine| quarantine.epoch) {
        let driver = member.driver.clone();
        // After a failed write, the disk may hold either state.
        on_disk(move || driver.delete_quarantine(epoch)).await.map_err(|mut rejection| {
            rejection.status = StatusCode::GATEWAY_TIMEOUT;
            rejection
        })?;
    }
    Ok(Json(quarantines.iter().map(QuarantineView::from).collect::<Vec<_>>()).into_response())
}
