//! Plans that must be refused, and must change nothing.

use base64::prelude::*;
use raft_ext::SecretKey;
use serde_json::json;

use crate::support::*;

const PLAN: &str = "emergency plan --reason drill --out plan.json";

#[track_caller]
fn assert_untouched(cluster: &Cluster, id: u64, epoch: u64) {
    let status = cluster.http.status(id);
    assert_eq!((&status["epoch"], &status["seals"]), (&json!(epoch), &json!([])));
    assert_eq!(status["mode"], "normal");
}

/// Sends a plan under the real operator's credential, so that only its own signature is judged.
fn apply_bytes(cluster: &Cluster, signed_plan: &[u8]) -> Answer {
    let body =
        json!({ "op": "apply-emergency", "signed_plan": BASE64_STANDARD.encode(signed_plan) })
            .to_string();
    cluster.admin(3, &cluster.credential(&cluster.key("operator.key"), 3, &body), &body)
}

#[test]
fn an_unsigned_wrongly_signed_edited_or_reused_plan_is_refused() {
    let mut cluster = Cluster::init(TWO_PLUS_ONE, CROSS_ZONE).running();
    cluster.kill(&[1, 2]);
    cluster.plan("--lost-zone a");
    let text = cluster.read("plan.json");
    let plan = raft_ext::admin::plan_file::parse("plan.json".as_ref(), text.as_bytes()).unwrap();

    assert_eq!(apply_bytes(&cluster, &plan.encode()).refusal(), "400 bad_request");
    let wrongly_signed = SecretKey::from_bytes([7; 32]).sign_plan(&plan, true).unwrap();
    assert_eq!(apply_bytes(&cluster, &wrongly_signed.encode()).refusal(), "409 bad_signature");
    cluster.ok("operator keygen operator --out other.key");
    cluster.refused("--key other.key emergency apply plan.json", "unauthorized");
    std::fs::write(cluster.path("edited.json"), text.replace("drill", "audit")).unwrap();
    assert_mentions(
        &cluster.refused("emergency apply edited.json", "bad_plan_file"),
        &["`reason`"],
    );
    assert_untouched(&cluster, 3, 0);

    cluster.ok("emergency apply plan.json");
    cluster.refused("emergency apply plan.json", "already_applied");
    cluster.start(&[1, 2]);
    cluster.fail_back(3, &[1, 2]);
    cluster.kill(&[1, 2, 3]);
    cluster.start(&[1, 2, 3]);
    cluster.http.put(1, "key", "value");
    assert_mentions(&cluster.refused("emergency apply plan.json", "already_applied"), &["stale"]);
    for id in [1, 2, 3] {
        cluster.await_healthy(id);
        assert_untouched(&cluster, id, 1);
    }
}

#[test]
fn a_plan_against_a_healthy_cluster_is_refused() {
    let mut cluster = Cluster::init(TWO_PLUS_ONE, MAJORITY).running();
    cluster.refused(&format!("{PLAN} --lost-zone a"), "can_commit");
    assert_mentions(&cluster.refused(&format!("{PLAN} --lost-zone c"), "unknown_zone"), &["a, b"]);
    assert!(!cluster.path("plan.json").exists());

    // A plan made during an outage is no good once the outage is over.
    cluster.kill(&[1, 2]);
    cluster.plan("--lost-zone A");
    cluster.start(&[1, 2]);
    cluster.http.put(3, "key", "value");
    cluster.refused("emergency apply plan.json --accept-data-loss", "can_commit");
    for id in [1, 2, 3] {
        assert_eq!(cluster.http.get(id, "key").unwrap(), "value");
        assert_untouched(&cluster, id, 0);
    }
}

#[test]
fn with_emergencies_off_every_plan_is_refused() {
    let mut cluster = Cluster::init(TWO_PLUS_ONE, "").running();
    cluster.kill(&[1, 2]);
    cluster.refused(&format!("{PLAN} --lost-zone a"), "emergencies_off");
    cluster.http.await_status(3, |status| !status["unavailable"].is_null());
    assert_mentions(&cluster.text("status"), &["enable_emergency = true"]);

    let mut restart_with = |from: &str, to: &str, then: &dyn Fn(&Cluster)| {
        cluster.edit("node-3.toml", |text| text.replace(from, to));
        cluster.start(&[3]);
        then(&cluster);
    };
    restart_with("emergency = false", "emergency = true", &|cluster| {
        drop(cluster.plan("--lost-zone a"))
    });
    restart_with("emergency = true", "emergency = false", &|cluster| {
        cluster.refused("emergency apply plan.json --accept-data-loss", "emergencies_off");
        assert_untouched(cluster, 3, 0);
    });
}

#[test]
fn a_plan_replaces_no_file_but_another_plan() {
    let mut cluster = Cluster::init(TWO_PLUS_ONE, CROSS_ZONE).running();
    cluster.ok("backup saved");
    cluster.kill(&[1, 2]);
    (0..2).for_each(|_| drop(cluster.plan("--lost-zone a")));
    for file in ["saved", "operators.toml", "client.toml"] {
        let ran = cluster.run(&format!("emergency plan --lost-zone a --reason drill --out {file}"));
        assert_mentions(&ran.stderr, &["would overwrite"]);
    }
}
