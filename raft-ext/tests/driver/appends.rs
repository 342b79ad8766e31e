//! What a leader puts on a narrow link.

use crate::support::{Cluster, commands, until};

const SIZE: usize = 600_000;

/// Appends to member 3 wait, and its leader has been told that the last was lost. The leader thus
/// probes it: raft-rs sends the same entries after every heartbeat.
fn probing() -> (Cluster, Vec<String>) {
    let mut cluster = Cluster::new("aab").running();
    let written = ["small".to_owned(), "x".repeat(SIZE)];
    cluster.stop(3);
    cluster.write(1, &written[..1]);
    cluster.wire.hold_appends_to(3);
    cluster.start(3);
    // The small entry must be on its way again first, or the large one would rightly be rejected.
    cluster.wire.await_heartbeats();
    cluster.write(1, &written[1..]);
    cluster.wire.await_heartbeats();
    (cluster, written.into())
}

#[test]
fn a_large_entry_is_not_sent_again_while_it_is_on_its_way() {
    let (cluster, written) = probing();
    assert_eq!(cluster.wire.entry_bytes() / SIZE, 1);
    cluster.wire.open();
    assert!(cluster.read(3) == written);
    assert_eq!(cluster.wire.entry_bytes() / SIZE, 1);
}

#[test]
fn a_large_entry_that_is_lost_in_silence_is_sent_again() {
    let (cluster, written) = probing();
    cluster.wire.lose_what_waits();
    cluster.wire.open();
    assert!(cluster.read(3) == written);
}

#[test]
fn a_backlog_enters_the_link_a_window_at_a_time_and_each_entry_once() {
    let cluster =
        Cluster::new("aab").with_options(|o| o.max_inflight_bytes = 8 * SIZE as u64).running();
    cluster.write(3, &commands("first", 1));
    cluster.wire.hold_appends_to(3);
    cluster.write(1, &commands(&"x".repeat(SIZE), 30));
    cluster.wire.await_heartbeats();
    assert_eq!(cluster.wire.entry_bytes() / SIZE, 8);
    cluster.wire.open();
    assert_eq!(cluster.read(3).len(), 31);
    assert_eq!(cluster.wire.entry_bytes() / SIZE, 30);
}

#[test]
fn followers_learn_of_the_last_commit_without_a_heartbeat() {
    let mut cluster = Cluster::new("aab");
    cluster.members.values_mut().for_each(|member| member.config.raft.heartbeat_tick = 19_000);
    let cluster = cluster.running();
    for (id, count) in [(1, 1), (1, 2), (2, 3)] {
        cluster.write(id, &[format!("w{count}")]);
        until("all apply it", || (1..=3).all(|id| cluster.machine(id).commands().len() == count));
    }
}
