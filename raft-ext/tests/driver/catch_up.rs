//! The log that a leader keeps for a member that is catching up.

use raft_ext::MemberId;

use crate::snapshots::left_behind;
use crate::support::{Cluster, commands, until};

/// Writes `batch` on the leader, with a snapshot after each command.
fn write_with_snapshots(cluster: &Cluster, written: &mut Vec<String>, batch: Vec<String>) {
    for command in batch.chunks(1) {
        cluster.write(1, command);
        cluster[1].snapshot().wait().unwrap();
    }
    written.extend(batch);
}

#[test]
fn one_snapshot_is_enough_however_many_are_taken_while_it_travels() {
    let (mut cluster, mut written) = left_behind(Cluster::new("aab"));
    let receiving = cluster.disk(3).filling_a_file.shut();
    cluster.start(3);
    receiving.await_arrival();
    write_with_snapshots(&cluster, &mut written, commands("meanwhile", 5));
    drop(receiving);
    assert!(cluster.read(3) == written);
    assert_eq!(cluster.metrics(3).snapshots_installed, 1);
    until("the log is given back", || cluster.metrics(1).log_entries == 0);
}

#[test]
fn the_log_is_kept_across_a_broken_link() {
    let (mut cluster, mut written) = left_behind(Cluster::new("aab"));
    let receiving = cluster.disk(3).filling_a_file.shut();
    cluster.start(3);
    receiving.await_arrival();
    cluster.wire.hold_appends_to(3);
    write_with_snapshots(&cluster, &mut written, commands("before", 2));
    drop(receiving);
    until("the snapshot is in", || cluster.metrics(3).snapshots_installed == 1);
    cluster.network.cut(MemberId(1), MemberId(3));
    cluster.wire.lose_what_waits();
    cluster.wire.open();
    write_with_snapshots(&cluster, &mut written, commands("during", 3));
    cluster.network.heal();
    assert!(cluster.read(3) == written);
    assert_eq!(cluster.metrics(3).snapshots_installed, 1);
}

#[test]
fn a_member_that_lags_but_answers_needs_no_snapshot() {
    let cluster = Cluster::new("aab").with_options(|o| o.retain_entries = 0).running();
    let written = commands("w", 6);
    cluster.write(3, &written[..1]);
    cluster.wire.hold_appends_to(3);
    cluster.write(1, &written[1..]);
    let writing = cluster.machine(1).writing.shut();
    let snapshot = cluster[1].snapshot();
    writing.await_arrival();
    cluster.wire.await_heartbeats();
    drop(writing);
    snapshot.wait().unwrap();
    cluster.wire.lose_what_waits();
    cluster.wire.open();
    assert_eq!(cluster.read(3), written);
    assert_eq!(cluster.metrics(3).snapshots_installed, 0);
}

#[test]
fn the_log_that_is_kept_has_a_limit() {
    let cluster =
        Cluster::new("aab").with_options(|o| (o.retain_entries, o.catch_up_bytes) = (0, 0));
    let (mut cluster, mut written) = (cluster.running(), commands("w", 1));
    cluster.stop(3);
    cluster.write(1, &written);
    cluster[1].snapshot().wait().unwrap();
    let receiving = cluster.disk(3).filling_a_file.shut();
    cluster.start(3);
    receiving.await_arrival();
    // Each of these adds far more to the log than to the state.
    write_with_snapshots(&cluster, &mut written, commands("x", 10));
    assert_eq!(cluster.metrics(1).log_entries, 0);
    drop(receiving);
    assert_eq!(cluster.read(3), written);
}

#[test]
fn a_member_that_writes_wait_for_is_not_held_to_the_rate() {
    let cluster = Cluster::new("aab").with_options(|o| (o.catch_up_rate, o.cache_bytes) = (1, 0));
    let (mut cluster, mut written) = left_behind(cluster);
    written.extend(commands(&"y".repeat(100_000), 3));
    cluster.write(1, &written[written.len() - 3..]);
    cluster.stop(2);
    cluster.start(3);
    written.push("last".into());
    cluster.write(1, &written[written.len() - 1..]);
    assert!(cluster.read(3) == written);
}
