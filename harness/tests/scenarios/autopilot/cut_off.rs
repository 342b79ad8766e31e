//! A zone that is cut off runs on, and so does its autopilot. If that takes the claim, it must finish,
//! whatever was already broken on its side.

use raft_ext::autopilot::Action;
use raft_ext::{Change, CommitRule, MemberId};
use raft_ext_harness::{Cluster, Loss, Pilot, Stage};

use super::{GRACE, fly_until, fly_until_signed, recover, start_with_autopilot};
use crate::support::*;

/// The default grace period, in ticks.
pub const USUAL_GRACE: u32 = 50;

/// Zone a's autopilot is by far the quicker, so it takes the claim if it wants to.
fn lose_zone_a(zones: &str, cuts: &[(u64, u64)], leader: u64, beside: u64, loss: Loss) {
    let mut cluster = start_with_autopilot(zones, CommitRule::CrossZone);
    let mut pilots = [Pilot::new(Some(beside), 1), Pilot::new(Some(4), 60)];
    cluster.elect(leader);
    cuts.iter().for_each(|&(from, to)| cluster.cut(from, to));
    cluster.tick(4 * ELECTION);
    pilots.iter_mut().for_each(|pilot| cluster.rehearse(pilot));
    let case = format!("{zones}, {cuts:?} cut, m{leader} leads, beside m{beside}, {loss:?}");
    assert_eq!(cluster.cover(&pilots, "a"), Ok(()), "{case}");
    cluster.expect_failover(&mut pilots, ("a", loss), |_| {});
    cluster.check().unwrap_or_else(|broken| panic!("{case}: {broken}\n{}", cluster.timeline()));
}

#[test]
fn a_broken_link_inside_the_zone_that_is_cut_off_leaves_one_side_to_recover() {
    for zones in ["a a a b", "a a a b b"] {
        for cuts in [&[(2, 3), (3, 2)][..], &[(2, 3)]] {
            for (leader, beside) in (1..=4).flat_map(|leader| (1..=3).map(move |at| (leader, at))) {
                for loss in [Loss::CutOff, Loss::Deaf, Loss::Mute] {
                    lose_zone_a(zones, cuts, leader, beside, loss);
                }
            }
        }
    }
}

/// m1 has come to be the best coordinator, and its plans keep m3, which the autopilot cannot see.
#[test]
fn an_autopilot_that_holds_the_claim_tries_each_coordinator() {
    let mut cluster = start_with_autopilot("a a a b", CommitRule::CrossZone);
    let mut pilot = Pilot::new(Some(2), GRACE);
    cluster.elect(2);
    cluster.partition(&[2], &[3]);
    cluster.cut_zones("a", "b");
    fly_until_signed(&mut cluster, &mut pilot);
    pilot.restart();
    cluster.elect(1);
    fly_until(
        &mut cluster,
        &mut pilot,
        |_, pilot| matches!(pilot.action(), Action::Plan { member, .. } if member.0 == 1),
    );
    recover(&mut cluster, &mut pilot, 2);
}

fn with_learner(zones: &str, learner: u64, leader: u64) -> Cluster {
    let mut c = start_with_autopilot(zones, CommitRule::CrossZone);
    c.elect(leader);
    c.change(leader, Change::Demote(MemberId(learner)));
    c.tick(ELECTION);
    c
}

#[track_caller]
pub fn lose(
    c: &mut Cluster,
    pilots: &mut [Pilot],
    (zone, loss): (&str, Loss),
    meanwhile: impl FnMut(&mut Cluster),
) {
    pilots.iter_mut().for_each(|pilot| c.rehearse(pilot));
    assert_eq!(c.cover(pilots, zone), Ok(()));
    c.expect_failover(pilots, (zone, loss), meanwhile);
    c.verify();
}

/// The learner reaches both voters of zone a, which do not reach each other. Only its plan is
/// lossless, and the epoch that it began could never commit.
#[test]
fn a_learner_begins_no_epoch_for_voters_that_are_apart() {
    for (learner, voters) in [(3, [1, 2]), (1, [2, 3])] {
        let in_each_zone = vec![Pilot::new(Some(learner), 10), Pilot::new(Some(4), USUAL_GRACE)];
        for mut pilots in [in_each_zone, vec![Pilot::new(None, USUAL_GRACE)]] {
            let mut c = with_learner("a a a b", learner, voters[0]);
            c.partition(&voters[..1], &voters[1..]);
            c.tick(4 * ELECTION);
            lose(&mut c, &mut pilots, ("a", Loss::CutOff), |_| {});
        }
    }
}

/// The learner m3 finishes no write, and is started again every two time-outs. No run lasts long
/// enough to stall, and it would never store a seal.
fn lose_zone_with_restarting_learner(pilots: &mut [Pilot], loss: (&str, Loss)) {
    let mut c = with_learner("a a a b", 3, 4);
    let restart = |c: &mut Cluster| {
        if c.now().is_multiple_of(2 * ELECTION) {
            c.restart(3).unwrap();
            c.pause(3, Stage::Disk);
        }
    };
    c.pause(3, Stage::Disk);
    c.write(4, "before");
    for _ in 0..10 * ELECTION + 5 {
        restart(&mut c);
        c.tick(1);
    }
    lose(&mut c, pilots, loss, restart);
}

#[test]
fn a_learner_that_keeps_restarting_does_not_hold_up_its_zones_recovery() {
    lose_zone_with_restarting_learner(&mut [Pilot::new(None, USUAL_GRACE)], ("b", Loss::Killed));
}

#[test]
fn a_learner_that_keeps_restarting_does_not_keep_the_claim_from_the_other_zone() {
    let mut pilots = [Pilot::new(Some(1), USUAL_GRACE), Pilot::new(Some(4), USUAL_GRACE + 20)];
    lose_zone_with_restarting_learner(&mut pilots, ("a", Loss::CutOff));
}

/// Only m4 reaches the other voters of zone a, and all their logs are equal.
#[test]
fn of_equal_logs_the_source_is_one_that_can_be_elected() {
    let mut c = start_with_autopilot("a a a a b", CommitRule::CrossZone);
    c.elect(5);
    c.partition(&[1], &[2, 3]);
    c.partition(&[2], &[3]);
    c.tick(4 * ELECTION);
    lose(&mut c, &mut [Pilot::new(None, USUAL_GRACE)], ("a", Loss::CutOff), |_| {});
}

/// Its disk works, so it stores its seal. A plan without it could lose writes.
#[test]
fn a_voter_that_keeps_restarting_is_kept_as_in_the_rehearsal() {
    let mut c = start_with_autopilot("a a a b b", CommitRule::CrossZone);
    let restart = |c: &mut Cluster| {
        if c.now().is_multiple_of(2 * ELECTION) {
            c.restart(2).unwrap();
        }
    };
    for _ in 0..10 * ELECTION + 5 {
        restart(&mut c);
        c.tick(1);
    }
    lose(&mut c, &mut [Pilot::new(None, USUAL_GRACE)], ("b", Loss::Killed), restart);
}

/// m3 has had nothing to write, so nobody knows that it could store no seal.
#[test]
fn a_zone_is_not_covered_by_plans_that_keep_a_voter_whose_disk_hangs() {
    let mut c = start_with_autopilot("a a a b b", CommitRule::CrossZone);
    let mut pilots = [Pilot::new(None, USUAL_GRACE)];
    c.elect(1);
    c.rehearse(&mut pilots[0]);
    assert_eq!(c.cover(&pilots, "b"), Ok(()));
    c.tick(ELECTION);
    c.pause(3, Stage::Disk);
    c.rehearse(&mut pilots[0]);
    let gaps = c.cover(&pilots, "b").unwrap_err();
    assert!(gaps[0].to_string().contains("the disk of member 3 has stalled"), "{gaps:?}");

    c.resume(3, Stage::Disk);
    c.tick(ELECTION);
    lose(&mut c, &mut pilots, ("b", Loss::Killed), |_| {});
}

/// Only the learner finds zone b silent, and its plan would keep two voters whose disks hang.
#[test]
fn a_learner_takes_no_claim_for_a_zone_that_keeps_restarting() {
    for life in [45, 56, 60] {
        let mut c = start_with_autopilot("a a b c:learner", CommitRule::CrossZone);
        c.elect(3);
        c.partition(&[3], &[4]);
        c.tick(4 * ELECTION);
        let mut pilots = [Pilot::new(Some(1), 10), Pilot::new(Some(3), USUAL_GRACE)];
        lose(&mut c, &mut pilots, ("a", Loss::Restarting(life)), |_| {});
    }
}

#[test]
fn a_learner_gives_the_reason_for_an_outage_if_the_only_voter_left_has_a_hung_disk() {
    let (mut c, mut pilot) = (with_learner("a a b b", 4, 1), Pilot::new(None, GRACE));
    c.pause(3, Stage::Disk);
    c.start_put(1, "k", "waits");
    c.tick(5 * ELECTION);
    c.crash_zone("a");
    fly_until(&mut c, &mut pilot, |_, pilot| pilot.concern().is_some());
    assert_eq!(pilot.concern().unwrap().code(), "may_lose");
}
