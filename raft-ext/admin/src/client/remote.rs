//! Requests to one member, keeping apart "certainly not applied" and "outcome unknown".

use std::fmt::Display;
use std::io::Read;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use raft_ext_core::{ClusterId, MemberId, Plan};
use serde::de::DeserializeOwned;
use ureq::http::{self, Method, Response, StatusCode, header, request};

use super::Endpoint;
use super::carrier::{Carrier, CarryError, PROBE_TIMEOUT};
use crate::failure::{Failure, FailureKind, Result};
use crate::forms::answers::Challenge;
use crate::forms::{EmergencyView, EpochView, Rejected, Request, StatusView};
use crate::keys::OperatorKey;

/// The largest answer that is held in memory.
const MAX_ANSWER_BYTES: u64 = 10 << 20;

type Body = Box<dyn Read + Send>;

/// One member, as a [`Client`](super::Client) reaches it. Your own routes can be reached so too.
#[derive(Clone, derive_more::Debug)]
#[debug("Remote({id}, {url})")]
pub struct Remote {
    cluster: ClusterId,
    id: MemberId,
    endpoint: Endpoint,
    url: String,
    carrier: Arc<dyn Carrier>,
    /// A limit on the whole of each request that is sent.
    timeout: Option<Duration>,
    /// The epoch that the member was chosen for, which each request names.
    epoch: Option<EpochView>,
    /// What its last status said of its refusals.
    marks_unapplied: Arc<AtomicBool>,
}

impl Remote {
    pub(super) fn new(
        cluster: ClusterId,
        id: MemberId,
        has_tls: bool,
        endpoint: Endpoint,
        carrier: Arc<dyn Carrier>,
    ) -> Self {
        let marks_unapplied = Arc::default();
        let url = format!("{}://{endpoint}", if has_tls { "https" } else { "http" });
        Self { cluster, id, endpoint, url, carrier, timeout: None, epoch: None, marks_unapplied }
    }

    pub(crate) fn with_timeout(&self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self.clone() }
    }

    /// Whatever answers at this address by then, only this epoch or a successor serves the request.
    pub(super) fn in_epoch(&self, epoch: EpochView) -> Self {
        Self { epoch: Some(epoch), ..self.clone() }
    }

    /// The member.
    pub fn id(&self) -> MemberId {
        self.id
    }

    /// Where it is reached.
    pub fn endpoint(&self) -> &Endpoint {
        &self.endpoint
    }

    /// Its status. It fails if another member, or another cluster, answers at its address.
    pub fn status(&self) -> Result<StatusView> {
        let status: StatusView = serde_json::from_value(self.get("/status")?).map_err(|error| {
            let message = format!(
                "{} gives no status that this command reads ({error}); if member {} runs a release without protocol level 2, use that release's command",
                self.url, self.id
            );
            Failure::refused("unsupported", message)
        })?;
        if status.cluster != self.cluster || status.id != self.id {
            let message = format!(
                "{} should be member {} of cluster {}, but is member {} of cluster {}",
                self.url, self.id, self.cluster, status.id, status.cluster
            );
            return Err(Failure::refused("wrong_member", message));
        }
        self.marks_unapplied.store(status.marks_unapplied, Ordering::Relaxed);
        Ok(status)
    }

    /// Begins a request for `path`, to [`send`](Self::send).
    pub fn request(&self, method: Method, path: &str) -> request::Builder {
        let request = http::Request::builder().method(method).uri(format!("{}{path}", self.url));
        let headers = self.epoch.iter().flat_map(EpochView::headers);
        headers.fold(request, |request, (name, value)| request.header(name, value))
    }

    /// Sends a request once, and gives the answer if it is a success of at most 10 MiB.
    ///
    /// A 4xx is a refusal, and a 503 a transient one, if the body is the member's own `Rejection`.
    /// A proxy can give the same statuses after it has passed the request on. So after any other
    /// answer, or none, the outcome is unknown.
    pub fn send(&self, request: request::Builder, body: &[u8]) -> Result<Response<Vec<u8>>> {
        self.send_expecting(request, body, StatusCode::OK)
    }

    /// As [`send`](Self::send), but an answer with the `expected` status is no failure.
    pub fn send_expecting(
        &self,
        request: request::Builder,
        body: &[u8],
        expected: StatusCode,
    ) -> Result<Response<Vec<u8>>> {
        let response = self.exchange(request, body)?;
        let is_expected = response.status() == expected;
        let (head, body) =
            if is_expected { response } else { self.successful(response)? }.into_parts();
        Ok(Response::from_parts(head, self.read(body)?))
    }

    /// The plan that began the epoch of that number, if the member's audit history has it.
    pub(super) fn plan_of(&self, epoch: u64) -> Option<Plan> {
        let history: Vec<EmergencyView> = self.get("/emergencies").ok()?;
        history.iter().rfind(|emergency| emergency.epoch == epoch)?.plan()
    }

    /// Fetches something that a live member gives at once.
    pub(crate) fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        let request = self.request(Method::GET, path).body(&[][..]).map_err(Failure::usage)?;
        let response = self.carrier.carry(request, Some(PROBE_TIMEOUT));
        let response = response.map_err(|error| self.unreachable(&error))?;
        let answer = self.successful(response).and_then(|response| self.json(response.into_body()));
        answer.map_err(Failure::harmless)
    }

    /// Sends `request` once under `key`'s credential, and reads the answer.
    pub(crate) fn ask<T: DeserializeOwned>(
        &self,
        key: &OperatorKey,
        request: &Request,
    ) -> Result<T> {
        self.ask_with(Some(key), request)
    }

    /// As [`ask`](Self::ask), for the requests that can do without a credential.
    pub(super) fn ask_with<T: DeserializeOwned>(
        &self,
        key: Option<&OperatorKey>,
        request: &Request,
    ) -> Result<T> {
        let Some(key) = key else {
            let keyless = self.request(Method::POST, "/admin/keyless");
            return self.json(self.open(keyless, &request.encode()?)?.into_body());
        };
        self.json(self.ask_for_stream(key, request)?)
    }

    /// As [`ask`](Self::ask), for an answer of any size.
    pub(crate) fn ask_for_stream(&self, key: &OperatorKey, request: &Request) -> Result<Body> {
        let body = request.encode()?;
        let Challenge { challenge } = self.get("/admin/challenge")?;
        let credential = key.sign(self.cluster, self.id, &challenge, &body);
        let request =
            self.request(Method::POST, "/admin").header(header::AUTHORIZATION, credential);
        Ok(self.open(request, &body)?.into_body())
    }

    fn open(&self, request: request::Builder, body: &[u8]) -> Result<Response<Body>> {
        self.successful(self.exchange(request, body)?)
    }

    fn exchange(&self, request: request::Builder, body: &[u8]) -> Result<Response<Body>> {
        let answer = self.carrier.carry(request.body(body).map_err(Failure::usage)?, self.timeout);
        answer.map_err(|error| match error {
            CarryError::NotSent(_) | CarryError::Handshake(_) => self.unreachable(&error),
            CarryError::NoAnswer(_) | CarryError::Tls(_) => self.cut_off(&error),
        })
    }

    fn successful(&self, response: Response<Body>) -> Result<Response<Body>> {
        let status = response.status();
        let kind = match status {
            _ if status.is_success() => return Ok(response),
            _ if status.is_client_error() => FailureKind::Refused,
            StatusCode::SERVICE_UNAVAILABLE => FailureKind::Transient,
            _ => FailureKind::Unknown,
        };
        let is_own = |body: &Rejected| {
            let needs_mark = self.marks_unapplied.load(Ordering::Relaxed);
            body.applied == Some(false) || kind == FailureKind::Unknown || !needs_mark
        };
        Err(match self.json(response.into_body()).ok().filter(is_own) {
            Some(Rejected { problem, .. }) => Failure::new(kind, &problem.code, problem.error),
            None => {
                let message = format!(
                    "{} answered {status}, but not in the words of member {}, so the outcome is unknown; check before trying again",
                    self.url, self.id
                );
                Failure::new(FailureKind::Unknown, "http", message)
            }
        })
    }

    fn json<T: DeserializeOwned>(&self, body: Body) -> Result<T> {
        serde_json::from_slice(&self.read(body)?).map_err(|error| self.cut_off(&error))
    }

    fn read(&self, body: Body) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        match body.take(MAX_ANSWER_BYTES + 1).read_to_end(&mut bytes) {
            Ok(size) if size as u64 <= MAX_ANSWER_BYTES => Ok(bytes),
            Ok(_) => Err(self.cut_off(&format!("it is over {MAX_ANSWER_BYTES} bytes"))),
            Err(error) => Err(self.cut_off(&error)),
        }
    }

    fn unreachable(&self, error: &CarryError) -> Failure {
        if let CarryError::Tls(cause) | CarryError::Handshake(cause) = error {
            let message = format!(
                "TLS with member {} at {} fails ({cause}); check its certificate, and `ca` in client.toml",
                self.id, self.url
            );
            return Failure::new(FailureKind::Transient, "tls", message);
        }
        let message = format!("member {} at {} does not answer ({error})", self.id, self.url);
        Failure::new(FailureKind::Transient, "unreachable", message)
    }

    fn cut_off(&self, error: &dyn Display) -> Failure {
        let message = format!(
            "no whole answer came from member {} ({error}), so the outcome is unknown; check before trying again",
            self.id
        );
        Failure::new(FailureKind::Unknown, "no_answer", message)
    }
}
