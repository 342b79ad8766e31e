//! A running cluster of the last release, moved to today's build one member at a time, and back.

use serde_json::json;

use crate::builds::{ALL, Build};
use crate::support::*;

/// A cluster of the release under load, which is operated with today's command.
fn loaded(options: &str) -> (Cluster, Load) {
    let mut cluster = Cluster::released(options);
    cluster.switch_to(Build::Today);
    let load = Load::start(&cluster.http, "key", &ALL);
    load.await_progress();
    (cluster, load)
}

#[test]
#[ignore = "needs the release"]
fn todays_commands_take_a_cluster_of_the_release_through_an_emergency() {
    let (cluster, load) = loaded(CROSS_ZONE);
    until("doctor finds a fault", || cluster.run("doctor").status == 0);
    cluster.network.partition(&[1, 2], &[3]);
    cluster.out_of_reach(&[1, 2], || {
        until("status gives no advice", || cluster.text("status").contains("plan --lost-zone a"));
        cluster.recover("--lost-zone a", "lossless");
    });
    cluster.ok("emergency fence");
    assert_eq!([1, 2].map(|id| cluster.http.status(id)["mode"].take()), ["fenced", "fenced"]);

    cluster.network.heal();
    cluster.fail_back(3, &[1, 2]);
    assert_eq!(cluster.ok("audit")[0]["signature_valid"], true);
    assert_eq!(cluster.ok("backup saved")["linearizable"], true);
    cluster.http.assert_holds(&ALL, &load.finish());
}

#[test]
#[ignore = "needs the release"]
fn an_upgrade_under_load_with_emergencies_among_mixed_builds_loses_nothing() {
    let (mut cluster, load) = loaded(CROSS_ZONE);
    for build in [Build::Today, Build::Released, Build::Today] {
        cluster.move_to(1, build, &load);
    }

    // Each build coordinates a survivor of the other, under the other's command.
    for (coordinator, other) in [(1, Build::Released), (2, Build::Today)] {
        cluster.kill(&[3]);
        cluster.switch_to(other);
        let plan = cluster.recover(&format!("--lost-zone b --node {coordinator}"), "lossless");
        assert_eq!(plan["survivors"], json!([1, 2]));
        load.await_progress();
        cluster.start_on(3, other);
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
#[ignore = "needs the release"]
fn members_of_both_builds_are_fenced_and_set_aside_what_was_lost() {
    for survivor in [Build::Today, Build::Released] {
        let mut cluster = Cluster::released(MAJORITY);
        cluster.start_on(1, Build::Today);
        cluster.start_on(3, survivor);
        ALL.into_iter().for_each(|id| cluster.await_healthy(id));
        cluster.switch_to(Build::Today);
        cluster.network.partition(&[1, 2], &[3]);
        cluster.http.put(1, "lost", "value");
        assert_eq!(cluster.http.get(2, "lost").unwrap(), "value");
        cluster.network.partition(&[1], &[2]);
        cluster.recover("--lost-zone a", "may-lose");
        for id in [1, 2] {
            cluster.http.await_status(id, |status| status["mode"] == "fenced");
        }

        cluster.network.heal();
        cluster.fail_back(3, &[1, 2]);
        for id in [1, 2] {
            assert_eq!(cluster.http.get(id, "lost"), None);
            assert!(cluster.export(id).iter().any(|(key, ..)| key == "lost"));
        }
    }
}

#[test]
#[ignore = "needs the release"]
fn a_version_hold_lets_any_member_go_back() {
    let (mut cluster, load) = loaded(CROSS_ZONE);
    cluster.ok("version hold");
    cluster.version = "1.3.0";
    ALL.into_iter().for_each(|id| cluster.move_to(id, Build::Today, &load));
    for id in ALL {
        cluster.version = "1.2.0";
        cluster.move_to(id, Build::Released, &load);
        cluster.version = "1.3.0";
        cluster.move_to(id, Build::Today, &load);
    }
    cluster.await_everywhere("cluster_version", "1.2");
    cluster.ok("version release");
    cluster.await_everywhere("cluster_version", "1.3");
    cluster.http.assert_holds(&ALL, &load.finish());
}

#[test]
#[ignore = "needs the release"]
fn after_a_downgrade_the_release_runs_again() {
    let (mut cluster, load) = loaded(CROSS_ZONE);
    cluster.version = "1.3.0";
    ALL.into_iter().for_each(|id| cluster.move_to(id, Build::Today, &load));
    downgrade_after_an_emergency(cluster, load);
}

#[test]
#[ignore = "needs the release"]
fn after_a_downgrade_the_release_runs_a_cluster_that_todays_build_founded() {
    let mut cluster = Cluster::init(TWO_PLUS_ONE, CROSS_ZONE);
    cluster.version = "1.3.0";
    let cluster = cluster.running();
    let load = Load::start(&cluster.http, "key", &ALL);
    downgrade_after_an_emergency(cluster, load);
}

fn downgrade_after_an_emergency(mut cluster: Cluster, load: Load) {
    cluster.await_everywhere("cluster_version", "1.3");
    cluster.kill(&[3]);
    cluster.recover("--lost-zone b", "lossless");
    cluster.start(&[3]);
    cluster.fail_back(1, &[3]);

    cluster.ok("downgrade enable 1.2");
    cluster.version = "1.2.0";
    for id in ALL {
        cluster.http.await_status(id, |status| member(status, id)["downgrade_ready"] == true);
        cluster.move_to(id, Build::Released, &load);
    }
    cluster.http.await_status(1, |status| status["downgrade_target"].is_null());
    assert_eq!(cluster.ok("audit")[0]["signature_valid"], true);
    cluster.http.assert_holds(&ALL, &load.finish());
}

#[test]
#[ignore = "needs the release"]
fn a_new_member_of_either_build_takes_a_large_snapshot_from_the_other() {
    let (mut cluster, load) = loaded(CROSS_ZONE);
    let large = "large".repeat(100_000);
    cluster.http.put(1, "large", &large);
    for (id, build, others) in
        [(4, Build::Today, Build::Released), (5, Build::Released, Build::Today)]
    {
        ALL.into_iter().for_each(|id| cluster.move_to(id, others, &load));
        cluster.ok(&format!("member add {id} --zone b --version 1.2.0"));
        cluster.move_to(id, build, &load);
        assert!(cluster.http.get(id, "large").as_ref() == Some(&large));
        assert!(cluster.http.metric(id, "snapshots_installed_total") > 0.0);
    }
    let tag = |id| cluster.http.insist(id, "GET /kv/large", &[]).header("ETag").to_owned();
    assert!(!tag(4).is_empty() && tag(4) == tag(5));
    cluster.http.assert_holds(&[4, 5], &load.finish());
}

#[test]
#[ignore = "needs the release"]
fn a_plan_file_of_either_build_is_applied_by_the_other() {
    let mut cluster = Cluster::released(CROSS_ZONE);
    for (planner, applier) in [(Build::Released, Build::Today), (Build::Today, Build::Released)] {
        cluster.kill(&[1, 2]);
        cluster.switch_to(planner);
        cluster.plan("--lost-zone a");
        cluster.switch_to(applier);
        cluster.ok("emergency apply plan.json");
        [1, 2].into_iter().for_each(|id| cluster.start_on(id, Build::Released));
        cluster.fail_back(3, &[1, 2]);
    }
    assert_eq!(cluster.http.put(1, "key", "value").epoch, Some(2));
}

#[test]
#[ignore = "needs the release"]
fn members_and_commands_of_both_builds_speak_tls_to_each_other() {
    let (mut cluster, load) = loaded("--tls");
    cluster.move_to(1, Build::Today, &load);
    for (command, member) in [(Build::Released, 1), (Build::Today, 2)] {
        cluster.switch_to(command);
        assert_eq!(cluster.ok(&format!("--node {member} status"))["id"], member);
    }
    cluster.http.assert_holds(&ALL, &load.finish());
}
