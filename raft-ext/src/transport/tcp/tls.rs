//! Mutual TLS 1.3, in which a certificate names a member rather than a host.

use std::fmt;
use std::io::{self, ErrorKind, Read, Write};
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use rustls::client::danger::ServerCertVerifier;
use rustls::client::{Resumption, WebPkiServerVerifier, verify_server_name};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::danger::ClientCertVerifier;
use rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use rustls::version::TLS13;
use rustls::{ClientConfig, ClientConnection, RootCertStore, ServerConfig, ServerConnection};

use super::stream::Socket;
use crate::transport::lock;
use crate::{ClusterId, MemberId};

/// The DNS name that a member's certificate must have among its subject alternative names.
///
/// It is never looked up. Host names are not checked, so a member can move, or sit behind a proxy,
/// with the certificate it has. An authority must never issue a wildcard that covers this name.
pub fn certificate_name(cluster: ClusterId, id: MemberId) -> String {
    format!("member-{}.{:016x}.raft-ext.invalid", id.0, cluster.0)
}

/// A member's certificate and key, and the authorities it trusts to name other members.
///
/// Clones share them, so keep one in order to [`renew`](Self::renew) those of a running transport.
#[derive(Clone)]
pub struct TlsConfig(Arc<Mutex<Arc<Credentials>>>);

struct Credentials {
    client: Arc<ClientConfig>,
    server: Arc<ServerConfig>,
    as_client: Arc<dyn ClientCertVerifier>,
    as_server: Arc<dyn ServerCertVerifier>,
    /// Never empty; the member's own certificate comes first.
    chain: Vec<CertificateDer<'static>>,
    expiry: Option<SystemTime>,
}

/// Why certificates or a key cannot be used.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum TlsError {
    /// One of the inputs holds nothing of the kind expected.
    #[error("the {0} is not valid PEM of that kind; check that the right file was given")]
    Pem(&'static str),
    /// The inputs do not work together, or have expired.
    #[error(
        "unusable TLS certificate: {0}; it must be current, match the key, \
         come from the trusted authority, and allow both client and server use"
    )]
    Unusable(String),
    /// The certificate is some other member's, or none's.
    #[error("the certificate is not for {name}; use one with that subject alternative name")]
    WrongName {
        /// The [`certificate_name`] it lacks.
        name: String,
    },
}

impl TlsConfig {
    /// Reads PEM: the trusted authorities (several, during a rotation), this member's certificate
    /// followed by any intermediates, and its key. See [`certificate_name`].
    pub fn from_pem(
        ca: &[u8],
        certificate_chain: &[u8],
        private_key: &[u8],
    ) -> Result<Self, TlsError> {
        let authorities = certificates(ca, "certificate authority")?;
        let chain = certificates(certificate_chain, "certificate")?;
        // The parser's own error may quote the key.
        let key = PrivateKeyDer::from_pem_slice(private_key);
        let key = key.map_err(|_| TlsError::Pem("private key"))?;
        let credentials = Credentials::new(&authorities, chain, key)?;
        Ok(Self(Arc::new(Mutex::new(Arc::new(credentials)))))
    }

    /// Applies the checks that the peers of member `id` will, whether it calls them or they call
    /// it. A transport does so before it starts.
    pub fn check_identity(&self, cluster: ClusterId, id: MemberId) -> Result<(), TlsError> {
        let (credentials, now) = (self.current(), UnixTime::now());
        let (own, intermediates) = (&credentials.chain[0], &credentials.chain[1..]);
        credentials.as_client.verify_client_cert(own, intermediates, now).map_err(unusable)?;
        check_name(own, cluster, id)?;
        let name = ServerName::try_from(certificate_name(cluster, id)).map_err(unusable)?;
        let verified =
            credentials.as_server.verify_server_cert(own, intermediates, &name, &[], now);
        verified.map(drop).map_err(unusable)
    }

    /// Takes on the certificates and key of `new`, unless they are unfit for member `id`.
    /// Every later connection uses these. One that is open ends if its peer's authority is no longer
    /// among those trusted.
    pub fn renew(&self, new: &Self, cluster: ClusterId, id: MemberId) -> Result<(), TlsError> {
        new.check_identity(cluster, id)?;
        let credentials = new.current();
        *lock(&self.0) = credentials;
        Ok(())
    }

    /// When peers will start to refuse the certificate: at its own end, or that of an intermediate.
    /// `None` if no end can be read. Peers do not look at the end of a trusted authority.
    pub fn expiry(&self) -> Option<SystemTime> {
        self.current().expiry
    }

    fn current(&self) -> Arc<Credentials> {
        lock(&self.0).clone()
    }

    /// Succeeds only if the other end is `peer`.
    pub(super) fn connect(
        &self,
        socket: &mut Socket,
        cluster: ClusterId,
        peer: MemberId,
    ) -> io::Result<Box<Session>> {
        let name = ServerName::try_from(certificate_name(cluster, peer)).map_err(invalid)?;
        let trust = Trust::new(self);
        let connection =
            ClientConnection::new(trust.checked.client.clone(), name).map_err(invalid)?;
        Session::handshake(connection.into(), trust, socket)
    }

    /// Succeeds for any trusted certificate; [`Session::check_peer`] says whose it is.
    pub(super) fn accept(&self, socket: &mut Socket) -> io::Result<Box<Session>> {
        let trust = Trust::new(self);
        let connection = ServerConnection::new(trust.checked.server.clone()).map_err(invalid)?;
        Session::handshake(connection.into(), trust, socket)
    }
}

impl Credentials {
    fn new(
        authorities: &[CertificateDer<'static>],
        chain: Vec<CertificateDer<'static>>,
        key: PrivateKeyDer<'static>,
    ) -> Result<Self, TlsError> {
        let mut roots = RootCertStore::empty();
        authorities.iter().try_for_each(|one| roots.add(one.clone())).map_err(unusable)?;
        let roots = Arc::new(roots);
        let intermediates = chain[1..].iter().filter(|one| !authorities.contains(one));
        let expiry = chain[..1].iter().chain(intermediates).filter_map(end_of).min();
        // rustls would rather have post-quantum key exchange, which `ring` lacks.
        #[allow(deprecated)]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let verifier = WebPkiClientVerifier::builder_with_provider(roots.clone(), provider.clone());
        let as_client = verifier.build().map_err(unusable)?;
        let verifier = WebPkiServerVerifier::builder_with_provider(roots.clone(), provider.clone());
        let as_server = verifier.build().map_err(unusable)?;
        let mut server = ServerConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(&[&TLS13])
            .map(|builder| builder.with_client_cert_verifier(as_client.clone()))
            .and_then(|builder| builder.with_single_cert(chain.clone(), key.clone_key()))
            .map_err(unusable)?;
        let mut client = ClientConfig::builder_with_provider(provider)
            .with_protocol_versions(&[&TLS13])
            .map(|builder| builder.with_root_certificates(roots))
            .and_then(|builder| builder.with_client_auth_cert(chain.clone(), key))
            .map_err(unusable)?;
        // A resumed session would skip the check that a certificate has not expired.
        server.send_tls13_tickets = 0;
        client.resumption = Resumption::disabled();
        let (client, server) = (Arc::new(client), Arc::new(server));
        Ok(Self { client, server, as_client, as_server, chain, expiry })
    }
}

impl fmt::Debug for TlsConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TlsConfig").finish_non_exhaustive()
    }
}

/// Why a session trusts its peer.
struct Trust {
    config: TlsConfig,
    /// What the peer's certificate was last checked against.
    checked: Arc<Credentials>,
    since: UnixTime,
}

impl Trust {
    fn new(config: &TlsConfig) -> Self {
        Self { config: config.clone(), checked: config.current(), since: UnixTime::now() }
    }

    /// After a renewal, checks the peer again. That is done as of the handshake, so that renewing
    /// one member does not cut it off from another whose certificate has expired meanwhile.
    fn review(&mut self, connection: &rustls::Connection) -> io::Result<()> {
        let current = self.config.current();
        if Arc::ptr_eq(&current, &self.checked) {
            return Ok(());
        }
        let chain = connection.peer_certificates().and_then(<[_]>::split_first);
        let verify = |(own, rest)| current.as_client.verify_client_cert(own, rest, self.since);
        if !matches!(chain.map(verify), Some(Ok(_))) {
            let why = "the authority of the other end's certificate is no longer trusted";
            return Err(invalid(why));
        }
        self.checked = current;
        Ok(())
    }
}

/// An established session. Unlike `rustls::Stream`, it never reads in order to write or writes in
/// order to read, and `flush` succeeds only with nothing left: a non-blocking link relies on both.
pub(super) struct Session {
    connection: rustls::Connection,
    trust: Trust,
}

impl Session {
    fn handshake(
        mut connection: rustls::Connection,
        trust: Trust,
        socket: &mut Socket,
    ) -> io::Result<Box<Self>> {
        while connection.is_handshaking() {
            connection.complete_io(socket).map_err(explain)?;
        }
        Ok(Box::new(Self { connection, trust }))
    }

    pub fn check_peer(&self, cluster: ClusterId, id: MemberId) -> io::Result<()> {
        let certificate = self.connection.peer_certificates().and_then(<[_]>::first);
        let certificate = certificate.ok_or_else(|| invalid("the caller has no certificate"))?;
        check_name(certificate, cluster, id).map_err(invalid)
    }

    pub fn read(&mut self, socket: &mut Socket, buf: &mut [u8]) -> io::Result<usize> {
        loop {
            self.trust.review(&self.connection)?;
            match self.connection.reader().read(buf) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                result => return result,
            }
            self.connection.read_tls(socket)?;
            self.connection.process_new_packets().map_err(|e| explain(invalid(e)))?;
        }
    }

    pub fn write(&mut self, socket: &mut Socket, buf: &[u8]) -> io::Result<usize> {
        self.trust.review(&self.connection)?;
        self.flush(socket)?;
        self.connection.writer().write(buf)
    }

    pub fn flush(&mut self, socket: &mut Socket) -> io::Result<()> {
        while self.connection.wants_write() {
            if self.connection.write_tls(socket)? == 0 {
                return Err(ErrorKind::WriteZero.into());
            }
        }
        Ok(())
    }
}

fn check_name(
    certificate: &CertificateDer<'_>,
    cluster: ClusterId,
    id: MemberId,
) -> Result<(), TlsError> {
    let name = certificate_name(cluster, id);
    let parsed = ParsedCertificate::try_from(certificate).map_err(unusable)?;
    let expected = ServerName::try_from(name.clone()).map_err(unusable)?;
    verify_server_name(&parsed, &expected).map_err(|_| TlsError::WrongName { name })
}

fn certificates(pem: &[u8], what: &'static str) -> Result<Vec<CertificateDer<'static>>, TlsError> {
    let parsed: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem).collect();
    let found = parsed.ok().filter(|found| !found.is_empty());
    found.ok_or(TlsError::Pem(what))
}

fn end_of(certificate: &CertificateDer<'_>) -> Option<SystemTime> {
    let (_, parsed) = x509_parser::parse_x509_certificate(certificate).ok()?;
    Some(parsed.validity().not_after.to_datetime().into())
}

fn explain(error: io::Error) -> io::Error {
    if error.kind() != ErrorKind::InvalidData {
        return error;
    }
    invalid(format!(
        "TLS failed: {error}; check that both ends use TLS, with current certificates \
         from one authority"
    ))
}

fn unusable(error: impl fmt::Display) -> TlsError {
    TlsError::Unusable(error.to_string())
}

fn invalid(error: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, error)
}
