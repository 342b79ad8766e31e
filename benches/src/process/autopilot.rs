//! Either zone is killed or frozen under load and started again, and only the autopilot acts.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use raft_ext::Bytes;
use rustix::process::Signal;
use tokio::task::JoinSet;

use super::client::Endpoint;
use super::pulse::Pulse;
use super::until;
use super::zonekv::Zonekv;
use crate::samples::{Samples, Unit};
use crate::table::Row;

const ROUNDS: usize = 3;
const GRACE: Duration = Duration::from_secs(1);
const TARGET: Duration = GRACE.saturating_add(Duration::from_millis(400));
const WRITERS_PER_MEMBER: usize = 4;
/// Between one writer's puts. It bounds the number of keys, all of which are read back.
const PACE: Duration = Duration::from_millis(10);
const READERS: usize = 16;

/// The members of zones a and b.
type Layout = [&'static [u16]; 2];
const LOSSES: [(&str, Signal); 2] = [("killed", Signal::KILL), ("frozen", Signal::STOP)];
const LAYOUTS: [Layout; 2] = [[&[1, 2], &[3]], [&[1, 2, 3], &[4, 5]]];

#[derive(Default)]
struct Totals {
    failback: Samples,
    acknowledged: usize,
    lost: usize,
}

pub fn autopilot() -> Result<()> {
    super::run(async {
        let mut totals = Totals::default();
        let zones = LAYOUTS.into_iter().flat_map(|one| [(one, 0), (one, 1)]);
        for ((layout @ [a, b], lost), (how, signal)) in
            zones.flat_map(|one| LOSSES.map(|loss| (one, loss)))
        {
            let mut outages = Samples::default();
            for round in 0..ROUNDS {
                // A failback takes several times as long as the rest, and hardly varies.
                let fails_back = round == 0 && signal == Signal::KILL;
                let outage = drill(layout, (lost, signal), fails_back, &mut totals).await?;
                outages.push(outage.as_secs_f64());
            }
            let (zone, worst) = (["a", "b"][lost], outages.quantile(1.0));
            let work = format!("Autopilot, {}+{}: zone {zone} {how}, to a write", a.len(), b.len());
            let row = Row::new(work, outages.show(Unit::Seconds));
            row.target(format!("every round ≤ {TARGET:?}"), worst <= TARGET.as_secs_f64()).print();
        }
        let Totals { failback, acknowledged, lost } = totals;
        let work = "Autopilot: zone restarted, to voting again (it waits 10 s)";
        Row::new(work, failback.show(Unit::Seconds)).print();
        let row =
            Row::new("Autopilot: acknowledged writes lost", format!("{lost} of {acknowledged}"));
        row.target("0", lost == 0).print();
        Ok(())
    })
}

/// Gives the time from the loss until a put that was sent after it is acknowledged.
///
/// Each drill has a new cluster, since an autopilot backs off from a zone that it has lost before.
async fn drill(
    layout: Layout,
    (lost, signal): (usize, Signal),
    fails_back: bool,
    totals: &mut Totals,
) -> Result<Duration> {
    let (mut cluster, all) = (Zonekv::for_autopilot(layout)?, layout.concat());
    let _autopilot = cluster.autopilot(&format!("--grace-ms {} --promote", GRACE.as_millis()))?;
    for &id in &all {
        until("both zones to be covered", async || {
            let status = cluster.status(id).await?;
            let zones = status["zones"].as_array().into_iter().flatten();
            ensure!(zones.filter(|zone| zone["covered"] == true).count() == 2, "{status}");
            Ok(())
        })
        .await?;
    }
    let (lost, survivor) = (layout[lost], layout[1 - lost][0]);
    let writers = Writers::start(all.iter().map(|&id| cluster.endpoint(id)));
    let pulse = Pulse::start(cluster.endpoint(survivor)).await?;

    let killed = Instant::now();
    lost.iter().try_for_each(|id| cluster.members[id].signal(signal))?;
    let gone = Instant::now();
    let resumed =
        until("writes to resume", async || Ok(pulse.first_sent_after(gone).await)).await?;

    lost.iter().for_each(|&id| cluster.kill(id));
    if fails_back {
        let restarted = Instant::now();
        lost.iter().try_for_each(|&id| cluster.serve(id))?;
        for &id in [survivor].iter().chain(&all) {
            await_normal(&cluster, id).await?;
        }
        totals.failback.push(restarted.elapsed().as_secs_f64());
    }

    let (keys, mut missing) = (writers.finish().await, BTreeSet::new());
    for id in [survivor].into_iter().chain(fails_back.then_some(lost[0])) {
        missing.extend(missing_from(cluster.endpoint(id), &keys).await?);
    }
    totals.acknowledged += keys.len();
    totals.lost += missing.len();
    Ok(resumed - killed)
}

async fn await_normal(cluster: &Zonekv, id: u16) -> Result<()> {
    until("the failback", async || {
        tokio::time::sleep(PACE).await;
        let status = cluster.status(id).await?;
        ensure!(status["mode"] == "normal" && status["epoch"] == 1, "{status}");
        Ok(())
    })
    .await
}

/// Clients that put new keys, each with itself as its value, and go on through any failure.
struct Writers {
    acknowledged: Arc<Mutex<Vec<String>>>,
    tasks: JoinSet<()>,
}

impl Writers {
    fn start(endpoints: impl Iterator<Item = Endpoint>) -> Self {
        let (acknowledged, mut tasks) = (Arc::default(), JoinSet::new());
        for (writer, endpoint) in endpoints.flat_map(|at| [at; WRITERS_PER_MEMBER]).enumerate() {
            tasks.spawn(write(writer, endpoint, Arc::clone(&acknowledged)));
        }
        Self { acknowledged, tasks }
    }

    async fn finish(mut self) -> Vec<String> {
        self.tasks.shutdown().await;
        std::mem::take(&mut self.acknowledged.lock().unwrap())
    }
}

async fn write(writer: usize, endpoint: Endpoint, acknowledged: Arc<Mutex<Vec<String>>>) {
    let mut connection = None;
    for serial in 0u64.. {
        tokio::time::sleep(PACE).await;
        if connection.is_none() {
            connection = endpoint.connect(1).await.ok().and_then(|mut clients| clients.pop());
        }
        let (Some(client), key) = (&mut connection, format!("{writer}-{serial}")) else { continue };
        match client.put(&key, Bytes::from(key.clone())).await {
            Ok(()) => acknowledged.lock().unwrap().push(key),
            Err(_) => connection = None,
        }
    }
}

/// A key that cannot be read, for whatever reason, counts as lost.
async fn missing_from(endpoint: Endpoint, keys: &[String]) -> Result<Vec<String>> {
    ensure!(!keys.is_empty(), "no write was acknowledged");
    let (clients, mut readers) = (endpoint.connect(READERS).await?, JoinSet::new());
    for (mut client, share) in clients.into_iter().zip(keys.chunks(keys.len().div_ceil(READERS))) {
        let share = share.to_vec();
        readers.spawn(async move {
            let mut missing = Vec::new();
            for key in share {
                if !client.get(&key).await.is_ok_and(|value| value == key) {
                    missing.push(key);
                }
            }
            missing
        });
    }
    Ok(readers.join_all().await.concat())
}
