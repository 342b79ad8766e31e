//! The routes that change nothing, show none of the store's data, and need no credential.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};

use super::{LocalMember, Rejection, Service};
use crate::failure::{Failure, Result};
use crate::forms::{ChangeView, EmergencyView, EpochView, EventView, QuarantineView, StatusView};

/// How long a healthy member may take over a read or a sync.
const HEALTH_DEADLINE: Duration = Duration::from_secs(2);

type Shared<M> = State<Arc<Service<M>>>;

pub(super) async fn status<M: LocalMember>(
    State(service): Shared<M>,
) -> Result<Json<StatusView>, Rejection> {
    let mut view = service.report().await?.to_view(&service.config, service.tick);
    (view.client_access, view.marks_unapplied) = (service.upkeep().client_access.clone(), true);
    Ok(Json(view))
}

/// Every failure is a 503, whatever its kind: a check changes nothing.
pub(super) async fn health<M: LocalMember>(
    State(service): Shared<M>,
) -> Result<Json<Value>, Rejection> {
    let checked = tokio::time::timeout(HEALTH_DEADLINE, check_health(&service)).await;
    let checked = checked.unwrap_or_else(|_| Err(stalled("a read has gone unanswered")));
    let unavailable =
        |failure| Rejection::from(failure).with_status(StatusCode::SERVICE_UNAVAILABLE);
    checked.map(Json).map_err(unavailable)
}

/// Proves that the member can serve a linearizable request by serving one. An alarm does not fail
/// it: the side that is to be kept has the alarm too, and must go on getting its clients.
async fn check_health<M: LocalMember>(service: &Service<M>) -> Result<Value> {
    let status = service.member.report().await?.to_view(&service.config, service.tick);
    if let Some(obstacle) = status.obstacle() {
        return Err(Failure::refused(&obstacle.code, obstacle.error));
    }
    if Duration::from_millis(status.disk_wait_ms) > HEALTH_DEADLINE {
        return Err(stalled("a write has waited on the disk"));
    }
    let (epoch, index) = service.member.confirm_read().await?;
    let EpochView { epoch, plan_id } = epoch.into();
    let alarms = status.alarms;
    Ok(
        json!({ "healthy": true, "epoch": epoch, "plan_id": plan_id, "index": index, "alarms": alarms }),
    )
}

fn stalled(what: &str) -> Failure {
    Failure::refused("stalled", format!("{what} for over {HEALTH_DEADLINE:?}; see /status"))
}

pub(super) async fn metrics<M: LocalMember>(
    State(service): Shared<M>,
) -> Result<Response, Rejection> {
    let mut report = service.report().await?;
    service.refusals().iter().for_each(|(code, count)| report.add_refusals(code, *count));
    let text = report.to_prometheus(service.program, &service.config, service.tick);
    Ok(([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text).into_response())
}

pub(super) async fn events<M: LocalMember>(State(service): Shared<M>) -> Json<Vec<EventView>> {
    Json(service.member.events())
}

pub(super) async fn emergencies<M: LocalMember>(
    State(service): Shared<M>,
) -> Result<Json<Vec<EmergencyView>>, Rejection> {
    let (status, operators) = (service.member.status().await?, service.authenticator.operators());
    let view = |emergency| EmergencyView {
        changes_lost: ChangeView::lost_by(&status, |loser| loser == emergency),
        ..EmergencyView::new(emergency, &operators)
    };
    Ok(Json(status.registry.emergencies().iter().map(view).collect()))
}

pub(super) async fn quarantines<M: LocalMember>(
    State(service): Shared<M>,
) -> Result<Json<Vec<QuarantineView>>, Rejection> {
    let quarantines = service.on_disk(M::quarantines).await?;
    Ok(Json(service.views(&quarantines).await))
}
