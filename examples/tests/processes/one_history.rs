//! Ordinary mistakes that could make two histories. Each is refused, or raises an alarm.

use std::process::Stdio;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::*;

/// Waits until member `id` has the alarm `code` about member `about`, and shows it everywhere.
#[track_caller]
fn await_alarm(cluster: &Cluster, id: u64, code: &str, about: u64) {
    let is_it = |alarm: &&Value| alarm["code"] == code && alarm["member"] == about;
    let find = |status: &Value| status["alarms"].as_array()?.iter().find(is_it).cloned();
    let alarm = find(&cluster.http.await_status(id, |status| find(status).is_some())).unwrap();
    let message = alarm["message"].as_str().unwrap();
    let series = format!("alarm{{member=\"{about}\",reason=\"{code}\"}}");
    assert_eq!(cluster.http.metric(id, &series), 1.0);
    until("the alarm is not logged", || cluster.sandbox.log(id).contains(message));
    until("status does not show the alarm", || {
        cluster.text("status").contains(&format!("ALARM on member {id}: {message}"))
    });
}

#[track_caller]
fn await_level_two(cluster: &Cluster) {
    for &id in &cluster.founders {
        cluster.http.await_status(id, |status| status["protocol_level"] == 2);
    }
}

fn set_emergencies(cluster: &Cluster, id: u64, on: bool) {
    let [from, to] = [!on, on].map(|value| format!("enable_emergency = {value}"));
    cluster.edit(&format!("node-{id}.toml"), |text| text.replace(&from, &to));
}

#[test]
fn members_with_different_founders_refuse_each_other() {
    let mut cluster = Cluster::init(TWO_PLUS_ONE, "");
    cluster.edit("node-1.toml", |text| {
        let is_kept = |line: &&str| !line.contains("{ id = 2,") && !line.contains("{ id = 3,");
        text.split_inclusive('\n').filter(is_kept).collect()
    });
    cluster.start(&[1]);
    cluster.http.put(1, "alone", "value");
    cluster.start(&[2, 3]);
    cluster.http.put(2, "together", "value");

    let leader = cluster.leader(2);
    await_alarm(&cluster, 1, "other_founders", leader);
    await_alarm(&cluster, leader, "other_founders", 1);
    assert_eq!([cluster.http.get(1, "together"), cluster.http.get(2, "alone")], [None, None]);
    let health = cluster.http.insist(1, "GET /health", &[]).json();
    assert_eq!(health["alarms"][0]["code"], "other_founders");
    assert_mentions(&cluster.text("status"), &["Compare `founders`"]);
    until("the command picks a side", || {
        cluster.run("--json get alone").json()["code"] == "conflict"
    });
}

#[test]
fn a_wrong_list_of_founders_can_be_corrected_while_it_has_founded_nothing() {
    let mut cluster = Cluster::init(TWO_PLUS_ONE, "");
    let right = cluster.read("node-1.toml");
    cluster.edit("node-1.toml", |text| text.replace("{ id = 3,", "{ id = 4,"));
    cluster.start(&[1, 2, 3]);
    cluster.http.put(2, "key", "value");
    await_alarm(&cluster, 1, "other_founders", cluster.leader(2));
    cluster.edit("node-1.toml", |_| right);
    cluster.start(&[1]);
    assert_eq!(cluster.http.get(1, "key").unwrap(), "value");
}

#[test]
fn a_zone_whose_disks_come_back_empty_founds_nothing() {
    let mut cluster = Cluster::init(TWO_PLUS_ONE, MAJORITY).running();
    cluster.http.put(3, "key", "value");
    cluster.kill(&[1, 2, 3]);
    for id in [1, 2] {
        std::fs::remove_dir_all(cluster.path(&format!("data-{id}"))).unwrap();
    }
    cluster.start(&[1, 2]);
    // The two have long been in touch by the time that a plan's probe has waited for member 3.
    cluster.http.await_status(1, |status| member(status, 2)["last_heard_ms"].is_u64());
    cluster.await_refusal_to_plan("--survivor 1 --survivor 2 --survivor 3", "no_answer");
    for id in [1, 2] {
        let status = cluster.http.status(id);
        assert_eq!((&status["gated"], &status["last_index"]), (&json!(true), &json!(0)));
        assert_eq!(cluster.http.ask(id, "GET /kv/key", &[]).status, 503);
    }
    let advice = cluster.text("status");
    assert_mentions(&advice, &["run no emergency on this side"]);
    assert!(!advice.contains("emergency plan"), "{advice}");

    cluster.start(&[3]);
    for id in [1, 2] {
        assert_mentions(&cluster.await_failure(id), &["wiped or rolled back"]);
    }
    cluster.recover("--lost-zone a", "may-lose");
    assert_eq!(cluster.http.get(3, "key").unwrap(), "value");
}

#[test]
fn a_member_restored_from_a_later_image_than_its_leader_serves_nothing() {
    let mut cluster = Cluster::init(TWO_PLUS_ONE, "").running();
    cluster.kill(&[1, 2]);
    let images = [1, 2].map(|id| cluster.data_files(id)).concat();
    cluster.start(&[1, 2]);
    (0..40).for_each(|_| drop(cluster.http.put(3, "key", "before")));
    cluster.stop(3);
    cluster.kill(&[1, 2]);
    images.into_iter().for_each(|(path, bytes)| std::fs::write(path, bytes).unwrap());

    cluster.start(&[1, 2]);
    cluster.http.put(1, "key", "restored");
    cluster.start(&[3]);
    let leader = cluster.leader(1);
    await_alarm(&cluster, 3, "other_history", leader);
    await_alarm(&cluster, leader, "other_history", 3);
    cluster.http.put(1, "key", "after");
    assert!(cluster.http.ask(3, "GET /kv/key", &[]).status >= 503);
    assert_eq!(cluster.text("get key"), "after");

    // The operator can still keep the history that the image of member 3 holds.
    cluster.kill(&[1, 2]);
    set_emergencies(&cluster, 3, true);
    cluster.start(&[3]);
    cluster.recover("--survivor 3", "may-lose");
    assert_eq!(cluster.http.get(3, "key").unwrap(), "before");
}

#[test]
fn a_plan_from_an_earlier_outage_is_refused_and_the_audit_says_when_the_next_was_applied() {
    let mut cluster = Cluster::init(TWO_PLUS_ONE, MAJORITY).running();
    await_level_two(&cluster);
    cluster.kill(&[1, 2]);
    cluster.plan("--lost-zone a");
    cluster.start(&[1, 2]);
    cluster.http.put(3, "key", "value");
    cluster.kill(&[1, 2]);
    cluster.http.await_status(3, |status| status["leader"].is_null());
    let refusal = cluster.refused("emergency apply plan.json --accept-data-loss", "plan_expired");
    assert_mentions(&refusal, &["earlier outage"]);

    cluster.recover("--lost-zone a", "may-lose");
    assert_eq!(cluster.http.get(3, "key").unwrap(), "value");
    let record = &cluster.ok("audit")[0];
    let applied_at = record["applied_at"].as_str().unwrap();
    assert!(Some(applied_at) >= record["planned_at"].as_str());
    assert_mentions(&cluster.text("audit"), &["applied", applied_at]);
}

#[test]
fn a_zone_without_the_key_is_named_beforehand_stops_serving_and_rejoins_once_it_has_it() {
    let cluster = Cluster::init(TWO_PLUS_ONE, "--commit-rule majority");
    set_emergencies(&cluster, 3, true);
    let mut cluster = cluster.running();
    let status = cluster.http.await_status(3, |status| status["unready"][1]["member"] == 2);
    assert_eq!(status["zones"][0]["unready"], status["unready"]);
    assert_eq!(
        cluster.http.metric(3, "member_unready{member=\"1\",reason=\"emergencies_off\"}"),
        1.0
    );
    assert_mentions(
        &cluster.text("--node 3 status"),
        &["NOT READY", "member 1 has emergencies off", "not ready for that emergency: 1, 2"],
    );

    cluster.kill(&[1, 2]);
    assert_eq!(cluster.recover("--lost-zone a", "may-lose")["unready"], status["unready"]);
    cluster.http.put(3, "key", "kept");
    cluster.start(&[1, 2]);
    for id in [1, 2] {
        await_alarm(&cluster, id, "cannot_verify", id);
        await_alarm(&cluster, 3, "cannot_verify", id);
        for request in ["GET /health", "PUT /kv/key"] {
            assert_eq!(cluster.http.ask(id, request, &[]).refusal(), "503 cannot_verify");
        }
    }
    assert_mentions(&cluster.text("status"), &["members that lack the key (1, 2)"]);

    [1, 2].into_iter().for_each(|id| set_emergencies(&cluster, id, true));
    cluster.start(&[1, 2]);
    cluster.fail_back(3, &[1, 2]);
    assert_eq!(cluster.http.get(1, "key").unwrap(), "kept");
    cluster.http.await_status(3, |status| status["unready"] == json!([]));
}

/// Zone b runs an emergency that only its coordinator, member 4, learns the end of.
fn decide_behind_a_survivors_back() -> Result<Cluster, String> {
    let layout = "--member 1:a --member 2:a --member 3:c --member 4:b --member 5:b";
    let mut cluster = Cluster::init(layout, MAJORITY).proxied().running();
    await_level_two(&cluster);
    // Had all three stopped, they would wait for member 4 at the restart gate.
    cluster.network.partition(&[3], &[4, 5]);
    cluster.signal(3, Signal::STOP);
    cluster.kill(&[1, 2]);
    cluster.plan("--survivor 4 --survivor 5 --node 4");
    cluster.network.cut(5, 4);
    let mut apply = cluster.command(&["-c", "client.toml", "emergency", "apply", "plan.json"]);
    let apply = apply.arg("--accept-data-loss").stdout(Stdio::null()).stderr(Stdio::null());
    let mut apply = apply.spawn().unwrap();
    until("the plan neither seals nor ends", || {
        cluster.http.status(5)["mode"] == "sealed" || apply.try_wait().unwrap().is_some()
    });
    cluster.network.cut(4, 5);
    cluster.network.mend(5, 4);
    apply.wait().unwrap();
    let is_decided = cluster.http.status(4)["epoch"] == 1;
    cluster.kill(&[4]);
    is_decided.then_some(cluster).ok_or("the plan was aborted first".into())
}

#[test]
fn a_lost_coordinator_that_returns_after_its_sealed_member_was_removed_makes_a_conflict() {
    let mut cluster = eventually(decide_behind_a_survivors_back);
    cluster.signal(3, Signal::CONT);
    cluster.network.mend(3, 5);
    cluster.network.mend(5, 3);
    cluster.start(&[1, 2]);
    cluster.http.put(1, "key", "kept");
    assert_eq!(cluster.http.status(5)["mode"], "sealed");
    let leader = cluster.leader(1);
    cluster.http.await_status(leader, |status| member(status, 5)["last_heard_ms"].is_u64());
    cluster.ok("--node 1 member remove 5");
    cluster.kill(&[5]);

    cluster.start(&[4]);
    cluster.http.await_status(1, |status| status["mode"] == "conflict");
    cluster.network.heal();
    for id in [1, 2, 3, 4] {
        cluster.http.await_status(id, |status| status["mode"] == "conflict");
    }
    assert_eq!(cluster.http.get(1, "key").unwrap(), "kept");
    assert_mentions(&cluster.text("status"), &["ALARM on member 4", "--resolve-conflict"]);
    cluster.recover("--resolve-conflict --node 1", "may-lose");
    cluster.fail_back(1, &[4]);
    assert_eq!(cluster.http.get(4, "key").unwrap(), "kept");
}
