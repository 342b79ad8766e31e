//! Rolling upgrades and downgrades.

use serde_json::Value;

use crate::support::*;

const ALL: [u64; 3] = [1, 2, 3];

#[track_caller]
fn restart_as(cluster: &mut Cluster, load: &Load, id: u64, version: &str) {
    cluster.stop(id);
    cluster.start_as(id, version);
    cluster.http.await_status(id, |status| member(status, id)["version"] == version);
    cluster.await_healthy(id);
    load.await_progress();
}

#[track_caller]
fn await_version(cluster: &Cluster, line: &str, downgrade_target: Value) {
    for id in ALL {
        cluster.http.await_status(id, |status| {
            status["cluster_version"] == line && status["downgrade_target"] == downgrade_target
        });
    }
}

#[track_caller]
fn assert_cannot_start(cluster: &mut Cluster, id: u64, version: &str, allowed: &str) {
    cluster.start_as(id, version);
    assert_mentions(&cluster.await_failure(id), &[version, allowed]);
}

/// Appends until it is known to have taken effect; the put makes each attempt start afresh.
#[track_caller]
fn assert_append_works(cluster: &Cluster) -> String {
    let mut attempts = 0;
    eventually(|| {
        attempts += 1;
        let key = format!("log-{}-{attempts}", cluster.http.status(1)["applied_index"]);
        cluster.http.put(1, &key, "a");
        let ran = cluster.run(&format!("append {key} b"));
        if ran.status != 0 {
            return Err(ran.stderr);
        }
        assert_eq!(cluster.http.get(2, &key).unwrap(), "ab");
        Ok(key)
    })
}

#[test]
fn up_down_and_up_again_under_load_loses_no_acknowledged_write() {
    let mut cluster = Cluster::init(TWO_PLUS_ONE, MAJORITY).running();
    let load = Load::start(&cluster.http, "key", &ALL);
    cluster.refused("append log x", "unsupported");

    restart_as(&mut cluster, &load, 1, "1.3.0");
    cluster.refused("--node 1 append log x", "line_inactive");
    assert!(cluster.http.status(1)["version_wait"].is_string());
    [2, 3].into_iter().for_each(|id| restart_as(&mut cluster, &load, id, "1.3.0"));
    await_version(&cluster, "1.3", Value::Null);
    let appended = assert_append_works(&cluster);

    assert_mentions(&cluster.refused("downgrade validate 1.1", "downgrade_target"), &["1.2"]);
    cluster.ok("downgrade validate v1.2.0");
    cluster.stop(3);
    assert_cannot_start(&mut cluster, 3, "1.2.0", "1.3");
    cluster.ok("downgrade enable 1.2");
    let status = cluster.http.await_status(1, |status| {
        [1, 2].iter().all(|&id| member(status, id)["downgrade_ready"] == true)
    });
    assert_eq!(member(&status, 3)["downgrade_ready"], false);
    cluster.refused("append log x", "line_inactive");
    cluster.start_as(3, "1.3.0");
    for id in ALL {
        await_version(&cluster, "1.2", "1.2".into());
        cluster.http.await_status(id, |status| member(status, id)["downgrade_ready"] == true);
        restart_as(&mut cluster, &load, id, "1.2.0");
    }
    await_version(&cluster, "1.2", Value::Null);
    assert_eq!(cluster.http.get(3, &appended).unwrap(), "ab");

    ALL.into_iter().for_each(|id| restart_as(&mut cluster, &load, id, "1.3.0"));
    await_version(&cluster, "1.3", Value::Null);
    assert_append_works(&cluster);
    cluster.http.assert_holds(&ALL, &load.finish());
    assert_eq!(cluster.http.get(1, "log"), None);
}

#[test]
fn a_held_version_lets_a_member_roll_back_and_other_lines_are_refused() {
    let mut cluster = Cluster::init("--member 1:a", "").running();
    let load = Load::start(&cluster.http, "key", &[1]);
    assert_mentions(
        &cluster.refused("member add 2 --zone a --version 1.4.0", "skew"),
        &["member 2", "1.4.0", "1.2, 1.3"],
    );
    assert!(!cluster.path("node-2.toml").exists());

    cluster.ok("version hold");
    for version in ["1.3.0", "1.2.0", "1.3.0-rc.1"] {
        restart_as(&mut cluster, &load, 1, version);
        assert_eq!(cluster.http.status(1)["cluster_version"], "1.2");
    }
    assert_mentions(&cluster.text("status"), &["held"]);
    cluster.ok("version release");
    cluster.http.await_status(1, |status| status["cluster_version"] == "1.3");

    cluster.ok("downgrade enable 1.2 --join target-only");
    cluster.refused("member add 2 --zone a --version 1.3", "skew");
    cluster.ok("downgrade cancel");
    cluster.http.await_status(1, |status| status["cluster_version"] == "1.3");
    cluster.stop(1);
    for version in ["1.1.0", "1.5.0"] {
        assert_cannot_start(&mut cluster, 1, version, "1.3, 1.4");
    }
    cluster.sandbox.start(1, &["--binary-version", "2.0.0", "--follows", "1.3"]).unwrap();
    cluster.http.await_status(1, |status| status["cluster_version"] == "2.0");
    cluster.http.assert_holds(&[1], &load.finish());
}
