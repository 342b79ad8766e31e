//! An operator whose shell reaches both sides of a broken link.

use base64::prelude::*;
use serde_json::json;

use crate::support::*;

const APPLY: &str = "emergency apply plan.json --accept-data-loss --wait-ms 3000";

fn split(options: &str) -> Cluster {
    let cluster = Cluster::init(TWO_PLUS_ONE, options).proxied().running();
    cluster.http.put(3, "key", "before");
    cluster.network.partition(&[1, 2], &[3]);
    cluster
}

#[test]
fn one_shell_cannot_make_two_emergencies() {
    let cluster = split(CROSS_ZONE);
    cluster.plan("--lost-zone a");
    std::fs::rename(cluster.path("plan.json"), cluster.path("early.json")).unwrap();
    cluster.out_of_reach(&[3], || cluster.recover("--lost-zone b", "lossless"));

    for scope in ["--lost-zone a", "--lost-zone a --node 3", "--survivor 3"] {
        let refusal = cluster.await_refusal_to_plan(scope, "other_epoch");
        assert_mentions(&refusal, &["is in epoch 1 (plan ", "Nothing has changed"]);
    }
    cluster.refused("emergency apply early.json --wait-ms 3000", "other_epoch");
    let status = cluster.http.status(3);
    assert_eq!((&status["epoch"], &status["seals"]), (&json!(0), &json!([])));
}

#[test]
fn a_plan_is_refused_while_the_other_side_is_sealed_for_another() {
    let mut cluster = split(CROSS_ZONE);
    cluster.kill(&[3]);
    let sealed = cluster.strand_a_seal("--lost-zone b", [1, 2]);
    cluster.network.partition(&[1, 2], &[3]);
    cluster.start(&[3]);
    let refusal = cluster.await_refusal_to_plan("--lost-zone a", "other_seal");
    assert_mentions(&refusal, &[&format!("member {sealed} is sealed")]);
}

#[test]
fn a_zone_that_is_given_up_while_it_serves_is_named_and_then_fenced() {
    let cluster = split(MAJORITY);
    until("the plan does not say that zone a serves", || {
        cluster.plan("--lost-zone a")["still_serving"] == json!([1, 2])
    });
    let applied = cluster.run(&format!("--json {APPLY}"));
    assert_mentions(&applied.stderr, &["still serving", "is lost"]);
    for (id, delivery) in [1, 2].into_iter().zip(0..) {
        let delivery = &applied.json()["carried"][delivery];
        assert_eq!((&delivery["id"], &delivery["mode"]), (&json!(id), &json!("fenced")));
        assert_eq!(cluster.http.ask(id, "PUT /kv/key", b"lost").refusal(), "503 fenced");
    }
    cluster.network.heal();
    cluster.fail_back(3, &[1, 2]);
}

#[test]
fn a_zone_that_comes_within_reach_later_is_fenced_by_hand_and_for_good() {
    let mut cluster = split(MAJORITY);
    cluster.refused("emergency fence", "no_emergency");
    cluster.out_of_reach(&[1, 2], || cluster.recover("--lost-zone a", "may-lose"));
    cluster.http.put(3, "key", "kept");
    until("the command picks a side in silence", || {
        let ran = cluster.run("get key");
        ran.stdout == "kept" && ran.stderr.contains("member 1 is serving in epoch 0")
    });
    assert_mentions(&cluster.text("status"), &["MEMBERS DISAGREE", "emergency fence"]);

    assert_eq!(cluster.ok("emergency fence")["carried"].as_array().unwrap().len(), 2);
    cluster.start(&[1, 2]);
    for id in [1, 2] {
        assert_eq!(cluster.http.status(id)["fenced_by"]["epoch"], 1);
    }
    assert_eq!(cluster.ok("emergency fence")["carried"], json!([]));
    assert_eq!(cluster.run("get key").stderr, "");
    assert_mentions(&cluster.text("status"), &["Fenced members that are running (1, 2)"]);
}

#[test]
fn rivals_that_have_not_met_are_told_apart_and_introduced() {
    let cluster = split(CROSS_ZONE);
    cluster.out_of_reach(&[1, 2], || cluster.recover("--lost-zone a", "lossless"));
    cluster.out_of_reach(&[3], || cluster.recover("--lost-zone b", "lossless"));
    let [a, b] = [1, 3].map(|id| cluster.http.insist(id, "GET /health", &[]).json());
    assert!(a["epoch"] == b["epoch"] && a["plan_id"] != b["plan_id"], "{a} and {b}");
    for (id, health) in [(1, a), (3, b)] {
        assert_eq!(cluster.ok(&format!("--node {id} get key"))["plan_id"], health["plan_id"]);
    }

    for command in ["get key", "put key value"] {
        until("the command picks a side", || {
            cluster.run(&format!("--json {command}")).json()["code"] == "conflict"
        });
    }
    until("status shows no rival", || cluster.ok("status")["other_epochs"][0]["rival"] == true);
    assert_mentions(&cluster.text("status"), &["rival epoch 1", "emergency fence"]);

    cluster.ok("emergency fence");
    for id in [1, 2, 3] {
        assert_eq!(cluster.http.status(id)["mode"], "conflict");
    }
    cluster.plan("--resolve-conflict --node 3");
    cluster.ok(APPLY);
    assert_eq!(cluster.http.ask(1, "GET /kv/key", &[]).refusal(), "503 fenced");
}

#[test]
fn a_record_that_is_damaged_or_of_another_cluster_changes_nothing() {
    let ask = |cluster: &Cluster, body: serde_json::Value| {
        let (key, body) = (cluster.key("operator.key"), body.to_string());
        cluster.admin(3, &cluster.credential(&key, 3, &body), &body)
    };
    let mut other = Cluster::init(TWO_PLUS_ONE, CROSS_ZONE).running();
    other.kill(&[1, 2]);
    other.recover("--lost-zone a", "lossless");
    let record = ask(&other, json!({ "op": "latest-record" })).json()["record"].take();

    let cluster = Cluster::init(TWO_PLUS_ONE, CROSS_ZONE).running();
    let accept = |record| ask(&cluster, json!({ "op": "accept-record", "record": record }));
    assert_eq!(accept(record).refusal(), "409 wrong_cluster");
    assert_eq!(accept(BASE64_STANDARD.encode("noise").into()).refusal(), "400 bad_request");
    assert_eq!(cluster.http.put(3, "key", "value").epoch, Some(0));
}
