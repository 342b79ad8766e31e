//! Today's `zonekv` beside the releases', on real processes.
//!
//! The tests that are marked as ignored need the last release's binary. `.ci/release` builds it and
//! runs them.

mod builds;
mod claim;
#[allow(dead_code, reason = "the process tests use the rest")]
#[path = "../processes/etcd/client.rs"]
mod etcd;
mod planned_work;
mod revisions;
mod stored;
#[allow(dead_code, unused_imports, reason = "the process tests use the rest")]
#[path = "../processes/support/mod.rs"]
mod support;
mod upgrade;
