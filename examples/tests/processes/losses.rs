//! Emergencies that lose writes: the count, the quarantine and the audit history.

use serde_json::{Value, json};

use crate::support::*;

/// Zone a takes writes that member 3 never sees, and is then lost. Returns every acknowledged write.
fn lose_zone_a_while_member_3_lags(cluster: &mut Cluster) -> Vec<Acknowledged> {
    let load = Load::start(&cluster.http, "key", &[1, 2]);
    load.await_progress();
    cluster.kill(&[3]);
    (0..3).for_each(|_| load.await_progress());
    cluster.kill(&[1, 2]);
    cluster.start(&[3]);
    load.finish()
}

/// Brings zone a back, and checks that each lost write is exported and counted.
fn assert_all_losses_are_returned(cluster: &mut Cluster, writes: &[Acknowledged]) -> Vec<Value> {
    let lost = cluster.http.missing(3, writes);
    assert!(
        lost.len() >= 50 && lost.len() < writes.len(),
        "{} of {} were lost",
        lost.len(),
        writes.len()
    );
    cluster.start(&[1]);
    assert_eq!(cluster.await_role(3, &[1], "learner")["entries_potentially_lost"], Value::Null);
    cluster.start(&[2]);
    let status = cluster.http.await_status(3, |status| status["entries_potentially_lost"].is_u64());

    let exported = [cluster.export(1), cluster.export(2)].concat();
    for write in &lost {
        let is_it = |(key, value, line): &(_, _, Value)| {
            *key == write.key && *value == write.value && line["op"] == "put"
        };
        assert!(exported.iter().any(is_it), "{write:?} is in no export");
    }
    let [confirmed, potential] = ["confirmed", "potentially"]
        .map(|kind| status[format!("entries_{kind}_lost")].as_u64().unwrap() as usize);
    assert!(0 < confirmed && confirmed <= potential && lost.len() <= potential, "{status:#}");
    let distinct: std::collections::BTreeSet<_> = exported.iter().map(|(key, ..)| key).collect();
    assert_eq!(potential, distinct.len());
    exported.into_iter().map(|(.., line)| line).collect()
}

#[test]
fn every_write_that_a_lagging_survivor_lost_is_exported_and_counted() {
    let mut cluster = Cluster::init(TWO_PLUS_ONE, MAJORITY).running();
    let writes = lose_zone_a_while_member_3_lags(&mut cluster);
    let plan = cluster.text("emergency plan --lost-zone a --reason flood --out plan.json");
    assert_mentions(
        &plan,
        &[
            "member 3 in zone b",
            "Fenced: member 1",
            "Verdict: may-lose",
            "unknown",
            "plan.json --accept-data-loss",
        ],
    );
    cluster.refused("emergency apply plan.json", "data_loss_not_accepted");
    assert_eq!(cluster.http.status(3)["epoch"], 0);
    cluster.ok("emergency apply plan.json --accept-data-loss");

    assert!(cluster.http.put(3, "after", "x").epoch > writes.iter().map(|write| write.epoch).max());
    assert_eq!(cluster.ok("status")["entries_potentially_lost"], Value::Null);
    assert_eq!(cluster.http.metric(3, "entries_potentially_lost"), f64::INFINITY);
    assert_mentions(&cluster.text("status"), &["UNKNOWN"]);
    let lines = assert_all_losses_are_returned(&mut cluster, &writes);
    assert!(lines.iter().all(|line| line["index"].is_u64()
        && line["term"].is_u64()
        && line["committed"].is_boolean()));

    // Only an operator deletes a quarantine.
    cluster.fail_back(3, &[1, 2]);
    cluster.start(&[1]);
    assert_eq!(cluster.ok("--node 1 quarantine list")[0]["epoch"], 1);
    assert_eq!(cluster.run("quarantine delete").status, 2);
    cluster.refused("--node 1 quarantine delete --epoch 9", "no_such_quarantine");
    cluster.refused("--node 1 quarantine delete", "data_loss_not_accepted");
    cluster.refused("member remove 1", "data_loss_not_accepted");
    assert!(!cluster.export(1).is_empty());
    cluster.ok("--node 1 quarantine delete --accept-data-loss");
    assert_eq!(cluster.ok("--node 1 quarantine list"), json!([]));
    assert!(cluster.export(1).is_empty() && !cluster.export(2).is_empty());
}

#[test]
fn lost_writes_and_the_audit_history_outlive_compaction_and_restarts() {
    let mut cluster = Cluster::init(TWO_PLUS_ONE, MAJORITY)
        .with("snapshot_entries = 10\nretain_entries = 0")
        .running();
    let writes = lose_zone_a_while_member_3_lags(&mut cluster);
    cluster.recover("--survivor 3", "may-lose");
    let lines = assert_all_losses_are_returned(&mut cluster, &writes);
    assert!(lines.iter().any(|line| line["compacted"] == true));
    assert_eq!(cluster.ok("--node 3 audit")[0]["degraded_until"], Value::Null);
    cluster.fail_back(3, &[1, 2]);

    let load = Load::start(&cluster.http, "later", &[1, 2, 3]);
    (0..2).for_each(|_| load.await_progress());
    drop(load);
    cluster.kill(&[1, 2, 3]);
    cluster.start(&[1, 2, 3]);
    let histories = [1, 2, 3].map(|id| {
        cluster.await_healthy(id);
        cluster.ok(&format!("--node {id} audit"))
    });
    assert!(histories.iter().all(|history| *history == histories[0]), "{histories:#?}");
    let record = &histories[0][0];
    let expected = json!({
        "epoch": 1, "operator": "operator", "reason": "drill", "survivors": [3], "fenced": [1, 2],
        "verdict": "may-lose", "awaited": [], "signature_valid": true,
    });
    for (field, value) in expected.as_object().unwrap() {
        assert_eq!(record[field], *value, "{field}");
    }
    assert!(record["degraded_until"].as_str() >= record["planned_at"].as_str());
    assert!(record["entries_potentially_lost"].as_u64() >= Some(50));
}

#[test]
fn a_learner_alone_can_carry_on() {
    let mut cluster = Cluster::init("--member 1:a --member 2:b:learner", MAJORITY).running();
    cluster.http.put(2, "key", "value");
    cluster.kill(&[1]);
    cluster.recover("--lost-zone a", "may-lose");
    cluster.await_role(2, &[2], "voter");
    assert_eq!(cluster.http.get(2, "key").unwrap(), "value");

    // The loss stays unknown for good if the lost member never reports.
    cluster.ok("member remove 1");
    assert!(cluster.read("client.toml").contains("id = 1"), "its quarantine is out of reach");
    let status = cluster.http.await_status(2, |status| status["mode"] == "normal");
    assert_eq!(status["entries_potentially_lost"], Value::Null);
}

#[test]
fn a_lost_change_shows_in_the_status_the_audit_history_and_the_quarantine() {
    let mut cluster = Cluster::init(TWO_PLUS_ONE, MAJORITY).running();
    cluster.stop(3);
    cluster.ok("version hold");
    cluster.kill(&[1, 2]);
    cluster.start(&[3]);
    cluster.recover("--lost-zone a", "may-lose");
    cluster.start(&[1, 2]);
    cluster.fail_back(3, &[1, 2]);
    assert_eq!(cluster.http.status(3)["changes_lost"][0]["what"], "hold the version");
    for command in ["status", "audit", "--node 1 quarantine list"] {
        assert_mentions(&cluster.text(command), &["hold the version"]);
    }
}
