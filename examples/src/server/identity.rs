//! How this member reaches the others.

use std::net::SocketAddr;
use std::sync::Arc;

use raft_ext::admin::{Failure, files};
use raft_ext::transport::{TcpConfig, TcpTransport, TlsConfig};
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use slog::Logger;

use crate::config::{NodeConfig, TlsFiles};
use crate::{Result, pki};

/// The member's one certificate, ready for peers and for clients.
pub(super) struct Identity {
    pub peers: TlsConfig,
    pub clients: Arc<ServerConfig>,
}

impl Identity {
    pub fn load(paths: &TlsFiles) -> Result<Self> {
        let (ca, chain) = (files::read_text(&paths.ca.0)?, files::read_text(&paths.certificate.0)?);
        let key = files::read_secret(&paths.key.0)?;
        let unusable = |problem: &dyn std::fmt::Display| {
            let [ca, certificate, key] =
                [&paths.ca, &paths.certificate, &paths.key].map(|path| path.0.display());
            Failure::refused(
                "bad_file",
                format!("cannot use {ca}, {certificate} and {key} for TLS: {problem}"),
            )
        };
        // The parser's own error is left out, as it may quote the key.
        let private = PrivateKeyDer::from_pem_slice(key.as_bytes())
            .map_err(|_| Failure::file(&paths.key.0, "not a PEM private key"))?;
        let peers = TlsConfig::from_pem(ca.as_bytes(), chain.as_bytes(), key.as_bytes())
            .map_err(|error| unusable(&error))?;
        let chain = CertificateDer::pem_slice_iter(chain.as_bytes())
            .collect::<Result<_, _>>()
            .map_err(|error| unusable(&error))?;
        let clients = ServerConfig::builder_with_provider(pki::crypto_provider())
            .with_safe_default_protocol_versions()
            .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, private))
            .map_err(|error| unusable(&error))?;
        Ok(Self { peers, clients: Arc::new(clients) })
    }
}

pub(super) fn transport(
    node: &NodeConfig,
    listen: SocketAddr,
    identity: Option<&Identity>,
    logger: &Logger,
) -> Result<TcpTransport> {
    let mut config = TcpConfig::new(node.cluster.0, &node.member()?);
    config.listen = Some(listen.to_string());
    config.allow_plaintext = node.allow_plaintext;
    config.tls = identity.map(|identity| identity.peers.clone());
    config.routes = node.routes()?;
    TcpTransport::bind(config, logger).map_err(|error| Failure::refused("listen", error))
}
