//! One script for each cause of failure that only a long search of random runs has shown.

use raft_ext::{Change, Exclusion, MemberId, Role, StartError};
use raft_ext_harness::{Cluster, Fate, Filter, Stage, binary, member_info};

use crate::support::*;

fn start_with_one_entry_a_message(zones: &str) -> Cluster {
    Cluster::builder(zones).configure(|config| config.raft.max_size_per_msg = 0).start()
}

/// Keeps the member's log from growing past `index`, if entries travel one by one.
fn hold_back(c: &mut Cluster, id: u64, index: u64) -> Filter {
    // The leader's first probe must arrive, or it never learns where the member's log ends.
    let mut is_filling = false;
    c.intercept(move |e| match e.raft_message() {
        Some(append) if append.to == id && !append.entries.is_empty() => {
            is_filling |= append.index < index;
            if is_filling && append.index == index { Fate::Drop } else { Fate::Deliver }
        }
        _ => Fate::Deliver,
    })
}

fn upgrade(c: &mut Cluster, members: &[u64], version: &str) {
    members.iter().for_each(|&id| c.swap_binary(id, version));
    let line = binary(version).line();
    c.run_until("the version rises", |c| c.registry(members[0]).cluster_version() == Some(line));
}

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

/// The start of the log admits 1.2 and refuses 1.4. The cluster does the opposite.
#[test]
fn a_newcomer_that_was_started_on_an_old_binary_can_go_back_to_the_right_one() {
    let mut c = start_with_one_entry_a_message("a a b");
    let founded = c.status(1).last_index;
    upgrade(&mut c, &[1, 2, 3], "1.3.0");
    upgrade(&mut c, &[1, 2, 3], "1.4.0");
    let leader = c.wait_leader();
    c.must(leader, Change::AddLearner { member: member_info(4, "b"), binary: binary("1.4.0") });
    hold_back(&mut c, 4, founded);
    c.spawn(4, "b", "1.4.0").unwrap();
    c.run_until("m4 replays the founding", |c| c.applied(4) == founded);
    assert_eq!(c.cluster_version(4), "1.2");

    c.stop(4);
    c.restart_on(4, "1.2.0").unwrap();
    c.run_until("m4 is turned away", |c| matches!(c.exclusion(4), Some(Exclusion::Version(_))));
    c.clear_filters();
    c.restart_on(4, "1.4.0").expect("the binary that the cluster asks for starts");
    c.finish();
}

/// Until it has applied its own return, a member starts on any binary that can read its data.
#[test]
fn a_voter_that_is_still_returning_says_that_its_binary_is_what_stops_the_cluster() {
    let mut c = start_with_one_entry_a_message("a b");
    c.lose_zone("a", 2);
    let before = c.status(2).last_index;
    hold_back(&mut c, 1, before);
    c.restart(1).unwrap();
    c.await_role(2, &[1], Role::Learner);
    c.promote(2, &[1]);
    assert!(c.status(1).fenced_by.is_some());

    c.stop(1);
    c.restart_on(1, "1.4.0").unwrap();
    c.run_until("the leader steps down", |c| c.leader().is_none());
    refused(c.status(1).rejoin_refusal.map_or(Ok(()), Err), "skew");
    c.stop(1);
    c.restart_on(1, "1.2.0").unwrap();
    c.clear_filters();
    c.finish();
}

/// m1 has heard that its removal is committed. m2 crashes before its own disk says so.
#[test]
fn a_sole_voter_gated_by_a_member_that_it_removed_recovers_by_a_lossless_emergency() {
    let mut c = start("b a:learner");
    c.write(1, "kept");
    c.start_change(1, Change::Remove(MemberId(2))).unwrap();
    c.step_until("m1 applies the removal", |c| c.registry(1).member(MemberId(2)).is_none());
    c.pause(1, Stage::Disk);
    c.run_until("m2 stops", |c| matches!(c.exclusion(2), Some(Exclusion::Removed)));
    c.restart(1).unwrap();
    c.tick(5 * ELECTION);
    assert_mentions(refused(c.put(1, "k", "v"), "gated"), &["plan an emergency"]);

    let plan = c.recover(1, survivors(&[1])).unwrap();
    assert_eq!(plan.verdict(), raft_ext::Verdict::Lossless);
    c.assert_reads(1, &["kept"]);
    c.finish();
}

/// Until every founder has published, the cluster version can still fall, and by any distance.
#[test]
fn a_founder_is_not_stranded_by_a_snapshot_of_a_version_that_was_never_confirmed() {
    let mut c = Cluster::builder("a b").binary("1.4.0").build();
    c.drop_where(|e| e.kind() == "Propose");
    c.elect(1);
    c.run_until("m2 learns the version", |c| c.cluster_version(2) == "1.4");
    c.compact(2);
    if c.restart_on(1, "1.2.0").is_err() {
        c.restart(1).unwrap();
    }
    c.tick(6 * ELECTION);

    let version = format!("{}.0", c.cluster_version(1));
    c.clear_filters();
    c.restart_on(2, &version).expect("the binary that the cluster asks for starts");
    c.finish();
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
fn a_neighbour_does_not_vouch_on_entries_that_it_has_not_read() {
    let mut c = start("a a a");
    c.tick(2 * ELECTION);
    c.hold_where(|e| e.kind() == "MsgAppend" && e.to().0 == 3);
    c.add_learner(1, 4, "b", "1.2.0");
    c.tick(3);
    c.crash_zone("a");
    c.clear_filters();
    c.recover(4, lost("a")).unwrap();
    c.cut_zones("a", "b");
    c.hold_where(|e| e.kind() == "Hello" && e.to().0 == 3);
    c.restart_zone("a");
    c.tick(4);
    c.clear_filters();
    // The delayed appends and the hellos all arrive before one `Ready`.
    for envelope in c.take_held() {
        c.node_mut(3).step(envelope).ok();
    }
    c.tick(5 * ELECTION);
    assert!(c.status(1).gated && c.status(2).gated);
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

/// m4 and m5 lack the entries that add zone b, so neither has a gate, and neither has found out anything.
#[test]
fn two_neighbours_that_know_of_no_other_zone_do_not_vouch_on_each_others_word() {
    let mut c = start("a a a a a");
    c.tick(2 * ELECTION);
    c.partition(&[4, 5], &[1, 2, 3]);
    c.add_learner(1, 6, "b", "1.2.0");
    c.tick(3);
    c.crash_zone("a");
    c.heal();
    c.recover(6, lost("a")).unwrap();
    c.cut_zones("a", "b");
    c.restart_zone("a");
    c.tick(5 * ELECTION);
    assert_eq!([1, 2, 3].map(|id| c.status(id).gated), [true; 3]);
}

/// Both 1.4 and 2.0 follow 1.3. m3 was away when the cluster gave up the one for the other.
#[test]
fn a_member_on_the_line_that_was_not_chosen_believes_a_leader_on_the_one_that_was() {
    let mut c = Cluster::builder("a a a").binary("1.3.0").start();
    for id in [1, 2] {
        c.swap_binary(id, "1.4.0");
        c.tick(4 * ELECTION);
    }
    c.crash(3);
    for (id, version) in [(1, "1.3.0"), (2, "1.3.0"), (1, "2.0.0/1.3"), (2, "2.0.0/1.3")] {
        c.swap_binary(id, version);
        c.tick(4 * ELECTION);
    }
    c.restart_on(3, "1.4.0").unwrap();
    c.run_until("m3 stops", |c| matches!(c.exclusion(3), Some(Exclusion::Version(_))));

    // Its own registry still shuts out the line that it was told to use. The hold keeps it so.
    let leader = c.wait_leader();
    c.must(leader, Change::HoldVersion);
    c.restart_on(3, "2.0.0/1.3").unwrap();
    c.run_until("m3 catches up", |c| c.is_up(3) && c.applied(3) == c.applied(1));
}

/// m4's addition is in every log and known to be committed in none. It was down, so it was given up.
#[test]
fn a_newcomer_that_was_given_up_too_does_not_open_the_gate() {
    let mut c = start("a a b");
    c.tick(2 * ELECTION);
    c.drop_where(|e| e.kind() == "MsgAppendResponse");
    let (member, binary) = (member_info(4, "c"), binary("1.2.0"));
    c.start_change(1, Change::AddLearner { member, binary }).unwrap();
    c.tick(2);
    c.crash_zone("a");
    c.clear_filters();
    c.recover(3, lost("a")).unwrap();
    c.crash(3);
    c.spawn(4, "c", "1.2.0").unwrap();
    c.restart_zone("a");
    c.tick(5 * ELECTION);
    assert_eq!([1, 2].map(|id| c.status(id).gated), [true; 2]);
}

/// The same, but m3 has stayed on 1.3, so it is right to run and must catch up.
#[test]
fn a_member_that_missed_the_change_of_next_line_follows_a_leader_on_the_new_one() {
    let mut c = Cluster::builder("a a a").binary("1.3.0").start();
    for id in [1, 2] {
        c.swap_binary(id, "1.4.0");
        c.tick(4 * ELECTION);
    }
    c.crash(3);
    for (id, version) in [(1, "1.3.0"), (2, "1.3.0"), (1, "2.0.0/1.3"), (2, "2.0.0/1.3")] {
        c.swap_binary(id, version);
        c.tick(4 * ELECTION);
    }
    c.restart(3).unwrap();
    c.run_until("m3 catches up", |c| c.applied(3) == c.applied(1));
}

/// For all m1 knows, m2's removal has committed, and m3 has since given up zone a without m2.
#[test]
fn a_gate_that_only_a_member_being_removed_could_open_is_passed_by_an_emergency() {
    let mut c = start("a b b:learner");
    c.write(1, "kept");
    c.drop_where(|e| e.kind() == "MsgAppendResponse");
    c.start_change(1, Change::Remove(MemberId(2))).unwrap();
    c.tick(2);
    c.crash(3);
    c.crash(1);
    c.clear_filters();
    c.restart(1).unwrap();
    c.tick(5 * ELECTION);
    assert!(c.status(1).gated);

    c.recover(1, survivors(&[1, 2])).unwrap();
    c.assert_reads(1, &["kept"]);
    c.verify();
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

/// m3 can read no snapshot until the cluster version falls, and that cannot commit without m3.
#[test]
fn a_late_founder_on_the_line_before_says_so_if_it_holds_up_the_cluster() {
    let builder = Cluster::builder("a b c").binary("1.3.0");
    let mut c = builder.member_binary(3, "1.2.0").build();
    c.crash(3);
    c.run_until("there is a leader", |c| c.leader().is_some());
    let leader = c.leader().unwrap();
    c.write(leader, "kept");
    assert!(c.compact(leader));
    c.crash(3 - leader);
    c.restart(3).unwrap();
    c.run_until("m3 stops", |c| matches!(c.exclusion(3), Some(Exclusion::Version(_))));

    c.restart_on(3, "1.3.0").unwrap();
    c.run_until("m3 catches up", |c| c.applied(3) == c.applied(leader));
    c.tick(ELECTION);
    c.assert_reads(3, &["kept"]);
    c.verify();
}

#[test]
fn a_founder_stranded_by_the_first_ones_change_of_binary_can_be_removed() {
    let mut c = Cluster::builder("a b").binary("1.4.0").build();
    c.drop_where(|e| e.kind() == "Propose");
    c.run_until("one has published", |c| c.registry(1).cluster_version().is_some());
    let first = c.leader().unwrap();
    let other = 3 - first;
    c.write(first, "kept");
    c.tick(2);
    assert!(c.compact(other));
    c.crash(first);
    c.restart_on(first, "1.2.0").unwrap();
    c.run_until("the first may campaign", |c| !c.status(first).gated);
    c.tick(ELECTION);
    c.node_mut(first).campaign().unwrap();
    c.run_until("the version falls", |c| c.cluster_version(first) == "1.2");
    c.clear_filters();
    c.run_until("the other stops", |c| matches!(c.exclusion(other), Some(Exclusion::Version(_))));
    assert!(matches!(c.restart_on(other, "1.2.0"), Err(StartError::Version { .. })));

    c.restart_on(other, "1.4.0").unwrap();
    c.must(first, Change::Remove(MemberId(other)));
    c.assert_reads(first, &["kept"]);
    c.verify();
}

#[test]
fn a_late_founder_that_cannot_read_an_entry_says_so_if_it_holds_up_the_cluster() {
    let builder = Cluster::builder("a b c").binary("1.4.0");
    let mut c = builder.member_binary(3, "1.2.0").build();
    c.crash(3);
    c.run_until("there is a version", |c| c.registry(1).cluster_version().is_some());
    let leader = c.leader().unwrap();
    let append = c.start_append(leader, "1.3", "k", "v");
    assert!(c.wait(append).is_written());
    c.crash(3 - leader);
    c.start_put(leader, "pending", "v");
    c.drop_where(|e| e.kind() == "Propose");
    c.restart(3).unwrap();
    c.run_until("m3 stops", |c| matches!(c.exclusion(3), Some(Exclusion::Version(_))));

    c.clear_filters();
    c.restart_on(3, "1.4.0").unwrap();
    c.tick(4 * ELECTION);
    c.write(3, "new");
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
