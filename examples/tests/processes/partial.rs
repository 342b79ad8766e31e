//! What `status`, `/health` and the metrics say when members run and cannot serve.

use rustix::process::Signal;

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

#[test]
fn a_disk_that_hangs_is_named_and_does_not_keep_the_process_alive() {
    let mut cluster = Cluster::init(TWO_PLUS_ONE, CROSS_ZONE).on_faulty_disks().running();
    cluster.http.put(3, "key", "kept");
    cluster.disks().hang(3);
    until("the disk is not named", || {
        let _ = cluster.http.impatient().send(1, "PUT /kv/stuck", &[], b"x");
        let text = cluster.text("status");
        cluster.http.ask(3, "GET /health", &[]).refusal() == "503 disk_stalled"
            && cluster.http.metric(3, "member_disk_stalled{member=\"3\"}") == 1.0
            && text.contains("The disk of member 3 has stalled")
            && text.contains("--node 1 emergency plan --lost-zone b")
    });
    assert_eq!(cluster.plan("--node 1 --lost-zone b")["verdict"], "lossless");

    cluster.signal(3, Signal::TERM);
    assert_mentions(&cluster.await_failure(3), &["member 3 stopped", "did not answer in time"]);
    cluster.disks().mend(3);
    cluster.start(&[3]);
    assert_eq!(cluster.http.get(3, "key").unwrap(), "kept");
}
