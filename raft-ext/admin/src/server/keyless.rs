//! `POST /admin/keyless`: the two steps of an emergency that need no key on the network.
//!
//! A plan changes nothing until it is signed, and a signed plan carries its own authority. So an
//! operator's key can stay offline. A record is different: only the plan in it is signed, so it is
//! not taken here.

use std::sync::{Arc, Mutex, PoisonError, Weak};

use axum::extract::{self, State};
use axum::http::StatusCode;
use axum::response::Response;
use raft_ext_core::{PlanRequest, Refusal, SignedPlan};
use slog::info;
use tokio::sync::OwnedMutexGuard;

use super::requests::{Answer, plan_request};
use super::{LocalMember, Rejection, Service};
use crate::failure::Failure;
use crate::forms::Request;
use crate::text::{joined, plain_line};

/// How many plans may wait, and how many of them may be the same, as those of monitors are.
const MAX_WAITING: usize = 64;
const MAX_ALIKE: usize = 4;

/// Plans without a key are made one at a time, in the order in which they were asked for.
#[derive(Default)]
pub(super) struct Queue {
    turn: Arc<tokio::sync::Mutex<()>>,
    waiting: Mutex<Vec<Weak<PlanRequest>>>,
}

impl Queue {
    async fn await_turn(&self, request: &PlanRequest) -> Answer<OwnedMutexGuard<()>> {
        let _place = self.join(request).ok_or_else(|| {
            Rejection::unavailable("busy", "too many plans are asked for without a key; try again")
        })?;
        Ok(self.turn.clone().lock_owned().await)
    }

    fn join(&self, request: &PlanRequest) -> Option<Arc<PlanRequest>> {
        let mut waiting = self.waiting.lock().unwrap_or_else(PoisonError::into_inner);
        waiting.retain(|other| other.strong_count() > 0);
        let alike = waiting.iter().filter_map(Weak::upgrade).filter(|other| **other == *request);
        let has_room = alike.count() < MAX_ALIKE && waiting.len() < MAX_WAITING;
        let place = has_room.then(|| Arc::new(request.clone()))?;
        waiting.push(Arc::downgrade(&place));
        Some(place)
    }
}

pub(super) async fn handle<M: LocalMember>(
    State(service): State<Arc<Service<M>>>,
    request: extract::Request,
) -> Response {
    let answer = service.answer_keyless(request).await;
    answer.unwrap_or_else(|rejection| service.refuse(rejection))
}

impl<M: LocalMember> Service<M> {
    async fn answer_keyless(self: &Arc<Self>, request: extract::Request) -> Answer {
        let (head, body) = request.into_parts();
        let body = self.seats.read(&self.bodies, &head.headers, body).await?;
        match Request::decode(&body).map_err(Rejection::bad_request)? {
            request @ Request::PlanEmergency { .. } => {
                self.plan_keyless(plan_request(request, || self.only_person())?).await
            }
            Request::ApplyEmergency { signed_plan } => self.apply_keyless(signed_plan).await,
            _ => {
                let message = "this request needs an operator's credential";
                Err(Rejection::new(StatusCode::FORBIDDEN, "unauthorized", message))
            }
        }
    }

    fn only_person(&self) -> Result<String, Rejection> {
        let operators = self.authenticator.operators();
        let people = operators.iter().filter(|one| !one.retired && !one.automatic);
        match &people.map(|one| &one.name).collect::<Vec<_>>()[..] {
            [] => Err(Failure::from(Refusal::EmergenciesOff).into()),
            [name] => Ok(name.to_string()),
            names => {
                let names = joined(names, ", ");
                let message =
                    format!("say with --operator who is to sign the plan: one of {names}");
                Err(Rejection::new(StatusCode::CONFLICT, "name_the_operator", message))
            }
        }
    }

    /// A node makes only a few plans at once, and strangers must leave room for those with a key.
    /// The turn lasts as long as the node's work, even if the client hangs up.
    async fn plan_keyless(self: &Arc<Self>, request: PlanRequest) -> Answer {
        let turn = self.keyless_plans.await_turn(&request).await?;
        let service = self.clone();
        let planned = tokio::spawn(async move { (service.plan(request).await, turn).0 }).await;
        planned.unwrap_or_else(|error| Err(Rejection::unavailable("stopped", error)))
    }

    /// Nothing is logged or passed to the node until the signature is known to be an operator's.
    async fn apply_keyless(&self, signed: SignedPlan) -> Answer {
        signed.verify(&self.authenticator.operators()).map_err(Failure::from)?;
        let (operator, epoch) = (plain_line(signed.plan().operator()), signed.plan().epoch());
        info!(self.logger, "signed plan"; "operator" => operator, "epoch" => %epoch);
        self.apply(signed).await
    }
}
