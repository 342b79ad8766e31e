//! Synced 256-byte puts, sent to the leader of three members.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::client::Endpoint;
use super::etcd::Etcd;
use super::load::Load;
use super::zonekv::Zonekv;
use crate::samples::{Samples, Unit, turns};
use crate::table::{Row, clients_label};

const ROUNDS: usize = 9;
const TURN: Duration = Duration::from_secs(1);
/// Lets work that a store does in the background end before the next store's turn.
const REST: Duration = Duration::from_millis(150);
/// One way, between zones of one region.
const DISTANCE: Duration = Duration::from_millis(1);

#[derive(Default)]
struct Figures {
    rate: Samples,
    p50: Samples,
    p99: Samples,
}

impl Figures {
    async fn take_turn(&mut self, endpoint: Endpoint, clients: usize) -> Result<()> {
        let load = Load { clients, value_bytes: 256, keys: 100_000, key_prefix: "key" };
        let end = Instant::now() + TURN;
        let outcome = load.run(endpoint, move |_| Instant::now() < end).await?;
        self.rate.push(outcome.per_second);
        self.p50.push(outcome.latencies.median());
        self.p99.push(outcome.latencies.quantile(0.99));
        tokio::time::sleep(REST).await;
        Ok(())
    }
}

pub fn puts() -> Result<()> {
    super::run(async {
        compare_with_etcd(1, 1.0).await?;
        compare_with_etcd(64, 3.0).await
    })
}

/// etcd is measured with and without a shared connection, and judged by the faster.
async fn compare_with_etcd(clients: usize, target: f64) -> Result<()> {
    let (zonekv, etcd) = (Zonekv::start("majority")?, Etcd::start()?);
    let mut figures: [Figures; 3] = Default::default();
    for turn in (0..ROUNDS).flat_map(turns::<3>) {
        let endpoint = match turn {
            0 => zonekv.endpoint(zonekv.leader().await?),
            1 => Endpoint::Etcd(etcd.leader().await?),
            _ => Endpoint::EtcdShared(etcd.leader().await?),
        };
        figures[turn].take_turn(endpoint, clients).await?;
    }
    let [ours, apart, shared] = &figures;
    let etcd = if shared.rate.median() > apart.rate.median() { shared } else { apart };
    let work = format!("zonekv puts, {}", clients_label(clients));
    let row = Row::compare(&work, Unit::PerSecond, &ours.rate, ("etcd", &etcd.rate));
    row.at_least(target).print();
    let row = Row::compare(&format!("{work}, p99"), Unit::Seconds, &ours.p99, ("etcd", &etcd.p99));
    row.at_most(1.0).print();
    Ok(())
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
        for turn in (0..ROUNDS).flat_map(turns::<2>) {
            // From zone b either follower's answer commits a write, and the rule costs nothing.
            let leader = clusters[turn].leader_in_zone_a().await?;
            figures[turn].take_turn(clusters[turn].endpoint(leader), clients).await?;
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
