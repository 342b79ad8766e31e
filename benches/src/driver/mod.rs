//! The driver beside openraft: three members in one process, with store and network in memory.
//!
//! Both apply 64-byte commands to a counter, snapshot every 100,000 entries and keep 10,000.
//! Clients are tokio tasks, each waiting for one proposal before it makes the next.

mod openraft_cluster;
mod openraft_store;
mod ours;

use std::time::{Duration, Instant};

use anyhow::Result;
use raft_ext::Bytes;
use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinSet;

use crate::samples::{Samples, Unit, turns};
use crate::table::{Row, clients_label};

const ROUNDS: usize = 9;
const TURN: Duration = Duration::from_millis(400);
const SNAPSHOT_ENTRIES: u64 = 100_000;
const RETAINED_ENTRIES: u64 = 10_000;
const WORKER_COUNTS: [usize; 3] = [1, 2, 4];

/// A handle on a cluster's leader.
trait Leader: Clone + Send + 'static {
    /// Resolves once the command is applied.
    fn write(&self, command: Bytes) -> impl Future<Output = Result<()>> + Send;
}

pub fn throughput() -> Result<()> {
    [1, 256].into_iter().try_for_each(compare)
}

/// openraft runs at each worker count in every round, and is judged by its best.
fn compare(clients: usize) -> Result<()> {
    let mut rates: [Samples; 1 + WORKER_COUNTS.len()] = Default::default();
    for turn in (0..ROUNDS).flat_map(turns::<{ 1 + WORKER_COUNTS.len() }>) {
        rates[turn].push(match WORKER_COUNTS.get(turn) {
            Some(&workers) => openraft_rate(workers, clients)?,
            None => our_rate(clients)?,
        });
    }
    let [peers @ .., ours] = &rates;
    let mut peers: Vec<_> = peers.iter().zip(WORKER_COUNTS).collect();
    peers.sort_by(|a, b| b.0.median().total_cmp(&a.0.median()));
    let (best, workers) = peers[0];
    let peer = format!("openraft (workers: {workers})");
    let work = format!("Driver in memory, {}", clients_label(clients));
    let row = Row::compare(&work, Unit::PerSecond, ours, (&peer, best));
    row.at_least(1.25).print();
    Ok(())
}

fn our_rate(clients: usize) -> Result<f64> {
    let members = ours::start()?;
    runtime(1)?.block_on(rate(&members[0], clients))
}

fn openraft_rate(workers: usize, clients: usize) -> Result<f64> {
    runtime(workers)?.block_on(async {
        let members = openraft_cluster::start().await?;
        let rate = rate(&members[0], clients).await;
        for member in members {
            member.shutdown().await?;
        }
        rate
    })
}

fn runtime(workers: usize) -> Result<Runtime> {
    let mut builder = Builder::new_multi_thread();
    Ok(builder.worker_threads(workers).enable_time().build()?)
}

/// Writes a second over one turn, after a quarter of a turn to warm up.
async fn rate(leader: &impl Leader, clients: usize) -> Result<f64> {
    write_for(leader, clients, TURN / 4).await?;
    write_for(leader, clients, TURN).await
}

async fn write_for(leader: &impl Leader, clients: usize, duration: Duration) -> Result<f64> {
    let start = Instant::now();
    let mut tasks = JoinSet::new();
    for leader in vec![leader.clone(); clients] {
        tasks.spawn(async move {
            let mut writes = 0;
            while start.elapsed() < duration {
                leader.write(Bytes::from_static(&[7; 64])).await?;
                writes += 1;
            }
            Ok(writes)
        });
    }
    let writes = tasks.join_all().await.into_iter().sum::<Result<u64>>()?;
    Ok(writes as f64 / start.elapsed().as_secs_f64())
}
