//! Bringing lost writes back, and letting go of them.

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
        cluster.ok("--node 1 quarantine delete --epoch 1");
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

    cluster.ok("--node 1 quarantine delete --epoch 2");
    assert_eq!(cluster.ok("--node 1 quarantine list")[0]["epoch"], 1);
    let script = cluster.run("--node 2 quarantine delete");
    assert_mentions(&script.stderr, &["several quarantines", "--all"]);
    assert_eq!(cluster.ok("--node 2 quarantine list"), json!([]));
}
