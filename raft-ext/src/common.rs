//! What the store, the transport and the driver all use.

use raft::eraftpb::Entry;

/// A seed for [`Config::new`](crate::Config::new) that differs on every call.
///
/// # Panics
///
/// If the operating system has no random bytes to give, as `HashMap::new` does.
pub fn random_seed() -> u64 {
    getrandom::u64().expect("the operating system gives random bytes")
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
