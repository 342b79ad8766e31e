//! One member with values of 1 KiB. It is killed and started again, and timed to its first
//! linearizable read. Its memory is the most that it has had resident once it has then served a
//! twentieth of its keys, which for etcd includes the pages of its file that it has mapped.

use std::net::SocketAddr;
use std::time::Instant;

use anyhow::{Result, ensure};

use super::requests::{PAGE_KEYS, page};
use super::{fill, probe, row};
use crate::process::client::Grpc;
use crate::process::etcd::Etcd;
use crate::process::until;
use crate::process::zonekv::Zonekv;
use crate::samples::{Samples, Unit};
use crate::table::Row;

const VALUE_BYTES: usize = 1 << 10;
const KEYS: u64 = 1 << 20;
const RESTARTS: usize = 3;

enum Store {
    Zonekv(Zonekv),
    Etcd(Etcd),
}

#[derive(Default)]
struct Figures {
    memory: Samples,
    restart: Samples,
}

impl Store {
    fn address(&self) -> SocketAddr {
        match self {
            Self::Zonekv(zonekv) => zonekv.address(1),
            Self::Etcd(etcd) => etcd.client_address(1),
        }
    }

    fn kill(&mut self) {
        match self {
            Self::Zonekv(zonekv) => zonekv.kill(1),
            Self::Etcd(etcd) => etcd.kill_at_once(),
        }
    }

    fn start(&mut self) -> Result<()> {
        match self {
            Self::Zonekv(zonekv) => zonekv.serve(1),
            Self::Etcd(etcd) => etcd.serve(),
        }
    }

    fn peak_mebibytes(&self) -> Result<u64> {
        match self {
            Self::Zonekv(zonekv) => zonekv.members[&1].peak_mebibytes(),
            Self::Etcd(etcd) => etcd.process(1).peak_mebibytes(),
        }
    }

    async fn measure(mut self, keys: u64) -> Result<Figures> {
        let (address, mut figures) = (self.address(), Figures::default());
        until("the store to serve", async || probe(address).await).await?;
        fill(address, keys, VALUE_BYTES).await?;
        for _ in 0..RESTARTS {
            self.kill();
            let start = Instant::now();
            self.start()?;
            until("the store to serve again", async || probe(address).await).await?;
            figures.restart.push(start.elapsed().as_secs_f64());
            let mut grpc = Grpc::connect(address).await?;
            for first in (0..keys).step_by(20 * PAGE_KEYS as usize) {
                let count = page(&mut grpc, first, PAGE_KEYS).await?.count;
                ensure!(count == keys - first, "keys were lost in a restart");
            }
            figures.memory.push(self.peak_mebibytes()? as f64);
        }
        Ok(figures)
    }
}

pub async fn compare() -> Result<()> {
    let tenth = Store::Zonekv(Zonekv::alone()?).measure(KEYS / 10).await?;
    let ours = Store::Zonekv(Zonekv::alone()?).measure(KEYS).await?;
    let etcd = Store::Etcd(Etcd::alone()?).measure(KEYS).await?;
    for (what, unit, tenth, both) in [
        ("memory", Unit::Mebibytes, tenth.memory, [ours.memory, etcd.memory]),
        ("restart", Unit::Seconds, tenth.restart, [ours.restart, etcd.restart]),
    ] {
        row(&format!("{what} with 1 GiB of state"), unit, &both).at_most(0.5).print();
        let work = format!("etcd's API, {what} with ten times the keys");
        Row::compare(&work, unit, &both[0], ("itself", &tenth)).at_most(10.0).print();
    }
    Ok(())
}
