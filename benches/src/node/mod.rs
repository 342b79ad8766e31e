//! `Node` beside the `RawNode` it wraps: one thread, one loop, raft-rs's `MemStorage`.

mod bare;
mod group;
mod layered;

use std::time::{Duration, Instant};

use anyhow::Result;
use raft_ext::raft::storage::MemStorage;

use self::bare::Bare;
use self::group::{Group, Member, Settings};
use self::layered::Layered;
use crate::allocations;
use crate::samples::{Samples, Unit, turns};
use crate::table::Row;

const ROUNDS: usize = 61;
const TURN: Duration = Duration::from_millis(20);
const IDLE_GROUPS: usize = 10_000;
const IDLE_TICKS: usize = 21;

/// What the leader is given in each cycle.
#[derive(Clone, Copy)]
struct Load {
    proposals: usize,
    bytes: usize,
}

pub fn throughput() -> Result<()> {
    let batching = Settings::default();
    // `Config::new` leaves `batch_append` off.
    let default = Settings { batch_append: false, ..batching };
    for (proposals, settings) in [(1, batching), (256, batching), (256, default)] {
        for bytes in [64, 1024] {
            compare_rates(Load { proposals, bytes }, settings)?;
        }
    }
    compare_rates(Load { proposals: 1, bytes: 64 }, default)?;
    for proposals in [1, 256] {
        compare_rates(Load { proposals, bytes: 64 }, Settings { encodes: true, ..default })?;
    }
    [1, 256].into_iter().try_for_each(compare_allocations)
}

fn compare_rates(load: Load, base: Settings) -> Result<()> {
    let settings = |emergencies| Settings { emergencies, ..base };
    let mut bare = Group::<Bare>::elect(settings(false))?;
    let mut ours = [Group::<Layered>::elect(settings(false))?, Group::elect(settings(true))?];
    let mut rates: [Samples; 3] = Default::default();
    for turn in (0..ROUNDS).flat_map(turns::<3>) {
        rates[turn].push(match ours.get_mut(turn) {
            Some(ours) => rate(ours, load)?,
            None => rate(&mut bare, load)?,
        });
    }
    let Load { proposals, bytes } = load;
    let batching = if base.batch_append { "" } else { ", no `batch_append`" };
    let encoded = if base.encodes { ", encoded" } else { "" };
    for (ours, emergencies) in rates.iter().zip(["off", "on"]) {
        let work = format!(
            "Nodes, {proposals} × {bytes} B a cycle{batching}{encoded}, emergencies {emergencies}"
        );
        let row = Row::compare(&work, Unit::PerSecond, ours, ("`RawNode`", &rates[2]));
        row.at_least(0.9).print();
    }
    Ok(())
}

/// Entries a second, over one turn.
fn rate<M: Member>(group: &mut Group<M>, load: Load) -> Result<f64> {
    let (start, mut entries) = (Instant::now(), 0);
    while start.elapsed() < TURN {
        entries += commit(group, load)?;
    }
    Ok(entries as f64 / start.elapsed().as_secs_f64())
}

/// Commits about a thousand entries, then ticks and compacts as a real loop would.
fn commit<M: Member>(group: &mut Group<M>, load: Load) -> Result<usize> {
    let cycles = 1024 / load.proposals;
    (0..cycles).try_for_each(|_| group.cycle(load.proposals, load.bytes))?;
    group.tick()?;
    group.compact()?;
    Ok(cycles * load.proposals)
}

fn compare_allocations(proposals: usize) -> Result<()> {
    let load = Load { proposals, bytes: 64 };
    let ours = allocations_per_entry::<Layered>(load)?;
    let bare = allocations_per_entry::<Bare>(load)?;
    let work = format!("Allocations per entry, {proposals} a cycle, emergencies on");
    let row = Row::new(work, format!("{ours:.2}")).beside(format!("`RawNode` {bare:.2}"));
    row.target("none added", ours < bare + 0.005).print();
    Ok(())
}

fn allocations_per_entry<M: Member>(load: Load) -> Result<f64> {
    let mut group = Group::<M>::elect(Settings::default())?;
    let mut run = || (0..16).map(|_| commit(&mut group, load)).sum::<Result<usize>>();
    run()?; // Lets reused buffers reach their size.
    let before = allocations::calls();
    let entries = run()?;
    Ok((allocations::calls() - before) as f64 / entries as f64)
}

pub fn idle() -> Result<()> {
    let (mut ours, mut bare) = (Idle::<Layered>::new()?, Idle::<Bare>::new()?);
    for turn in (0..IDLE_TICKS).flat_map(turns::<2>) {
        match turn {
            0 => ours.tick()?,
            _ => bare.tick()?,
        }
    }
    let (sent, bare_sent) = (ours.messages_per_tick(), bare.messages_per_tick());
    Row::new("10,000 idle groups, messages per group and tick", format!("{sent:.2}"))
        .beside(format!("`RawNode` {bare_sent:.2}"))
        .target("none added", sent <= bare_sent)
        .print();
    let work = "10,000 idle groups, time to tick all";
    Row::compare(work, Unit::Seconds, &ours.times, ("`RawNode`", &bare.times)).at_most(1.3).print();
    let (bytes, bare_bytes) = (ours.bytes_per_node(), bare.bytes_per_node());
    Row::new("10,000 idle groups, memory per node", format!("{bytes} B"))
        .beside(format!("`RawNode` {bare_bytes} B"))
        .target("≤ 1024 B more", bytes - bare_bytes <= 1024)
        .print();
    let mut thrifty = Idle::<Bare>::new()?;
    thrifty.groups.iter_mut().flat_map(|group| &mut group.members).for_each(Bare::free_buffers);
    Row::new("The same, if the embedder frees `RawNode`'s idle buffers", format!("{bytes} B"))
        .beside(format!("`RawNode` {} B", thrifty.bytes_per_node()))
        .print();
    Ok(())
}

struct Idle<M: Member> {
    groups: Vec<Group<M>>,
    messages: usize,
    times: Samples,
}

impl<M: Member> Idle<M> {
    fn new() -> Result<Self> {
        let groups = (0..IDLE_GROUPS).map(|_| Group::elect(Settings::default()));
        Ok(Self { groups: groups.collect::<Result<_>>()?, messages: 0, times: Samples::default() })
    }

    fn tick(&mut self) -> Result<()> {
        let start = Instant::now();
        for group in &mut self.groups {
            self.messages += group.tick()?;
        }
        self.times.push(start.elapsed().as_secs_f64());
        Ok(())
    }

    fn messages_per_tick(&self) -> f64 {
        self.messages as f64 / (IDLE_GROUPS * IDLE_TICKS) as f64
    }

    /// What dropping the nodes frees while their logs are kept, the nodes' own size included.
    fn bytes_per_node(self) -> i64 {
        let mut members: Vec<M> = self.groups.into_iter().flat_map(|g| g.members).collect();
        members.shrink_to_fit();
        let logs: Vec<MemStorage> = members.iter().map(|m| m.log().clone()).collect();
        let before = allocations::live_bytes();
        drop(members);
        (before - allocations::live_bytes()) / logs.len() as i64
    }
}
