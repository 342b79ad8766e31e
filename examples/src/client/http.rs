//! HTTP to one member, keeping apart "certainly not applied" and "outcome unknown".

use std::io::ErrorKind;
use std::path::Path;
use std::time::Duration;

use serde::de::DeserializeOwned;
use ureq::http::{Method, Request, Response, StatusCode, request};
use ureq::tls::{PemItem, RootCerts, TlsConfig, parse_pem};
use ureq::{Agent, Body, Timeout};

use crate::api::Problem;
use crate::config::Endpoint;
use crate::failure::{Failure, Kind, Result};
use crate::{files, pki};

pub const PROBE_TIMEOUT: Duration = Duration::from_secs(3);
/// Longer than any time-out of the member's own, whose answer says more than ours could.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(70);

/// An agent that trusts only `ca`, and goes to members directly whatever the environment says.
/// Without `ca` it is for plain HTTP only: ureq is built with no roots and no crypto of its own.
pub fn agent(ca: Option<&Path>) -> Result<Agent> {
    let mut config = Agent::config_builder()
        .http_status_as_error(false)
        .proxy(None)
        .max_redirects(0)
        .timeout_connect(Some(PROBE_TIMEOUT))
        .timeout_recv_response(Some(ANSWER_TIMEOUT))
        .timeout_per_read(Some(ANSWER_TIMEOUT));
    if let Some(path) = ca {
        let pem = files::read_text(path)?;
        let certificates = parse_pem(pem.as_bytes()).filter_map(|item| match item {
            Ok(PemItem::Certificate(certificate)) => Some(certificate),
            _ => None,
        });
        let certificates: Vec<_> = certificates.collect();
        if certificates.is_empty() {
            return Err(Failure::file(path, "holds no PEM certificate"));
        }
        let tls = TlsConfig::builder()
            .unversioned_rustls_crypto_provider(pki::crypto_provider())
            .root_certs(RootCerts::new_with_certs(&certificates));
        config = config.tls_config(tls.build());
    }
    Ok(config.build().into())
}

#[derive(Clone)]
pub struct Remote {
    pub id: u64,
    pub url: String,
    agent: Agent,
    /// A limit on the whole of each request that is sent.
    timeout: Option<Duration>,
}

impl Remote {
    pub fn new(id: u64, endpoint: &Endpoint, tls: bool, agent: Agent) -> Self {
        let url = format!("{}://{endpoint}", if tls { "https" } else { "http" });
        Self { id, url, agent, timeout: None }
    }

    pub fn with_timeout(&self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self.clone() }
    }

    pub fn request(&self, method: Method, path: &str) -> request::Builder {
        Request::builder().method(method).uri(format!("{}{path}", self.url))
    }

    /// Fetches something that a live member gives at once.
    pub fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        let request = self.request(Method::GET, path).body(()).map_err(Failure::usage)?;
        let request =
            self.agent.configure_request(request).timeout_global(Some(PROBE_TIMEOUT)).build();
        let response = self.agent.run(request).map_err(|error| self.unreachable(&error))?;
        self.successful(response)
            .and_then(|response| self.json(response))
            .map_err(Failure::harmless)
    }

    /// Sends a request once, and returns the answer if it is a success.
    pub fn send(&self, request: request::Builder, body: &[u8]) -> Result<Response<Body>> {
        let request = request.body(body).map_err(Failure::usage)?;
        let request = self.agent.configure_request(request).timeout_global(self.timeout).build();
        match self.agent.run(request) {
            Ok(response) => self.successful(response),
            Err(error) if was_never_sent(&error) => Err(self.unreachable(&error)),
            Err(error) => Err(self.cut_off(&error)),
        }
    }

    pub fn json<T: DeserializeOwned>(&self, mut response: Response<Body>) -> Result<T> {
        let bytes = response.body_mut().read_to_vec().map_err(|error| self.cut_off(&error))?;
        serde_json::from_slice(&bytes).map_err(|error| self.cut_off(&error))
    }

    fn successful(&self, response: Response<Body>) -> Result<Response<Body>> {
        let status = response.status();
        let kind = match status {
            StatusCode::OK => return Ok(response),
            StatusCode::SERVICE_UNAVAILABLE => Kind::Transient,
            _ if status.is_client_error() => Kind::Refused,
            _ => Kind::Unknown,
        };
        Err(match self.json::<Problem>(response) {
            Ok(problem) => Failure::new(kind, &problem.code, problem.error),
            Err(_) => Failure::new(
                kind,
                "http",
                format!("member {} at {} answered {status}", self.id, self.url),
            ),
        })
    }

    fn unreachable(&self, error: &ureq::Error) -> Failure {
        Failure::new(
            Kind::Transient,
            "unreachable",
            format!("member {} at {} does not answer ({error})", self.id, self.url),
        )
    }

    pub fn cut_off(&self, error: &dyn std::fmt::Display) -> Failure {
        let message = format!(
            "no whole answer came from member {} ({error}), so the outcome is unknown; check before trying again",
            self.id
        );
        Failure::new(Kind::Unknown, "no_answer", message)
    }
}

fn was_never_sent(error: &ureq::Error) -> bool {
    match error {
        ureq::Error::Io(error) => error.kind() == ErrorKind::ConnectionRefused,
        ureq::Error::Timeout(stage) => matches!(stage, Timeout::Resolve | Timeout::Connect),
        ureq::Error::HostNotFound | ureq::Error::ConnectionFailed | ureq::Error::BadUri(_) => true,
        _ => false,
    }
}
