//! Closed-loop clients: each waits for one answer before it asks again. Any failure ends the run.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use prost::Message;
use raft_ext::Bytes;
use tokio::task::JoinSet;

use super::messages::{Page, Put, Range, Txn, TxnOutcome};
use super::{AFTER_KEYS, VALUE_BYTES, key, value};
use crate::process::client::Grpc;
use crate::process::load::Outcome;

pub const KEYS: u64 = 100_000;
pub const PAGE_KEYS: u64 = 500;
/// Clients share connections, as the requests of an API server do.
const CLIENTS_PER_CONNECTION: usize = 8;
/// Each client that compares updates this many keys of its own, in turn.
const OWN_KEYS: usize = 16;
/// A prime, with which counting visits every key, and not in order.
const STRIDE: u64 = 7919;

#[derive(Clone, Copy)]
pub enum Work {
    Puts,
    CompareAndPuts,
    Gets,
    Pages,
}

impl Work {
    pub fn name(self) -> &'static str {
        match self {
            Self::Puts => "puts",
            Self::CompareAndPuts => "compare-and-puts",
            Self::Gets => "linearizable gets",
            Self::Pages => "pages of 500 from 100,000 keys",
        }
    }

    fn turn(self) -> Duration {
        Duration::from_millis(if matches!(self, Self::Pages) { 1500 } else { 800 })
    }

    pub async fn run(self, address: SocketAddr, clients: usize, round: usize) -> Result<Outcome> {
        let mut connections = Vec::new();
        for _ in 0..clients.div_ceil(CLIENTS_PER_CONNECTION) {
            connections.push(Grpc::connect(address).await?);
        }
        let (start, mut tasks) = (Instant::now(), JoinSet::new());
        for id in 0..clients {
            let mut client = Client {
                grpc: connections[id / CLIENTS_PER_CONNECTION].clone(),
                name: format!("/registry/leases/{clients}-{round}-{id}"),
                value: value(VALUE_BYTES),
                seen: [0; OWN_KEYS],
            };
            tasks.spawn(async move {
                let mut latencies = Vec::new();
                while start.elapsed() < self.turn() {
                    let (began, serial) = (Instant::now(), latencies.len());
                    let number = ((serial * clients + id) as u64 + round as u64 * 20_011) * STRIDE;
                    client.ask(self, serial, number).await?;
                    latencies.push(began.elapsed().as_secs_f64());
                }
                Ok(latencies)
            });
        }
        let latencies = tasks.join_all().await.into_iter().collect::<Result<Vec<_>>>()?.concat();
        Ok(Outcome {
            per_second: latencies.len() as f64 / start.elapsed().as_secs_f64(),
            latencies: latencies.into_iter().collect(),
        })
    }
}

struct Client {
    grpc: Grpc,
    name: String,
    value: Bytes,
    /// When each of its own keys was last changed.
    seen: [i64; OWN_KEYS],
}

impl Client {
    async fn ask(&mut self, work: Work, serial: usize, number: u64) -> Result<()> {
        let put = |key| Put { key, value: self.value.clone() };
        match work {
            Work::Puts => drop(self.grpc.call("KV/Put", &put(key(number % KEYS))).await?),
            Work::CompareAndPuts => {
                let own = serial % OWN_KEYS;
                let txn = Txn::if_unmodified(self.seen[own], put(format!("{}-{own}", self.name)));
                let outcome = TxnOutcome::decode(self.grpc.call("KV/Txn", &txn).await?)?;
                ensure!(outcome.succeeded, "a key of {} was changed by another", self.name);
                self.seen[own] = outcome.header.revision;
            }
            Work::Gets => {
                let range = Range { key: key(number % KEYS), ..Range::default() };
                let found = Page::decode(self.grpc.call("KV/Range", &range).await?)?.found;
                ensure!(found.len() == 1 && found[0].len() > VALUE_BYTES, "{} is gone", range.key);
            }
            Work::Pages => {
                let first = number % (KEYS / PAGE_KEYS) * PAGE_KEYS;
                let Page { found, count } = page(&mut self.grpc, first, PAGE_KEYS).await?;
                ensure!(
                    (found.len() as u64, count) == (PAGE_KEYS, KEYS - first),
                    "a page is wrong"
                );
            }
        }
        Ok(())
    }
}

/// As Kubernetes asks for a page: from its first key to the end of the list.
pub async fn page(grpc: &mut Grpc, first: u64, limit: u64) -> Result<Page> {
    let range = Range { key: key(first), end: AFTER_KEYS.to_owned(), limit };
    Ok(Page::decode(grpc.call("KV/Range", &range).await?)?)
}
