//! Members that are killed, or asked to stop, under load.

use crate::support::*;

#[test]
fn killing_any_or_all_members_loses_no_acknowledged_write() {
    // Frequent snapshots put some of the kills in the middle of one.
    let mut cluster = Cluster::init(TWO_PLUS_ONE, CROSS_ZONE)
        .with("snapshot_entries = 25\nretain_entries = 5")
        .running();
    let load = Load::start(&cluster.http, "key", &[1, 2, 3, 1, 2, 3]);
    for victims in [&[1][..], &[2], &[3], &[1, 2], &[1, 2, 3], &[1, 2, 3]] {
        load.await_progress();
        cluster.kill(victims);
        cluster.start(victims);
    }
    load.await_progress();
    cluster.http.assert_holds(&[1, 2, 3], &load.finish());
}

#[test]
fn sigterm_hands_over_leadership_and_exits_0() {
    let mut cluster = Cluster::init(TWO_PLUS_ONE, "").running();
    let load = Load::start(&cluster.http, "key", &[1, 2, 3]);
    // Without a handover the leader would stop as the leader, and tell of no successor.
    until("the leader never hands over", || {
        let leader = cluster.leader(1);
        let told_before = cluster.sandbox.log(leader).len();
        load.await_progress();
        cluster.stop(leader);
        let handed_over =
            cluster.sandbox.log(leader)[told_before..].contains("sends MsgTimeoutNow");
        load.await_progress();
        cluster.start(&[leader]);
        handed_over
    });
    cluster.http.assert_holds(&[1, 2, 3], &load.finish());
}
