//! Emergencies while the "lost" zone is alive behind a partition.

use std::time::Instant;

use serde_json::json;

use crate::support::*;

#[test]
fn under_the_cross_zone_rule_a_live_majority_zone_loses_no_write_and_serves_nothing() {
    let (zone_a, zone_b) = ([1, 2, 3], [4, 5]);
    let cluster = Cluster::init(THREE_PLUS_TWO, CROSS_ZONE).proxied().running();
    let http = &cluster.http;
    cluster.ok("member transfer-leader 1");
    http.put(1, "register", "old");
    let (in_a, in_b) = (Load::start(http, "a", &zone_a), Load::start(http, "b", &zone_b));
    in_a.await_progress();

    cluster.network.partition(&zone_a, &zone_b);
    let cut = Instant::now();
    until("zone a does not say why it refuses", || {
        http.ask(cluster.leader(1), "PUT /kv/refused", b"x").refusal() == "503 zone_unreachable"
    });
    let plan = cluster.out_of_reach(&zone_a, || cluster.recover("--lost-zone a", "lossless"));
    assert_eq!(plan["survivors"], json!(zone_b));
    http.put(4, "register", "new");
    in_b.await_progress();
    for id in zone_a {
        assert_eq!(http.status(id)["epoch"], 0, "the partition leaks");
        for request in ["GET /kv/register", "PUT /kv/late", "GET /health"] {
            let answer = http.ask(id, request, &[]);
            assert!([503, 504].contains(&answer.status), "{request} on member {id}: {answer:?}");
        }
    }
    assert_eq!(cluster.text("get register"), "new");
    assert_mentions(&cluster.text("--node 1 status"), &["out of date", "IN EPOCH 1"]);
    let mut writes = in_a.finish();
    assert!(writes.iter().all(|write| write.sent < cut), "zone a acknowledged a write alone");

    cluster.network.heal();
    cluster.fail_back(4, &zone_a);
    writes.extend(in_b.finish());
    http.assert_holds(&[1, 2, 3, 4, 5], &writes);
    assert_eq!(http.get(1, "register").unwrap(), "new");
    assert_eq!(http.status(1)["entries_potentially_lost"], 0);
}

#[test]
fn under_majority_what_a_live_zone_acknowledges_after_the_emergency_is_exported() {
    let cluster = Cluster::init(TWO_PLUS_ONE, MAJORITY).proxied().running();
    let http = &cluster.http;
    cluster.network.partition(&[1, 2], &[3]);
    cluster.out_of_reach(&[1, 2], || cluster.recover("--lost-zone a", "may-lose"));
    assert_eq!(http.put(3, "key", "kept").epoch, Some(1));
    assert_eq!(http.put(1, "key", "lost").epoch, Some(0));

    // A client that has seen the new epoch is safe from the old one, and so is the command.
    for request in ["GET /kv/key", "PUT /kv/key"] {
        let answer = http.send(1, request, &[("Raft-Epoch", "1")], &[]).unwrap();
        assert_eq!((answer.refusal().as_str(), answer.epoch), ("503 stale_epoch", Some(0)));
    }
    assert_eq!(cluster.text("get key"), "kept");

    cluster.network.heal();
    cluster.fail_back(3, &[1, 2]);
    assert_eq!(http.get(1, "key").unwrap(), "kept");
    assert!(cluster.export(1).iter().any(|(key, value, _)| key == "key" && value == "lost"));
}

#[test]
fn rival_emergencies_raise_an_alarm_and_the_operator_picks_a_side() {
    let cluster = Cluster::init(TWO_PLUS_ONE, CROSS_ZONE).proxied().running();
    let http = &cluster.http;
    http.put(1, "shared", "before");
    cluster.network.partition(&[1, 2], &[3]);
    cluster.out_of_reach(&[1, 2], || cluster.recover("--lost-zone a", "lossless"));
    cluster.out_of_reach(&[3], || cluster.recover("--lost-zone b", "lossless"));
    http.put(1, "side", "a");
    http.put(3, "side", "b");

    cluster.network.heal();
    for (id, side) in [(1, "a"), (3, "b")] {
        http.await_status(id, |status| status["mode"] == "conflict");
        assert_eq!(http.metric(id, "mode{mode=\"conflict\"}"), 1.0);
        assert_eq!(http.get(id, "side").unwrap(), side);
    }
    assert_mentions(&cluster.text("status"), &["conflict", "--resolve-conflict"]);
    assert_mentions(&cluster.refused("put side c", "conflict"), &["--node"]);
    assert_eq!(
        cluster.run("emergency plan --resolve-conflict --reason drill --out plan.json").status,
        2
    );

    cluster.recover("--resolve-conflict --node 3", "may-lose");
    cluster.fail_back(3, &[1, 2]);
    for id in [1, 2, 3] {
        assert_eq!(
            [http.get(id, "shared").unwrap(), http.get(id, "side").unwrap()],
            ["before", "b"]
        );
    }
    assert!(cluster.export(1).iter().any(|(key, value, _)| key == "side" && value == "a"));
    assert!(http.status(3)["entries_confirmed_lost"].as_u64() >= Some(1));
    assert_eq!(cluster.ok("audit")[1]["given_up"][0]["survivors"], json!([1, 2]));
    assert_mentions(&cluster.text("audit"), &["gave up", "of members 1, 2"]);
}
