//! Snapshots over TCP.

use std::io::{self, Cursor, Read};
use std::sync::atomic::Ordering::SeqCst;

use raft_ext::transport::Transport;

use crate::proxy::Proxy;
use crate::support::{Member, Milestone, eventually, info, pattern, snapshot, stalled_body};

fn pair() -> (Member, Member) {
    let (mut one, two) = (Member::new(1), Member::new(2));
    one.knows(&two);
    (one, two)
}

fn received(member: &Member) -> io::Result<Vec<u8>> {
    let snapshots = &member.mailbox.snapshots;
    eventually("a snapshot", || !snapshots.lock().unwrap().is_empty());
    snapshots.lock().unwrap().remove(0)
}

pub fn assert_snapshots_arrive(one: &mut Member, two: &Member) {
    for len in [3_000_000, 0] {
        let (snapshot, report) = snapshot(one.id, two.id, Cursor::new(pattern(len)));
        one.transport.send_snapshot(snapshot);
        assert!(report.succeeded());
        assert!(received(two).unwrap() == pattern(len));
    }
}

#[test]
fn snapshots_arrive_whole_one_after_another() {
    let (mut one, two) = pair();
    assert_snapshots_arrive(&mut one, &two);
}

#[test]
fn envelopes_overtake_a_snapshot_and_a_second_snapshot_is_refused() {
    let (mut one, two) = pair();
    let (release, stall) = stalled_body();
    let first = one.send_snapshot(2, Cursor::new(pattern(1 << 20)).chain(stall));
    one.send(2, 1, 0);
    two.receives(&[1]);
    assert!(!one.send_snapshot(2, io::empty()).succeeded());
    drop(release);
    assert!(first.succeeded());
}

#[test]
fn a_snapshot_that_the_receiver_does_not_store_is_a_failure() {
    let (mut one, two) = pair();
    two.mailbox.refuse_snapshots.store(true, SeqCst);
    assert!(!one.send_snapshot(2, Cursor::new(pattern(10))).succeeded());
    two.logs("a snapshot from member 1 failed: not stored");
}

#[test]
fn a_snapshot_for_an_unknown_member_is_a_failure() {
    let mut one = Member::new(1);
    assert!(!one.send_snapshot(2, io::empty()).succeeded());
    one.logs("its address is unknown");
}

#[test]
fn a_snapshot_in_another_members_name_is_a_failure() {
    let (mut one, two) = pair();
    let (snapshot, report) = snapshot(3, 2, io::empty());
    one.transport.send_snapshot(snapshot);
    assert!(!report.succeeded());
    assert!(two.mailbox.snapshots.lock().unwrap().is_empty());
}

#[test]
fn a_body_that_cannot_be_read_to_its_end_is_not_taken_for_a_short_one() {
    struct BadDisk;
    impl Read for BadDisk {
        fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
            Err(io::Error::other("bad sector"))
        }
    }
    let (mut one, two) = pair();
    assert!(!one.send_snapshot(2, Cursor::new(pattern(1 << 20)).chain(BadDisk)).succeeded());
    assert!(received(&two).is_err());
    one.logs("bad sector");
}

#[test]
fn a_damaged_chunk_fails_the_snapshot_at_both_ends() {
    let (mut one, two) = pair();
    let proxy = Proxy::to(two.address());
    one.transport.set_peers(&[info(2, proxy.address)]);
    proxy.faults.damage.store(true, SeqCst);
    assert!(!one.send_snapshot(2, Cursor::new(pattern(1 << 20))).succeeded());
    assert!(received(&two).unwrap_err().to_string().contains("checksum"));
}

#[test]
fn dropping_the_transport_breaks_off_a_snapshot() {
    let (mut one, two) = pair();
    let proxy = Proxy::to(two.address());
    one.transport.set_peers(&[info(2, proxy.address)]);
    let milestone = Milestone::default();
    let (snapshot, report) =
        snapshot(1, 2, io::repeat(0).take(1 << 20).chain(milestone.clone()).chain(io::repeat(0)));
    one.transport.send_snapshot(snapshot);
    milestone.await_reader();
    proxy.faults.stall.store(true, SeqCst);
    drop(one);
    assert!(!report.succeeded());
}
