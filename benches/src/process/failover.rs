//! The time from a failure until writes resume, for each kind of failure, on a new cluster each time.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rustix::process::Signal;
use tokio::time::{sleep, timeout};

use super::client::Endpoint;
use super::disks::Disks;
use super::etcd::{self, Etcd};
use super::network::Network;
use super::pulse::Pulse;
use super::server::{Server, scratch};
use super::zonekv::Zonekv;
use crate::samples::{Samples, Unit};
use crate::table::Row;

const ROUNDS: usize = 3;
/// How long writes are given to resume.
const BOUND: Duration = Duration::from_secs(10);
const TARGET: Duration = Duration::from_secs(3);
const SLOW_SYNC: Duration = Duration::from_millis(250);
/// How long a follower's hung disk is watched. It counts as stalled after a second and a half.
const WATCH: Duration = Duration::from_millis(2500);
/// The only zonekv member in zone b.
const FAR: u16 = 3;

#[derive(Clone, Copy, PartialEq)]
enum Failure {
    Killed,
    Frozen,
    DiskHung,
    CutFromZone,
    CutFromAll,
    KilledOnSlowDisks,
    FollowerDiskHung,
    Stopped,
}

impl Failure {
    const ALL: [Self; 8] = [
        Self::Killed,
        Self::Frozen,
        Self::DiskHung,
        Self::CutFromZone,
        Self::CutFromAll,
        Self::KilledOnSlowDisks,
        Self::FollowerDiskHung,
        Self::Stopped,
    ];

    fn label(self) -> &'static str {
        match self {
            Self::Killed => "leader killed",
            Self::Frozen => "leader frozen",
            Self::DiskHung => "leader's disk hung",
            Self::CutFromZone => "leader cut from the other zone",
            Self::CutFromAll => "leader cut from all",
            Self::KilledOnSlowDisks => "leader killed while syncs take 250 ms",
            Self::FollowerDiskHung => "a follower's disk hung",
            Self::Stopped => "leader stopped cleanly",
        }
    }

    /// Why etcd cannot be put through the same, if it cannot.
    fn unlike_on_etcd(self) -> Option<&'static str> {
        match self {
            Self::DiskHung | Self::KilledOnSlowDisks | Self::FollowerDiskHung => {
                Some("a preloaded library does not reach its syncs")
            }
            Self::CutFromZone => Some("it has no cross-zone rule"),
            Self::Killed | Self::Frozen | Self::CutFromAll | Self::Stopped => None,
        }
    }

    /// Does to the leader's process or links what this failure does to them.
    fn strike(self, leader: u16, process: &Server, network: &Network) -> Result<()> {
        let leader = u64::from(leader);
        match self {
            Self::Killed | Self::KilledOnSlowDisks => process.signal(Signal::KILL)?,
            Self::Frozen => process.signal(Signal::STOP)?,
            Self::Stopped => process.signal(Signal::TERM)?,
            Self::CutFromZone => network.partition(&[leader], &[FAR.into()]),
            Self::CutFromAll => network.partition(&[leader], &[1, 2, 3, etcd::UNNAMED]),
            Self::DiskHung | Self::FollowerDiskHung => {}
        }
        Ok(())
    }
}

/// What a client saw of one failure.
struct Outage {
    resumed_after: Duration,
    longest_pause: Duration,
}

/// One store's outages under one failure.
#[derive(Default)]
struct Outages {
    resumed_after: Samples,
    longest_pause: Samples,
    /// Writes once failed to resume within [`BOUND`]. That is the result, and no more is measured.
    stuck: bool,
}

impl Outages {
    async fn add(&mut self, trial: impl Future<Output = Result<Option<Outage>>>) -> Result<()> {
        if self.stuck {
            return Ok(());
        }
        match trial.await? {
            Some(outage) => {
                self.resumed_after.push(outage.resumed_after.as_secs_f64());
                self.longest_pause.push(outage.longest_pause.as_secs_f64());
            }
            None => self.stuck = true,
        }
        Ok(())
    }

    fn show(&self) -> String {
        if self.stuck {
            return format!("not within {} s", BOUND.as_secs());
        }
        let [resumed, pause] =
            [&self.resumed_after, &self.longest_pause].map(|samples| samples.show(Unit::Seconds));
        format!("{resumed}, longest pause {pause}")
    }
}

pub fn failover() -> Result<()> {
    let directory = scratch()?;
    super::run(async {
        let disks = Disks::new(directory.path());
        for failure in Failure::ALL {
            let (mut ours, mut etcd) = (Outages::default(), Outages::default());
            for _ in 0..ROUNDS {
                ours.add(on_zonekv(failure, &disks)).await?;
                if failure.unlike_on_etcd().is_none() {
                    etcd.add(on_etcd(failure)).await?;
                }
            }
            report(failure, &ours, &etcd);
        }
        Ok(())
    })
}

async fn on_zonekv(failure: Failure, disks: &Disks) -> Result<Option<Outage>> {
    let rule = if failure == Failure::CutFromZone { "cross-zone" } else { "majority" };
    let mut network = Network::default();
    let zonekv = Zonekv::fallible(rule, &mut network, disks)?;
    let leader = zonekv.leader_in_zone_a().await?;
    let witness = if leader == 1 { 2 } else { 1 };
    let faulty_disks: &[u16] = match failure {
        Failure::KilledOnSlowDisks => &[1, 2, 3],
        Failure::DiskHung => &[leader],
        Failure::FollowerDiskHung => &[FAR],
        _ => &[],
    };
    let faulty_disks = || faulty_disks.iter().map(|&id| u64::from(id));
    if failure == Failure::KilledOnSlowDisks {
        faulty_disks().for_each(|id| disks.slow(id, SLOW_SYNC));
    }
    let strike = || {
        if failure != Failure::KilledOnSlowDisks {
            faulty_disks().for_each(|id| disks.hang(id));
        }
        failure.strike(leader, &zonekv.members[&leader], &network)
    };
    let known_leader = async || zonekv.number(witness, "leader").await;
    let outage = watch(failure, zonekv.endpoint(witness), known_leader, strike).await?;
    ensure!(faulty_disks().all(|id| disks.has_held(id)), "the preloaded library held no sync");
    faulty_disks().for_each(|id| disks.mend(id));
    Ok(outage)
}

async fn on_etcd(failure: Failure) -> Result<Option<Outage>> {
    let mut network = Network::default();
    let etcd = Etcd::fallible(&mut network)?;
    let leader = etcd.leading_member().await?;
    let witness = if leader == 1 { 2 } else { 1 };
    let strike = || failure.strike(leader, etcd.process(leader), &network);
    let known_leader = async || etcd.leader_known_to(witness).await;
    watch(failure, Endpoint::Etcd(etcd.client_address(witness)), known_leader, strike).await
}

/// Writes through a healthy follower, and strikes. `None` if writes do not resume in time.
///
/// A failing leader may go on committing for a while, so only a write that is acknowledged once the
/// follower knows another leader shows that the outage is over.
async fn watch(
    failure: Failure,
    follower: Endpoint,
    known_leader: impl AsyncFn() -> Result<u64>,
    strike: impl FnOnce() -> Result<()>,
) -> Result<Option<Outage>> {
    let pulse = Pulse::start(follower).await?;
    let leader = known_leader().await?;
    let struck = Instant::now();
    strike()?;
    let resumed = timeout(BOUND, async {
        if failure == Failure::FollowerDiskHung {
            let resumed = pulse.first_sent_after(struck).await;
            sleep(WATCH).await;
            pulse.first_acknowledged_after(Instant::now()).await;
            return resumed;
        }
        while !known_leader().await.is_ok_and(|known| known != leader) {
            sleep(Duration::from_millis(5)).await;
        }
        pulse.first_acknowledged_after(Instant::now()).await
    });
    Ok(resumed.await.ok().map(|resumed| Outage {
        resumed_after: resumed - struck,
        longest_pause: pulse.longest_pause_after(struck),
    }))
}

fn report(failure: Failure, ours: &Outages, etcd: &Outages) {
    let row = Row::new(format!("Writes resume: {}", failure.label()), ours.show());
    let mut row = match failure.unlike_on_etcd() {
        Some(reason) => row.beside(format!("etcd not measured: {reason}")),
        None if ours.stuck || etcd.stuck => row.beside(format!("etcd {}", etcd.show())),
        None => row
            .beside(format!("etcd {}", etcd.show()))
            .ratio(&ours.resumed_after.over(&etcd.resumed_after)),
    };
    if matches!(failure, Failure::DiskHung | Failure::CutFromZone) {
        let met = !ours.stuck && ours.resumed_after.quantile(1.0) <= TARGET.as_secs_f64();
        row = row.target(format!("≤ {} s in every round", TARGET.as_secs()), met);
    }
    row.print();
}
