//! Revisions come into use in a cluster that the last release founded.

use crate::builds::{ALL, Build};
use crate::etcd::{one, under};
use crate::support::*;

#[test]
#[ignore = "needs the release"]
fn etcds_api_waits_for_the_last_member_and_then_shows_the_same_revisions_on_all() {
    let mut cluster = Cluster::released(CROSS_ZONE);
    cluster.switch_to(Build::Today);
    let load = Load::start(&cluster.http, "key", &ALL);
    // Each member thus begins from another snapshot, and the last has a state file that is behind.
    for (id, build) in
        [(3, Build::Today), (3, Build::Released), (1, Build::Today), (2, Build::Today)]
    {
        cluster.move_to(id, build, &load);
    }
    assert_mentions(
        &cluster.etcd(1).range(one("key")).unwrap_err(),
        &["upgrade or remove member 3"],
    );
    cluster.move_to(3, Build::Today, &load);
    cluster.etcd(2).set("new", "value");
    load.await_progress();
    let written = load.finish();
    cluster.http.assert_holds(&ALL, &written);
    let last = cluster.etcd(1).revision();
    let list = |id| {
        let request = crate::etcd::RangeRequest { revision: last, ..under("key") };
        eventually(|| cluster.etcd(id).range(request.clone())).kvs
    };
    assert!(list(1).len() >= written.len() && list(1) == list(2) && list(1) == list(3));

    cluster.start_on(3, Build::Released);
    cluster.await_failure(3);
    cluster.start_on(3, Build::Today);
    assert_eq!(cluster.etcd(3).get("new").unwrap().value, "value");
}
