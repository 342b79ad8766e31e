//! Snapshots across connections that break.

use std::io::{Cursor, Write};
use std::net::Shutdown;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use raft_ext::transport::{TcpConfig, Transport};

use crate::proxy::Proxy;
use crate::support::{Member, Report, eventually, hello, info, listener, pattern};

/// More than the sender keeps to send again.
const LEN: usize = 20 << 20;

fn through_proxy(one: &mut Member, two: &Member, break_after: usize) -> Proxy {
    let proxy = Proxy::to(two.address());
    proxy.faults.break_after.store(break_after, SeqCst);
    one.transport.set_peers(&[info(2, proxy.address)]);
    proxy
}

pub fn assert_a_snapshot_is_resumed(one: &mut Member, two: &Member) {
    let proxy = through_proxy(one, two, 3_000_000);
    assert!(one.send_snapshot(2, Cursor::new(pattern(LEN))).succeeded());
    assert!(proxy.faults.connections.load(SeqCst) > LEN / 3_100_000);
    let received = two.mailbox.snapshots.lock().unwrap();
    assert!(matches!(&received[..], [Ok(body)] if *body == pattern(LEN)));
}

/// Starts a transfer that gets part of the way, and whose later connections reach nobody.
fn stranded(one: &mut Member, two: &Member) -> (Proxy, Report) {
    let proxy = through_proxy(one, two, 1_000_000);
    proxy.faults.stall_after.store(500_000, SeqCst);
    let report = one.send_snapshot(2, Cursor::new(pattern(LEN)));
    eventually("the transfer to begin", || two.mailbox.snapshots_begun.load(SeqCst) == 1);
    let stranger = listener();
    *proxy.faults.target.lock().unwrap() = Some(stranger.local_addr().unwrap());
    proxy.faults.stall_after.store(0, SeqCst);
    // The port stays taken for as long as the test's process lives, and hangs up on every caller.
    std::thread::spawn(move || stranger.incoming().for_each(drop));
    eventually("another connection", || proxy.faults.connections.load(SeqCst) > 1);
    (proxy, report)
}

fn await_failure(receiver: &Member) {
    let snapshots = &receiver.mailbox.snapshots;
    eventually("a failure", || snapshots.lock().unwrap().iter().any(Result::is_err));
}

#[test]
fn a_snapshot_arrives_once_though_no_connection_lasts() {
    assert_a_snapshot_is_resumed(&mut Member::new(1), &Member::new(2));
}

#[test]
fn a_transfer_waits_for_its_link_to_mend() {
    let (mut one, two) = (Member::new(1), Member::new(2));
    let (proxy, report) = stranded(&mut one, &two);
    proxy.faults.break_after.store(0, SeqCst);
    *proxy.faults.target.lock().unwrap() = Some(two.address());
    assert!(report.succeeded());
    assert_eq!(two.mailbox.snapshots_begun.load(SeqCst), 1);
}

#[test]
fn a_transfer_fails_if_its_receiver_has_restarted() {
    let (mut one, two) = (Member::new(1), Member::new(2));
    let (proxy, report) = stranded(&mut one, &two);
    drop(two);
    let restarted = Member::new(2);
    *proxy.faults.target.lock().unwrap() = Some(restarted.address());
    assert!(!report.succeeded());
    assert_eq!(restarted.mailbox.snapshots_begun.load(SeqCst), 0);
}

#[test]
fn another_leaders_snapshot_ends_the_wait_for_the_last_one() {
    for len in [10, 1 << 20] {
        let (mut one, two, mut three) = (Member::new(1), Member::new(2), Member::new(3));
        let (_proxy, report) = stranded(&mut one, &two);
        three.knows(&two);
        assert!(three.send_snapshot(2, Cursor::new(pattern(len))).succeeded());
        await_failure(&two);
        drop(one);
        assert!(!report.succeeded());
    }
}

#[test]
fn neither_end_waits_for_ever() {
    let quick = |config: &mut TcpConfig| config.timeout = Duration::from_millis(200);
    let (mut one, two) = (Member::with(1, quick), Member::with(2, quick));
    let (_proxy, report) = stranded(&mut one, &two);
    assert!(!report.succeeded());
    await_failure(&two);
}

#[test]
fn a_hang_up_is_noticed_while_a_write_is_held_up() {
    let (mut one, port) = (Member::new(1), listener());
    one.transport.set_peers(&[info(2, port.local_addr().unwrap())]);
    // It reads nothing and sends no reset, so no write ever fails.
    let hang_up_on_caller = || {
        let (mut socket, _) = port.accept().unwrap();
        socket.write_all(&hello(2, 1)).unwrap();
        socket.shutdown(Shutdown::Write).unwrap();
        socket
    };
    one.send(2, 1, LEN);
    let _first = hang_up_on_caller();
    eventually("a report", || one.found_unreachable(2));

    let _report = one.send_snapshot(2, Cursor::new(pattern(LEN)));
    let _second = hang_up_on_caller();
    port.set_nonblocking(true).unwrap();
    eventually("the transfer to dial again", || port.accept().is_ok());
}
