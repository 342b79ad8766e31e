//! Bringing lost writes back, and letting go of them.

use std::process::Stdio;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::support::*;

/// Each of `writes` is a method, a key and a value, and may end in a condition.
fn write(cluster: &Cluster, id: u64, writes: &[&str]) {
    for write in writes {
        let words: Vec<_> = write.split(' ').chain(["", ""]).collect();
        let (request, value) = (format!("{} /kv/{}", words[0], words[1]), words[2].as_bytes());
        let etag = cluster.http.insist(id, &format!("GET /kv/{}", words[1]), &[]);
        let header = [("If-Match", etag.header("ETag"))];
        let headers = if words[3] == "if" { &header[..] } else { &[] };
        eventually(|| match cluster.http.send(id, &request, headers, value).unwrap() {
            answer if answer.status == 200 => Ok(()),
            answer => Err(format!("{write}: {}", answer.text())),
        });
    }
}

/// Zone a takes `writes` that member 3 never sees, and is given up.
fn lose(cluster: &mut Cluster, writes: &[&str]) {
    cluster.await_healthy(3);
    cluster.stop(3);
    write(cluster, 1, writes);
    cluster.kill(&[1, 2]);
    cluster.start(&[3]);
    cluster.recover("--lost-zone a", "may-lose");
}

fn keys_left(replay: &Value) -> Vec<&str> {
    let left = replay["left"].as_array().unwrap().iter();
    left.map(|left| left["key"].as_str().unwrap()).collect()
}

#[test]
fn a_replay_brings_back_only_what_clashes_with_nothing_and_can_be_repeated() {
    for settings in ["", "snapshot_entries = 3\nretain_entries = 1"] {
        let mut cluster = Cluster::init(TWO_PLUS_ONE, MAJORITY).with(settings);
        cluster.version = "1.3.0";
        let mut cluster = cluster.running();
        write(&cluster, 1, &["PUT log a", "PUT gone x", "PUT swapped 1", "PUT revived x"]);
        let lost = [
            "PUT new 1",
            "PUT new 2",
            "POST log b",
            "POST log c",
            "DELETE gone",
            "PUT swapped 2 if",
            "PUT swapped 3 if",
            "PUT same x",
            "PUT rewritten old",
            "PUT deleted old",
            "DELETE revived",
        ];
        lose(&mut cluster, &lost);
        write(&cluster, 3, &["PUT same x", "PUT rewritten new", "DELETE deleted", "PUT revived x"]);
        cluster.start(&[1]);
        cluster.await_role(3, &[1], "learner");
        assert_eq!(cluster.ok("quarantine replay --dry-run")["unheard"], json!([2]));
        cluster.refused("quarantine replay", "members_awaited");
        cluster.start(&[2]);
        cluster.fail_back(3, &[1, 2]);

        let keys = ["new", "log", "gone", "swapped", "same", "rewritten", "deleted", "revived"];
        let values = || keys.map(|key| cluster.http.get(3, key).unwrap_or("-".into())).join(" ");
        let planned = cluster.ok("quarantine replay --dry-run");
        assert_eq!(values(), "- a x 1 x new - x");
        assert_eq!(planned["written"], json!(["gone", "log", "new", "swapped"]), "{planned:#}");
        assert_eq!(planned["present"], json!(["same"]));
        assert_eq!(keys_left(&planned), ["rewritten", "deleted", "revived"]);
        assert_mentions(&cluster.text("quarantine replay"), &["rewritten", "delete --epoch 1"]);
        assert_eq!(values(), "2 abc - 3 x new - x");
        write(&cluster, 3, &["DELETE new"]);
        assert_eq!(cluster.ok("quarantine replay")["written"], json!([]));
        assert_eq!(values(), "- abc - 3 x new - x");

        // Neither the fail-back nor the replay hides that the writes are still there.
        assert!(cluster.http.metric(1, "quarantined_writes") >= lost.len() as f64);
        assert_mentions(&cluster.text("status"), &["Member 1 has lost writes in quarantine"]);
        cluster.ok("--node 1 quarantine delete --epoch 1 --accept-data-loss");
        until("they are still counted", || cluster.http.metric(1, "quarantined_writes") == 0.0);
    }
}

#[test]
fn of_two_lost_histories_the_later_wins_and_each_is_deleted_by_itself() {
    let mut cluster = Cluster::init(TWO_PLUS_ONE, MAJORITY).running();
    for writes in [["PUT both 1", "PUT first 1"], ["PUT both 2", "PUT second 2"]] {
        lose(&mut cluster, &writes);
        cluster.start(&[1, 2]);
        cluster.fail_back(3, &[1, 2]);
    }
    assert_eq!(keys_left(&cluster.ok("quarantine replay")), ["both"]);
    let values = ["both", "first", "second"].map(|key| cluster.http.get(1, key).unwrap());
    assert_eq!(values, ["2", "1", "2"]);

    cluster.ok("--node 1 quarantine delete --epoch 2 --accept-data-loss");
    assert_eq!(cluster.ok("--node 1 quarantine list")[0]["epoch"], 1);
    cluster.refused("--node 2 quarantine delete --accept-data-loss", "several_quarantines");
    cluster.ok("--node 2 quarantine delete --all --accept-data-loss");
    assert_eq!(cluster.ok("--node 2 quarantine list"), json!([]));
}

/// Member 4 takes the older value into an epoch of its own, and is given up there.
#[test]
fn the_last_write_wins_although_an_older_one_was_quarantined_from_a_later_epoch() {
    for settings in ["", "snapshot_entries = 2\nretain_entries = 0"] {
        let mut cluster = Cluster::init(THREE_PLUS_TWO, MAJORITY).with(settings).running();
        cluster.stop(5);
        write(&cluster, 4, &["PUT key older"]);
        cluster.stop(4);
        write(&cluster, 1, &["PUT key newer", "PUT other 1", "PUT other 2"]);
        cluster.kill(&[1, 2, 3]);
        cluster.start(&[4]);
        cluster.recover("--lost-zone a", "may-lose");
        write(&cluster, 4, &["PUT four x"]);
        cluster.kill(&[4]);
        cluster.start(&[5]);
        cluster.recover("--lost-zone a", "may-lose");
        cluster.start(&[4]);
        cluster.http.await_status(5, |status| status["mode"] == "conflict");
        cluster.ok("--node 5 emergency plan --resolve-conflict --reason drill --out plan.json");
        cluster.ok("--node 5 emergency apply plan.json --accept-data-loss");
        cluster.start(&[1, 2, 3]);
        cluster.await_role(5, &[1, 2, 3, 4], "learner");
        cluster.ok("quarantine replay");
        assert_eq!(["key", "four"].map(|key| cluster.http.get(5, key).unwrap()), ["newer", "x"]);
    }
}

#[test]
fn an_interrupted_replay_says_how_far_it_got_and_the_next_does_the_rest() {
    const KEYS: usize = 40;
    let mut cluster = Cluster::init(TWO_PLUS_ONE, MAJORITY).on_faulty_disks().running();
    let writes: Vec<_> = (0..KEYS).map(|n| format!("PUT key{n} value")).collect();
    lose(&mut cluster, &writes.iter().map(String::as_str).collect::<Vec<_>>());
    cluster.start(&[1, 2]);
    cluster.await_role(3, &[1, 2], "learner");
    cluster.ok("quarantine replay --dry-run");
    let before = cluster.http.status(3)["last_index"].as_u64();
    cluster.disks().slow(3, Duration::from_secs(2));
    let mut replay = cluster.command(&["-c", "client.toml", "--json", "quarantine", "replay"]);
    let replay = replay.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    cluster.http.await_status(3, |status| status["last_index"].as_u64() > before);
    cluster.disks().hang(3);
    kill_process(Pid::from_child(&replay), Signal::TERM).unwrap();
    let output = replay.wait_with_output().unwrap();
    let said: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!((output.status.code(), &said["code"]), (Some(3), &json!("interrupted")));
    assert_mentions(said["error"].as_str().unwrap(), &["keys written", "run it again"]);
    cluster.disks().mend(3);
    cluster.ok("quarantine replay");
    assert!((0..KEYS).all(|n| cluster.http.get(3, &format!("key{n}")).is_some()));
}

#[test]
fn a_replay_goes_ahead_without_a_member_only_if_that_is_given_up() {
    let mut cluster = Cluster::init(TWO_PLUS_ONE, MAJORITY).running();
    lose(&mut cluster, &["PUT key value"]);
    cluster.start(&[1]);
    cluster.await_role(3, &[1], "learner");
    cluster.refused("quarantine replay", "members_awaited");
    assert_eq!(cluster.http.get(3, "key"), None);
    assert_eq!(cluster.ok("quarantine replay --give-up 2")["written"], json!(["key"]));
}

#[test]
fn a_write_that_was_never_acknowledged_is_no_fault_and_stays_out_unless_asked_for() {
    let mut cluster = Cluster::init(TWO_PLUS_ONE, CROSS_ZONE).proxied().running();
    cluster.ok("member transfer-leader 1");
    cluster.http.put(3, "before", "x");
    let last = cluster.http.status(1)["last_index"].as_u64();
    cluster.network.partition(&[1, 2], &[3]);
    let answer = cluster.http.impatient().send(1, "PUT /kv/key", &[], b"late");
    assert!(answer.map_or(true, |answer| answer.status != 200));
    cluster.http.await_status(1, |status| status["last_index"].as_u64() > last);
    cluster.kill(&[1, 2]);
    cluster.recover("--lost-zone a", "lossless");
    cluster.network.heal();
    cluster.start(&[1, 2]);
    cluster.fail_back(3, &[1, 2]);

    assert_eq!(cluster.ok("quarantine replay")["written"], json!([]));
    assert_eq!(cluster.http.get(3, "key"), None);
    assert_mentions(&cluster.ok("doctor")["notes"].to_string(), &["unacknowledged_writes"]);
    assert_eq!(cluster.ok("quarantine replay --include-unacknowledged")["written"], json!(["key"]));
    cluster.ok("--node 1 quarantine delete");
}
