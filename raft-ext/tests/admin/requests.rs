//! The JSON of requests, which members and commands of different releases exchange.

use raft_ext::admin::forms::Request;
use raft_ext::{Change, ReleaseLine};

const ADD: &str = r#"{"op":"change","change":{"add":{"id":4,"zone":"b","address":"db4:7009","version":"2.0.0","follows":"1.3"}}}"#;

const SAMPLES: [&str; 23] = [
    ADD,
    r#"{"op":"change","change":{"promote":[1,2]}}"#,
    r#"{"op":"change","change":{"demote":1}}"#,
    r#"{"op":"change","change":{"remove":1}}"#,
    r#"{"op":"change","change":{"replace":{"old":1,"new":4}}}"#,
    r#"{"op":"change","change":{"set-address":{"id":1,"address":"db1:7003"}}}"#,
    r#"{"op":"change","change":{"commit-rule":"cross-zone"}}"#,
    r#"{"op":"change","change":"hold-version"}"#,
    r#"{"op":"change","change":"release-version"}"#,
    r#"{"op":"change","change":"cancel-downgrade"}"#,
    r#"{"op":"check-change","change":{"enable-downgrade":{"target":"1.2","join":"target-only"}}}"#,
    r#"{"op":"transfer-leader","id":3}"#,
    r#"{"op":"plan-emergency","scope":{"lost-zone":"a"},"reason":"drill"}"#,
    r#"{"op":"plan-emergency","scope":{"survivors":[3]},"reason":"drill"}"#,
    r#"{"op":"plan-emergency","scope":"resolve-conflict","reason":"drill"}"#,
    r#"{"op":"plan-emergency","scope":{"lost-zone":"a"},"reason":"drill","claimed":true,"operator":"bo"}"#,
    r#"{"op":"plan-emergency","scope":{"lost-zone":"a"},"reason":"drill","claimed":true,"checks_marks":true}"#,
    r#"{"op":"check-in","concern":{"code":"may_lose","error":"a person must decide"}}"#,
    r#"{"op":"found"}"#,
    r#"{"op":"latest-record"}"#,
    r#"{"op":"export-quarantine","epoch":null}"#,
    r#"{"op":"export-quarantine","epoch":1}"#,
    r#"{"op":"delete-quarantine","epoch":1}"#,
];

#[test]
fn each_request_keeps_its_json() {
    for sample in SAMPLES {
        let request = Request::decode(sample.as_bytes()).unwrap();
        assert_eq!(String::from_utf8(request.encode().unwrap()).unwrap(), sample);
    }
}

#[test]
fn a_new_member_follows_the_minor_before_its_own_unless_another_line_is_named() {
    let follows = |json: &str| match Request::decode(json.as_bytes()).unwrap() {
        Request::Change { change: Change::AddLearner { binary, .. } } => binary.follows(),
        other => panic!("{other:?}"),
    };
    assert_eq!(follows(ADD), Some(ReleaseLine::new(1, 3)));
    for unnamed in [r#","follows":null"#, ""] {
        let json = ADD.replace("2.0.0", "2.1.0").replace(r#","follows":"1.3""#, unnamed);
        assert_eq!(follows(&json), Some(ReleaseLine::new(2, 0)));
    }
}

#[test]
fn a_request_that_is_not_wholly_understood_is_refused_with_the_cause() {
    let cases = [
        (r#"{"op":"rebuild"}"#, "unknown variant"),
        (r#"{"op":"delete-quarantine","epoch":1,"dry_run":true}"#, "unknown field"),
        (r#"{"op":"accept-record","record":"bm9pc2U="}"#, "format version"),
        (&ADD.replace("1.3", "2.5"), "older than the binary's own"),
        (&ADD.replace(r#""b""#, r#""b c""#), "not a valid zone"),
    ];
    for (json, cause) in cases {
        let failure = Request::decode(json.as_bytes()).unwrap_err();
        assert!(
            failure.code() == "bad_request" && failure.to_string().contains(cause),
            "{failure}"
        );
    }
}
