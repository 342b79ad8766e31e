//! Clients in great numbers.

use zonekv::limits::RESERVED_CONNECTIONS;

use crate::bounds::{connect, status_line};
use crate::support::*;

#[test]
fn the_operator_gets_through_a_crowd_of_clients() {
    let cluster = Cluster::init(TWO_PLUS_ONE, CROSS_ZONE).with("max_connections = 8");
    let mut cluster = cluster.with("client_timeout_ms = 3600000").running();
    cluster.kill(&[1, 2]);
    let port = cluster.http.port(3);
    let ask = |path: &str| status_line(connect(port, &format!("GET {path} HTTP/1.1\r\n\r\n")));
    // The connections that the test has used so far are closed, to leave the crowd every place.
    cluster.http = Http::new(cluster.sandbox.base_port(), "127.0.0.1", None);
    let mut crowd = Vec::new();
    for opening in ["", "GET /kv/key HT", "GET /kv/key HTTP/1.1\r\n\r\n"] {
        crowd.extend((0..RESERVED_CONNECTIONS + 20).map(|_| connect(port, opening)));
        assert_mentions(&ask("/status"), &["200"]);
        assert_mentions(&ask("/metrics"), &["200"]);
    }
    assert_eq!(cluster.http.ask(3, "GET /kv/key", &[]).refusal(), "503 too_many_connections");
    cluster.recover("--lost-zone a", "lossless");
    cluster.await_healthy(3);
}
