//! The Lease service. Renewals go through the log, so any member takes them.

use std::sync::Arc;

use axum::extract::Request as HttpRequest;
use axum::response::Response;
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use hyper::body::Incoming;

use super::{Result, Session, errors, framing, standing};
use crate::etcd::pb;
use crate::kv::{Answer, Grant, Outcome, Refused, Request};
use crate::server::store::StoreError;

/// As in etcd, a lease outlasts an election.
const MIN_TTL_SECONDS: i64 = 2;
/// A client renews all its leases on one stream, and they should share a sync.
const RENEWALS_AT_ONCE: usize = 64;

impl Session {
    fn lease_response(&self, answer: Answer) -> pb::LeaseResponse {
        let Outcome::Lease(lease) = answer.outcome else {
            unreachable!("a grant or a renewal is answered with its lease")
        };
        pb::LeaseResponse { header: self.header(answer.revision), id: lease.id, ttl: lease.ttl }
    }
}

pub async fn grant(session: &Session, request: pb::GrantRequest) -> Result<Bytes> {
    let grant = Grant { id: request.id, ttl: request.ttl.max(MIN_TTL_SECONDS) };
    let answer = session.submit(Request::Grant(grant)).await?;
    Ok(session.share.frame(&session.lease_response(answer)))
}

pub async fn revoke(session: &Session, request: pb::LeaseRequest) -> Result<Bytes> {
    let answer = session.submit(Request::Revoke(request.id)).await?;
    Ok(session.share.frame(&pb::RevokeResponse { header: session.header(answer.revision) }))
}

pub async fn keep_alive(session: Arc<Session>, request: HttpRequest<Incoming>) -> Result<Response> {
    let place = standing::admit_stream(&session.member).await?;
    let (share, ending) = (session.share.clone(), session.member.etcd.standing.ending());
    let renewals = framing::messages(request).map(move |request| {
        let _held = &place;
        renew(session.clone(), request)
    });
    let answers = renewals.buffered(RENEWALS_AT_ONCE).take_until(Box::pin(ending));
    // A client that has closed its side is done. Any other must go elsewhere.
    let answers = stream::unfold(answers, |mut answers| async move {
        match answers.next().await {
            None => answers.take_result().map(|()| (Err(errors::stopped()), answers)),
            Some(answer) => Some((answer, answers)),
        }
    });
    Ok(framing::respond(share, Box::pin(answers)))
}

async fn renew(session: Arc<Session>, request: Result<pb::LeaseRequest>) -> Result<Bytes> {
    let (id, store) = (request?.id, &session.member.store);
    let response = match store.submit(Request::Renew(id)).await {
        Ok(applied) => session.lease_response(applied.value),
        Err(StoreError::Refused(Refused::LeaseNotFound)) => {
            pb::LeaseResponse { header: session.header(store.view().revision()), id, ttl: 0 }
        }
        Err(error) => return Err(standing::resumable(errors::of_store(error))),
    };
    Ok(session.share.frame(&response))
}

pub async fn inspect(session: &Session, request: pb::TimeToLiveRequest) -> Result<Bytes> {
    let (view, id) = (session.current_view().await?, request.id);
    let lease = view.lease(id);
    let response = pb::TimeToLiveResponse {
        header: session.header(view.revision()),
        id,
        remaining: lease.map_or(-1, |lease| session.member.etcd.countdowns.seconds_left(lease)),
        granted: lease.map_or(0, |lease| lease.ttl),
        keys: if request.keys { view.lease_keys(id) } else { Vec::new() },
    };
    session.read(response.keys.len() as u64, move |share| Ok(share.frame(&response))).await
}

pub async fn list(session: &Session) -> Result<Bytes> {
    let view = session.current_view().await?;
    let leases = view.leases().map(|lease| pb::leases_response::Lease { id: lease.id }).collect();
    let response = pb::LeasesResponse { header: session.header(view.revision()), leases };
    session.read(response.leases.len() as u64, move |share| Ok(share.frame(&response))).await
}
