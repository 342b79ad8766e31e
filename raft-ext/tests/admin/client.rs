//! What a client makes of its carrier's failures.

use std::io::{Cursor, Read};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use raft_ext::Change;
use raft_ext::admin::client::http::{Request, Response};
use raft_ext::admin::client::{Carrier, CarryError, Client};
use raft_ext::admin::forms::StatusView;
use raft_ext::admin::{Failure, FailureKind, OperatorKey};
use raft_ext::transport::MemoryNetwork;

use crate::support::*;

/// Answers as a member would, but fails the first admin request.
struct FailsOnce {
    status: StatusView,
    error: Mutex<Option<CarryError>>,
}

impl Carrier for FailsOnce {
    fn carry(
        &self,
        request: Request<&[u8]>,
        _: Option<Duration>,
    ) -> Result<Response<Box<dyn Read + Send>>, CarryError> {
        let body = match request.uri().path() {
            "/status" => serde_json::to_string(&self.status).unwrap(),
            "/admin/challenge" => r#"{"challenge":"r.0.0"}"#.to_owned(),
            _ => self.error.lock().unwrap().take().map_or(Ok(r#"{"index":9}"#.to_owned()), Err)?,
        };
        Ok(Response::new(Box::new(Cursor::new(body))))
    }
}

fn change_through(member: u64, error: CarryError) -> Result<u64, Failure> {
    let key = OperatorKey::generate(PROGRAM, "alice").unwrap();
    let config = config(member, &key);
    let status = start(&config, &MemoryNetwork::new()).status().wait().unwrap();
    let status = StatusView::new(&config, TICK, &status);
    let carrier = Arc::new(FailsOnce { status, error: Mutex::new(Some(error)) });
    Client::with_carrier(client_file("127.0.0.1:1"), carrier).change(&key, Change::HoldVersion)
}

#[test]
fn a_request_is_repeated_only_if_it_was_certainly_not_sent() {
    assert_eq!(change_through(1, CarryError::NotSent("refused".into())).unwrap(), 9);
    let failure = change_through(1, CarryError::NoAnswer("reset".into())).unwrap_err();
    assert_eq!((failure.kind(), failure.code()), (FailureKind::Unknown, "no_answer"));
}

#[test]
fn another_member_at_the_listed_address_is_sent_nothing() {
    let failure = change_through(2, CarryError::NoAnswer("reset".into())).unwrap_err();
    assert_eq!((failure.kind(), failure.code()), (FailureKind::Refused, "unreachable"));
    assert!(failure.to_string().contains("but is member 2"), "{failure}");
}
