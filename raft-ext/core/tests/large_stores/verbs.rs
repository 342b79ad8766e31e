//! `RawNode`'s lesser verbs.

use raft_ext_core::raft::eraftpb::MessageType::{self, MsgAppend, MsgHeartbeat};
use raft_ext_core::raft::{GetEntriesContext, Storage};
use raft_ext_core::{Envelope, MemberId};

use crate::group::{ALL, Disk, Group};

/// The recipients of the messages of one kind.
fn recipients(sent: Vec<Envelope>, kind: MessageType) -> Vec<u64> {
    let messages = sent.iter().filter_map(Envelope::raft_message);
    let mut ids: Vec<_> = messages.filter(|m| m.get_msg_type() == kind).map(|m| m.to).collect();
    ids.sort_unstable();
    ids
}

#[test]
fn entries_that_are_fetched_in_the_background_are_sent_when_they_come() {
    let mut group = Group::founded();
    let index = group.write(&[1, 2]);
    let log = group.node(1).store().log.clone();
    log.wl().trigger_log_unavailable(true);
    group.run(ALL, 3);
    assert!(group.member(3).applied < index);

    log.wl().trigger_log_unavailable(false);
    let context = log.wl().take_get_entries_context().unwrap();
    group.node(1).on_entries_fetched(context);
    assert_eq!(recipients(group.work(1), MsgAppend), [3]);
    // raft-rs panics on this one.
    group.node(1).on_entries_fetched(GetEntriesContext::empty(false));
}

#[test]
fn only_a_leader_pings() {
    let mut group = Group::founded();
    for (id, expected) in [(1, &[2, 3][..]), (2, &[])] {
        group.node(id).ping();
        assert_eq!(recipients(group.work(id), MsgHeartbeat), expected);
    }
}

#[test]
fn appends_in_flight_are_limited_for_one_member() {
    let mut group = Group::founded();
    group.node(1).adjust_max_inflight_msgs(MemberId(2), 1);
    (0..2).for_each(|_| group.node(1).propose("", "x").unwrap());
    assert_eq!(recipients(group.work(1), MsgAppend), [2, 3, 3]);
}

#[test]
fn batching_that_is_turned_on_while_bare_begins_with_the_founding() {
    let mut group = Group::bare(|_| Disk::old(1));
    let appends = |group: &mut Group| {
        (0..2).for_each(|_| group.node(1).propose("", "x").unwrap());
        let sent = recipients(group.work(1), MsgAppend);
        group.run(ALL, 3);
        sent.len()
    };
    group.node(1).set_batch_append(true);
    assert_eq!(appends(&mut group), 4);
    group.found();
    assert_eq!(appends(&mut group), 2);
}

#[test]
fn settings_reach_raft_rs_and_the_storage_comes_back() {
    let mut node = crate::group::open(1, Disk::old(1), 0, 0).unwrap();
    node.set_priority(7);
    node.skip_bcast_commit(true);
    node.set_max_committed_size_per_ready(0);
    let raft = &node.raw().unwrap().raft;
    assert_eq!((raft.priority, raft.should_bcast_commit()), (7, false));
    assert_eq!(node.ready().take_committed_entries().len(), 1);
    assert_eq!(node.into_store().last_index(), Ok(5));
}
