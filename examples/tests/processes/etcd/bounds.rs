//! Clients that ask for too much, or read too little.

use std::io::{Read, Write};
use std::net::TcpStream;

use zonekv::limits::MAX_WATCHES_PER_CONNECTION;

use super::client::*;
use super::frames::{PREFACE, frame, range_call};
use super::{ALONE, alone};
use crate::support::*;

#[test]
fn a_watcher_that_does_not_read_holds_nobody_up_and_later_gets_everything() {
    let (cluster, etcd) = alone();
    let [mut slow, mut overtaken, mut prompt] =
        [(); 3].map(|()| cluster.etcd(1).watch(watch_under("k", 0)));
    // Far more than fits between the member and a client.
    let written = Vec::from_iter((0..60).map(|n| {
        let written = etcd.set("k", vec![n; 256 << 10]);
        assert_eq!(prompt.events_until(written).len(), 1);
        written
    }));
    assert_eq!(Vec::from_iter(slow.events_until(written[59]).iter().map(modified)), written);

    etcd.compact(written[59]).unwrap();
    let mut seen = Vec::new();
    let ended = std::iter::repeat_with(|| overtaken.next()).find(|answer| {
        seen.extend(answer.events.iter().map(modified));
        answer.canceled
    });
    assert!(written.starts_with(&seen), "{seen:?}");
    assert_eq!(ended.unwrap().compact_revision, written[59]);
}

#[test]
fn one_connection_gets_its_share_of_watches_and_others_still_get_theirs() {
    let (cluster, etcd) = alone();
    let mut greedy = etcd.stream();
    // A watch counts for more the longer its keys are.
    let (key, most) = ("k".repeat(63 << 10), MAX_WATCHES_PER_CONNECTION / 64);
    let large = CreateWatch { key: bytes(key), ..Default::default() };
    for _ in 0..most {
        greedy.create(large.clone());
        assert!(!greedy.next().canceled);
    }
    greedy.create(watch_under("k", 0));
    let refused = greedy.next();
    assert!(refused.created && refused.canceled);
    assert_eq!(refused.cancel_reason, "etcdserver: too many requests");

    let mut other = cluster.etcd(1).watch(watch_under("k", 0));
    assert_eq!(other.events_until(etcd.set("k", "x")).len(), 1);
    greedy.cancel(0);
    greedy.create(watch_under("k", 0));
    assert!(greedy.next().canceled && !greedy.next().canceled);
    greedy.create(watch_under(&"k".repeat(1 << 20), 0));
    assert_eq!(greedy.end(), "InvalidArgument etcdserver: request is too large");
}

/// Asks for the keys under `k` so many times, and leaves the member no room to answer.
fn ask_without_reading(port: u16, times: u32) -> TcpStream {
    let mut bytes = [PREFACE, &frame(4, 0, 0, &[])[..]].concat();
    for stream in (1..2 * times).step_by(2) {
        bytes.extend(range_call(stream, "k"));
    }
    let mut connection = TcpStream::connect(("127.0.0.1", port)).unwrap();
    connection.write_all(&bytes).unwrap();
    connection
}

#[test]
fn clients_that_leave_large_answers_unread_get_a_bounded_share_and_are_then_disconnected() {
    let mut cluster = Cluster::init(ALONE, "").with("client_timeout_ms = 600000").running();
    let etcd = cluster.etcd(1);
    (0..4).for_each(|n| _ = etcd.set(&format!("k{n}"), vec![n; 1 << 20]));
    // Together they ask for 20 GiB.
    let hoarders = [(); 10].map(|()| ask_without_reading(cluster.http.port(1), 500));
    hoarders.iter().for_each(|hoarder| hoarder.set_nonblocking(true).unwrap());
    until("no connection is closed", || {
        assert_eq!(etcd.range(under("k")).unwrap().count, 4);
        hoarders.iter().any(|mut hoarder| match hoarder.read_to_end(&mut Vec::new()) {
            Err(error) => error.kind() != std::io::ErrorKind::WouldBlock,
            Ok(_) => true,
        })
    });
    let status = format!("/proc/{}/status", cluster.sandbox.process(1).unwrap().id());
    let status = std::fs::read_to_string(status).unwrap();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    assert!(peak.trim_end_matches("kB").trim().parse::<u64>().unwrap() < 1 << 20, "{peak}");
}

#[test]
fn a_client_past_the_limit_of_connections_is_turned_away_and_operators_are_not() {
    let cluster = Cluster::init(ALONE, "").with("max_connections = 2").running();
    let mut admitted = Vec::new();
    until("every connection is admitted", || {
        let etcd = cluster.etcd(1).once();
        let is_refused = etcd.status().is_err();
        admitted.push(etcd);
        is_refused
    });
    assert!(admitted.len() <= 3);
    assert_eq!(cluster.http.ask(1, "GET /status", &[]).status, 200);
}
