//! Quarantines, as the routes export them for a state machine that they know nothing of.

use std::sync::Arc;

use base64::prelude::*;
use raft_ext::admin::client::Client;
use raft_ext::admin::client::http::Method;
use raft_ext::admin::forms::Request;
use raft_ext::admin::server::Service;
use raft_ext::admin::{Failure, OperatorKey};
use raft_ext::driver::Handle;
use raft_ext::transport::MemoryNetwork;
use raft_ext::{MemberId, PlanRequest, Scope};
use serde_json::Value;

use crate::support::*;

/// It takes more than one line of an export.
const COMPACTED: &[u8] = &[b'x'; 100 << 10];

/// Member 1, which has set aside `COMPACTED` in a snapshot and `logged` in its log.
fn member_with_losses(key: &OperatorKey) -> Handle<Tape> {
    let network = MemoryNetwork::new();
    let [lost, survivor] = [1, 2].map(|id| start(&config(id, key), &network));
    eventually(|| survivor.read(|_| ()).wait());
    network.partition(&[MemberId(1)], &[MemberId(2)]);
    lost.propose(COMPACTED).wait().unwrap();
    eventually(|| {
        lost.snapshot().wait().unwrap();
        let log_bytes = lost.metrics().wait().unwrap().log_bytes;
        (log_bytes < COMPACTED.len() as u64).then_some(()).ok_or(log_bytes)
    });
    lost.propose("logged").wait().unwrap();

    let request = PlanRequest::new(Scope::Survivors(vec![MemberId(2)]), "alice", "drill").unwrap();
    let plan = eventually(|| survivor.plan_emergency(request.clone()).wait());
    survivor.apply_emergency(key.secret_key().sign_plan(&plan, true).unwrap()).wait().unwrap();
    network.heal();
    eventually(|| lost.quarantines().unwrap().pop().ok_or("nothing is set aside"));
    lost
}

fn export(service: Service<Handle<Tape>>, key: &OperatorKey) -> Result<Vec<Value>, Failure> {
    let (runtime, service) = (tokio::runtime::Runtime::new()?, Arc::new(service));
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0"))?;
    let client = Client::new(client_file(listener.local_addr()?))?;
    let body = Request::ExportQuarantine { epoch: None }.encode()?;
    let credential = key.sign(CLUSTER, MemberId(1), &service.authenticator().challenge(), &body);
    runtime.spawn(axum::serve(listener, service.routes()).into_future());

    let remote = client.remote(MemberId(1))?;
    let request = remote.request(Method::POST, "/admin").header("Authorization", credential);
    let text = String::from_utf8(remote.send(request, &body)?.into_body()).unwrap();
    Ok(text.lines().map(|line| serde_json::from_str(line).unwrap()).collect())
}

#[test]
fn an_export_holds_all_that_was_lost_or_else_fails() {
    let key = OperatorKey::generate(PROGRAM, "alice").unwrap();
    let member = member_with_losses(&key);
    let service = || Service::new(PROGRAM, &config(1, &key), TICK, member.clone()).unwrap();
    let decode = |field: &Value| BASE64_STANDARD.decode(field.as_str().unwrap()).unwrap();

    let lines = export(service(), &key).unwrap();
    let (last, pieces) = lines.split_last().unwrap();
    let mut state = Vec::new();
    for piece in pieces {
        assert!(
            piece["compacted"] == true && piece["offset"] == state.len() && piece["line"] == "1.0"
        );
        state.extend(decode(&piece["state"]));
    }
    assert!(pieces.len() > 1 && state == COMPACTED);
    assert!(last["compacted"] == false && last["committed"] == true && last["epoch"] == 1);
    assert_eq!(decode(&last["raw"]), b"logged");

    for panics in [false, true] {
        let broken = service().with_exporter(move |_, out| {
            out.command(1, 1, COMPACTED)?;
            if panics {
                panic!("a fault in the exporter")
            } else {
                Err("a fault on the disk".into())
            }
        });
        assert_eq!(export(broken, &key).unwrap_err().code(), "no_answer");
    }
}
