//! Checks the credential on an admin request.
//!
//! A challenge names this run of this member, the moment it was given out, and a serial number.
//! Handing one out stores nothing, so only operators can make the member remember anything, and it
//! needs no agreement between clocks.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, PoisonError};
use std::time::Instant;

use axum::http::{HeaderMap, StatusCode, header};
use raft_ext::{ClusterId, Config, Operator};

use super::reject::{Answer, Rejection};
use crate::config::OperatorName;
use crate::credential::{Credential, Signed, random_bytes};

const CHALLENGE_SECONDS: u64 = 60;

/// Issues challenges, and checks the credentials that answer them.
pub(super) struct Authenticator {
    cluster: ClusterId,
    member: u64,
    pub operators: Vec<Operator>,
    run: String,
    started: Instant,
    serial: AtomicU64,
    /// The second and the serial number of each spent challenge that has not yet expired.
    spent: Mutex<BTreeSet<(u64, u64)>>,
}

impl Authenticator {
    pub fn new(config: &Config, operators: Vec<Operator>) -> Result<Self, crate::Failure> {
        Ok(Self {
            cluster: config.cluster,
            member: config.member.id.0,
            operators,
            run: hex::encode(random_bytes::<16>()?),
            started: Instant::now(),
            serial: AtomicU64::new(0),
            spent: Mutex::default(),
        })
    }

    pub fn challenge(&self) -> String {
        format!(
            "{}.{}.{}",
            self.run,
            self.started.elapsed().as_secs(),
            self.serial.fetch_add(1, Ordering::Relaxed)
        )
    }

    /// The operator who signed `body`.
    pub fn admit(&self, credential: Credential, body: &[u8]) -> Answer<OperatorName> {
        let name = &credential.operator;
        let request = Signed {
            cluster: self.cluster,
            member: self.member,
            challenge: &credential.challenge,
            body,
        };
        let named = self.operators.iter().find(|operator| operator.name == name.as_str());
        match named.filter(|operator| credential.covers(&request, &operator.key)) {
            None => Err(unauthorized(format!(
                "member {} does not accept this signature from operator {name}; use a key that its operators file listed when it started",
                self.member
            ))),
            Some(operator) if operator.retired => Err(unauthorized(format!(
                "the key of operator {name} is retired; pass an active one with --key"
            ))),
            Some(_) if !self.spend(&credential.challenge) => Err(unauthorized(
                "the credential was used before or has expired; run the command again",
            )),
            Some(_) => Ok(credential.operator),
        }
    }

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

pub(super) fn credential_of(headers: &HeaderMap) -> Answer<Credential> {
    let header = headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok());
    let header = header.ok_or_else(|| {
        unauthorized("this request needs an operator's credential; send it with the zonekv command")
    })?;
    header.parse().map_err(unauthorized)
}

fn unauthorized(message: impl std::fmt::Display) -> Rejection {
    Rejection::new(StatusCode::UNAUTHORIZED, "unauthorized", message)
}
