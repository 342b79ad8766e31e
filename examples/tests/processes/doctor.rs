//! Knowing beforehand whether an emergency would work, and the procedures that make it so.

use serde_json::{Value, json};

use crate::autopilot::AUTOPILOT;
use crate::support::*;

const QUICK: &str = "tick_ms = 30";

fn codes(findings: &Value) -> Vec<String> {
    let name = |finding: &Value| {
        assert!(finding["cause"].is_string() && finding["remedy"].is_string(), "{finding}");
        let member = finding["member"].as_u64().map(|id| format!(" {id}")).unwrap_or_default();
        format!("{}{member}", finding["code"].as_str().unwrap())
    };
    findings.as_array().unwrap().iter().map(name).collect()
}

impl Cluster {
    /// Waits until `doctor` finds just these faults, each a code and any member. Gives its JSON.
    #[track_caller]
    pub fn await_faults(&self, options: &str, expected: &[&str]) -> Value {
        self.await_findings(options, expected, |_| true)
    }

    /// The same, apart from zones that are not covered. That is for a cluster with an automatic
    /// key, in a test that is not about its autopilot.
    #[track_caller]
    pub fn await_other_faults(&self, expected: &[&str]) -> Value {
        let is_other = |fault: &Value| !fault["cause"].to_string().contains("is not covered");
        self.await_findings("", expected, is_other)
    }

    #[track_caller]
    fn await_findings(&self, options: &str, codes: &[&str], counts: fn(&Value) -> bool) -> Value {
        eventually(|| {
            let ran = self.run(&format!("--json {options} doctor"));
            let mut faults = ran.json()["faults"].as_array().unwrap().clone();
            assert_eq!(ran.status, i32::from(!faults.is_empty()), "{ran:?}");
            faults.retain(counts);
            let is_just_so = self::codes(&faults.into()) == codes;
            if is_just_so { Ok(ran.json()) } else { Err(format!("{ran:?}")) }
        })
    }
}

#[test]
fn emergencies_are_turned_on_in_a_running_cluster() {
    let mut cluster = Cluster::init(TWO_PLUS_ONE, "--commit-rule cross-zone").with(QUICK).running();
    let off = ["emergencies_off 1", "emergencies_off 2", "emergencies_off 3"];
    assert_mentions(&cluster.run("doctor").stdout, &["FAULT", "`enable_emergency = true`"]);
    for id in 1..=3 {
        assert_eq!(cluster.await_faults("", &off[id as usize - 1..])["code"], "not_ready");
        assert_eq!(cluster.http.metric(id, "emergencies_enabled"), 0.0);
        cluster.edit(&format!("node-{id}.toml"), |text| text.replace("cy = false", "cy = true"));
        cluster.stop(id);
        cluster.start(&[id]);
        cluster.ok(&format!("--node {id} wait serving --timeout 60"));
    }
    assert_eq!(cluster.await_faults("", &[])["outcome"], "done");
    cluster.kill(&[1, 2]);
    cluster.await_faults("", &["unreachable 1", "unreachable 2"]);
    cluster.recover("--lost-zone a", "lossless");
}

#[test]
fn a_key_that_is_lost_is_replaced_even_in_an_outage() {
    let mut cluster = Cluster::init(TWO_PLUS_ONE, CROSS_ZONE).with(QUICK).running();
    std::fs::remove_file(cluster.path("operator.key")).unwrap();
    cluster.await_faults("", &["key_unusable"]);
    cluster.kill(&[1, 2]);

    cluster.ok("operator add second");
    cluster.ok("operator retire operator");
    cluster.edit("client.toml", |text| text.replace("operator.key", "operator-second.key"));
    cluster.await_faults("", &["unreachable 1", "unreachable 2", "key_refused 3"]);
    cluster.reload(3);
    cluster.recover("--lost-zone a", "lossless");
    cluster.start(&[1, 2]);
    cluster.fail_back(3, &[1, 2]);
    cluster.await_faults("", &[]);
}

#[test]
fn keys_that_differ_and_members_out_of_reach_are_named() {
    let mut cluster = Cluster::init(TWO_PLUS_ONE, MAJORITY).with(QUICK).running();
    assert!(codes(&cluster.await_faults("", &[])["notes"]).contains(&"may_lose".to_owned()));
    cluster.out_of_reach(&[2], || cluster.await_faults("", &["unknown_member 2"]));

    cluster.ok("operator add second");
    cluster.reload(1);
    let expected = ["keys_differ", "key_refused 2", "key_refused 3"];
    let found = cluster.await_faults("--key operator-second.key", &expected);
    let cause = found["faults"][0]["cause"].as_str().unwrap();
    assert_mentions(cause, &["of second is active on member 1; missing on member 2, 3"]);
    [2, 3].into_iter().for_each(|id| drop(cluster.reload(id)));
    cluster.edit("client.toml", |text| text.replace("operator_key =", "# operator_key ="));
    assert!(codes(&cluster.await_faults("", &[])["notes"]).contains(&"key_not_tried".to_owned()));
    cluster.kill(&[1, 2, 3]);
    cluster.await_faults("", &["unreachable 1", "unreachable 2", "unreachable 3"]);
}

#[test]
fn the_claim_must_be_named_within_reach_and_free() {
    let mut cluster =
        Cluster::init(TWO_PLUS_ONE, "--autopilot --commit-rule majority").with(QUICK).running();
    let notes = codes(&cluster.await_other_faults(&[])["notes"]);
    assert!(notes.contains(&"autopilot_silent".to_owned()), "{notes:?}");
    let client = cluster.read("client.toml");
    cluster.edit("client.toml", |text| text.replace("claim = ", "# claim = "));
    cluster.await_other_faults(&["no_claim"]);
    let reads_only = "claim = { command = ['sh', '-c', 'test $0 = read && cat claim'] }\n";
    cluster.edit("client.toml", |text| format!("{reads_only}{text}"));
    cluster.await_other_faults(&["claim_unreachable"]);
    cluster.edit("client.toml", |_| client);
    std::fs::rename(cluster.path("claim"), cluster.path("unmounted")).unwrap();
    cluster.await_other_faults(&["claim_missing"]);
    std::fs::rename(cluster.path("unmounted"), cluster.path("claim")).unwrap();

    // The claim is taken, and then the plan finds its coordinator gone.
    cluster.kill(&[1, 2]);
    cluster.plan("--lost-zone a");
    cluster.kill(&[3]);
    assert_eq!(cluster.run("emergency apply plan.json --accept-data-loss").status, 1);
    cluster.start(&[1, 2, 3]);
    cluster.await_other_faults(&["claim_held"]);
    let plan = cluster.ok("claim show")[0]["plan_id"].take();
    cluster.ok(&format!("claim drop {} --accept-two-histories", plan.as_str().unwrap()));
    cluster.await_other_faults(&[]);
}

#[test]
fn keys_that_are_not_published_are_noted_and_a_downgrade_keeps_them() {
    let mut cluster = Cluster::init(TWO_PLUS_ONE, AUTOPILOT).with(QUICK);
    cluster.version = "1.3.0";
    let is_noted = |c: &Cluster| c.run("--json doctor").stdout.contains("autopilot_unready");
    cluster.start(&[1, 3]);
    until("the voter that has never run is not noted", || is_noted(&cluster));
    cluster.start(&[2]);
    until("the keys are not published", || !is_noted(&cluster));
    cluster.await_other_faults(&[]);
    cluster.ok("downgrade enable 1.2");
    assert_eq!(cluster.http.status(cluster.leader(1))["protocol_level"], 2);
    assert!(!is_noted(&cluster));
}

#[test]
fn another_epoch_and_then_a_forgotten_quarantine_are_faults() {
    let cluster = Cluster::init("--member 1:a --member 2:b:learner", MAJORITY).with(QUICK);
    let cluster = cluster.proxied().running();
    cluster.network.partition(&[1], &[2]);
    cluster.http.put(1, "key", "lost");
    cluster.out_of_reach(&[1], || cluster.recover("--lost-zone a", "may-lose"));
    cluster.await_faults("", &["other_epoch 1"]);
    cluster.network.heal();
    cluster.fail_back(2, &[1]);
    cluster.await_faults("", &["quarantine 1"]);
    assert!(cluster.http.metric(1, "quarantined_writes") >= 1.0);
    cluster.ok("--node 1 quarantine delete --epoch 1 --accept-data-loss");
    cluster.await_faults("", &[]);
}

#[test]
fn a_member_moves_to_another_host_with_its_disk() {
    let mut cluster = Cluster::init(TWO_PLUS_ONE, AUTOPILOT).with(QUICK).running();
    cluster.http.put(1, "key", "value");
    let (old, new) = (cluster.http.port(3), cluster.http.port(9));
    let peer = format!("127.0.0.1:{}", new + 1);
    cluster.ok(&format!("member set-address 3 {peer} --client-address 127.0.0.1:{new}"));
    cluster.stop(3);
    std::fs::rename(cluster.path("data-3"), cluster.path("moved")).unwrap();
    cluster.edit("node-3.toml", |text| {
        let text = text.replace("data-3", "moved").replace(&format!(":{old}"), &format!(":{new}"));
        text.replace(&format!(":{}", old + 1), &format!(":{}", new + 1))
    });
    cluster.start(&[3]);
    cluster.ok("--node 3 wait serving --timeout 60");
    cluster.await_other_faults(&[]);
    assert_eq!(cluster.text("--node 3 get key"), "value");
    assert_eq!(member(&cluster.ok("status"), 3)["address"], json!(peer));
}
