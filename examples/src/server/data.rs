//! `/kv/KEY`: reads and writes.

use std::borrow::Cow;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use axum::body::Body;
use axum::extract::Request;
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use raft_ext::admin::forms::EpochView;
use raft_ext::admin::server::{Rejection, SeenEpoch};
use raft_ext::driver::Applied;
use raft_ext::{ClusterId, Epoch, ReleaseLine, Status};
use tokio::sync::Semaphore;

use super::guard::{self, Guard, Present};
use super::{Answer, Member, preconditions};
use crate::kv::{Command, Etag, Op, Tags, append_line};
use crate::limits::{MAX_KEY_BYTES, MAX_VALUE_BYTES};

pub const RAFT_EPOCH: &str = EpochView::EPOCH_HEADER;
pub const RAFT_PLAN: &str = EpochView::PLAN_HEADER;
pub const RAFT_INDEX: &str = "raft-index";
pub const RAFT_POSITION: &str = "raft-position";
pub const RAFT_MODIFIED: &str = "raft-modified";
pub const RAFT_IF_UNMODIFIED: &str = "raft-if-unmodified";

const MAX_REFRESHES: usize = 32;
const REFRESH_TIMEOUT: Duration = Duration::from_secs(1);

/// A place in the cluster's history. An index means nothing without its epoch.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Position {
    epoch: Epoch,
    index: u64,
}

impl Position {
    fn stamp(self, cluster: ClusterId, mut response: Response) -> Response {
        let EpochView { epoch, plan_id, .. } = self.epoch.into();
        // A cache would serve a read that is no longer linearizable.
        response.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
        response.headers_mut().insert(RAFT_EPOCH, epoch.into());
        if let Some(plan) = plan_id.and_then(|id| HeaderValue::try_from(id).ok()) {
            response.headers_mut().insert(RAFT_PLAN, plan);
        }
        response.headers_mut().insert(RAFT_INDEX, self.index.into());
        if let Ok(position) = guard::position(cluster, self.epoch, self.index).try_into() {
            response.headers_mut().insert(RAFT_POSITION, position);
        }
        response
    }
}

/// The furthest position that this member is known to have reached.
pub(super) struct LastPosition {
    position: Mutex<Position>,
    /// Asking the driver draws on its room for admin requests, which a crowd of refused clients
    /// must not use up.
    refreshes: Semaphore,
}

impl Default for LastPosition {
    fn default() -> Self {
        Self { position: Mutex::default(), refreshes: Semaphore::new(MAX_REFRESHES) }
    }
}

impl LastPosition {
    fn lock(&self) -> MutexGuard<'_, Position> {
        self.position.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn get(&self) -> Position {
        *self.lock()
    }

    fn reach(&self, position: Position) {
        let mut last = self.lock();
        *last = position.max(*last);
    }
}

pub(super) async fn handle(member: &Member, request: Request) -> Response {
    match answer(member, request).await {
        Ok(Served { response, position }) => {
            member.position.reach(position);
            position.stamp(member.config.cluster, response)
        }
        Err(rejection) => {
            if rejection.code() != "overloaded" {
                refresh_position(member).await;
            }
            let mut response = member.admin.refuse(rejection);
            if response.status() == StatusCode::METHOD_NOT_ALLOWED {
                let methods = HeaderValue::from_static("GET, HEAD, PUT, POST, DELETE");
                response.headers_mut().insert(header::ALLOW, methods);
            }
            member.position.get().stamp(member.config.cluster, response)
        }
    }
}

/// A response, with the position in the log that it reflects.
struct Served {
    response: Response,
    position: Position,
}

impl Served {
    fn at<T>(applied: &Applied<T>, response: impl IntoResponse) -> Self {
        let position = Position { epoch: applied.epoch, index: applied.index };
        Self { response: response.into_response(), position }
    }

    fn tagged(mut self, etag: Option<Etag>) -> Self {
        if let Some(etag) = etag.and_then(|etag| HeaderValue::try_from(etag.to_string()).ok()) {
            self.response.headers_mut().insert(header::ETAG, etag);
        }
        self
    }
}

async fn answer(member: &Member, request: Request) -> Answer<Served> {
    let (head, body) = request.into_parts();
    let key = key_of(&head.uri)?;
    check_epoch(member, &head.headers).await?;
    let op = match head.method {
        Method::GET | Method::HEAD => return read(member, key.into_owned(), &head.headers).await,
        Method::PUT => Op::Put,
        Method::DELETE => Op::Delete,
        Method::POST => Op::Append,
        _ => {
            return Err(Rejection::new(
                StatusCode::METHOD_NOT_ALLOWED,
                "bad_method",
                "use GET, PUT, POST or DELETE",
            ));
        }
    };
    let body = if op == Op::Delete { Body::empty() } else { body };
    let value = member.uploads.read(&head.headers, body, MAX_VALUE_BYTES).await?;
    preconditions::check_whole(&head.headers)?;
    let condition = preconditions::condition(&head.headers)?;
    let mut command = Command { op, key: &key, value: &value, condition };
    let gate = gate(member, &mut command, Guard::from_headers(&head.headers)?).await?;
    let write = member.store.write(gate, &command);
    drop(value);
    let applied = write.await?;
    Ok(Served::at(&applied, StatusCode::OK).tagged(applied.value.etag()))
}

/// Puts `guard` into `command`, and gives the release line that it needs, if it needs one.
async fn gate(
    member: &Member,
    command: &mut Command<'_>,
    guard: Option<Guard>,
) -> Answer<Option<ReleaseLine>> {
    let for_append = (command.op == Op::Append).then(append_line);
    if for_append > Some(member.config.binary.line()) {
        return Err(no_append(member));
    }
    if command.condition.is_empty() && guard.is_none() {
        return Ok(for_append);
    }
    let key = command.key.to_vec();
    let read = member.driver.read(move |machine| {
        (machine.find(&key).value.map(|(_, etag)| etag), machine.view().is_restored())
    });
    let Applied { value: (current, is_restored), epoch, index, .. } = read.await?;
    // This only spares the log. One that holds now is judged again when the write is applied.
    if !command.condition.holds(current) {
        return Err(preconditions::failed());
    }
    if let Some(guard) = guard {
        guard.check(&Present { cluster: member.config.cluster, epoch, index, is_restored })?;
        // The member could yet change its history before it proposes. In this one the tag follows
        // from the guard, and in any other it keeps a value that the client has not seen.
        let condition = &mut command.condition;
        condition.if_unmodified = Some(guard.index);
        match current {
            Some(etag) => condition.if_match = Some(Tags::These(vec![etag])),
            None => condition.if_none_match = Some(Tags::Any),
        }
    }
    Ok(for_append)
}

fn no_append(member: &Member) -> Rejection {
    let (needed, running) = (append_line(), &member.config.binary);
    let message = format!(
        "append needs cluster version {needed}, and this member runs {running}; upgrade every member first"
    );
    Rejection::new(StatusCode::CONFLICT, "unsupported", message)
}

async fn read(member: &Member, key: Vec<u8>, headers: &HeaderMap) -> Answer<Served> {
    let condition = preconditions::condition(headers)?;
    let applied = member.driver.read(move |machine| machine.find(&key)).await?;
    let (value, etag) = applied.value.value.clone().unzip();
    let mut response = match value {
        None => Rejection::new(StatusCode::NOT_FOUND, "not_found", "no such key").into_response(),
        Some(_) if !condition.is_matched(etag) => return Err(preconditions::failed()),
        Some(_) if !condition.holds(etag) => StatusCode::NOT_MODIFIED.into_response(),
        Some(value) => member.downloads.send(value).await?,
    };
    response.headers_mut().insert(RAFT_MODIFIED, applied.value.modified.into());
    Ok(Served::at(&applied, response).tagged(etag))
}

/// All of the path after `/kv/`, percent-decoded to any bytes at all.
fn key_of(uri: &Uri) -> Answer<Cow<'_, [u8]>> {
    if uri.query().is_some() {
        return Err(Rejection::bad_request("/kv takes no query; write a ? in a key as %3F"));
    }
    let key: Cow<[u8]> =
        percent_encoding::percent_decode_str(uri.path().strip_prefix("/kv/").unwrap_or_default())
            .into();
    match key.len() {
        0 => Err(Rejection::bad_request("the key is empty; the path is /kv/KEY")),
        1..=MAX_KEY_BYTES => Ok(key),
        len => {
            let message = format!("the key is {len} bytes long, and the limit is {MAX_KEY_BYTES}");
            Err(Rejection::new(StatusCode::URI_TOO_LONG, "key_too_long", message))
        }
    }
}

/// Refuses a client that has seen a history which this member's does not follow.
async fn check_epoch(member: &Member, headers: &HeaderMap) -> Answer<()> {
    let seen = SeenEpoch::from_headers(headers)?;
    if seen.is_met_by(member.position.get().epoch) {
        return Ok(());
    }
    seen.check(&member.status().await?)
}

impl Member {
    /// The driver's status, asked for on behalf of a client.
    pub(super) async fn status(&self) -> Answer<Status> {
        let _turn = self.position.refreshes.acquire().await;
        Ok(self.driver.status().await?)
    }
}

async fn refresh_position(member: &Member) {
    if let Ok(Ok(status)) = tokio::time::timeout(REFRESH_TIMEOUT, member.status()).await {
        member.position.reach(Position { epoch: status.epoch, index: status.applied_index });
    }
}
