//! No sequence of operations puts three release lines in a cluster, or makes two registries differ.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use raft_ext::{Binary, Change, Epoch, Event, JoinPolicy, MemberId, Registry, Role};
use raft_ext_harness::{Cluster, line};

use crate::membership::add;
use crate::support::*;

/// Two of these follow 1.3, so that "the next line" is not one line by construction.
const BINARIES: [&str; 6] = ["1.1.0", "1.2.0", "1.3.0", "1.4.0", "2.0.0/1.3", "1.5.0"];
const LINES: [&str; 4] = ["1.1", "1.2", "1.3", "1.4"];

/// Nothing waits for an outcome, so each operation races those before it.
#[derive(Clone, Debug)]
enum Op {
    Restart(u64, &'static str),
    /// Restarts each member in turn, which is what moves the cluster version.
    Roll(&'static str),
    Join {
        id: u64,
        declared: &'static str,
        runs: &'static str,
    },
    Change(u64, Change),
    Append(u64, &'static str),
    Crash(u64),
    Isolate(u64),
    Heal,
    Compact(u64),
    LoseZoneA,
    Steps(u8),
    Ticks(u64),
}

fn change() -> impl Strategy<Value = Change> {
    let member = || (1..=6u64).prop_map(MemberId);
    let policy = select(&[JoinPolicy::TargetOrNext, JoinPolicy::TargetOnly][..]);
    prop_oneof![
        6 => (select(&LINES[..]), policy).prop_map(|(target, join)| {
            Change::EnableDowngrade { target: line(target), join }
        }),
        1 => Just(Change::CancelDowngrade),
        1 => Just(Change::HoldVersion),
        2 => Just(Change::ReleaseVersion),
        1 => member().prop_map(|id| Change::Promote(vec![id])),
        1 => member().prop_map(Change::Demote),
        1 => member().prop_map(Change::Remove),
    ]
}

fn op() -> impl Strategy<Value = Op> {
    let (member, binary) = (|| 1..=6u64, || select(&BINARIES[..]));
    let join = (4..=6u64, binary(), proptest::option::weighted(0.2, binary()));
    prop_oneof![
        6 => (member(), binary()).prop_map(|(id, binary)| Op::Restart(id, binary)),
        6 => binary().prop_map(Op::Roll),
        4 => join.prop_map(|(id, declared, runs)| Op::Join { id, declared, runs: runs.unwrap_or(declared) }),
        10 => (1..=3u64, change()).prop_map(|(via, change)| Op::Change(via, change)),
        3 => (member(), select(&LINES[..])).prop_map(|(via, gate)| Op::Append(via, gate)),
        1 => member().prop_map(Op::Crash),
        1 => member().prop_map(Op::Isolate),
        3 => Just(Op::Heal),
        2 => member().prop_map(Op::Compact),
        1 => Just(Op::LoseZoneA),
        6 => any::<u8>().prop_map(|steps| Op::Steps(steps % 64)),
        8 => (1..4 * ELECTION).prop_map(Op::Ticks),
    ]
}

struct Run {
    cluster: Cluster,
    /// The first registry seen at each epoch, term and index.
    registries: BTreeMap<(Epoch, u64, u64), Arc<Registry>>,
}

impl Run {
    /// Refusals are ignored: they are how the cluster defends itself.
    fn perform(&mut self, op: Op) {
        let c = &mut self.cluster;
        match op {
            Op::Restart(id, binary) if c.ids().contains(&id) => self.restart(id, binary),
            Op::Roll(binary) => {
                for id in c.ids() {
                    self.restart(id, binary);
                    self.tick(ELECTION);
                }
            }
            Op::Join { id, declared, runs } => {
                if let Some(leader) = c.leader() {
                    c.start_change(leader, add(id, "b", declared)).ok();
                }
                if !c.ids().contains(&id) {
                    c.spawn(id, "b", runs).unwrap();
                }
            }
            Op::Change(via, change) if c.is_up(via) => drop(c.start_change(via, change)),
            Op::Append(via, gate) if c.is_up(via) => {
                c.start_append(via, gate, "k", &format!("{},", c.now()));
            }
            Op::Crash(id) => c.crash(id),
            Op::Isolate(id) => c.isolate(id),
            Op::Heal => c.heal(),
            Op::Compact(id) if c.is_up(id) => drop(c.compact(id)),
            Op::LoseZoneA => self.lose_zone_a(),
            Op::Steps(steps) => (0..steps).for_each(|_| _ = self.step()),
            Op::Ticks(ticks) => self.tick(ticks),
            _ => {}
        }
    }

    /// A member whose new binary is refused goes back to the one it had.
    fn restart(&mut self, id: u64, binary: &str) {
        if self.cluster.restart_on(id, binary).is_err() {
            self.cluster.restart(id).ok();
        }
    }

    fn lose_zone_a(&mut self) {
        self.cluster.crash_zone("a");
        self.tick(2 * ELECTION);
        let c = &mut self.cluster;
        if c.is_up(3)
            && let Ok(planning) = c.start_plan(3, lost("a"))
            && c.try_run_until(5 * ELECTION, |c| c.planned(planning).is_some())
            && let Some(Ok(plan)) = c.planned(planning)
        {
            c.start_emergency(&c.sign(&plan)).ok();
        }
    }

    fn tick(&mut self, ticks: u64) {
        for _ in 0..ticks {
            for id in self.cluster.running() {
                self.cluster.node_mut(id).tick();
            }
            while self.step() {}
        }
    }

    fn step(&mut self) -> bool {
        let moved = self.cluster.step();
        for (id, _) in self.cluster.take_events() {
            self.inspect(id);
        }
        moved
    }

    fn inspect(&mut self, id: u64) {
        let c = &self.cluster;
        let checkpoint = c.is_up(id).then(|| c.node(id).checkpoint(c.applied(id)));
        let Some(checkpoint) = checkpoint.flatten().filter(|at| at.index() > 0) else {
            return;
        };
        let registry = checkpoint.registry();
        let position = (registry.epoch(), checkpoint.term(), checkpoint.index());
        let first = self.registries.entry(position).or_insert(registry.clone());
        assert_eq!(first, registry, "member {id} at {position:?}");
        let registry = c.registry(id);
        let admitted = registry.members().iter().filter(|m| m.role != Role::Fenced);
        assert_two_lines(&registry, admitted.filter_map(|m| m.binary.as_ref()));
    }

    /// Once the cluster is at rest, the binaries that really follow its log are on two lines too.
    fn conclude(&mut self) {
        self.cluster.heal();
        for id in self.cluster.ids() {
            self.cluster.restart(id).ok();
        }
        self.tick(10 * ELECTION);
        let c = &mut self.cluster;
        if let Some(leader) = c.leader() {
            c.start_put(leader, "last", "last");
            c.tick(2 * ELECTION);
            let mut following = c.running();
            following.retain(|&id| c.value(id, "last").is_some());
            assert_two_lines(&c.registry(leader), following.iter().map(|&id| c.binary_of(id)));
            assert!(following.iter().all(|&id| c.registry(id) == c.registry(leader)));
        }
        c.verify();
    }
}

#[track_caller]
fn assert_two_lines<'a>(registry: &Registry, binaries: impl Iterator<Item = &'a Binary>) {
    let Some(cluster) = registry.cluster_version() else {
        return;
    };
    let newer: Vec<_> = binaries.filter(|binary| binary.line() != cluster).collect();
    let lines: BTreeSet<_> = newer.iter().map(|binary| binary.line()).collect();
    let follow = newer.iter().all(|binary| binary.follows() == Some(cluster));
    assert!(follow && lines.len() <= 1, "{lines:?} in a {cluster} cluster");
}

#[test]
fn no_operations_put_three_lines_in_a_cluster_or_make_two_registries_differ() {
    let cases = cases(256) as u32;
    let config = Config {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    };
    let reached = std::cell::RefCell::new(BTreeSet::new());
    let runs = (any::<u64>(), proptest::collection::vec(op(), 0..60));
    let result = TestRunner::new(config).run(&runs, |(seed, ops)| {
        let cluster = Cluster::builder("a a b").seed(seed).start();
        let mut run = Run { cluster, registries: BTreeMap::new() };
        ops.into_iter().for_each(|op| run.perform(op));
        run.conclude();
        let c = &run.cluster;
        let events = c.ids().into_iter().flat_map(|id| c.events(id));
        reached.borrow_mut().extend(events.map(|event| match event {
            Event::ClusterVersionChanged { line } => line.to_string(),
            event => event.kind().to_owned(),
        }));
        Ok(())
    });
    result.unwrap_or_else(|failure| panic!("{failure}"));
    let reached = reached.into_inner();
    for wanted in ["1.1", "1.4", "2.0", "downgrade_changed", "excluded", "rejoined"] {
        assert!(reached.contains(wanted), "no run reached {wanted}");
    }
}
