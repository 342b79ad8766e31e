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
/// How long the member's thread may be silent before it counts as hung. A restart is a strong
/// remedy, so this is well past any pause of a member that works.
const LIVENESS_DEADLINE: Duration = Duration::from_secs(5);

type Shared<M> = State<Arc<Service<M>>>;

pub(super) async fn status<M: LocalMember>(
    State(service): Shared<M>,
) -> Result<Json<StatusView>, Rejection> {
    let mut view = service.report().await?.to_view(&service.config, service.tick);
    (view.client_access, view.marks_unapplied) = (service.upkeep().client_access.clone(), true);
    Ok(Json(view))
}

/// A report comes from the member's own thread, and needs neither a leader nor a peer.
pub(super) async fn livez<M: LocalMember>(
    State(service): Shared<M>,
) -> Result<Json<Value>, Rejection> {
    match tokio::time::timeout(LIVENESS_DEADLINE, service.member_report()).await {
        Ok(Ok(_)) => Ok(Json(json!({ "alive": true }))),
        Ok(Err(failure)) => Err(unavailable(failure)),
        Err(_) => {
            let message = format!("the member has not answered for {LIVENESS_DEADLINE:?}");
            Err(Rejection::unavailable("stalled", message))
        }
    }
}

fn unavailable(failure: Failure) -> Rejection {
    Rejection::from(failure).with_status(StatusCode::SERVICE_UNAVAILABLE)
}

/// Every failure is a 503, whatever its kind: a check changes nothing.
pub(super) async fn health<M: LocalMember>(
    State(service): Shared<M>,
) -> Result<Json<Value>, Rejection> {
    let checked = tokio::time::timeout(HEALTH_DEADLINE, check_health(&service)).await;
    let checked = checked.unwrap_or_else(|_| Err(stalled("a read has gone unanswered")));
    checked.map(Json).map_err(unavailable)
}

/// Proves that the member can serve a linearizable request by serving one. An alarm does not fail
/// it: the side that is to be kept has the alarm too, and must go on getting its clients.
async fn check_health<M: LocalMember>(service: &Arc<Service<M>>) -> Result<Value> {
    let status = service.member_report().await?.to_view(&service.config, service.tick);
    if let Some(obstacle) = status.obstacle() {
        return Err(Failure::refused(&obstacle.code, obstacle.error));
    }
    if Duration::from_millis(status.disk_wait_ms) > HEALTH_DEADLINE {
        return Err(stalled("a write has waited on the disk"));
    }
    let reader = service.clone();
    let read = async move {
        let read = tokio::time::timeout(HEALTH_DEADLINE, reader.member.confirm_read()).await;
        read.unwrap_or_else(|_| Err(stalled("a read has gone unanswered")))
    };
    let (epoch, index) = service.questions.read.ask(read).await?;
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
    let help = "Lines of the log that were dropped because nothing read them.";
    report.add_counter("log_lines_dropped_total", help, crate::log::dropped_lines() as f64);
    let text = report.to_prometheus(service.program, &service.config, service.tick);
    Ok(([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text).into_response())
}

pub(super) async fn events<M: LocalMember>(State(service): Shared<M>) -> Json<Vec<EventView>> {
    Json(service.member.events())
}

pub(super) async fn emergencies<M: LocalMember>(
    State(service): Shared<M>,
) -> Result<Json<Vec<EmergencyView>>, Rejection> {
    let (status, operators) =
        (service.member_report().await?.status, service.authenticator.operators());
    let view = |emergency| EmergencyView {
        changes_lost: ChangeView::lost_by(&status, |loser| loser == emergency),
        ..EmergencyView::new(emergency, &operators)
    };
    Ok(Json(status.registry.emergencies().iter().map(view).collect()))
}

pub(super) async fn quarantines<M: LocalMember>(
    State(service): Shared<M>,
) -> Result<Json<Vec<QuarantineView>>, Rejection> {
    let reader = service.clone();
    let list = async move {
        let listed = reader.on_disk(M::quarantines).await;
        listed.map_err(|rejection| Failure::refused(rejection.code(), &rejection))
    };
    let quarantines = service.questions.quarantines.ask(list).await.map_err(unavailable)?;
    Ok(Json(service.views(&quarantines).await))
}
