//! The operator's tools, through the library's API. `runbook.rs` types the commands.

mod client;
mod credentials;
mod exports;
mod founding;
mod liveness;
mod loops;
mod own_loop;
mod requests;
mod support;

#[path = "../../examples/emergency/quarantines.rs"]
mod quarantines;
#[allow(dead_code, reason = "these loops take no snapshot")]
#[path = "../../examples/ready_loop/storage.rs"]
mod storage;
