//! What the store, the transport and the driver all use.

use std::sync::{Mutex, MutexGuard, PoisonError};

use bytes::Bytes;
use raft::eraftpb::Entry;

use crate::Config;

/// A seed for [`Config::new`] that differs on every call.
///
/// # Panics
///
/// If the operating system has no random bytes to give, as `HashMap::new` does.
pub fn random_seed() -> u64 {
    getrandom::u64().expect("the operating system gives random bytes")
}

/// With a seed that repeats, a wiped disk would get its old identity back and pass for whole.
pub fn reseeded(config: &Config) -> Config {
    let mut config = config.clone();
    config.seed ^= random_seed();
    config
}

/// For a lock that is never held across a change that could panic half done.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// An entry's data, under either of raft-rs's codecs.
pub fn into_bytes(data: impl Into<Bytes>) -> Bytes {
    data.into()
}

/// The size by which [`Store::entries`](crate::store::Store::entries) limits its answer.
pub fn payload(entry: &Entry) -> u64 {
    (entry.data.len() + entry.context.len()) as u64
}

/// At least as many bytes as an entry takes when it is encoded.
pub fn entry_size(entry: &Entry) -> u64 {
    /// An upper bound on what its other fields add.
    const OVERHEAD: u64 = 40;
    payload(entry) + OVERHEAD
}
