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
fn a_drain_carries_the_last_zone_through_its_upgrade_and_a_card_goes_with_its_build() {
    let mut cluster = Cluster::released(CROSS_ZONE);
    cluster.switch_to(Build::Today);
    let load = Load::start(&cluster.http, "key", &ALL);
    cluster.refused("zone drain b", "marks_unknown");
    [1, 2].into_iter().for_each(|id| cluster.move_to(id, Build::Today, &load));
    cluster.ok("member transfer-leader 3");
    assert_eq!(cluster.ok("zone drain b")["voters"], json!([1, 2]));
    cluster.refused("pause --for 1h", "marks_unknown");
    await_cards(&cluster, &[1, 2], &[1, 2]);

    // Member 3's snapshot then holds nothing of the others' cards, or of the drain.
    let drained_at = cluster.http.status(1)["commit_index"].as_u64().unwrap();
    cluster
        .http
        .await_status(3, |status| status["applied_index"].as_u64() > Some(drained_at + 100));
    cluster.move_to(3, Build::Today, &load);
    await_cards(&cluster, &ALL, &ALL);
    assert_eq!(cluster.http.status(3)["drains"][0]["voters"], json!([3]));
    assert_eq!(cluster.ok("zone resume b")["voters"], json!(ALL));

    cluster.move_to(2, Build::Released, &load);
    await_cards(&cluster, &[1], &[1, 3]);
    cluster.http.assert_holds(&ALL, &load.finish());
}
