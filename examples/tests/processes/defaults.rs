//! What a cluster gets when nobody names a commit rule, or turns emergencies on.

use crate::support::*;

fn rule_of(cluster: Cluster) -> serde_json::Value {
    cluster.running().http.status(1)["commit_rule"].take()
}

#[test]
fn with_emergencies_on_the_majority_rule_must_be_named() {
    for (options, rule) in [
        ("--enable-emergency", "cross-zone"),
        ("--autopilot", "cross-zone"),
        (MAJORITY, "majority"),
        ("", "majority"),
    ] {
        assert_eq!(rule_of(Cluster::init("--member 1:a", options)), rule, "{options}");
    }
}

#[test]
fn a_restore_keeps_the_cross_zone_rule_unless_another_is_named() {
    let old = Cluster::init("--member 1:a", "").running();
    old.ok("commit-rule cross-zone");
    old.ok("backup saved");
    for (options, rule) in [("", "cross-zone"), ("--commit-rule majority", "majority")] {
        let options = format!("--from-backup {} {options}", old.path("saved").display());
        assert_eq!(rule_of(Cluster::init("--member 1:a", &options)), rule, "{options}");
    }
}

#[test]
fn a_cluster_that_turns_emergencies_on_keeps_its_rule_and_is_told() {
    let mut cluster = Cluster::init(TWO_PLUS_ONE, "").running();
    for id in 1..=3 {
        cluster.edit(&format!("node-{id}.toml"), |text| text.replace("cy = false", "cy = true"));
        cluster.stop(id);
        cluster.start(&[id]);
        cluster.await_healthy(id);
        assert_eq!(cluster.http.status(id)["commit_rule"], "majority");
    }
    assert_mentions(&cluster.run("doctor").stdout, &["unsafe", "commit-rule cross-zone"]);
    cluster.await_faults("", &["majority_rule"]);
    cluster.ok("commit-rule cross-zone");
    cluster.await_faults("", &[]);
}

#[test]
fn an_outage_with_emergencies_off_ends_by_the_setting_that_the_refusal_names() {
    let mut cluster = Cluster::init(TWO_PLUS_ONE, "").running();
    cluster.await_healthy(3);
    cluster.kill(&[1, 2]);
    let refusal = cluster.await_refusal_to_plan("--lost-zone a", "emergencies_off");
    assert_mentions(&refusal, &["enable_emergency = true", "to survive"]);
    cluster.edit("node-3.toml", |text| text.replace("cy = false", "cy = true"));
    cluster.stop(3);
    cluster.start(&[3]);
    cluster.recover("--lost-zone a", "may-lose");
    cluster.await_healthy(3);
}
