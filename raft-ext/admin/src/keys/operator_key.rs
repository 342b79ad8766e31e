//! An operator's secret key, and its file.

use std::path::{Path, PathBuf};

use base64::prelude::*;
use ed25519_dalek::SigningKey;
use ed25519_dalek::pkcs8::DecodePrivateKey;
use raft_ext_core::{ClusterId, MemberId, Operator, SecretKey};

use super::credential::Recipient;
use super::{OperatorName, random_bytes};
use crate::failure::{Failure, Result};
use crate::files::{self, NewFile};
use crate::program::Program;

/// An operator's name and secret key. It signs both requests and plans.
#[derive(Clone, derive_more::Debug)]
#[debug("OperatorKey({name})")]
pub struct OperatorKey {
    program: Program,
    name: OperatorName,
    /// Its file holds no name, so `name` is a guess.
    is_nameless: bool,
    key: SigningKey,
}

/// The first word of a key file.
fn tag(program: Program) -> String {
    format!("{program}-operator-key-v1")
}

impl OperatorKey {
    /// Makes a key. `name` is 1 to 63 ASCII letters, digits or any of `-_.@`, and is lower-cased.
    pub fn generate(program: Program, name: &str) -> Result<Self> {
        let name = name.parse().map_err(Failure::usage)?;
        let key = SigningKey::from_bytes(&random_bytes()?);
        Ok(Self { program, name, is_nameless: false, key })
    }

    /// Reads a key file, which must be [private](files::read_secret).
    pub fn load(program: Program, path: &Path) -> Result<Self> {
        Self::parse(program, path, &files::read_secret(path)?)
    }

    /// The same key under the name that `operators` list it by, if they do.
    pub(crate) fn named_among(self, operators: &[Operator]) -> Self {
        let own = self.operator();
        let listed = operators.iter().find(|listed| listed.key == own.key);
        let name = listed.filter(|_| self.is_nameless).and_then(|listed| listed.name.parse().ok());
        Self { name: name.unwrap_or(self.name), ..self }
    }

    /// Reads `text` as the contents of the key file at `path`. A failure never quotes it.
    ///
    /// The file may also be PEM, as `openssl genpkey -algorithm ed25519` writes it. That holds no
    /// name, so the key takes the file's: `alice.pem` and `operator-alice.key` are both alice's.
    pub fn parse(program: Program, path: &Path, text: &str) -> Result<Self> {
        if text.contains("-----BEGIN ") {
            return Self::from_pem(program, path, text);
        }
        let lines = text.lines().filter(|line| !line.trim_start().starts_with('#'));
        let (words, tag) =
            (lines.flat_map(str::split_whitespace).collect::<Vec<_>>(), tag(program));
        let parse = || {
            let [found, name, secret] = words[..] else { return None };
            let key =
                SigningKey::from_bytes(&BASE64_STANDARD.decode(secret).ok()?.try_into().ok()?);
            let name = name.parse().ok()?;
            (found == tag).then_some(Self { program, name, is_nameless: false, key })
        };
        parse().ok_or_else(|| {
            let problem = format!(
                "not an operator key that this {program} can read; expected `{tag} NAME SECRET`"
            );
            Failure::file(path, problem)
        })
    }

    fn from_pem(program: Program, path: &Path, text: &str) -> Result<Self> {
        let der = pem::parse(text).ok().map(pem::Pem::into_contents);
        let key = der.and_then(|der| SigningKey::from_pkcs8_der(&der).ok()).ok_or_else(|| {
            let problem = "not an Ed25519 private key without a passphrase; make one with \
                           `openssl genpkey -algorithm ed25519`, or decrypt this one with `openssl pkey`";
            Failure::file(path, problem)
        })?;
        let stem = path.file_stem().unwrap_or_default().to_string_lossy();
        let name = stem.strip_prefix("operator-").unwrap_or(&stem).parse();
        let name = name.or_else(|_| "operator".parse()).map_err(Failure::usage)?;
        Ok(Self { program, name, is_nameless: true, key })
    }

    /// The file that [`load`](Self::load) reads, to be written at `path`.
    pub fn to_file(&self, path: PathBuf) -> NewFile {
        let secret = BASE64_STANDARD.encode(self.key.as_bytes());
        NewFile::secret(path, format!("{} {} {secret}\n", tag(self.program), self.name))
    }

    /// The name and the public half, as members list them.
    pub fn operator(&self) -> Operator {
        Operator::new(self.name.as_str(), self.secret_key().public_key())
    }

    /// The same key, for signing plans.
    pub fn secret_key(&self) -> SecretKey {
        SecretKey::from_bytes(self.key.to_bytes())
    }

    /// The credential that lets `body` through, once, on the member that gave `challenge`.
    pub fn sign(
        &self,
        cluster: ClusterId,
        member: MemberId,
        challenge: &str,
        body: &[u8],
    ) -> String {
        let to = Recipient { program: self.program, cluster, member };
        to.sign(&self.name, &self.key, challenge, body)
    }

    pub(crate) fn name(&self) -> &str {
        self.name.as_str()
    }
}
