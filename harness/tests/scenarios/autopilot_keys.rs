//! Autopilots among members that differ in their keys, levels and roles.

use raft_ext::{CommitRule, Config, Epoch, Mode, Operator, Role};
use raft_ext_harness::{
    AUTOPILOT, Cluster, OPERATOR, Pilot, autopilot_key, next_key, operator_key,
};

use crate::support::*;

fn key(automatic: bool) -> Operator {
    let mut key = Operator::new(AUTOPILOT, autopilot_key().public_key());
    key.automatic = automatic;
    key
}

fn person() -> Operator {
    Operator::new(OPERATOR, operator_key().public_key())
}

fn start_with(adjust: impl Fn(&mut Config) + 'static) -> Cluster {
    let builder = Cluster::builder("a a b").commit_rule(CommitRule::CrossZone);
    let mut cluster = builder.configure(adjust).start();
    cluster.tick(3 * ELECTION);
    cluster
}

/// Gives an autopilot beside the member time enough to recover.
fn fly(cluster: &mut Cluster, id: u64) -> Pilot {
    let mut pilot = Pilot::new(Some(id), 5);
    for _ in 0..15 * ELECTION {
        cluster.fly(&mut pilot);
        cluster.tick(1);
    }
    pilot
}

/// Zone a would call a plan without the claim lossless, so zone b must not have gone ahead.
#[track_caller]
fn assert_zone_b_waits(mut cluster: Cluster) {
    cluster.cut_zones("a", "b");
    let pilot = fly(&mut cluster, 3);
    assert_eq!(cluster.node(3).epoch(), Epoch::FIRST);
    assert_mentions(pilot.concern().unwrap(), &["member 1", "as an automatic one"]);
}

/// A build that knows of no autopilot holds every key so.
#[test]
fn an_autopilot_waits_while_the_other_zone_holds_its_key_as_a_persons() {
    assert_zone_b_waits(start_with(|config| config.operators.push(key(config.member.id.0 == 3))));
}

#[test]
fn an_autopilot_waits_on_level_one_where_members_publish_no_keys() {
    let builder = Cluster::builder("a a b").commit_rule(CommitRule::CrossZone);
    assert_zone_b_waits(crate::levels::fallen_to_level_one(builder.configure(|config| {
        config.operators.extend((config.member.id.0 == 3).then(|| key(true)))
    })));
}

#[test]
fn an_autopilot_recovers_although_a_learner_of_the_lost_zone_answers() {
    let builder = Cluster::builder("a a b b:learner").commit_rule(CommitRule::CrossZone);
    let mut cluster = builder.autopilot(true).start();
    cluster.tick(3 * ELECTION);
    cluster.crash(3);
    fly(&mut cluster, 1);
    cluster.write(1, "recovered");
}

#[test]
fn an_autopilot_waits_while_the_other_zone_has_retired_its_key() {
    let mut cluster = start_with(|config| config.operators.push(key(true)));
    let mut retired = key(true);
    retired.retired = true;
    for id in 1..=3 {
        cluster.node_mut(id).set_operators(vec![person(), retired.clone()]).unwrap();
    }
    cluster.tick(5 * ELECTION);
    cluster.cut_zones("a", "b");
    // It comes back with the keys that it was first started with.
    cluster.restart(3).unwrap();
    let pilot = fly(&mut cluster, 3);
    assert_eq!(cluster.node(3).epoch(), Epoch::FIRST);
    assert_mentions(pilot.concern().unwrap(), &["member 1", "retired"]);
}

#[test]
fn an_automatic_key_cannot_also_be_a_persons() {
    let mut cluster = start_with(|_| {});
    let twice = vec![key(true), Operator::new(OPERATOR, autopilot_key().public_key())];
    assert_mentions(cluster.node_mut(1).set_operators(twice).unwrap_err(), &["automatic key"]);
}

#[test]
fn a_member_that_is_given_the_missing_key_while_it_runs_rejoins() {
    let other = || Operator::new(OPERATOR, next_key().public_key());
    let builder = Cluster::builder("a a b").configure(move |config| {
        if config.member.id.0 != 3 {
            config.operators = vec![other()];
        }
    });
    let mut cluster = builder.start();
    cluster.lose_zone("a", 3);
    cluster.restart_zone("a");
    cluster.tick(3 * ELECTION);
    assert!(!cluster.status(1).alarms.is_empty());
    (1..=2).for_each(|id| cluster.node_mut(id).set_operators(vec![person()]).unwrap());
    cluster.tick(20 * ELECTION);
    assert_eq!(cluster.with_role(3, Role::Learner), [1, 2]);
    assert_ne!(cluster.mode(1), Mode::Fenced);
    assert_eq!((cluster.status(1).alarms, cluster.status(1).unavailable), (vec![], None));
}
