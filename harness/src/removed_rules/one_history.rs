//! Scripts for the rules that keep two histories from serving side by side.

use raft_ext::{Change, CommitRule, MemberId};

use super::scripts::{give_up_zone_a, lose, zone_a};
use crate::{Cluster, ELECTION_TICKS, binary, member_info};

pub(super) fn zone_comes_back_empty() -> Cluster {
    let mut c = Cluster::builder("a a b").start();
    c.put(1, "k", "first founding");
    c.cut_zones("a", "b");
    [1, 2].into_iter().for_each(|id| c.wipe(id));
    c.restart_zone("a");
    c.tick(5 * ELECTION_TICKS);
    c
}

/// Emergencies were turned on in zone b after zone a had stopped.
pub(super) fn zone_without_the_key() -> Cluster {
    let mut c = Cluster::builder("a a b").start();
    c.crash_zone("a");
    [1, 2].into_iter().for_each(|id| c.reconfigure(id, |config| config.operators.clear()));
    give_up_zone_a(&mut c, 3);
    c.restart_zone("a");
    c.let_members_meet();
    c
}

/// m4 decides a plan and dies before it has told m5. Zone a was only cut off, and replaces both.
pub(super) fn coordinator_returns_long_after() -> Cluster {
    let mut c = Cluster::builder("a a a b b").start();
    c.cut_zones("a", "b");
    let plan = c.plan(4, zone_a()).expect("a plan");
    lose(&mut c, |e| e.kind() == "Record");
    c.apply_emergency(&c.sign(&plan)).expect("the plan is decided");
    c.crash(4);
    c.clear_filters();
    c.heal();
    c.remove_sealed(1, 5);
    c.change(1, Change::Remove(MemberId(4)));
    c.put(1, "k", "long after");
    c.restart(4).expect("m4 starts");
    c.let_members_meet();
    c
}

/// m1 takes two members for a cluster of two, and m2 for one of three.
pub(super) fn founder_with_a_shorter_list() -> Cluster {
    let mut c = Cluster::builder("a a a")
        .configure(|config| config.founders.truncate(if config.member.id.0 == 1 { 2 } else { 3 }))
        .build();
    c.campaign(1).expect("m1 campaigns");
    c.let_members_meet();
    c
}

/// m1 and m2 go back to before an election, and use its term a second time.
pub(super) fn majority_restored_from_images() -> Cluster {
    let mut c = Cluster::builder("a a b").emergencies(false).start();
    let images = [1, 2].map(|id| (id, c.backup(id)));
    c.elect(2);
    c.put(2, "k", "before");
    c.expect_two_histories();
    c.cut_zones("a", "b");
    images.into_iter().for_each(|(id, image)| c.roll_back(id, image));
    c.restart_zone("a");
    c.elect(2);
    for _ in 0..3 {
        c.put(2, "k", "after");
    }
    c.heal();
    c.let_members_meet();
    c
}

/// The same, but they go through more terms than a registry counts by, and can send only a snapshot.
pub(super) fn restored_majority_outruns_the_remembered_terms() -> Cluster {
    let mut c = Cluster::builder("a a b").emergencies(false).windows(2, 128).start();
    let images = [1, 2].map(|id| (id, c.backup(id)));
    c.put(1, "k", "before");
    c.expect_two_histories();
    c.cut_zones("a", "b");
    images.into_iter().for_each(|(id, image)| c.roll_back(id, image));
    c.restart_zone("a");
    for id in [1, 2, 1, 2] {
        c.elect(id);
        c.put(id, "k", "after");
    }
    [1, 2].into_iter().for_each(|id| _ = c.compact(id));
    c.heal();
    c.let_members_meet();
    c
}

pub(super) fn member_started_in_another_zone() -> Cluster {
    let mut c = Cluster::builder("a a").commit_rule(CommitRule::CrossZone).start();
    c.change(1, Change::AddLearner { member: member_info(3, "b"), binary: binary("1.2.0") });
    c.spawn(3, "a", "1.2.0").expect("it starts on an empty disk");
    c.tick(2 * ELECTION_TICKS);
    c.change(1, Change::Promote(vec![MemberId(3)]));
    c
}

/// m1 and m2 are a majority of the founders, and two of the five voters that there are now.
pub(super) fn adopted_store_truncates_its_log() -> Cluster {
    let mut c =
        Cluster::builder("a a a").emergencies(false).adopting(true).durable_state(true).build();
    for id in c.ids() {
        c.deploy_layer(id);
        c.restart(id).expect("the layer opens a RawNode's disk");
    }
    c.elect(3);
    c.tick(3);
    c.found(3).expect("all are bare");
    c.tick(ELECTION_TICKS);
    [4, 5].into_iter().for_each(|id| _ = c.add_learner(3, id, "a", "1.2.0"));
    c.tick(3 * ELECTION_TICKS);
    c.change(3, Change::Promote(vec![MemberId(4), MemberId(5)]));
    c.tick(ELECTION_TICKS);
    c.partition(&[1, 2], &[3, 4, 5]);
    let started = [1, 2].map(|id| c.truncate_log(id).is_ok());
    c.tick(5 * ELECTION_TICKS);
    c.put(3, "k", "majority");
    if started[0] {
        c.put(1, "k", "minority");
    }
    c
}
