//! The loss of a covered zone, while a member has a fault of its own that began before the rehearsal.

use raft_ext::CommitRule;
use raft_ext_harness::{Cluster, Loss, Pilot, Stage};

use super::cut_off::{USUAL_GRACE, lose};
use super::start_with_autopilot;
use crate::support::*;

/// Runs `fault` at every tick, from well before the rehearsals until the zone is recovered from.
#[track_caller]
fn lose_despite(
    mut c: Cluster,
    pilots: &mut [Pilot],
    loss: (&str, Loss),
    fault: impl Fn(&mut Cluster),
) {
    c.rehearse(&mut pilots[0]);
    for _ in 0..6 * ELECTION + 5 {
        fault(&mut c);
        c.tick(1);
    }
    lose(&mut c, pilots, loss, fault);
}

fn restart_every(life: u64, id: u64) -> impl Fn(&mut Cluster) {
    move |c| {
        if c.now().is_multiple_of(life) {
            c.restart(id).unwrap();
        }
    }
}

/// Each new leader says for a moment that it can commit. m3 stores no entry, so it is then at rest.
#[test]
fn a_member_that_stores_nothing_does_not_put_off_its_own_zones_recovery() {
    let (c, mut pilots) =
        (start_with_autopilot("a a b", CommitRule::CrossZone), [Pilot::new(None, USUAL_GRACE)]);
    lose_despite(c, &mut pilots, ("b", Loss::Restarting(2 * ELECTION)), restart_every(45, 1));
}

/// m1 is alone in its zone, which m4 takes for silent too. The layouts differ only in their names.
#[test]
fn the_zone_that_is_given_up_does_not_depend_on_the_order_of_names() {
    for (zones, lost) in [("b a a c", "a"), ("a b b c", "b")] {
        let (c, mut pilots) =
            (start_with_autopilot(zones, CommitRule::CrossZone), [Pilot::new(None, USUAL_GRACE)]);
        lose_despite(c, &mut pilots, (lost, Loss::Killed), restart_every(2 * ELECTION, 1));
    }
}

/// Zone b is whole, and could recover if zone a left the claim alone.
#[test]
fn a_zone_that_is_cut_off_takes_no_claim_for_a_voter_that_restarts_on_a_hung_disk() {
    for life in [15, 20, 25, 45] {
        let mut pilots = [Pilot::new(Some(1), USUAL_GRACE - 10), Pilot::new(Some(5), USUAL_GRACE)];
        let c = start_with_autopilot("a a a b b", CommitRule::CrossZone);
        lose_despite(c, &mut pilots, ("a", Loss::CutOff), |c| {
            restart_every(life, 1)(c);
            c.pause(1, Stage::Disk);
        });
    }
}

/// Zone b is whole, and could recover if zone a left the claim alone.
fn cut_off_zone_a_after(fault: impl Fn(&mut Cluster)) {
    let mut c = start_with_autopilot("a a a b b", CommitRule::CrossZone);
    let mut pilots = [Pilot::new(Some(1), USUAL_GRACE - 10), Pilot::new(Some(4), USUAL_GRACE)];
    c.elect(1);
    c.rehearse(&mut pilots[0]);
    c.tick(2);
    fault(&mut c);
    c.rehearse(&mut pilots[1]);
    assert_eq!(c.cover(&pilots, "a"), Ok(()));
    c.expect_failover(&mut pilots, ("a", Loss::CutOff), |_| {});
    c.verify();
}

/// m3's last write was slow, so it has yet to count as stalled when zone a plans.
#[test]
fn a_zone_that_is_cut_off_takes_no_claim_for_a_voter_whose_disk_hangs() {
    for sync in [28, 90] {
        cut_off_zone_a_after(|c| {
            c.slow_disk(3, sync);
            c.write(1, "slow");
            c.tick(3 * sync);
            c.pause(3, Stage::Disk);
        });
    }
}

/// m3's disk ends one write after a long hang, and none after that.
#[test]
fn a_zone_that_is_cut_off_takes_no_claim_for_a_voter_whose_disk_hangs_again() {
    cut_off_zone_a_after(|c| {
        c.pause(3, Stage::Disk);
        c.write(1, "first");
        c.tick(15 * ELECTION);
        c.resume(3, Stage::Disk);
        c.settle();
        c.pause(3, Stage::Disk);
        c.tick(2);
        c.write(1, "second");
    });
}

/// Each election gives the slow survivors something to write.
#[test]
fn a_plan_is_not_refused_for_disks_that_are_only_slow() {
    let mut c = start_with_autopilot("a a a a b b", CommitRule::CrossZone);
    let (mut pilots, restart) = ([Pilot::new(None, USUAL_GRACE)], restart_every(100, 4));
    c.elect(1);
    c.rehearse(&mut pilots[0]);
    (1..=3).for_each(|id| c.slow_disk(id, 25));
    c.start_put(1, "a", "a");
    for _ in 0..15 * ELECTION + 5 {
        restart(&mut c);
        c.tick(1);
    }
    lose(&mut c, &mut pilots, ("b", Loss::Restarting(60)), restart);
}
