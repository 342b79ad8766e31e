//! The cryptography behind HTTPS, and a cluster's own certificate authority for those who have no
//! other.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use raft_ext::admin::Failure;
use raft_ext::admin::client::Host;
use raft_ext::admin::files::{self, NewFile};
use raft_ext::transport::certificate_name;
use raft_ext::{ClusterId, MemberId};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose,
};
use rustls::crypto::CryptoProvider;

use crate::Result;

const DAY: Duration = Duration::from_secs(24 * 60 * 60);
const LIFETIME_DAYS: u32 = 3650;

/// Both ends of HTTPS use `ring`, as the library does between members.
#[allow(deprecated, reason = "rustls prefers post-quantum key exchange, which `ring` lacks")]
pub fn crypto_provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

pub struct Authority {
    cluster: ClusterId,
    issuer: Issuer<'static, KeyPair>,
}

impl Authority {
    /// A new authority, with its `ca.crt` and `ca.key`.
    pub fn generate(directory: &Path, cluster: ClusterId) -> Result<(Self, [NewFile; 2])> {
        let key = KeyPair::generate().map_err(failed)?;
        let params = authority_params(cluster);
        let files = [
            NewFile::public(
                directory.join("ca.crt"),
                params.self_signed(&key).map_err(failed)?.pem(),
            ),
            NewFile::secret(directory.join("ca.key"), key.serialize_pem()),
        ];
        Ok((Self { cluster, issuer: Issuer::new(params, key) }, files))
    }

    /// The authority that [`generate`](Self::generate) made: its name follows from the cluster's id.
    pub fn load(directory: &Path, cluster: ClusterId) -> Result<Self> {
        let path = directory.join("ca.key");
        let key = KeyPair::from_pem(&files::read_secret(&path)?)
            .map_err(|_| Failure::file(&path, "not a PEM private key"))?;
        Ok(Self { cluster, issuer: Issuer::new(authority_params(cluster), key) })
    }

    /// `node-ID.crt` and `node-ID.key`. Peers check the member's name in it, and clients a host.
    pub fn issue(&self, directory: &Path, id: MemberId, hosts: &[Host]) -> Result<[NewFile; 2]> {
        let mut names = vec![certificate_name(self.cluster, id)];
        names.extend(["localhost", "127.0.0.1", "::1"].map(str::to_owned));
        for host in hosts.iter().map(|host| host.as_str().to_owned()) {
            if !names.contains(&host) {
                names.push(host);
            }
        }
        let mut params = named(
            CertificateParams::new(names).map_err(failed)?,
            format!("zonekv member {}", id.0),
        );
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages =
            vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
        params.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate().map_err(failed)?;
        Ok([
            NewFile::public(
                directory.join(format!("node-{}.crt", id.0)),
                params.signed_by(&key, &self.issuer).map_err(failed)?.pem(),
            ),
            NewFile::secret(directory.join(format!("node-{}.key", id.0)), key.serialize_pem()),
        ])
    }
}

fn authority_params(cluster: ClusterId) -> CertificateParams {
    let mut params = named(CertificateParams::default(), format!("zonekv cluster {cluster}"));
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    params
}

fn named(mut params: CertificateParams, name: String) -> CertificateParams {
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    // Valid from yesterday, for hosts whose clocks are behind.
    params.not_before = (SystemTime::now() - DAY).into();
    params.not_after = (SystemTime::now() + DAY * LIFETIME_DAYS).into();
    params
}

fn failed(error: rcgen::Error) -> Failure {
    Failure::refused("certificate", format!("cannot make a certificate: {error}"))
}
