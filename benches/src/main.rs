//! Measures raft-ext beside its peers, and prints the figures of `docs/evidence/benchmarks.md`.
//!
//! ```text
//! cargo run --release -p raft-ext-benches --features peers -- [--chart FILE] [GROUP]...
//! ```

mod allocations;
mod chart;
#[cfg(feature = "peers")]
mod driver;
mod machine;
mod many_groups;
mod node;
#[cfg(feature = "peers")]
mod process;
mod samples;
mod table;

use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::{Parser, ValueEnum};
use raft_ext::{ClusterId, Config, MemberId, MemberInfo, Role};

#[derive(Parser)]
#[command(about = "Measures raft-ext beside its peers and prints a Markdown table")]
struct Arguments {
    /// What to measure [default: everything]. All but the first three need `--features peers`.
    groups: Vec<Group>,
    /// Also draw the headline ratios among the rows measured, as an SVG file
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
    /// Measure this zonekv binary [default: build the working tree's]
    #[cfg(feature = "peers")]
    #[arg(long, value_name = "FILE")]
    zonekv: Option<PathBuf>,
    /// Measure only these rows of `etcd-api`
    #[cfg(feature = "peers")]
    #[arg(long, value_delimiter = ',', value_name = "ROWS,...")]
    rows: Vec<process::Rows>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Group {
    /// Three nodes in memory, beside bare RawNodes
    Node,
    /// Memory and messages of idle groups, beside bare RawNodes
    Idle,
    /// Thousands of groups in memory, recovered with one signature
    ManyGroups,
    /// The driver in memory, beside openraft
    #[cfg(feature = "peers")]
    Driver,
    /// Synced puts to zonekv, beside etcd
    #[cfg(feature = "peers")]
    Puts,
    /// Linearizable reads from zonekv, beside etcd
    #[cfg(feature = "peers")]
    Reads,
    /// etcd's API on zonekv, beside etcd
    #[cfg(feature = "peers")]
    EtcdApi,
    /// Synced puts under the cross-zone rule, beside the majority rule
    #[cfg(feature = "peers")]
    CrossZone,
    /// An emergency, beside etcd's forced new cluster, and the failback after it
    #[cfg(feature = "peers")]
    Recovery,
    /// Either zone killed or frozen under load, with only the autopilot to act
    #[cfg(feature = "peers")]
    Autopilot,
    /// The time until writes resume after each kind of failure, beside etcd
    #[cfg(feature = "peers")]
    Failover,
    /// A member catching up with 1 GiB of state
    #[cfg(feature = "peers")]
    CatchUp,
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let mut groups = arguments.groups.clone();
    ensure!(!cfg!(debug_assertions), "an unoptimised build measures nothing of use; add --release");
    if groups.is_empty() {
        groups = Group::value_variants().to_vec();
    }
    #[cfg(feature = "peers")]
    prepare(&groups, arguments.zonekv.clone())?;
    println!("{}\n", machine::describe());
    table::print_header();
    let start = Instant::now();
    groups.into_iter().try_for_each(|group| measure(group, &arguments))?;
    println!("\nMeasured in {} s.", start.elapsed().as_secs());
    let Some(path) = arguments.chart else { return Ok(()) };
    let svg = chart::draw(&table::take_ratios())?;
    std::fs::write(&path, svg).with_context(|| format!("cannot write {}", path.display()))
}

#[cfg_attr(not(feature = "peers"), expect(unused_variables))]
fn measure(group: Group, arguments: &Arguments) -> Result<()> {
    match group {
        Group::Node => node::throughput(),
        Group::Idle => node::idle(),
        Group::ManyGroups => many_groups::recovery(),
        #[cfg(feature = "peers")]
        Group::Driver => driver::throughput(),
        #[cfg(feature = "peers")]
        Group::Puts => process::puts(),
        #[cfg(feature = "peers")]
        Group::Reads => process::reads(),
        #[cfg(feature = "peers")]
        Group::EtcdApi => process::etcd_api(&arguments.rows),
        #[cfg(feature = "peers")]
        Group::CrossZone => process::cross_zone(),
        #[cfg(feature = "peers")]
        Group::Recovery => process::recovery(),
        #[cfg(feature = "peers")]
        Group::Autopilot => process::autopilot(),
        #[cfg(feature = "peers")]
        Group::Failover => process::failover(),
        #[cfg(feature = "peers")]
        Group::CatchUp => process::catch_up(),
    }
}

/// Finds or builds the servers first, so that none is missed minutes into a run.
#[cfg(feature = "peers")]
fn prepare(groups: &[Group], zonekv: Option<PathBuf>) -> Result<()> {
    use Group::{Driver, EtcdApi, Failover, Idle, ManyGroups, Node, Puts, Reads, Recovery};
    if groups.iter().any(|group| matches!(group, Puts | Reads | EtcdApi | Recovery | Failover)) {
        println!("{}", process::etcd_version()?);
    }
    if groups.iter().any(|group| !matches!(group, Node | Idle | ManyGroups | Driver)) {
        process::choose_zonekv(zonekv)?;
    }
    Ok(())
}

/// The configuration of one of three founders: 1 and 2 in zone a, 3 in zone b.
fn founder(id: u64) -> Result<Config> {
    let member = |id: u64| -> Result<MemberInfo> {
        let (zone, address) = (if id < 3 { "a" } else { "b" }, format!("localhost:700{id}"));
        Ok(MemberInfo::new(MemberId(id), zone.parse()?, address.parse()?))
    };
    let mut config = Config::new(ClusterId(1), member(id)?, "1.0.0".parse()?, id);
    for id in 1..=3 {
        config.founders.push((member(id)?, Role::Voter));
    }
    Ok(config)
}
