//! Which history a member keeps, and the count of what the others held.

use raft_ext::{Change, Exclusion, MemberId, Role};
use raft_ext_harness::Cluster;

use crate::support::*;

/// The history that is kept has removed m3, and knows of it only through the fence.
#[test]
fn the_count_waits_for_the_survivors_of_the_epoch_that_fenced_these_survivors() {
    let mut c = start("a a b");
    c.isolate(3);
    c.must(1, Change::Remove(MemberId(3)));
    c.tick(ELECTION);
    c.recover(3, lost("a")).unwrap();
    c.write(3, "lost");

    // Zone a hears of the fence, but never that the new epoch has a leader.
    c.crash(3);
    c.heal();
    c.restart(3).unwrap();
    c.step_until("m3 sends its record", |c| c.in_flight().any(|e| e.kind() == "Record"));
    let record = c.take_in_flight().into_iter().find(|e| e.kind() == "Record").unwrap();
    c.deliver(record).unwrap();
    c.crash(3);
    c.run_until("zone a is fenced", |c| [1, 2].iter().all(|&id| c.status(id).fenced_by.is_some()));
    c.recover(1, survivors(&[1, 2])).unwrap();
    assert_eq!(c.status(1).losses.potential, None, "m3 has not reported");

    c.heal();
    c.restart(3).unwrap();
    c.run_until("m3 reports", |c| c.status(1).losses.potential == Some(1));
    assert_eq!(c.quarantined_keys(3), ["lost"]);
    c.verify();
    c.check_losses().unwrap();
}

/// Neither side remembers a term of the other's, and the restored one has committed less.
#[test]
fn a_restored_member_that_is_given_up_keeps_nothing_on_the_strength_of_its_commit_index() {
    let mut c = Cluster::builder("a a b").windows(2, 128).start();
    c.tick(2 * ELECTION);
    let images = [1, 2].map(|id| (id, c.backup(id)));
    for leader in [2, 1, 2, 1] {
        c.elect(leader);
        c.write_many(leader, &format!("kept at {}", c.now()), 5);
    }
    c.tick(2);
    c.expect_two_histories();
    images.into_iter().for_each(|(id, image)| c.roll_back(id, image));
    c.drop_where(|e| (e.from().0 == 3 || e.to().0 == 3) && e.raft_message().is_some());
    c.restart_zone("a");
    let leader = c.wait_leader_among(&[1, 2]);
    c.write(leader, "given up");
    c.tick(2);
    c.clear_filters();
    c.lose_zone("a", 3);
    c.bring_back("a", 3);
    assert_eq!([1, 2].map(|id| c.value(id, "given up")), [None, None]);
}

#[test]
fn a_zone_can_be_given_up_while_the_removal_of_its_last_member_waits_to_commit() {
    let mut c = start("a b");
    c.tick(2 * ELECTION);
    c.drop_where(|e| e.kind() == "MsgAppend");
    let before = c.status(1).last_index;
    c.start_change(1, Change::Remove(MemberId(2))).unwrap();
    c.run_until("the removal is appended", |c| c.status(1).last_index > before);
    c.clear_filters();
    c.lose_zone("b", 1);
    c.write(1, "after");
    assert!(c.registry(1).member(MemberId(2)).is_none());
}

/// m3 has committed the first leader's empty entry, and not the founding after it.
#[test]
fn a_member_that_committed_only_the_first_entry_notices_a_second_founding() {
    let builder = Cluster::builder("a a a").emergencies(false);
    let mut c = builder.configure(|config| config.raft.max_size_per_msg = 0).build();
    c.tick(1);
    let images = [1, 2].map(|id| (id, c.backup(id)));
    c.drop_where(|e| e.raft_message().is_some_and(|m| m.entries.iter().any(|e| e.index > 1)));
    c.node_mut(3).campaign().unwrap();
    c.run_until("m3 commits one entry", |c| c.status(3).commit_index == 1);
    c.expect_two_histories();
    c.crash(3);
    images.into_iter().for_each(|(id, image)| c.roll_back(id, image));
    c.clear_filters();
    [1, 2].into_iter().for_each(|id| c.restart(id).unwrap());
    c.wait_leader_among(&[1, 2]);
    c.elect(1);
    c.elect(2);
    c.restart(3).unwrap();
    c.run_until("both raise an alarm", |c| {
        [2, 3].iter().all(|&id| !c.status(id).alarms.is_empty())
    });
}

/// Each history has removed the other's leader, so only m2 is still known to both.
#[test]
fn a_member_turned_away_by_a_stray_of_the_old_history_returns_once_that_is_fenced() {
    let mut c = start("a a b");
    c.cut_zones("a", "b");
    c.recover(3, lost("a")).unwrap();
    for (leader, removed) in [(1, 3), (1, 2), (3, 1)] {
        c.change(leader, Change::Remove(MemberId(removed)));
        c.tick(2 * ELECTION);
    }
    assert_eq!(c.exclusion(2), Some(Exclusion::Removed));
    c.heal();
    c.tick(4 * ELECTION);
    c.write(1, "stray");

    let record = c.node(3).latest_record().unwrap();
    c.node_mut(1).accept_record(record).unwrap();
    c.tick(ELECTION);
    c.restart(2).unwrap();
    c.write(3, "new");
    c.run_until("m2 catches up", |c| c.is_up(2) && c.applied(2) == c.applied(3));
    assert!(c.status(1).fenced_by.is_some());
    c.verify();
}

/// m5 cannot show that the source shares its last entry, and drops it. Had it kept its state, an
/// emergency on m5 alone would go on from a log that lacks what that state holds.
#[test]
fn a_survivor_behind_forgotten_terms_keeps_no_state_that_its_log_has_lost() {
    let builder = Cluster::builder("a a a b b").windows(2, 128);
    let mut c = builder.durable_state(true).tells_applied(false).start();
    c.write(1, "kept");
    c.tick(2);
    let applied = c.applied(5);
    c.crash(5);
    for id in [2, 3, 1, 2] {
        c.elect(id);
        c.tick(2);
    }
    c.crash_zone("a");
    c.drop_where(|e| e.to().0 == 5 && ["MsgAppend", "MsgSnapshot"].contains(&e.kind()));
    c.restart(5).unwrap();
    assert!(c.status(5).commit_index < applied, "the crash lost the commit index");
    c.tick(2 * ELECTION);
    let plan = c.plan(4, lost("a")).unwrap();
    c.apply_emergency(&c.sign(&plan)).unwrap();
    c.run_until("m5 installs", |c| c.status(5).epoch.number() == 1);
    assert!(c.applied(5) <= c.status(5).last_index);

    c.clear_filters();
    c.tick(4 * ELECTION);
    c.write(4, "new");
    c.assert_reads(5, &["kept", "new"]);
    c.verify();
}

/// m3 has forgotten that its last entry committed, and its state machine still holds it.
#[test]
fn a_survivor_that_may_have_applied_more_than_it_knows_is_not_joined_to_a_later_epoch_s_log() {
    let mut c = Cluster::builder("a b c").durable_state(true).tells_applied(false).start();
    c.tick(2 * ELECTION);
    c.crash(2);
    c.isolate(1);
    c.recover(3, survivors(&[3])).unwrap();
    c.heal();
    c.await_role(1, &[1], raft_ext::Role::Learner);
    c.tick(ELECTION);
    c.isolate(1);
    let index = c.write(3, "applied");
    c.crash(3);
    c.recover(1, survivors(&[1])).unwrap();
    c.restart(2).unwrap();
    c.reconnect(1, 2);
    c.await_role(2, &[2], raft_ext::Role::Learner);
    c.isolate(2);
    c.isolate(1);
    c.recover(2, survivors(&[2])).unwrap();
    c.reconnect(1, 2);
    c.drop_where(|e| e.from().0 == 2 && e.kind() != "Record");
    c.run_until("m1 is fenced", |c| c.node(1).availability().is_err());
    c.crash(2);
    c.restart(3).unwrap();
    assert!(c.status(3).commit_index < index, "the crash lost the commit index");
    c.reconnect(1, 3);
    c.tick(3 * ELECTION);
    refused(c.plan(3, survivors(&[1, 3])), "no_source");
    c.check().unwrap();
}

/// m5 can publish its version only with m4's help, and m4 can help only once it has a snapshot.
#[test]
fn a_survivor_that_keeps_a_checkpoint_alone_makes_a_snapshot_before_it_has_published_its_version() {
    let habits = raft_ext_harness::Habits { copies_on_demand: true, ..Default::default() };
    let mut c = Cluster::builder("a a a b b").durable_state(true).habits(habits).build();
    c.drop_where(|e| e.epoch().number() == 0 && e.to().0 == 4 && e.raft_message().is_some());
    c.drop_where(|e| e.epoch().number() == 0 && e.from().0 >= 4 && e.kind() == "Propose");
    let late = c.drop_where(|e| e.to().0 == 5 && e.raft_message().is_some());
    c.wait_leader_among(&[1, 2, 3]);
    c.tick(2 * ELECTION);
    [1, 2, 3].into_iter().for_each(|id| c.swap_binary(id, "1.3.0"));
    let leader = c.wait_leader_among(&[1, 2, 3]);
    c.write(leader, "kept");
    c.tick(ELECTION);
    [1, 2, 3].into_iter().for_each(|id| assert!(c.compact(id)));
    c.remove_filter(late);
    c.run_until("m5 has the state", |c| c.value(5, "kept").is_some());
    c.crash_zone("a");
    assert!(c.registry(5).member(raft_ext::MemberId(5)).unwrap().binary.is_none());
    c.recover(5, lost("a")).unwrap();
    c.run_until("m4 has the state", |c| c.value(4, "kept").is_some());
    c.verify();
}

/// m1 sets a change aside, m2's log brings it back, and that log no longer remembers its term.
#[test]
fn a_change_is_not_confirmed_lost_by_a_log_that_has_forgotten_its_term() {
    let mut c = Cluster::builder("a a a a b").windows(2, 128).start();
    c.tick(2 * ELECTION);
    c.isolate(5);
    c.must(1, Change::HoldVersion);
    c.tick(ELECTION);
    c.stop(1);
    [2, 3, 2].into_iter().for_each(|id| c.elect(id));
    [3, 4].into_iter().for_each(|id| c.crash(id));
    c.recover(5, lost("a")).unwrap();
    c.heal();
    c.isolate(2);
    c.restart(1).unwrap();
    c.await_role(1, &[1], Role::Learner);
    c.run_until("the change is lost", |c| c.status(5).lost_changes.iter().any(|one| one.committed));

    let record = c.node(5).latest_record().unwrap();
    c.crash(5);
    c.node_mut(2).accept_record(record).unwrap();
    c.recover(2, survivors(&[2])).unwrap();
    c.heal();
    c.await_role(2, &[1], Role::Learner);
    c.check().unwrap();
    assert!(c.status(2).lost_changes.iter().all(|one| !one.committed));
}
