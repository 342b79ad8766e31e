//! Today's `zonekv` beside the last release's, on real processes. `.ci/release` builds that
//! release and runs these tests.

mod builds;
mod data;
mod levels;
#[allow(dead_code, unused_imports, reason = "the process tests use the rest")]
#[path = "../processes/support/mod.rs"]
mod support;
mod upgrade;
