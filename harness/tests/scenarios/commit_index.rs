//! What a member believes to be committed decides the layout that it campaigns under.

use raft_ext::{Change, CommitRule, Verdict};
use raft_ext_harness::{Cluster, Reply, Stage};

use crate::support::*;

/// If `id` is elected, a write reaches it before its first append has got through.
fn put_on_election(c: &mut Cluster, id: u64) -> Option<Reply> {
    let first_appends = c.drop_where(move |e| e.from().0 == id && e.kind() == "MsgAppend");
    let is_elected = c.try_run_until(30 * ELECTION, |c| c.node(id).is_leader());
    let put = is_elected.then(|| c.start_put(id, "late", "late"));
    c.settle();
    c.remove_filter(first_appends);
    put.map(|put| c.wait(put))
}

/// m2's disk hangs while it is given a new term, and then the whole of `change`.
fn change_behind_a_slow_disk(c: &mut Cluster, leader: u64, change: Change) {
    c.tick(3 * ELECTION);
    c.pause(2, Stage::Disk);
    c.elect(leader);
    c.tick(3 * ELECTION);
    c.must(leader, change);
    c.tick(3 * ELECTION);
}

#[test]
fn two_of_five_voters_commit_nothing() {
    for seed in 0..20 {
        let builder = Cluster::builder("a a a a:learner a:learner").emergencies(false);
        let mut c = builder.tells_applied(false).seed(seed).start();
        change_behind_a_slow_disk(&mut c, 3, Change::Promote(ids(&[4, 5])));
        c.partition(&[1, 2], &[3, 4, 5]);
        c.resume(2, Stage::Disk);
        c.write(3, "majority");
        assert!(put_on_election(&mut c, 2).is_none(), "{}", c.timeline());
        c.verify();
    }
}

#[test]
fn a_settled_cross_zone_rule_binds_every_later_leader() {
    for seed in 0..20 {
        let mut c = Cluster::builder("a a b").tells_applied(false).seed(seed).start();
        c.elect(3);
        change_behind_a_slow_disk(&mut c, 1, Change::SetCommitRule(CommitRule::CrossZone));
        c.cut_zones("a", "b");
        c.crash(1);
        c.resume(2, Stage::Disk);
        c.tick(1);
        c.restart(1).unwrap();
        let reply = put_on_election(&mut c, 2);
        assert!(!reply.is_some_and(|reply| reply.is_written()), "{}", c.timeline());
        assert_eq!(c.recover(3, lost("a")).unwrap().verdict(), Verdict::Lossless);
        c.verify();
    }
}

/// The last release could leave such a disk, and so can a store that saves its commit index late.
#[test]
fn a_log_that_holds_a_whole_change_needs_no_commit_index_to_show_it() {
    let mut c = Cluster::builder("a a a a:learner a:learner").emergencies(false).start();
    let before = c.status(2).commit_index;
    c.promote(1, &[4, 5]);
    c.tick(ELECTION);
    c.stop(2);
    let mut image = c.backup(2);
    image.hard_state.commit = before;
    c.swap_disk(2, image);
    c.partition(&[1, 2], &[3, 4, 5]);
    c.restart(1).unwrap();
    c.restart(2).unwrap();
    assert_eq!(c.registry(2).conf_state().voters, [1, 2, 3, 4, 5]);
    assert!(put_on_election(&mut c, 2).is_none(), "{}", c.timeline());
    c.verify();
}

/// m2 holds a write of term 1 that term 3 commits, and crashes with term 2 on its disk.
/// An append from m3, which led term 2 and has another entry there, then reaches it late.
#[test]
fn a_deposed_leader_is_not_taken_for_another_history_by_a_machine_that_outlived_its_term() {
    let mut c = Cluster::builder("a a a a a").emergencies(false).durable_state(true).start();
    c.partition(&[1, 2], &[3, 4, 5]);
    c.start_put(1, "k", "v");
    c.settle();

    c.drop_where(|e| e.kind() == "MsgRequestPreVote" && ![1, 3].contains(&e.from().0));
    c.hold_where(|e| e.from().0 == 3 && e.kind() == "MsgAppend");
    c.reconnect(2, 3);
    c.elect(3);
    c.settle();
    c.isolate(3);
    c.run_until("m1 steps down", |c| !c.node(1).is_leader());

    c.pause(2, Stage::Disk);
    c.mend(&[1], &[4, 5]);
    c.elect(1);
    c.tick(ELECTION);
    c.crash(2);
    c.restart(2).unwrap();
    let late = c.take_held().into_iter().find(|e| e.to().0 == 2).unwrap();
    c.deliver(late).ok();

    c.clear_filters();
    c.heal();
    c.tick(2 * ELECTION);
    c.elect(3);
    c.write(3, "later");
    c.tick(50 * ELECTION);
    let seen = (c.value(2, "later"), c.status(2).alarms, c.status(3).alarms);
    assert_eq!(seen, (Some("later".into()), vec![], vec![]), "{}", c.timeline());
    c.finish();
}
