//! Losing the majority zone of a 2+1 cluster, and getting it back, at two sizes of state.

use std::time::{Duration, Instant};

use anyhow::Result;
use rustix::process::Signal;

use super::client::Endpoint;
use super::etcd::Etcd;
use super::load::Load;
use super::until;
use super::zonekv::Zonekv;
use crate::samples::{Samples, Unit};
use crate::table::Row;

const ROUNDS: usize = 5;
/// Keys of 1 KiB each.
const STATES: [u64; 2] = [10_000, 100_000];
/// Puts of 256 bytes that the lost zone misses.
const MISSED: [u64; 2] = [2_000, 20_000];
/// How long the zone has been silent when the operator begins.
const SILENCE: Duration = Duration::from_secs(3);
const LOST: [u16; 2] = [1, 2];
/// The lost member whose return is timed.
const RETURNER: u16 = 1;
const SURVIVOR: u16 = 3;

/// How the zone falls silent.
#[derive(Clone, Copy)]
enum Loss {
    /// Its ports refuse connections at once.
    Killed,
    /// Nothing answers, not even with a refusal, so the operator's commands wait for it.
    Frozen,
}

/// Both stores with one size of state, and what has been measured on them.
struct Site {
    zonekv: Zonekv,
    etcd: Etcd,
    plan: Samples,
    apply: Samples,
    /// Both together, by kind of loss.
    whole: [Samples; 2],
    forced: Samples,
    restart: Samples,
    /// By number of missed writes.
    failback: [Samples; 2],
    snapshots: u64,
}

pub fn recovery() -> Result<()> {
    super::run(async {
        let mut sites = [Site::new(STATES[0]).await?, Site::new(STATES[1]).await?];
        for _ in 0..ROUNDS {
            for site in &mut sites {
                site.forced.push(site.etcd.force_new_cluster().await?.as_secs_f64());
                site.drill(Loss::Killed, 0).await?;
            }
            sites[0].drill(Loss::Frozen, 1).await?;
        }
        report_emergency(&sites);
        report_failback(&sites);
        Ok(())
    })
}

impl Site {
    async fn new(keys: u64) -> Result<Self> {
        let (zonekv, mut etcd) = (Zonekv::start("cross-zone")?, Etcd::start()?);
        let state = Load { clients: 128, value_bytes: 1024, keys, key_prefix: "state" };
        state.fill(Endpoint::EtcdShared(etcd.leader().await?)).await?;
        etcd.kill().await?;
        state.fill(zonekv.endpoint(zonekv.leader().await?)).await?;
        Ok(Self {
            zonekv,
            etcd,
            plan: Samples::default(),
            apply: Samples::default(),
            whole: Default::default(),
            forced: Samples::default(),
            restart: Samples::default(),
            failback: Default::default(),
            snapshots: 0,
        })
    }

    /// Loses zone a, recovers on zone b, writes, and brings zone a back as voters.
    async fn drill(&mut self, loss: Loss, case: usize) -> Result<()> {
        let (plan, apply) = self.emergency(loss).await?;
        self.whole[loss as usize].push(plan + apply);
        LOST.into_iter().for_each(|id| self.zonekv.kill(id));
        let missed =
            Load { clients: 64, value_bytes: 256, keys: MISSED[case], key_prefix: "missed" };
        missed.fill(self.zonekv.endpoint(SURVIVOR)).await?;
        let (restart, failback) = self.fail_back().await?;
        self.failback[case].push(failback);
        if case == 0 {
            self.plan.push(plan);
            self.apply.push(apply);
            self.restart.push(restart);
        }
        self.zonekv.serve(2)?;
        until("promotion", async || self.zonekv.operate(SURVIVOR, "member promote 1 2")).await
    }

    /// Seconds to plan, and from starting `emergency apply` to the first write.
    async fn emergency(&mut self, loss: Loss) -> Result<(f64, f64)> {
        let zonekv = &mut self.zonekv;
        let survivor = zonekv.endpoint(SURVIVOR);
        until("a write", async || survivor.try_write().await).await?;
        let file = format!("plan-{}", zonekv.number(SURVIVOR, "epoch").await?);
        let signal = match loss {
            Loss::Killed => Signal::KILL,
            Loss::Frozen => Signal::STOP,
        };
        LOST.iter().try_for_each(|id| zonekv.members[id].signal(signal))?;
        tokio::time::sleep(SILENCE).await;
        let start = Instant::now();
        let plan = format!("emergency plan --lost-zone a --reason benchmark --out {file}");
        zonekv.operate_on_any(&plan)?;
        let planned = Instant::now();
        // Without --accept-data-loss, so this fails unless the verdict is lossless.
        zonekv.operate_on_any(&format!("emergency apply {file}"))?;
        until("the first write", async || survivor.try_write().await).await?;
        Ok(((planned - start).as_secs_f64(), planned.elapsed().as_secs_f64()))
    }

    /// Seconds for a lost member to load its own state and log, and from then until it has caught
    /// up. The survivor is paused during the first, so that the two do not overlap.
    async fn fail_back(&mut self) -> Result<(f64, f64)> {
        let zonekv = &mut self.zonekv;
        let target = zonekv.number(SURVIVOR, "applied_index").await?;
        zonekv.members[&SURVIVOR].signal(Signal::STOP)?;
        let start = Instant::now();
        zonekv.serve(RETURNER)?;
        let own =
            until("a restart", async || zonekv.number(RETURNER, "commit_index").await).await?;
        zonekv.await_applied(RETURNER, own).await?;
        let serving = Instant::now();
        zonekv.members[&SURVIVOR].signal(Signal::CONT)?;
        zonekv.await_applied(RETURNER, target).await?;
        let times = ((serving - start).as_secs_f64(), serving.elapsed().as_secs_f64());
        self.snapshots += zonekv.snapshots_installed(RETURNER).await?;
        Ok(times)
    }
}

fn report_whole(site: &Site, loss: Loss, keys: u64) {
    let how = match loss {
        Loss::Killed => "killed",
        Loss::Frozen => "frozen",
    };
    let work = format!("`emergency plan` to first write, zone {how}, {keys} keys");
    let ours = &site.whole[loss as usize];
    let row = Row::compare(&work, Unit::Seconds, ours, ("etcd", &site.forced));
    row.ratio(&site.forced.over(ours)).at_least(15.0).print();
}

fn report_emergency([small, large]: &[Site; 2]) {
    report_whole(small, Loss::Killed, STATES[0]);
    report_whole(large, Loss::Killed, STATES[1]);
    report_whole(small, Loss::Frozen, STATES[0]);
    for (site, keys) in [small, large].into_iter().zip(STATES) {
        let work = format!("`emergency apply` to first write, {keys} keys");
        let row = Row::compare(&work, Unit::Seconds, &site.apply, ("etcd", &site.forced));
        row.ratio(&site.forced.over(&site.apply)).at_least(10.0).print();
    }
    let work = "The same, with ten times the state";
    let row = Row::compare(work, Unit::Seconds, &large.apply, ("itself", &small.apply));
    let no_slower = large.apply.quantile(0.25) <= small.apply.quantile(0.75);
    row.target("no slower, within the spread", no_slower).print();
    Row::new("`emergency plan`", large.plan.show(Unit::Seconds)).print();
}

fn report_failback([small, large]: &[Site; 2]) {
    let base = ("itself", &small.failback[0]);
    let work = format!("Failback of {} missed writes, with ten times the state", MISSED[0]);
    Row::compare(&work, Unit::Seconds, &large.failback[0], base).at_most(1.5).print();
    let work = "Failback, with ten times the missed writes";
    Row::compare(work, Unit::Seconds, &small.failback[1], base).print();
    let work = "Restart before failback, with ten times the state";
    Row::compare(work, Unit::Seconds, &large.restart, ("itself", &small.restart)).print();
    let snapshots = small.snapshots + large.snapshots;
    let work = format!("Snapshots sent in {} failbacks", 3 * ROUNDS);
    Row::new(work, snapshots.to_string()).print();
}
