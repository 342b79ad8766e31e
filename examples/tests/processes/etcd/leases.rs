//! Leases, and the timers that end them.

use std::time::{Duration, Instant};

use rustix::process::Signal;

use super::alone;
use super::client::*;
use crate::support::*;

fn leased(etcd: &Etcd, keys: &[&str], ttl: i64) -> i64 {
    let lease = eventually(|| etcd.grant(0, ttl)).id;
    for key in keys {
        eventually(|| etcd.put(PutRequest { lease, ..put(key, "x") }));
    }
    lease
}

#[test]
fn a_lease_ends_no_sooner_than_its_time_after_the_last_renewal_though_its_keys_were_compacted() {
    let (_cluster, etcd) = alone();
    let lease = leased(&etcd, &["k/1", "k/2"], 4);
    etcd.compact(etcd.set("other", "x")).unwrap();
    let mut watch = etcd.watch(watch_under("k/", 0));
    until("it is not counted down", || etcd.time_to_live(lease).unwrap().remaining <= 2);
    let renewed = Instant::now();
    assert_eq!(etcd.renew(lease).unwrap().ttl, 4);

    let ended = watch.next().events;
    assert!(renewed.elapsed() >= Duration::from_secs(4));
    assert!(ended.len() == 2 && modified(&ended[0]) == modified(&ended[1]), "{ended:?}");
    assert!(ended.iter().all(|event| event.is_delete && event.prev_kv.is_some()));
    assert_eq!(
        (etcd.renew(lease).unwrap().ttl, etcd.time_to_live(lease).unwrap().remaining),
        (0, -1)
    );
    assert_eq!(etcd.revoke(lease).unwrap_err(), "NotFound etcdserver: requested lease not found");
}

#[test]
fn the_time_in_which_the_leader_is_frozen_ends_no_lease() {
    let (mut cluster, etcd) = alone();
    let mut watch = etcd.watch(watch_under("k", 0));
    let (granted, lease) = (Instant::now(), leased(&etcd, &["k"], 4));
    until("it is not counted down", || etcd.time_to_live(lease).unwrap().remaining <= 3);
    let freeze = Duration::from_secs(4);
    cluster.signal(1, Signal::STOP);
    std::thread::sleep(freeze);
    cluster.signal(1, Signal::CONT);
    while !watch.next().events.iter().any(|event| event.is_delete) {}
    assert!(granted.elapsed() >= freeze + Duration::from_secs(3));
}

#[test]
fn a_new_leader_counts_every_lease_down_anew_and_then_ends_it() {
    let mut cluster = Cluster::init(TWO_PLUS_ONE, "").running();
    let leader = cluster.leader(1);
    let etcd = cluster.etcd(leader % 3 + 1);
    let lease = leased(&etcd, &["k"], 5);
    until("it is not counted down", || {
        etcd.time_to_live(lease).is_ok_and(|now| now.remaining <= 3)
    });
    let (leader, lost) = (cluster.leader(1), Instant::now());
    cluster.kill(&[leader]);
    let etcd = cluster.etcd(leader % 3 + 1);
    until("it never ends", || etcd.get("k").is_none());
    assert!(lost.elapsed() >= Duration::from_secs(5));
}
