//! Synced puts and linearizable reads of 256-byte values, on three members.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::client::Endpoint;
use super::etcd::Etcd;
use super::load::{Load, Mix};
use super::zonekv::Zonekv;
use crate::samples::{Samples, Unit, turns};
use crate::table::{Row, clients_label};

const ROUNDS: usize = 9;
const CROSS_ZONE_ROUNDS: usize = 5;
/// Lets work that a store does in the background end before the next store's turn.
const REST: Duration = Duration::from_millis(150);
/// One way, between zones of one region.
const DISTANCE: Duration = Duration::from_millis(1);

const PUTS: Work = Work {
    name: "puts",
    mix: Mix::Puts,
    to: To::Leader,
    keys: 100_000,
    turn: Duration::from_millis(800),
};
const CROSS_ZONE_PUTS: Work = Work { turn: Duration::from_millis(400), ..PUTS };
const READS: Work = Work {
    name: "reads on the leader",
    mix: Mix::Reads,
    to: To::Leader,
    keys: 10_000,
    turn: Duration::from_millis(250),
};
const FOLLOWER_READS: Work = Work { name: "reads on a follower", to: To::Follower, ..READS };
const MOSTLY_READS: Work = Work { name: "95% reads on the leader", mix: Mix::MostlyReads, ..READS };

#[derive(Clone, Copy)]
struct Work {
    name: &'static str,
    mix: Mix,
    to: To,
    keys: u64,
    turn: Duration,
}

impl Work {
    fn load(self, clients: usize) -> Load {
        Load { clients, value_bytes: 256, keys: self.keys, key_prefix: "key" }
    }

    fn label(self, clients: usize) -> String {
        format!("zonekv {}, {}", self.name, clients_label(clients))
    }
}

#[derive(Clone, Copy)]
enum To {
    Leader,
    Follower,
}

impl To {
    fn member(self, leader: u16) -> u16 {
        match self {
            Self::Leader => leader,
            Self::Follower => leader % 3 + 1,
        }
    }
}

#[derive(Default)]
struct Figures {
    rate: Samples,
    p50: Samples,
    p99: Samples,
}

impl Figures {
    async fn take_turn(&mut self, work: Work, endpoint: Endpoint, clients: usize) -> Result<()> {
        let end = Instant::now() + work.turn;
        let go_on = move |_| Instant::now() < end;
        let outcome = work.load(clients).run_mix(work.mix, endpoint, go_on).await?;
        self.rate.push(outcome.per_second);
        self.p50.push(outcome.latencies.median());
        self.p99.push(outcome.latencies.quantile(0.99));
        if matches!(work.mix, Mix::Puts) {
            tokio::time::sleep(REST).await;
        }
        Ok(())
    }
}

pub fn puts() -> Result<()> {
    super::run(async {
        for (clients, target) in [(1, 1.0), (64, 4.0)] {
            let [ours, etcd] = Stores::start()?.compare(PUTS, clients).await?;
            let work = PUTS.label(clients);
            let row = Row::compare(&work, Unit::PerSecond, &ours.rate, ("etcd", &etcd.rate));
            row.at_least(target).print();
            let work = format!("{work}, p99");
            Row::compare(&work, Unit::Seconds, &ours.p99, ("etcd", &etcd.p99)).at_most(1.0).print();
        }
        Ok(())
    })
}

pub fn reads() -> Result<()> {
    super::run(async {
        let stores = Stores::start()?;
        stores.fill(READS.load(64)).await?;
        for work in [READS, FOLLOWER_READS, MOSTLY_READS] {
            for (clients, target) in [(1, 1.5), (64, 4.0)] {
                let [ours, etcd] = stores.compare(work, clients).await?;
                let work = work.label(clients);
                let row = Row::compare(&work, Unit::PerSecond, &ours.rate, ("etcd", &etcd.rate));
                row.at_least(target).print();
            }
        }
        Ok(())
    })
}

struct Stores {
    zonekv: Zonekv,
    etcd: Etcd,
}

impl Stores {
    fn start() -> Result<Self> {
        Ok(Self { zonekv: Zonekv::start("majority")?, etcd: Etcd::start()? })
    }

    async fn fill(&self, load: Load) -> Result<()> {
        load.fill(Endpoint::EtcdShared(self.etcd.leader().await?)).await?;
        load.fill(self.zonekv.endpoint(self.zonekv.leader().await?)).await
    }

    /// zonekv's figures and etcd's. Several clients reach etcd with and without a shared
    /// connection, and it is judged by the faster.
    async fn compare(&self, work: Work, clients: usize) -> Result<[Figures; 2]> {
        let Self { zonekv, etcd } = self;
        let etcd = async || {
            let member = work.to.member(etcd.leading_member().await?);
            anyhow::Ok(etcd.client_address(member))
        };
        let mut figures: [Figures; 3] = Default::default();
        for turn in (0..ROUNDS).flat_map(turns::<3>) {
            let endpoint = match turn {
                0 => zonekv.endpoint(work.to.member(zonekv.leader().await?)),
                1 => Endpoint::Etcd(etcd().await?),
                _ if clients == 1 => continue,
                _ => Endpoint::EtcdShared(etcd().await?),
            };
            figures[turn].take_turn(work, endpoint, clients).await?;
        }
        let [ours, apart, shared] = figures;
        let shares = clients > 1 && shared.rate.median() > apart.rate.median();
        Ok([ours, if shares { shared } else { apart }])
    }
}

pub fn cross_zone() -> Result<()> {
    super::run(async {
        compare_rules(Duration::ZERO).await?;
        compare_rules(DISTANCE).await
    })
}

async fn compare_rules(distance: Duration) -> Result<()> {
    let clusters = [Zonekv::apart("cross-zone", distance)?, Zonekv::apart("majority", distance)?];
    let apart = format!("zones {} ms apart", distance.as_millis());
    for clients in [1, 64] {
        let mut figures: [Figures; 2] = Default::default();
        for turn in (0..CROSS_ZONE_ROUNDS).flat_map(turns::<2>) {
            // From zone b either follower's answer commits a write, and the rule costs nothing.
            let leader = clusters[turn].leader_in_zone_a().await?;
            let endpoint = clusters[turn].endpoint(leader);
            figures[turn].take_turn(CROSS_ZONE_PUTS, endpoint, clients).await?;
        }
        let [ours, majority] = &figures;
        let work = format!("Cross-zone rule, {apart}, {}", clients_label(clients));
        let (work, unit, ours, majority) = match clients {
            1 => (work + ", median put", Unit::Seconds, &ours.p50, &majority.p50),
            _ => (work, Unit::PerSecond, &ours.rate, &majority.rate),
        };
        Row::compare(&work, unit, ours, ("majority", majority)).print();
    }
    Ok(())
}
