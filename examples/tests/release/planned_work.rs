//! Cards, drains and pauses beside members of the release, which know of none.

use serde_json::{Value, json};

use crate::builds::{ALL, Build};
use crate::support::*;

#[track_caller]
fn await_cards(cluster: &Cluster, witnesses: &[u64], ids: &[u64]) {
    let is_right = |status: &Value| {
        ALL.iter().all(|id| member(status, *id)["client_address"].is_string() == ids.contains(id))
    };
    witnesses.iter().for_each(|&id| drop(cluster.http.await_status(id, is_right)));
}

#[test]
#[ignore = "needs the release"]
fn a_card_goes_with_its_build_and_brings_back_what_the_release_has_dropped() {
    let mut cluster = Cluster::released(CROSS_ZONE);
    cluster.switch_to(Build::Today);
    let load = Load::start(&cluster.http, "key", &ALL);
    [1, 2].into_iter().for_each(|id| cluster.move_to(id, Build::Today, &load));
    cluster.ok("member transfer-leader 1");
    await_cards(&cluster, &[1, 2], &[1, 2]);
    cluster.refused("zone drain b", "marks_unknown");
    cluster.refused("pause --for 1h", "marks_unknown");
    cluster.move_to(3, Build::Today, &load);
    await_cards(&cluster, &ALL, &ALL);

    cluster.ok("pause --for 1h");
    cluster.ok("zone drain b");
    cluster.move_to(3, Build::Released, &load);
    await_cards(&cluster, &[1, 2], &[1, 2]);
    // By then member 3 has made a snapshot, which holds no card, pause or drain.
    let later = cluster.http.status(1)["commit_index"].as_u64().unwrap() + 100;
    cluster.http.await_status(3, |status| status["applied_index"].as_u64() > Some(later));
    cluster.move_to(3, Build::Today, &load);
    await_cards(&cluster, &ALL, &ALL);
    let status = cluster.http.status(3);
    assert!(status["drains"][0]["voters"] == json!([3]) && status["paused_for_ms"].is_u64());
    assert_eq!(cluster.ok("zone resume b")["voters"], json!(ALL));
    cluster.http.assert_holds(&ALL, &load.finish());
}
