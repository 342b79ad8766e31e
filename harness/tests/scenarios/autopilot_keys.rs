//! Autopilots among members that differ in their keys, levels and roles.

use raft_ext::{CommitRule, Config, Epoch, Operator, ProtocolLevel};
use raft_ext_harness::{AUTOPILOT, Cluster, Pilot, autopilot_key};

use crate::support::*;

fn key(automatic: bool) -> Operator {
    let mut key = Operator::new(AUTOPILOT, autopilot_key().public_key());
    key.automatic = automatic;
    key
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
    assert_zone_b_waits(start_with(|config| {
        config.max_level = ProtocolLevel::ONE;
        config.operators.extend((config.member.id.0 == 3).then(|| key(true)))
    }));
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
