//! Members that hear of several emergencies, and cannot verify them all.

use raft_ext::{Operator, Plan};
use raft_ext_harness::{Cluster, OPERATOR, next_key, operator_key};

use crate::support::*;

fn both_keys() -> Vec<Operator> {
    [operator_key(), next_key()].map(|key| Operator::new(OPERATOR, key.public_key())).into()
}

/// m6 hears of neither decision, and lacks the key of the second, which only m5 survives.
fn leave_m6_sealed_for_a_superseded_plan(c: &mut Cluster, first: &Plan) {
    let filter = c.drop_where(|e| e.to().0 == 6 && e.kind() == "Record");
    c.apply_emergency(&c.sign(first)).unwrap();
    c.wait_leader_among(&[4, 5]);
    c.isolate(5);
    c.isolate(6);
    c.remove_filter(filter);
    c.node_mut(5).set_operators(both_keys()).unwrap();
    c.tick(3 * ELECTION);
    let second = c.plan(5, survivors(&[5])).unwrap();
    c.apply_emergency(&next_key().sign_plan(&second, true).unwrap()).unwrap();
    c.wait_leader_among(&[5]);
}

/// m6 is still sealed for the first emergency when it hears of the second, whose key it lacks.
/// m4 can commit nothing in the first one's epoch without it.
#[test]
fn a_member_stopped_by_a_record_that_it_cannot_verify_stays_stopped_after_an_earlier_one() {
    let mut c = start("a a a b b b");
    let first = c.plan_loss("a", 4);
    leave_m6_sealed_for_a_superseded_plan(&mut c, &first);

    c.reconnect(5, 6);
    c.tick(2 * ELECTION);
    refused(c.put(6, "k", "before"), "cannot_verify");
    c.isolate(5);
    c.reconnect(4, 6);
    c.tick(10 * ELECTION);
    let reply = c.put(6, "k", "after");
    assert!(!reply.is_written(), "{reply:?}, with the alarms {:?}", c.status(6).alarms);
}

/// m4 is sealed for zone b's emergency, and hears of zone a's before the decision reaches it.
/// That one is a rival, which has the higher number only because its first attempt was aborted.
fn sealed_and_told_of_a_rival() -> Cluster {
    let mut c = start("a a b b");
    c.finish();
    c.cut_zones("a", "b");
    c.tick(4 * ELECTION);
    [1, 2].into_iter().for_each(|id| c.node_mut(id).set_operators(both_keys()).unwrap());
    let no_seals = c.drop_where(|e| e.kind() == "Seal");
    let aborted = c.plan(1, lost("b")).unwrap();
    c.apply_emergency(&c.sign(&aborted)).unwrap_err();
    c.remove_filter(no_seals);
    let rival = c.plan(1, lost("b")).unwrap();
    c.apply_emergency(&next_key().sign_plan(&rival, true).unwrap()).unwrap();
    c.wait_leader_among(&[1, 2]);

    let own = c.plan(3, lost("a")).unwrap();
    let no_record = c.drop_where(|e| (e.from().0, e.to().0) == (3, 4) && e.kind() == "Record");
    c.apply_emergency(&c.sign(&own)).unwrap();
    c.reconnect(1, 4);
    c.tick(2 * ELECTION);
    refused(c.put(4, "k", "stopped"), "cannot_verify");
    c.remove_filter(no_record);
    c
}

#[test]
fn a_survivor_enters_its_epoch_although_it_cannot_verify_a_rival_with_a_higher_number() {
    let mut c = sealed_and_told_of_a_rival();
    c.cut_zones("a", "b");
    c.tick(50 * ELECTION);
    assert_eq!(c.status(4).epoch, c.status(3).epoch, "{:?}", c.status(4).unavailable);
}

#[test]
fn a_sealed_member_that_is_given_the_rivals_key_does_not_stay_stopped() {
    let mut c = sealed_and_told_of_a_rival();
    [3, 4].into_iter().for_each(|id| c.node_mut(id).set_operators(both_keys()).unwrap());
    c.heal();
    c.tick(50 * ELECTION);
    let status = c.status(4);
    let code = status.unavailable.as_ref().map(|why| why.code());
    assert_ne!(code, Some("cannot_verify"), "in epoch {}, with {:?}", status.epoch, status.alarms);
}

/// m6 is sealed for zone b's first emergency and fenced by zone a's when it hears of b's second.
#[test]
fn a_member_that_a_rival_has_fenced_enters_no_epoch_that_is_said_to_be_over() {
    let mut c = start("a a a b b b");
    c.finish();
    c.cut_zones("a", "b");
    c.recover(1, lost("b")).unwrap();
    let first = c.plan(4, lost("a")).unwrap();
    leave_m6_sealed_for_a_superseded_plan(&mut c, &first);

    c.reconnect(1, 6);
    c.tick(2 * ELECTION);
    c.isolate(6);
    c.drop_where(|e| (e.from().0, e.to().0) == (6, 5) && e.kind() == "Record");
    c.reconnect(5, 6);
    c.tick(2 * ELECTION);
    assert!(c.status(6).alarms.iter().any(|alarm| alarm.code() == "cannot_verify"));
    c.isolate(5);
    c.reconnect(4, 6);
    c.tick(10 * ELECTION);
    let reply = c.put(6, "k", "after");
    assert!(!reply.is_written(), "{reply:?}, with the alarms {:?}", c.status(6).alarms);
}

/// m1 can verify neither of zone b's emergencies. m3 is in the first one's epoch, and probes it.
#[test]
fn a_stopped_member_tells_a_plan_of_the_latest_epoch_that_it_has_heard_of() {
    let mut c = start("a a b b");
    [3, 4].into_iter().for_each(|id| c.node_mut(id).set_operators(both_keys()).unwrap());
    c.finish();
    c.cut_zones("a", "b");
    c.crash(2);
    c.tick(4 * ELECTION);
    let first = c.plan(3, lost("a")).unwrap();
    c.apply_emergency(&next_key().sign_plan(&first, true).unwrap()).unwrap();
    c.wait_leader_among(&[3, 4]);
    c.write(3, "first");
    c.reconnect(1, 3);
    c.tick(2 * ELECTION);
    refused(c.put(1, "k", "v"), "cannot_verify");

    c.isolate(3);
    c.tick(4 * ELECTION);
    let second = c.plan(4, survivors(&[4])).unwrap();
    c.apply_emergency(&next_key().sign_plan(&second, true).unwrap()).unwrap();
    c.wait_leader_among(&[4]);
    c.write(4, "second");
    c.reconnect(1, 4);
    c.tick(2 * ELECTION);
    c.isolate(4);
    c.tick(ELECTION);

    c.reconnect(1, 3);
    let third = c.plan(3, survivors(&[3])).unwrap();
    assert!(
        third.superseded().contains(&second.epoch()),
        "a {:?} plan for {} knows nothing of {}",
        third.verdict(),
        third.epoch(),
        second.epoch()
    );
}
