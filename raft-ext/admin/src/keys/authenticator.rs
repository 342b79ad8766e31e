//! Checks the credential on a request.
//!
//! A challenge names this run of this member, the moment it was given out, and a serial number.
//! Handing one out stores nothing, so only operators can make the member remember anything, and it
//! needs no agreement between clocks.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError, RwLock};
use std::time::Instant;

use raft_ext_core::{ClusterId, MemberId, Operator};

use super::credential::{Credential, Recipient};
use super::random_bytes;
use crate::failure::{Failure, Result};
use crate::program::Program;

const CHALLENGE_SECONDS: u64 = 60;

/// Gives out one member's challenges, and checks the credentials that answer them.
#[derive(Debug)]
pub struct Authenticator {
    recipient: Recipient,
    operators: RwLock<Arc<[Operator]>>,
    /// Random, so that no challenge outlives the record of those that were spent.
    run: String,
    started: Instant,
    serial: AtomicU64,
    /// The second and the serial number of each spent challenge that has not yet expired.
    spent: Mutex<BTreeSet<(u64, u64)>>,
}

impl Authenticator {
    /// Admits the requests that `operators` sign for `member` of `cluster`.
    ///
    /// Each must be named as in its [`OperatorKey`](super::OperatorKey).
    pub fn new(
        program: Program,
        cluster: ClusterId,
        member: MemberId,
        operators: Vec<Operator>,
    ) -> Result<Self> {
        Ok(Self {
            recipient: Recipient { program, cluster, member },
            operators: RwLock::new(operators.into()),
            run: hex::encode(random_bytes::<16>()?),
            started: Instant::now(),
            serial: AtomicU64::new(0),
            spent: Mutex::default(),
        })
    }

    /// Those whose keys it knows, retired ones included.
    pub fn operators(&self) -> Arc<[Operator]> {
        self.operators.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Admits the requests of `operators` from now on, and no others. Spent challenges stay spent.
    ///
    /// Plans are still checked by the node, against [`Config::operators`](raft_ext_core::Config::operators).
    pub fn set_operators(&self, operators: Vec<Operator>) {
        *self.operators.write().unwrap_or_else(PoisonError::into_inner) = operators.into();
    }

    /// A challenge, which anyone may be given. It is good for one request within a minute.
    pub fn challenge(&self) -> String {
        let serial = self.serial.fetch_add(1, Ordering::Relaxed);
        format!("{}.{}.{serial}", self.run, self.started.elapsed().as_secs())
    }

    /// Spends `credential`, and gives the operator who signed `body` with it.
    ///
    /// Every failure has the code `unauthorized`.
    pub fn admit(&self, credential: &str, body: &[u8]) -> Result<Operator> {
        let program = self.recipient.program;
        let credential = Credential::from_text(program, credential).ok_or_else(|| {
            unauthorized(format!(
                "the credential is not in a form that this member knows; use a {program} command of the same release"
            ))
        })?;
        let operator = self.signer(&credential, body)?;
        // Only a request that would be admitted spends its challenge, or anyone could use them up.
        if !self.spend(credential.challenge) {
            return Err(unauthorized(
                "the credential was used before or has expired; run the command again",
            ));
        }
        Ok(operator)
    }

    /// Several keys can share a name, so each of that name is tried.
    fn signer(&self, credential: &Credential<'_>, body: &[u8]) -> Result<Operator> {
        let (name, operators) = (credential.operator.as_str(), self.operators());
        let has_signed = |operator: &&Operator| {
            operator.name == name && credential.covers(self.recipient, body, &operator.key)
        };
        match operators.iter().find(has_signed) {
            None => Err(unauthorized(format!(
                "member {} does not accept this signature from operator {name}; use a key that its operators file lists under that name, and have it reload the file",
                self.recipient.member
            ))),
            Some(operator) if operator.retired => Err(unauthorized(format!(
                "the key of operator {name} is retired; pass an active one with --key"
            ))),
            Some(operator) => Ok(operator.clone()),
        }
    }

    /// A spent challenge is forgotten only once its age refuses it. The clock is read under the
    /// lock, so no other request can have forgotten one that this request takes for fresh.
    fn spend(&self, challenge: &str) -> bool {
        let Some((second, serial)) = self.parse(challenge) else { return false };
        let mut spent = self.spent.lock().unwrap_or_else(PoisonError::into_inner);
        let now = self.started.elapsed().as_secs();
        let fresh = now.saturating_sub(CHALLENGE_SECONDS)..=now;
        spent.retain(|(second, _)| fresh.contains(second));
        fresh.contains(&second) && spent.insert((second, serial))
    }

    fn parse(&self, challenge: &str) -> Option<(u64, u64)> {
        let (second, serial) =
            challenge.strip_prefix(&self.run)?.strip_prefix('.')?.split_once('.')?;
        Some((second.parse().ok()?, serial.parse().ok()?))
    }
}

fn unauthorized(message: impl Display) -> Failure {
    Failure::refused("unauthorized", message)
}
