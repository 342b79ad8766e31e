//! `zonekv`: a replicated key-value store that survives the loss of a zone, built only on
//! `raft-ext`'s public API.
//!
//! To see how the library is embedded, read [`kv`] (the state machine) and then `server`, which
//! starts the driver and puts HTTP and etcd's API in front of it. The operator's routes and commands
//! come from `raft_ext::admin`; `cli` and `commands` add those for keys, values and a cluster's
//! files.
//!
//! The product is the command and its HTTP interface. This library target exists so that tests and
//! fuzzers can reach the decoders and start clusters; it makes no promise of stability.

mod cli;
mod commands;
pub mod config;
mod demo;
pub mod etcd;
pub mod kv;
pub mod limits;
mod lost_write;
mod pki;
pub mod sandbox;
mod server;

pub use cli::main;
pub use raft_ext::admin::Failure;
use raft_ext::admin::Program;

/// The name on zonekv's metrics, key files and credentials.
pub const PROGRAM: Program =
    Program::new("zonekv").with_emergency_switch("enable_emergency = true");

type Result<T, E = Failure> = std::result::Result<T, E>;
