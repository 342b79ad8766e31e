//! A running cluster of the release, moved to today's build one member at a time.

use serde_json::json;

use crate::builds::{ALL, Build};
use crate::support::*;

#[test]
fn conditional_writes_are_refused_while_any_member_runs_the_release() {
    let mut cluster = Cluster::released(CROSS_ZONE);
    cluster.http.put(1, "old", "value");
    cluster.switch_to(Build::Today);
    let load = Load::start(&cluster.http, "key", &ALL);
    let http = cluster.http.clone();
    let create = || {
        eventually(|| match http.send(1, "PUT /kv/new", &[("If-None-Match", "*")], b"x") {
            Ok(answer) if answer.status < 500 => Ok(answer),
            other => Err(format!("{other:?}")),
        })
    };
    for id in [1, 2] {
        cluster.move_to(id, Build::Today, &load);
        assert_eq!(create().refusal(), "409 unsupported");
    }
    cluster.move_to(2, Build::Released, &load);
    cluster.move_to(3, Build::Today, &load);
    until("member 2 is not the one that is named", || create().text().contains("removed: 2\""));
    assert_eq!(http.get(2, "new"), None);
    cluster.move_to(2, Build::Today, &load);
    until("the write is still refused", || create().status != 409);
    assert_eq!(http.get(2, "new").unwrap(), "x");
    let etags = ALL.map(|id| http.insist(id, "GET /kv/old", &[]).header("ETag").to_owned());
    assert!(etags.iter().all(|etag| !etag.is_empty() && *etag == etags[0]), "{etags:?}");
    cluster.http.assert_holds(&ALL, &load.finish());
}

#[test]
fn an_upgrade_under_load_with_emergencies_among_mixed_builds_loses_nothing() {
    let mut cluster = Cluster::released(CROSS_ZONE);
    let load = Load::start(&cluster.http, "key", &ALL);
    load.await_progress();
    for build in [Build::Today, Build::Released, Build::Today] {
        cluster.move_to(1, build, &load);
    }

    // Each build coordinates a survivor of the other, under the other's command.
    for (coordinator, command, lost) in
        [(1, Build::Released, Build::Released), (2, Build::Today, Build::Today)]
    {
        cluster.kill(&[3]);
        cluster.switch_to(command);
        let plan = cluster.recover(&format!("--lost-zone b --node {coordinator}"), "lossless");
        assert_eq!(plan["survivors"], json!([1, 2]));
        load.await_progress();
        cluster.start_on(3, lost);
        cluster.fail_back(1, &[3]);
    }

    // A member goes back with all that today's build wrote for those emergencies.
    for id in [1, 3] {
        cluster.move_to(id, Build::Released, &load);
        cluster.move_to(id, Build::Today, &load);
    }
    cluster.move_to(2, Build::Today, &load);
    cluster.http.assert_holds(&ALL, &load.finish());
    assert_eq!(cluster.ok("audit").as_array().unwrap().len(), 2);
}

#[test]
fn the_command_fences_the_members_that_it_can_and_names_the_rest() {
    let mut cluster = Cluster::released(CROSS_ZONE);
    let load = Load::start(&cluster.http, "key", &ALL);
    [1, 3].into_iter().for_each(|id| cluster.move_to(id, Build::Today, &load));
    cluster.switch_to(Build::Today);
    cluster.network.partition(&[1, 2], &[3]);
    cluster.network.partition(&[1], &[2]);
    cluster.plan("--lost-zone a");
    let report = cluster.text("emergency apply plan.json --wait-ms 3000");
    assert_mentions(&report, &["Member 1 is up, and has been told", "member 2's build is too old"]);
    assert_eq!(cluster.http.status(1)["mode"], "fenced");
    let again = cluster.run("--json emergency fence");
    assert_eq!((again.status, &again.json()["code"]), (3, &json!("not_fenced")));

    cluster.network.heal();
    cluster.fail_back(3, &[1, 2]);
    cluster.http.assert_holds(&ALL, &load.finish());
}

#[test]
fn the_command_tells_rivals_apart_although_members_of_the_release_name_no_plan() {
    let mut cluster = Cluster::released(CROSS_ZONE);
    cluster.network.partition(&[1, 2], &[3]);
    cluster.recover("--lost-zone a", "lossless");
    cluster.await_healthy(3);
    cluster.switch_to(Build::Today);
    cluster.await_refusal_to_plan("--lost-zone b", "other_epoch");

    cluster.switch_to(Build::Released);
    cluster.recover("--lost-zone b", "lossless");
    cluster.switch_to(Build::Today);
    until("the command picks a side", || {
        cluster.run("--json get key").json()["code"] == "conflict"
    });
}

#[test]
fn a_zone_of_the_release_that_ignores_its_fence_raises_an_alarm() {
    let mut cluster = Cluster::released("");
    cluster.kill(&ALL);
    cluster.edit("node-3.toml", |text| text.replace("emergency = false", "emergency = true"));
    cluster.switch_to(Build::Today);
    cluster.start(&[3]);
    cluster.recover("--lost-zone a", "may-lose");
    [1, 2].into_iter().for_each(|id| cluster.start_on(id, Build::Released));
    cluster.http.await_status(3, |status| status["alarms"][0]["code"] == "still_commits");
    assert_mentions(&cluster.text("status"), &["ALARM on member 3", "writes that will be lost"]);
}

#[test]
fn members_and_commands_of_both_builds_speak_tls_to_each_other() {
    let mut cluster = Cluster::released("--tls");
    let load = Load::start(&cluster.http, "key", &ALL);
    cluster.move_to(1, Build::Today, &load);
    for (command, member) in [(Build::Released, 1), (Build::Today, 2)] {
        cluster.switch_to(command);
        assert_eq!(cluster.ok(&format!("--node {member} status"))["id"], member);
    }
    cluster.http.assert_holds(&ALL, &load.finish());
}
