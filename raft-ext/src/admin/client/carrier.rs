//! What takes a request to a member and brings back the answer.

use std::io::{ErrorKind, Read};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use ureq::http::{Request, Response};
use ureq::tls::{PemItem, RootCerts, TlsConfig, parse_pem};
use ureq::{Agent, Timeout};

use crate::admin::failure::{Failure, Result};
use crate::admin::files;

/// How long a live member may take over a connection, or over what it can give at once.
pub(crate) const PROBE_TIMEOUT: Duration = Duration::from_secs(3);
/// Longer than any time-out of the member's own, whose answer says more than ours could.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(70);

/// Takes a request to a member's routes. The default speaks HTTP/1.1, with or without TLS.
///
/// Write another to go through a proxy, show a client certificate, or tunnel through an RPC of your
/// own. At the other end, the routes are a `tower` service that takes the same request.
pub trait Carrier: Send + Sync + 'static {
    /// Sends `request` at most once, and gives the answer whatever its status.
    ///
    /// The request's URI names the member as `client.toml` does. `timeout` is for the whole
    /// exchange; without one, still give up on a member that has fallen silent. Reading a body that
    /// was broken off must fail, and not just end.
    fn carry(
        &self,
        request: Request<&[u8]>,
        timeout: Option<Duration>,
    ) -> Result<Response<Box<dyn Read + Send>>, CarryError>;
}

/// Why a [`Carrier`] has no answer.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum CarryError {
    /// The request certainly did not reach the member, so it may be sent again.
    #[error("{0}")]
    NotSent(String),
    /// It may have reached the member.
    #[error("{0}")]
    NoAnswer(String),
}

pub(super) struct Http(Agent);

impl Http {
    /// Trusts only `ca`, and goes to members directly whatever the environment says. Without `ca`
    /// it is for plain HTTP only: ureq is built with no roots and no crypto of its own.
    pub fn new(ca: Option<&Path>) -> Result<Self> {
        let mut config = Agent::config_builder()
            .http_status_as_error(false)
            .proxy(None)
            .max_redirects(0)
            .timeout_connect(Some(PROBE_TIMEOUT))
            .timeout_recv_response(Some(ANSWER_TIMEOUT))
            .timeout_per_read(Some(ANSWER_TIMEOUT));
        if let Some(ca) = ca {
            config = config.tls_config(trusting(ca)?);
        }
        Ok(Self(config.build().into()))
    }
}

fn trusting(ca: &Path) -> Result<TlsConfig> {
    let pem = files::read_text(ca)?;
    let certificates = parse_pem(pem.as_bytes()).filter_map(|item| match item {
        Ok(PemItem::Certificate(certificate)) => Some(certificate),
        _ => None,
    });
    let certificates: Vec<_> = certificates.collect();
    if certificates.is_empty() {
        return Err(Failure::file(ca, "holds no PEM certificate"));
    }
    #[allow(deprecated, reason = "rustls prefers post-quantum key exchange, which `ring` lacks")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let config = TlsConfig::builder().unversioned_rustls_crypto_provider(provider);
    Ok(config.root_certs(RootCerts::new_with_certs(&certificates)).build())
}

impl Carrier for Http {
    fn carry(
        &self,
        request: Request<&[u8]>,
        timeout: Option<Duration>,
    ) -> Result<Response<Box<dyn Read + Send>>, CarryError> {
        match self.0.run(self.0.configure_request(request).timeout_global(timeout).build()) {
            Ok(response) => Ok(response.map(|body| Box::new(body.into_reader()) as _)),
            Err(error) if was_never_sent(&error) => Err(CarryError::NotSent(error.to_string())),
            Err(error) => Err(CarryError::NoAnswer(error.to_string())),
        }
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
