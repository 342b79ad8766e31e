//! Members whose disk was wiped, rolled back, cut short or taken from elsewhere.

use raft_ext::{Change, ClusterId, Event, Exclusion, MemberId, Role};
use raft_ext_harness::{Cluster, Stage};

use crate::support::*;

fn assert_told_how_to_rejoin(c: &mut Cluster, id: u64) {
    c.run_until("it stops", |c| !c.is_up(id));
    let exclusion = c.exclusion(id).unwrap();
    assert!(matches!(exclusion, Exclusion::DiskLost), "{exclusion}");
    assert_mentions(exclusion.to_string().to_lowercase(), &["remove", "new id"]);
}

#[test]
fn m1_a_wiped_follower_is_told_how_to_rejoin_and_that_works() {
    for emergencies in [false, true] {
        let mut c = Cluster::builder("a a b").emergencies(emergencies).start();
        c.write(1, "k");
        c.wipe(3);
        c.restart(3).unwrap();
        assert_told_how_to_rejoin(&mut c, 3);
        c.must(1, Change::Remove(MemberId(3)));
        c.join(1, 4, "b", "1.2.0");
        c.promote(1, &[4]);
        c.assert_reads(4, &["k"]);
        c.finish();
    }
}

#[test]
fn m1_a_wiped_follower_cannot_elect_a_member_that_lacks_a_committed_write() {
    let mut c = Cluster::builder("a a b").emergencies(false).start();
    c.isolate(2);
    c.write(1, "k");
    c.crash(1);
    c.wipe(3);
    c.heal();
    c.restart(3).unwrap();
    c.tick(20 * ELECTION);
    assert_eq!(c.leader(), None);
    assert_told_how_to_rejoin(&mut c, 3);
    c.restart(1).unwrap();
    c.finish();
    c.assert_reads(2, &["k"]);
}

#[test]
fn a_rolled_back_member_is_detected_and_stays_out_across_restarts() {
    let mut c = start("a a b");
    let backup = c.backup(3);
    c.write_many(1, "k", 3);
    c.roll_back(3, backup);
    c.restart(3).unwrap();
    assert_told_how_to_rejoin(&mut c, 3);

    c.crash(1);
    if c.restart(3).is_ok() {
        c.tick(20 * ELECTION);
    }
    assert!(!c.is_up(3) && c.leader().is_none());
    c.verify();
}

#[test]
fn a_wiped_member_is_no_survivor() {
    let mut c = start_cross_zone("a a a b b");
    c.isolate(4);
    c.write(1, "k");
    c.crash_zone("a");
    c.wipe(5);
    c.heal();
    c.restart(5).unwrap();
    let plan = c.recover(4, lost("a")).unwrap();
    assert_eq!((survivors_of(&plan), plan.verdict()), (vec![4], raft_ext::Verdict::MayLose));
}

#[test]
fn a_fenced_member_that_returns_wiped_leaves_the_loss_unknown() {
    let mut c = start("a a b");
    c.cut_zones("a", "b");
    c.write(1, "lost");
    c.lose_zone("a", 3);
    c.heal();
    for id in [1, 2] {
        c.wipe(id);
        c.restart(id).unwrap();
    }
    assert_told_how_to_rejoin(&mut c, 1);
    c.tick(5 * ELECTION);
    assert_eq!(c.status(3).losses.potential, None);
    assert_eq!(c.with_role(3, Role::Fenced), [1, 2]);
}

#[test]
fn m2_a_crash_after_any_write_of_a_snapshot_install_reopens() {
    for writes in 0.. {
        let mut c = start("a a b");
        c.isolate(3);
        c.write(1, "in-snapshot");
        assert!(c.compact(1));
        c.write(1, "in-log");
        c.pause(3, Stage::Disk);
        c.heal();
        for _ in 0..writes {
            c.tick(2);
            c.persist_one(3);
        }
        let done = c.image(3).last_index() == c.image(1).last_index();
        c.restart(3).unwrap();
        c.finish();
        c.assert_reads(3, &["in-snapshot", "in-log"]);
        if done {
            break;
        }
    }
}

#[test]
fn m2_a_log_that_ends_before_its_commit_index_is_a_typed_error() {
    let mut c = start("a a b");
    c.write_many(1, "k", 5);
    c.stop(3);
    let mut disk = c.backup(3);
    disk.entries.truncate(disk.entries.len() - 2);
    c.roll_back(3, disk.clone());
    assert_mentions(c.restart(3).unwrap_err(), &["log"]);
    assert!(*c.image(3) == disk);
}

fn other_cluster() -> Cluster {
    let builder = Cluster::builder("a a b").seed(99);
    let mut other = builder.configure(|c| c.cluster = ClusterId(0xbad)).start();
    other.elect(2);
    other.elect(1);
    other.write_many(1, "foreign", 10);
    other
}

#[test]
fn a_disk_of_another_member_or_cluster_is_refused_at_start() {
    let mut c = start("a a b");
    for (disk, word) in [(c.backup(2), "member 2"), (other_cluster().backup(3), "bad")] {
        c.roll_back(3, disk.clone());
        assert_mentions(c.restart(3).unwrap_err(), &[word]);
        assert!(*c.image(3) == disk);
    }
}

#[test]
fn messages_of_another_cluster_are_dropped_and_reported() {
    let (mut c, mut other) = (start("a a b"), other_cluster());
    let before = c.images();
    other.hold_where(|_| true);
    other.tick(3 * ELECTION);
    for envelope in other.take_held() {
        assert!(c.deliver(envelope).is_err());
    }
    c.tick(2);
    assert!(c.images() == before);
    assert!(c.saw(3, |e| matches!(e, Event::ForeignCluster { .. })));
    c.write(3, "k");
}
