//! Scripts for the rules that keep a cluster serving through partial failures.

use raft_ext::{Change, CommitRule, MemberId};

use super::scripts::{lose, zone_a};
use crate::{Cluster, ELECTION_TICKS, Stage};

fn on_slow_disks(zones: &str, ticks: u64) -> Cluster {
    let mut c = Cluster::builder(zones).commit_rule(CommitRule::CrossZone).start();
    c.ids().into_iter().for_each(|id| c.slow_disk(id, ticks));
    c
}

pub(super) fn every_sync_outlasts_an_election() -> Cluster {
    let mut c = on_slow_disks("a a b", 6 * ELECTION_TICKS);
    c.expect_progress(&[1, 2, 3], 0);
    c
}

pub(super) fn storage_of_a_zone_hangs() -> Cluster {
    let mut c = Cluster::builder("a a b").commit_rule(CommitRule::CrossZone).start();
    [1, 2].into_iter().for_each(|id| c.pause(id, Stage::Disk));
    c.expect_outage();
    c.expect_recovery(3, &zone_a());
    c
}

pub(super) fn leader_is_cut_from_the_other_zone() -> Cluster {
    let mut c = Cluster::builder("a a b").commit_rule(CommitRule::CrossZone).start();
    c.partition(&[1], &[3]);
    c.expect_progress(&[2, 3], 0);
    c
}

pub(super) fn election_on_slow_disks() -> Cluster {
    let mut c = on_slow_disks("a a a b b", 25);
    c.crash(1);
    c.expect_progress(&[2, 3, 4, 5], 0);
    c
}

/// All time-outs are equal, so the candidates begin together in every round.
pub(super) fn candidates_on_slow_disks() -> Cluster {
    let mut c = Cluster::builder("a a b b")
        .configure(|config| config.raft.max_election_tick = config.raft.election_tick + 1)
        .start();
    c.tick(ELECTION_TICKS);
    c.ids().into_iter().for_each(|id| c.slow_disk(id, 12));
    c.crash(1);
    c.expect_progress(&[2, 3, 4], 0);
    c
}

pub(super) fn emergency_on_slow_disks() -> Cluster {
    let mut c = on_slow_disks("a a a b b", 25);
    c.crash_zone("a");
    c.expect_outage();
    c.expect_recovery(4, &zone_a());
    c
}

/// By the layout that learner m5 has applied, m3 and m4 are a quorum. They do not know that it is
/// committed, so neither can be elected.
pub(super) fn only_a_learner_knows_the_layout() -> Cluster {
    let mut c = Cluster::builder("a a b b b:learner").start();
    let known = c.status(1).commit_index;
    lose(&mut c, move |e| {
        e.to().0 != 5 && e.raft_message().is_some_and(|m| m.from == 1 && m.commit > known)
    });
    c.start_change(1, Change::Demote(MemberId(2))).expect("the leader takes the change");
    c.step_until("m5 applies it", |c| c.registry(5).conf_state().voters.len() == 3);
    c.crash_zone("a");
    c.take_in_flight();
    c.clear_filters();
    c.expect_outage();
    c.expect_recovery(3, &zone_a());
    c
}
