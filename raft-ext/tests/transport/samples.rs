//! Connections as format 1 wrote them. A release must read them, and write them, byte for byte,
//! or it cannot share a cluster with the release before.

use std::io::{Read, Write};

use raft_ext::transport::Transport;

use crate::support::{Member, PATIENCE, call, eventually, info, listener};

const ENVELOPES: &str = include_str!("samples/envelopes.hex");
const SNAPSHOT: &str = include_str!("samples/snapshot.hex");
const BODY: &[u8] = b"state";

/// The bytes on the lines that start with `direction`.
fn bytes(sample: &str, direction: char) -> Vec<u8> {
    let lines = sample.lines().filter_map(|line| line.strip_prefix(direction));
    let pairs = lines.flat_map(|line| line.split_whitespace().take_while(|word| *word != "#"));
    pairs.map(|pair| u8::from_str_radix(pair, 16).unwrap()).collect()
}

/// Its address has no port, so it is the same in every run and can never be dialled.
fn member(id: u64) -> Member {
    Member::with(id, |config| config.advertise = info(id, format!("m{id}")).address)
}

fn expect(mut socket: impl Read, expected: &[u8]) {
    let mut found = vec![0; expected.len()];
    socket.read_exact(&mut found).unwrap();
    assert_eq!(found, expected);
}

/// Plays the sample's caller to a real member.
fn play_caller(sample: &str) -> Member {
    let two = member(2);
    expect(call(&two, &bytes(sample, '>')), &bytes(sample, '<'));
    two
}

/// Plays the sample's accepting end to a real member, once `send` has made that member call.
fn play_acceptor<T>(sample: &str, send: impl FnOnce(&mut Member) -> T, then: impl FnOnce(T)) {
    let (mut one, port) = (member(1), listener());
    one.transport.set_peers(&[info(2, port.local_addr().unwrap())]);
    let sent = send(&mut one);
    let (mut socket, _) = port.accept().unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket.write_all(&bytes(sample, '<')).unwrap();
    expect(&socket, &bytes(sample, '>'));
    then(sent);
}

#[test]
fn the_sample_of_envelopes_is_read_and_written() {
    let two = play_caller(ENVELOPES);
    eventually("envelopes", || two.numbers().len() == 2);
    let envelopes = two.mailbox.envelopes.lock().unwrap().clone();
    let send = |one: &mut Member| {
        envelopes.into_iter().for_each(|envelope| one.transport.send(envelope));
        one.transport.flush();
    };
    assert_eq!(two.numbers(), [1, 2]);
    play_acceptor(ENVELOPES, send, drop);
}

#[test]
fn the_sample_of_a_snapshot_is_read_and_written() {
    let two = play_caller(SNAPSHOT);
    assert_eq!(two.mailbox.snapshots.lock().unwrap().remove(0).unwrap(), BODY);
    play_acceptor(SNAPSHOT, |one| one.send_snapshot(2, BODY), |report| assert!(report.succeeded()));
}
