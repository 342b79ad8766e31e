//! The shortest script for each fault that the simulator or a scenario has found.

use raft_ext::{Change, Exclusion, MemberId, Mode, Refusal, Role, Scope};
use raft_ext_harness::{Cluster, Stage, binary, member_info};

use crate::recovery::{await_conflict, rivals};
use crate::support::*;

/// An unsaved commit index gates the only voter, and the only witnesses are the members it fenced.
#[test]
fn a_returning_member_opens_the_gate_of_the_survivor_that_is_taking_it_back() {
    let mut c = start("a a b");
    c.lose_zone("a", 3);
    c.crash(2);
    let before = c.image(3).last_index();
    c.restart(1).unwrap();
    c.step_until("the rejoin is in the log", |c| c.image(3).last_index() > before);
    c.take_in_flight();
    c.restart(3).unwrap();
    assert!(c.status(3).gated);
    c.await_role(3, &[1], Role::Learner);
}

#[test]
fn the_count_waits_for_a_voter_that_only_the_lost_history_has() {
    let mut c = start("a a b");
    c.cut_zones("a", "b");
    c.join(1, 4, "a", "1.2.0");
    c.isolate(3);
    c.promote(1, &[4]);
    c.must(1, Change::Remove(MemberId(3)));
    c.join(1, 5, "a", "1.2.0");
    c.isolate(3);
    c.promote(1, &[5]);
    c.must(1, Change::Demote(MemberId(2)));
    c.elect(4);
    c.partition(&[1, 2], &[4, 5]);
    c.write(4, "held-by-newer-members");
    c.lose_zone("a", 3);

    c.heal();
    [1, 2].into_iter().for_each(|id| c.restart(id).unwrap());
    c.await_role(3, &[1, 2], Role::Learner);
    assert_eq!(c.status(3).losses.potential, None);
    assert_eq!(c.registry(3).emergencies()[0].awaited, ids(&[4, 5]));
    [4, 5].into_iter().for_each(|id| c.restart(id).unwrap());
    c.await_role(3, &[4, 5], Role::Learner);
    assert_eq!(c.status(3).losses.potential, Some(1));
    c.finish();
    c.check_losses().unwrap();
}

#[test]
fn a_member_removed_while_away_is_counted_and_stays_up_for_its_export() {
    let mut c = start("a a b");
    c.cut_zones("a", "b");
    c.write(1, "lost");
    c.lose_zone("a", 3);
    [1, 2].into_iter().for_each(|id| c.must(3, Change::Remove(MemberId(id))));
    assert_eq!(c.status(3).losses.potential, None);

    c.heal();
    c.restart_zone("a");
    c.run_until("both have reported", |c| c.status(3).losses.potential == Some(1));
    c.run_until("1 is told", |c| c.status(1).rejoin_refusal.is_some());
    assert_eq!(c.status(1).rejoin_refusal, Some(Refusal::Retired { member: MemberId(1) }));
    assert_eq!(c.quarantined_keys(1), ["lost"]);
    assert_eq!(c.registry(3).members().len(), 1);
    c.verify();
}

#[test]
fn a_wiped_disk_does_not_pass_for_the_report_of_a_removed_member() {
    let mut c = start("a b:learner");
    c.cut_zones("a", "b");
    c.write(1, "lost");
    c.lose_zone("a", 2);
    c.must(2, Change::Remove(MemberId(1)));
    c.heal();
    c.wipe(1);
    c.restart(1).unwrap();
    c.run_until("1 is turned away", |c| !c.is_up(1));
    assert_eq!(c.status(2).losses.potential, None);
}

#[test]
fn a_member_returns_when_all_the_members_that_it_knew_are_gone() {
    let mut c = start("a a b");
    c.lose_zone("a", 3);
    c.join(3, 4, "b", "1.2.0");
    c.tick(2 * ELECTION);
    c.must(4, Change::Replace { old: MemberId(3), new: MemberId(4) });
    c.run_until("3 stops", |c| !c.is_up(3));
    c.bring_back("a", 4);
    c.finish();
}

/// A snapshot at its own line would shut this member out of the cluster for good.
#[test]
fn a_founder_on_the_wrong_binary_can_go_back_to_the_right_one() {
    let mut c = Cluster::builder("a a b").build();
    c.restart_on(2, "1.4.0").unwrap();
    c.pause(2, Stage::Snapshot);
    c.settle();
    c.campaign(2).unwrap();
    c.step_until("2 has applied the founding", |c| c.applied(2) > 1);
    c.isolate(2);
    assert!(c.registry(2).cluster_version().is_none() && !c.compact(2));
    c.restart_on(2, "1.2.0").unwrap();
}

/// The only member of the other zone is on a line that its stale registry allows.
#[test]
fn a_learner_on_a_refused_line_is_told_so_without_a_leader() {
    let mut c = start("a a b:learner");
    c.stop(3);
    c.swap_binary(1, "1.3.0");
    c.finish();
    c.restart_all();
    c.restart_on(3, "2.0.0/1.2").unwrap();
    c.run_until("3 stops", |c| !c.is_up(3));
    assert!(matches!(c.exclusion(3), Some(Exclusion::Version(_))));
    c.restart_on(3, "1.2.0").unwrap();
    c.finish();
}

#[test]
fn a_plan_may_give_up_a_newcomer_that_it_counts_as_fenced() {
    let mut c = start("a a b");
    c.lose_zone("a", 3);
    c.drop_where(|e| e.kind() == "MsgAppend" && e.epoch().number() == 1 && e.to().0 == 4);
    c.add_learner(3, 4, "b", "1.2.0");
    c.run_until("4 is in the epoch", |c| c.status(4).epoch == c.status(3).epoch);
    c.join(3, 5, "c", "1.2.0");
    c.crash(5);
    c.drop_where(|e| e.kind() == "Greeting");
    c.restart(3).unwrap();
    let plan = c.recover(3, lost("c")).unwrap();
    assert_eq!(survivors_of(&plan), [3]);
}

#[test]
fn the_loss_is_unknown_while_rivals_are_in_conflict() {
    let mut c = rivals();
    c.heal();
    await_conflict(&mut c);
    assert_eq!((c.mode(1), c.status(1).losses.potential), (Mode::Conflict, None));
    c.recover(1, Scope::ResolveConflict).unwrap();
    c.finish();
    assert_eq!(c.status(1).losses.potential, Some(1));
}

#[test]
fn a_newcomer_on_a_refused_line_still_opens_the_gate() {
    let mut c = start("a a");
    let (member, binary) = (member_info(3, "b"), binary("1.2.0"));
    c.must(1, Change::AddLearner { member, binary });
    c.finish();
    c.restart_all();
    c.spawn(3, "b", "1.4.0").unwrap();
    c.run_until("a leader turns 3 away", |c| !c.is_up(3));
    assert!(matches!(c.exclusion(3), Some(Exclusion::Version(_))));
}

/// It cannot read the snapshot that holds the epoch's entry until its version has lowered the cluster's.
#[test]
fn a_founder_on_the_line_before_publishes_although_it_lacks_its_epochs_entry() {
    let mut c = Cluster::builder("a b b b").build();
    c.crash(4);
    c.run_until("there is a version", |c| c.cluster_version(2) == "1.2");
    c.finish();
    c.crash(1);
    c.restart_on(4, "1.1.0").unwrap();
    c.drop_where(|e| e.to().0 == 4 && e.raft_message().is_some());
    c.restart_all();
    c.recover(2, lost("a")).unwrap();
    c.tick(ELECTION);
    assert!(c.compact(2) && c.compact(3));
    c.clear_filters();
    c.await_version("1.1");
    c.finish();
}

/// A side that echoed the other's own record back at it could be heard without raising the alarm.
#[test]
fn every_record_that_a_rival_sends_raises_the_alarm() {
    let mut c = rivals();
    c.hold_where(|e| e.from().0 <= 2 && e.to().0 > 2);
    c.heal();
    c.run_until("zone a is in conflict", |c| c.mode(1) == Mode::Conflict);
    c.tick(2 * ELECTION);
    let unaware = c.backup(3);
    let records = c.take_held().into_iter().filter(|e| e.kind() == "Record" && e.to().0 == 3);
    let records: Vec<_> = records.collect();
    assert!(!records.is_empty());
    for record in records {
        c.roll_back(3, unaware.clone());
        c.restart(3).unwrap();
        assert_ne!(c.mode(3), Mode::Conflict);
        c.deliver(record).unwrap();
        assert_eq!(c.mode(3), Mode::Conflict);
    }
}

#[test]
fn a_fenced_member_says_so_while_it_writes_its_way_into_the_new_epoch() {
    let mut c = start("a a b");
    c.lose_zone("a", 3);
    c.restart(1).unwrap();
    c.step_until("1 has begun the write", |c| c.status(1).epoch.number() == 1);
    assert!(c.queued_writes(1) > 0);
    refused(c.node(1).availability(), "fenced");
}
