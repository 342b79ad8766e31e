//! Where a cluster's [`Claim`] is kept, and how it is taken.
//!
//! The claim is one small value outside the cluster. Whoever applies an emergency first adds the
//! plan to it, by one compare-and-set, and is refused if another side may have recovered. So it must
//! be one and the same value for all signers, and must not forget.
//!
//! `client.toml` names a file, an object or a command for it. For anything else, implement [`ClaimStore`].
//!
//! A claim that is missing is never taken for an empty one. It may be on a share that is not
//! mounted, and list the other side's plan. Only an operator creates it.

mod command;
mod file;
mod generations;
mod impatient;
#[cfg(feature = "s3")]
mod object;
mod place;
mod race;

use std::time::Instant;

use base64::prelude::*;
use bytes::Bytes;
use raft_ext_core::{Claim, ClaimRefusal, ClusterId, Plan};

pub(crate) use file::new_file;
pub(crate) use impatient::Impatient;
pub(crate) use place::{Place, PlaceForm};

use crate::failure::{Failure, Result};

/// How often in a row a claim is tried that others are changing too.
const MAX_SWAPS: usize = 8;

/// One value with an atomic compare-and-set, such as an object with conditional writes.
///
/// Its methods may block. They should give up within seconds, and nobody waits for more than 30.
/// `claim check` tries whether it is atomic. A store that can tell where a value was written should
/// pass it through [`Claim::stored_at`] and [`Claim::found_at`].
pub trait ClaimStore: Send + Sync + 'static {
    /// The value, or `None` if there is none.
    fn read(&self) -> Result<Option<Bytes>>;

    /// Replaces the value with `new` if it is `expected`, and says whether it did.
    ///
    /// Of two calls that expect the same value and change it, anywhere, at most one may say `true`,
    /// and only once `new` is durable. After a failure the value may be either. So it may after
    /// `false`, from a store that has repeated a write whose answer was lost.
    fn swap(&self, expected: Option<&[u8]>, new: &[u8]) -> Result<bool>;

    /// Swaps at `start`, which `claim check` gives to several writers. A store that takes long to
    /// get ready should do that first, so that they meet.
    fn swap_at(&self, start: Instant, expected: Option<&[u8]>, new: &[u8]) -> Result<bool> {
        std::thread::sleep(start.saturating_duration_since(Instant::now()));
        self.swap(expected, new)
    }

    /// Shows, as far as can be done with no change, that this process could swap `value`, which it
    /// has just read. By default it asks for a swap that must be refused.
    fn rehearse(&self, value: &[u8]) -> Result<()> {
        let other = Claim::new(ClusterId(u64::MAX)).encode();
        if self.swap(Some(&other), value)? { Err(compares_nothing()) } else { Ok(()) }
    }
}

/// One cluster's claim in a store.
pub(crate) struct StoredClaim<'a> {
    pub cluster: ClusterId,
    pub store: &'a dyn ClaimStore,
}

impl StoredClaim<'_> {
    /// Makes an empty claim that has yet to be adopted, unless there is a claim.
    pub fn create(&self) -> Result<()> {
        let empty = Claim::unadopted(self.cluster).encode();
        let read = || self.store.read().map_err(unreachable);
        // A store may say `false` of a write that it has made.
        let was_missing = read().is_ok_and(|found| found.is_none());
        if self.swap(None, &empty)? || was_missing && read()? == Some(empty) {
            return Ok(());
        }
        Err(Failure::refused("claim_exists", "there is a claim already, and it was left alone"))
    }

    pub fn bytes(&self) -> Result<Bytes> {
        self.store.read().map_err(unreachable)?.ok_or_else(|| {
            let message = "there is no claim where client.toml says. Check that place, and any mount; if this cluster never had a claim, run `claim create`";
            Failure::refused("claim_missing", message)
        })
    }

    pub fn swap(&self, expected: Option<&[u8]>, new: &[u8]) -> Result<bool> {
        self.store.swap(expected, new).map_err(unreachable)
    }

    pub fn read(&self) -> Result<Claim> {
        self.decode(self.bytes()?)
    }

    /// Takes the claim for `plan`.
    pub fn take(&self, plan: &Plan) -> Result<Claim> {
        self.update(|claim| Ok(claim.admit(plan)?))
    }

    /// Reads the claim, and tries whether it could be taken without writing it. A store may make
    /// a file anew for each write, and one that root has made may be closed to the autopilot.
    pub fn inspect(&self) -> Result<Claim> {
        let found = self.bytes()?;
        let claim = self.decode(found.clone())?;
        self.store.rehearse(&found).map(|()| claim).map_err(unreachable)
    }

    /// Writes the claim back as it is, which shows that it could be taken.
    pub fn probe(&self) -> Result<Claim> {
        self.update(|claim| Ok(claim.clone()))
    }

    pub fn update(&self, change: impl Fn(&Claim) -> Result<Claim>) -> Result<Claim> {
        self.update_with(|claim| change(claim).map(|new| (new.clone(), new)))
    }

    /// It swaps even if nothing changes: what it read may come from a writer that has yet to sync.
    pub fn update_with<T>(&self, change: impl Fn(&Claim) -> Result<(Claim, T)>) -> Result<T> {
        for _ in 0..MAX_SWAPS {
            let found = self.bytes()?;
            let (new, result) = change(&self.decode(found.clone())?)?;
            if self.swap(Some(&found), &new.encode())? {
                return Ok(result);
            }
        }
        let message = format!(
            "the claim was not as it had just been read, {MAX_SWAPS} times in a row; try again, and check how its store compares"
        );
        Err(Failure::refused("claim_contended", message))
    }

    fn decode(&self, bytes: Bytes) -> Result<Claim> {
        let claim = Claim::decode(bytes).map_err(|error| {
            Failure::refused("claim_unreadable", format!("the claim cannot be read: {error}"))
        })?;
        if claim.cluster() != self.cluster {
            return Err(ClaimRefusal::WrongCluster(claim.cluster()).into());
        }
        Ok(claim)
    }
}

impl From<ClaimRefusal> for Failure {
    fn from(refusal: ClaimRefusal) -> Self {
        let remedy = match refusal {
            ClaimRefusal::Copy => ", with `claim adopt`",
            _ => "",
        };
        Self::refused(refusal.code(), format!("{refusal}{remedy}"))
    }
}

const NOT_ATOMIC: &str = "claim_not_atomic";

fn not_atomic(sign: &str) -> Failure {
    let message = format!(
        "the claim's store has no atomic compare-and-set, so both zones could recover: {sign}. Keep the claim in a store that has one"
    );
    Failure::refused(NOT_ATOMIC, message)
}

fn compares_nothing() -> Failure {
    not_atomic("it made a write that expected another value")
}

fn unreachable(cause: Failure) -> Failure {
    if cause.code() == NOT_ATOMIC {
        return cause;
    }
    Failure::refused("claim_unreachable", format!("the claim cannot be reached: {cause}"))
}

/// A file and a command both hold the claim as one line of base64.
fn to_line(claim: &[u8]) -> String {
    BASE64_STANDARD.encode(claim) + "\n"
}

fn from_line(line: &[u8]) -> Result<Bytes, String> {
    let decoded = BASE64_STANDARD.decode(line.trim_ascii());
    decoded.map(Bytes::from).map_err(|error| format!("not a claim, which is base64 ({error})"))
}
