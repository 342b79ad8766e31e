//! A peer on the first release, which knows two kinds of connection and refuses any other.

use std::io::{Cursor, Read, Write};
use std::net::{TcpListener, TcpStream};

use raft_ext::raft::eraftpb::MessageType::{MsgAppend, MsgPropose};
use raft_ext::transport::Transport;

use crate::support::{
    Member, PATIENCE, envelope, envelope_frame, frame, hello, info, listener, message, pattern,
};

fn read_frame(mut socket: &TcpStream) -> Vec<u8> {
    let mut frame = vec![0; 9];
    socket.read_exact(&mut frame).unwrap();
    let length = u32::from_le_bytes(frame[4..8].try_into().unwrap());
    socket.take(length.into()).read_to_end(&mut frame).unwrap();
    frame
}

/// Plays member 2. Returns the next connection of a kind that it knows, and how many it refused.
fn accept(port: &TcpListener) -> (TcpStream, usize) {
    let mut refused = 0;
    loop {
        let (mut socket, _) = port.accept().unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.read_exact(&mut [0; 8]).unwrap();
        let is_known = matches!(read_frame(&socket)[9 + 24], 1 | 2);
        socket.write_all(&hello(2, if is_known { 1 } else { 2 })).unwrap();
        if is_known {
            return (socket, refused);
        }
        refused += 1;
    }
}

fn caller() -> (Member, TcpListener) {
    let (mut one, port) = (Member::new(1), listener());
    one.transport.set_peers(&[info(2, port.local_addr().unwrap())]);
    (one, port)
}

#[test]
fn its_entries_take_the_one_connection_and_none_is_lost() {
    let (mut one, port) = caller();
    let sent = [message(MsgPropose, 1, 2, 1, 10), message(MsgAppend, 1, 2, 2, 100_000)];
    sent.iter().for_each(|envelope| one.transport.send(envelope.clone()));
    one.transport.flush();
    let (socket, refused) = accept(&port);
    assert_eq!(refused, 1);
    assert!(sent.iter().all(|envelope| read_frame(&socket) == envelope_frame(envelope)));
    assert!(!one.found_unreachable(2));
}

#[test]
fn its_snapshots_are_sent_plainly() {
    let ((mut one, port), body) = (caller(), pattern(100_000));
    let report = one.send_snapshot(2, Cursor::new(body.clone()));
    let (mut socket, refused) = accept(&port);
    assert_eq!(refused, 1);
    let length = (body.len() as u64).to_le_bytes();
    let expected = [envelope_frame(&envelope(1, 2, 0, 0)), frame(4, &body), frame(5, &length)];
    assert!(expected.iter().all(|frame| read_frame(&socket) == *frame));
    socket.write_all(&[2]).unwrap();
    assert!(report.succeeded());
}
