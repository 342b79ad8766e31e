//! What revisions mean for the quota, for lost writes, for catching up and for downgrades.

use serde_json::{Value, json};

use super::client::*;
use crate::support::*;

const NO_SPACE: &str = "ResourceExhausted etcdserver: mvcc: database space exceeded";

#[test]
fn at_the_quota_history_counts_until_it_is_compacted_and_kubernetes_can_still_compact() {
    let cluster = Cluster::init(super::ALONE, "").with("quota_mib = 1").running();
    let etcd = cluster.etcd(1);
    for size in [100_000, 1000, 0] {
        let refusal = (0..200).find_map(|_| etcd.put(put("key", vec![7; size])).err());
        assert_eq!(refusal.unwrap(), NO_SPACE);
    }
    assert_eq!(etcd.grant(0, 60).unwrap_err(), NO_SPACE);
    assert_eq!(etcd.delete(delete_under("k")).unwrap().deleted, 1);
    assert_eq!(etcd.put(put("key", "")).unwrap_err(), NO_SPACE);
    let last = etcd.txn(put_if_unmodified("compact_rev_key", 0, "1")).unwrap();
    etcd.compact(revision(last.header)).unwrap();
    etcd.put(put("key", vec![7; 100_000])).unwrap();

    // A client of /kv cannot compact, and need not.
    for _ in 0..30 {
        assert_eq!(cluster.http.insist(1, "PUT /kv/plain", &[7; 600_000]).status, 200);
        assert_eq!(cluster.http.insist(1, "DELETE /kv/plain", &[]).status, 200);
    }
}

#[test]
fn kubernetes_can_compact_however_much_was_deleted_to_make_room_but_not_fill_the_disk() {
    let cluster = Cluster::init(super::ALONE, "").with("quota_mib = 2").running();
    let etcd = cluster.etcd(1);
    let refusal = (0..50).find_map(|n| etcd.put(put(&format!("k{n:050000}"), "")).err());
    assert_eq!(refusal.unwrap(), NO_SPACE);
    etcd.delete(delete_under("k")).unwrap();
    let last = etcd.txn(put_if_unmodified("compact_rev_key", 0, "1")).unwrap();
    let refusal = (0..50).find_map(|_| etcd.put(put("compact_rev_key", [7; 50_000])).err());
    assert_eq!(refusal.unwrap(), NO_SPACE);
    etcd.compact(revision(last.header)).unwrap();
    etcd.put(put("key", "")).unwrap();
}

#[test]
fn a_member_catches_up_with_the_history_and_restarts_from_its_file_alone() {
    let cluster = Cluster::init(TWO_PLUS_ONE, "").with("snapshot_entries = 10\nretain_entries = 0");
    let mut cluster = cluster.running();
    let (first, etcd) = (cluster.etcd(3).set("a/0", "first"), cluster.etcd(1));
    cluster.kill(&[3]);
    for round in 0..25 {
        let puts = (0..100).map(|n| operation::Request::Put(put(&format!("a/{round}/{n}"), "x")));
        let txn = all_of(puts);
        eventually(|| etcd.txn(txn.clone()));
    }
    // So many keys are deleted off the Raft thread.
    let deleted = etcd.delete(delete_under("a/")).unwrap();
    assert_eq!(deleted.deleted, 2501);
    let last = revision(deleted.header);
    let history = |etcd: &Etcd| etcd.watch(watch_under("a/", first)).events_until(last);
    let wanted = history(&etcd);
    for is_first_start in [true, false] {
        cluster.start(&[3]);
        assert!(cluster.etcd(3).revision() >= last && history(&cluster.etcd(3)) == wanted);
        assert_eq!(cluster.http.metric(3, "snapshots_installed_total") > 0.0, is_first_start);
        until("it keeps a copy", || {
            cluster.etcd(3).set("filler", "");
            cluster.path("data-3/snapshots").read_dir().unwrap().count() == 0
        });
        cluster.kill(&[3]);
    }
    std::fs::remove_file(cluster.path("data-3").join(zonekv::kv::STATE_FILE)).unwrap();
    cluster.start(&[3]);
    assert_mentions(&cluster.await_failure(3), &["the store has no copy"]);
}

#[test]
fn a_downgrade_and_the_first_use_of_revisions_each_refuse_the_other() {
    let mut cluster = Cluster::init(super::ALONE, "");
    cluster.version = "1.3.0";
    let cluster = cluster.running();
    cluster.http.put(1, "key", "value");
    cluster.ok("downgrade enable 1.2");
    assert_mentions(&cluster.etcd(1).range(one("key")).unwrap_err(), &["downgrade to 1.2"]);
    cluster.ok("downgrade cancel");
    cluster.http.await_status(1, |status| status["cluster_version"] == "1.3");
    assert_eq!(cluster.etcd(1).get("key").unwrap().value, "value");
    assert_mentions(&cluster.refused("downgrade enable 1.2", "irreversible"), &["etcd's API"]);
}

#[test]
fn a_replay_brings_back_what_lost_transactions_did_but_no_key_that_had_a_lease() {
    for settings in ["", "snapshot_entries = 3\nretain_entries = 20"] {
        let mut cluster = Cluster::init(TWO_PLUS_ONE, MAJORITY).with(settings).running();
        let etcd = cluster.etcd(1);
        let [seen, _, _] = ["swapped", "kept", "gone/1"].map(|key| etcd.set(key, "old"));
        cluster.etcd(3).revision();
        cluster.stop(3);
        etcd.set("plain", "new");
        let swap = |key, seen| etcd.txn(put_if_unmodified(key, seen, "new")).unwrap().succeeded;
        assert_eq!(
            [swap("swapped", seen), swap("kept", seen), swap("never", seen)],
            [true, false, false]
        );
        let lease = etcd.grant(0, 600).unwrap().id;
        etcd.put(PutRequest { lease, ..put("leased", "new") }).unwrap();
        etcd.compact(revision(etcd.delete(delete_under("gone/")).unwrap().header)).unwrap();
        cluster.stop(1);
        cluster.kill(&[2]);
        cluster.start(&[3]);
        cluster.recover("--lost-zone a", "may-lose");
        cluster.start(&[1, 2]);
        cluster.fail_back(3, &[1, 2]);

        let export = cluster.text("--node 1 quarantine export");
        let lines = export.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        let mut ops: Vec<_> =
            lines.filter(|it| it["compacted"] == false).map(|it| it["op"].clone()).collect();
        ops.dedup();
        assert_eq!(ops, ["put", "put-if", "grant", "put-if", "delete-range", "compact"]);
        let replay = cluster.ok("quarantine replay");
        assert_eq!(replay["written"], json!(["gone/1", "plain", "swapped"]), "{replay:#}");
        let mut left: Vec<_> = replay["left"]
            .as_array()
            .unwrap()
            .iter()
            .map(|it| it["key"].as_str().unwrap())
            .collect();
        left.sort_unstable();
        assert_eq!(left, ["gone/ to gone0", "leased"], "{replay:#}");
        let keys = ["plain", "swapped", "kept", "never", "gone/1", "leased"];
        let values = keys.map(|key| cluster.http.get(3, key).unwrap_or("-".into()));
        assert_eq!(values.join(" "), "new new old - - -");
    }
}
