//! Clients in great numbers.

use std::io::Read;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use zonekv::limits::{MAX_VALUE_BYTES, RESERVED_CONNECTIONS};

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
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
    let mut crowd = Vec::new();
    let no_body = |path| format!("POST {path} HTTP/1.1\r\nContent-Length: 100\r\n\r\n");
    let (signed, keyless) = (no_body("/admin"), no_body("/admin/keyless"));
    for opening in ["", "GET /kv/key HT", "GET /kv/key HTTP/1.1\r\n\r\n", &signed, &keyless] {
        crowd.extend((0..RESERVED_CONNECTIONS + 20).map(|_| connect(port, opening)));
        assert_mentions(&ask("/status"), &["200"]);
        assert_mentions(&ask("/metrics"), &["200"]);
    }
    assert_eq!(cluster.http.ask(3, "GET /kv/key", &[]).refusal(), "503 too_many_connections");
    cluster.recover("--lost-zone a", "lossless");
    cluster.await_healthy(3);
}

#[test]
fn callers_with_no_certificate_leave_room_for_clients() {
    let cluster = Cluster::init("--member 1:a", "--tls").with("max_connections = 16");
    let mut cluster = cluster.with("client_timeout_ms = 3600000").running();
    let (port, ca) = (cluster.sandbox.base_port(), cluster.path("ca.crt"));
    let strangers = [(); 20].map(|()| Http::showing(None, port, "127.0.0.1", Some(&ca)));
    strangers.iter().for_each(|stranger| drop(stranger.status(1)));
    // These begin a handshake, and never go on with it.
    let _stalled = [(); 20].map(|()| connect(cluster.http.port(1), "\x16"));
    cluster.http = Http::new(port, "127.0.0.1", Some(&ca));
    cluster.http.put(1, "key", "value");
}

#[test]
fn monitors_that_ask_without_pause_cost_an_operator_no_plan() {
    let mut cluster = Cluster::init(TWO_PLUS_ONE, CROSS_ZONE).running();
    cluster.edit("client.toml", |text| text.replace("\noperator_key", "\n# operator_key"));
    cluster.kill(&[1, 2]);
    cluster.plan("--lost-zone a");
    let plan = br#"{"op":"plan-emergency","scope":{"survivors":[3]},"reason":"monitor"}"#;
    let (has_ended, http) = (AtomicBool::new(false), &cluster.http);
    let plans = std::thread::scope(|scope| {
        for request in ["POST /admin/keyless", "GET /status", "GET /metrics"].repeat(6) {
            let (has_ended, body) =
                (&has_ended, if request.starts_with("POST") { &plan[..] } else { &[] });
            scope.spawn(move || {
                while !has_ended.load(Relaxed) {
                    drop(http.send(3, request, &[], body));
                    std::thread::sleep(std::time::Duration::from_millis(10));
                }
            });
        }
        let plan = "--node 3 emergency plan --lost-zone a --reason drill --out plan.json";
        let plans = [(); 8].map(|()| cluster.run(plan));
        has_ended.store(true, Relaxed);
        plans
    });
    assert!(plans.iter().all(|ran| ran.status == 0), "{plans:?}");
}

#[test]
#[cfg(target_os = "linux")]
fn slow_readers_hold_little_memory_and_keep_nobody_waiting() {
    const READERS: usize = 60;
    let mut cluster =
        Cluster::init("--member 1:a", "").with("client_timeout_ms = 3600000").running();
    let value =
        |seed: usize| Vec::from_iter((0..MAX_VALUE_BYTES - 7).map(|i| ((i + seed) % 251) as u8));
    // After a restart the value is on disk only, and no write that is under way takes memory.
    cluster.http.put(1, "key8", value(8));
    until("it has no file", || cluster.path("data-1").join(zonekv::kv::STATE_FILE).exists());
    cluster.stop(1);
    cluster.start(&[1]);
    cluster.await_healthy(1);
    let status = format!("/proc/{}/status", cluster.sandbox.process(1).unwrap().id());
    let resident_bytes = || {
        let status = std::fs::read_to_string(&status).unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).unwrap();
        line.trim_end_matches("kB").trim().parse::<usize>().unwrap() << 10
    };
    let before = resident_bytes();
    let request = "GET /kv/key8 HTTP/1.1\r\nConnection: close\r\n\r\n";
    let mut readers: Vec<_> =
        (0..READERS).map(|_| connect(cluster.http.port(1), request)).collect();
    readers.iter().for_each(|reader| assert_eq!(reader.peek(&mut [0]).unwrap(), 1));
    assert!(cluster.http.insist(1, "GET /kv/key8", &[]).body == value(8));
    // That answer's buffers come and go. What the readers hold stays, since none of them reads on.
    eventually(|| match resident_bytes().saturating_sub(before) {
        growth if growth < READERS * MAX_VALUE_BYTES / 4 => Ok(()),
        growth => Err(format!("memory grew by {growth} bytes")),
    });

    // A download is of the value that was read, whatever is written meanwhile.
    (0..3).for_each(|n| drop(cluster.http.put(1, "key8", value(n))));
    let mut answer = Vec::new();
    readers[0].read_to_end(&mut answer).unwrap();
    assert!(answer.ends_with(&value(8)));
    let length = format!("Content-Length: {}", MAX_VALUE_BYTES - 7);
    assert_mentions(&String::from_utf8_lossy(&answer[..300]), &["200 OK", &length]);
}
