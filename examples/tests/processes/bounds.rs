//! Limits, overload, and clients that are slow or silent.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::time::Duration;

use raft_ext::admin::forms::Request;
use zonekv::limits::{MAX_HEAD_BYTES, MAX_KEY_BYTES, MAX_VALUE_BYTES};

use crate::support::*;

pub fn connect(port: u16, opening: &str) -> TcpStream {
    let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).unwrap();
    stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    stream.write_all(opening.as_bytes()).unwrap();
    stream
}

pub fn status_line(stream: TcpStream) -> String {
    BufReader::new(stream).lines().next().and_then(Result::ok).unwrap_or_default()
}

#[test]
fn the_largest_key_and_value_pass_and_one_byte_more_is_refused() {
    let mut cluster = Cluster::init("--member 1:a --member 2:b:learner", "");
    cluster.version = "1.3.0";
    let cluster = cluster.running();
    let http = &cluster.http;
    let (key, value) = ("%FF".repeat(MAX_KEY_BYTES), "x".repeat(MAX_VALUE_BYTES));
    http.put(2, &key, &value);
    assert_eq!(http.ask(1, &format!("PUT /kv/{key}x"), &[]).refusal(), "414 key_too_long");
    assert_eq!(
        http.ask(1, &format!("PUT /kv/{key}"), format!("{value}x").as_bytes()).refusal(),
        "413 too_large"
    );
    assert_eq!(http.insist(1, &format!("POST /kv/{key}"), b"x").refusal(), "413 too_large");
    assert!(http.get(2, &key) == Some(value));

    // The length that is announced is enough: these bodies are never sent.
    for (request, length) in [("PUT /kv/key", 1 << 40), ("POST /admin", Request::MAX_BYTES + 1)] {
        let stream = connect(
            http.port(1),
            &format!("{request} HTTP/1.1\r\nContent-Length: {length}\r\n\r\n"),
        );
        assert_mentions(&status_line(stream), &["413"]);
    }
    let stream = connect(
        http.port(1),
        &format!("GET /status HTTP/1.1\r\nLong: {}\r\n\r\n", "x".repeat(MAX_HEAD_BYTES)),
    );
    assert_mentions(&status_line(stream), &["431"]);
}

#[test]
fn too_many_members_and_too_long_a_zone_or_reason_are_refused() {
    let cluster = Cluster::init("--member 1:a", MAJORITY);
    let members: Vec<_> = (1..=65).map(|id| format!("--member={id}:a")).collect();
    let init: Vec<_> =
        ["init", "large"].into_iter().chain(members.iter().map(String::as_str)).collect();
    let refusals = [
        (cluster.run_bare(&init), "64"),
        (cluster.run(&format!("member add 2 --version 1.2 --zone {}", "z".repeat(64))), "63"),
        (
            cluster.run(&format!(
                "emergency plan --lost-zone a --out plan.json --reason {}",
                "r".repeat(1025)
            )),
            "1024",
        ),
    ];
    for (ran, limit) in refusals {
        assert_eq!(ran.status, 2, "{ran:?}");
        assert_mentions(&ran.stderr.replace(',', ""), &[limit]);
    }
    assert!(!cluster.path("large").exists());
}

#[test]
fn slow_and_silent_callers_hold_up_nobody_and_are_dropped() {
    let cluster =
        Cluster::init("--member 1:a --member 2:b", "").with("client_timeout_ms = 1000").running();
    let port = cluster.http.port(1);
    let openings = ["", "PUT /kv/key HT", "PUT /kv/key HTTP/1.1\r\nContent-Length: 9\r\n\r\nhalf"];
    let clients: Vec<_> =
        openings.repeat(20).into_iter().map(|opening| connect(port, opening)).collect();
    let _peers = ["", "GET / HTTP/1.1\r\n\r\n"].map(|opening| connect(port + 1, opening));
    cluster.http.put(1, "other", "value");
    for mut client in clients {
        client.read_to_end(&mut Vec::new()).expect("the member hangs up");
    }
    assert_eq!(cluster.http.get(1, "key"), None);
}

#[test]
fn a_connection_past_the_limit_is_told_so() {
    let cluster = Cluster::init("--member 1:a", "").with("max_connections = 8").running();
    let port = cluster.http.port(1);
    let ask = || status_line(connect(port, "GET /kv/key HTTP/1.1\r\n\r\n"));
    let held: Vec<_> = (0..8).map(|_| connect(port, "")).collect();
    until("a ninth connection is served", || ask().contains("503"));
    drop(held);
    until("no connection is served", || ask().contains("404"));
    assert!(cluster.http.metric(1, "refusals_total{reason=\"too_many_connections\"}") >= 1.0);
}

#[test]
fn overload_is_refused_at_once_and_applies_nothing() {
    let cluster = Cluster::init("--member 1:a", "").with("max_pending = 2").running();
    let refused = eventually(|| {
        let burst = cluster.http.status(1)["applied_index"].clone();
        let keys = (0..32).map(|client| format!("key-{burst}-{client}"));
        let put = |key: &str| {
            connect(
                cluster.http.port(1),
                &format!("PUT /kv/{key} HTTP/1.1\r\nContent-Length: 1\r\n\r\n"),
            )
        };
        let mut clients: Vec<_> = keys.map(|key| (put(&key), key)).collect();
        clients.iter_mut().for_each(|(stream, _)| stream.write_all(b"x").unwrap());
        let answers = clients.into_iter().map(|(stream, key)| (status_line(stream), key));
        let refused: Vec<_> =
            answers.filter(|(line, _)| line.contains("503")).map(|(_, key)| key).collect();
        if refused.is_empty() { Err("nothing is refused".to_owned()) } else { Ok(refused) }
    });
    assert!(refused.iter().all(|key| cluster.http.get(1, key).is_none()));
    assert!(
        cluster.http.metric(1, "refusals_total{reason=\"overloaded\"}") >= refused.len() as f64
    );
}
