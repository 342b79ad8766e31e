//! `POST /admin`: everything that needs an operator.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::{self, State};
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use raft_ext_core::{Operator, Plan, PlanRequest, Quarantine, Scope, SignedPlan};
use slog::{info, warn};

use super::{LocalMember, Rejection, Service, guards, stream};
use crate::export::ExportWriter;
use crate::failure::FailureKind;
use crate::forms::answers::{Challenge, Done, Installed, LatestRecord, Planned, RecordAccepted};
use crate::forms::plain::base64;
use crate::forms::{QuarantineView, Request};
use crate::text::plain_line;

/// How long `apply` waits for the new epoch's first election.
const ELECTION_PATIENCE: Duration = Duration::from_secs(5);

pub(super) type Answer<T = Response> = Result<T, Rejection>;

pub(super) async fn challenge<M: LocalMember>(
    State(service): State<Arc<Service<M>>>,
) -> Json<Challenge> {
    Json(Challenge { challenge: service.authenticator.challenge() })
}

pub(super) async fn handle<M: LocalMember>(
    State(service): State<Arc<Service<M>>>,
    request: extract::Request,
) -> Response {
    let answer = service.answer(request).await;
    let mut response = answer.unwrap_or_else(|rejection| service.refuse(rejection));
    if response.status() == StatusCode::UNAUTHORIZED
        && let Ok(scheme) = HeaderValue::try_from(service.program.scheme())
    {
        response.headers_mut().insert(header::WWW_AUTHENTICATE, scheme);
    }
    response
}

fn unauthorized(message: impl Display) -> Rejection {
    Rejection::new(StatusCode::UNAUTHORIZED, "unauthorized", message)
}

/// What `request` asks the node to plan. `signer` names the operator, unless the request does.
pub(super) fn plan_request(
    request: Request,
    signer: impl FnOnce() -> Answer<String>,
) -> Answer<PlanRequest> {
    let Request::PlanEmergency { scope, reason, claimed, checks_marks, operator, above } = request
    else {
        unreachable!("the caller has matched the request")
    };
    let request = PlanRequest::new(scope, &operator.map_or_else(signer, Ok)?, &reason);
    let request = request.map_err(Rejection::bad_request)?.above(above.unwrap_or(0));
    Ok(match (claimed, checks_marks) {
        (true, true) => request.claimed(),
        (true, false) => request.claimed_ignoring_marks(),
        (false, _) => request,
    })
}

impl<M: LocalMember> Service<M> {
    /// The body is neither decoded nor logged until an operator is known to have signed it.
    async fn answer(self: &Arc<Self>, request: extract::Request) -> Answer {
        let (head, body) = request.into_parts();
        let body = self.seats.read(&self.bodies, &head.headers, body).await?;
        let operator = self.admit(&head.headers, &body)?;
        let (name, request) = (&operator.name, Request::decode(&body));
        if !(operator.automatic && request.as_ref().is_ok_and(Request::is_routine)) {
            let text = plain_line(&String::from_utf8_lossy(&body));
            info!(self.logger, "admin request"; "operator" => name, "request" => text);
        }
        let performed =
            async { self.perform(&operator, request.map_err(Rejection::bad_request)?).await };
        performed.await.inspect_err(|rejection| {
            let cause = plain_line(&rejection.to_string());
            warn!(self.logger, "admin request failed"; "operator" => name, "cause" => cause);
        })
    }

    fn admit(&self, headers: &HeaderMap, body: &[u8]) -> Answer<Operator> {
        let credential = headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok());
        let credential = credential.ok_or_else(|| {
            unauthorized(format!(
                "this request needs an operator's credential; send it with the {} command",
                self.program
            ))
        })?;
        self.authenticator.admit(credential, body).map_err(unauthorized)
    }

    async fn perform(self: &Arc<Self>, operator: &Operator, request: Request) -> Answer {
        if operator.automatic {
            self.limit_automatic(&request).await?;
        }
        let done = |index| Ok(Json(Done { index }).into_response());
        match request {
            Request::Change { change } => {
                guards::check_protection(&self.member.status().await?, &change)?;
                done(Some(self.member.change(change).await?))
            }
            Request::EndProtection { change } => done(Some(self.member.change(change).await?)),
            Request::CheckChange { change } => {
                guards::check_protection(&self.member.status().await?, &change)?;
                self.member.check_change(change).await?;
                done(None)
            }
            Request::Pause { for_ms } => done(Some(self.pause(for_ms).await?)),
            Request::TransferLeader { id } => {
                self.member.transfer_leader(id).await?;
                done(None)
            }
            Request::Found => self.found().await,
            Request::PlanEmergency { .. } => {
                self.plan(plan_request(request, || Ok(operator.name.clone()))?).await
            }
            Request::CheckIn { concern, proof } if operator.automatic => {
                self.check_ins.note(operator, concern, proof);
                done(None)
            }
            Request::Rehearse { zone } if operator.automatic => {
                let request =
                    PlanRequest::new(Scope::LostZone(zone), &operator.name, "a rehearsal");
                self.plan(request.map_err(Rejection::bad_request)?.claimed().rehearsal()).await
            }
            Request::CheckIn { .. } | Request::Rehearse { .. } => {
                Err(Rejection::bad_request(format!(
                    "member {} holds the key of {} as a person's; give it `automatic = true` in operators.toml",
                    self.config.member.id, operator.name
                )))
            }
            Request::ApplyEmergency { signed_plan } => self.apply(signed_plan).await,
            Request::LatestRecord => {
                let record =
                    self.member.latest_record().await?.map(|record| base64(record.encode()));
                Ok(Json(LatestRecord { record }).into_response())
            }
            Request::AcceptRecord { record } => {
                self.member.accept_record(record).await?;
                let mode = self.member.status().await?.mode.to_string();
                Ok(Json(RecordAccepted { mode }).into_response())
            }
            Request::ExportQuarantine { epoch } => Ok(self.export(self.select(epoch).await?)),
            Request::DeleteQuarantine { epoch } => {
                let quarantines = self.select(epoch).await?;
                guards::check_deletion(&self.member.status().await?.registry, &quarantines)?;
                self.delete(quarantines).await
            }
            Request::DiscardWrites { epoch } => self.delete(self.select(epoch).await?).await,
            Request::Backup { local } => self.backup(local).await,
            Request::BackupQuarantine { epoch } => {
                self.backup_quarantine(self.select(Some(epoch)).await?.remove(0))
            }
        }
    }

    pub(super) async fn plan(&self, request: PlanRequest) -> Answer {
        let plan = self.member.plan_emergency(request).await?;
        Ok(Json(Planned { plan: base64(plan.encode()) }).into_response())
    }

    pub(super) async fn apply(&self, signed: SignedPlan) -> Answer {
        // Whoever brings it, with or without a key.
        if signed.plan().is_automatic() && !self.has_applied(signed.plan()).await {
            self.check_not_paused().await?;
        }
        let failure = match self.member.apply_emergency(signed.clone()).await {
            Ok(epoch) => {
                let serving = self.serves_soon().await;
                return Ok(Json(Installed { epoch: epoch.number(), serving }).into_response());
            }
            Err(failure) => failure,
        };
        if failure.kind() == FailureKind::Unknown || !self.has_applied(signed.plan()).await {
            return Err(failure.into());
        }
        let message = format!(
            "this plan was already applied and began epoch {}, so it is stale and nothing more was done; see `status` and `audit`",
            signed.plan().epoch().number()
        );
        Err(Rejection::new(StatusCode::CONFLICT, "already_applied", message))
    }

    async fn has_applied(&self, plan: &Plan) -> bool {
        self.member.status().await.is_ok_and(|status| {
            let past = status.registry.emergencies().iter();
            let mut past = past.map(|emergency| emergency.plan.plan().epoch());
            status.epoch == plan.epoch() || past.any(|epoch| epoch == plan.epoch())
        })
    }

    /// Waits for the new epoch's first election, so that the operator is told what clients will see.
    async fn serves_soon(&self) -> bool {
        let serving = async {
            while self.member.confirm_read().await.is_err() {
                tokio::time::sleep(Duration::from_millis(2)).await;
            }
        };
        tokio::time::timeout(ELECTION_PATIENCE, serving).await.is_ok()
    }

    /// The quarantines of `epoch`, or all of them.
    async fn select(self: &Arc<Self>, epoch: Option<u64>) -> Answer<Vec<Quarantine>> {
        let mut quarantines = self.on_disk(M::quarantines).await?;
        let Some(epoch) = epoch else { return Ok(quarantines) };
        quarantines.retain(|quarantine| quarantine.epoch.number() == epoch);
        if quarantines.is_empty() {
            let message =
                format!("this member has no quarantine of epoch {epoch}; see `quarantine list`");
            return Err(Rejection::new(StatusCode::NOT_FOUND, "no_such_quarantine", message));
        }
        Ok(quarantines)
    }

    fn export(self: &Arc<Self>, quarantines: Vec<Quarantine>) -> Response {
        let (service, logger) = (self.clone(), self.logger.clone());
        stream::respond("application/x-ndjson", logger, "quarantine export", move |out| {
            quarantines.iter().try_for_each(|quarantine| {
                (service.exporter)(&service.member, &mut ExportWriter::new(quarantine, out))
            })
        })
    }

    async fn delete(self: &Arc<Self>, quarantines: Vec<Quarantine>) -> Answer {
        let views = self.views(&quarantines).await;
        for &Quarantine { epoch, .. } in &quarantines {
            let deleted = self.on_disk(move |member| member.delete_quarantine(epoch)).await;
            // After a failed write, the disk may hold either state.
            deleted.map_err(|rejection| rejection.with_status(StatusCode::GATEWAY_TIMEOUT))?;
        }
        Ok(Json(views).into_response())
    }

    /// A member that has stopped has no status, and can still give its quarantines.
    pub(super) async fn views(self: &Arc<Self>, quarantines: &[Quarantine]) -> Vec<QuarantineView> {
        let registry = self.member_report().await.map(|report| report.status.registry);
        let view = |one| QuarantineView {
            unacknowledged: registry.as_ref().is_ok_and(|known| !known.may_have_acknowledged(one)),
            ..QuarantineView::from(one)
        };
        quarantines.iter().map(view).collect()
    }
}
