//! Checks for a store of your own, to call from a test.
//!
//! [`check_storage`] makes every kind of write that a member does. After each one it compares all
//! that can be read with what should be there, before and after reopening.
//!
//! [`check_embedder`] runs a whole cluster on your storage, `Ready` loop and state machine, through
//! crashes, disk errors, a bad network, emergencies and changes of version.
//!
//! Each has an `async` form. Neither can cut the power to a real disk. That a write is atomic there, and durable once synced,
//! is yours to show.

mod cluster;
mod expected;
mod memory;
mod polling;
mod storage;
#[doc(hidden)]
pub mod support;
mod violation;
mod writable;

#[doc(hidden)]
pub use cluster::check_embedder_on;
pub use cluster::{
    AsyncEmbedder, Contents, Coverage, DiskError, DiskFaults, Embedder, Failure, MachineFiles,
    Outside, PowerCut, check_embedder, check_embedder_async,
};
#[doc(hidden)]
pub use memory::MemoryStorage;
pub use storage::{check_storage, check_storage_async};
pub use violation::Violation;
pub use writable::{AsyncWritable, Writable};
