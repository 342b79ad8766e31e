//! Snapshots and compaction.

use raft_ext::MemberId;
use raft_ext::driver::TransferPhase;
use raft_ext::store::Store;

use crate::support::{Cluster, commands, eventually, until};

/// Member 3 is stopped, and can catch up only from a snapshot of several chunks.
pub fn left_behind(cluster: Cluster) -> (Cluster, Vec<String>) {
    let mut cluster = cluster.with_options(|o| o.retain_entries = 0).running();
    let written = commands(&"x".repeat(100_000), 6);
    cluster.write(3, &written[..1]);
    cluster[3].snapshot().wait().unwrap();
    cluster.stop(3);
    cluster.write(1, &written[1..]);
    cluster[1].snapshot().wait().unwrap();
    (cluster, written)
}

#[test]
fn the_log_and_the_files_stay_flat_under_steady_load() {
    let cluster = Cluster::new("aab");
    let cluster = cluster.with_options(|o| (o.snapshot_entries, o.retain_entries) = (50, 10));
    let cluster = cluster.running();
    for round in commands("w", 1000).chunks(100) {
        cluster.write(1, round);
        for id in 1..=3 {
            let store = &cluster.disk(id).memory;
            let stored = || store.entries(0, 0..u64::MAX, u64::MAX).unwrap().len();
            until("the log is short", || cluster.metrics(id).log_entries < 60 && stored() < 60);
            until("one snapshot is left", || store.files().unwrap().len() == 1);
        }
    }
    assert_eq!(cluster.read(3), commands("w", 1000));
}

#[test]
fn large_entries_bring_a_snapshot_sooner() {
    let cluster = Cluster::new("a");
    let cluster = cluster.with_options(|o| (o.snapshot_bytes, o.retain_bytes) = (500_000, 0));
    let cluster = cluster.running();
    cluster.write(1, &commands(&"x".repeat(100_000), 5));
    until("the log is dropped", || cluster.metrics(1).log_bytes == 0);
}

#[test]
fn writes_go_on_while_a_snapshot_is_written_and_are_not_in_it() {
    let (mut cluster, written) = (Cluster::new("a").running(), commands("w", 10));
    cluster.write(1, &written[..5]);
    let writing = cluster.machine(1).writing.shut();
    let snapshot = cluster[1].snapshot();
    writing.await_arrival();
    cluster.write(1, &written[5..]);
    drop(writing);
    assert_eq!(snapshot.wait().unwrap(), cluster.status(1).last_index - 5);
    cluster.stop(1);
    cluster.start_all();
    assert_eq!(cluster.read(1), written);
}

#[test]
fn a_member_receives_and_restores_a_snapshot_off_its_raft_thread() {
    let (mut cluster, mut written) = left_behind(Cluster::new("aab"));
    let (term, receiving) = (cluster.status(1).term, cluster.disk(3).filling_a_file.shut());
    let phase = |cluster: &Cluster, id| {
        let transfer = eventually("progress shows", || cluster.metrics(id).transfers.pop());
        assert!(transfer.total_bytes > 600_000 && transfer.done_bytes < transfer.total_bytes);
        transfer.phase
    };
    cluster.start(3);
    let restoring = cluster.machine(3).restoring.shut();
    written.extend(commands("meanwhile", 4));

    receiving.await_arrival();
    assert_eq!(phase(&cluster, 1), TransferPhase::Sending);
    assert_eq!(phase(&cluster, 3), TransferPhase::Receiving);
    cluster.write(1, &written[6..8]);
    drop(receiving);

    // The quorum needs member 3, whose machine is busy.
    restoring.await_arrival();
    assert_eq!(phase(&cluster, 3), TransferPhase::Restoring);
    cluster.stop(2);
    cluster.write(1, &written[8..]);
    drop(restoring);

    assert!(cluster.read(3) == written);
    assert_eq!(cluster.metrics(3).snapshots_installed, 1);
    assert_eq!(cluster.status(3).term, term);
}

#[test]
fn a_transfer_that_breaks_off_leaves_nothing_behind_and_is_tried_again() {
    let (mut cluster, written) = left_behind(Cluster::new("aab").with_redb(3));
    let receiving = cluster.disk(3).filling_a_file.shut();
    cluster.start(3);
    receiving.await_arrival();
    cluster.network.cut(MemberId(1), MemberId(3));
    drop(receiving);
    until("the transfer fails", || cluster.metrics(1).transfers.is_empty());
    assert_eq!(cluster.metrics(3).snapshots_installed, 0);
    cluster.network.heal();
    assert!(cluster.read(3) == written);
    let files = || cluster.directory(3).join("snapshots").read_dir().unwrap().count();
    until("one snapshot is left", || files() == 1);
}

#[test]
fn a_new_learner_gets_a_fresh_snapshot_without_any_write() {
    let mut cluster = Cluster::new("aab").with_options(|o| o.retain_entries = 0).running();
    cluster.write(1, &commands("w", 5));
    cluster[1].snapshot().wait().unwrap();
    cluster.add(4, 'b');
    cluster.start(4);
    assert_eq!(cluster.read(4), commands("w", 5));
}

#[test]
fn a_lagging_member_is_fed_from_the_disk_once_the_cache_has_moved_on() {
    let cluster = Cluster::new("aab").with_redb(1).with_options(|o| o.cache_bytes = 0);
    let (mut cluster, written) = (cluster.running(), commands(&"x".repeat(100_000), 60));
    cluster.stop(3);
    cluster.write(1, &written);
    cluster.start(3);
    assert!(cluster.read(3) == written);
    assert_eq!(cluster.metrics(3).snapshots_installed, 0);
}
