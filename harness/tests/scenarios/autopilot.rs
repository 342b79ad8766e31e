//! Recovery with nobody typing, and the claim that keeps it from making rivals.

mod claim;
mod cut_off;
mod second_fault;

use raft_ext::autopilot::{Action, Concern, Gap};
use raft_ext::{Change, ClaimRefusal, CommitRule, Event, Operator, Role, SignedPlan, Verdict};
use raft_ext_harness::{
    AUTOPILOT, Cluster, Fate, Loss, OPERATOR, Pilot, Reply, Stage, autopilot_key, operator_key,
};

use crate::support::*;

const GRACE: u32 = 5;

fn start_with_autopilot(zones: &str, rule: CommitRule) -> Cluster {
    Cluster::builder(zones).commit_rule(rule).autopilot(true).start()
}

fn protected() -> Cluster {
    start_with_autopilot("a a b", CommitRule::CrossZone)
}

#[track_caller]
fn fly_until(cluster: &mut Cluster, pilot: &mut Pilot, is_done: impl Fn(&Cluster, &Pilot) -> bool) {
    let deadline = cluster.now() + 100 * ELECTION;
    while !is_done(cluster, pilot) {
        assert!(cluster.now() < deadline, "{:?}\n{}", pilot.concern(), cluster.timeline());
        cluster.fly(pilot);
        cluster.tick(1);
    }
}

/// Stops it when it has the claim and has signed.
#[track_caller]
fn fly_until_signed(cluster: &mut Cluster, pilot: &mut Pilot) -> SignedPlan {
    fly_until(cluster, pilot, |_, pilot| matches!(pilot.action(), Action::Apply(_)));
    let Action::Apply(signed) = pilot.action() else { unreachable!() };
    signed.clone()
}

#[track_caller]
fn recover(cluster: &mut Cluster, pilot: &mut Pilot, survivor: u64) {
    let before = cluster.node(survivor).epoch();
    fly_until(cluster, pilot, |c, _| {
        c.node(survivor).epoch() > before && c.status(survivor).hears_commits
    });
}

fn is_held_back(pilot: &Pilot) -> bool {
    matches!(pilot.concern(), Some(Concern::Claim(ClaimRefusal::Held(_))))
}

#[test]
fn either_zone_is_recovered_from_and_taken_back() {
    for zones in ["a a b", "a a a b b"] {
        let mut cluster = start_with_autopilot(zones, CommitRule::CrossZone);
        let (mut pilot, mut written) = (Pilot::new(None, GRACE), Vec::new());
        for (lost, kept) in [("a", "b"), ("b", "a")] {
            let survivor = cluster.zone(kept)[0];
            written.extend(cluster.write_many(survivor, lost, 3));
            cluster.crash_zone(lost);
            recover(&mut cluster, &mut pilot, survivor);
            cluster.assert_reads(survivor, &written);
            assert!(cluster.saw(survivor, |event| matches!(event, Event::Automatic { .. })));

            cluster.restart_zone(lost);
            fly_until(&mut cluster, &mut pilot, |c, _| {
                c.with_role(survivor, Role::Voter) == c.ids() && c.status(survivor).protected
            });
        }
        let registry = cluster.registry(1);
        let plans = registry.emergencies().iter().map(|emergency| emergency.plan.plan());
        assert_eq!(
            plans.filter(|plan| plan.is_automatic() && plan.operator() == AUTOPILOT).count(),
            2
        );
        cluster.finish();
    }
}

#[test]
fn a_plan_that_may_lose_writes_is_left_to_a_person() {
    let mut cluster = start_with_autopilot("a a b", CommitRule::Majority);
    let mut pilot = Pilot::new(Some(3), GRACE);
    cluster.crash_zone("a");
    fly_until(&mut cluster, &mut pilot, |_, pilot| pilot.concern().is_some());
    let Some(Concern::MayLose(plan)) = pilot.concern() else { panic!("{:?}", pilot.concern()) };

    // Members do not take the autopilot's word for it.
    let signed = autopilot_key().sign_plan(plan, true).unwrap();
    assert!(cluster.start_emergency(&signed).is_err());
    assert_eq!(cluster.recover(3, lost("a")).unwrap().verdict(), Verdict::MayLose);
    cluster.finish();
}

#[test]
fn of_two_zones_that_cannot_talk_only_one_recovers() {
    let mut cluster = protected();
    let (mut in_a, mut in_b) = (Pilot::new(Some(1), GRACE), Pilot::new(Some(3), GRACE));
    cluster.cut_zones("a", "b");
    recover(&mut cluster, &mut in_b, 3);
    cluster.write(3, "b won");
    fly_until(&mut cluster, &mut in_a, |_, pilot| is_held_back(pilot));
    cluster.assert_cannot_write(1);
    cluster.heal();
    cluster.finish();
    cluster.assert_reads(1, &["b won"]);
}

#[test]
fn an_unused_claim_does_not_hold_back_the_other_zone_even_if_nobody_writes() {
    let mut cluster = protected();
    let (mut in_a, mut in_b) = (Pilot::new(Some(1), GRACE), Pilot::new(Some(3), GRACE));
    cluster.cut_zones("a", "b");
    let late = fly_until_signed(&mut cluster, &mut in_b);
    cluster.heal();
    cluster.tick(3 * ELECTION);
    cluster.cut_zones("a", "b");
    recover(&mut cluster, &mut in_a, 1);

    refused(cluster.apply_emergency(&late), "plan_expired");
    cluster.heal();
    cluster.finish();
}

#[test]
fn an_unused_claim_stays_void_however_many_terms_then_pass_without_a_commit() {
    let builder = Cluster::builder("a a b").commit_rule(CommitRule::CrossZone);
    let mut cluster = builder.autopilot(true).windows(2, 128).start();
    cluster.cut_zones("a", "b");
    fly_until_signed(&mut cluster, &mut Pilot::new(Some(3), GRACE));
    cluster.heal();
    cluster.tick(3 * ELECTION);
    cluster.elect(1);
    cluster.tick(ELECTION);
    cluster.crash(3);
    for leader in [2, 1, 2] {
        cluster.elect(leader);
        cluster.tick(1);
    }
    recover(&mut cluster, &mut Pilot::new(Some(1), GRACE), 1);
}

#[test]
fn an_autopilot_that_dies_with_the_claim_recovers_after_its_restart() {
    let mut cluster = protected();
    let (mut in_a, mut in_b) = (Pilot::new(Some(1), GRACE), Pilot::new(Some(3), GRACE));
    cluster.cut_zones("a", "b");
    let late = fly_until_signed(&mut cluster, &mut in_b);
    in_b.restart();
    fly_until(&mut cluster, &mut in_a, |_, pilot| is_held_back(pilot));
    recover(&mut cluster, &mut in_b, 3);

    assert!(cluster.apply_emergency(&late).is_err());
    cluster.heal();
    cluster.finish();
}

#[test]
fn a_person_takes_the_same_claim_or_is_told_that_writes_may_be_lost() {
    let mut cluster = protected();
    cluster.cut_zones("a", "b");
    recover(&mut cluster, &mut Pilot::new(Some(3), GRACE), 3);
    let plan = cluster.plan(1, lost("b")).unwrap();
    assert_mentions(cluster.take_claim(&plan).unwrap_err(), &[AUTOPILOT, "may be serving"]);

    cluster.set_people_claim(false);
    let plan = cluster.plan(1, lost("b")).unwrap();
    assert_eq!(plan.verdict(), Verdict::MayLose);
    assert_mentions(plan.explanation(), &["claim"]);
}

fn retire_the_automatic_key(cluster: &mut Cluster, id: u64) {
    let mut retired = Operator::new(AUTOPILOT, autopilot_key().public_key());
    (retired.automatic, retired.retired) = (true, true);
    let person = Operator::new(OPERATOR, operator_key().public_key());
    cluster.node_mut(id).set_operators(vec![person, retired]).unwrap();
    cluster.tick(3 * ELECTION);
}

#[test]
fn a_plan_needs_the_claim_until_every_member_has_retired_the_automatic_key() {
    for (retiring, verdict) in [(1..=2, Verdict::MayLose), (1..=3, Verdict::Lossless)] {
        let mut cluster = protected();
        retiring.for_each(|id| retire_the_automatic_key(&mut cluster, id));
        cluster.cut_zones("a", "b");
        cluster.set_people_claim(false);
        cluster.tick(2 * ELECTION);
        assert_eq!(cluster.plan(1, lost("b")).unwrap().verdict(), verdict);
    }
}

#[test]
fn an_autopilot_that_reaches_both_zones_turns_to_the_one_that_holds_the_claim() {
    let mut cluster = protected();
    cluster.cut_zones("a", "b");
    cluster.start_put(1, "k", "only zone a holds this");
    fly_until_signed(&mut cluster, &mut Pilot::new(Some(3), GRACE));
    recover(&mut cluster, &mut Pilot::new(None, GRACE), 3);
    cluster.heal();
    cluster.finish();
}

#[test]
fn an_autopilot_that_reaches_both_zones_turns_to_the_one_that_loses_nothing() {
    let mut cluster = start_with_autopilot("a a a b b", CommitRule::CrossZone);
    cluster.crash(3);
    cluster.cut_zones("a", "b");
    cluster.start_put(1, "k", "only zone a holds this");
    recover(&mut cluster, &mut Pilot::new(None, GRACE), 4);
    cluster.heal();
    cluster.finish();
}

#[test]
fn a_zone_is_recovered_from_however_it_is_lost() {
    use Loss::*;
    for loss in [Killed, Frozen, CutOff, Deaf, Mute, Restarting(3), Restarting(25)] {
        for (zone, beside) in [("a", 3), ("b", 1)] {
            let (mut cluster, mut pilots) = (protected(), [Pilot::new(Some(beside), GRACE)]);
            cluster.tick(3 * ELECTION);
            cluster.rehearse(&mut pilots[0]);
            assert_eq!(cluster.cover(&pilots, zone), Ok(()));
            cluster.expect_failover(&mut pilots, (zone, loss), |_| {});
            cluster.verify();
        }
    }
}

#[test]
fn a_member_that_has_missed_a_pause_does_not_say_covered() {
    let (mut cluster, mut pilots) = (protected(), [Pilot::new(None, GRACE)]);
    cluster.elect(1);
    cluster.tick(3 * ELECTION);
    cluster.rehearse(&mut pilots[0]);
    cluster.intercept(|envelope| match envelope.raft_message() {
        Some(message) if message.to == 2 && !message.entries.is_empty() => Fate::Drop,
        _ => Fate::Deliver,
    });
    cluster.change(1, Change::Pause { until_ms: u64::MAX });
    cluster.tick(ELECTION / 2);
    assert!(cluster.cover(&pilots, "a").unwrap_err().contains(&Gap::Behind));
}

#[test]
fn a_member_that_missed_the_end_of_a_pause_holds_no_autopilot_back() {
    // Member 2 is first one of the lost zone, and then a survivor.
    for layout in ["a b b", "a a b"] {
        let mut cluster = start_with_autopilot(layout, CommitRule::CrossZone);
        cluster.elect(1);
        cluster.change(1, Change::Pause { until_ms: u64::MAX });
        cluster.tick(3 * ELECTION);
        cluster.intercept(|envelope| match envelope.raft_message() {
            Some(message) if message.to == 2 && !message.entries.is_empty() => Fate::Drop,
            _ => Fate::Deliver,
        });
        cluster.change(1, Change::Pause { until_ms: 0 });
        assert!(cluster.status(2).paused_for.is_some());
        cluster.crash(3);
        if layout == "a b b" {
            cluster.cut_zones("a", "b");
        }
        fly_until_signed(&mut cluster, &mut Pilot::new(None, GRACE));
    }
}

#[test]
fn an_autopilot_that_cannot_see_a_survivor_leaves_the_claim_to_the_other_zone() {
    let mut cluster = start_with_autopilot("a a a b b", CommitRule::CrossZone);
    cluster.tick(3 * ELECTION);
    cluster.cut_zones("a", "b");
    cluster.partition(&[2], &[3]);
    cluster.elect(1);
    fly_until(&mut cluster, &mut Pilot::new(Some(2), GRACE), |_, pilot| pilot.concern().is_some());
    recover(&mut cluster, &mut Pilot::new(Some(4), GRACE), 4);
}

#[test]
fn a_zone_whose_disks_have_died_leaves_the_claim_to_the_other() {
    let mut cluster = protected();
    cluster.elect(3);
    cluster.tick(3 * ELECTION);
    cluster.cut_zones("a", "b");
    cluster.pause(3, Stage::Disk);
    fly_until(&mut cluster, &mut Pilot::new(Some(3), GRACE), |_, pilot| pilot.concern().is_some());
    recover(&mut cluster, &mut Pilot::new(Some(1), GRACE), 1);
}

#[test]
fn a_learner_of_the_lost_zone_is_no_survivor_even_if_it_answers() {
    let mut cluster = start_with_autopilot("a a b b:learner", CommitRule::CrossZone);
    cluster.tick(3 * ELECTION);
    cluster.crash(3);
    let signed = fly_until_signed(&mut cluster, &mut Pilot::new(None, GRACE));
    assert!(signed.plan().fenced().iter().any(|member| member.id.0 == 4));
    cluster.apply_emergency(&signed).unwrap();
    cluster.finish();
}

/// The larger zone elects a leader that cannot commit. Each write that it took would void a plan.
#[test]
fn a_leader_elected_in_the_outage_soon_takes_no_writes() {
    for (zones, seed) in
        ["a a b", "a a a b b"].into_iter().flat_map(|z| (0..8).map(move |s| (z, s)))
    {
        let builder = Cluster::builder(zones).seed(seed).commit_rule(CommitRule::CrossZone);
        let mut cluster = builder.autopilot(true).start();
        let (survivors, leader) = (cluster.zone("a"), cluster.zone("b")[0]);
        cluster.elect(leader);
        cluster.write(leader, "before");
        cluster.crash_zone("b");
        cluster.tick(2 * ELECTION);
        for _ in 0..4 * ELECTION {
            for &id in &survivors {
                let put = cluster.start_put(id, "k", "never");
                assert!(matches!(cluster.reply(put), Reply::Refused(_)), "{zones}, seed {seed}");
            }
            cluster.tick(1);
        }
        assert!(survivors.iter().any(|&id| cluster.status(id).leader.is_some()));
        cluster.restart_zone("b");
        cluster.finish();
    }
}

/// m3 stores every entry, each in less than three times what the one before it took.
#[test]
fn a_zone_that_grows_slow_to_store_entries_is_not_given_up() {
    let mut c = start_with_autopilot("a a b", CommitRule::CrossZone);
    let mut pilot = Pilot::new(Some(1), cut_off::USUAL_GRACE);
    c.elect(1);
    c.rehearse(&mut pilot);
    let mut fly = |c: &mut Cluster, ticks| {
        for _ in 0..ticks {
            c.fly(&mut pilot);
            c.tick(1);
        }
    };
    for ticks in [25, 60, 130] {
        c.pause(3, Stage::Disk);
        c.start_put(1, "k", &format!("{ticks}"));
        fly(&mut c, ticks);
        c.resume(3, Stage::Disk);
        fly(&mut c, 3);
        assert_eq!(c.node(1).epoch().number(), 0, "after a write of {ticks} ticks");
    }
}
