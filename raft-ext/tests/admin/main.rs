//! The operator's tools, through the library's API. `runbook.rs` types the commands.

mod client;
mod credentials;
mod exports;
mod liveness;
mod requests;
mod support;
