//! Each field of raft-rs's own configuration either works or is refused.

use raft_ext::raft::{Config, ReadOnlyOption};
use raft_ext::{Change, MemberId};
use raft_ext_harness::Cluster;

use crate::support::*;

type Setting = fn(&mut Config);

fn with(setting: Setting) -> raft_ext_harness::Builder {
    Cluster::builder("a a b").configure(move |config| setting(&mut config.raft))
}

/// This stops compiling when raft-rs gains a field, which then needs a case below.
#[test]
fn the_defaults_are_valid() {
    let defaults = Config::new(1);
    let Config {
        id: _,
        election_tick: _,
        heartbeat_tick: _,
        applied: _,
        max_size_per_msg: _,
        max_inflight_msgs: _,
        check_quorum: _,
        pre_vote: _,
        min_election_tick: _,
        max_election_tick: _,
        read_only_option: _,
        skip_bcast_commit: _,
        batch_append: _,
        priority: _,
        max_uncommitted_size: _,
        max_committed_size_per_ready: _,
    } = defaults;
    defaults.validate().unwrap();
}

#[test]
fn a_cluster_serves_and_recovers_at_the_edges_of_every_setting() {
    let settings: [Setting; 13] = [
        |raft| raft.id = 99,
        |raft| (raft.election_tick, raft.heartbeat_tick) = (3, 1),
        |raft| (raft.election_tick, raft.heartbeat_tick) = (10, 9),
        |raft| (raft.min_election_tick, raft.max_election_tick) = (15, 40),
        |raft| raft.max_size_per_msg = 0,
        |raft| raft.max_size_per_msg = u64::MAX,
        |raft| raft.max_inflight_msgs = 1,
        |raft| raft.skip_bcast_commit = true,
        |raft| raft.batch_append = true,
        |raft| raft.priority = i64::MAX,
        |raft| raft.priority = i64::MIN,
        |raft| (raft.max_size_per_msg, raft.max_uncommitted_size) = (0, 0),
        |raft| raft.max_committed_size_per_ready = 0,
    ];
    for setting in settings {
        let mut c = with(setting).start();
        c.write(2, "k");
        c.assert_reads(3, &["k"]);
        c.lose_zone("a", 3);
        c.fail_back("a", 3);
        c.assert_reads(1, &["k"]);
        c.finish();
    }
}

#[test]
fn a_setting_that_cannot_work_is_refused() {
    let settings: [Setting; 8] = [
        |raft| raft.election_tick = usize::MAX,
        |raft| raft.heartbeat_tick = 0,
        |raft| raft.min_election_tick = 1,
        |raft| raft.max_election_tick = usize::MAX,
        |raft| raft.max_inflight_msgs = usize::MAX,
        |raft| raft.read_only_option = ReadOnlyOption::LeaseBased,
        |raft| raft.max_uncommitted_size = 1,
        |raft| raft.applied = 1000,
    ];
    for (case, setting) in settings.into_iter().enumerate() {
        let mut c = start("a a b");
        c.reconfigure(1, move |config| setting(&mut config.raft));
        assert!(c.restart(1).is_err(), "case {case}");
    }
}

fn ranked(zones: &str, seed: u64, first: u64) -> Cluster {
    let rank = move |config: &mut raft_ext::Config| {
        config.raft.priority = (config.member.id.0 == first).into()
    };
    Cluster::builder(zones).seed(seed).configure(rank).build()
}

#[test]
fn a_member_with_a_priority_wins_where_its_vote_is_needed() {
    for seed in 0..cases(100) {
        let mut c = ranked("a b", seed, 2);
        assert_eq!(c.wait_leader(), 2, "seed {seed}");
        ranked("a a b", seed, 1).wait_leader();
    }
}

#[test]
fn a_hand_over_prefers_the_highest_priority_and_is_not_undone_by_one() {
    let mut c = ranked("a a b", 0, 3);
    c.elect(1);
    c.tick(ELECTION);
    c.must(1, Change::Demote(MemberId(1)));
    assert_eq!(c.wait_leader(), 3);
    c.node_mut(3).transfer_leader(MemberId(2)).unwrap();
    c.settle();
    assert_eq!(c.leader(), Some(2));
}

#[test]
fn a_hand_over_prefers_the_leaders_own_zone() {
    let mut c = start("a b a b");
    assert_eq!(c.node_mut(1).hand_over(), Some(MemberId(3)));
    assert_eq!(c.node_mut(2).hand_over(), None);
}
