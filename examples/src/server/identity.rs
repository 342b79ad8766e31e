//! The member's one certificate, ready for peers and for clients.

use std::fmt::Display;
use std::sync::Arc;
use std::time::SystemTime;

use raft_ext::admin::{Failure, files};
use raft_ext::transport::TlsConfig;
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::danger::ClientCertVerifier;
use rustls::server::{NoServerSessionStorage, WebPkiClientVerifier};

use crate::config::{NodeConfig, TlsFiles};
use crate::{Result, pki};

pub struct Identity {
    pub peers: TlsConfig,
    pub clients: Arc<ServerConfig>,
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
        let clients = for_clients(paths, &chain, private)?.into();
        Ok(Some(Self { peers, clients, expiry }))
    }
}

fn for_clients(paths: &TlsFiles, chain: &str, key: PrivateKeyDer<'static>) -> Result<ServerConfig> {
    let chain = CertificateDer::pem_slice_iter(chain.as_bytes()).collect::<Result<_, _>>();
    let (chain, verifier) = (chain.map_err(|error| unusable(paths, error))?, verifier(paths)?);
    let mut config = ServerConfig::builder_with_provider(pki::crypto_provider())
        .with_safe_default_protocol_versions()
        .and_then(|builder| {
            builder.with_client_cert_verifier(verifier).with_single_cert(chain, key)
        })
        .map_err(|error| unusable(paths, error))?;
    if paths.client_ca.is_some() {
        // A resumed session would skip the check that the client's certificate has not expired.
        config.session_storage = Arc::new(NoServerSessionStorage {});
    }
    Ok(config)
}

fn verifier(paths: &TlsFiles) -> Result<Arc<dyn ClientCertVerifier>> {
    let Some(path) = &paths.client_ca else { return Ok(WebPkiClientVerifier::no_client_auth()) };
    pki::client_verifier(&files::read_text(&path.0)?).map_err(|error| {
        Failure::file(&path.0, format!("not the PEM certificates of authorities: {error}"))
    })
}

fn unusable(paths: &TlsFiles, problem: impl Display) -> Failure {
    let [ca, certificate, key] =
        [&paths.ca, &paths.certificate, &paths.key].map(|path| path.0.display());
    let message = format!("cannot use {ca}, {certificate} and {key} for TLS: {problem}");
    Failure::refused("bad_file", message)
}
