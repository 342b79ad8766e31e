//! Scripts for the rules on the claim.

use raft_ext::{CommitRule, Scope};

use super::scripts::zone_a;
use crate::{ClaimPlace, Cluster, ELECTION_TICKS};

fn with_claim() -> Cluster {
    let mut c =
        Cluster::builder("a a b").commit_rule(CommitRule::CrossZone).autopilot(true).start();
    c.tick(3 * ELECTION_TICKS);
    c
}

fn cut(c: &mut Cluster) {
    c.cut_zones("a", "b");
    c.tick(3 * ELECTION_TICKS);
}

fn recover_zone_a_if_admitted(c: &mut Cluster) {
    let plan = c.plan(1, Scope::LostZone("b".parse().expect("a valid zone"))).expect("a plan");
    if c.take_claim(&plan).is_ok() {
        c.apply_emergency(&c.sign(&plan)).expect("the plan is decided");
    }
}

/// Zone b takes the claim twice, applies its first plan, and drops the second.
pub(super) fn second_attempt_is_dropped() -> Cluster {
    let mut c = with_claim();
    cut(&mut c);
    let [first, second] = [(); 2].map(|()| c.plan(3, zone_a()).expect("a plan"));
    [&first, &second].into_iter().for_each(|plan| c.take_claim(plan).expect("the claim is free"));
    c.apply_emergency(&c.sign(&first)).expect("the plan is decided");
    c.drop_from_claim(ClaimPlace::FIRST, second.epoch());
    recover_zone_a_if_admitted(&mut c);
    c
}

/// Zone a's signer runs on a clone of the disk that holds the claim.
pub(super) fn claim_on_a_cloned_disk() -> Cluster {
    let mut c = with_claim();
    let clone = c.back_up_claim(ClaimPlace::FIRST);
    c.mark_claim(ClaimPlace::FIRST, 1).expect("it is the claim");
    let clone = c.clone_claim(clone);
    cut(&mut c);
    c.recover(3, zone_a()).expect("zone b recovers");
    c.point_people_at(clone);
    recover_zone_a_if_admitted(&mut c);
    c
}

/// The claim is put back from a backup after zone b has taken it.
pub(super) fn claim_put_back_in_the_outage() -> Cluster {
    let mut c = with_claim();
    cut(&mut c);
    let backup = c.back_up_claim(ClaimPlace::FIRST);
    c.recover(3, zone_a()).expect("zone b recovers");
    c.restore_claim(ClaimPlace::FIRST, backup);
    recover_zone_a_if_admitted(&mut c);
    c
}
