//! What `status`, `/health` and the metrics say when members run and cannot serve.

use crate::support::*;

#[test]
fn a_member_that_the_leader_does_not_hear_is_named_everywhere() {
    let cluster = Cluster::init(TWO_PLUS_ONE, MAJORITY).proxied().running();
    let http = &cluster.http;
    cluster.ok("member transfer-leader 1");
    cluster.network.cut(3, 1);
    cluster.network.cut(3, 2);
    until("the cause is not named", || {
        let text = cluster.text("status");
        http.ask(3, "GET /health", &[]).refusal() == "503 unheard"
            && http.ask(3, "PUT /kv/key", b"x").refusal() == "503 unheard"
            && http.ask(3, "GET /metrics", &[]).text().contains("unavailable{reason=\"unheard\"} 1")
            && text.contains("NOT HEARD")
            && text.contains("The leader does not hear member 3")
    });
}

#[test]
fn the_emergency_that_status_suggests_for_a_broken_link_can_be_planned() {
    let cluster = Cluster::init(TWO_PLUS_ONE, CROSS_ZONE).proxied().running();
    cluster.network.partition(&[1, 2], &[3]);
    until("status suggests no plan", || {
        cluster.text("--node 3 status").contains("--node 3 emergency plan --lost-zone a")
    });
    assert_eq!(cluster.plan("--node 3 --lost-zone a")["verdict"], "lossless");
}
