//! The routes that change nothing, show no keys or values, and need no credential.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::State;
use raft_ext::Refusal;
use serde_json::{Value, json};

use super::Member;
use super::reject::{Answer, Rejection, on_disk};
use crate::api::{
    EmergencyView, EpochView, EventView, LOSING_GROUND, QuarantineView, StatusView, Warning,
};

/// How long a healthy member may take over a read or a sync.
const HEALTH_DEADLINE: Duration = Duration::from_secs(2);

pub(super) async fn status(State(member): State<Arc<Member>>) -> Answer<Json<StatusView>> {
    let metrics = member.driver.metrics().await?;
    Ok(Json(StatusView::new(&member.config, &metrics, member.tick)))
}

/// Proves that the member can serve a linearizable request by serving one. An alarm does not fail
/// it: the side that is to be kept has the alarm too, and must go on getting its clients.
pub(super) async fn health(State(member): State<Arc<Member>>) -> Answer<Json<Value>> {
    let stalled = |what: &str| {
        Rejection::unavailable(
            "stalled",
            format!("{what} for over {HEALTH_DEADLINE:?}; see /status"),
        )
    };
    let failed = |error: raft_ext::driver::Error| Rejection::unavailable(error.code(), error);
    let check = async {
        let metrics = member.driver.metrics().await.map_err(failed)?;
        if let Some(obstacle) = StatusView::new(&member.config, &metrics, member.tick).obstacle() {
            let code = metrics.status.unavailable.as_ref().map_or(LOSING_GROUND, Refusal::code);
            return Err(Rejection::unavailable(code, obstacle.error));
        }
        if metrics.sync_stalled_for > HEALTH_DEADLINE {
            return Err(stalled("a write has waited on the disk"));
        }
        let alarms: Vec<_> = metrics.status.alarms.iter().map(Warning::from).collect();
        Ok((member.driver.read(|_| ()).await.map_err(failed)?, alarms))
    };
    let (read, alarms) = tokio::time::timeout(HEALTH_DEADLINE, check)
        .await
        .map_err(|_| stalled("a read has gone unanswered"))??;
    let EpochView { epoch, plan_id } = read.epoch.into();
    Ok(Json(
        json!({ "healthy": true, "epoch": epoch, "plan_id": plan_id, "index": read.index, "alarms": alarms }),
    ))
}

pub(super) async fn events(State(member): State<Arc<Member>>) -> Json<Vec<EventView>> {
    Json(member.driver.events().iter().map(EventView::from).collect())
}

pub(super) async fn emergencies(
    State(member): State<Arc<Member>>,
) -> Answer<Json<Vec<EmergencyView>>> {
    let status = member.driver.status().await?;
    let view = |emergency| EmergencyView::new(emergency, &member.authenticator.operators);
    Ok(Json(status.registry.emergencies().iter().map(view).collect()))
}

pub(super) async fn quarantines(
    State(member): State<Arc<Member>>,
) -> Answer<Json<Vec<QuarantineView>>> {
    let quarantines = on_disk(move || member.driver.quarantines()).await?;
    Ok(Json(quarantines.iter().map(QuarantineView::from).collect()))
}
