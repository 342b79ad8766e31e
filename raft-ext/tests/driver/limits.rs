//! Back-pressure and refusals.

use std::time::Duration;

use raft_ext::driver::{Error, Options, StartFailure};
use raft_ext::limits::MAX_ENTRY_BYTES;
use raft_ext::{Refusal, StartError};

use crate::support::{Cluster, commands, poll, until};

fn admits_exactly(cluster: &Cluster, count: usize, command: &str) {
    for _ in 0..2 {
        let disk = cluster.disk(1).syncing.shut();
        let propose = || cluster[1].propose(command.to_owned());
        let admitted: Vec<_> = (0..count).map(|_| propose()).collect();
        let refused = poll(&mut propose());
        assert!(matches!(refused, std::task::Poll::Ready(Err(Error::Overloaded))));
        assert_eq!(cluster.metrics(1).pending, count as u64);
        drop(disk);
        admitted.into_iter().for_each(|reply| drop(reply.wait().unwrap()));
    }
    assert_eq!(cluster.read(1).len(), 2 * count);
    assert_eq!(cluster.metrics(1).refusals["overloaded"], 2);
}

#[test]
fn one_request_too_many_is_refused_at_once_and_has_no_effect() {
    let cluster = Cluster::new("a").with_options(|o| o.max_pending = 8).running();
    admits_exactly(&cluster, 8, "x");
}

#[test]
fn so_is_one_byte_too_many() {
    let cluster = Cluster::new("a").with_options(|o| o.max_pending_bytes = 1 << 20);
    admits_exactly(&cluster.running(), 3, &"x".repeat(300_000));
}

#[test]
fn a_command_over_the_limit_is_refused_alone() {
    let cluster = Cluster::new("aab").running();
    let largest = "x".repeat(Options::MAX_COMMAND_BYTES);
    let commands = ["a".into(), "x".repeat(MAX_ENTRY_BYTES), largest.clone(), largest + "x"];
    let [small, huge, largest, over] = commands.map(|c| cluster[2].propose(c)).map(|r| r.wait());
    assert!(small.is_ok() && largest.is_ok());
    for refused in [huge, over] {
        assert!(matches!(refused, Err(Error::Refused(Refusal::TooLarge { .. }))));
    }
}

#[test]
fn a_follower_with_a_stalled_disk_holds_up_nobody_and_hoards_nothing() {
    let cluster = Cluster::new("aab").with_options(|o| o.max_pending_bytes = 2 << 20).running();
    let disk = cluster.disk(3).syncing.shut();
    let written = commands(&"x".repeat(100_000), 60);
    cluster.write(1, &written);
    until("member 3 drops appends", || cluster.metrics(3).dropped_messages > 0);
    assert!(cluster.metrics(3).log_bytes < 4 << 20);
    drop(disk);
    until("member 3 catches up", || cluster.machine(3).commands() == written);
}

#[test]
fn unusable_options_are_refused_by_name() {
    type Spoil = fn(&mut Options);
    let cases: [(&str, Spoil); 5] = [
        ("tick", |o| o.tick = Duration::ZERO),
        ("request_timeout", |o| o.request_timeout = Duration::ZERO),
        ("max_pending", |o| o.max_pending = usize::MAX),
        ("max_pending_bytes", |o| o.max_pending_bytes = 0),
        ("snapshot_entries", |o| o.snapshot_entries = 0),
    ];
    for (name, spoil) in cases {
        let failure = Cluster::new("a").with_options(spoil).try_start(1).unwrap_err();
        assert!(
            matches!(failure, StartFailure::Node(StartError::Config(why)) if why.contains(name))
        );
    }
}
