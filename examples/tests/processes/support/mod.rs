//! Clusters to test, and ways to load and disturb them.
//!
//! A busy machine can cost a cluster its leader at any moment, so whatever expects success tries
//! again while the refusal is one that passes by itself.

mod cluster;
mod commands;
mod disks;
mod http;
mod load;
mod network;

use std::time::{Duration, Instant};

pub use cluster::Cluster;
pub use http::{Answer, Http};
pub use load::{Acknowledged, Load};

/// Members 1 and 2 in zone a, and member 3 in zone b.
pub const TWO_PLUS_ONE: &str = "--member 1:a --member 2:a --member 3:b";
/// Members 1 to 3 in zone a, and members 4 and 5 in zone b.
pub const THREE_PLUS_TWO: &str = "--member 1:a --member 2:a --member 3:a --member 4:b --member 5:b";
pub const MAJORITY: &str = "--enable-emergency --commit-rule majority";
pub const CROSS_ZONE: &str = "--enable-emergency --commit-rule cross-zone";

const PATIENCE: Duration = Duration::from_secs(60);

/// Repeats `attempt` until it succeeds. Its error says what is still wrong.
#[track_caller]
pub fn eventually<T>(mut attempt: impl FnMut() -> Result<T, String>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        match attempt() {
            Ok(value) => return value,
            Err(problem) if Instant::now() > deadline => panic!("gave up waiting: {problem}"),
            Err(_) => std::thread::sleep(Duration::from_millis(20)),
        }
    }
}

/// Waits until `holds`.
#[track_caller]
pub fn until(what: &str, mut holds: impl FnMut() -> bool) {
    eventually(|| holds().then_some(()).ok_or_else(|| what.to_owned()));
}

#[track_caller]
pub fn assert_mentions(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is missing from:\n{text}");
    }
}

/// Member `id`'s entry in a status, or null.
pub fn member(status: &serde_json::Value, id: u64) -> &serde_json::Value {
    let mut members = status["members"].as_array().into_iter().flatten();
    members.find(|member| member["id"] == id).unwrap_or(&serde_json::Value::Null)
}
