//! Checks for storage of your own, to call from a test.
//!
//! [`check_storage`] is for the [`Storage`](crate::Storage) under a hand-written `Ready` loop, and
//! `check_store` for a `Store` under the driver. Each makes every kind of write that a member does,
//! and after each one compares all that can be read with what should be there, before and after
//! reopening.
//!
//! Neither can cut the power. That a write is atomic, and durable once synced, is yours to show.

#[cfg(feature = "driver")]
mod store;

#[doc(inline)]
pub use raft_ext_core::conformance::{Violation, Writable, check_storage};
#[cfg(feature = "driver")]
pub use store::check_store;
