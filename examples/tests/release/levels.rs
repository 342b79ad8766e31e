//! The protocol level, which decides whether a member can still go back to the release.

use crate::builds::{ALL, Build};
use crate::support::*;

#[track_caller]
fn await_level(cluster: &Cluster, level: u8) {
    for id in ALL {
        cluster.http.await_status(id, |status| status["protocol_level"] == level);
    }
}

fn loaded() -> (Cluster, Load) {
    let mut cluster = Cluster::released(CROSS_ZONE);
    cluster.switch_to(Build::Today);
    let load = Load::start(&cluster.http, "key", &ALL);
    (cluster, load)
}

#[test]
fn the_level_rises_with_the_last_member_and_the_release_is_then_refused() {
    let (mut cluster, load) = loaded();
    [1, 2].into_iter().for_each(|id| cluster.move_to(id, Build::Today, &load));
    assert_eq!(cluster.http.metric(1, "protocol_level"), 1.0);
    until("status does not name the last member", || {
        cluster.text("--node 1 status").contains("a build that supports the next: 3\n")
    });
    cluster.move_to(3, Build::Today, &load);
    await_level(&cluster, 2);

    cluster.stop(2);
    let before = cluster.data_files(2);
    cluster.start_on(2, Build::Released);
    assert_mentions(&cluster.await_failure(2), &["format", "newer"]);
    assert!(cluster.data_files(2) == before, "the refused build changed the directory");
    cluster.move_to(2, Build::Today, &load);

    // A new member has no data to refuse, so its peers turn it away.
    cluster.ok("member add 4 --zone b --version 1.2.0");
    cluster.start_on(4, Build::Released);
    assert_mentions(&cluster.await_failure(4), &["member 4", "not admitted"]);
    cluster.move_to(4, Build::Today, &load);
    cluster.http.assert_holds(&[1, 2, 3, 4], &load.finish());
}

#[test]
fn a_version_hold_keeps_the_level_and_lets_any_member_go_back() {
    let (mut cluster, load) = loaded();
    cluster.ok("version hold");
    ALL.into_iter().for_each(|id| cluster.move_to(id, Build::Today, &load));
    assert_mentions(&cluster.text("status"), &["1; it rises once the version is released"]);
    for id in ALL {
        cluster.move_to(id, Build::Released, &load);
        cluster.move_to(id, Build::Today, &load);
    }
    await_level(&cluster, 1);
    cluster.ok("version release");
    await_level(&cluster, 2);
    cluster.http.assert_holds(&ALL, &load.finish());
}

#[test]
fn a_downgrade_takes_the_level_back_and_the_release_runs_again() {
    let (mut cluster, load) = loaded();
    cluster.version = "1.3.0";
    ALL.into_iter().for_each(|id| cluster.move_to(id, Build::Today, &load));
    await_level(&cluster, 2);
    // The registry now holds an emergency that was counted in the way of level 2.
    cluster.kill(&[3]);
    cluster.recover("--lost-zone b", "lossless");
    cluster.start(&[3]);
    cluster.fail_back(1, &[3]);

    cluster.ok("downgrade enable 1.2");
    await_level(&cluster, 1);
    cluster.version = "1.2.0";
    for id in ALL {
        cluster.http.await_status(id, |status| member(status, id)["downgrade_ready"] == true);
        cluster.move_to(id, Build::Released, &load);
    }
    cluster.http.await_status(1, |status| status["downgrade_target"].is_null());
    assert_eq!(cluster.ok("audit")[0]["signature_valid"], true);
    cluster.http.assert_holds(&ALL, &load.finish());
}
