//! One person plans without a key, another signs with no network, and anyone applies.

use serde_json::{Value, json};

use crate::autopilot::AUTOPILOT;
use crate::support::*;

fn with_the_key_offline(options: &str) -> Cluster {
    let cluster = Cluster::init(TWO_PLUS_ONE, options).with("tick_ms = 30");
    std::fs::rename(cluster.path("operator.key"), cluster.path("offline.key")).unwrap();
    cluster
}

#[test]
fn a_plan_is_made_and_applied_with_no_key_and_takes_the_claim() {
    let mut cluster = with_the_key_offline(AUTOPILOT).running();
    cluster.http.put(3, "key", "kept");
    cluster.kill(&[1, 2]);
    let plan = cluster.plan("--lost-zone a");
    assert_eq!((&plan["operator"], &plan["verdict"]), (&json!("operator"), &json!("lossless")));
    assert_mentions(&cluster.refused("emergency apply plan.json", "bad_file"), &["`sign`"]);
    assert_eq!(cluster.run_bare(&["sign", "plan.json"]).status, 2);
    cluster.refused("sign plan.json --key autopilot.key", "wrong_plan");

    let signing = cluster.run_bare(&["sign", "plan.json", "--key", "offline.key"]);
    assert_mentions(&signing.stdout, &["Verdict: lossless", "is signed"]);
    assert_eq!(cluster.ok("claim show"), json!([]));
    assert_eq!(cluster.ok("emergency apply plan.json")["epoch"], 1);
    assert_eq!(cluster.ok("claim show")[0]["survivors"], json!([3]));
    assert_eq!(cluster.http.get(3, "key").unwrap(), "kept");
    cluster.refused("emergency apply plan.json", "already_applied");
}

#[test]
fn only_the_named_operators_consent_gets_a_plan_through() {
    let cluster = with_the_key_offline(MAJORITY);
    cluster.ok("operator add second");
    cluster.ok("operator keygen operator --out forged.key");
    let mut cluster = cluster.running();
    let hold = br#"{"op":"change","change":"hold-version"}"#;
    assert_eq!(cluster.http.ask(3, "POST /admin/keyless", hold).refusal(), "403 unauthorized");
    cluster.kill(&[1, 2]);
    let unnamed = cluster.await_refusal_to_plan("--lost-zone a", "name_the_operator");
    assert_mentions(&unnamed, &["operator, second"]);

    cluster.plan("--lost-zone a --operator operator");
    cluster.refused("sign plan.json --key offline.key", "data_loss_not_accepted");
    cluster.ok("sign plan.json --key forged.key --accept-data-loss");
    cluster.refused("emergency apply plan.json", "bad_signature");

    // The signature of one plan does not pass under the readable fields of another.
    cluster.ok("sign plan.json --key offline.key --accept-data-loss");
    let signed: Value = serde_json::from_str(&cluster.read("plan.json")).unwrap();
    let mut other = cluster.plan("--lost-zone a --operator operator");
    other["signed_plan"] = signed["signed_plan"].clone();
    cluster.edit("plan.json", |_| other.to_string());
    cluster.refused("emergency apply plan.json", "bad_plan_file");

    cluster.edit("plan.json", |_| signed.to_string());
    assert_eq!(cluster.ok("emergency apply plan.json")["verdict"], "may-lose");
}
