//! Scripts for the rules that the driver keeps, on whole members.

use raft_ext::driver::Options;

use super::scripts::lose;
use crate::cluster::Shell;
use crate::{Cluster, ELECTION_TICKS};

/// A cluster at rest, with its leader and a follower.
fn whole_cluster() -> (Cluster, u64, u64) {
    let shell = Shell { options: Options::default(), reports_loss: true };
    let mut c = Cluster::builder("a a a").emergencies(false).whole(Some(shell)).build();
    let leader = c.wait_leader();
    c.tick(2 * ELECTION_TICKS);
    (c, leader, leader % 3 + 1)
}

/// A follower's sync of an entry fails. It restarts, and is sent that entry again. A failed sync
/// may well have stored its blocks, so this happens a few times.
pub(super) fn restart_after_a_failed_sync() -> Cluster {
    let (mut c, leader, follower) = whole_cluster();
    for _ in 0..5 {
        c.drive(follower).fail_syncs_after(0, 1);
        c.put(leader, "k", "v");
        c.restart(follower).expect("the follower starts");
        c.tick(ELECTION_TICKS);
    }
    c
}

/// A follower's answers are lost, so its leader probes it with entries that have committed meanwhile.
pub(super) fn probe_with_committed_entries() -> Cluster {
    let (mut c, leader, follower) = whole_cluster();
    lose(&mut c, move |e| e.kind() == "MsgAppendResponse" && e.from().0 == follower);
    c.cut(leader, follower);
    c.put(leader, "k", "1");
    c.heal();
    c.put(leader, "k", "2");
    c.tick(ELECTION_TICKS);
    c
}
