//! What takes a request to a member and brings back the answer.

use std::io::Read;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use rustls::crypto::CryptoProvider;
use rustls::pki_types::PrivateKeyDer;
use rustls::sign::CertifiedKey;
use ureq::Agent;
use ureq::config::Config;
use ureq::http::{Request, Response, Uri};
use ureq::tls::{Certificate, ClientCert, PemItem, PrivateKey, RootCerts, TlsConfig, parse_pem};
use ureq::unversioned::resolver::{DefaultResolver, ResolvedSocketAddrs, Resolver};
use ureq::unversioned::transport::{ConnectionDetails, Connector, DefaultConnector, NextTimeout};

use crate::failure::{Failure, Result};
use crate::files;

/// How long a live member may take over a connection, or over what it can give at once.
pub(crate) const PROBE_TIMEOUT: Duration = Duration::from_secs(3);
/// Longer than any time-out of the member's own, whose answer says more than ours could.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(70);

/// Takes a request to a member's routes. The default speaks HTTP/1.1, with or without TLS.
///
/// Write another to go through a proxy, or to tunnel through an RPC of your
/// own. At the other end, the routes are a `tower` service that takes the same request.
pub trait Carrier: Send + Sync + 'static {
    /// Sends `request` at most once, and gives the answer whatever its status.
    ///
    /// The request's URI names the member as `client.toml` or its card does. `timeout` is for the whole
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
    /// Something answered, but TLS failed. The request may have reached the member.
    #[error("{0}")]
    Tls(String),
    /// Something answered, but TLS failed before any of the request was sent.
    #[error("{0}")]
    Handshake(String),
}

pub(super) struct Http(Agent);

impl Http {
    /// Trusts only `ca`, and goes to members directly whatever the environment says. Without `ca`
    /// it is for plain HTTP only: ureq is built with no roots and no crypto of its own.
    ///
    /// `identity` is a certificate and its key, for members that ask for one. A host that was not
    /// given them, such as an autopilot's, goes without: an emergency must not fail for want of them.
    pub fn new(ca: Option<&Path>, identity: Option<(&Path, &Path)>) -> Result<Self> {
        let identity = identity.filter(|(_, key)| key.exists());
        let mut config = Agent::config_builder()
            .http_status_as_error(false)
            .proxy(None)
            .max_redirects(0)
            .timeout_connect(Some(PROBE_TIMEOUT))
            .timeout_recv_response(Some(ANSWER_TIMEOUT))
            .timeout_per_read(Some(ANSWER_TIMEOUT));
        if let Some(ca) = ca {
            config = config.tls_config(trusting(ca, identity)?);
        }
        let (connector, resolver) = (DefaultConnector::default(), DefaultResolver::default());
        Ok(Self(Agent::with_parts(config.build(), Preparing(connector), Preparing(resolver))))
    }
}

fn certificates(path: &Path) -> Result<Vec<Certificate<'static>>> {
    let pem = files::read_text(path)?;
    let certificates = parse_pem(pem.as_bytes()).filter_map(|item| match item {
        Ok(PemItem::Certificate(certificate)) => Some(certificate),
        _ => None,
    });
    let certificates: Vec<_> = certificates.collect();
    if certificates.is_empty() {
        return Err(Failure::file(path, "holds no PEM certificate"));
    }
    Ok(certificates)
}

fn client_certificate(
    (certificate, key_file): (&Path, &Path),
    provider: &CryptoProvider,
) -> Result<ClientCert> {
    let (chain, pem) = (certificates(certificate)?, files::read_secret(key_file)?);
    let not_a_key = || Failure::file(key_file, "not a PEM private key");
    let key = PrivateKey::from_pem(pem.as_bytes()).map_err(|_| not_a_key())?;
    // Otherwise a pair that does not match would pass for members that do not answer.
    let der = PrivateKeyDer::try_from(key.der()).map_err(|_| not_a_key())?.clone_key();
    let ders = chain.iter().map(|certificate| certificate.der().to_vec().into()).collect();
    CertifiedKey::from_der(ders, der, provider).map_err(|error| {
        Failure::file(key_file, format!("not the key of {}: {error}", certificate.display()))
    })?;
    Ok(ClientCert::new_with_certs(&chain, key))
}

fn trusting(ca: &Path, identity: Option<(&Path, &Path)>) -> Result<TlsConfig> {
    #[allow(deprecated, reason = "rustls prefers post-quantum key exchange, which `ring` lacks")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let identity = identity.map(|files| client_certificate(files, &provider)).transpose()?;
    let config =
        TlsConfig::builder().client_cert(identity).unversioned_rustls_crypto_provider(provider);
    Ok(config.root_certs(RootCerts::new_with_certs(&certificates(ca)?)).build())
}

impl Carrier for Http {
    fn carry(
        &self,
        request: Request<&[u8]>,
        timeout: Option<Duration>,
    ) -> Result<Response<Box<dyn Read + Send>>, CarryError> {
        match self.0.run(self.0.configure_request(request).timeout_global(timeout).build()) {
            Ok(response) => Ok(response.map(|body| Box::new(body.into_reader()) as _)),
            Err(ureq::Error::Other(error)) => Err(error
                .downcast()
                .map_or_else(|other| CarryError::NoAnswer(other.to_string()), |unsent| *unsent)),
            Err(error @ ureq::Error::BadUri(_)) => Err(CarryError::NotSent(error.to_string())),
            Err(error) if is_tls(&error) => Err(CarryError::Tls(error.to_string())),
            Err(error) => Err(CarryError::NoAnswer(error.to_string())),
        }
    }
}

/// A step that comes before the first byte of a request. Its errors are marked as such, because
/// their kind does not tell: a host can be unreachable before a request, or in the middle of one.
#[derive(Debug)]
struct Preparing<Step>(Step);

impl Resolver for Preparing<DefaultResolver> {
    fn resolve(
        &self,
        uri: &Uri,
        config: &Config,
        timeout: NextTimeout,
    ) -> Result<ResolvedSocketAddrs, ureq::Error> {
        self.0.resolve(uri, config, timeout).map_err(unsent)
    }
}

impl Connector for Preparing<DefaultConnector> {
    type Out = <DefaultConnector as Connector>::Out;

    fn connect(
        &self,
        details: &ConnectionDetails,
        chained: Option<()>,
    ) -> Result<Option<Self::Out>, ureq::Error> {
        self.0.connect(details, chained).map_err(unsent)
    }
}

fn unsent(error: ureq::Error) -> ureq::Error {
    let kind = if is_tls(&error) { CarryError::Handshake } else { CarryError::NotSent };
    ureq::Error::Other(Box::new(kind(error.to_string())))
}

/// Most of rustls's errors come wrapped in an `io::Error`.
fn is_tls(error: &ureq::Error) -> bool {
    match error {
        ureq::Error::Io(error) => error.get_ref().is_some_and(|cause| cause.is::<rustls::Error>()),
        error => matches!(error, ureq::Error::Rustls(_) | ureq::Error::Tls(_)),
    }
}
