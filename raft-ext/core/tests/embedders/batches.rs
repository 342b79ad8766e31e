//! One summary and one signature for many groups.
//!
//! Zone a is lost. Groups 1, 2, 5, 6, … then have two survivors, and groups 3, 4, 7, 8, … have one.

use raft_ext::CommitRule::{self, CrossZone, Majority};
use raft_ext::{
    BatchError, Bytes, ClusterId, DecodeError, MemberId, Mode, Plan, PlanBatch, PlanRequest,
    Refusal, Role, Scope, SecretKey, SignedBatch, SignedPlan, Verdict,
};

use crate::fleet::{Fleet, founders};
use crate::recovery;

pub const ZONE_A: &[u64] = &[1, 2];
const ZONE_B: &[u64] = &[3, 4];

pub fn key() -> SecretKey {
    SecretKey::from_bytes([7; 32])
}

pub fn plan(fleet: &mut Fleet) -> PlanBatch {
    let scope = Scope::LostZone("a".parse().unwrap());
    recovery::plan(fleet, &PlanRequest::new(scope, "ops", "no power").unwrap()).unwrap()
}

/// Applies the batch until every group is done, and sees that each takes a write and lost none.
#[track_caller]
pub fn finish(fleet: &mut Fleet, signed: &SignedBatch) {
    assert_eq!(recovery::apply(fleet, signed).unwrap(), [].into());
    fleet.write_everywhere("after").unwrap();
    for ((group, _), member) in fleet.members() {
        assert_eq!(member.state, b"before after");
        assert_eq!(member.node.registry().emergencies().len(), signed.plan(group).iter().len());
    }
}

fn outage(rules: &[CommitRule]) -> (Fleet, PlanBatch) {
    let mut fleet = Fleet::found(rules.iter().copied(), key().public_key()).unwrap();
    fleet.write_everywhere("before ").unwrap();
    fleet.stop(ZONE_A);
    fleet.run(25).unwrap();
    let batch = plan(&mut fleet);
    (fleet, batch)
}

fn signed_outage(groups: usize) -> (Fleet, SignedBatch) {
    let (fleet, batch) = outage(&vec![CrossZone; groups]);
    (fleet, key().sign_batch(batch, false).unwrap())
}

fn begin(fleet: &mut Fleet, signed: &SignedBatch, group: u64) -> Result<bool, Refusal> {
    let places = fleet.one_of_each();
    let place = places.into_iter().find(|place| place.0 == ClusterId(group)).unwrap();
    fleet.ask(place, |node| node.apply_batch(signed)).unwrap().map(|request| request.is_some())
}

fn batch_of(plans: &[Plan]) -> Result<PlanBatch, BatchError> {
    PlanBatch::new(plans.iter().map(|plan| (plan.cluster(), Ok(plan.clone()))))
}

#[track_caller]
fn assert_untouched(fleet: &Fleet) {
    assert!(fleet.members().all(|(_, member)| member.node.status().mode == Mode::Normal));
}

#[test]
fn the_summary_counts_the_verdicts_and_lists_the_exceptions() {
    let (mut fleet, batch) = outage(&[[CrossZone; 8].as_slice(), &[Majority; 4]].concat());
    let (summary, full) = (batch.to_string(), format!("{batch:#}"));
    for words in [
        "plans for 10 of 12 groups",
        "Verdicts: 8 lossless, 2 may-lose",
        "May lose writes:\n  The lost voters (1, 2) could commit by themselves",
        "groups: 2 (000000000000000b, 000000000000000c)",
        "No plan, and left as they are:\n  the cluster can still commit",
        "groups: 2 (0000000000000009, 000000000000000a)",
        "a transaction across groups\ncan be torn",
    ] {
        assert!(summary.contains(words), "{words:?} is not in\n{summary}");
    }
    assert!(summary.contains("0000000000000008, and more)"), "{summary}");
    assert!(full.contains("0000000000000008, 000000000000000b") && !full.contains("and more"));

    assert_eq!(batch.verdict(), Verdict::MayLose);
    assert_eq!(key().sign_batch(batch.clone(), false).unwrap_err(), Refusal::DataLossNotAccepted);
    finish(&mut fleet, &key().sign_batch(batch, true).unwrap());
}

#[test]
fn a_lossless_batch_warns_of_no_loss_and_the_lost_zone_comes_back() {
    let (mut fleet, signed) = signed_outage(4);
    let summary = signed.batch().to_string();
    assert!(summary.contains("4 lossless, 0 may-lose") && !summary.contains("torn"), "{summary}");
    finish(&mut fleet, &signed);

    // These members never saw the batch. Each checks the one plan that its group's record holds.
    fleet.restart(ZONE_A).unwrap();
    fleet.run_until(|member| member.state == b"before after").unwrap();
    let is_back = |role| role != Role::Fenced;
    fleet.run_until(|m| m.node.registry().members().iter().all(|m| is_back(m.role))).unwrap();
    assert!(fleet.members().all(|(_, member)| member.node.epoch().number() == 1));
}

#[test]
fn a_batch_that_another_key_signed_is_refused_by_every_group() {
    let (mut fleet, batch) = outage(&[CrossZone; 4]);
    let signed = SecretKey::from_bytes([8; 32]).sign_batch(batch, false).unwrap();
    let undone = recovery::apply(&mut fleet, &signed).unwrap();
    assert_eq!(Vec::from_iter(undone.into_values()), vec![Refusal::BadSignature; 4]);
    assert_untouched(&fleet);
}

#[test]
fn a_survivor_does_not_take_the_coordinators_word_for_the_signature() {
    let (mut fleet, signed) = signed_outage(1);
    let place = (ClusterId(1), MemberId(4));
    let storage = fleet.ask(place, |node| node.store().clone()).unwrap();
    let other_key = SecretKey::from_bytes([8; 32]).public_key();
    let config = founders(place.0, CrossZone, other_key).unwrap().pop().unwrap();
    fleet.start(config, storage).unwrap();

    let refusal = Refusal::SealRefused { member: place.1, cause: Refusal::BadSignature.into() };
    assert_eq!(recovery::apply(&mut fleet, &signed).unwrap(), [(place.0, refusal)].into());
}

/// Puts `new` in place of the bytes `old`, which are as long.
fn replace(bytes: &[u8], old: &[u8], new: &[u8]) -> Bytes {
    let at = bytes.windows(old.len()).position(|window| window == old).unwrap();
    assert_eq!(old.len(), new.len());
    [&bytes[..at], new, &bytes[at + old.len()..]].concat().into()
}

#[test]
fn a_plan_that_the_operator_did_not_sign_is_refused() {
    let (mut fleet, batch) = outage(&[CrossZone; 3]);
    let signed = key().sign_batch(batch_of(&batch.plans()[..2]).unwrap(), false).unwrap();
    assert_eq!(begin(&mut fleet, &signed, 3), Err(Refusal::WrongCluster));

    // The signature covers the whole batch, so no group takes one in which any plan was edited.
    let edited = SignedBatch::decode(replace(&signed.encode(), b"no power", b"no paper")).unwrap();
    for group in 1..=2 {
        assert_eq!(begin(&mut fleet, &edited, group), Err(Refusal::BadSignature));
    }
    assert_untouched(&fleet);
}

#[test]
fn a_proof_holds_for_no_other_plan_and_with_no_byte_changed() {
    let (mut fleet, signed) = signed_outage(3);
    finish(&mut fleet, &signed);
    let operators = &founders(ClusterId(1), CrossZone, key().public_key()).unwrap()[0].operators;
    let (_, member) = fleet.members().next().unwrap();
    let proven = &member.node.registry().emergencies()[0].plan;
    assert_eq!(proven.verify(operators), Ok(()));

    let bytes = proven.encode();
    let mut refused = 0;
    for at in 0..bytes.len() {
        let mut changed = bytes.to_vec();
        changed[at] ^= 1;
        if let Ok(changed) = SignedPlan::decode(changed.into()) {
            assert!(changed.verify(operators).is_err(), "byte {at}");
            refused += 1;
        }
    }
    // The signature, the leaf's number, and a hash for each of the tree's four rows.
    assert!(refused >= 64 + 4 + 4 * 32, "{refused}");
}

#[test]
fn an_apply_that_is_interrupted_half_way_is_finished_by_repeating_it() {
    let (mut fleet, signed) = signed_outage(12);
    let file = signed.encode();
    (1..=4).for_each(|group| assert_eq!(begin(&mut fleet, &signed, group), Ok(true)));
    fleet.run(2).unwrap();
    // These are caught between their coordinator's seal and its decision.
    (5..=6).for_each(|group| assert_eq!(begin(&mut fleet, &signed, group), Ok(true)));
    fleet.stop(ZONE_B);
    fleet.restart(ZONE_B).unwrap();

    let signed = SignedBatch::decode(file).unwrap();
    assert_eq!(begin(&mut fleet, &signed, 1), Ok(false));
    finish(&mut fleet, &signed);
    for ((group, _), member) in fleet.members() {
        let attempt = if (5..=6).contains(&group.0) { 2 } else { 1 };
        assert_eq!(member.node.epoch().number(), attempt, "group {group}");
    }
    (1..=12).for_each(|group| assert_eq!(begin(&mut fleet, &signed, group), Ok(false)));
}

#[test]
fn a_crash_of_either_survivor_after_any_message_is_got_over() {
    for hosts in [&[3], &[4], ZONE_B] {
        for messages in 0..14 {
            let (mut fleet, signed) = signed_outage(1);
            begin(&mut fleet, &signed, 1).unwrap();
            (0..messages).for_each(|_| fleet.deliver().unwrap());
            fleet.stop(hosts);
            fleet.restart(hosts).unwrap();
            finish(&mut fleet, &signed);
        }
    }
}

#[test]
fn a_plan_is_spent_after_four_attempts_and_a_new_batch_takes_up_only_its_group() {
    let (mut fleet, signed) = signed_outage(3);
    fleet.stop(&[4]);
    let silent = Refusal::NoAnswer { member: MemberId(4) };
    let first = key().sign_batch(batch_of(&signed.batch().plans()[..1]).unwrap(), false).unwrap();
    for _ in 0..4 {
        let undone = recovery::apply(&mut fleet, &first).unwrap();
        assert_eq!(undone, [(ClusterId(1), silent.clone())].into());
    }
    fleet.restart(&[4]).unwrap();
    let undone = recovery::apply(&mut fleet, &signed).unwrap();
    assert_eq!(undone, [(ClusterId(1), Refusal::StalePlan { number: 4, highest: 4 })].into());

    fleet.run(25).unwrap();
    let again = key().sign_batch(plan(&mut fleet), false).unwrap();
    assert_eq!(Vec::from_iter(again.batch().plans().iter().map(Plan::cluster)), [ClusterId(1)]);
    assert_eq!(recovery::apply(&mut fleet, &again).unwrap(), [].into());
    fleet.write_everywhere("after").unwrap();
}

#[test]
fn a_batch_from_an_earlier_outage_is_refused() {
    let (mut fleet, signed) = signed_outage(4);
    fleet.restart(ZONE_A).unwrap();
    fleet.run(40).unwrap();
    fleet.write_everywhere("between").unwrap();
    fleet.stop(ZONE_A);
    fleet.run(40).unwrap();
    let undone = recovery::apply(&mut fleet, &signed).unwrap();
    assert_eq!(Vec::from_iter(undone.into_values()), vec![Refusal::PlanExpired; 4]);
}

#[test]
fn groups_with_one_cluster_id_are_told_to_take_an_id_each() {
    let (mut first, batch) = outage(&[CrossZone]);
    let mut second = Fleet::default();
    // Each is started twice, so that its seed, and with it its disk, is not the first group's.
    for config in [(); 2]
        .iter()
        .flat_map(|()| founders(ClusterId(1), CrossZone, key().public_key()))
        .flatten()
    {
        second.start(config, Default::default()).unwrap();
    }
    second.run(40).unwrap();
    second.stop(ZONE_A);
    second.run(25).unwrap();

    let error = batch_of(&[batch.plans(), plan(&mut second).plans()].concat()).unwrap_err();
    assert_eq!(error, BatchError::SharedId(ClusterId(1)));
    let signed = key().sign_batch(batch, false).unwrap();
    let refusal = begin(&mut second, &signed, 1).unwrap_err();
    assert_eq!(refusal, Refusal::OtherDisk { member: MemberId(3) });
    for text in [error.to_string(), refusal.to_string()] {
        assert!(text.contains("give each group an id of its own") && !text.contains("remove"));
    }
    assert_untouched(&second);
    finish(&mut first, &signed);
}

#[test]
fn a_batch_is_read_back_whole_or_refused() {
    let (_, batch) = outage(&[Majority; 4]);
    assert_eq!(PlanBatch::decode(batch.encode()).as_ref(), Ok(&batch));
    let misfiled = PlanBatch::new([(ClusterId(9), Ok(batch.plans()[0].clone()))]);
    assert_eq!(misfiled, Err(BatchError::WrongGroup(ClusterId(9))));

    let bytes = key().sign_batch(batch, true).unwrap().encode();
    let newer = SignedBatch::decode([&[2], &bytes[1..]].concat().into());
    assert!(matches!(newer, Err(DecodeError::NewerFormat { .. })));
    assert!(SignedBatch::decode(bytes.slice(..bytes.len() / 2)).is_err());
}
