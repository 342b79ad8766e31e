//! Members that hold different keys: readiness, and records that cannot be verified.

use raft_ext::{Alarm, Event, MemberId, Mode, Operator, Role, Unready, Verdict};
use raft_ext_harness::{Cluster, OPERATOR, next_key, operator_key};

use crate::support::*;

fn old() -> Operator {
    Operator::new(OPERATOR, operator_key().public_key())
}

fn new() -> Operator {
    Operator::new(OPERATOR, next_key().public_key())
}

/// Gives the members these operators, and restarts them.
fn set_keys(c: &mut Cluster, members: &[u64], operators: &[Operator]) {
    for &id in members {
        let operators = operators.to_vec();
        c.stop(id);
        c.reconfigure(id, move |config| config.operators = operators.clone());
        c.restart(id).unwrap();
    }
}

fn recover_with_the_new_key(c: &mut Cluster, via: u64, zone: &str) {
    c.tick(2 * ELECTION);
    let plan = c.plan(via, lost(zone)).unwrap();
    c.apply_emergency(&next_key().sign_plan(&plan, true).unwrap()).unwrap();
    c.wait_leader_among(&survivors_of(&plan));
}

fn named(unready: &[Unready]) -> Vec<(u64, &'static str)> {
    unready.iter().map(|why| (why.member().0, why.code())).collect()
}

#[test]
fn status_forecast_and_plan_name_the_members_that_an_emergency_would_fail_on() {
    let mut c = start("a a a b b");
    c.finish();
    assert_eq!(c.status(4).unready, []);
    let mut retired = old();
    retired.retired = true;
    set_keys(&mut c, &[1], &[]);
    set_keys(&mut c, &[2], &[retired.clone(), new()]);
    set_keys(&mut c, &[3, 4], &[old(), new()]);
    c.tick(5 * ELECTION);
    c.finish();
    let all = [(1, "emergencies_off"), (2, "retired_key"), (5, "lacks_key")];
    assert_eq!(named(&c.status(4).unready), all);
    let fingerprint = next_key().public_key().fingerprint().to_string();
    assert_mentions(&c.status(4).unready[2], &["member 5", &fingerprint, OPERATOR]);

    // A retired key still fences, and the loss of zone b needs no emergency.
    let forecast = c.registry(4).forecast();
    assert_eq!(named(&forecast[0].unready), [all[0], all[2]]);
    assert_eq!(forecast[1].unready, []);
    let plan = c.plan_loss("a", 4);
    assert_eq!(plan.unready(), forecast[0].unready);
    assert_mentions(plan, &["member 1 has emergencies off", "member 5 lacks key"]);
}

#[test]
fn a_zone_without_the_key_stops_and_changes_nothing_until_it_has_the_key() {
    for keys in [vec![], vec![new()]] {
        let mut c = start("a a b");
        c.cut_zones("a", "b");
        set_keys(&mut c, &[1, 2], &keys);
        c.tick(5 * ELECTION);
        let epoch = c.recover(3, lost("a")).unwrap().epoch();
        let before = [1, 2].map(|id| c.backup(id));
        c.reconnect(1, 3);
        c.tick(20 * ELECTION);

        for id in [1, 2] {
            refused(c.put(id, "k", "v"), "cannot_verify");
            assert_eq!(c.status(id).alarms[0].code(), "cannot_verify");
            assert_mentions(c.status(id).explanation(), &["Not serving", "key"]);
            assert_eq!(*c.image(id), before[id as usize - 1]);
        }
        assert_eq!(c.status(3).alarms, [Alarm::CannotVerify { member: MemberId(1), epoch }]);
        c.write(3, "the survivors go on");

        c.heal();
        set_keys(&mut c, &[1, 2], &[old()]);
        c.await_role(3, &[1, 2], Role::Learner);
        c.run_until("the alarm lapses", |c| c.status(3).alarms.is_empty());
        c.finish();
    }
}

#[test]
fn rivals_with_different_keys_both_raise_an_alarm() {
    let mut c = start("a a b b");
    c.cut_zones("a", "b");
    c.recover(1, lost("b")).unwrap();
    c.reconfigure(3, |config| config.operators = vec![new()]);
    c.reconfigure(4, |config| config.operators = vec![new()]);
    let plan = c.plan(3, lost("a")).unwrap();
    c.apply_emergency(&c.sign(&plan)).unwrap();
    c.wait_leader_among(&[3, 4]);
    c.restart_zone("b");
    c.heal();
    c.let_members_meet();
    for id in [3, 4] {
        assert!(c.saw(id, |event| matches!(event, Event::Alarm(Alarm::CannotVerify { .. }))));
    }
    assert_eq!(c.mode(1), Mode::Conflict);
    c.verify();
}

#[test]
fn a_neighbours_unverifiable_fence_stops_a_plan_that_would_bury_its_epoch() {
    let mut c = start("a a b b a:learner");
    set_keys(&mut c, &[3, 4, 5], &[old(), new()]);
    c.finish();
    c.cut_zones("a", "b");
    recover_with_the_new_key(&mut c, 3, "a");
    c.write(3, "in-b");
    c.reconnect(3, 5);
    c.step_until("5 is fenced", |c| c.mode(5) == Mode::Fenced);
    c.cut_zones("a", "b");
    c.tick(2 * ELECTION);
    refused(c.plan(1, lost("b")), "cannot_verify");
    c.verify();
}

#[test]
fn a_plan_that_supersedes_an_epoch_which_no_survivor_knows_may_lose_writes() {
    let mut c = start("a a b b a:learner");
    c.cut_zones("a", "b");
    let in_b = c.recover(3, lost("a")).unwrap().epoch();
    c.drop_where(|e| e.kind() == "Record" && e.from().0 == 5);
    c.reconnect(3, 5);
    c.step_until("5 is fenced", |c| c.mode(5) == Mode::Fenced);
    c.cut_zones("a", "b");
    let plan = c.plan(1, lost("b")).unwrap();
    assert_eq!(plan.verdict(), Verdict::MayLose);
    assert_eq!(plan.given_up().iter().map(|earlier| earlier.epoch).collect::<Vec<_>>(), [in_b]);
}

#[test]
fn a_leader_that_never_gets_the_record_raises_an_alarm_among_the_survivors() {
    let mut c = start("a a b");
    c.cut_zones("a", "b");
    c.recover(3, lost("a")).unwrap();
    c.heal();
    [1, 2].into_iter().for_each(|id| c.cut(3, id));
    c.tick(4 * ELECTION);
    assert_eq!(c.status(3).alarms, [Alarm::StillCommits { member: MemberId(1) }]);

    let record = c.node(3).latest_record().unwrap();
    let carried = raft_ext::EmergencyRecord::decode(record.encode()).unwrap();
    c.node_mut(1).accept_record(carried).unwrap();
    c.tick(ELECTION);
    assert_eq!([c.mode(1), c.mode(2)], [Mode::Fenced; 2]);
    c.verify();
}

#[test]
fn a_member_without_the_key_keeps_its_alarm_although_the_rival_has_never_heard_of_it() {
    let mut c = start("a b");
    set_keys(&mut c, &[2], &[old(), new()]);
    c.tick(3 * ELECTION);
    c.cut_zones("a", "b");
    c.recover(1, lost("b")).unwrap();
    recover_with_the_new_key(&mut c, 2, "a");
    c.add_learner(1, 3, "a", "1.2.0");
    c.heal();
    c.tick(25 * ELECTION);
    assert!(matches!(c.status(3).alarms[..], [Alarm::CannotVerify { .. }, ..]));
}
