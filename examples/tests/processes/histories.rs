//! What a client has seen in one history counts for nothing in another.

use crate::support::*;

/// The status of the first answer to a guarded write that says what became of it.
#[track_caller]
fn guarded(cluster: &Cluster, id: u64, guard: &str) -> u16 {
    let headers = [("Raft-If-Unmodified", guard)];
    eventually(|| match cluster.http.send(id, "PUT /kv/lock", &headers, b"guarded").unwrap() {
        answer if answer.status == 503 => Err(answer.text()),
        answer => Ok(answer.status),
    })
}

/// The two guards that a read of the key gives: its bare index, and its position.
fn read(cluster: &Cluster, id: u64) -> [String; 2] {
    let answer = cluster.http.insist(id, "GET /kv/lock", &[]);
    ["Raft-Index", "Raft-Position"].map(|name| answer.header(name).to_owned())
}

/// Moves the log on past `index`, so that a guard is not refused merely for being ahead of it.
fn write_past(cluster: &Cluster, id: u64, index: &str) {
    until("the log is short", || cluster.http.put(id, "filler", "").index > index.parse().ok());
}

#[test]
fn a_guard_past_the_end_of_the_log_is_refused() {
    let cluster = Cluster::init("--member 1:a", "").running();
    assert_eq!(guarded(&cluster, 1, "5000"), 412);
    for kind in 0..2 {
        let guard = &read(&cluster, 1)[kind];
        assert_eq!([guarded(&cluster, 1, guard), guarded(&cluster, 1, guard)], [200, 412]);
    }
}

#[test]
fn a_guard_from_a_lost_history_is_refused() {
    let mut cluster = Cluster::init(TWO_PLUS_ONE, MAJORITY).proxied().running();
    cluster.network.partition(&[1, 2], &[3]);
    (0..30).for_each(|_| drop(cluster.http.put(1, "filler", "")));
    let lost = read(&cluster, 1);
    cluster.kill(&[1, 2]);
    cluster.recover("--lost-zone a", "may-lose");
    cluster.http.put(3, "lock", "taken");
    write_past(&cluster, 3, &lost[0]);
    lost.iter().for_each(|guard| assert_eq!(guarded(&cluster, 3, guard), 412, "{guard}"));
    assert_eq!(guarded(&cluster, 3, &read(&cluster, 3)[1]), 200);
}

#[test]
fn a_guard_from_before_a_restore_is_refused() {
    let old = Cluster::init("--member 1:a", "").running();
    old.ok("backup saved");
    (0..30).for_each(|_| drop(old.http.put(1, "filler", "")));
    let lost = read(&old, 1);
    let options = format!("--from-backup {}", old.path("saved").display());
    let mut new = Cluster::init("--member 1:a", &options).with("snapshot_entries = 5").running();
    new.http.put(1, "lock", "taken");
    write_past(&new, 1, &lost[0]);
    new.start(&[1]);
    new.await_healthy(1);
    lost.iter().for_each(|guard| assert_eq!(guarded(&new, 1, guard), 412, "{guard}"));
    assert_eq!(guarded(&new, 1, &read(&new, 1)[1]), 200);
}

/// Each zone has had an emergency of its own, and they have not met.
fn rivals() -> Cluster {
    let cluster = Cluster::init(TWO_PLUS_ONE, CROSS_ZONE).proxied().running();
    cluster.http.put(3, "key", "before");
    cluster.network.partition(&[1, 2], &[3]);
    cluster.out_of_reach(&[1, 2], || cluster.recover("--lost-zone a", "lossless"));
    cluster.out_of_reach(&[3], || cluster.recover("--lost-zone b", "lossless"));
    cluster
}

#[test]
fn a_client_that_has_seen_one_side_stays_out_of_the_other_until_that_supersedes_it() {
    let mut cluster = rivals();
    let (http, b) = (cluster.http.clone(), cluster.http.put(3, "key", "b"));
    let seen = ["Raft-Epoch", "Raft-Plan"].map(|name| (name, b.header(name)));
    let put = |id| http.send(id, "PUT /kv/key", &seen, b"seen").unwrap().refusal();
    http.put(1, "key", "a");
    assert_eq!(put(1), "503 rival_epoch");
    until("its own side refuses it", || put(3) == "200 ?");

    cluster.kill(&[2]);
    cluster.out_of_reach(&[3], || cluster.recover("--survivor 1", "lossless"));
    assert!(http.put(1, "key", "a").epoch > b.epoch);
    assert_eq!(put(1), "503 rival_epoch");

    cluster.ok("emergency fence");
    cluster.plan("--resolve-conflict --node 1");
    cluster.ok("emergency apply plan.json --accept-data-loss --wait-ms 3000");
    until("the side that was kept refuses it", || put(1) == "200 ?");
}

#[test]
fn the_command_remembers_which_side_it_has_used() {
    let cluster = rivals();
    cluster.out_of_reach(&[1, 2], || cluster.ok("put key b"));
    cluster.out_of_reach(&[3], || {
        cluster.refused("put key a", "rival_epoch");
        cluster.refused("get key", "rival_epoch");
        assert_eq!(cluster.text("--node 1 get key"), "before");
    });
}
