//! What clients see of a member that cannot serve, of an emergency and of a restore.

use super::client::*;
use super::{ALONE, alone};
use crate::support::*;

#[test]
fn a_member_that_cannot_serve_sends_its_clients_elsewhere() {
    let mut cluster = Cluster::init("--member 1:a --member 2:b", "").running();
    let written = cluster.etcd(1).set("k", "x");
    let (etcd, mut watch) = (cluster.etcd(1).once(), cluster.etcd(1).watch(watch_under("k", 0)));
    cluster.kill(&[2]);
    assert_eq!(watch.end(), STOPPED);

    let said = [etcd.put(put("k", "y")).err(), etcd.range(one("k")).err(), etcd.grant(0, 9).err()];
    assert_eq!(said.map(Option::unwrap), [ELSEWHERE; 3]);
    assert_eq!([etcd.try_stream().err(), etcd.renew(1).err()].map(Option::unwrap), [STOPPED; 2]);
    assert!(!etcd.status().unwrap().errors.is_empty());
    assert_eq!(etcd.range(RangeRequest { serializable: true, ..one("k") }).unwrap().count, 1);
    cluster.start(&[2]);
    assert_eq!(etcd.get("k").unwrap().mod_revision, written);
}

#[test]
fn so_does_a_member_that_hears_its_leader_and_is_long_in_catching_up() {
    let cluster = Cluster::init("--member 1:a --member 2:b:learner", "").proxied();
    let mut cluster = cluster.with("snapshot_entries = 10\nretain_entries = 0").running();
    let (etcd, seen) = (cluster.etcd(1), cluster.etcd(2).set("k", "x"));
    cluster.stop(2);
    let last = (0..40).map(|n| etcd.set("k", vec![n; 50_000])).max().unwrap();
    cluster.network.ration(1 << 20);
    cluster.start(&[2]);
    cluster.http.await_status(2, |status| status["leader"] == 1 && status["unavailable"].is_null());

    let late = cluster.etcd(2).once();
    let said = late.try_stream().map_or_else(std::convert::identity, |mut stream| {
        stream.create(watch_under("k", last));
        stream.end()
    });
    assert_eq!(said, STOPPED);
    until("its calls time out", || late.range(one("k")).unwrap_err() == ELSEWHERE);
    assert_eq!(late.put(put("k", "y")).unwrap_err(), ELSEWHERE);
    cluster.network.heal();
    let events = cluster.etcd(2).watch(watch_under("k", seen + 1)).events_until(last);
    assert_eq!(Vec::from_iter(events.iter().map(modified)), Vec::from_iter(seen + 1..=last));
}

#[test]
fn a_write_that_may_yet_commit_is_reported_as_timed_out() {
    let cluster = Cluster::init("--member 1:a --member 2:b", "").proxied();
    let cluster = cluster.with("request_timeout_ms = 300").running();
    cluster.etcd(1).set("k", "x");
    // A leader that has already noticed the cut refuses the write, which is as true.
    let said = eventually(|| {
        cluster.network.heal();
        cluster.await_healthy(1);
        let leader = cluster.leader(1);
        cluster.network.partition(&[1], &[2]);
        let said = cluster.etcd(leader).once().put(put("k", "y")).unwrap_err();
        if said == ELSEWHERE { Err(said) } else { Ok(said) }
    });
    assert_eq!(said, "Unavailable etcdserver: request timed out");
}

#[test]
fn a_member_that_is_stopped_ends_its_streams_so_that_they_are_resumed() {
    let (mut cluster, etcd) = alone();
    let mut watch = etcd.watch(watch_under("k", 0));
    cluster.stop(1);
    assert_eq!(watch.end(), STOPPED);
}

/// The next answer that is not a creation. If the stream has ended, it is resumed from `next`.
fn next_or_resumed(etcd: &Etcd, mut watch: Watches, next: i64) -> WatchResponse {
    watch.within(std::time::Duration::from_secs(60)).map(Option::unwrap).unwrap_or_else(|said| {
        assert_eq!(said, STOPPED);
        etcd.watch(watch_under("k", next)).next()
    })
}

#[test]
fn a_lossless_emergency_changes_no_revision_and_costs_no_event_or_lease() {
    let mut cluster = Cluster::init(TWO_PLUS_ONE, CROSS_ZONE).running();
    let (lost, etcd) = (cluster.etcd(1), cluster.etcd(3));
    let lease = eventually(|| lost.grant(0, 600)).id;
    let watch = etcd.watch(watch_under("k", 0));
    let before = lost.set("other", "x");
    cluster.kill(&[1, 2]);
    cluster.recover("--lost-zone a", "lossless");

    assert_eq!(etcd.revision(), before);
    let after = etcd.set("k", "x");
    assert_eq!(modified(&next_or_resumed(&etcd, watch, before + 1).events[0]), before + 1);
    assert!(after > before && etcd.renew(lease).unwrap().ttl == 600);
}

#[test]
fn after_a_loss_of_writes_no_revision_or_lease_is_used_again_and_every_watch_is_cancelled() {
    let mut cluster = Cluster::init(TWO_PLUS_ONE, MAJORITY).proxied().running();
    let (lost, etcd) = (cluster.etcd(1), cluster.etcd(3));
    let shared = etcd.set("k", "kept");
    let watch = etcd.watch(watch_under("k", shared + 1));
    cluster.network.partition(&[1, 2], &[3]);
    let (lost_revision, lost_lease) = (lost.set("k", "lost"), eventually(|| lost.grant(0, 600)).id);
    cluster.kill(&[1, 2]);
    cluster.recover("--lost-zone a", "may-lose");

    let now = etcd.revision();
    assert!(now > lost_revision + 1_000_000);
    assert_eq!(etcd.get("k").unwrap().value, "kept");
    assert_eq!(etcd.range(RangeRequest { revision: shared, ..one("k") }).unwrap_err(), COMPACTED);
    let from_the_lost_zone = etcd.watch(watch_under("k", lost_revision + 1)).next();
    for ended in [next_or_resumed(&etcd, watch, shared + 1), from_the_lost_zone] {
        assert!(ended.canceled && ended.compact_revision > lost_revision, "{ended:?}");
    }
    assert!((0..3).all(|_| eventually(|| etcd.grant(0, 600)).id != lost_lease));

    cluster.network.heal();
    cluster.start(&[1, 2]);
    cluster.fail_back(3, &[1, 2]);
    let mut returned = lost.watch(watch_under("k", now + 1));
    let events = returned.events_until(etcd.set("k", "new"));
    assert_eq!(events[0].prev_kv.as_ref().unwrap().value, "kept");
}

/// A new cluster with what `old` had in its `saved.backup`.
fn restored(old: &Cluster, members: &str, options: &str) -> Cluster {
    let backup = old.path("saved.backup");
    Cluster::init(members, &format!("{options} --from-backup {}", backup.display()))
}

/// A new revision, and a new lease's id.
fn next_numbers(etcd: &Etcd) -> [i64; 2] {
    [etcd.set("k", "next"), eventually(|| etcd.grant(0, 600)).id]
}

#[test]
fn a_restored_cluster_begins_above_every_revision_of_the_old_one() {
    let (cluster, etcd) = alone();
    let saved = etcd.set("k", "saved");
    cluster.ok("backup saved.backup");
    let lost = etcd.set("k", "lost");
    let cluster = restored(&cluster, ALONE, "").running();
    let etcd = cluster.etcd(1);
    assert_eq!(etcd.get("k").map(|kv| (kv.mod_revision, kv.value)), Some((saved, bytes("saved"))));
    assert!(etcd.watch(watch_under("k", lost + 1)).next().compact_revision > lost);

    // This one is ahead of the clock, and each restore of it must pass the one before.
    cluster.ok("backup saved.backup");
    let [first, second] =
        [(); 2].map(|()| next_numbers(&restored(&cluster, ALONE, "").running().etcd(1)));
    assert!(second[0] > first[0] && second[1] > first[1], "{first:?} {second:?}");
}

#[test]
fn the_end_of_a_conflict_passes_every_revision_and_lease_of_a_rival_that_has_leapt() {
    // A restore leaves the revision ahead of the clock, as a rival's fast clock would.
    let (origin, etcd) = alone();
    etcd.set("k", "shared");
    origin.ok("backup saved.backup");
    let mut cluster = restored(&origin, TWO_PLUS_ONE, CROSS_ZONE).proxied().running();
    cluster.kill(&[2]);
    cluster.network.partition(&[1, 2], &[3]);
    cluster.out_of_reach(&[2, 3], || cluster.recover("--survivor 1", "may-lose"));
    cluster.out_of_reach(&[1, 2], || cluster.recover("--lost-zone a", "lossless"));
    let lost = next_numbers(&cluster.etcd(1));

    cluster.network.heal();
    cluster.http.await_status(3, |status| status["mode"] == "conflict");
    cluster.recover("--resolve-conflict --node 3", "may-lose");
    let (etcd, next) = (cluster.etcd(3), next_numbers(&cluster.etcd(3)));
    assert!(next[0] > lost[0] && next[1] > lost[1], "{lost:?} {next:?}");
    assert!(etcd.watch(watch_under("k", lost[0] + 1)).next().compact_revision > lost[0]);
}
