//! What returning members keep, how losses are counted, and the audit trail.

use raft_ext::{Change, Emergency, Event, MemberId, Mode, Operator, Role, Verdict};
use raft_ext_harness::{Cluster, OPERATOR, operator_key};

use crate::support::*;

fn losses(c: &Cluster, id: u64) -> (u64, Option<u64>) {
    let losses = c.status(id).losses;
    (losses.confirmed, losses.potential)
}

/// Member 1 knows of two lost writes that were committed. Member 2 holds three more that were not.
fn diverged(durable_state: bool) -> Cluster {
    let mut c = Cluster::builder("a a b").durable_state(durable_state).start();
    c.write(1, "shared");
    c.cut_zones("a", "b");
    c.elect(2);
    c.write_many(2, "acknowledged", 2);
    c.stop(1);
    for key in ["x", "y", "z"] {
        c.start_put(2, key, key);
    }
    c.settle();
    c.lose_zone("a", 3);
    c.heal();
    c
}

#[test]
fn the_loss_is_unknown_until_every_lost_member_has_reported() {
    let mut c = diverged(false);
    assert_eq!(losses(&c, 3), (0, None));
    c.restart(1).unwrap();
    c.await_role(3, &[1], Role::Learner);
    assert_eq!(losses(&c, 3), (2, None));
    assert_eq!(c.registry(3).emergencies()[0].awaited, ids(&[2]));
    c.restart(2).unwrap();
    c.await_role(3, &[2], Role::Learner);
    c.finish();
    assert!(c.ids().iter().all(|&id| losses(&c, id) == (2, Some(5))));
    c.check_losses().unwrap();
}

#[test]
fn removing_a_member_that_never_reported_leaves_the_loss_unknown() {
    let mut c = diverged(false);
    for id in [1, 2] {
        assert_eq!(c.mode(3), Mode::Degraded);
        c.must(3, Change::Remove(MemberId(id)));
    }
    c.finish();
    assert_eq!((c.mode(3), losses(&c, 3)), (Mode::Normal, (0, None)));
}

#[test]
fn a_quarantine_marks_which_entries_were_known_to_be_committed() {
    let mut c = diverged(false);
    c.bring_back("a", 3);
    let quarantine = &c.quarantines(2)[0];
    let writes = quarantine.writes().into_iter();
    let committed = writes.map(|(index, _)| index <= quarantine.summary.committed);
    assert!(committed.eq([true, true, false, false, false]));
    assert_eq!(quarantine.summary.epoch, c.status(3).epoch);
}

#[test]
fn a_member_that_applied_lost_writes_starts_over() {
    for durable_state in [false, true] {
        let mut c = diverged(durable_state);
        c.fail_back("a", 3);
        c.restart_all();
        c.finish();
        assert!(c.quarantines(1)[0].summary.has_state());
        assert_eq!(c.value(1, "acknowledged0"), None);
        c.assert_reads(1, &["shared"]);
    }
}

#[test]
fn lost_writes_that_were_compacted_away_are_kept_in_the_old_state() {
    let mut c = start("a a b");
    c.cut_zones("a", "b");
    c.write_many(1, "lost", 3);
    assert!(c.compact(1) && c.compact(2));
    c.lose_zone("a", 3);
    c.write_many(3, "new", 5);
    assert!(c.compact(3));
    c.heal();
    c.bring_back("a", 3);
    c.finish();
    assert!(c.quarantines(1)[0].state.is_some());
    assert!(losses(&c, 3).1 >= Some(3));
    assert_eq!(c.value(1, "lost0"), None);
    c.check_losses().unwrap();
}

#[test]
fn a_member_that_committed_nothing_past_the_fork_catches_up_from_the_log() {
    let mut c = start_cross_zone("a a b");
    c.write_many(1, "shared", 20);
    assert!(c.compact(1) && c.compact(3));
    c.cut_zones("a", "b");
    c.start_put(1, "unacknowledged", "v");
    c.recover(3, lost("a")).unwrap();
    assert_eq!(losses(&c, 3), (0, Some(0)));
    let keys = c.write_many(3, "missed", 3);
    c.drop_where(|e| e.snapshot().is_some());
    c.heal();
    c.finish();
    assert_eq!(c.quarantined_keys(1), ["unacknowledged"]);
    assert!(!c.quarantines(1)[0].summary.has_state());
    assert_eq!(losses(&c, 3), (0, Some(0)));
    c.assert_reads(1, &keys);
}

#[test]
fn a_survivor_quarantines_what_the_source_lacks() {
    let mut c = start("a a a b b");
    c.elect(4);
    c.isolate(4);
    c.start_put(4, "deposed", "v");
    c.elect(1);
    c.write(1, "kept");
    c.crash_zone("a");
    c.heal();
    assert_eq!(c.recover(4, lost("a")).unwrap().source(), MemberId(5));
    c.finish();
    assert_eq!(c.quarantined_keys(4), ["deposed"]);
    c.assert_reads(4, &["kept"]);
}

#[test]
fn only_an_operator_ends_a_quarantine_and_the_counts_outlive_it() {
    let mut c = diverged(false);
    c.fail_back("a", 3);
    let epoch = c.status(1).epoch;
    c.lose_zone("a", 3);
    c.fail_back("a", 3);
    assert!(c.compact(1));
    c.restart_all();
    c.finish();
    assert_eq!(c.quarantined_keys(1), ["acknowledged0", "acknowledged1"]);
    c.delete_quarantine(1, epoch);
    c.restart(1).unwrap();
    c.finish();
    assert!(c.quarantined_keys(1).is_empty());
    let counts =
        |emergency: &Emergency| (emergency.losses().confirmed, emergency.losses().potential);
    assert!(c.registry(1).emergencies().iter().map(counts).eq([(2, Some(5)), (0, Some(0))]));
}

#[test]
fn degraded_mode_lasts_until_every_member_has_its_old_role() {
    let mut c = start("a a b a:learner");
    c.lose_zone("a", 3);
    c.bring_back("a", 3);
    for voter in [1, 2] {
        assert_eq!(c.mode(3), Mode::Degraded);
        c.promote(3, &[voter]);
    }
    c.finish();
    assert_eq!(c.with_role(3, Role::Learner), [4]);
    let kinds = c.events(3).iter().filter_map(|event| match event {
        Event::DegradedEntered => Some("entered"),
        Event::DegradedLeft => Some("left"),
        _ => None,
    });
    assert!(kinds.eq(["entered", "left"]));
}

#[test]
fn the_audit_is_readable_on_any_member_after_compaction_and_restarts() {
    let mut c = diverged(false);
    c.fail_back("a", 3);
    c.finish();
    assert!(c.ids().into_iter().all(|id| c.compact(id)));
    c.restart_all();
    c.finish();
    c.join(3, 4, "b", "1.2.0");
    c.finish();

    let operators = [Operator::new(OPERATOR, operator_key().public_key())];
    for id in c.ids() {
        let registry = c.registry(id);
        let [emergency] = registry.emergencies() else {
            panic!("one emergency");
        };
        emergency.plan.verify(&operators).unwrap();
        let plan = emergency.plan.plan();
        assert_eq!((plan.operator(), survivors_of(plan)), (OPERATOR, vec![3]));
        assert_eq!((emergency.source.0, emergency.verdict), (3, Verdict::MayLose));
        assert_eq!(emergency.losses().potential, Some(5));
        let recovered = emergency.recovered.as_ref().unwrap();
        assert!(recovered.index > emergency.index && recovered.at > plan.planned_at());
    }
}
