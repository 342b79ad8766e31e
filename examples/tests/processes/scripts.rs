//! What a script can learn from exit statuses and JSON.

use std::net::{Ipv4Addr, TcpListener};
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::support::*;

fn column(rows: &Value, field: &str) -> Value {
    rows.as_array().unwrap().iter().map(|row| row[field].clone()).collect()
}

#[test]
fn in_an_outage_wait_fails_and_status_gives_as_json_all_that_it_prints() {
    let mut cluster = Cluster::init(TWO_PLUS_ONE, CROSS_ZONE).with("tick_ms = 30").running();
    cluster.ok("wait normal --timeout 60");
    cluster.kill(&[1, 2]);
    cluster.http.await_status(3, |status| !status["unavailable"].is_null());
    cluster.refused("wait serving --timeout 0.1", "timeout");
    assert_eq!(cluster.run("wait serving --timeout soon").status, 2);

    // Scripts of the first release rely on `status` to succeed whenever a member answers.
    let status = cluster.ok("status");
    assert_eq!((&status["id"], &status["serving"]), (&json!(3), &json!(false)));
    assert_eq!(column(&status["answered"], "id"), json!([3]));
    assert_eq!(column(&status["answered"], "epoch"), json!([0]));
    assert_eq!(column(&status["silent"], "id"), json!([1, 2]));
    assert_eq!(column(&status["silent"], "code"), json!(["unreachable", "unreachable"]));
    let next = ["why", "command"].map(|field| status["next"][0][field].as_str().unwrap());
    assert_mentions(next[1], &["zonekv -c client.toml emergency plan --lost-zone a"]);
    assert_mentions(&cluster.text("status"), &next);

    cluster.kill(&[3]);
    cluster.refused("status", "unreachable");
    cluster.refused("wait serving --timeout 0", "timeout");
}

#[test]
fn a_member_that_fails_tls_is_not_called_silent() {
    let members = "--member 1:a --member 2:a:learner";
    let cluster = Cluster::init(members, &format!("--tls {MAJORITY}")).running();
    let stranger = Cluster::init("--member 1:a", "--tls").running();
    let (own, strange) = (cluster.http.port(2), stranger.http.port(1));
    let misdirect = |text: String| text.replace(&format!(":{own}"), &format!(":{strange}"));
    cluster.edit("client.toml", |text| format!("only_listed = true\n{}", misdirect(text)));
    let text = cluster.text("status");
    assert_mentions(&text, &["TLS FAILS", "Asking member 2: TLS with", "Check their certificates"]);
    assert!(!text.contains("NO ANSWER") && !text.contains("Start the silent"), "{text}");
    assert_eq!(column(&cluster.ok("status")["silent"], "code"), json!(["tls"]));
    cluster.await_faults("", &["tls 2"]);
}

#[test]
fn a_leader_that_has_not_met_a_member_does_not_overstate_its_lag() {
    let members = "--member 1:a --member 2:b:learner";
    let mut cluster = Cluster::init(members, "").with("tick_ms = 30").proxied().running();
    let index = (0..20).filter_map(|_| cluster.http.put(1, "key", "seen").index).max();
    cluster.http.await_status(2, |status| status["applied_index"].as_u64() >= index);
    cluster.network.partition(&[1], &[2]);
    (0..5).for_each(|_| drop(cluster.http.put(1, "key", "missed")));
    cluster.start(&[1]);
    cluster.await_healthy(1);
    let [ahead, behind] = [1, 2].map(|id| cluster.http.status(id)["applied_index"].as_u64());
    let lag = ahead.unwrap() - behind.unwrap();
    assert!((5..20).contains(&lag), "{lag}");
    let status = cluster.ok("status");
    assert_eq!(column(&status["answered"], "behind"), json!([0, lag]));
    assert_eq!(member(&status, 2)["lag"], Value::Null);
    assert_mentions(&cluster.text("status"), &[&format!(", {lag} behind")]);
}

#[test]
fn an_interrupted_apply_says_that_its_outcome_is_unknown() {
    let members = "--member 1:a --member 2:b";
    let mut cluster = Cluster::init(members, CROSS_ZONE).with("tick_ms = 30").running();
    cluster.kill(&[1]);
    cluster.plan("--lost-zone a");
    // In the coordinator's place, this shows when the command is at work, and never answers it.
    cluster.kill(&[2]);
    let coordinator = TcpListener::bind((Ipv4Addr::LOCALHOST, cluster.http.port(2))).unwrap();
    let mut apply = cluster.command(&["-c", "client.toml", "emergency", "apply", "plan.json"]);
    let apply = apply.stderr(Stdio::piped()).spawn().unwrap();
    let _unanswered = coordinator.accept().unwrap();
    kill_process(Pid::from_child(&apply), Signal::INT).unwrap();
    let output = apply.wait_with_output().unwrap();
    assert_eq!(output.status.code(), Some(3));
    let said = String::from_utf8(output.stderr).unwrap();
    assert_mentions(&said, &["interrupted", "Applying it again is safe", "client.toml status"]);
}
