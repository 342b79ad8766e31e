//! Closed-loop clients: each waits for one answer before it asks again. Any failure ends the run.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use anyhow::{Result, ensure};
use raft_ext::Bytes;
use tokio::task::JoinSet;

use super::client::Endpoint;
use crate::samples::Samples;

#[derive(Clone, Copy)]
pub struct Load {
    pub clients: usize,
    pub value_bytes: usize,
    /// Requests go to this many keys, each in turn.
    pub keys: u64,
    pub key_prefix: &'static str,
}

/// What the clients ask for. Every key that is read must have been written.
#[derive(Clone, Copy)]
pub enum Mix {
    Puts,
    Reads,
    /// One request in twenty is a put.
    MostlyReads,
}

impl Mix {
    fn is_put(self, request: u64) -> bool {
        match self {
            Self::Puts => true,
            Self::Reads => false,
            Self::MostlyReads => request.is_multiple_of(20),
        }
    }
}

pub struct Outcome {
    pub per_second: f64,
    pub latencies: Samples,
}

impl Load {
    /// Writes every key once.
    pub async fn fill(self, endpoint: Endpoint) -> Result<()> {
        self.run(endpoint, move |put| put < self.keys).await.map(drop)
    }

    /// Writes until `go_on`, given the number of puts begun, says to stop.
    pub async fn run(
        self,
        endpoint: Endpoint,
        go_on: impl Fn(u64) -> bool + Clone + Send + Sync + 'static,
    ) -> Result<Outcome> {
        self.run_mix(Mix::Puts, endpoint, go_on).await
    }

    /// As [`run`](Self::run), with requests of any kind.
    pub async fn run_mix(
        self,
        mix: Mix,
        endpoint: Endpoint,
        go_on: impl Fn(u64) -> bool + Clone + Send + Sync + 'static,
    ) -> Result<Outcome> {
        let clients = endpoint.connect(self.clients).await?;
        let value: Bytes = (0..self.value_bytes).map(|i| (i % 251) as u8).collect();
        let (begun, start) = (Arc::new(AtomicU64::new(0)), Instant::now());
        let mut tasks = JoinSet::new();
        for mut client in clients {
            let (begun, go_on, value) = (begun.clone(), go_on.clone(), value.clone());
            tasks.spawn(async move {
                let mut latencies = Vec::new();
                let requests = std::iter::repeat_with(|| begun.fetch_add(1, Ordering::Relaxed));
                for request in requests.take_while(|&request| go_on(request)) {
                    let key = format!("{}{:08}", self.key_prefix, request % self.keys);
                    let start = Instant::now();
                    if mix.is_put(request) {
                        client.put(&key, value.clone()).await?;
                    } else {
                        ensure!(client.get(&key).await? == value, "{key} has another value");
                    }
                    latencies.push(start.elapsed().as_secs_f64());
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
