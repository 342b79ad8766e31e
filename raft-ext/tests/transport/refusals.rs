//! Callers that are mistaken, malformed or too many.

use std::io::{Read, Write};
use std::time::Duration;

use raft_ext::ClusterId;
use raft_ext::raft::eraftpb::MessageType::MsgPropose;
use raft_ext::transport::Transport;

use crate::support::{
    Member, call, envelope, envelope_frame, eventually, frame, hello, hung_up, info, listener,
    message,
};

#[test]
fn both_ends_say_that_a_caller_is_from_another_cluster() {
    let mut one = Member::with(1, |config| config.cluster = ClusterId(8));
    let two = Member::new(2);
    one.knows(&two);
    one.send(2, 1, 0);
    one.logs("belongs to cluster 0000000000000007");
    two.logs("belongs to cluster 0000000000000008");
    assert!(two.numbers().is_empty());
}

#[test]
fn both_ends_say_that_a_call_reached_the_wrong_member() {
    let (mut one, three) = (Member::new(1), Member::new(3));
    one.transport.set_peers(&[info(2, three.address())]);
    one.send(2, 1, 0);
    one.logs("a call for member 2 reached member 3");
    three.logs("a call for member 2 reached member 3");
    assert!(three.numbers().is_empty());
}

#[test]
fn a_newer_format_is_refused_and_told_ours() {
    let two = Member::new(2);
    assert!(hung_up(call(&two, b"RAFTEXT\x02")).starts_with(b"RAFTEXT\x01"));
    two.logs("speaks wire format 2 and this member 1");
}

#[test]
fn a_member_of_the_first_release_is_named_with_the_remedy() {
    let (mut one, port) = (Member::new(1), listener());
    one.transport.set_peers(&[info(2, port.local_addr().unwrap())]);
    one.transport.send(message(MsgPropose, 1, 2, 1, 10));
    one.transport.flush();
    // That release knows no connection for entries, and answers as to any hello that it cannot read.
    let (mut socket, _) = port.accept().unwrap();
    socket.write_all(&hello(2, 2)).unwrap();
    one.logs("take every member through release f9966e3 first, or stop them all");
    eventually("a report of the loss", || one.found_unreachable(2));
}

#[test]
fn another_protocol_is_refused() {
    let two = Member::new(2);
    hung_up(call(&two, b"GET / HTTP/1.1\r\n\r\n"));
    two.logs("not a raft-ext member");
}

#[test]
fn an_overlong_frame_is_refused_without_waiting_for_it() {
    let two = Member::new(2);
    hung_up(call(&two, &[hello(1, 2), vec![0xff; 9]].concat()));
    two.logs("4294967295 bytes is over the limit");
}

#[test]
fn a_bad_envelope_is_dropped_without_those_around_it() {
    let two = Member::new(2);
    let opening = [
        hello(1, 2),
        envelope_frame(&envelope(1, 2, 1, 0)),
        envelope_frame(&envelope(3, 2, 2, 0)),
        frame(2, b"not an envelope"),
        envelope_frame(&envelope(1, 2, 3, 0)),
    ];
    let _caller = call(&two, &opening.concat());
    two.receives(&[1, 3]);
    two.logs("claims to be from member 3");
}

#[test]
fn a_handshake_cannot_be_dragged_out() {
    let two = Member::with(2, |config| config.timeout = Duration::from_millis(100));
    let mut caller = call(&two, b"");
    // Each byte comes well within the time-out; all of them would take several times as long.
    let mut bytes = [&b"RAFTEXT\x01"[..], &frame(1, &[0; 280])].concat().into_iter();
    eventually("a hang-up", || caller.write_all(&[bytes.next().unwrap_or(0)]).is_err());
    two.logs("timed out");
}

#[test]
fn a_caller_that_falls_silent_is_hung_up_on() {
    let two = Member::with(2, |config| config.timeout = Duration::from_millis(100));
    hung_up(call(&two, &hello(1, 2)));
    two.logs("timed out");
}

#[test]
fn a_ping_is_answered() {
    let two = Member::new(2);
    let mut caller = call(&two, &[hello(1, 2), frame(3, b"")].concat());
    let mut answer = vec![0; 8 + 9 + 25 + two.address().to_string().len() + 1];
    caller.read_exact(&mut answer).unwrap();
    assert_eq!(answer.last(), Some(&1));
}

#[test]
fn silent_strangers_cannot_lock_a_member_out() {
    let (mut one, two) = (Member::new(1), Member::with(2, |config| config.max_connections = 3));
    let mut strangers: Vec<_> = (0..10).map(|_| call(&two, b"")).collect();
    one.knows(&two);
    one.send(2, 1, 0);
    two.receives(&[1]);
    strangers.extend((0..10).map(|_| call(&two, b"")));
    for stranger in &strangers[..18] {
        assert_eq!(hung_up(stranger), b"");
    }
    one.send(2, 2, 0);
    two.receives(&[1, 2]);
}

#[test]
fn connections_past_the_limit_are_refused() {
    let (mut one, two) = (Member::new(1), Member::with(2, |config| config.max_connections = 1));
    one.knows(&two);
    one.reach(&two, 1);
    assert_eq!(hung_up(call(&two, b"")), b"");
    two.logs("all 1 allowed are in use");
}

#[test]
fn a_members_new_connection_replaces_its_old_one() {
    let two = Member::new(2);
    let opening = |number| [hello(1, 2), envelope_frame(&envelope(1, 2, number, 0))].concat();
    let old = call(&two, &opening(1));
    two.receives(&[1]);
    let _new = call(&two, &opening(2));
    hung_up(old);
    two.receives(&[1, 2]);
}
