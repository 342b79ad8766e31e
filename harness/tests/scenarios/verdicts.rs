//! The verdict and the source from every kind of state, and the forecast of both.

use raft_ext::{Change, CommitRule, MemberId, Outlook, Role, Verdict};
use raft_ext_harness::Cluster;

use crate::support::*;

use CommitRule::{CrossZone, Majority};

/// What the loss of zone A means.
const FORECASTS: [(&str, CommitRule, Outlook); 11] = [
    ("a a b", Majority, Outlook::MayLose),
    ("a a b", CrossZone, Outlook::Lossless),
    ("a b b", Majority, Outlook::CarriesOn),
    ("a b b", CrossZone, Outlook::Lossless),
    ("a a b b", Majority, Outlook::Lossless),
    ("a a a b b", Majority, Outlook::MayLose),
    ("a a a b b", CrossZone, Outlook::Lossless),
    ("a a a b:learner", Majority, Outlook::MayLose),
    ("a a a b:learner", CrossZone, Outlook::MayLose),
    ("a c b", CrossZone, Outlook::CarriesOn),
    ("a a a", Majority, Outlook::NoSurvivor),
];

#[test]
fn the_forecast_for_a_zone_is_what_happens_when_it_is_lost() {
    for (zones, rule, outlook) in FORECASTS {
        let mut c = Cluster::builder(zones).commit_rule(rule).start();
        let forecast = c.registry(1).forecast().remove(0);
        assert_eq!((forecast.zone.as_str(), forecast.outlook), ("a", outlook));
        if matches!(outlook, Outlook::MayLose | Outlook::NoSurvivor) {
            assert!(forecast.advice.is_some(), "{zones}");
        }
        c.write(1, "before");
        c.crash_zone("a");
        let Some(&survivor) = c.running().first() else {
            continue;
        };
        let happened = match c.recover(survivor, lost("a")).map(|plan| plan.verdict()) {
            Ok(Verdict::Lossless) => Outlook::Lossless,
            Ok(_) => Outlook::MayLose,
            Err(_) => Outlook::CarriesOn,
        };
        assert_eq!(happened, outlook, "{zones} under {rule}");
        c.finish();
        c.assert_reads(survivor, &["before"]);
    }
}

/// Interrupts `change` after each step in turn. Zone A lives on behind a partition and takes
/// writes while zone B recovers. Returns the verdicts in order, without repeats.
fn verdicts_during(start: impl Fn() -> Cluster, change: Change) -> Vec<Verdict> {
    let mut verdicts = Vec::new();
    for steps in 0.. {
        let mut c = start();
        let coordinator = c.zone("b")[0];
        c.tick(2 * ELECTION);
        c.start_change(1, change.clone()).unwrap();
        let last = c.status(1).last_index;
        c.step_until("it is appended", |c| c.status(1).last_index > last);
        let quiet = (0..steps).any(|_| !c.step());
        c.cut_zones("a", "b");
        let put = c.start_put(1, "in-a", "in-a");
        let plan = c.recover(coordinator, lost("a")).unwrap();
        c.write(coordinator, "in-b");
        let verdict = c.registry(coordinator).emergencies()[0].verdict;
        assert_eq!(verdict, plan.verdict());
        assert!(verdict == Verdict::MayLose || !c.reply(put).is_written());
        c.verify();
        verdicts.push(verdict);
        if quiet {
            break;
        }
    }
    verdicts.dedup();
    verdicts
}

#[test]
fn switching_the_rule_on_is_lossless_only_once_settled() {
    let verdicts = verdicts_during(|| start("a a b"), Change::SetCommitRule(CrossZone));
    assert_eq!(verdicts, [Verdict::MayLose, Verdict::Lossless]);
}

#[test]
fn switching_the_rule_off_may_lose_as_soon_as_a_survivor_holds_the_change() {
    let start = || start_cross_zone("a a b");
    let verdicts = verdicts_during(start, Change::SetCommitRule(Majority));
    assert_eq!(verdicts, [Verdict::Lossless, Verdict::MayLose]);
}

#[test]
fn a_promotion_that_gives_one_zone_a_majority_may_lose_once_a_survivor_holds_it() {
    let verdicts = verdicts_during(|| start("a a b b a:learner"), Change::Promote(ids(&[5])));
    assert_eq!(verdicts, [Verdict::Lossless, Verdict::MayLose]);
}

#[test]
fn a_joint_change_is_judged_by_both_halves_at_every_step() {
    let start = || start("a a b b a:learner a:learner");
    let verdicts = verdicts_during(start, Change::Promote(ids(&[5, 6])));
    assert_eq!(verdicts, [Verdict::Lossless, Verdict::MayLose]);
}

#[test]
fn leaving_out_a_member_of_the_surviving_zone_may_lose_writes() {
    let mut c = start_cross_zone("a a a b b");
    c.crash(5);
    let plan = c.lose_zone("a", 4);
    assert_eq!((survivors_of(&plan), plan.verdict()), (vec![4], Verdict::MayLose));
    c.restart(5).unwrap();
    c.await_role(4, &[5], Role::Learner);
    c.finish();
}

#[test]
fn a_learner_with_the_best_log_is_the_source_and_votes() {
    let mut c = start("a a b b:learner b:learner");
    c.partition(&[1, 2], &[3, 5]);
    c.write(1, "k");
    let plan = c.lose_zone("a", 3);
    assert_eq!(plan.source(), MemberId(4));
    c.finish();
    assert_eq!(c.with_role(3, Role::Voter), [3, 4]);
    assert_eq!(c.with_role(3, Role::Learner), [5]);
    c.assert_reads(3, &["k"]);
}

#[test]
fn when_only_learners_survive_they_all_vote() {
    let mut c = start("a a a b:learner b:learner");
    c.lose_zone("a", 5);
    c.finish();
    assert_eq!(c.with_role(4, Role::Voter), [4, 5]);
}

#[test]
fn a_snapshot_from_the_lost_zone_that_arrives_at_any_step_does_no_harm() {
    for steps in 0.. {
        let mut c = start_cross_zone("a a a b b");
        c.isolate(5);
        c.write(1, "k");
        assert!(c.compact(1));
        c.hold_where(|e| e.from().0 == 1 && e.snapshot().is_some());
        c.heal();
        c.run_until("a snapshot is sent", |c| !c.held().is_empty());
        let plan = c.plan_loss("a", 4);
        let request = c.start_emergency(&c.sign(&plan)).unwrap();
        let quiet = (0..steps).any(|_| !c.step());
        c.release_held();
        c.run_until("the attempt ends", |c| c.emergency_result(request).is_some());
        if c.emergency_result(request).unwrap().is_err() {
            c.recover(4, lost("a")).unwrap();
        }
        c.finish();
        assert_eq!(c.registry(5).emergencies()[0].verdict, Verdict::Lossless);
        c.assert_reads(5, &["k"]);
        if quiet {
            break;
        }
    }
}

#[test]
fn the_zones_can_be_lost_in_turn_without_losing_a_write() {
    let mut c = start_cross_zone("a a b");
    let mut keys = Vec::new();
    for (number, (zone, via)) in (1..).zip([("a", 3), ("b", 1), ("a", 3)]) {
        keys.extend(c.write_many(via, &format!("before{number}-"), 2));
        let plan = c.lose_zone(zone, via);
        assert_eq!((plan.epoch().number(), plan.verdict()), (number, Verdict::Lossless));
        keys.extend(c.write_many(via, &format!("during{number}-"), 2));
        c.fail_back(zone, via);
        c.finish();
    }
    c.assert_reads(1, &keys);
    assert_eq!(c.status(1).losses.potential, Some(0));
}

#[test]
fn a_second_emergency_can_follow_before_anyone_has_returned() {
    let mut c = start_cross_zone("a a a b b");
    c.lose_zone("a", 4);
    c.write(4, "between");
    c.crash(4);
    let plan = c.recover(5, survivors(&[5])).unwrap();
    assert_eq!((plan.epoch().number(), plan.verdict()), (2, Verdict::Lossless));
    c.restart(4).unwrap();
    c.fail_back("a", 5);
    c.promote(5, &[4]);
    c.finish();
    assert!(!c.registry(1).is_degraded());
    c.assert_reads(1, &["between"]);
}

/// Zone A learns that it is fenced, and then zone B is lost too.
fn only_fenced_members_left(stop_at: impl Fn(&Cluster) -> bool) -> Cluster {
    let mut c = start_cross_zone("a a b");
    c.write(1, "before");
    c.lose_zone("a", 3);
    c.write(3, "only-b");
    c.restart_zone("a");
    c.step_until("zone A hears of the emergency", stop_at);
    c.cut_zones("a", "b");
    c.crash(3);
    c
}

#[test]
fn fenced_members_can_recover_when_nothing_else_is_left_and_may_lose_writes() {
    let fenced: fn(&Cluster) -> bool = |c| c.status(1).fenced_by.is_some();
    let rewound: fn(&Cluster) -> bool = |c| c.status(1).epoch.number() == 1;
    for stop_at in [fenced, rewound] {
        let mut c = only_fenced_members_left(stop_at);
        let plan = c.recover(1, lost("b")).unwrap();
        assert_eq!((plan.epoch().number(), plan.verdict()), (2, Verdict::MayLose));
        c.assert_reads(1, &["before"]);
        c.heal();
        c.bring_back("b", 1);
        c.finish();
        assert_eq!(c.quarantined_keys(3), ["only-b"]);
        c.check_losses().unwrap();
    }
}

#[test]
fn an_earlier_plan_that_may_have_been_decided_without_us_may_lose_writes() {
    let mut c = start_cross_zone("a a b b:learner");
    let first = c.plan_loss("a", 3);
    c.drop_where(|e| e.kind() == "Record");
    c.start_emergency(&c.sign(&first)).unwrap();
    c.run_until("3 installs", |c| c.status(3).epoch == first.epoch());
    c.isolate(3);
    c.clear_filters();
    c.restart_zone("a");

    let second = c.recover(4, survivors(&[1, 2, 4])).unwrap();
    assert!(second.superseded().contains(&first.epoch()));
    assert_eq!(second.verdict(), Verdict::MayLose);
    c.heal();
    c.finish();
}
