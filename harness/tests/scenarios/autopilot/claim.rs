//! What the claim must not forget, and how it is told from a copy.

use raft_ext::{Change, Claim, ClaimRefusal, CommitRule, Outcome, Plan, PlanRequest, Verdict};
use raft_ext_harness::{ClaimPlace, Cluster, Stage};

use crate::support::*;

const FIRST: ClaimPlace = ClaimPlace::FIRST;

fn with_claim(zones: &str) -> Cluster {
    let mut c = Cluster::builder(zones).commit_rule(CommitRule::CrossZone).autopilot(true).start();
    c.tick(3 * ELECTION);
    c
}

fn cut(c: &mut Cluster) {
    c.cut_zones("a", "b");
    c.tick(3 * ELECTION);
}

/// Zone b plans to go on alone, and takes the claim for it.
fn attempt(c: &mut Cluster) -> Plan {
    let plan = c.plan(3, lost("a")).unwrap();
    c.take_claim(&plan).unwrap();
    plan
}

/// What the claim at `place` says to a plan of zone a.
fn answer_to_zone_a(c: &mut Cluster, place: ClaimPlace) -> Result<(), ClaimRefusal> {
    let plan = c.plan(1, lost("b")).unwrap();
    c.claim_at(place).admit(&plan).map(drop)
}

#[track_caller]
fn mark(c: &mut Cluster, place: ClaimPlace, via: u64) {
    assert!(matches!(c.mark_claim(place, via), Ok(Outcome::Applied { .. })));
}

#[test]
fn dropping_one_attempt_leaves_the_claim_held_for_the_other() {
    let mut c = with_claim("a a b");
    cut(&mut c);
    let (applied, dropped) = (attempt(&mut c), attempt(&mut c));
    c.apply_emergency(&c.sign(&applied)).unwrap();
    c.drop_from_claim(FIRST, dropped.epoch());
    assert_eq!(answer_to_zone_a(&mut c, FIRST), Err(ClaimRefusal::Held(applied)));
    c.verify();
}

#[test]
fn superseding_a_seal_that_a_crash_can_undo_does_not_get_past_an_earlier_attempt() {
    let mut c = with_claim("a a b b");
    cut(&mut c);
    let (waiting, sealed) = (attempt(&mut c), attempt(&mut c));
    c.pause(3, Stage::Disk);
    c.start_emergency(&c.sign(&sealed)).unwrap();
    c.crash(4);
    c.tick(3 * ELECTION);
    c.heal();
    c.tick(ELECTION);
    let plan = c.plan(1, lost("b")).unwrap();
    assert!(plan.superseded().contains(&sealed.epoch()));
    assert_eq!(c.take_claim(&plan), Err(ClaimRefusal::Held(waiting)));
}

#[test]
fn any_number_of_attempts_fit_and_all_hold_until_the_cluster_commits_again() {
    let mut c = with_claim("a a b");
    cut(&mut c);
    let attempts: Vec<_> = (0..100).map(|_| attempt(&mut c)).collect();
    let claim = c.claim_at(FIRST);
    assert!(attempts.iter().all(|plan| claim.is_held_for(plan)) && claim.encode().len() < 4096);
    claim.open().iter().for_each(|plan| c.drop_from_claim(FIRST, plan.epoch()));
    assert_eq!(answer_to_zone_a(&mut c, FIRST), Err(ClaimRefusal::HeldEarlier(ids(&[3]))));

    c.heal();
    c.tick(5 * ELECTION);
    cut(&mut c);
    assert_eq!(answer_to_zone_a(&mut c, FIRST), Ok(()));
    c.verify();
}

#[test]
fn a_copy_takes_no_plan_until_it_is_marked_and_the_original_then_takes_none() {
    for is_adopted in [false, true] {
        let mut c = with_claim("a a b");
        let copy = c.copy_claim(c.back_up_claim(FIRST));
        if is_adopted {
            mark(&mut c, copy, 3);
        }
        cut(&mut c);
        let (own, other) = if is_adopted { (copy, FIRST) } else { (FIRST, copy) };
        assert_eq!(answer_to_zone_a(&mut c, own), Ok(()));
        assert_eq!(answer_to_zone_a(&mut c, other), Err(ClaimRefusal::Copy));
        c.verify();
    }
}

#[test]
fn members_remember_the_mark_across_restarts() {
    let mut c = with_claim("a a b");
    mark(&mut c, FIRST, 1);
    let clone = c.clone_claim(c.back_up_claim(FIRST));
    mark(&mut c, FIRST, 1);
    assert_eq!(c.mark_claim(clone, 1), Err(ClaimRefusal::Copy));
    cut(&mut c);
    c.restart_all();
    assert_eq!(answer_to_zone_a(&mut c, clone), Err(ClaimRefusal::Copy));
    assert_eq!(answer_to_zone_a(&mut c, FIRST), Ok(()));
}

#[test]
fn of_two_copies_that_draw_a_mark_together_one_is_adopted() {
    let mut c = with_claim("a a b");
    let copies = [(); 2].map(|()| c.copy_claim(c.back_up_claim(FIRST)));
    let witness = c.status(1).claim_witness();
    let marks = copies.map(|copy| c.draw_mark(copy, &witness).unwrap());
    c.must(1, Change::MarkClaim(marks[0]));
    refused(c.change(3, Change::MarkClaim(marks[1])), "mark_overtaken");
    assert_eq!(copies.map(|copy| c.inform_claim(copy, 1)), [Ok(()), Err(ClaimRefusal::Copy)]);
    c.verify();
}

#[test]
fn a_backup_that_is_adopted_after_an_emergency_still_holds_back_the_zone_given_up() {
    let mut c = with_claim("a a b");
    mark(&mut c, FIRST, 1);
    let backup = c.back_up_claim(FIRST);
    cut(&mut c);
    let plan = c.recover(3, lost("a")).unwrap();
    c.restore_claim(FIRST, backup);
    assert_eq!(answer_to_zone_a(&mut c, FIRST), Err(ClaimRefusal::Copy));
    mark(&mut c, FIRST, 3);
    assert_eq!(answer_to_zone_a(&mut c, FIRST), Err(ClaimRefusal::Outdated(plan.epoch())));
    c.verify();
}

#[test]
fn a_plan_without_the_claim_is_numbered_above_it_and_holds_back_the_other_side() {
    let mut c = with_claim("a a b");
    cut(&mut c);
    let first = c.recover(1, lost("b")).unwrap();
    let forecast = c.claim_at(FIRST).forecast(&c.status(3).claim_witness(), &ids(&[3]));
    assert_eq!(forecast, Err(ClaimRefusal::Held(first)));

    let request = c.start_plan_without_claim(3, lost("a")).unwrap();
    c.run_until("m3 plans", |c| c.planned(request).is_some());
    let plan = c.planned(request).unwrap().unwrap();
    assert_eq!((plan.epoch().number(), plan.verdict()), (2, Verdict::MayLose));
    c.take_claim(&plan).unwrap();
    let forecast = c.claim_at(FIRST).forecast(&c.status(1).claim_witness(), &ids(&[1, 2]));
    assert_eq!(forecast, Err(ClaimRefusal::Held(plan)));
}

#[test]
fn a_member_that_is_catching_up_with_an_unclaimed_emergency_shows_no_plan_to_be_void() {
    let builder = Cluster::builder("a a b").commit_rule(CommitRule::CrossZone).autopilot(true);
    let mut c = builder.configure(|config| config.raft.max_size_per_msg = 0).start();
    c.elect(1);
    c.tick(3 * ELECTION);
    c.isolate(1);
    for key in ["v", "w", "x", "y", "z"] {
        c.start_put(1, key, key);
    }
    c.cut_zones("a", "b");
    c.tick(3 * ELECTION);
    let decided = c.recover(3, lost("a")).unwrap();
    let bound = decided.survivors()[0].last_index;

    let appends = c.drop_where(|sent| sent.kind() == "MsgAppend" && sent.epoch().number() == 0);
    c.reconnect(1, 2);
    let request = c.start_plan_without_claim(1, lost("b")).unwrap();
    c.run_until("m1 plans", |c| c.planned(request).is_some());
    let rival = c.planned(request).unwrap().unwrap();
    c.drop_where(move |sent| {
        sent.kind() == "MsgAppend" && sent.raft_message().is_some_and(|m| m.index == bound + 2)
    });
    c.start_emergency(&c.sign(&rival)).unwrap();
    c.remove_filter(appends);
    c.run_until("m2 applies what only the emergency has committed", |c| c.applied(2) > bound);

    assert_ne!(c.registry(2).epoch(), rival.epoch());
    c.inform_claim(FIRST, 2).unwrap();
    assert!(c.claim_at(FIRST).is_held_for(&decided));
    c.check().unwrap();
}

#[test]
fn a_claim_stays_in_the_first_format_until_an_older_signer_would_drop_part_of_it() {
    let mut c = with_claim("a a b");
    assert_eq!(c.claim_at(FIRST).encode()[0], 1);
    mark(&mut c, FIRST, 1);
    let bytes = c.claim_at(FIRST).encode();
    assert_eq!((bytes[0], Claim::decode(bytes)), (2, Ok(c.claim_at(FIRST))));
}

#[test]
fn a_copy_takes_a_plan_if_the_zone_is_lost_just_after_its_mark_has_committed() {
    let mut c = with_claim("a a b");
    let copy = c.copy_claim(c.back_up_claim(FIRST));
    let witness = c.status(1).claim_witness();
    let mark = c.draw_mark(copy, &witness).unwrap();
    c.must(1, Change::MarkClaim(mark));
    c.tick(ELECTION);
    cut(&mut c);
    assert_eq!(answer_to_zone_a(&mut c, FIRST), Err(ClaimRefusal::Copy));
    c.point_people_at(copy);
    assert_eq!(c.recover(3, lost("a")).unwrap().verdict(), Verdict::Lossless);
    c.verify();
}

#[test]
fn the_first_mark_waits_for_the_members_that_an_emergency_gave_up() {
    let mut c = with_claim("a a b");
    cut(&mut c);
    c.recover(3, lost("a")).unwrap();
    c.tick(3 * ELECTION);
    refused(c.mark_claim(FIRST, 3).unwrap(), "no_answer");
    c.verify();
}

#[test]
fn a_signer_that_ignores_marks_plans_with_the_claim_only_until_there_is_one() {
    for (is_marked, verdict) in [(false, Verdict::Lossless), (true, Verdict::MayLose)] {
        let mut c = with_claim("a a b");
        if is_marked {
            mark(&mut c, FIRST, 1);
        }
        cut(&mut c);
        let operator = c.plan(3, lost("a")).unwrap().operator().to_owned();
        let request = PlanRequest::new(lost("a"), &operator, "drill").unwrap();
        let request = c.request_plan(3, request.claimed_ignoring_marks()).unwrap();
        c.run_until("m3 plans", |c| c.planned(request).is_some());
        let plan = c.planned(request).unwrap().unwrap();
        assert_eq!((plan.is_claimed(), plan.verdict()), (!is_marked, verdict));
    }
}
