//! Operators' keys, and their signatures on plans.

use std::fmt;
use std::str::FromStr;

use bytes::Bytes;
use ed25519_dalek::{Signature, Signer, SigningKey, VerifyingKey};

use super::merkle::{self, Hash};
use crate::emergency::{Plan, Verdict};
use crate::types::{DecodeError, ParseError, Refusal};
use crate::wire;

/// Keeps a signature made for another purpose from passing as one on a plan.
const PURPOSE: &[u8] = b"raft-ext emergency plan\0";

const BATCH_PURPOSE: &[u8] = b"raft-ext batch of emergency plans\0";

fn signed_bytes(plan: &Plan) -> Vec<u8> {
    [PURPOSE, &plan.encode()].concat()
}

fn signed_root(root: &Hash) -> Vec<u8> {
    [BATCH_PURPOSE, root].concat()
}

/// An operator's Ed25519 signing key. Members never need it.
#[derive(Clone)]
pub struct SecretKey(SigningKey);

impl SecretKey {
    /// The key for 32 secret, random bytes.
    pub fn from_bytes(bytes: [u8; 32]) -> Self {
        Self(SigningKey::from_bytes(&bytes))
    }

    /// The half that members are configured with.
    pub fn public_key(&self) -> PublicKey {
        PublicKey(self.0.verifying_key().to_bytes())
    }

    /// Signs a plan. One that may lose writes is signed only with `accept_data_loss`.
    pub fn sign_plan(&self, plan: &Plan, accept_data_loss: bool) -> Result<SignedPlan, Refusal> {
        if plan.verdict() == Verdict::MayLose && !accept_data_loss {
            return Err(Refusal::DataLossNotAccepted);
        }
        Ok(SignedPlan { plan: plan.clone(), signature: self.sign(&signed_bytes(plan)) })
    }

    pub(super) fn sign_root(&self, root: &Hash) -> Bytes {
        self.sign(&signed_root(root))
    }

    fn sign(&self, message: &[u8]) -> Bytes {
        Bytes::copy_from_slice(&self.0.sign(message).to_bytes())
    }
}

impl fmt::Debug for SecretKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "SecretKey(for {})", self.public_key())
    }
}

/// An operator's Ed25519 public key, written as 64 hexadecimal digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PublicKey([u8; 32]);

impl PublicKey {
    /// Checks that `bytes` are a usable key.
    pub fn from_bytes(bytes: [u8; 32]) -> Result<Self, ParseError> {
        match VerifyingKey::from_bytes(&bytes) {
            Ok(key) if !key.is_weak() => Ok(Self(bytes)),
            _ => Err(ParseError::new(
                "public key",
                &Self(bytes).to_string(),
                "an Ed25519 public key",
            )),
        }
    }

    /// The key's bytes.
    pub fn to_bytes(&self) -> [u8; 32] {
        self.0
    }

    fn has_signed(&self, message: &[u8], signature: &[u8]) -> bool {
        let verify = || {
            VerifyingKey::from_bytes(&self.0)?
                .verify_strict(message, &Signature::from_slice(signature)?)
        };
        verify().is_ok()
    }
}

impl fmt::Display for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

impl FromStr for PublicKey {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let mut bytes = [0; 32];
        hex::decode_to_slice(text.trim(), &mut bytes)
            .map_err(|_| ParseError::new("public key", text, "64 hexadecimal digits"))?;
        Self::from_bytes(bytes)
    }
}

/// Someone who may sign an emergency.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Operator {
    /// The name that plans and the audit history carry. Several keys can share one.
    pub name: String,
    /// The key.
    pub key: PublicKey,
    /// A retired key starts no emergency, but still proves those it signed. Keep a rotated key
    /// so: new and returning members verify the record of the current epoch.
    pub retired: bool,
    /// An [autopilot](crate::autopilot)'s key. It signs only lossless plans that take the
    /// [`Claim`](crate::Claim), and while it is in use a plan without the claim may lose writes.
    pub automatic: bool,
}

impl Operator {
    /// An operator whose key is in use.
    pub fn new(name: impl Into<String>, key: PublicKey) -> Self {
        Self { name: name.into(), key, retired: false, automatic: false }
    }

    pub(crate) fn signs_automatically(&self) -> bool {
        self.automatic && !self.retired
    }
}

/// A [`Plan`] with a signature, which is checked by each member that acts on it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SignedPlan {
    pub(crate) plan: Plan,
    pub(crate) signature: Bytes,
}

impl SignedPlan {
    /// The plan.
    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    /// Encodes it, with a format version.
    pub fn encode(&self) -> Bytes {
        wire::encode(self)
    }

    /// Reads what [`encode`](Self::encode) wrote, without checking the signature.
    pub fn decode(bytes: Bytes) -> Result<Self, DecodeError> {
        wire::decode_small(bytes)
    }

    /// Checks that the operator whom the plan names has signed it, with a key in use or retired.
    pub fn verify(&self, operators: &[Operator]) -> Result<(), Refusal> {
        self.verify_among(operators, |_| true)
    }

    /// The stricter check for a plan that has yet to be decided.
    pub(crate) fn authorize(&self, operators: &[Operator]) -> Result<(), Refusal> {
        self.verify_among(operators, |operator| !operator.retired)
    }

    /// What was signed, and the signature on it. For a plan of a batch, that is the batch's root.
    fn statement(&self) -> Option<(Vec<u8>, &[u8])> {
        let (signature, proof) = self.signature.split_at_checked(Signature::BYTE_SIZE)?;
        if proof.is_empty() {
            return Some((signed_bytes(&self.plan), signature));
        }
        let root = merkle::root_of(merkle::leaf(&self.plan.encode()), proof)?;
        Some((signed_root(&root), signature))
    }

    fn verify_among(
        &self,
        operators: &[Operator],
        counts: fn(&Operator) -> bool,
    ) -> Result<(), Refusal> {
        let named = || {
            operators
                .iter()
                .filter(|operator| counts(operator) && operator.name == self.plan.operator())
        };
        let has_signed = |operator: &&Operator| {
            self.statement()
                .is_some_and(|(message, signature)| operator.key.has_signed(&message, signature))
        };
        if operators.is_empty() {
            Err(Refusal::EmergenciesOff)
        } else if named().next().is_none() {
            Err(Refusal::UnknownOperator)
        } else {
            let signer = named().find(has_signed).ok_or(Refusal::BadSignature)?;
            let is_harmless = self.plan.is_automatic() && self.plan.verdict() == Verdict::Lossless;
            if signer.automatic && !is_harmless { Err(Refusal::NeedsPerson) } else { Ok(()) }
        }
    }
}
