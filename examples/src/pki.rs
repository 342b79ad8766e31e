//! The cryptography behind HTTPS, and a cluster's own certificate authority for those who have no
//! other.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use raft_ext::admin::Failure;
use raft_ext::admin::client::{ClientFile, Host};
use raft_ext::admin::files::{self, NewFile};
use raft_ext::driver::BoxError;
use raft_ext::transport::{TlsConfig, certificate_name};
use raft_ext::{ClusterId, MemberId};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose, PublicKeyData,
};
use rustls::RootCertStore;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::ClientCertVerifier;
use x509_parser::oid_registry::OID_X509_EXT_SUBJECT_KEY_IDENTIFIER;
use x509_parser::prelude::{FromDer, X509Certificate};

use crate::Result;

const DAY: Duration = Duration::from_secs(24 * 60 * 60);
/// The client that `init` issues a certificate to, and the name of its two files.
pub const OPERATOR: &str = "operator";
pub const OPERATOR_FILES: &str = "client-operator";
const LIFETIME_DAYS: u32 = 3650;

/// Both ends of HTTPS use `ring`, as the library does between members.
#[allow(deprecated, reason = "rustls prefers post-quantum key exchange, which `ring` lacks")]
pub fn crypto_provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

/// When the authority in `trusted` that issued `chain` expires. Members do not look at that, but
/// most clients do.
pub fn authority_expiry(trusted: &str, chain: &str) -> Option<SystemTime> {
    let (trusted, chain) = (certificates(trusted), certificates(chain));
    let last = parsed(&chain).last()?;
    parsed(&trusted).filter(|one| one.subject() == last.issuer()).map(|one| expiry(&one)).max()
}

fn certificates(pem: &str) -> Vec<CertificateDer<'static>> {
    CertificateDer::pem_slice_iter(pem.as_bytes()).flatten().collect()
}

fn parsed<'a>(all: &'a [CertificateDer<'_>]) -> impl Iterator<Item = X509Certificate<'a>> {
    all.iter().filter_map(|der| Some(X509Certificate::from_der(der).ok()?.1))
}

fn expiry(certificate: &X509Certificate<'_>) -> SystemTime {
    certificate.validity().not_after.to_datetime().into()
}

pub struct Authority {
    cluster: ClusterId,
    /// Where what it issues goes.
    directory: PathBuf,
    issuer: Issuer<'static, KeyPair>,
    has_key_identifier: bool,
    /// The text of `ca.crt`.
    trusted: String,
}

impl Authority {
    /// A new authority, with its `ca.crt` and `ca.key`.
    pub fn generate(directory: &Path, cluster: ClusterId) -> Result<(Self, [NewFile; 2])> {
        let key = KeyPair::generate().map_err(failed)?;
        let params = authority_params(cluster);
        let trusted = params.self_signed(&key).map_err(failed)?.pem();
        let files = [
            NewFile::public(directory.join("ca.crt"), trusted.clone()),
            NewFile::secret(directory.join("ca.key"), key.serialize_pem()),
        ];
        let (directory, issuer) = (directory.to_owned(), Issuer::new(params, key));
        Ok((Self { cluster, directory, issuer, has_key_identifier: true, trusted }, files))
    }

    /// Whichever of the authorities that `file` trusts has the `ca.key` beside it.
    pub fn load(file: &ClientFile) -> Result<Self> {
        let (cluster, directory) = (file.cluster(), file.directory().to_owned());
        let key = authority_key(&directory.join("ca.key"))?;
        let path = file.ca().map_or(directory.join("ca.crt"), Path::to_owned);
        let trusted = files::read_text(&path)?;
        let all = certificates(&trusted);
        let own = own_certificate(&all, &key).map_err(|why| Failure::file(&path, why))?;
        let has_key_identifier =
            own.iter_extensions().any(|one| one.oid == OID_X509_EXT_SUBJECT_KEY_IDENTIFIER);
        let issuer = Issuer::from_ca_cert_der(&own.as_raw().into(), key).map_err(|_| {
            Failure::file(&path, "zonekv cannot write this authority's name; issue with openssl")
        })?;
        Ok(Self { cluster, directory, issuer, has_key_identifier, trusted })
    }

    /// `node-ID.crt` and `node-ID.key`. Peers check the member's name in it, and clients a host.
    pub fn issue(&self, id: MemberId, hosts: &[Host]) -> Result<[NewFile; 2]> {
        let mut names = vec![certificate_name(self.cluster, id)];
        names.extend(["localhost", "127.0.0.1", "::1"].map(str::to_owned));
        for host in hosts.iter().map(|host| host.as_str().to_owned()) {
            if !names.contains(&host) {
                names.push(host);
            }
        }
        let mut params = CertificateParams::new(names).map_err(failed)?;
        params.extended_key_usages.push(ExtendedKeyUsagePurpose::ServerAuth);
        let [certificate, key] = self.sign(named(params, format!("zonekv member {id}")))?;
        // It may be about to replace one that works.
        TlsConfig::from_pem(self.trusted.as_bytes(), certificate.as_bytes(), key.as_bytes())
            .and_then(|config| config.check_identity(self.cluster, id))
            .map_err(unverified)?;
        Ok(self.files(&format!("node-{id}"), [certificate, key]))
    }

    /// `client-NAME.crt` and `client-NAME.key`. They name no member, and are of no use to a server.
    pub fn issue_to_client(&self, name: &str) -> Result<[NewFile; 2]> {
        let [certificate, key] =
            self.sign(named(CertificateParams::default(), client_name(name)))?;
        let der = CertificateDer::from_pem_slice(certificate.as_bytes()).map_err(unverified)?;
        let verifier = client_verifier(&self.trusted).map_err(unverified)?;
        verifier.verify_client_cert(&der, &[], UnixTime::now()).map_err(unverified)?;
        Ok(self.files(&format!("client-{name}"), [certificate, key]))
    }

    /// A new certificate for the operator, if the one here is of zonekv's own making.
    pub fn renew_operator(&self) -> Result<Option<[NewFile; 2]>> {
        let path = self.directory.join(format!("{OPERATOR_FILES}.crt"));
        let present = certificates(&files::read_text(&path).unwrap_or_default());
        let own_name = format!("CN={}", client_name(OPERATOR));
        let is_own =
            parsed(&present).next().is_some_and(|one| one.subject().to_string() == own_name);
        is_own.then(|| self.issue_to_client(OPERATOR)).transpose()
    }

    /// A certificate and its new key, in PEM.
    fn sign(&self, mut params: CertificateParams) -> Result<[String; 2]> {
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages.push(ExtendedKeyUsagePurpose::ClientAuth);
        params.use_authority_key_identifier_extension = self.has_key_identifier;
        let key = KeyPair::generate().map_err(failed)?;
        Ok([params.signed_by(&key, &self.issuer).map_err(failed)?.pem(), key.serialize_pem()])
    }

    fn files(&self, stem: &str, [certificate, key]: [String; 2]) -> [NewFile; 2] {
        [
            NewFile::public(self.directory.join(format!("{stem}.crt")), certificate),
            NewFile::secret(self.directory.join(format!("{stem}.key")), key),
        ]
    }
}

/// Refuses a certificate that no authority in `trusted` has issued.
pub fn client_verifier(trusted: &str) -> Result<Arc<dyn ClientCertVerifier>, BoxError> {
    let mut roots = RootCertStore::empty();
    for authority in CertificateDer::pem_slice_iter(trusted.as_bytes()) {
        roots.add(authority?)?;
    }
    let builder = WebPkiClientVerifier::builder_with_provider(roots.into(), crypto_provider());
    Ok(builder.build()?)
}

fn authority_key(path: &Path) -> Result<KeyPair> {
    KeyPair::from_pem(&files::read_secret(path)?).map_err(|_| {
        let problem =
            "not a PEM private key in PKCS #8, without a passphrase; `openssl pkey` converts one";
        Failure::file(path, problem)
    })
}

fn own_certificate<'a>(
    trusted: &'a [CertificateDer<'_>],
    key: &KeyPair,
) -> Result<X509Certificate<'a>, &'static str> {
    let public_key = key.subject_public_key_info();
    let own = parsed(trusted).filter(|one| one.public_key().raw == public_key);
    match own.max_by_key(expiry) {
        None => Err("no certificate here belongs to ca.key; append that authority's certificate"),
        Some(own) if expiry(&own) < SystemTime::now() => {
            Err("the authority of ca.key has expired; append a current certificate for it")
        }
        Some(own) => Ok(own),
    }
}

fn authority_params(cluster: ClusterId) -> CertificateParams {
    let mut params = named(CertificateParams::default(), format!("zonekv cluster {cluster}"));
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    params
}

fn client_name(name: &str) -> String {
    format!("zonekv client {name}")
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

fn unverified(error: impl std::fmt::Display) -> Failure {
    let message = format!(
        "what zonekv issues under this authority does not verify ({error}), so nothing was written; issue with openssl"
    );
    Failure::refused("certificate", message)
}
