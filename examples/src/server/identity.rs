//! The member's one certificate, ready for peers and for clients.

use std::fmt::Display;
use std::sync::Arc;
use std::time::SystemTime;

use raft_ext::admin::server::{LocalMember, Service};
use raft_ext::admin::{Failure, files};
use raft_ext::transport::TlsConfig;
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use super::access::Access;
use crate::config::{NodeConfig, TlsFiles};
use crate::{Result, pki};

pub struct Identity {
    pub peers: TlsConfig,
    pub clients: Arc<ServerConfig>,
    pub access: Access,
    pub expiry: Option<SystemTime>,
}

impl Identity {
    /// Reads the files that `node` names, if it uses TLS, and checks them as its peers will.
    pub fn load(node: &NodeConfig) -> Result<Option<Self>> {
        let Some(paths) = &node.tls else { return Ok(None) };
        let (ca, chain) = (files::read_text(&paths.ca.0)?, files::read_text(&paths.certificate.0)?);
        let key = files::read_secret(&paths.key.0)?;
        // The parser's own error is left out, as it may quote the key.
        let private = PrivateKeyDer::from_pem_slice(key.as_bytes())
            .map_err(|_| Failure::file(&paths.key.0, "not a PEM private key"))?;
        let id = node.member()?.id;
        let peers = TlsConfig::from_pem(ca.as_bytes(), chain.as_bytes(), key.as_bytes())
            .and_then(|peers| peers.check_identity(node.cluster.0, id).map(|()| peers))
            .map_err(|error| unusable(paths, error))?;
        let expiry = peers.expiry().into_iter().chain(pki::authority_expiry(&ca, &chain)).min();
        let access = Access::load(paths)?;
        let clients = for_clients(paths, &access, &chain, private)?.into();
        Ok(Some(Self { peers, clients, access, expiry }))
    }

    /// Has the member's status tell of it.
    pub fn report_to(&self, admin: &Service<impl LocalMember>) {
        admin.set_client_access(self.access.view.clone());
        if let Some(expiry) = self.expiry {
            admin.set_certificate_expiry(expiry);
        }
    }
}

fn for_clients(
    paths: &TlsFiles,
    access: &Access,
    chain: &str,
    key: PrivateKeyDer<'static>,
) -> Result<ServerConfig> {
    let chain = CertificateDer::pem_slice_iter(chain.as_bytes()).collect::<Result<_, _>>();
    let (chain, verifier) = (chain.map_err(|error| unusable(paths, error))?, access.handshake());
    ServerConfig::builder_with_provider(pki::crypto_provider())
        .with_safe_default_protocol_versions()
        .and_then(|builder| {
            builder.with_client_cert_verifier(verifier).with_single_cert(chain, key)
        })
        .map(|mut config| {
            // The first that a client offers is taken. Those of gRPC offer only the last.
            config.alpn_protocols = ["http/1.1", "http/1.0", "h2"].map(Vec::from).into();
            config
        })
        .map_err(|error| unusable(paths, error))
}

fn unusable(paths: &TlsFiles, problem: impl Display) -> Failure {
    let [ca, certificate, key] =
        [&paths.ca, &paths.certificate, &paths.key].map(|path| path.0.display());
    let message = format!("cannot use {ca}, {certificate} and {key} for TLS: {problem}");
    Failure::refused("bad_file", message)
}
