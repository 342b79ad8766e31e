//! Scripts for the rules on whose word opens the restart gate.

use raft_ext::{Change, MemberId, Scope};

use super::scripts::give_up_zone_a;
use crate::{Cluster, ELECTION_TICKS};

/// m5 was down when zone a was lost. It comes back beside that zone, and knows of no emergency.
pub(super) fn member_down_for_maintenance() -> Cluster {
    let mut c = Cluster::builder("a a a b b").start();
    c.stop(5);
    c.crash_zone("a");
    give_up_zone_a(&mut c, 4);
    c.isolate(4);
    c.restart_zone("a");
    c.restart(5).expect("m5 starts");
    c.tick(6 * ELECTION_TICKS);
    c
}

/// m4 and m5 have missed the addition of zone b. Each finds that the other needs nobody's word,
/// and is then asked by neighbours that know better.
pub(super) fn word_from_a_log_that_shows_one_zone() -> Cluster {
    let mut c = Cluster::builder("a a a a a").start();
    c.partition(&[4, 5], &[1, 2, 3]);
    c.add_learner(1, 6, "b", "1.2.0");
    c.tick(3);
    c.crash_zone("a");
    c.heal();
    give_up_zone_a(&mut c, 6);
    c.cut_zones("a", "b");
    c.restart_zone("a");
    c.tick(6 * ELECTION_TICKS);
    c
}

/// m5 was cut off, and never heard that it was removed. m3 did not hear either, and believes it.
pub(super) fn removed_member_runs_on() -> Cluster {
    let mut c = Cluster::builder("a a a b:learner b:learner").start();
    c.tick(ELECTION_TICKS);
    c.isolate(5);
    c.stop(3);
    c.change(1, Change::Remove(MemberId(5)));
    c.crash_zone("a");
    c.recover(4, Scope::Survivors(vec![MemberId(4)])).expect("m4 recovers");
    c.isolate(4);
    c.reconnect(3, 5);
    c.restart_zone("a");
    c.tick(6 * ELECTION_TICKS);
    c
}
