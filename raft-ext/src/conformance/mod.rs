//! Checks for a store of your own, to call from a test.
//!
//! | You wrote | Call |
//! |---|---|
//! | a `StateMachine` for the driver | `check_machine`, `check_machine_on_disk` or `check_machine_in_full` |
//! | a `Store` for the driver | `check_store` |
//! | a `Ready` loop | [`check_embedder`], or [`check_embedder_async`] |
//! | the [`Storage`](crate::Storage) under it | [`check_storage`], or [`check_storage_async`] |
//!
//! A machine or a loop is run in a seeded cluster, through crashes, disk errors, a bad network,
//! emergencies and changes of version.
//!
//! A store or a storage is given every kind of write that a member makes. After each one, all that
//! can be read is compared with what should be there, before and after reopening.
//!
//! None can cut the power to a real disk. That a write is atomic there, and durable once synced, is
//! yours to show.

#[cfg(feature = "driver")]
mod machine;
#[cfg(feature = "driver")]
mod store;

#[cfg(feature = "driver")]
pub use machine::{check_machine, check_machine_in_full, check_machine_on_disk};
#[doc(hidden)]
pub use raft_ext_core::conformance::MemoryStorage;
#[doc(inline)]
pub use raft_ext_core::conformance::{
    AsyncEmbedder, AsyncWritable, Contents, Coverage, DiskError, DiskFaults, Embedder, Failure,
    MachineFiles, Outside, PowerCut, Violation, Writable, check_embedder, check_embedder_async,
    check_storage, check_storage_async,
};
#[cfg(feature = "driver")]
pub use store::check_store;
