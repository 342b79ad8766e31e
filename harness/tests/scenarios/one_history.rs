//! Ways to get two histories without an emergency, or long after one, and what members say of them.

use raft_ext::{Alarm, Change, Exclusion, MemberId, Mode, Role, Scope};
use raft_ext_harness::{Cluster, binary, member_info};

use crate::recovery::{await_conflict, rivals};
use crate::support::*;

fn alarms(c: &Cluster, id: u64) -> Vec<(&'static str, u64)> {
    c.status(id).alarms.iter().map(|alarm| (alarm.code(), alarm.member().0)).collect()
}

#[test]
fn a_founder_that_lists_only_itself_is_refused_and_loses_nothing() {
    let builder = Cluster::builder("a a b");
    let mut c =
        builder.configure(|c| c.founders.truncate(if c.member.id.0 == 1 { 1 } else { 3 })).build();
    c.expect_two_histories();
    c.isolate(1);
    c.elect(1);
    c.write(1, "alone");
    c.elect(2);
    c.write_many(2, "together", 10);
    c.heal();
    c.let_members_meet();
    assert!(alarms(&c, 1).contains(&("other_founders", 2)));
    assert_eq!(alarms(&c, 2), [("other_founders", 1)]);
    assert_mentions(c.status(2).explanation(), &["Alarm", "founders"]);
    assert_eq!((c.value(1, "alone").is_some(), c.value(1, "together0")), (true, None));
    c.verify();
}

#[test]
fn a_founder_joins_once_its_list_is_corrected() {
    let mut c = Cluster::builder("a a b").build();
    let founders =
        [(1, "a"), (2, "a"), (3, "b")].map(|(id, zone)| (member_info(id, zone), Role::Voter));
    c.reconfigure(2, |config| config.founders[0].1 = Role::Learner);
    c.restart(2).unwrap();
    c.expect_two_histories();
    c.elect(1);
    c.tick(ELECTION);
    assert_eq!(c.image(2).last_index(), 0);
    c.reconfigure(2, move |config| config.founders = founders.to_vec());
    c.restart(2).unwrap();
    c.run_until("the alarms lapse", |c| (1..=3).all(|id| alarms(c, id).is_empty()));
    c.finish();
}

#[test]
fn with_emergencies_on_one_zone_alone_founds_nothing() {
    let mut c = Cluster::builder("a a b").build();
    c.crash(3);
    c.tick(10 * ELECTION);
    refused(c.put(1, "k", "v"), "gated");
    assert_mentions(c.status(1).explanation(), &["founds nothing", "another zone"]);
    c.restart(3).unwrap();
    c.finish();
}

#[test]
fn emptied_founders_that_hear_of_the_founding_do_not_repeat_it() {
    let mut c = Cluster::builder("a a b").emergencies(false).start();
    c.write(1, "k");
    c.crash(3);
    [1, 2].into_iter().for_each(|id| c.wipe(id));
    (1..=3).for_each(|id| c.restart(id).unwrap());
    c.tick(10 * ELECTION);
    assert_eq!([1, 2].map(|id| c.exclusion(id)), [const { Some(Exclusion::DiskLost) }; 2]);
    c.verify();
}

#[test]
fn a_second_founding_raises_an_alarm_on_both_sides() {
    let mut c = Cluster::builder("a a b").emergencies(false).start();
    c.write(1, "first");
    c.expect_two_histories();
    c.cut_zones("a", "b");
    [1, 2].into_iter().for_each(|id| c.wipe(id));
    c.restart_zone("a");
    c.elect(1);
    c.write_many(1, "second", 10);
    c.heal();
    c.let_members_meet();
    assert_eq!(alarms(&c, 1), [("other_history", 3)]);
    assert!(alarms(&c, 3).contains(&("other_history", 1)));
    assert!(c.value(3, "first").is_some() && c.status(3).unavailable.is_some());
}

#[test]
fn a_member_that_is_ahead_of_its_leader_serves_no_read() {
    for writes_since in [0, 60] {
        let mut c = Cluster::builder("a a b").emergencies(false).start();
        let images = [1, 2].map(|id| (id, c.backup(id)));
        c.write_many(1, "before", 40);
        c.expect_two_histories();
        c.stop(3);
        images.into_iter().for_each(|(id, image)| c.roll_back(id, image));
        c.restart_zone("a");
        c.elect(1);
        c.write_many(1, "after", writes_since);
        c.restart(3).unwrap();
        for _ in 0..3 * ELECTION {
            c.tick(1);
            assert!(c.get(3, "before0").refusal().is_some());
        }
        assert_eq!(alarms(&c, 1), [("other_history", 3)]);
        assert!(c.value(3, "before0").is_some());
    }
}

#[test]
fn a_member_in_another_zone_than_registered_stops_before_it_can_be_promoted() {
    let mut c = start_cross_zone("a a");
    c.must(1, Change::AddLearner { member: member_info(3, "b"), binary: binary("1.2.0") });
    c.spawn(3, "a", "1.2.0").unwrap();
    c.run_until("3 stops", |c| !c.is_up(3));
    assert_mentions(c.exclusion(3).unwrap(), &["registered in zone b"]);
    assert!(c.change(1, Change::Promote(ids(&[3]))).refusal().is_some());
    assert!(!c.status(1).protected);
}

/// Zone a removes the sealed m5 and its lost coordinator m4, which then turns up with the record.
fn disowned() -> Cluster {
    let mut c = start("a a a b b");
    c.cut_zones("a", "b");
    let plan = c.plan(4, lost("a")).unwrap();
    c.drop_where(|e| e.kind() == "Record");
    c.apply_emergency(&c.sign(&plan)).unwrap();
    c.crash(4);
    c.clear_filters();
    c.heal();
    c.remove_sealed(1, 5);
    c.must(1, Change::Remove(MemberId(4)));
    c.write(1, "long-after");
    c.restart(4).unwrap();
    c.let_members_meet();
    c
}

#[test]
fn a_record_that_comes_after_its_sealed_member_was_removed_makes_a_conflict() {
    let mut c = disowned();
    assert_eq!([c.mode(1), c.mode(4)], [Mode::Conflict; 2]);
    assert!(matches!(c.status(4).alarms[0], Alarm::Disowned { .. }));
    c.assert_reads(1, &["long-after"]);
    c.recover(1, Scope::ResolveConflict).unwrap();
    c.run_until("the other side gives way", |c| !c.is_up(4) || c.mode(4) == Mode::Fenced);
    c.assert_reads(1, &["long-after"]);
    c.verify();
}

#[test]
fn the_disowned_side_can_be_the_one_that_is_kept() {
    let mut c = disowned();
    c.recover(4, Scope::ResolveConflict).unwrap();
    c.await_role(4, &[1, 2, 3], Role::Learner);
    assert_eq!(c.quarantined_keys(1), ["long-after"]);
    c.finish();
}

#[test]
fn the_audit_history_names_the_rival_that_was_given_up_and_when() {
    let mut c = rivals();
    let rival = c.status(3).epoch;
    c.heal();
    await_conflict(&mut c);
    let plan = c.plan(1, Scope::ResolveConflict).unwrap();
    c.tick(7);
    let applied_at = c.now();
    c.apply_emergency(&c.sign(&plan)).unwrap();
    c.await_role(3, &[3, 4], Role::Learner);
    c.finish();
    for id in 1..=4 {
        let last = c.registry(id).emergencies().last().unwrap().clone();
        let [given_up] = last.plan.plan().given_up() else { panic!("{last:?}") };
        assert_eq!((given_up.epoch, &given_up.survivors), (rival, &ids(&[3, 4])));
        assert_eq!(last.applied_at, Some(applied_at));
    }
}

#[test]
fn a_plan_is_void_once_the_cluster_has_committed_past_it() {
    let mut c = start("a a b");
    let plan = c.plan_loss("a", 3);
    c.restart_zone("a");
    c.finish();
    c.write(3, "between");
    c.crash_zone("a");
    c.tick(3 * ELECTION);
    assert_mentions(refused(c.apply_emergency(&c.sign(&plan)), "plan_expired"), &["new plan"]);
    c.recover(3, lost("a")).unwrap();
    c.assert_reads(3, &["between"]);
}
