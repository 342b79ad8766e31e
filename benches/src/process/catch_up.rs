//! A member that missed 1 GiB of writes catches up, while a client keeps writing.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::load::{Load, Outcome};
use super::until;
use super::zonekv::Zonekv;
use crate::samples::{Samples, Unit};
use crate::table::Row;

const STATE: Load =
    Load { clients: 16, value_bytes: 64 << 10, keys: 16 << 10, key_prefix: "state" };
const WRITER: Load = Load { clients: 1, value_bytes: 256, keys: 1000, key_prefix: "key" };
/// zonekv's shortest election time-out. A write held up for that long counts as a pause.
const PAUSE: Duration = Duration::from_millis(500);
/// Asking for a status costs the members time that they would give to the writer.
const POLL: Duration = Duration::from_millis(25);
const LAGGARD: u16 = 2;

pub fn catch_up() -> Result<()> {
    super::run(async {
        let mut cluster = Zonekv::start("majority")?;
        cluster.leader().await?;
        cluster.kill(LAGGARD);
        STATE.fill(cluster.endpoint(cluster.leader().await?)).await?;
        measure(&mut cluster).await
    })
}

async fn measure(cluster: &mut Zonekv) -> Result<()> {
    let leader = cluster.leader().await?;
    let (endpoint, term) = (cluster.endpoint(leader), cluster.number(leader, "term").await?);
    let end = Instant::now() + Duration::from_secs(3);
    let before = WRITER.run(endpoint, move |_| Instant::now() < end).await?;

    let writing = Arc::new(AtomicBool::new(true));
    let go_on = writing.clone();
    let writer = tokio::spawn(WRITER.run(endpoint, move |_| go_on.load(Ordering::Relaxed)));
    let start = Instant::now();
    cluster.serve(LAGGARD)?;
    // First what it missed while down, then what was written meanwhile.
    for _ in 0..2 {
        let target = cluster.number(leader, "applied_index").await?;
        until("the member to catch up", async || {
            tokio::time::sleep(POLL).await;
            let applied = cluster.number(LAGGARD, "applied_index").await?;
            ensure!(applied >= target, "it is at {applied} of {target}");
            Ok(())
        })
        .await?;
    }
    let seconds = start.elapsed().as_secs_f64();
    writing.store(false, Ordering::Relaxed);
    let during = writer.await??;

    ensure!(cluster.snapshots_installed(LAGGARD).await? > 0, "no snapshot was sent");
    Row::new("Catching up with 1 GiB", format!("{seconds:.1} s")).print();
    let peak = |id| cluster.members[&id].peak_mebibytes();
    Row::new("Its peak memory", format!("{} MiB", peak(LAGGARD)?))
        .beside(format!("the leader, loading included, {} MiB", peak(leader)?))
        .target("< 256 MiB", peak(LAGGARD)? < 256)
        .print();
    let elections = cluster.number(leader, "term").await? - term;
    let row = Row::new("Elections meanwhile", elections.to_string());
    row.target("none", elections == 0).print();
    let paused = during.latencies.quantile(1.0) >= PAUSE.as_secs_f64();
    Row::new("Writes meanwhile, 1 client", describe(&during))
        .beside(format!("just before, {}", describe(&before)))
        .target(format!("none takes {} ms", PAUSE.as_millis()), !paused)
        .print();
    let [before, during] = [before, during].map(|writes| Samples::from_iter([writes.per_second]));
    let work = "Write rate meanwhile, 1 client";
    Row::compare(work, Unit::PerSecond, &during, ("just before,", &before)).at_least(0.5).print();
    Ok(())
}

fn describe(writes: &Outcome) -> String {
    let [p99, slowest] = [0.99, 1.0].map(|share| writes.latencies.quantile(share) * 1e3);
    let rate = writes.per_second / 1e3;
    format!("{rate:.2} k/s, p99 {p99:.1} ms, slowest {slowest:.0} ms")
}
