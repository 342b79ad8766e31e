//! Plans: what they tell the operator, and that a refused one changes nothing.

use raft_ext::{
    Change, ClusterId, Epoch, MemberId, Mode, Operator, PlanRequest, Scope, SecretKey, SignedPlan,
    Verdict,
};
use raft_ext_harness::{Cluster, OPERATOR, operator_key};

use crate::support::*;

#[track_caller]
fn assert_refused_without_trace(c: &mut Cluster, signed: &SignedPlan, code: &str) -> String {
    let records = |c: &Cluster| c.images().into_iter().map(|i| (i.local_record, i.entries));
    let before: Vec<_> = records(c).collect();
    let text = refused(c.apply_emergency(signed), code);
    c.tick(2 * ELECTION);
    assert!(records(c).eq(before), "a refused plan changed a disk");
    c.verify();
    text
}

fn stranger() -> SecretKey {
    SecretKey::from_bytes([0x5a; 32])
}

#[test]
fn a_plan_changes_nothing_and_tells_the_operator_what_it_would_do() {
    let mut c = start("a a a b b");
    c.isolate(4);
    let last = c.write(1, "k");
    c.crash_zone("a");
    c.heal();
    c.tick(3 * ELECTION);
    let before = c.images();
    let plan = c.plan(4, lost("a")).unwrap();
    assert!(c.images() == before);

    let positions = plan.survivors().iter().map(|s| (s.member.id.0, s.last_index));
    assert!(positions.eq([(4, last - 1), (5, last)]));
    assert!(plan.fenced().iter().map(|m| m.id).eq(ids(&[1, 2, 3])));
    assert_eq!((plan.coordinator().0, plan.source().0), (4, 5));
    assert_eq!((plan.epoch().number(), plan.operator()), (1, OPERATOR));
    assert_eq!(plan.superseded(), []);
    assert_eq!(plan.highest_commit_heard(), last);
    assert!(plan.ticks_since_leader() >= Some(3 * ELECTION));
    assert_mentions(&plan, &[&plan.explanation(), plan.reason()]);
}

#[test]
fn a_plan_signed_with_another_key_is_refused() {
    let mut c = start("a a b");
    let plan = c.plan_loss("a", 3);
    let signed = stranger().sign_plan(&plan, true).unwrap();
    assert_refused_without_trace(&mut c, &signed, "bad_signature");
}

#[test]
fn a_plan_altered_after_signing_is_refused() {
    let mut c = start("a a b");
    let plan = c.plan_loss("a", 3);
    let mut bytes = c.sign(&plan).encode().to_vec();
    let reason = plan.reason().as_bytes();
    let at = bytes.windows(reason.len()).position(|w| w == reason);
    bytes[at.unwrap()] ^= 0x20;
    let altered = SignedPlan::decode(bytes.into()).unwrap();
    assert_refused_without_trace(&mut c, &altered, "bad_signature");
}

#[test]
fn an_unsigned_plan_is_not_a_signed_plan() {
    let plan = start("a a b").plan_loss("a", 3);
    assert!(SignedPlan::decode(plan.encode()).is_err());
}

#[test]
fn every_survivor_checks_the_signature_for_itself() {
    let builder = Cluster::builder("a a a b b").configure(|config| {
        if config.member.id.0 == 5 {
            config.operators = vec![Operator::new(OPERATOR, stranger().public_key())];
        }
    });
    let mut c = builder.start();
    let plan = c.plan_loss("a", 4);
    let record = c.image(5).local_record.clone();
    assert_mentions(c.apply_emergency(&c.sign(&plan)).unwrap_err(), &["5"]);
    assert_eq!(c.image(5).local_record, record);
    assert_eq!((c.mode(4), c.status(4).epoch), (Mode::Normal, Epoch::FIRST));
}

#[test]
fn a_retired_key_starts_no_emergency() {
    let builder = Cluster::builder("a a b").configure(|config| {
        config.operators[0].retired = true;
        let successor = Operator::new("successor", stranger().public_key());
        config.operators.push(successor);
    });
    let plan = start("a a b").plan_loss("a", 3);
    let mut c = builder.start();
    c.crash_zone("a");
    c.tick(3 * ELECTION);
    let signed = c.sign(&plan);
    assert_refused_without_trace(&mut c, &signed, "unknown_operator");
}

#[test]
fn a_plan_that_may_lose_writes_needs_the_loss_accepted() {
    let plan = start("a a b").plan_loss("a", 3);
    refused(operator_key().sign_plan(&plan, false), "data_loss_not_accepted");

    let mut c = start_cross_zone("a a b");
    let plan = c.plan_loss("a", 3);
    let signed = operator_key().sign_plan(&plan, false).unwrap();
    assert_eq!(c.apply_emergency(&signed), Ok(plan.epoch()));
}

#[test]
fn a_plan_whose_verdict_has_worsened_since_it_was_signed_is_aborted() {
    let mut c = start_cross_zone("a a b");
    c.hold_where(|e| e.kind() == "MsgAppend" && e.to().0 == 3);
    c.start_change(1, Change::SetCommitRule(raft_ext::CommitRule::Majority)).unwrap();
    c.step_until("the change is on its way to 3", |c| !c.held().is_empty());
    c.cut_zones("a", "b");
    c.clear_filters();
    c.tick(3 * ELECTION);
    let plan = c.plan(3, lost("a")).unwrap();
    assert_eq!(plan.verdict(), Verdict::Lossless);
    c.release_held();
    c.tick(3 * ELECTION);

    let signed = operator_key().sign_plan(&plan, false).unwrap();
    refused(c.apply_emergency(&signed), "verdict_worsened");
    assert_eq!((c.mode(3), c.status(3).epoch), (Mode::Normal, Epoch::FIRST));
    c.heal();
    c.finish();
}

#[test]
fn a_healthy_cluster_refuses_to_plan() {
    let mut c = start("a a b");
    assert!(c.plan(3, lost("a")).is_err());
    assert!(c.plan(1, survivors(&[1, 2])).is_err());
    c.crash_zone("b");
    c.tick(3 * ELECTION);
    refused(c.plan(1, lost("b")), "can_commit");
    refused(c.plan(1, Scope::ResolveConflict), "no_conflict");
}

#[test]
fn a_member_that_still_answers_cannot_be_given_up() {
    let mut c = start("a a a b b");
    c.crash(1);
    c.crash(2);
    c.crash(5);
    c.tick(3 * ELECTION);
    let text = refused(c.plan(4, lost("a")), "still_answers");
    assert_mentions(text, &["3"]);
}

#[test]
fn a_plan_is_refused_once_the_cluster_is_healthy_again() {
    let mut c = start("a a b");
    let plan = c.plan_loss("a", 3);
    c.restart_zone("a");
    c.finish();
    let signed = c.sign(&plan);
    assert_refused_without_trace(&mut c, &signed, "can_commit");
    c.write(3, "still-healthy");
}

#[test]
fn with_emergencies_off_every_plan_is_refused() {
    let plan = start("a a b").plan_loss("a", 3);
    let mut c = Cluster::builder("a a b").emergencies(false).start();
    c.crash_zone("a");
    c.tick(3 * ELECTION);
    refused(c.plan(3, lost("a")), "emergencies_off");
    let signed = c.sign(&plan);
    assert_refused_without_trace(&mut c, &signed, "emergencies_off");
}

#[test]
fn a_plan_for_another_cluster_is_refused() {
    let other = Cluster::builder("a a b").configure(|config| config.cluster = ClusterId(0xbad));
    let plan = other.start().plan_loss("a", 3);
    let mut c = start("a a b");
    c.plan_loss("a", 3);
    let signed = c.sign(&plan);
    assert_refused_without_trace(&mut c, &signed, "wrong_cluster");
}

#[test]
fn only_the_coordinator_applies_a_plan() {
    let mut c = start("a a a b b");
    let plan = c.plan_loss("a", 4);
    let signed = c.sign(&plan);
    let text = refused(c.node_mut(5).apply_emergency(signed), "not_coordinator");
    assert_mentions(text, &["4"]);
}

#[test]
fn a_mistyped_request_is_answered_with_what_would_work() {
    let mut c = start("east east west");
    c.crash_zone("east");
    c.tick(3 * ELECTION);
    let text = refused(c.plan(3, lost("esat")), "unknown_zone");
    assert_mentions(text, &["east", "west"]);
    assert!(c.plan(3, lost("west")).is_err());
    assert!(c.plan(3, survivors(&[3, 9])).is_err());
    assert!(c.plan(3, survivors(&[])).is_err());
    let request = PlanRequest::new(lost("east"), "nobody", "fire").unwrap();
    refused(c.node_mut(3).plan_emergency(request), "unknown_operator");
    assert_eq!(c.plan(3, lost(" EAST ")).unwrap().source(), MemberId(3));
}

/// The ticks that a plan takes, when it is asked for `silence` ticks after the zone has stopped.
fn planning_ticks(zones: &str, zone: &str, coordinator: u64, silence: u64) -> u64 {
    let mut cluster = start_cross_zone(zones);
    cluster.crash_zone(zone);
    cluster.tick(silence);
    let asked = cluster.now();
    let plan = cluster.plan(coordinator, lost(zone)).unwrap();
    let ticks = cluster.now() - asked;
    cluster.apply_emergency(&cluster.sign(&plan)).unwrap();
    cluster.finish();
    ticks
}

#[test]
fn a_plan_waits_for_a_zone_only_until_it_has_been_silent_for_long() {
    for (zones, zone, coordinator) in [("a a b", "a", 3), ("a a b", "b", 1), ("a a a b b", "b", 2)]
    {
        assert!(planning_ticks(zones, zone, coordinator, 0) > ELECTION);
        assert_eq!(planning_ticks(zones, zone, coordinator, 5 * ELECTION), 0);
    }
}

#[test]
fn a_plan_still_waits_for_a_silent_member_that_the_operator_has_not_given_up() {
    let mut cluster = start_cross_zone("a a a b b");
    cluster.crash_zone("a");
    cluster.isolate(5);
    cluster.tick(5 * ELECTION);
    let request = cluster.start_plan(4, lost("a")).unwrap();
    cluster.tick(3);
    cluster.reconnect(4, 5);
    cluster.run_until("the plan is made", |c| c.planned(request).is_some());
    assert_eq!(survivors_of(&cluster.planned(request).unwrap().unwrap()), [4, 5]);
}
