//! The text of a credential, and the bytes that its signature covers.
//!
//! The text is `SCHEME OPERATOR CHALLENGE SIGNATURE`. The scheme names the program and the format.

use base64::prelude::*;
use ed25519_dalek::{Signature, Signer, SigningKey, VerifyingKey};
use raft_ext_core::{ClusterId, MemberId, PublicKey};

use super::OperatorName;
use crate::program::Program;

/// The one member that a credential is good for.
#[derive(Clone, Copy, Debug)]
pub(super) struct Recipient {
    pub program: Program,
    pub cluster: ClusterId,
    pub member: MemberId,
}

impl Recipient {
    /// The first line keeps these signatures apart from those on plans, which use the same key.
    /// The challenge is the one field that the signer does not choose, so its length is stated.
    fn message(self, operator: &OperatorName, challenge: &str, body: &[u8]) -> Vec<u8> {
        let Self { program, cluster, member } = self;
        let head = format!(
            "{program} admin request v1\n{cluster}\n{member}\n{operator}\n{}\n{challenge}",
            challenge.len()
        );
        [head.as_bytes(), body].concat()
    }

    pub fn sign(
        self,
        name: &OperatorName,
        key: &SigningKey,
        challenge: &str,
        body: &[u8],
    ) -> String {
        let signature = key.sign(&self.message(name, challenge, body)).to_bytes();
        format!(
            "{} {name} {challenge} {}",
            self.program.scheme(),
            BASE64_STANDARD.encode(signature)
        )
    }
}

pub(super) struct Credential<'a> {
    pub operator: OperatorName,
    pub challenge: &'a str,
    signature: Signature,
}

impl<'a> Credential<'a> {
    pub fn covers(&self, to: Recipient, body: &[u8], key: &PublicKey) -> bool {
        let message = to.message(&self.operator, self.challenge, body);
        VerifyingKey::from_bytes(&key.to_bytes())
            .and_then(|key| key.verify_strict(&message, &self.signature))
            .is_ok()
    }

    pub fn from_text(program: Program, text: &'a str) -> Option<Self> {
        let words: Vec<&str> = text.splitn(5, ' ').collect();
        let [scheme, operator, challenge, signature] = words[..] else { return None };
        let signature = Signature::from_slice(&BASE64_STANDARD.decode(signature).ok()?).ok()?;
        let operator = operator.parse().ok()?;
        (scheme == program.scheme()).then_some(Self { operator, challenge, signature })
    }
}
