//! Which clients may reach the keys.
//!
//! Operators and monitoring share the port with clients. So the handshake only proves that a caller
//! owns the certificate that it shows, and turns nobody away: an operator whose certificate has
//! expired can still run an emergency. Whether that certificate opens the keys is judged
//! afterwards, and again for as long as the connection lasts.

use std::path::Path;
use std::sync::Arc;

use raft_ext::admin::forms::ClientAccess;
use raft_ext::admin::{Failure, files};
use rustls::client::danger::HandshakeSignatureValid;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{DigitallySignedStruct, DistinguishedName, Error, SignatureScheme};

use crate::config::{Clients, TlsFiles};
use crate::{Result, pki};

pub struct Access {
    /// Without one, anyone is let in.
    verifier: Option<Arc<dyn ClientCertVerifier>>,
    pub view: ClientAccess,
}

impl Access {
    pub(crate) fn load(tls: &TlsFiles) -> Result<Self> {
        match tls.clients() {
            Some(Clients::Certified(path)) => Self::certified(&path),
            Some(Clients::Anonymous) => Ok(Self { verifier: None, view: ClientAccess::Anyone }),
            None => Ok(Self { verifier: None, view: ClientAccess::Unguarded }),
        }
    }

    fn certified(path: &Path) -> Result<Self> {
        let trusted = files::read_text(path)?;
        let verifier = pki::client_verifier(&trusted).map_err(|error| {
            Failure::file(path, format!("not the PEM certificates of authorities: {error}"))
        })?;
        let all = CertificateDer::pem_slice_iter(trusted.as_bytes()).flatten();
        let all: std::collections::BTreeSet<_> = all.map(|der| der.to_vec()).collect();
        let digest = xxhash_rust::xxh3::xxh3_64(&Vec::from_iter(all).concat());
        let view = ClientAccess::Certified { authorities: format!("{digest:016x}") };
        Ok(Self { verifier: Some(verifier), view })
    }

    /// Whether the owner of `chain`, which is empty if it showed none, may reach the keys now.
    pub fn admits(&self, chain: &[CertificateDer]) -> bool {
        self.verifier.as_ref().is_none_or(|verifier| {
            let verify = |(own, rest)| verifier.verify_client_cert(own, rest, UnixTime::now());
            matches!(chain.split_first().map(verify), Some(Ok(_)))
        })
    }

    /// What the handshake checks.
    pub fn handshake(&self) -> Arc<dyn ClientCertVerifier> {
        match &self.verifier {
            Some(verifier) => Arc::new(OwnershipOnly(verifier.clone())),
            None => WebPkiClientVerifier::no_client_auth(),
        }
    }
}

/// Checks the caller's signature, and leaves its certificate to [`Access::admits`].
#[derive(Debug)]
struct OwnershipOnly(Arc<dyn ClientCertVerifier>);

impl ClientCertVerifier for OwnershipOnly {
    fn client_auth_mandatory(&self) -> bool {
        false
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        self.0.root_hint_subjects()
    }

    fn verify_client_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        Ok(ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.0.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.0.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_verify_schemes()
    }
}
