//! zonekv beside etcd: real processes on loopback, syncing to the disk that holds `target/`.

mod autopilot;
mod catch_up;
mod client;
#[path = "../../../examples/tests/processes/support/disks.rs"]
mod disks;
mod distance;
mod etcd;
mod etcd_api;
mod failover;
mod load;
#[allow(dead_code, reason = "the process tests use the rest")]
#[path = "../../../examples/tests/processes/support/network.rs"]
mod network;
mod pulse;
mod rates;
mod recovery;
mod server;
mod zonekv;

use std::time::{Duration, Instant};

use anyhow::{Context, Result};

pub use autopilot::autopilot;
pub use catch_up::catch_up;
pub use etcd::version as etcd_version;
pub use etcd_api::{Rows, etcd_api};
pub use failover::failover;
pub use rates::{cross_zone, puts, reads};
pub use recovery::recovery;
pub use zonekv::choose as choose_zonekv;

const PATIENCE: Duration = Duration::from_secs(120);

/// One thread makes all the load, which leaves the servers as much of the machine as it can.
fn run(benchmark: impl Future<Output = Result<()>>) -> Result<()> {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    builder.enable_all().build()?.block_on(benchmark)
}

/// Tries every millisecond until `attempt` succeeds.
async fn until<T>(what: &str, mut attempt: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    let start = Instant::now();
    loop {
        let outcome = tokio::time::timeout(PATIENCE, attempt()).await;
        let outcome = outcome.unwrap_or_else(|elapsed| Err(elapsed.into()));
        if outcome.is_ok() || start.elapsed() > PATIENCE {
            return outcome.with_context(|| format!("gave up waiting for {what}"));
        }
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
}
