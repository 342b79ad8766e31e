//! Groups that begin at an index, and groups that sleep.

use raft_ext::CommitRule::{CrossZone, Majority};
use raft_ext::raft::eraftpb::{ConfState, HardState};
use raft_ext::{Change, ClusterId, Config, MemberId, Role};

use crate::batches::{ZONE_A, finish, key, plan};
use crate::fleet::{Fleet, founders, host};
use crate::storage::Memory;

/// Its members are on hosts 1, 2 and 3.
const GROUP: ClusterId = ClusterId(4);

/// Adds a member on host 4, which no log can bring up to date.
fn add_fourth(fleet: &mut Fleet) {
    let mut config = Config::new(GROUP, host(4).unwrap(), "1.0.0".parse().unwrap(), 0);
    config.operators = founders(GROUP, Majority, key().public_key()).unwrap().remove(0).operators;
    let add = Change::AddLearner { member: config.member.clone(), binary: config.binary.clone() };
    fleet.ask((GROUP, MemberId(1)), |node| node.propose_change(add)).unwrap().unwrap();
    fleet.start(config, Memory::default()).unwrap();
    let is_learner = |role| role == Some(Role::Learner);
    fleet.run_until(|m| is_learner(m.node.registry().member(MemberId(4)).map(|m| m.role))).unwrap();
    assert!(fleet.ask((GROUP, MemberId(4)), |node| node.store().snapshot.is_some()).unwrap());
}

fn lose_zone_a_and_recover(fleet: &mut Fleet) {
    fleet.stop(ZONE_A);
    let signed = key().sign_batch(plan(fleet), true).unwrap();
    finish(fleet, &signed);
}

#[test]
fn a_group_is_founded_at_an_index() {
    let mut fleet = Fleet::default();
    for mut config in founders(GROUP, Majority, key().public_key()).unwrap() {
        config.adopt = true;
        config.raft.applied = 5;
        let storage = Memory {
            compacted: (5, 5),
            hard_state: HardState { term: 5, commit: 5, ..HardState::default() },
            conf_state: ConfState { voters: vec![1, 2, 3], ..ConfState::default() },
            ..Memory::default()
        };
        fleet.start(config, storage).unwrap();
    }
    fleet.run(40).unwrap();
    fleet.write_everywhere("before ").unwrap();
    assert!(fleet.members().all(|(_, member)| member.node.store().log[0].index == 6));
    add_fourth(&mut fleet);
    lose_zone_a_and_recover(&mut fleet);
}

#[test]
fn a_group_is_founded_on_data() {
    let mut fleet = Fleet::default();
    for mut config in founders(GROUP, CrossZone, key().public_key()).unwrap() {
        config.seed = config.member.id.0;
        let mut storage = Memory::default();
        storage.write(config.import(config.binary.line(), b"before ").unwrap());
        fleet.start(config, storage).unwrap();
    }
    fleet.run(40).unwrap();
    add_fourth(&mut fleet);
    lose_zone_a_and_recover(&mut fleet);
}

fn asleep(rule: raft_ext::CommitRule) -> Fleet {
    let mut fleet = Fleet::found([rule; 4], key().public_key()).unwrap();
    fleet.write_everywhere("before ").unwrap();
    fleet.run(5).unwrap();
    (1..=4).for_each(|group| fleet.sleep(ClusterId(group)));
    fleet
}

#[test]
fn a_group_that_sleeps_does_nothing_and_wakes_under_the_same_leader() {
    let mut fleet = asleep(CrossZone);
    let views = |fleet: &Fleet| Vec::from_iter(fleet.members().map(|(_, m)| m.node.status()));
    let before = views(&fleet);
    fleet.run(1000).unwrap();
    assert_eq!(views(&fleet), before);

    fleet.write_everywhere("after").unwrap();
    fleet.run(40).unwrap();
    for (now, before) in views(&fleet).iter().zip(before) {
        assert_eq!((now.term, now.leader), (before.term, before.leader));
    }
}

#[test]
fn one_request_wakes_a_group_whose_leader_was_lost_while_it_slept() {
    let mut fleet = asleep(Majority);
    let (_, lost) = fleet.members().find(|(at, m)| at.0 == GROUP && m.node.is_leader()).unwrap().0;
    fleet.stop(&[lost.0]);
    fleet.run(100).unwrap();
    // It still names the old leader, and what it forwards there is lost.
    let asked = fleet.one_of_each()[3];
    assert_eq!(fleet.ask(asked, |node| node.leader()).unwrap(), Some(lost));
    fleet.run(60).unwrap();
    fleet.ask(asked, |node| node.propose("", "after")).unwrap().unwrap();
    fleet.run(2).unwrap();
    assert!(fleet.members().all(|(at, m)| (m.state == b"before after") == (at.0 == GROUP)));
}

#[test]
fn groups_that_slept_through_the_loss_of_a_zone_are_recovered() {
    for rule in [CrossZone, Majority] {
        lose_zone_a_and_recover(&mut asleep(rule));
    }
}
