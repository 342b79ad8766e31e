//! What a leader puts on a narrow link.

use std::time::Instant;

use raft_ext::application_entry;
use raft_ext::raft::eraftpb::Entry;

use crate::support::{Cluster, commands, until};

const SIZE: usize = 600_000;

/// Member 3 has lost a large entry, and appends to it now wait. Its leader thus probes it: raft-rs
/// sends the same entry after every heartbeat.
fn probing() -> (Cluster, Vec<String>) {
    let cluster = Cluster::new("aab").running();
    let written = ["x".repeat(SIZE)];
    cluster.wire.hold_appends_to(3);
    cluster.wire.open();
    cluster.wire.await_heartbeats();
    cluster.partition(&[1], &[3]);
    cluster.write(1, &written);
    cluster.wire.await_heartbeats();
    cluster.wire.hold_appends_to(3);
    cluster.network.heal();
    until("the entry is on its way", || cluster.wire.entry_bytes() >= SIZE);
    (cluster, written.into())
}

/// The most times that an entry can have been overdue, each of which takes over a second.
fn repeats_since(start: Instant) -> usize {
    start.elapsed().as_secs() as usize
}

#[test]
fn a_large_entry_is_not_sent_again_while_it_is_on_its_way() {
    let (start, (cluster, written)) = (Instant::now(), probing());
    cluster.wire.await_heartbeats();
    cluster.wire.open();
    assert!(cluster.read(3) == written);
    assert!(cluster.wire.entry_bytes() / SIZE <= 1 + repeats_since(start));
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
    let start = Instant::now();
    cluster.write(1, &commands(&"x".repeat(SIZE), 30));
    cluster.wire.await_heartbeats();
    assert!((8..=8 + repeats_since(start)).contains(&(cluster.wire.entry_bytes() / SIZE)));
    cluster.wire.open();
    assert_eq!(cluster.read(3).len(), 31);
    assert!(cluster.wire.entry_bytes() / SIZE <= 30 + repeats_since(start));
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

/// A follower that stored such an append would hold two changes of members that it has not applied,
/// and could be elected by a quorum that no longer counts.
#[test]
fn an_append_with_a_control_entry_says_that_the_one_before_it_is_committed() {
    let mut cluster = Cluster::new("aab").running();
    cluster.read(3);
    cluster.stop(3);
    (4..=6).for_each(|id| cluster.add(id, 'a'));
    cluster.wire.hold_appends_to(3);
    cluster.start(3);
    until("the backlog is sent thrice", || cluster.wire.appends().len() >= 3);
    cluster.wire.await_heartbeats();

    let is_control =
        |e: &&Entry| !e.context.is_empty() && application_entry((*e).clone()).is_none();
    let mut checked = 0;
    for append in cluster.wire.appends() {
        if let Some(before) = append.entries.iter().filter(is_control).nth_back(1) {
            assert!(append.commit >= before.index, "{} is below {}", append.commit, before.index);
            checked += 1;
        }
    }
    assert!(checked > 0);
}

/// raft-rs leaves an append empty only at the end of its log, which no commit index is past.
#[test]
fn no_append_has_had_its_entries_taken_out() {
    let cluster = Cluster::new("aab").with_options(|o| o.max_inflight_bytes = 1).running();
    cluster.read(3);
    cluster.wire.hold_appends_to(3);
    cluster.write(1, &commands(&"x".repeat(SIZE), 3));
    cluster.wire.await_heartbeats();
    cluster.wire.open();
    assert_eq!(cluster.read(3).len(), 3);
    for append in cluster.wire.appends().iter().filter(|append| append.entries.is_empty()) {
        assert!(append.commit <= append.index, "{append:?}");
    }
}
