//! The in-memory network.

use std::io::{Cursor, Read};
use std::sync::Arc;

use raft_ext::MemberId;
use raft_ext::transport::{MemoryNetwork, MemoryTransport, Transport};

use crate::support::{Member, Milestone, envelope, pattern, snapshot, stalled_body};

fn join(network: &MemoryNetwork, id: u64) -> Member<MemoryTransport> {
    Member::start(id, network.transport(MemberId(id)), Arc::default())
}

#[test]
fn a_batch_has_arrived_in_order_when_flush_returns() {
    let network = MemoryNetwork::new();
    let [mut one, two, three] = [1, 2, 3].map(|id| join(&network, id));
    for (to, number) in [(2, 1), (3, 2), (2, 3)] {
        one.transport.send(envelope(1, to, number, 0));
    }
    one.transport.flush();
    assert_eq!((two.numbers(), three.numbers()), (vec![1, 3], vec![2]));
}

#[test]
fn a_cut_is_one_way_and_a_partition_both_until_healed() {
    let network = MemoryNetwork::new();
    let [mut one, mut two] = [1, 2].map(|id| join(&network, id));
    let mut exchange = |number| {
        one.send(2, number, 0);
        two.send(1, number, 0);
    };
    network.cut(MemberId(1), MemberId(2));
    exchange(1);
    network.partition(&[MemberId(1)], &[MemberId(2)]);
    exchange(2);
    network.heal();
    exchange(3);
    assert_eq!((one.numbers(), two.numbers()), (vec![1, 3], vec![3]));
    assert!(one.found_unreachable(2));
}

#[test]
fn dropping_a_transport_removes_it_but_not_its_successor() {
    let network = MemoryNetwork::new();
    let [mut one, old, new] = [1, 2, 2].map(|id| join(&network, id));
    drop(old);
    one.send(2, 1, 0);
    assert_eq!(new.numbers(), [1]);
    drop(new);
    one.send(2, 2, 0);
    assert!(one.found_unreachable(2));
}

#[test]
fn a_snapshot_arrives_whole() {
    let network = MemoryNetwork::new();
    let [mut one, two] = [1, 2].map(|id| join(&network, id));
    assert!(one.send_snapshot(2, Cursor::new(pattern(100_000))).succeeded());
    let received = two.mailbox.snapshots.lock().unwrap().remove(0);
    assert!(received.unwrap() == pattern(100_000));
}

#[test]
fn a_cut_fails_a_snapshot_under_way_at_both_ends() {
    let network = MemoryNetwork::new();
    let [mut one, two] = [1, 2].map(|id| join(&network, id));
    let (release, stall) = stalled_body();
    let milestone = Milestone::default();
    let body = b"first".chain(milestone.clone()).chain(stall).chain(&b"last"[..]);
    let (snapshot, report) = snapshot(1, 2, body);
    one.transport.send_snapshot(snapshot);
    milestone.await_reader();
    network.cut(MemberId(1), MemberId(2));
    drop(release);
    assert!(!report.succeeded());
    assert!(two.mailbox.snapshots.lock().unwrap()[0].is_err());
}
