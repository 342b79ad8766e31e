//! The driver beside openraft: three members in one process, with store and network in memory.
//!
//! Both apply 64-byte commands to a counter, snapshot every 100,000 entries and keep 10,000.
//! Clients are tokio tasks, each waiting for one proposal before it makes the next.

mod entries;
mod openraft_010;
mod openraft_09;
mod ours;

use std::fmt;
use std::time::{Duration, Instant};

use anyhow::Result;
use raft_ext::Bytes;
use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinSet;

use self::openraft_010::Appends;
use self::ours::Machine;
use crate::samples::{Samples, Unit, turns};
use crate::table::{Row, clients_label};

const ROUNDS: usize = 9;
const TURN: Duration = Duration::from_millis(250);
const HEATS: usize = 3;
const HEAT: Duration = Duration::from_millis(80);
const FINALISTS: usize = 2;
const SNAPSHOT_ENTRIES: u64 = 100_000;
const RETAINED_ENTRIES: u64 = 10_000;
/// Lets one of openraft's appends carry a write of every client.
const MAX_PAYLOAD_ENTRIES: u64 = 4096;
/// With no workers, every task runs on the calling thread.
const WORKER_COUNTS: [usize; 4] = [0, 1, 2, 4];

/// A handle on a cluster's leader.
trait Leader: Clone + Send + 'static {
    /// Resolves once the command is applied.
    fn write(&self, command: Bytes) -> impl Future<Output = Result<()>> + Send;
}

pub fn throughput() -> Result<()> {
    [1, 64, 256, 4096].into_iter().try_for_each(compare)
}

/// openraft's fastest set-ups run in every round, and it is judged by the best.
fn compare(clients: usize) -> Result<()> {
    let (peers, pace) = (finalists(clients)?, Pace { clients, turn: TURN });
    let mut rates: [Samples; FINALISTS + 2] = Default::default();
    for turn in (0..ROUNDS).flat_map(turns::<{ FINALISTS + 2 }>) {
        rates[turn].push(match peers.get(turn) {
            Some(peer) => peer.rate(pace)?,
            None if turn == FINALISTS => our_rate(Machine::NeverBlocks, pace)?,
            None => our_rate(Machine::MayBlock, pace)?,
        });
    }
    let [peer_rates @ .., ours, blocking] = rates;
    let (peer, best) = &fastest_first(peers.into_iter().zip(peer_rates).collect())[0];
    for (rates, machine) in [(ours, ""), (blocking, ", a machine that may block")] {
        let work = format!("Driver in memory, {}{machine}", clients_label(clients));
        let row = Row::compare(&work, Unit::PerSecond, &rates, (&peer.to_string(), best));
        row.at_least(1.25).print();
    }
    Ok(())
}

/// The set-ups that do best in short heats.
fn finalists(clients: usize) -> Result<Vec<Peer>> {
    let mut field: Vec<_> = Peer::all().map(|peer| (peer, Samples::default())).collect();
    for _ in 0..HEATS {
        for (peer, rates) in &mut field {
            rates.push(peer.rate(Pace { clients, turn: HEAT })?);
        }
    }
    Ok(fastest_first(field).into_iter().take(FINALISTS).map(|(peer, _)| peer).collect())
}

fn fastest_first(mut field: Vec<(Peer, Samples)>) -> Vec<(Peer, Samples)> {
    field.sort_by(|a, b| b.1.median().total_cmp(&a.1.median()));
    field
}

/// One way to run openraft.
#[derive(Clone, Copy)]
struct Peer {
    version: Version,
    workers: usize,
}

#[derive(Clone, Copy)]
enum Version {
    V09,
    V010(Appends),
}

impl Peer {
    fn all() -> impl Iterator<Item = Self> {
        [Version::V09, Version::V010(Appends::OneAtATime), Version::V010(Appends::Pipelined)]
            .into_iter()
            .flat_map(|version| WORKER_COUNTS.map(|workers| Self { version, workers }))
    }

    fn rate(self, pace: Pace) -> Result<f64> {
        let runtime = runtime(self.workers)?;
        match self.version {
            Version::V09 => runtime.block_on(openraft_09::rate(pace)),
            Version::V010(appends) => runtime.block_on(openraft_010::rate(appends, pace)),
        }
    }
}

impl fmt::Display for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (version, appends) = match self.version {
            Version::V09 => ("0.9", ""),
            Version::V010(Appends::OneAtATime) => (openraft_010::VERSION, ""),
            Version::V010(Appends::Pipelined) => (openraft_010::VERSION, ", pipelined"),
        };
        write!(f, "openraft {version} (workers: {}{appends})", self.workers)
    }
}

fn our_rate(machine: Machine, pace: Pace) -> Result<f64> {
    let members = ours::start(machine)?;
    runtime(1)?.block_on(pace.rate(&members[0]))
}

fn runtime(workers: usize) -> Result<Runtime> {
    if workers == 0 {
        return Ok(Builder::new_current_thread().enable_time().build()?);
    }
    let mut builder = Builder::new_multi_thread();
    Ok(builder.worker_threads(workers).enable_time().build()?)
}

/// How many clients write, and for how long.
#[derive(Clone, Copy)]
struct Pace {
    clients: usize,
    turn: Duration,
}

impl Pace {
    /// Writes a second over one turn, after a quarter of a turn to warm up.
    async fn rate(self, leader: &impl Leader) -> Result<f64> {
        write_for(leader, self.clients, self.turn / 4).await?;
        write_for(leader, self.clients, self.turn).await
    }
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
