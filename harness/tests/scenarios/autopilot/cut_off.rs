//! A zone that is cut off runs on, and so does its autopilot. If that takes the claim, it must finish,
//! whatever was already broken on its side.

use raft_ext::CommitRule;
use raft_ext::autopilot::Action;
use raft_ext_harness::{Loss, Pilot};

use super::{GRACE, fly_until, fly_until_signed, recover, start_with_autopilot};
use crate::support::*;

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
