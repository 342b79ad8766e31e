//! `/livez`, and the routes that anyone may flood, on a member whose thread hangs.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::sync::{Arc, mpsc};

use raft_ext::admin::OperatorKey;
use raft_ext::admin::server::Service;
use raft_ext::transport::MemoryNetwork;

use crate::support::*;

#[test]
fn a_member_is_alive_unless_its_thread_hangs_or_has_ended_and_a_flood_leaves_room_for_operators() {
    let mut config = config(1, &OperatorKey::generate(PROGRAM, "alice").unwrap());
    config.founders.truncate(1);
    let member = start(&config, &MemoryNetwork::new());
    let routes = Arc::new(Service::new(PROGRAM, &config, TICK, member.clone()).unwrap()).routes();
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let address = listener.local_addr().unwrap();
    runtime.spawn(axum::serve(listener, routes).into_future());
    let send = |path: &str| {
        let mut stream = TcpStream::connect(address).unwrap();
        stream.write_all(format!("GET {path} HTTP/1.1\r\n\r\n").as_bytes()).unwrap();
        stream
    };
    let status = |stream| BufReader::new(stream).lines().next().unwrap().unwrap()[9..12].to_owned();
    eventually(|| member.read(|_| ()).wait());
    assert_eq!(status(send("/livez")), "200");

    let ((entered, has_entered), (hang, released)) = (mpsc::channel(), mpsc::channel::<()>());
    let _query = member.read_local(move |_| entered.send(()).map(|()| released.recv()));
    has_entered.recv().unwrap();
    let flood = ["/status", "/metrics", "/emergencies"].repeat(100);
    let flood: Vec<_> = flood.into_iter().map(send).collect();
    assert_eq!(status(send("/livez")), "503");
    let operators = member.latest_record();
    drop(hang);
    operators.wait().unwrap();
    assert!(flood.into_iter().all(|stream| status(stream) == "200"));
    assert_eq!(status(send("/livez")), "200");

    member.shutdown().wait();
    assert_eq!(status(send("/livez")), "503");
}
