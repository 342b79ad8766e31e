//! Membership changes, and the refusal of those that would hurt.

use raft_ext::{Change, Event, Exclusion, MemberId, Outcome, Role};
use raft_ext_harness::{Cluster, Stage, binary, member_info};

use crate::support::*;

pub fn add(id: u64, zone: &str, version: &str) -> Change {
    Change::AddLearner { member: member_info(id, zone), binary: binary(version) }
}

fn set_address(id: u64, address: &str) -> Change {
    Change::SetAddress { id: MemberId(id), address: address.parse().unwrap() }
}

#[test]
fn m3_a_member_that_replays_the_whole_log_finds_the_same_members() {
    let mut c = start("a");
    for (id, zone) in [(2, "a"), (3, "a"), (4, "b")] {
        c.join(1, id, zone, "1.2.0");
        c.promote(1, &[id]);
    }
    c.must(2, Change::Remove(MemberId(1)));
    c.run_until("1 stops", |c| !c.is_up(1));
    c.join(2, 5, "b", "1.2.0");
    c.finish();
    assert_eq!(c.with_role(5, Role::Voter), [2, 3, 4]);

    c.lose_zone("a", 4);
    c.join(4, 6, "b", "1.2.0");
    c.finish();
    assert_eq!(c.with_role(6, Role::Voter), [4]);
    assert_eq!(c.with_role(6, Role::Fenced), [2, 3]);
    assert!([5, 6].iter().all(|&id| c.image(id).snapshot.is_none()));
}

#[test]
fn m4_a_joint_configuration_ends_by_itself_whenever_the_leader_is_lost() {
    let mut promoted = 0;
    for steps in 0.. {
        let mut c = start("a a b a:learner b:learner");
        c.tick(2 * ELECTION);
        let last = c.status(1).last_index;
        c.start_change(1, Change::Promote(ids(&[4, 5]))).unwrap();
        c.step_until("it commits", |c| c.status(1).commit_index > last);
        let quiet = (0..steps).any(|_| !c.step());
        c.crash(1);
        c.finish();
        assert!(!c.registry(2).is_joint(), "after {steps} steps");
        promoted += usize::from(c.with_role(2, Role::Voter).len() == 5);
        if quiet {
            assert_eq!(promoted, steps + 1);
            break;
        }
    }
}

#[test]
fn m5_a_learner_that_missed_its_promotion_still_helps_to_elect_a_leader() {
    let mut c = start("a a b:learner");
    c.tick(2 * ELECTION);
    let last = c.status(1).last_index;
    c.start_change(1, Change::Promote(ids(&[3]))).unwrap();
    c.step_until("it is appended", |c| c.status(1).last_index > last);
    c.isolate(3);
    c.await_role(2, &[3], Role::Voter);
    assert_eq!(c.with_role(3, Role::Learner), [3]);
    c.stop(1);
    c.heal();
    assert_eq!(c.wait_leader(), 2);
    c.write(3, "k");
    c.finish();
}

/// The configuration that raft-rs holds shows in whom its leader tracks and who can win.
fn assert_raft_agrees(c: &mut Cluster, voters: &[u64], learners: &[u64]) {
    c.finish();
    let leader = c.wait_leader();
    let conf = c.registry(leader).conf_state();
    assert_eq!((&conf.voters[..], &conf.learners[..]), (voters, learners));
    let peers = c.status(leader).peers;
    let tracked = peers.iter().filter(|p| p.matched.is_some() && p.id.0 != leader);
    assert_eq!(tracked.count() + 1, voters.len() + learners.len());
    assert!(learners.iter().all(|&id| c.campaign(id).is_err()));
    voters.iter().rev().for_each(|&id| c.elect(id));
}

#[test]
fn m6_a_learners_new_address_and_version_survive_promotion_snapshot_and_restart() {
    let mut c = start("a a b b:learner");
    c.must(1, set_address(4, "moved:9"));
    assert_raft_agrees(&mut c, &[1, 2, 3], &[4]);
    c.swap_binary(4, "1.2.7");
    assert_raft_agrees(&mut c, &[1, 2, 3], &[4]);
    c.promote(1, &[4]);
    assert_raft_agrees(&mut c, &[1, 2, 3, 4], &[]);
    assert!(c.ids().into_iter().all(|id| c.compact(id)));
    c.swap_binary(4, "1.3.0");
    assert_raft_agrees(&mut c, &[1, 2, 3, 4], &[]);

    let registry = c.registry(4);
    let member = registry.member(MemberId(4)).unwrap();
    assert_eq!(member.info.address.as_str(), "moved:9");
    assert_eq!(member.binary, Some(binary("1.3.0")));
    assert!(c.node(2).peers().contains(&member.info));
}

#[test]
fn m7_a_learner_added_after_compaction_gets_a_fresh_snapshot() {
    let mut c = start("a a b");
    let last = c.write(1, "k");
    assert!(c.compact(1));
    c.join(1, 4, "b", "1.2.0");
    c.finish();
    assert!(c.image(4).snapshot.as_ref().unwrap().get_metadata().index > last);
    assert_eq!(c.value(4, "k").as_deref(), Some("k"));
}

#[test]
fn m8_a_dead_learner_is_not_promoted_however_close_it_was() {
    let mut c = start("a a b b:learner");
    c.write_many(1, "k", 1000);
    c.tick(2 * ELECTION);
    c.crash(4);
    let text = refused(c.change(1, Change::Promote(ids(&[4]))), "no_answer");
    assert_mentions(text, &["4"]);
    assert_eq!(c.with_role(1, Role::Learner), [4]);
}

#[test]
fn a_live_learner_is_promoted_only_after_its_lag_has_stayed_small() {
    let builder = Cluster::builder("a a b b:learner");
    let mut c = builder.configure(|config| config.promotion_lag = 10).start();
    c.write_many(1, "k", 1000);
    let slow = c.drop_where(|e| e.to().0 == 4 && e.kind() == "MsgAppend");
    c.write_many(1, "behind", 11);
    c.tick(2 * ELECTION);
    refused(c.change(1, Change::Promote(ids(&[4]))), "lagging");

    c.remove_filter(slow);
    c.run_until("4 catches up", |c| c.applied(4) == c.applied(1));
    let caught_up = c.now();
    while c.change(1, Change::Promote(ids(&[4]))).refusal().is_some() {
        assert!(c.now() < caught_up + 5 * ELECTION);
        c.tick(1);
    }
    assert!(c.now() >= caught_up + 3);
    assert_eq!(c.with_role(1, Role::Voter), [1, 2, 3, 4]);
}

#[test]
fn a_change_that_makes_no_sense_is_refused_on_any_member_and_appends_nothing() {
    let mut c = start("a a b b:learner b:learner");
    c.must(1, Change::Remove(MemberId(5)));
    c.run_until("5 stops", |c| !c.is_up(5));
    c.finish();
    let mut twin = member_info(6, "b");
    twin.address = member_info(2, "a").address;
    let (old, new) = (MemberId(1), MemberId(2));
    let cases = [
        (add(2, "a", "1.2.0"), "member_exists"),
        (add(5, "b", "1.2.0"), "retired"),
        (add(0, "b", "1.2.0"), "invalid_change"),
        (add(6, "b", "1.4.0"), "skew"),
        (add(6, "b", "1.1.9"), "skew"),
        (Change::AddLearner { member: twin, binary: binary("1.2.0") }, "duplicate_address"),
        (set_address(1, "m2:1"), "duplicate_address"),
        (set_address(9, "m9:1"), "unknown_member"),
        (Change::Promote(ids(&[9])), "unknown_member"),
        (Change::Promote(ids(&[2])), "not_learner"),
        (Change::Promote(ids(&[])), "invalid_change"),
        (Change::Demote(MemberId(4)), "not_voter"),
        (Change::Remove(MemberId(9)), "unknown_member"),
        (Change::Replace { old, new }, "not_learner"),
        (Change::CancelDowngrade, "no_downgrade"),
    ];
    let last = c.status(1).last_index;
    for (change, code) in cases {
        refused(c.change(1, change.clone()), code);
        refused(c.change(3, change), code);
    }
    assert_eq!(c.status(1).last_index, last);
}

#[test]
fn the_last_voter_can_be_neither_removed_nor_demoted() {
    let mut c = start("a b:learner");
    refused(c.change(1, Change::Remove(MemberId(1))), "last_voter");
    refused(c.change(2, Change::Demote(MemberId(1))), "last_voter");
}

#[test]
fn a_change_that_would_leave_no_live_quorum_is_refused() {
    let mut c = start("a a b");
    c.crash(3);
    for via in [1, 2] {
        refused(c.change(via, Change::Remove(MemberId(2))), "no_live_quorum");
        refused(c.change(via, Change::Demote(MemberId(1))), "no_live_quorum");
        let rule = Change::SetCommitRule(raft_ext::CommitRule::CrossZone);
        refused(c.change(via, rule), "no_live_quorum");
    }
    c.must(2, Change::Remove(MemberId(3)));
    c.write(1, "k");
}

#[test]
fn a_dead_voter_is_replaced_in_one_step() {
    let mut c = start("a a b b:learner");
    c.crash(3);
    c.tick(2 * ELECTION);
    let (old, new) = (MemberId(3), MemberId(4));
    c.must(2, Change::Replace { old, new });
    c.finish();
    assert_eq!(c.with_role(4, Role::Voter), [1, 2, 4]);
    assert!(c.registry(4).member(old).is_none() && c.registry(4).retired().contains(&old));
}

#[test]
fn the_leader_hands_over_before_it_is_removed_or_demoted() {
    for via in [1, 2] {
        for change in [Change::Remove(MemberId(1)), Change::Demote(MemberId(1))] {
            let mut c = start("a a b");
            let (began, request) = (c.now(), c.start_change(via, change).unwrap());
            c.step_until("1 is no voter", |c| !c.with_role(2, Role::Voter).contains(&1));
            assert!(matches!(c.leader(), Some(2 | 3)) && c.now() < began + ELECTION);
            c.run_until("it ends", |c| c.outcome(request).is_some());
            assert!(matches!(c.outcome(request), Some(Outcome::Applied { .. })));
            c.write(2, "k");
            c.verify();
        }
    }
}

#[test]
fn leadership_goes_only_to_a_voter() {
    let mut c = start("a a b b:learner");
    refused(c.node_mut(1).transfer_leader(MemberId(4)), "not_voter");
    refused(c.node_mut(1).transfer_leader(MemberId(9)), "unknown_member");
    c.node_mut(2).transfer_leader(MemberId(3)).unwrap();
    c.settle();
    assert_eq!(c.leader(), Some(3));
}

#[test]
fn a_removed_member_learns_it_even_if_it_was_down_and_the_log_is_gone() {
    for down in [false, true] {
        let mut c = start("a a b");
        if down {
            c.crash(3);
        }
        c.must(1, Change::Remove(MemberId(3)));
        let term = c.status(1).term;
        if down {
            assert!(c.compact(1) && c.compact(2));
            c.restart(3).unwrap();
        }
        c.run_until("3 stops", |c| !c.is_up(3));
        assert!(matches!(c.exclusion(3), Some(Exclusion::Removed)));
        assert_eq!(c.status(1).term, term);
    }
}

#[test]
fn the_leader_checks_what_a_stale_member_forwards() {
    let mut c = start("a a b");
    let stale = c.drop_where(|e| e.to().0 == 3 && e.kind() == "MsgAppend");
    c.must(1, add(4, "b", "1.2.0"));
    c.must(1, Change::Remove(MemberId(4)));
    let last = c.status(1).last_index;
    c.node(3).check_change(&add(4, "b", "1.2.0")).unwrap();
    refused(c.change(3, add(4, "b", "1.2.0")), "retired");
    assert_eq!(c.status(1).last_index, last);
    c.remove_filter(stale);
    c.finish();
}

#[test]
fn changes_proposed_at_once_each_get_a_true_answer() {
    let mut c = start("a a b");
    let wanted = [(1, 4), (1, 5), (2, 6), (3, 6), (3, 7)];
    let requests = wanted.map(|(via, id)| (id, c.start_change(via, add(id, "b", "1.2.0"))));
    c.tick(10 * ELECTION);
    let mut added = Vec::new();
    for (id, request) in requests {
        match request.map(|request| c.outcome(request)) {
            Ok(Some(Outcome::Applied { .. })) => added.push(id),
            Ok(Some(Outcome::Refused(_))) | Err(_) => {}
            other => panic!("adding {id}: {other:?}"),
        }
    }
    added.sort_unstable();
    assert!(!added.is_empty());
    assert_eq!(c.with_role(1, Role::Learner), added);
}

#[test]
fn a_proposer_that_is_cut_off_is_told_exactly_once_that_it_cannot_know() {
    let mut c = start("a a b");
    let last = c.status(1).last_index;
    c.start_change(3, add(4, "b", "1.2.0")).unwrap();
    c.step_until("it is appended", |c| c.status(1).last_index > last);
    c.isolate(3);
    c.tick(30 * ELECTION);
    c.heal();
    c.finish();
    let ended = c.events(3).iter().filter_map(|event| match event {
        Event::ChangeEnded { outcome, .. } => Some(matches!(outcome, Outcome::Unknown)),
        _ => None,
    });
    assert!(ended.eq([true]));
    assert_eq!(c.with_role(3, Role::Learner), [4]);
}

#[test]
fn changes_queued_behind_a_slow_state_machine_do_not_corrupt_a_snapshots_configuration() {
    for stage in [Stage::Apply, Stage::Disk, Stage::Ready] {
        let mut c = start("a a b");
        c.pause(3, stage);
        c.must(1, add(4, "b", "1.2.0"));
        c.isolate(3);
        c.must(1, Change::Remove(MemberId(4)));
        c.must(1, add(5, "b", "1.2.0"));
        assert!(c.compact(1));
        c.heal();
        c.tick(2 * ELECTION);
        c.resume(3, stage);
        assert_raft_agrees_without_learner(&mut c);
    }
}

fn assert_raft_agrees_without_learner(c: &mut Cluster) {
    c.finish();
    c.elect(3);
    let peers = c.status(3).peers;
    let tracked = peers.iter().filter(|p| p.matched.is_some() && p.id.0 != 3);
    assert!(tracked.map(|peer| peer.id.0).eq([1, 2, 5]));
}
