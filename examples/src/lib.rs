//! `zonekv`: a replicated key-value store that survives the loss of a zone, built only on
//! `raft-ext`'s public API.
//!
//! To see how the library is embedded, read [`kv`] (the state machine) and then `server`, which
//! starts the driver and puts HTTP in front of it. `commands` and `client` are the operator's
//! side, and `api` is what the two sides exchange.
//!
//! The product is the command and its HTTP interface. This library target exists so that tests and
//! fuzzers can reach the decoders and start clusters; it makes no promise of stability.

mod api;
mod cli;
mod client;
mod commands;
pub mod config;
pub mod credential;
mod demo;
mod failure;
mod files;
pub mod kv;
pub mod limits;
mod pki;
pub mod plan_file;
pub mod sandbox;
mod server;
mod text;

pub use cli::main;
pub use failure::Failure;
