//! Growing, shrinking and moving a cluster.

use crate::support::*;

#[test]
fn a_cluster_grows_from_one_member_and_outlives_it() {
    let mut cluster = Cluster::init("--member 1:a", "--enable-emergency --tls").running();
    let load = Load::start(&cluster.http, "key", &[1, 2, 3]);
    cluster.ok("member add 2 --zone A --version 1.2");
    cluster.ok("member add 3 --zone b --version v1.2.0");
    cluster.refused("member add 3 --zone b --version 1.2", "member_exists");
    assert_eq!(cluster.run("member promote 2").status, 1, "it has never run");
    cluster.start(&[2, 3]);
    cluster.ok("member promote 2 3");
    assert_eq!(member(&cluster.await_role(3, &[1, 2, 3], "voter"), 2)["zone"], "a");

    cluster.ok("member transfer-leader 1");
    cluster.ok("--node 2 member remove 1");
    assert_mentions(&cluster.await_failure(1), &["removed"]);
    assert!(!cluster.read("client.toml").contains("id = 1"));
    cluster.refused("member add 1 --zone a --version 1.2", "retired");
    cluster.ok("member demote 2 --accept-loss-of-protection");
    cluster.refused("member demote 3", "last_voter");
    load.await_progress();
    cluster.http.assert_holds(&[2, 3], &load.finish());
}

#[test]
fn a_wiped_member_is_told_how_to_rejoin_and_is_replaced() {
    let mut cluster = Cluster::init(TWO_PLUS_ONE, "").running();
    cluster.http.put(3, "key", "value");
    cluster.kill(&[3]);
    std::fs::remove_dir_all(cluster.path("data-3")).unwrap();
    cluster.start(&[3]);
    assert_mentions(&cluster.await_failure(3), &["wiped", "new id"]);

    cluster.ok("member add 4 --zone b --version 1.2");
    cluster.start(&[4]);
    cluster.ok("member replace 3 4");
    assert!(!cluster.read("client.toml").contains("id = 3"));
    assert!(member(&cluster.await_role(4, &[1, 2, 4], "voter"), 3).is_null());
    assert_eq!(cluster.http.get(4, "key").unwrap(), "value");
}

#[test]
fn a_member_moves_to_another_address() {
    let mut cluster = Cluster::init(TWO_PLUS_ONE, "").running();
    let [taken, old, new] = [2, 3, 4].map(|id| format!("127.0.0.1:{}", cluster.http.port(id) + 1));
    cluster.refused(&format!("member set-address 3 {taken}"), "duplicate_address");
    cluster.stop(3);
    cluster.ok(&format!("member set-address 3 {new}"));
    cluster.edit("node-3.toml", |text| text.replacen(&old, &new, 1));
    cluster.start(&[3]);
    cluster.http.put(3, "key", "value");
    assert_eq!(member(&cluster.http.status(3), 3)["address"], new);
}

#[test]
fn no_change_ends_cross_zone_protection_unless_the_operator_names_that_loss() {
    let mut cluster = Cluster::init(TWO_PLUS_ONE, CROSS_ZONE).running();
    cluster.ok("member add 4 --zone a --version 1.2");
    cluster.start(&[4]);
    for change in
        ["member remove 3", "member demote 3", "member replace 3 4", "commit-rule majority"]
    {
        cluster.refused(change, "ends_protection");
    }
    cluster.ok("member replace 2 4");
    cluster.http.await_status(1, |status| status["protected"] == true);
    cluster.ok("member remove 3 --accept-loss-of-protection");
    cluster.http.await_status(1, |status| status["protected"] == false);
}
