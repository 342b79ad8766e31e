//! etcd's API on zonekv and on etcd, through one gRPC client, with every write synced.

mod large;
mod messages;
mod requests;
mod watches;

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use raft_ext::Bytes;

use super::client::Grpc;
use super::etcd::Etcd;
use super::zonekv::Zonekv;
use crate::samples::{Samples, Unit, turns};
use crate::table::{Row, clients_label};
use messages::{Put, Txn};
use requests::Work;

const ROUNDS: usize = 5;
const VALUE_BYTES: usize = 256;
/// Lets work that a store does in the background end before the next store's turn.
const REST: Duration = Duration::from_millis(200);
/// As many as etcd takes in one transaction.
const PUTS_AT_ONCE: u64 = 128;

/// A part of the group that can be run alone.
#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Rows {
    Puts,
    CompareAndPuts,
    Gets,
    Pages,
    Watches,
    /// Memory, and the time to restart, with 1 GiB of state
    Large,
}

/// Measures the `chosen` rows, or all if none is.
pub fn etcd_api(chosen: &[Rows]) -> Result<()> {
    let wants = |rows| chosen.is_empty() || chosen.contains(&rows);
    super::run(async {
        for (rows, work) in [(Rows::Puts, Work::Puts), (Rows::CompareAndPuts, Work::CompareAndPuts)]
        {
            if wants(rows) {
                let stores = Stores::start()?;
                compare(&stores, work, 1).await?;
                compare(&stores, work, 64).await?;
            }
        }
        if wants(Rows::Gets) || wants(Rows::Pages) {
            let stores = Stores::start()?;
            for leader in stores.leaders().await? {
                fill(leader, requests::KEYS, VALUE_BYTES).await?;
            }
            for (rows, work) in [(Rows::Gets, Work::Gets), (Rows::Pages, Work::Pages)] {
                if wants(rows) {
                    compare(&stores, work, 64).await?;
                }
            }
        }
        if wants(Rows::Watches) {
            watches::compare(&Stores::start()?).await?;
        }
        if wants(Rows::Large) { large::compare().await } else { Ok(()) }
    })
}

/// Three members of each, as they come: zonekv waits for both zones, and etcd for any majority.
struct Stores(Zonekv, Etcd);

impl Stores {
    fn start() -> Result<Self> {
        Ok(Self(Zonekv::start("cross-zone")?, Etcd::start()?))
    }

    async fn leaders(&self) -> Result<[SocketAddr; 2]> {
        let ours = self.0.address(self.0.leader().await?);
        // zonekv puts revisions in use at the first call, once it knows every member's build.
        super::until("zonekv to serve etcd's API", async || probe(ours).await).await?;
        Ok([ours, self.1.leader().await?])
    }
}

async fn compare(stores: &Stores, work: Work, clients: usize) -> Result<()> {
    let (mut rates, mut p99s) = <([Samples; 2], [Samples; 2])>::default();
    for round in 0..ROUNDS {
        for turn in turns::<2>(round) {
            let outcome = work.run(stores.leaders().await?[turn], clients, round).await?;
            rates[turn].push(outcome.per_second);
            p99s[turn].push(outcome.latencies.quantile(0.99));
            tokio::time::sleep(REST).await;
        }
    }
    let name = format!("{}, {}", work.name(), clients_label(clients));
    row(&name, Unit::PerSecond, &rates).at_least(2.0).print();
    if matches!(work, Work::Puts | Work::CompareAndPuts) {
        row(&format!("{name}, p99"), Unit::Seconds, &p99s).at_most(1.0).print();
    }
    Ok(())
}

fn row(work: &str, unit: Unit, [ours, etcd]: &[Samples; 2]) -> Row {
    Row::compare(&format!("etcd's API, {work}"), unit, ours, ("etcd", etcd))
}

fn key(number: u64) -> String {
    format!("/registry/pods/{number:08}")
}

const AFTER_KEYS: &str = "/registry/pods0";

fn value(bytes: usize) -> Bytes {
    (0..bytes).map(|i| (i % 251) as u8).collect()
}

/// One linearizable read.
async fn probe(address: SocketAddr) -> Result<()> {
    let range = messages::Range { key: key(0), ..Default::default() };
    Grpc::connect(address).await?.call("KV/Range", &range).await.map(drop)
}

/// Writes the first `keys` keys.
async fn fill(address: SocketAddr, keys: u64, value_bytes: usize) -> Result<()> {
    const WRITERS: u64 = 4;
    let (grpc, value) = (Grpc::connect(address).await?, value(value_bytes));
    let write = async |writer: u64| {
        let mut grpc = grpc.clone();
        for first in (writer * PUTS_AT_ONCE..keys).step_by((WRITERS * PUTS_AT_ONCE) as usize) {
            let numbers = first..keys.min(first + PUTS_AT_ONCE);
            let txn = Txn::of(numbers.map(|n| Put { key: key(n), value: value.clone() }));
            // Either store may time a write out while it grows its files.
            super::until("a write", async || grpc.call("KV/Txn", &txn).await).await?;
        }
        anyhow::Ok(())
    };
    try_join_all((0..WRITERS).map(write)).await?;
    let count = requests::page(&mut grpc.clone(), 0, 1).await?.count;
    ensure!(count == keys, "the store has {count} of {keys} keys");
    Ok(())
}
