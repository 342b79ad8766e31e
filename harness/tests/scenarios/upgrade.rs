//! The skew rule, rolling upgrades and feature gates.

use raft_ext::{Change, Event, Exclusion, MemberId, Outcome};
use raft_ext_harness::{Cluster, line};

use crate::membership::add;
use crate::support::*;

pub fn start_on(zones: &str, binary: &str) -> Cluster {
    Cluster::builder(zones).binary(binary).start()
}

pub fn swap_all(c: &mut Cluster, binary: &str) {
    for id in c.running() {
        c.swap_binary(id, binary);
    }
}

/// Asserts that member `id` will not start on `binary`, names `lines` and touches no data.
#[track_caller]
pub fn assert_will_not_start(c: &mut Cluster, id: u64, binary: &str, lines: &[&str]) {
    if c.is_up(id) {
        c.stop(id);
    }
    let before = c.image(id).clone();
    assert_mentions(c.restart_on(id, binary).unwrap_err(), lines);
    assert!(*c.image(id) == before);
}

fn waiting_for(c: &mut Cluster) -> String {
    c.tick(5 * ELECTION);
    let leader = c.wait_leader();
    c.status(leader).version_wait.unwrap().to_string()
}

#[test]
fn the_cluster_version_rises_by_itself_once_the_last_member_is_upgraded() {
    let mut c = start("a a b b:learner");
    for id in [1, 2, 3] {
        c.swap_binary(id, "1.3.0");
    }
    assert_mentions(waiting_for(&mut c), &["4"]);
    assert!(c.node(1).is_active(line("1.2")) && !c.node(1).is_active(line("1.3")));
    refused(c.append(1, "1.3", "k", "early"), "line_inactive");

    c.swap_binary(4, "1.3.0-rc.1");
    c.await_version("1.3");
    assert!(c.append(2, "1.3", "k", "v").is_written());
    assert!(
        c.saw(4, |e| matches!(e, Event::ClusterVersionChanged { line: l } if *l == line("1.3")))
    );
    c.finish();
}

#[test]
fn the_raise_waits_for_an_upgraded_member_that_is_down() {
    let mut c = start("a a a b b");
    c.swap_binary(5, "1.3.0");
    c.crash(5);
    swap_all(&mut c, "1.3.0");
    assert_mentions(waiting_for(&mut c), &["5"]);
    assert_eq!(c.cluster_version(1), "1.2");
    c.restart_on(5, "1.2.0").unwrap();
    c.tick(5 * ELECTION);
    c.finish();
    assert_eq!((c.running().len(), c.cluster_version(5).as_str()), (5, "1.2"));
}

#[test]
fn a_hold_outlasts_restarts_and_lets_any_member_roll_back() {
    let mut c = start("a a b");
    c.must(2, Change::HoldVersion);
    swap_all(&mut c, "1.3.0");
    assert_mentions(waiting_for(&mut c), &["h"]);
    assert!(c.registry(1).is_held() && c.compact(1));
    c.swap_binary(1, "1.2.0");
    c.swap_binary(1, "1.3.0");
    c.finish();
    assert_eq!(c.cluster_version(1), "1.2");
    c.must(3, Change::ReleaseVersion);
    c.await_version("1.3");
    assert_will_not_start(&mut c, 1, "1.2.0", &["1.3", "1.4"]);
}

#[test]
fn a_binary_outside_the_window_refuses_to_start() {
    let mut c = start("a a b");
    for compacted in [false, true] {
        assert!(!compacted || c.compact(3));
        for binary in ["1.1.9", "1.4.0", "2.0.0", "2.3.0", "0.2.0"] {
            assert_will_not_start(&mut c, 3, binary, &["1.2", "1.3"]);
        }
        c.restart(3).unwrap();
        c.finish();
    }
}

#[test]
fn founders_on_two_lines_start_at_the_lower() {
    let builder = Cluster::builder("a a b").binary("1.3.0");
    let mut c = builder.member_binary(3, "1.2.0").start();
    assert_eq!(c.cluster_version(1), "1.2");
    c.swap_binary(3, "1.3.0");
    c.await_version("1.3");
}

#[test]
fn a_joiner_that_runs_another_binary_than_was_declared_is_kept_out_and_told_why() {
    let mut c = start("a a b");
    c.must(1, add(4, "b", "1.2.0"));
    c.spawn(4, "b", "1.4.0").unwrap();
    c.run_until("4 stops", |c| !c.is_up(4));
    let Some(Exclusion::Version(refusal)) = c.exclusion(4) else {
        panic!("{:?}", c.exclusion(4));
    };
    assert_mentions(refusal, &["1.4", "1.2", "1.3"]);
    c.restart_on(4, "1.3.0").unwrap();
    c.finish();
    assert!(c.is_up(4));
}

/// Every member runs 1.3, and the raise is about to be proposed. `race` runs at each later step.
fn race_the_raise(race: impl Fn(&mut Cluster)) {
    for steps in 0.. {
        let mut c = start("a a b");
        c.must(1, Change::HoldVersion);
        swap_all(&mut c, "1.3.0");
        c.elect(1);
        c.finish();
        c.start_change(1, Change::ReleaseVersion).unwrap();
        let raised = |c: &Cluster| c.ids().iter().all(|&id| c.cluster_version(id) == "1.3");
        let mut left = steps;
        c.step_until("the chosen step", |c| {
            left -= 1;
            left < 0 || raised(c)
        });
        let last = raised(&c);
        println!("racing after {steps} steps");
        race(&mut c);
        if last {
            break;
        }
    }
}

#[test]
fn v3_a_join_on_the_old_line_either_stops_the_raise_or_is_refused() {
    race_the_raise(|c| {
        let joined = matches!(c.add_learner(2, 4, "b", "1.2.0"), Outcome::Applied { .. });
        c.tick(5 * ELECTION);
        assert_eq!(c.cluster_version(1), if joined { "1.2" } else { "1.3" });
        assert_eq!(c.append(1, "1.3", "k", "v").is_written(), !joined);
        c.finish();
    });
}

#[test]
fn v3_a_restart_on_the_old_line_either_stops_the_raise_or_is_refused() {
    race_the_raise(|c| {
        let _refused_or_not = c.restart_on(3, "1.2.0");
        c.tick(5 * ELECTION);
        let raised = c.append(1, "1.3", "k", "v").is_written();
        c.tick(5 * ELECTION);
        assert_eq!(c.is_up(3), !raised);
        c.restart_on(3, "1.3.0").unwrap();
        c.await_version("1.3");
        c.finish();
    });
}

#[test]
fn a_snapshot_carries_the_line_it_was_written_at() {
    let mut c = start("a a b");
    let written_at = |c: &mut Cluster| {
        assert!(c.compact(1));
        let snapshot = c.image(1).snapshot.as_ref().unwrap();
        raft_ext::Checkpoint::from_snapshot(snapshot).unwrap().0.line()
    };
    c.swap_binary(1, "1.3.0");
    assert_eq!(written_at(&mut c), line("1.2"));
    swap_all(&mut c, "1.3.0");
    c.await_version("1.3");
    c.finish();
    assert_eq!(written_at(&mut c), line("1.3"));
}

#[test]
fn a_zone_lost_in_mid_upgrade_holds_back_the_raise_and_returns_on_the_binary_it_had() {
    let mut c = start("a a b");
    c.swap_binary(3, "1.3.0");
    c.lose_zone("a", 3);
    c.tick(5 * ELECTION);
    assert_eq!(c.cluster_version(3), "1.2");
    assert_mentions(c.status(3).version_wait.unwrap(), &["1.3", "fenced", "1, 2"]);

    c.fail_back("a", 3);
    [1, 2].into_iter().for_each(|id| c.swap_binary(id, "1.3.0"));
    c.await_version("1.3");
    c.finish();
}

#[test]
fn the_raise_follows_the_removal_of_fenced_members_and_their_losses_still_count() {
    let mut c = start("a a b");
    c.swap_binary(3, "1.3.0");
    c.cut_zones("a", "b");
    c.write(1, "lost");
    c.lose_zone("a", 3);
    c.must(3, Change::Remove(MemberId(1)));
    c.tick(5 * ELECTION);
    assert_eq!(c.cluster_version(3), "1.2");
    c.must(3, Change::Remove(MemberId(2)));
    c.await_version("1.3");

    c.heal();
    c.restart_zone("a");
    c.run_until("the count is final", |c| c.status(3).losses.potential.is_some());
    assert_eq!(c.status(3).losses.potential, Some(1));
    assert_eq!(c.quarantined_keys(1), ["lost"]);
    c.verify();
}

#[test]
fn a_raise_that_only_the_lost_zone_saw_is_lost_with_its_entries() {
    let mut c = start("a a b");
    c.must(1, Change::HoldVersion);
    swap_all(&mut c, "1.3.0");
    c.elect(1);
    c.drop_where(|e| e.to().0 == 3 && e.kind() == "MsgAppend");
    c.must(1, Change::ReleaseVersion);
    c.run_until("the raise", |c| c.cluster_version(1) == "1.3");
    assert!(c.append(1, "1.3", "k", "v").is_written());
    c.lose_zone("a", 3);
    c.clear_filters();
    c.swap_binary(3, "1.2.0");

    c.fail_back("a", 3);
    c.finish();
    assert_eq!(c.cluster_version(1), "1.2");
    assert_eq!(c.quarantined_keys(1), ["k"]);
    c.swap_binary(1, "1.2.0");
    c.must(3, Change::Demote(MemberId(1)));
    c.finish();
}
