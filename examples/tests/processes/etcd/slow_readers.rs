//! Clients that are slow to take their answers from a member that is stopping.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use rustix::process::Signal;
use socket2::{Domain, Socket, Type};

use super::ALONE;
use super::frames::{PREFACE, frame, range_call};
use crate::support::*;

/// Asks for `key` with wide windows, over a socket that holds little.
fn ask(port: u16, key: &str) -> TcpStream {
    let window = (1u32 << 24).to_be_bytes();
    let bytes = [
        PREFACE.to_vec(),
        frame(4, 0, 0, &[&[0, 4][..], &window].concat()),
        frame(8, 0, 0, &window),
        range_call(1, key),
    ];
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    socket.set_recv_buffer_size(8 << 10).unwrap();
    socket.set_tcp_mss(1400).unwrap();
    socket.connect(&SocketAddr::from(([127, 0, 0, 1], port)).into()).unwrap();
    let mut connection = TcpStream::from(socket);
    connection.set_read_timeout(Some(Duration::from_secs(20))).unwrap();
    connection.write_all(&bytes.concat()).unwrap();
    connection
}

/// Reads until `wanted` bytes of the answer have come, or the connection ends. Says how many did.
fn take(mut connection: TcpStream, wanted: usize) -> usize {
    let (mut head, mut taken) = ([0; 9], 0);
    while taken < wanted && connection.read_exact(&mut head).is_ok() {
        let length = u32::from_be_bytes([0, head[0], head[1], head[2]]);
        let mut payload = Vec::new();
        let _ = (&mut connection).take(length.into()).read_to_end(&mut payload);
        taken += if head[3] == 0 { payload.len() } else { 0 };
    }
    taken
}

/// One of the sizes is a little more than the sockets hold.
#[test]
fn a_member_that_stops_sends_the_end_of_every_large_answer() {
    let mut cluster = Cluster::init(ALONE, "").with("client_timeout_ms = 600000").running();
    let etcd = cluster.etcd(1);
    let sizes = Vec::from_iter((3..64).map(|n| n * 8192 + 4000));
    sizes.iter().for_each(|&size| _ = etcd.set(&format!("k{size:07}"), vec![7; size]));
    drop(etcd);
    let port = cluster.http.port(1);
    let clients = Vec::from_iter(sizes.iter().map(|size| ask(port, &format!("k{size:07}"))));
    // What comes before an answer is much shorter than this.
    let has_begun = |client: &TcpStream| client.peek(&mut [0; 1024]).unwrap() == 1024;
    until("an answer has not begun", || clients.iter().all(has_begun));

    // A connection with nothing left to send is closed, and the others must outlast it.
    let mut idle = ask(port, "none");
    idle.peek(&mut [0]).unwrap();
    cluster.signal(1, Signal::TERM);
    idle.read_to_end(&mut Vec::new()).unwrap();
    let taken = sizes.into_iter().zip(clients).map(|(size, client)| (size, take(client, size)));
    let cut_short = Vec::from_iter(taken.filter(|(size, taken)| taken < size));
    assert_eq!(cut_short, [], "the size of each value, and how much of it came");
}
