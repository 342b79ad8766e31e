//! Downgrades: validate, enable, readiness, join policies, cancel and the end.

use raft_ext::{Change, Event, JoinPolicy, MemberId, Role};
use raft_ext_harness::{Cluster, Reply, Stage, line};

use crate::membership::add;
use crate::support::*;
use crate::upgrade::{assert_will_not_start, start_on, swap_all};

pub fn downgrade(target: &str) -> Change {
    Change::EnableDowngrade { target: line(target), join: JoinPolicy::TargetOrNext }
}

fn is_ready(c: &Cluster, view: u64, id: u64) -> bool {
    c.registry(view).member(MemberId(id)).unwrap().downgrade_ready
}

fn await_ready(c: &mut Cluster) {
    c.run_until("the running members are ready", |c| {
        c.running().iter().all(|&id| is_ready(c, id, id))
    });
}

fn await_end(c: &mut Cluster) {
    c.run_until("the downgrade ends", |c| {
        c.running().iter().all(|&id| c.registry(id).downgrade().is_none())
    });
}

/// A cluster raised from 1.2 to 1.3 that holds an entry which only 1.3 can decode.
fn raised(zones: &str) -> Cluster {
    let mut c = start(zones);
    swap_all(&mut c, "1.3.0");
    c.await_version("1.3");
    c.elect(1);
    assert!(c.append(1, "1.3", "k", "new").is_written());
    c
}

#[test]
fn v1_a_downgrade_waits_for_each_member_and_no_old_binary_meets_new_data() {
    let mut c = raised("a a a b b");
    c.stop(5);
    c.must(1, downgrade("1.2"));
    await_ready(&mut c);
    assert!(!is_ready(&c, 1, 5));
    assert_will_not_start(&mut c, 5, "1.2.0", &["1.3"]);
    swap_all(&mut c, "1.2.0");
    c.join(1, 6, "b", "1.2.0");
    c.finish();
    assert!(c.image(6).snapshot.is_some());
    let leader = c.wait_leader();
    assert_mentions(c.status(leader).version_wait.unwrap(), &["5"]);

    c.restart(5).unwrap();
    await_ready(&mut c);
    assert!(c.registry(1).downgrade().is_some());
    c.swap_binary(5, "1.2.0");
    await_end(&mut c);
    c.restart_all();
    c.finish();
    assert!(c.ids().iter().all(|&id| c.value(id, "k").as_deref() == Some("new")));
}

#[test]
fn v2_a_ready_member_starts_on_the_target_and_on_the_line_it_left_and_on_no_other() {
    let mut c = raised("a a b");
    c.must(1, downgrade("1.2"));
    await_ready(&mut c);
    for binary in ["1.1.0", "1.4.0"] {
        assert_will_not_start(&mut c, 3, binary, &["1.2", "1.3"]);
    }
    c.restart(3).unwrap();
    for binary in ["1.2.0", "1.3.0"] {
        c.swap_binary(3, binary);
        c.write(3, binary);
    }
    c.finish();
}

#[test]
fn v4_nothing_puts_three_lines_in_a_cluster() {
    let mut c = start_on("a a b", "3.4.0");
    c.swap_binary(3, "3.5.0");
    c.finish();
    let text = refused(c.change(1, add(4, "b", "3.6.0")), "skew");
    assert_mentions(text, &["member 4", "3.6", "3.4", "3.5"]);
    let outcome = c.change(1, downgrade("3.3"));
    assert_mentions(outcome.refusal().unwrap(), &["member 3", "3.4", "3.5"]);

    c.swap_binary(3, "3.4.0");
    c.must(1, downgrade("3.3"));
    await_ready(&mut c);
    assert_will_not_start(&mut c, 3, "3.5.0", &["member 3", "3.3", "3.4"]);
    c.restart(3).unwrap();
    c.tick(20 * ELECTION);
    assert!(c.ids().iter().all(|&id| c.cluster_version(id) == "3.3"));
}

#[test]
fn validating_changes_nothing_and_allows_only_the_line_before() {
    let c = raised("a a b");
    let before = c.images();
    c.node(2).check_change(&downgrade("1.2")).unwrap();
    for target in ["1.1", "1.3", "1.4", "0.2"] {
        assert_mentions(c.node(2).check_change(&downgrade(target)).unwrap_err(), &["1.2"]);
    }
    assert!(c.images() == before && c.registry(2).downgrade().is_none());
}

#[test]
fn a_second_downgrade_must_wait_for_the_first() {
    let mut c = raised("a a b");
    c.must(1, downgrade("1.2"));
    refused(c.change(2, downgrade("1.1")), "downgrading");
    await_ready(&mut c);
    swap_all(&mut c, "1.2.0");
    await_end(&mut c);
    c.must(2, downgrade("1.1"));
    await_ready(&mut c);
    swap_all(&mut c, "1.1.0");
    await_end(&mut c);
    c.finish();
}

#[test]
fn a_member_is_ready_only_once_its_new_log_is_gone_and_restarts_on_what_it_had() {
    let mut c = raised("a a b");
    c.pause(3, Stage::Snapshot);
    c.must(1, downgrade("1.2"));
    c.tick(5 * ELECTION);
    assert!(is_ready(&c, 1, 2) && !is_ready(&c, 1, 3));
    assert!(c.snapshot(3));
    c.tick(5 * ELECTION);
    assert!(!is_ready(&c, 1, 3));
    assert_will_not_start(&mut c, 3, "1.2.0", &["1.3"]);
    c.restart(3).unwrap();
    await_ready(&mut c);
    c.swap_binary(3, "1.2.0");
    c.finish();
}

#[test]
fn a_new_old_member_is_never_sent_the_log_of_a_leader_that_is_not_ready() {
    let mut c = raised("a a b");
    c.pause(1, Stage::Snapshot);
    c.must(1, downgrade("1.2"));
    c.must(1, add(4, "b", "1.2.0"));
    c.spawn(4, "b", "1.2.0").unwrap();
    c.tick(5 * ELECTION);
    assert!(c.is_up(4) && c.image(4).entries.is_empty());
    c.resume(1, Stage::Snapshot);
    c.finish();
    assert_eq!(c.value(4, "k").as_deref(), Some("new"));
}

#[test]
fn the_join_policy_binds_new_members_and_not_restarts() {
    for (join, next_may_join) in [(JoinPolicy::TargetOrNext, true), (JoinPolicy::TargetOnly, false)]
    {
        let mut c = raised("a a b");
        let target = line("1.2");
        c.must(1, Change::EnableDowngrade { target, join });
        let outcome = c.add_learner(2, 4, "b", "1.3.0");
        assert_eq!(outcome.refusal().is_none(), next_may_join, "{outcome:?}");
        refused(c.change(2, add(6, "b", "1.4.0")), "skew");
        c.join(2, 5, "b", "1.2.0");
        c.restart(3).unwrap();
        c.finish();
        assert!(c.is_up(3));
    }
}

#[test]
fn after_a_cancel_the_version_rises_again_once_every_member_allows_it() {
    let mut c = raised("a a b");
    c.must(1, downgrade("1.2"));
    await_ready(&mut c);
    c.swap_binary(3, "1.2.0");
    c.must(3, Change::CancelDowngrade);
    c.tick(10 * ELECTION);
    assert_eq!(c.cluster_version(1), "1.2");
    c.swap_binary(3, "1.3.0");
    c.await_version("1.3");
    assert!(c.append(3, "1.3", "k", "again").is_written());
    assert_will_not_start(&mut c, 2, "1.2.0", &["1.3"]);
}

#[test]
fn readiness_for_a_cancelled_downgrade_does_not_count_for_the_next() {
    let mut c = raised("a a b");
    c.must(1, downgrade("1.2"));
    await_ready(&mut c);
    c.pause(3, Stage::Snapshot);
    c.must(1, Change::CancelDowngrade);
    c.await_version("1.3");
    assert!(c.append(1, "1.3", "k", "again").is_written());
    c.must(1, downgrade("1.2"));
    c.tick(5 * ELECTION);
    assert!(!is_ready(&c, 1, 3));
    assert_will_not_start(&mut c, 3, "1.2.0", &["1.3"]);
}

#[test]
fn a_cluster_crosses_a_major_version_and_comes_back() {
    let mut c = start_on("a a b", "3.9.0");
    refused(c.change(1, add(4, "b", "4.0.0/3.8")), "skew");
    assert_will_not_start(&mut c, 3, "4.0.0", &["3.9"]);
    c.restart(3).unwrap();
    for _ in 0..2 {
        swap_all(&mut c, "4.0.0/3.9");
        c.await_version("4.0");
        assert!(c.append(1, "4.0", "k", &c.now().to_string()).is_written());
        c.must(1, downgrade("3.9"));
        await_ready(&mut c);
        swap_all(&mut c, "3.9.0");
        await_end(&mut c);
        c.finish();
        assert_eq!(c.cluster_version(2), "3.9");
    }
}

#[test]
fn a_gated_entry_that_races_a_downgrade_takes_effect_on_all_members_or_none() {
    let mut endings = Vec::new();
    for steps in 0.. {
        let mut c = raised("a a b");
        c.start_change(2, downgrade("1.2")).unwrap();
        let mut left = steps;
        c.step_until("the chosen step", |_| {
            left -= 1;
            left < 0
        });
        let append = c.start_append(3, "1.3", "raced", "v");
        let reply = c.wait(append);
        await_ready(&mut c);
        c.finish();
        for id in c.ids() {
            assert_eq!(c.value(id, "raced").is_some(), reply.is_written());
            let voided = c.saw(id, |e| matches!(e, Event::EntryVoided { .. }));
            assert_eq!(voided, matches!(reply, Reply::Voided));
        }
        swap_all(&mut c, "1.2.0");
        c.finish();
        endings.push(match reply {
            Reply::Written { .. } => "written",
            Reply::Voided => "voided",
            _ => break,
        });
    }
    assert_eq!(endings.last(), Some(&"voided"));
}

#[test]
fn a_zone_lost_in_mid_downgrade_returns_on_the_binary_it_had() {
    let mut c = raised("a a b");
    c.pause(2, Stage::Snapshot);
    c.must(1, downgrade("1.2"));
    c.run_until("3 is ready", |c| is_ready(c, 3, 3));
    c.swap_binary(3, "1.2.0");
    c.lose_zone("a", 3);
    c.write(3, "degraded");
    assert_will_not_start(&mut c, 2, "1.2.0", &["1.3"]);
    c.fail_back("a", 3);
    c.tick(5 * ELECTION);
    swap_all(&mut c, "1.2.0");
    await_end(&mut c);
    c.finish();
    assert_eq!(c.with_role(2, Role::Voter), [1, 2, 3]);
    c.assert_reads(2, &["degraded"]);
}

/// After two downgrades, no binary that is admitted could open a fenced member's data.
#[test]
fn no_downgrade_begins_while_a_member_is_fenced() {
    let mut c = raised("a a b");
    c.lose_zone("a", 3);
    refused(c.node(3).check_change(&downgrade("1.2")), "member_fenced");
    refused(c.change(3, downgrade("1.2")), "member_fenced");
    c.bring_back("a", 3);
    c.must(3, downgrade("1.2"));
}

#[test]
fn a_downgrade_that_only_the_lost_zone_saw_keeps_its_old_binaries_out() {
    let mut c = raised("a a b");
    c.cut_zones("a", "b");
    c.must(1, downgrade("1.2"));
    c.run_until("2 is ready", |c| is_ready(c, 2, 2));
    c.swap_binary(2, "1.2.0");
    c.lose_zone("a", 3);
    assert!(c.append(3, "1.3", "k", "more").is_written());
    c.heal();
    c.restart_zone("a");
    c.await_role(3, &[1], Role::Learner);
    c.tick(10 * ELECTION);
    assert_eq!(c.with_role(3, Role::Fenced), [2]);
    c.restart_on(2, "1.3.0").unwrap();
    c.await_role(3, &[2], Role::Learner);
    c.finish();
    assert_eq!(c.value(2, "k").as_deref(), Some("newmore"));
}
