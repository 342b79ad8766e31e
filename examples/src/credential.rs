//! The operator's key, and the credential that it puts on an admin request.
//!
//! A credential is a signature, so no secret crosses the network or rests on a member. It covers
//! the cluster, the member, a recent challenge from that member and the request's exact bytes:
//! someone who sees it can neither alter the request nor use it again, there or anywhere else.

use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use base64::prelude::*;
use ed25519_dalek::{Signature, Signer, SigningKey, VerifyingKey};
use raft_ext::{ClusterId, PublicKey, SecretKey};

use crate::config::OperatorName;
use crate::failure::{Failure, Result};
use crate::files::{self, NewFile};

const KEY_TAG: &str = "zonekv-operator-key-v1";
pub(crate) const SCHEME: &str = "Zonekv-v1";
/// Keeps these signatures apart from those on emergency plans, which use the same key.
const PURPOSE: &str = "zonekv admin request v1";

pub(crate) fn random_bytes<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).map_err(|error| {
        Failure::refused("io", format!("the system gives no random numbers: {error}"))
    })?;
    Ok(bytes)
}

/// An operator's name and secret key.
pub struct OperatorKey {
    name: OperatorName,
    key: SigningKey,
}

impl OperatorKey {
    pub(crate) fn generate(name: OperatorName) -> Result<Self> {
        Ok(Self { name, key: SigningKey::from_bytes(&random_bytes()?) })
    }

    /// Reads a key file, which must be private to its owner.
    pub fn load(path: &Path) -> Result<Self> {
        Self::parse(path, &files::read_secret(path)?)
    }

    /// Reads `text` as the contents of the file at `path`. An error never quotes it.
    pub fn parse(path: &Path, text: &str) -> Result<Self> {
        let words: Vec<&str> = text
            .lines()
            .filter(|line| !line.starts_with('#'))
            .flat_map(str::split_whitespace)
            .collect();
        let parse = || {
            let [KEY_TAG, name, secret] = words[..] else { return None };
            let secret = BASE64_STANDARD.decode(secret).ok()?.try_into().ok()?;
            Some(Self { name: name.parse().ok()?, key: SigningKey::from_bytes(&secret) })
        };
        parse().ok_or_else(|| Failure::file(path, format!("not an operator key that this zonekv can read; expected `{KEY_TAG} NAME SECRET`")))
    }

    pub(crate) fn new_file(&self, path: PathBuf) -> NewFile {
        let secret = BASE64_STANDARD.encode(self.key.as_bytes());
        NewFile::secret(path, format!("{KEY_TAG} {} {secret}\n", self.name))
    }

    pub(crate) fn name(&self) -> &OperatorName {
        &self.name
    }

    /// The same key, for signing plans.
    pub fn secret_key(&self) -> SecretKey {
        SecretKey::from_bytes(self.key.to_bytes())
    }

    /// The credential for `request`.
    pub fn sign(&self, request: &Signed<'_>) -> Credential {
        let signature = self.key.sign(&request.message(&self.name));
        Credential {
            operator: self.name.clone(),
            challenge: request.challenge.to_owned(),
            signature,
        }
    }
}

/// What a credential covers.
pub struct Signed<'a> {
    /// The cluster that the request is for.
    pub cluster: ClusterId,
    /// The member that it is sent to.
    pub member: u64,
    /// That member's answer to `GET /admin/challenge`.
    pub challenge: &'a str,
    /// The request's body.
    pub body: &'a [u8],
}

impl Signed<'_> {
    fn message(&self, operator: &OperatorName) -> Vec<u8> {
        // The challenge is the one field that the signer does not choose, so its length is stated.
        let Self { cluster, member, challenge, body } = self;
        let head =
            format!("{PURPOSE}\n{cluster}\n{member}\n{operator}\n{}\n{challenge}", challenge.len());
        [head.as_bytes(), body].concat()
    }
}

/// The value of an `Authorization` header: `Zonekv-v1 OPERATOR CHALLENGE SIGNATURE`.
#[derive(Debug, PartialEq, Eq)]
pub struct Credential {
    pub(crate) operator: OperatorName,
    pub(crate) challenge: String,
    signature: Signature,
}

impl Credential {
    pub(crate) fn covers(&self, request: &Signed<'_>, key: &PublicKey) -> bool {
        VerifyingKey::from_bytes(&key.to_bytes())
            .and_then(|key| key.verify_strict(&request.message(&self.operator), &self.signature))
            .is_ok()
    }
}

impl fmt::Display for Credential {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let signature = BASE64_STANDARD.encode(self.signature.to_bytes());
        write!(f, "{SCHEME} {} {} {signature}", self.operator, self.challenge)
    }
}

impl FromStr for Credential {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = || {
            let words: Vec<&str> = text.splitn(5, ' ').collect();
            let [SCHEME, operator, challenge, signature] = words[..] else { return None };
            let signature = Signature::from_slice(&BASE64_STANDARD.decode(signature).ok()?).ok()?;
            Some(Self {
                operator: operator.parse().ok()?,
                challenge: challenge.to_owned(),
                signature,
            })
        };
        parse().ok_or("the credential is not in a form that this member knows; use a zonekv command of the same release")
    }
}
