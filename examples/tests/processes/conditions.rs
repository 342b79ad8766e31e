//! Entity tags, conditional requests, and the other headers that change what a request means.

use std::io::Read;

use crate::bounds::connect;
use crate::support::*;

/// The first answer to a conditional request that says what became of it.
#[track_caller]
fn ask(http: &Http, id: u64, request: &str, header: (&str, &str), body: &str) -> Answer {
    eventually(|| match http.send(id, request, &[header], body.as_bytes()).unwrap() {
        answer if answer.status == 503 => Err(answer.text()),
        answer => Ok(answer),
    })
}

#[test]
fn a_request_goes_ahead_only_if_its_condition_holds() {
    let mut cluster = Cluster::init("--member 1:a", "");
    cluster.version = "1.3.0";
    let cluster = cluster.running();
    let http = &cluster.http;
    let etag = ask(http, 1, "PUT /kv/key", ("If-None-Match", "*"), "one").header("ETag").to_owned();
    let (weak, list) = (format!("W/{etag}"), format!("\"a,b\", W/\"c\" ,{etag}"));
    for (request, header, status) in [
        ("PUT /kv/key", ("If-None-Match", "*"), 412),
        ("PUT /kv/key", ("If-None-Match", &weak), 412),
        ("PUT /kv/key", ("If-None-Match", "unquoted"), 400),
        ("PUT /kv/key", ("If-Match", &weak), 412),
        ("PUT /kv/key", ("If-Match", etag.trim_matches('"')), 412),
        ("PUT /kv/key", ("If-Match", ""), 412),
        ("POST /kv/key", ("If-Match", "\"other\""), 412),
        ("DELETE /kv/key", ("If-Match", "\"other\""), 412),
        ("PUT /kv/absent", ("If-Match", "*"), 412),
        ("PUT /kv/key", ("Content-Range", "bytes 0-0/3"), 400),
        ("PUT /kv/key", ("Raft-If-Unmodified", "1"), 412),
        ("PUT /kv/key", ("Raft-If-Unmodified", "yesterday"), 400),
        ("GET /kv/key", ("If-None-Match", &list), 304),
        ("GET /kv/key", ("If-Match", "\"other\""), 412),
        ("GET /kv/absent", ("If-Match", "*"), 404),
    ] {
        let answer = ask(http, 1, request, header, "");
        assert_eq!(answer.status, status, "{request} with {header:?}");
        assert_eq!(answer.header("Cache-Control"), "no-store");
    }
    let coded = "PUT /kv/key HTTP/1.1\r\nConnection: close\r\nTransfer-Encoding: gzip, chunked\r\n\r\n1\r\nx\r\n0\r\n\r\n";
    let mut answer = String::new();
    connect(http.port(1), coded).read_to_string(&mut answer).unwrap();
    assert_mentions(&answer, &["501", "bad_coding"]);
    let read = http.insist(1, "GET /kv/key", &[]);
    assert_eq!((read.text().as_str(), read.header("ETag")), ("one", etag.as_str()));

    let appended = ask(http, 1, "POST /kv/key", ("If-Match", &list), "two");
    assert_eq!(http.get(1, "key").unwrap(), "onetwo");
    ask(http, 1, "DELETE /kv/key", ("If-Match", appended.header("ETag")), "");
    assert_eq!(http.get(1, "key"), None);

    let wrong = http.ask(1, "DELETE /status", &[]);
    assert_eq!((wrong.refusal().as_str(), wrong.header("Allow")), ("405 bad_method", "GET,HEAD"));
    assert_eq!(http.insist(1, "GET /health", &[]).header("Cache-Control"), "no-store");
}

#[test]
fn of_rival_conditional_writes_one_wins_and_all_members_agree_on_the_tag() {
    let cluster = Cluster::init(TWO_PLUS_ONE, "").with("snapshot_entries = 4\nretain_entries = 0");
    let mut cluster = cluster.running();
    let http = &cluster.http.clone();
    let etag = |id| http.insist(id, "GET /kv/key", &[]).header("ETag").to_owned();
    http.put(1, "key", "start");
    for _ in 0..10 {
        let seen = &etag(1);
        let statuses = std::thread::scope(|scope| {
            let write =
                |id| scope.spawn(move || ask(http, id, "PUT /kv/key", ("If-Match", seen), "next"));
            [1, 2, 3].map(write).map(|thread| thread.join().unwrap().status)
        });
        let count = |status| statuses.iter().filter(|&&other| other == status).count();
        assert!(count(200) == 1 || count(200) == 0 && count(504) > 0, "{statuses:?}");
    }
    cluster.kill(&[3]);
    assert_eq!(ask(http, 1, "PUT /kv/other", ("If-None-Match", "*"), "").refusal(), "200 ?");
    (0..10).for_each(|_| drop(http.put(1, "filler", "")));
    cluster.start(&[3]);
    assert_eq!([etag(2), etag(3)], [etag(1), etag(1)]);
}

#[test]
fn conditional_writes_go_on_while_a_new_member_has_yet_to_start() {
    let cluster = Cluster::init("--member 1:a", "").running();
    cluster.ok("version hold");
    cluster.ok("member add 2 --zone a --version 1.2.0");
    let create = || ask(&cluster.http, 1, "PUT /kv/key", ("If-None-Match", "*"), "").status;
    assert_eq!([create(), create()], [200, 412]);
}
