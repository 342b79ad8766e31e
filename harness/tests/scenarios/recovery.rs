//! Recoveries that have gone wrong in other systems.

use std::cell::Cell;

use raft_ext::{Change, Epoch, MemberId, Mode, Role, Scope, Verdict};
use raft_ext_harness::{Cluster, Reply, Stage, binary, member_info};

use crate::support::*;

#[test]
fn r1_an_unsaved_commit_index_loses_no_write_and_no_member() {
    let mut c = start("a a b");
    let saved = c.status(3).commit_index;
    c.must(1, Change::AddLearner { member: member_info(4, "a"), binary: binary("1.2.0") });
    let keys = c.write_many(1, "k", 3);
    let mut disk = c.backup(3);
    disk.hard_state.commit = saved;
    c.crash_zone("a");
    c.roll_back(3, disk);
    c.restart(3).unwrap();
    assert!(c.registry(3).member(MemberId(4)).is_none());

    let plan = c.recover(3, lost("a")).unwrap();
    c.restart(3).unwrap();
    c.wait_leader();
    assert_eq!(c.with_role(3, Role::Voter), survivors_of(&plan));
    assert_eq!(c.with_role(3, Role::Fenced), [1, 2, 4]);
    c.assert_reads(3, &keys);
    c.finish();
}

#[test]
fn r2_a_recovery_ends_a_joint_configuration() {
    let mut c = start("a a b a:learner b:learner");
    c.tick(2 * ELECTION);
    c.start_change(1, Change::Promote(ids(&[4, 5]))).unwrap();
    c.step_until("3 is joint", |c| c.registry(3).is_joint());
    c.cut_zones("a", "b");
    c.lose_zone("a", 3);

    c.write(3, "after");
    let conf = c.registry(3).conf_state();
    assert_eq!(conf.voters, [3, 5]);
    assert!(conf.voters_outgoing.is_empty() && !conf.auto_leave);
    c.finish();
}

#[test]
fn r3_a_lone_learner_becomes_the_voter_and_may_lose_writes() {
    let mut c = start("a a a b:learner");
    c.write(1, "before");
    let plan = c.lose_zone("a", 4);
    assert_eq!(plan.verdict(), Verdict::MayLose);
    assert_eq!(c.with_role(4, Role::Voter), [4]);
    c.write(4, "after");
    c.assert_reads(4, &["before", "after"]);
    c.finish();
}

#[test]
fn r4_an_unapplied_removal_of_the_survivor_never_alters_the_new_configuration() {
    let mut c = start("a a b");
    let last = c.status(3).last_index;
    c.start_change(1, Change::Remove(MemberId(3))).unwrap();
    c.step_until("3 holds its removal", |c| c.image(3).last_index() > last);
    c.cut_zones("a", "b");
    assert_eq!(c.with_role(3, Role::Voter), [1, 2, 3]);
    c.lose_zone("a", 3);

    for round in ["first", "second"] {
        c.restart(3).unwrap();
        c.wait_leader();
        c.write(3, round);
        assert_eq!(c.with_role(3, Role::Voter), [3]);
        assert!(c.registry(3).retired().is_empty());
    }
    c.heal();
    c.fail_back("a", 3);
    c.finish();
}

/// 3+2 with the zones cut apart, and zone A ahead in term and log.
fn zone_a_ahead() -> Cluster {
    let mut c = start("a a a b b");
    c.cut_zones("a", "b");
    for leader in [2, 3, 1] {
        c.elect(leader);
    }
    c.write(1, "only-a");
    c.tick(2 * ELECTION);
    c
}

#[test]
fn r5_a_zone_that_returns_before_the_seal_stops_the_recovery() {
    let mut c = zone_a_ahead();
    let planning = c.start_plan(4, lost("a")).unwrap();
    c.heal();
    c.run_until("the probe ends", |c| c.planned(planning).is_some());
    assert!(c.planned(planning).unwrap().is_err());

    let mut c = zone_a_ahead();
    let plan = c.plan(4, lost("a")).unwrap();
    c.heal();
    c.tick(2);
    assert!(c.apply_emergency(&c.sign(&plan)).is_err());
    c.finish();
    c.assert_reads(4, &["only-a"]);
}

#[test]
fn r5_a_zone_that_returns_at_any_later_step_aborts_the_recovery_or_changes_nothing() {
    for steps in 0.. {
        let mut c = zone_a_ahead();
        let plan = c.plan(4, lost("a")).unwrap();
        let request = c.start_emergency(&c.sign(&plan)).unwrap();
        let quiet = (0..steps).any(|_| !c.step());
        c.heal();
        c.tick_member(1, 1);
        c.run_until("the attempt ends", |c| c.emergency_result(request).is_some());
        let epoch = c.emergency_result(request).unwrap().unwrap_or(Epoch::FIRST);
        c.finish();
        for id in c.ids() {
            assert_eq!(c.status(id).epoch, epoch, "after {steps} steps");
            assert_ne!(c.mode(id), Mode::Sealed);
            assert_eq!(c.value(id, "only-a").is_some(), epoch == Epoch::FIRST);
        }
        if quiet {
            assert_eq!(epoch, plan.epoch());
            break;
        }
    }
}

#[test]
fn r6_a_survivor_stuck_in_a_snapshot_is_named_and_the_retry_works() {
    let mut c = start("a a a b b");
    c.isolate(5);
    let keys = c.write_many(1, "k", 5);
    assert!(c.compact(1));
    c.hold_where(|e| e.snapshot().is_some());
    c.heal();
    c.run_until("a snapshot is sent", |c| !c.held().is_empty());
    let plan = c.plan_loss("a", 4);
    c.pause(5, Stage::Disk);
    c.release_held();
    c.clear_filters();
    c.tick(2 * ELECTION);
    assert!(c.queued_writes(5) > 0);

    let text = refused(c.apply_emergency(&c.sign(&plan)), "no_answer");
    assert_mentions(text, &["5"]);
    c.resume(5, Stage::Disk);
    c.tick(2 * ELECTION);
    assert_eq!([c.mode(4), c.mode(5)], [Mode::Normal; 2]);

    c.recover(4, lost("a")).unwrap();
    c.finish();
    c.assert_reads(5, &keys);
}

#[test]
fn r7_the_best_log_is_chosen_whichever_survivor_the_operator_asks() {
    for compacted in [false, true] {
        let mut c = start("a a a b b");
        c.isolate(4);
        let keys = c.write_many(1, "k", 200);
        assert!(!compacted || c.compact(5));
        c.crash_zone("a");
        c.heal();
        let plan = c.recover(4, lost("a")).unwrap();
        assert_eq!(plan.source(), MemberId(5));
        c.finish();
        assert_eq!(c.with_role(4, Role::Voter), [4, 5]);
        c.assert_reads(4, &keys);
    }
}

#[test]
fn r8_writes_that_only_the_lost_zone_saw_are_exported_and_counted() {
    let mut c = start("a a b");
    c.cut_zones("a", "b");
    let keys = c.write_many(1, "lost", 5);
    c.lose_zone("a", 3);
    assert_eq!(c.status(3).losses.potential, None);
    c.heal();
    c.bring_back("a", 3);
    c.tick(10 * ELECTION);

    assert_eq!(c.quarantined_keys(1), keys);
    let losses = c.status(3).losses;
    assert!(losses.confirmed <= 5 && losses.potential >= Some(5), "{losses:?}");
    assert_eq!(c.with_role(3, Role::Learner), [1, 2]);
    c.promote(3, &[1, 2]);
    c.finish();
    assert_eq!(c.value(1, "lost0"), None);
    c.check_losses().unwrap();
}

#[test]
fn r9_a_used_plan_is_refused_for_ever() {
    let mut c = start("a a b");
    let plan = c.lose_zone("a", 3);
    c.fail_back("a", 3);
    c.finish();
    let registry = c.registry(3);
    for _ in 0..2 {
        let before = c.images();
        refused(c.apply_emergency(&c.sign(&plan)), "stale_plan");
        assert!(c.images() == before);
        c.restart_all();
        c.finish();
        assert_eq!(c.registry(3).members(), registry.members());
        assert_eq!(c.registry(3).emergencies(), registry.emergencies());
    }
    c.crash_zone("a");
    c.tick(3 * ELECTION);
    refused(c.apply_emergency(&c.sign(&plan)), "stale_plan");
}

#[test]
fn r10_a_client_can_tell_from_the_epoch_that_history_changed() {
    let mut c = start("a a b");
    c.write_many(1, "shared", 90 - c.applied(1) as usize);
    c.cut_zones("a", "b");
    c.write_many(1, "lost", 9);
    let Reply::Written { epoch: seen, index } = c.put(1, "seen", "old") else {
        panic!("zone A commits alone");
    };
    assert_eq!((c.status(3).last_index, index), (90, 100));

    c.lose_zone("a", 3);
    c.write_many(3, "new", 15);
    let Reply::Value { epoch, index, value } = c.get(3, "seen") else {
        panic!("the survivor serves reads");
    };
    assert!(index > 100 && value.is_none());
    assert!(epoch.number() > seen.number());
    c.finish();
}

#[test]
fn r11_an_aborted_plan_leaves_the_seal_it_superseded_in_force() {
    let mut c = start("a a b b");
    let first = c.plan_loss("a", 3);
    let records = c.drop_where(|e| e.kind() == "Record");
    c.start_emergency(&c.sign(&first)).unwrap();
    c.run_until("3 installs", |c| c.status(3).epoch == first.epoch());

    c.tick(10 * ELECTION);
    let second = c.plan(3, survivors(&[3, 4])).unwrap();
    let number = second.epoch();
    let attempt = c.start_emergency(&c.sign(&second)).unwrap();
    c.step_until("4 seals again", |c| c.status(4).seals.len() == 2);
    c.cut(4, 3);
    c.run_until("the attempt ends", |c| c.emergency_result(attempt).is_some());
    assert!(c.emergency_result(attempt).unwrap().is_err());
    c.heal();
    c.run_until("4 hears the abort", |c| {
        c.status(4).seals.iter().all(|seal| seal.epoch() != number)
    });

    c.isolate(3);
    c.restart_zone("a");
    c.restart(4).unwrap();
    c.tick(6 * ELECTION);
    assert_eq!(c.mode(4), Mode::Sealed);
    for id in [1, 2, 4] {
        assert!(!c.node(id).is_leader());
        c.assert_cannot_write(id);
    }
    c.remove_filter(records);
    c.heal();
    c.finish();
    assert_eq!(c.status(4).epoch, first.epoch());
}

/// 4 has committed an entry of an old term where 5 holds another, of a newer term.
fn figure_8() -> Cluster {
    let builder = Cluster::builder("a a a b b");
    let mut c = builder.configure(|c| c.raft.max_size_per_msg = 0).start();
    c.isolate(1);
    c.start_put(1, "old-term", "old-term");
    c.settle();
    let index = c.status(1).last_index;
    c.drop_where(|e| e.from().0 == 5 && e.kind() == "MsgAppend");
    c.elect(5);
    c.settle();
    c.heal();
    c.isolate(4);
    c.isolate(5);
    c.elect(1);
    c.run_until("1 commits", |c| c.status(1).commit_index > index);

    c.clear_filters();
    let delivered = Cell::new(false);
    c.drop_where(move |e| match e.raft_message() {
        Some(m) if m.to == 4 && !m.entries.is_empty() => {
            delivered.replace(delivered.get() || m.index < index)
        }
        _ => false,
    });
    c.reconnect(1, 4);
    c.run_until("4 commits", |c| c.status(4).commit_index == index);
    c.crash_zone("a");
    c.clear_filters();
    c.heal();
    c
}

#[test]
fn r12_a_committed_entry_beats_a_newer_term_that_was_not() {
    let mut c = figure_8();
    let plan = c.recover(5, lost("a")).unwrap();
    let [b1, b2] = plan.survivors() else {
        panic!("two survivors");
    };
    assert!(b1.last_index == b2.last_index && b1.last_term < b2.last_term);
    assert_eq!(plan.source(), MemberId(4));
    c.finish();
    c.assert_reads(5, &["old-term"]);
}

#[test]
fn r13_a_plan_overtaken_between_probe_and_seal_is_never_installed() {
    let mut c = start("a a a b b");
    let overtaken = c.plan_loss("a", 4);
    c.isolate(4);
    let winner = c.recover(5, survivors(&[5])).unwrap();
    c.write(5, "winner");
    c.heal();

    assert!(c.apply_emergency(&c.sign(&overtaken)).is_err());
    c.finish();
    assert_eq!(c.status(4).epoch, winner.epoch());
    assert_eq!(c.registry(4).emergencies().len(), 1);
    c.assert_reads(4, &["winner"]);
}

/// 2+2 in which each zone has recovered alone and taken a write, with the link still down.
pub fn rivals() -> Cluster {
    let mut c = start("a a b b");
    c.write(1, "shared");
    c.cut_zones("a", "b");
    let in_a = c.recover(1, lost("b")).unwrap();
    let in_b = c.recover(3, lost("a")).unwrap();
    assert_eq!(in_a.epoch().number(), in_b.epoch().number());
    c.write(1, "in-a");
    c.write(3, "in-b");
    c
}

pub fn await_conflict(c: &mut Cluster) {
    c.run_until("every member raises the alarm", |c| {
        c.running().iter().all(|&id| c.mode(id) == Mode::Conflict)
    });
}

#[test]
fn r14_rivals_raise_an_alarm_and_the_side_given_up_exports_its_writes() {
    let mut c = rivals();
    c.heal();
    await_conflict(&mut c);
    assert_eq!((c.value(1, "in-b"), c.value(3, "in-a")), (None, None));

    let plan = c.recover(3, Scope::ResolveConflict).unwrap();
    assert_eq!(plan.verdict(), Verdict::MayLose);
    c.await_role(3, &[1, 2], Role::Learner);
    c.promote(3, &[1, 2]);
    c.finish();
    assert_eq!(c.quarantined_keys(1), ["in-a"]);
    c.assert_reads(1, &["shared", "in-b"]);
    assert_eq!(c.value(1, "in-a"), None);
    assert!(c.ids().iter().all(|&id| c.mode(id) == Mode::Normal));
    c.check_losses().unwrap();
}
