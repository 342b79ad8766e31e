//! Data directories that the release wrote.

use serde_json::Value;

use crate::builds::{ALL, Build};
use crate::support::*;

/// What a member holds besides its keys, as far as the release can show it.
fn holdings(cluster: &Cluster, id: u64) -> [Value; 3] {
    let fetch = |route| cluster.http.insist(id, route, &[]).json();
    let exported = cluster.export(id).into_iter().map(|(.., line)| line.to_string());
    let mut exported: Vec<_> = exported.collect();
    exported.sort();
    [fetch("GET /quarantines"), exported.into(), fetch("GET /emergencies")]
}

/// Today's answers may have more fields than the release's, but must have all of those.
#[track_caller]
fn assert_includes(today: &Value, released: &Value) {
    match (today, released) {
        (Value::Array(today), Value::Array(released)) if today.len() == released.len() => {
            today.iter().zip(released).for_each(|(one, other)| assert_includes(one, other));
        }
        (Value::Object(today), Value::Object(released)) => {
            released.iter().for_each(|(field, value)| assert_includes(&today[field], value));
        }
        _ => assert_eq!(today, released),
    }
}

#[test]
fn directories_with_a_snapshot_a_seal_and_a_quarantine_open_whole() {
    let mut cluster = Cluster::released(MAJORITY);
    cluster.kill(&[3]);
    (0..120).for_each(|n| drop(cluster.http.put(1, &format!("lost-{n}"), "value")));
    cluster.kill(&[1, 2]);
    cluster.start(&[3]);
    cluster.recover("--lost-zone a", "may-lose");
    cluster.start(&[1, 2]);
    cluster.fail_back(3, &[1, 2]);
    cluster.ok("commit-rule cross-zone");

    let load = Load::start(&cluster.http, "kept", &ALL);
    until("a member has no snapshot of the new history", || {
        let has_one = |&id| cluster.http.metric(id, "snapshots_taken_total") > 0.0;
        load.count() > 120 && ALL.iter().all(has_one)
    });
    let writes = load.finish();
    let before = ALL.map(|id| holdings(&cluster, id));
    assert!(before[0][1].as_array().unwrap().len() >= 120, "{:#}", before[0][0]);
    cluster.kill(&[3]);
    let sealed = cluster.strand_a_seal("--lost-zone b", [1, 2]);
    let seals = cluster.http.status(sealed)["seals"].take();
    cluster.kill(&[sealed]);
    cluster.network.heal();

    cluster.switch_to(Build::Today);
    cluster.start(&[sealed]);
    let status = cluster.http.status(sealed);
    assert_eq!((status["mode"].as_str(), status["epoch"].as_u64()), (Some("sealed"), Some(1)));
    assert_includes(&status["seals"], &seals);

    // The coordinator aborts its plan as it starts.
    cluster.start(&[3 - sealed, 3]);
    cluster.http.assert_holds(&ALL, &writes);
    for (id, before) in ALL.into_iter().zip(before) {
        assert_includes(&holdings(&cluster, id).into(), &before.into());
        assert_eq!(cluster.http.get(id, "lost-0"), None);
    }
}

#[test]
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
