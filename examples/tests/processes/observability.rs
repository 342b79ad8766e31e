//! Status, health and metrics.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader};
use std::process::Stdio;

use serde_json::{Value, json};

use crate::support::*;

fn forecast(cluster: &Cluster) -> Value {
    let status = cluster.http.status(1);
    json!([status["protected"], status["zones"][0]["if_lost"], status["zones"][1]["if_lost"]])
}

#[test]
fn status_tells_ahead_of_time_what_losing_each_zone_would_mean() {
    let cluster = Cluster::init(TWO_PLUS_ONE, MAJORITY).running();
    assert_eq!(forecast(&cluster), json!([false, "may-lose", "carries-on"]));
    assert_mentions(
        &cluster.text("status"),
        &["NOT in force", "If zone a is lost", "cross-zone", "2+2"],
    );
    cluster.ok("commit-rule cross-zone");
    until("protection is not in force", || {
        forecast(&cluster) == json!([true, "lossless", "lossless"])
    });
    assert_eq!(
        ["protected", "cross_zone_rule"].map(|series| cluster.http.metric(1, series)),
        [1.0, 1.0]
    );

    let mut watch = cluster.sandbox.command(["-c", "client.toml", "--json", "status", "--watch"]);
    let mut watch = watch.stdout(Stdio::piped()).spawn().unwrap();
    let frames: Vec<_> = BufReader::new(watch.stdout.take().unwrap()).lines().take(2).collect();
    watch.kill().unwrap();
    watch.wait().unwrap();
    let modes: Vec<_> = frames
        .into_iter()
        .map(|frame| serde_json::from_str::<Value>(&frame.unwrap()).unwrap()["mode"].take())
        .collect();
    assert_eq!(modes, ["normal", "normal"]);
}

#[test]
fn metrics_follow_an_emergency_from_start_to_end() {
    let cluster = Cluster::init(TWO_PLUS_ONE, MAJORITY).proxied().running();
    let metric = |series| cluster.http.metric(3, series);
    let degraded =
        || ["mode{mode=\"degraded\"}", "degraded_entered_total", "degraded_left_total"].map(metric);
    cluster.http.put(3, "key", "kept");
    assert_eq!(degraded(), [0.0, 0.0, 0.0]);
    assert_eq!(metric("cluster_version_info{version=\"1.2\"}"), 1.0);
    assert!(
        metric("commit_latency_seconds_count") >= 1.0 && metric("sync_latency_seconds_sum") > 0.0
    );

    cluster.network.partition(&[1, 2], &[3]);
    cluster.http.put(1, "key", "lost");
    until("member 3 still has a leader", || {
        cluster.http.ask(3, "GET /kv/key", &[]).refusal() == "503 no_leader"
    });
    assert!(metric("refusals_total{reason=\"no_leader\"}") >= 1.0 && metric("available") == 0.0);
    cluster.out_of_reach(&[1, 2], || cluster.recover("--lost-zone a", "may-lose"));
    cluster.await_healthy(3);
    assert_eq!(degraded(), [1.0, 1.0, 0.0]);
    assert_eq!([metric("epoch"), metric("entries_potentially_lost")], [1.0, f64::INFINITY]);
    assert_eq!(
        metric("member_info{member=\"1\",zone=\"a\",role=\"fenced\",version=\"1.2.0\"}"),
        1.0
    );

    cluster.network.heal();
    cluster.fail_back(3, &[1, 2]);
    assert_eq!(degraded(), [0.0, 1.0, 1.0]);
    assert!(metric("degraded_seconds_total") > 0.0 && metric("entries_confirmed_lost") >= 1.0);
    assert!(metric("entries_potentially_lost").is_finite());
    assert!([1, 2, 3].iter().any(|&id| cluster.http.metric(id, "fenced_messages_total") > 0.0));
}

fn metric_names(text: &str) -> BTreeSet<&str> {
    let words = text
        .split(|c: char| !c.is_ascii_alphanumeric() && c != '_')
        .filter(|word| word.starts_with("zonekv_"));
    words
        .map(|word| {
            ["_bucket", "_sum", "_count"]
                .iter()
                .find_map(|end| word.strip_suffix(end))
                .unwrap_or(word)
        })
        .collect()
}

#[test]
fn the_manual_and_the_alerts_name_the_metrics_that_exist() {
    let cluster = Cluster::init("--member 1:a", "").running();
    let page = cluster.http.ask(1, "GET /metrics", &[]).text();
    assert_eq!(
        metric_names(include_str!("../../../docs/reference/metrics.md")),
        metric_names(&page)
    );
    assert!(metric_names(include_str!("../../alerts/rules.yml")).is_subset(&metric_names(&page)));
}

#[test]
fn health_fails_on_a_sealed_member_and_status_says_how_to_go_on() {
    let layout = "--member 1:a --member 2:b --member 3:b";
    let mut cluster = Cluster::init(layout, CROSS_ZONE).proxied().running();
    cluster.kill(&[1]);
    let sealed = cluster.strand_a_seal("--lost-zone a", [2, 3]);
    assert_eq!(cluster.http.ask(sealed, "GET /health", &[]).refusal(), "503 sealed");
    assert_mentions(
        &cluster.text("status"),
        &["sealed", &format!("emergency plan --survivor {sealed}")],
    );
    cluster.recover(&format!("--survivor {sealed}"), "may-lose");
    cluster.await_healthy(sealed);
}

#[test]
fn health_fails_on_a_fenced_member_whose_quarantine_can_still_be_read() {
    let mut cluster = Cluster::init("--member 1:a --member 2:b:learner", MAJORITY).running();
    cluster.kill(&[2]);
    cluster.http.put(1, "key", "lost");
    cluster.kill(&[1]);
    cluster.start(&[2]);
    cluster.recover("--lost-zone a", "may-lose");
    // Once it is removed, member 1 cannot rejoin.
    cluster.ok("member remove 1");
    cluster.start(&[1]);
    cluster.http.await_status(1, |status| status["mode"] == "fenced");
    for request in ["GET /health", "GET /kv/key", "PUT /kv/key"] {
        assert_eq!(cluster.http.ask(1, request, &[]).refusal(), "503 fenced");
    }
    until("the write is in no export", || {
        cluster.export(1).iter().any(|(_, value, _)| value == "lost")
    });
    until("member 1 is not told why", || cluster.text("--node 1 status").contains("was removed"));
}

#[test]
fn a_long_catch_up_shows_its_progress() {
    let mut cluster = Cluster::init("--member 1:a --member 2:b:learner", "")
        .with("snapshot_entries = 4\nretain_entries = 0")
        .proxied()
        .running();
    cluster.kill(&[2]);
    // A leader that has just heard from a member keeps the log for it.
    cluster.start(&[1]);
    let value = "x".repeat(256 << 10);
    (0..32).for_each(|key| drop(cluster.http.put(1, &key.to_string(), &value)));
    until("the log is not compacted", || {
        cluster.http.put(1, "filler", "");
        cluster.http.metric(1, "log_bytes") < 1e6
    });
    cluster.start(&[1]);
    cluster.network.ration(3 << 20);
    cluster.start(&[2]);
    cluster.http.await_status(2, |status| status["transfers"][0]["done_bytes"].as_u64() > Some(0));
    until("status shows no progress", || {
        cluster.text("status").contains("Member 2 is receiving a snapshot")
    });
    assert_eq!(cluster.http.ask(2, "GET /health", &[]).status, 503);
    cluster.http.put(1, "meanwhile", "written");
    cluster.network.heal();
    assert!(cluster.http.get(2, "31") == Some(value));
}
