//! The count of lost writes when members come and go, and logs that no longer share a term.

use raft_ext::{Change, MemberId, Role, Scope, Verdict};
use raft_ext_harness::{Cluster, binary, member_info};

use crate::support::*;

#[test]
fn the_count_is_final_although_a_member_was_removed_after_its_report() {
    let mut c = start("a a b");
    c.cut_zones("a", "b");
    c.write(1, "lost");
    c.lose_zone("a", 3);
    c.heal();
    c.restart(1).unwrap();
    c.await_role(3, &[1], Role::Learner);
    c.must(3, Change::Remove(MemberId(1)));
    c.restart(2).unwrap();
    c.await_role(3, &[2], Role::Learner);
    assert_eq!(c.status(3).losses.potential, Some(1));
}

#[test]
fn a_member_whose_id_was_given_to_another_is_counted_and_not_taken_back() {
    let mut c = start("a b:learner");
    c.isolate(2);
    c.join(1, 3, "a", "1.2.0");
    c.isolate(2);
    c.promote(1, &[3]);
    c.must(1, Change::Demote(MemberId(1)));
    c.crash(1);
    c.write(3, "held-by-3-alone");
    c.lose_zone("a", 2);
    c.must(2, Change::AddLearner { member: member_info(3, "b"), binary: binary("1.2.0") });
    c.heal();
    c.restart(1).unwrap();
    c.await_role(2, &[1], Role::Learner);
    assert_eq!(c.status(2).losses.potential, None);

    c.restart(3).unwrap();
    c.run_until("3 is turned away", |c| c.status(3).rejoin_refusal.is_some());
    assert_eq!(c.status(3).rejoin_refusal.unwrap().code(), "id_taken");
    assert_eq!(c.status(2).losses.potential, Some(1));
    assert_eq!(c.quarantined_keys(3), ["held-by-3-alone"]);
    c.check_losses().unwrap();
}

fn pass_terms(c: &mut Cluster, terms: u64) {
    for turn in 0..terms {
        c.elect(2 - turn % 2);
        c.tick(1);
    }
}

#[test]
fn a_survivor_300_terms_behind_neither_blocks_the_plan_nor_loses_its_log() {
    let mut c = start("a a b b");
    c.write(1, "early");
    c.stop(4);
    pass_terms(&mut c, 300);
    c.write(1, "late");
    c.restart(4).unwrap();
    c.isolate(4);
    c.crash_zone("a");
    c.heal();
    let plan = c.recover(4, lost("a")).unwrap();
    assert_eq!((plan.verdict(), plan.source()), (Verdict::Lossless, MemberId(3)));
    c.assert_reads(4, &["early", "late"]);
    assert_eq!((c.quarantines(4).len(), c.status(3).losses.potential), (0, Some(0)));
    c.finish();
}

#[test]
fn an_open_count_outlasts_the_audit_history() {
    let mut c = Cluster::builder("a b:learner c:learner").windows(256, 2).start();
    c.isolate(1);
    c.write(1, "lost");
    c.crash(1);
    c.heal();
    let first = c.recover(2, lost("a")).unwrap();
    c.must(2, Change::Remove(MemberId(1)));
    for (zone, via) in [("c", 2), ("b", 3), ("c", 2)] {
        c.lose_zone(zone, via);
        c.fail_back(zone, via);
    }
    c.restart(1).unwrap();
    c.run_until("1 is counted", |c| c.status(1).rejoin_refusal.is_some());
    let oldest = c.registry(2).emergencies()[0].clone();
    assert_eq!((oldest.plan.plan(), oldest.losses().potential), (&first, Some(1)));
}

#[test]
fn changes_that_an_emergency_loses_are_listed_although_every_log_is_compacted() {
    let mut c = start("a a b a:learner");
    c.must(1, Change::SetAddress { id: MemberId(4), address: "kept:1".parse().unwrap() });
    c.tick(ELECTION);
    c.cut_zones("a", "b");
    c.must(1, Change::HoldVersion);
    c.must(1, Change::Remove(MemberId(4)));
    c.tick(ELECTION);
    assert!(c.compact(1) && c.compact(2));
    c.lose_zone("a", 3);
    c.heal();
    [1, 2].into_iter().for_each(|id| c.restart(id).unwrap());
    c.await_role(3, &[1, 2], Role::Learner);
    c.finish();
    c.compact(3);
    c.restart(3).unwrap();

    let own = c.quarantines(1)[0].summary.changes.clone();
    for lost in [own, c.status(1).lost_changes, c.status(3).lost_changes] {
        let listed: Vec<_> = lost.iter().map(|one| (one.what.as_str(), one.committed)).collect();
        assert_eq!(listed, [("hold the version", true), ("remove member 4", true)]);
    }
}

#[test]
fn a_change_that_a_lossless_emergency_drops_is_no_loss() {
    let mut c = start_cross_zone("a a b");
    c.tick(ELECTION);
    c.cut_zones("a", "b");
    c.start_change(1, Change::HoldVersion).unwrap();
    c.tick(2);
    assert_eq!(c.lose_zone("a", 3).verdict(), Verdict::Lossless);
    c.heal();
    c.bring_back("a", 3);
    let quarantine = &c.quarantines(1)[0].summary;
    assert_eq!(quarantine.changes.len(), 1);
    assert!(!c.registry(3).may_have_acknowledged(quarantine));
    assert_eq!(c.status(3).lost_changes, []);
}

/// An adopted log remembers no term from before its founding, which has the same effect.
#[test]
fn what_a_survivor_holds_from_before_the_terms_that_the_source_remembers_is_not_counted() {
    let mut c = Cluster::builder("a a a b b").windows(2, 128).start();
    c.elect(1);
    c.tick(ELECTION);
    let next = c.status(5).last_index + 1;
    c.drop_where(move |e| e.to().0 == 5 && e.raft_message().is_some_and(|m| m.commit >= next));
    c.write(1, "kept");
    for id in [2, 3, 1, 2] {
        c.elect(id);
        c.tick(2);
    }
    assert!(c.status(5).commit_index < c.status(5).last_index);
    c.crash_zone("a");
    c.settle();
    c.clear_filters();
    c.recover(4, lost("a")).unwrap();
    c.bring_back("a", 4);
    c.tick(2 * ELECTION);
    assert_eq!(c.status(4).losses.potential, Some(0));
    c.assert_reads(5, &["kept"]);
    c.verify();
}

/// m1 sets four writes aside under m5's emergency, and m2 a fifth under m4's. m4's history is kept,
/// holds the four, and has forgotten their term by the time that m1 comes to it.
#[test]
fn writes_that_a_history_may_hold_in_a_forgotten_term_are_not_confirmed_with_those_that_it_lacks() {
    let mut c = Cluster::builder("a a a b c").windows(2, 128).start();
    c.elect(1);
    c.tick(2 * ELECTION);
    c.isolate(5);
    (0..4).for_each(|n| _ = c.write(1, &format!("kept-{n}")));
    c.tick(ELECTION);
    c.isolate(4);
    c.write(1, "lost");
    c.tick(ELECTION);
    [1, 2, 3].into_iter().for_each(|id| c.stop(id));
    let ended = [(4, 2), (5, 1)].map(|(survivor, returning)| {
        c.recover(survivor, survivors(&[survivor])).unwrap();
        c.heal();
        let others: Vec<_> = (1..=5).filter(|id| ![survivor, returning].contains(id)).collect();
        c.partition(&[survivor, returning], &others);
        c.restart(returning).unwrap();
        c.await_role(survivor, &[returning], Role::Learner);
        c.tick(ELECTION);
        c.status(survivor).losses.confirmed
    });
    assert_eq!(ended, [1, 5]);

    c.heal();
    c.run_until("the rivals meet", |c| !c.status(4).rivals.is_empty());
    c.recover(4, Scope::ResolveConflict).unwrap();
    c.await_role(4, &[1], Role::Learner);
    assert_eq!(c.status(4).losses.confirmed, 1);
    c.check().unwrap();
}

/// Members repeat all that they have ever set aside.
#[test]
fn an_old_loss_is_not_counted_again_once_its_term_is_forgotten() {
    let mut c = Cluster::builder("a a b").windows(2, 128).start();
    c.cut_zones("a", "b");
    c.write(1, "lost");
    c.lose_zone("a", 3);
    c.heal();
    c.fail_back("a", 3);
    assert_eq!(c.status(3).losses.potential, Some(1));
    pass_terms(&mut c, 4);
    c.tick(ELECTION);
    c.lose_zone("a", 3);
    c.fail_back("a", 3);
    assert_eq!(c.status(3).losses.potential, Some(0));
}
