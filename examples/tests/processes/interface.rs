//! The HTTP interface and the command's exit status, on which scripts rely.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use rustix::process::Signal;
use serde_json::json;

use crate::support::*;

#[test]
fn any_member_serves_keys_of_arbitrary_bytes_and_says_where_in_history_it_is() {
    let cluster = Cluster::init("--member 1:a --member 2:a --member 3:b:learner", "").running();
    let http = &cluster.http;
    for key in ["plain", "a/b/../c/", "%00%FF%0A%2F%3F", "%C3%A9%20"] {
        let written = http.put(3, key, [0, 255, b'\n']);
        let read = http.insist(2, &format!("GET /kv/{key}"), &[]);
        assert_eq!(read.body, [0, 255, b'\n']);
        assert!(
            written.epoch == Some(0)
                && read.epoch == Some(0)
                && written.index > Some(0)
                && read.index >= written.index
        );
        let deleted = http.insist(1, &format!("DELETE /kv/{key}"), &[]);
        let absent = http.insist(3, &format!("GET /kv/{key}"), &[]);
        assert!(deleted.status == 200 && absent.status == 404 && absent.index >= deleted.index);
    }
    http.put(1, "empty", "");
    assert_eq!(http.get(2, "empty").unwrap(), "");

    http.put(1, "%FF%2F..%3F%25", "odd");
    let args = [&b"-c"[..], b"client.toml", b"get", b"\xff/..?%"].map(OsStr::from_bytes);
    until("the command reads no such key", || {
        cluster.sandbox.command(args).output().unwrap().stdout == b"odd"
    });

    for (request, refusal) in [
        ("PUT /kv/", "400 bad_request"),
        ("GET /kv/a?b", "400 bad_request"),
        ("PATCH /kv/a", "405 bad_method"),
    ] {
        let answer = http.ask(1, request, &[]);
        assert_eq!((answer.refusal().as_str(), answer.epoch), (refusal, Some(0)));
    }
    for (epoch, refusal) in [("1", "503 stale_epoch"), ("one", "400 bad_request")] {
        assert_eq!(
            http.send(1, "PUT /kv/a", &[("Raft-Epoch", epoch)], b"x").unwrap().refusal(),
            refusal
        );
    }
    assert_eq!(http.get(1, "a"), None);

    let status = cluster.ok("--node 2 status");
    let expected = json!({
        "id": 2, "epoch": 0, "mode": "normal", "cluster_version": "1.2", "downgrade_target": null,
        "entries_potentially_lost": 0, "entries_confirmed_lost": 0,
    });
    expected
        .as_object()
        .unwrap()
        .iter()
        .for_each(|(field, value)| assert_eq!(status.get(field), Some(value)));
    let expected = json!({ "id": 3, "zone": "b", "role": "learner", "version": "1.2.0", "downgrade_ready": false });
    expected
        .as_object()
        .unwrap()
        .iter()
        .for_each(|(field, value)| assert_eq!(member(&status, 3).get(field), Some(value)));
    assert!(cluster.ok("events").as_array().unwrap().iter().all(|event| event["kind"].is_string()));
}

#[test]
fn the_exit_status_tells_done_refused_misused_and_unknown_apart() {
    // Long ticks keep the leader from noticing too soon that it is alone.
    let settings = "tick_ms = 100\nrequest_timeout_ms = 300";
    let mut cluster = Cluster::init("--member 1:a --member 2:a", "").with(settings).running();
    cluster.ok("put key value");
    cluster.ok("del key");
    cluster.refused("get key", "not_found");
    cluster.refused("--node 9 status", "unknown_member");
    for misuse in ["put key", "commit-rule both", "member promote zero", "downgrade enable one"] {
        assert_eq!(cluster.run(misuse).status, 2, "{misuse}");
    }
    assert_eq!(cluster.run_bare(&["status"]).status, 2);

    until("no write is left in doubt", || {
        cluster.http.put(1, "key", "value");
        let leader = cluster.leader(1);
        cluster.signal(3 - leader, Signal::STOP);
        let ran = cluster.run(&format!("--json --node {leader} put key other"));
        cluster.signal(3 - leader, Signal::CONT);
        assert_ne!(ran.status, 0);
        ran.status == 3 && ran.json()["outcome"] == "unknown"
    });
    cluster.kill(&[1, 2]);
    assert_mentions(&cluster.refused("put key value", "unreachable"), &["Nothing was sent"]);
}
