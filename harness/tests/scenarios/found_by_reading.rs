//! Timelines that were found by reading the core against its promises.

use std::cell::Cell;

use raft_ext::{Change, Event, MemberId, Mode, Role, Verdict};
use raft_ext_harness::{Cluster, Stage};

use crate::support::*;

#[test]
fn a_member_that_missed_the_removal_of_the_other_zone_passes_the_gate() {
    let mut c = start("a a a b:learner");
    c.stop(3);
    c.must(1, Change::Remove(MemberId(4)));
    c.tick(ELECTION);
    c.stop(4);
    c.stop(2);
    c.restart(2).unwrap();
    c.tick(5 * ELECTION);
    c.write(1, "before");
    c.crash(1);
    c.restart(3).unwrap();
    let elected = c.try_run_until(50 * ELECTION, |c| c.leader().is_some());
    assert!(elected, "two of three voters are up; 3 is gated: {}", c.status(3).gated);
}

#[test]
fn a_snapshot_of_another_history_replaces_nothing() {
    let mut c = Cluster::builder("a a a").emergencies(false).start();
    c.tick(2 * ELECTION);
    let images = [1, 2].map(|id| (id, c.backup(id)));
    c.write(1, "acknowledged");
    c.tick(2);
    c.stop(3);
    for (id, image) in images {
        c.roll_back(id, image);
    }
    [1, 2].into_iter().for_each(|id| c.restart(id).unwrap());
    let first = c.wait_leader();
    c.write_many(first, "other", 5);
    c.elect(3 - first);
    c.write(3 - first, "later");
    c.tick(2);
    [1, 2].into_iter().for_each(|id| assert!(c.compact(id)));
    c.restart(3).unwrap();
    c.tick(5 * ELECTION);
    let alarmed = [1, 2, 3].map(|id| c.saw(id, |event| matches!(event, Event::Alarm(_))));
    assert!(c.value(3, "acknowledged").is_some(), "the only copy is gone; alarms: {alarmed:?}");
    assert!(alarmed[2]);
}

/// An emergency has lost a write that only 5 and 6 hold. 4 has not heard of them.
fn with_holders_unknown_to_a_survivor() -> Cluster {
    let mut c = start("a a b c:learner");
    c.partition(&[1, 2], &[3, 4]);
    c.join(1, 5, "a", "1.2.0");
    c.partition(&[5], &[3, 4]);
    c.promote(1, &[5]);
    c.must(1, Change::Remove(MemberId(3)));
    c.join(1, 6, "a", "1.2.0");
    c.partition(&[6], &[3, 4]);
    c.promote(1, &[6]);
    c.must(1, Change::Demote(MemberId(2)));
    c.elect(5);
    c.partition(&[1, 2], &[5, 6]);
    c.write(5, "held-by-5-and-6");
    c.lose_zone("a", 3);
    c.tick(ELECTION);

    // 1 and 2 name 5 and 6 in their reports, which 4 never gets.
    c.heal();
    c.isolate(4);
    [1, 2].into_iter().for_each(|id| c.restart(id).unwrap());
    c.await_role(3, &[1, 2], Role::Learner);
    c.tick(2 * ELECTION);
    assert_eq!(c.status(3).losses.potential, None);
    c
}

#[test]
fn a_second_emergency_does_not_forget_who_holds_the_first_ones_losses() {
    assert_second_count_stays_open(with_holders_unknown_to_a_survivor());
}

#[test]
fn a_second_emergency_that_loses_their_reports_waits_for_them_again() {
    let mut c = with_holders_unknown_to_a_survivor();
    [5, 6].into_iter().for_each(|id| c.restart(id).unwrap());
    c.run_until("the count is final", |c| c.status(3).losses.potential.is_some());
    c.tick(ELECTION);
    [5, 6].into_iter().for_each(|id| c.crash(id));
    assert_second_count_stays_open(c);
}

fn assert_second_count_stays_open(mut c: Cluster) {
    [1, 2, 3].into_iter().for_each(|id| c.crash(id));
    c.heal();
    c.recover(4, survivors(&[4])).unwrap();
    [1, 2, 3].into_iter().for_each(|id| c.restart(id).unwrap());
    c.await_role(4, &[1, 2, 3], Role::Learner);
    assert_eq!(c.status(4).losses.potential, None, "5 and 6 hold an acknowledged write");
}

#[test]
fn a_survivor_keeps_its_committed_entries_until_the_new_epoch_works() {
    let builder = Cluster::builder("a a a b b");
    let mut c = builder.tells_applied(false).start();
    c.write(1, "committed-everywhere");
    c.elect(5);
    c.tick(2);
    c.isolate(5);
    c.start_put(5, "doomed", "doomed");
    c.settle();
    c.stop(5);
    let leader = c.wait_leader_among(&[1, 2, 3, 4]);
    c.write(leader, "later");
    c.crash_zone("a");
    c.heal();
    c.restart(5).unwrap();
    c.tick(2 * ELECTION);
    let plan = c.plan(4, lost("a")).unwrap();
    assert_eq!((plan.verdict(), plan.source()), (Verdict::MayLose, MemberId(4)));
    c.drop_where(|e| matches!(e.kind(), "MsgAppend" | "MsgSnapshot"));
    c.apply_emergency(&c.sign(&plan)).unwrap();
    c.tick(2);
    c.crash(4);
    c.clear_filters();
    c.tick(2 * ELECTION);
    c.recover(5, survivors(&[5])).unwrap();
    c.assert_reads(5, &["committed-everywhere"]);
}

#[test]
fn a_disowned_plan_does_not_take_a_member_that_missed_the_disowning() {
    let mut c = start("a a a b:learner b:learner");
    c.cut_zones("a", "b");
    c.tick(2 * ELECTION);
    let plan = c.plan(4, lost("a")).unwrap();
    c.drop_where(|e| e.kind() == "Record");
    c.apply_emergency(&c.sign(&plan)).unwrap();
    c.crash(4);
    c.clear_filters();
    c.heal();
    c.tick(5 * ELECTION);
    c.stop(3);
    [4, 5].into_iter().for_each(|id| c.must(1, Change::Remove(MemberId(id))));
    c.stop(5);
    c.restart(4).unwrap();
    c.tick(5 * ELECTION);
    assert_eq!(c.mode(1), Mode::Conflict);

    // Only its own side can reach 3, and its catch-up is slow.
    c.partition(&[3], &[4, 5]);
    c.drop_where(|e| e.kind() == "MsgAppend" && e.to().0 == 3);
    c.restart(3).unwrap();
    c.tick(2 * ELECTION);
    c.clear_filters();
    c.tick(10 * ELECTION);
    assert_eq!(c.status(3).fenced_by, None);
    c.write(3, "still-a-member");
}

#[test]
fn nothing_is_applied_in_a_term_that_is_not_yet_on_disk() {
    let mut c = Cluster::builder("a a a a a").tells_applied(false).start();
    let known = c.status(2).commit_index;
    c.drop_where(move |e| e.to().0 == 2 && e.raft_message().is_some_and(|m| m.commit > known));
    c.write(1, "its-commit-is-unknown-to-2");
    c.tick(2);
    c.crash(1);
    c.clear_filters();
    c.hold_where(|e| e.to().0 == 2 || e.from().0 == 2);
    c.wait_leader_among(&[3, 4, 5]);
    c.tick(2);

    // Both arrive before one `Ready`: the first raises the term, and the second tells of the commit.
    for kind in ["MsgHeartbeat", "MsgAppend"] {
        let envelope = c.held().iter().find(|e| e.kind() == kind).unwrap().clone();
        c.node_mut(2).step(envelope).unwrap();
    }
    let mut ready = c.node_mut(2).ready();
    assert!(ready.take_write().must_sync);
    assert_eq!(ready.take_committed_entries(), []);
}

/// m1 and m2 hold the removal of m5, and lose power before they hear that it has committed.
#[test]
fn a_member_whose_removal_is_in_the_log_does_not_vouch_for_a_zone_that_was_given_up() {
    let mut c = start("a a a b:learner c:learner");
    c.elect(3);
    c.tick(2 * ELECTION);
    c.isolate(5);
    let known = c.status(3).commit_index;
    c.drop_where(move |e| e.to().0 <= 2 && e.raft_message().is_some_and(|m| m.commit > known));
    c.start_change(3, Change::Remove(MemberId(5))).unwrap();
    c.run_until("m4 applies it", |c| c.registry(4).member(MemberId(5)).is_none());
    c.crash_zone("a");
    c.clear_filters();
    c.recover(4, lost("a")).unwrap();
    c.heal();
    c.isolate(4);
    c.partition(&[3], &[5]);
    [1, 2].into_iter().for_each(|id| c.restart(id).unwrap());
    c.tick(5 * ELECTION);
    assert_eq!([1, 2].map(|id| c.status(id).gated), [true; 2]);
}

/// As in Figure 8 of the Raft paper, m5 holds a doomed entry of a later term at that index.
#[test]
fn no_doomed_entry_replaces_one_that_a_survivor_applied_before_it_lost_its_commit_index() {
    let builder = Cluster::builder("a a a b b").durable_state(true).tells_applied(false);
    let mut c = builder.configure(|config| config.raft.max_size_per_msg = 0).start();
    c.tick(2 * ELECTION);
    c.isolate(1);
    c.start_put(1, "applied", "applied");
    c.settle();
    let index = c.status(1).last_index;
    c.drop_where(|e| e.from().0 == 5 && e.kind() == "MsgAppend");
    c.elect(5);
    c.settle();
    c.heal();
    c.isolate(4);
    c.isolate(5);
    let quorum = c.drop_where(|e| e.to().0 < 4 && e.kind() == "MsgAppend");
    c.elect(1);
    let delivered = Cell::new(false);
    c.drop_where(move |e| match e.raft_message() {
        Some(m) if m.to == 4 && !m.entries.is_empty() => {
            delivered.replace(delivered.get() || m.index < index)
        }
        _ => false,
    });
    c.reconnect(1, 4);
    c.run_until("m4 stores the entry", |c| c.status(4).last_index == index);
    c.remove_filter(quorum);
    c.run_until("m4 applies it", |c| c.value(4, "applied").is_some());
    c.crash_zone("a");
    c.restart(4).unwrap();
    assert!(c.status(4).commit_index < index, "the crash lost the commit index");
    c.clear_filters();
    c.heal();

    refused(c.recover(5, lost("a")), "no_source");
    c.stop(5);
    c.recover(4, survivors(&[4])).unwrap();
    c.assert_reads(4, &["applied"]);
    c.verify();
}

/// m5 must start over, and its state machine has yet to finish what it was given.
#[test]
fn a_survivor_does_not_say_that_it_has_a_record_which_it_cannot_yet_store() {
    let builder = Cluster::builder("a a a b b").windows(2, 128);
    let mut c = builder.durable_state(true).tells_applied(false).start();
    c.write(1, "kept");
    c.tick(2);
    c.crash(5);
    for id in [2, 3, 1, 2] {
        c.elect(id);
        c.tick(2);
    }
    c.crash_zone("a");
    c.drop_where(|e| e.to().0 == 5 && ["MsgAppend", "MsgSnapshot", "Record"].contains(&e.kind()));
    c.restart(5).unwrap();
    c.pause(5, Stage::Apply);
    c.tick(2 * ELECTION);
    let plan = c.plan(4, lost("a")).unwrap();
    c.apply_emergency(&c.sign(&plan)).unwrap();

    let record = c.node(4).latest_record().unwrap();
    refused(c.node_mut(5).accept_record(record.clone()), "busy");
    c.resume(5, Stage::Apply);
    c.settle();
    c.node_mut(5).accept_record(record.clone()).unwrap();
    c.restart(5).unwrap();
    assert_eq!(c.status(5).epoch, record.plan().epoch());
}
