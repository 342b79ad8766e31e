//! A store moves from `RawNode` to the layer without a stop.

use raft_ext::raft::eraftpb::MessageType;
use raft_ext::{Change, CommitRule, Event, MemberId, Role, Verdict};
use raft_ext_harness::{Cluster, Pilot, Reply, Stage};

use crate::support::*;

/// Three `RawNode`s with a leader.
fn old_cluster(seed: u64) -> Cluster {
    let mut cluster = Cluster::builder("a a b").seed(seed).adopting(true).build();
    await_leader(&mut cluster);
    cluster
}

fn await_leader(cluster: &mut Cluster) -> u64 {
    cluster.run_until("one leads", |c| c.leader_on_either_binary().is_some());
    cluster.tick(2);
    cluster.leader_on_either_binary().unwrap()
}

fn move_forward(cluster: &mut Cluster, id: u64) {
    cluster.deploy_layer(id);
    cluster.restart(id).unwrap();
}

fn move_back(cluster: &mut Cluster, id: u64) {
    cluster.stop(id);
    assert!(cluster.deploy_old_binary(id));
    cluster.restart(id).unwrap();
}

/// Three bare members, and their leader.
fn bare_cluster() -> (Cluster, u64) {
    let mut cluster = old_cluster(0);
    cluster.write(1, "old");
    (1..=3).for_each(|id| move_forward(&mut cluster, id));
    let leader = await_leader(&mut cluster);
    (cluster, leader)
}

/// Clients of a cluster in which one member at a time is restarted.
struct Load {
    cluster: Cluster,
    written: Vec<String>,
}

impl Load {
    /// Every member that is up must take a write, and show it to a reader on every other. Only the
    /// loss of the leader excuses a wait, and then only for one election.
    fn serve(&mut self) {
        let has_leader = |c: &Cluster| c.leader_on_either_binary().is_some();
        assert!(
            self.cluster.try_run_until(4 * ELECTION, has_leader),
            "{}",
            self.cluster.timeline()
        );
        self.cluster.tick(2);
        let start = self.cluster.now();
        for via in self.cluster.alive() {
            let key = format!("k{}", self.written.len());
            self.cluster.write(via, &key);
            self.cluster.alive().into_iter().for_each(|id| self.cluster.assert_reads(id, &[&key]));
            self.written.push(key);
        }
        assert_eq!(self.cluster.now(), start, "a client waited\n{}", self.cluster.timeline());
    }

    /// The member misses writes that the others then compact, so it needs a snapshot.
    fn redeploy(&mut self, id: u64, deploy: fn(&mut Cluster, u64)) {
        self.cluster.crash(id);
        self.serve();
        self.cluster.alive().into_iter().for_each(|other| _ = self.cluster.compact(other));
        deploy(&mut self.cluster, id);
        self.serve();
    }
}

#[test]
fn three_raw_nodes_move_one_at_a_time_and_back_and_then_survive_an_emergency() {
    for seed in 0..cases(6) {
        let mut load = Load { cluster: old_cluster(seed), written: Vec::new() };
        load.serve();
        load.redeploy(1, move_forward);
        load.redeploy(2, move_forward);
        load.redeploy(1, move_back);
        load.redeploy(1, move_forward);
        load.redeploy(3, move_forward);
        assert!(load.cluster.images().iter().all(|image| image.local_record.is_none()));

        let leader = load.cluster.leader().unwrap();
        load.cluster.found(leader).unwrap();
        load.serve();
        let Load { mut cluster, mut written } = load;
        assert!((1..=3).all(|id| cluster.saw(id, |event| matches!(event, Event::Adopted))));
        cluster.must(leader, Change::SetCommitRule(CommitRule::CrossZone));
        written.extend(cluster.write_many(leader, "protected", 3));

        assert_eq!(cluster.lose_zone("a", 3).verdict(), Verdict::Lossless);
        cluster.fail_back("a", 3);
        (1..=3).for_each(|id| cluster.assert_reads(id, &written));
        cluster.finish();
    }
}

#[test]
fn the_registry_is_not_founded_while_a_member_is_a_raw_node_or_silent() {
    let (mut cluster, leader) = bare_cluster();
    let follower = leader % 3 + 1;
    refused(cluster.found(follower), "ask_leader");
    move_back(&mut cluster, follower);
    cluster.tick(3);
    assert_mentions(refused(cluster.found(leader), "not_bare"), &[&follower.to_string()]);
    cluster.crash(follower);
    cluster.tick(3);
    refused(cluster.found(leader), "not_bare");

    move_forward(&mut cluster, follower);
    cluster.tick(3);
    cluster.found(leader).unwrap();
    cluster.assert_reads(follower, &["old"]);
    cluster.finish();
}

#[test]
fn the_registry_is_not_founded_while_a_member_lists_other_founders() {
    let (mut cluster, leader) = bare_cluster();
    let follower = leader % 3 + 1;
    cluster.reconfigure(follower, move |config| {
        config.founders[leader as usize - 1].0.zone = "elsewhere".parse().unwrap();
    });
    cluster.restart(follower).unwrap();
    cluster.tick(3);
    refused(cluster.found(leader), "not_bare");
}

#[test]
fn a_bare_member_refuses_all_that_the_old_binary_could_not_read() {
    let (mut cluster, leader) = bare_cluster();
    refused(cluster.change(leader, Change::Demote(MemberId(leader % 3 + 1))), "bare");
    refused(cluster.start_plan(3, lost("a")), "bare");
    assert!(matches!(cluster.append(leader, "1.2", "k", "v"), Reply::Refused(_)));
    assert!(cluster.node(leader).checkpoint(cluster.applied(leader)).is_none());

    (1..=3).for_each(|id| move_back(&mut cluster, id));
    await_leader(&mut cluster);
    (1..=3).for_each(|id| cluster.assert_reads(id, &["old"]));
    cluster.verify();
}

#[test]
fn a_member_that_goes_back_too_late_is_left_out_until_it_comes_forward() {
    let (mut cluster, leader) = bare_cluster();
    let late = leader % 3 + 1;
    cluster.found(leader).unwrap();
    move_back(&mut cluster, late);
    cluster.write(leader, "new");
    cluster.tick(3 * ELECTION);
    assert_eq!((cluster.leader(), cluster.value(late, "new")), (Some(leader), None));

    move_forward(&mut cluster, late);
    cluster.finish();
    cluster.assert_reads(late, &["old", "new"]);
    assert_eq!(cluster.with_role(late, Role::Voter), [1, 2, 3]);
}

#[test]
fn a_snapshot_that_waits_to_be_sent_at_the_founding_does_not_stop_its_receiver() {
    let (mut cluster, leader) = bare_cluster();
    let behind = leader % 3 + 1;
    cluster.crash(behind);
    let written = cluster.write_many(leader, "missed", 3);
    assert!(cluster.compact(leader));
    cluster.restart(behind).unwrap();
    cluster.step_until("the leader is about to send a snapshot", |c| {
        let waiting = &c.node(leader).raw().unwrap().raft.msgs;
        waiting.iter().any(|message| message.get_msg_type() == MessageType::MsgSnapshot)
    });
    cluster.found(leader).unwrap();
    cluster.tick(ELECTION);

    assert_eq!(cluster.exclusion(behind), None);
    cluster.finish();
    cluster.assert_reads(behind, &written);
}

#[test]
fn a_position_before_the_start_of_an_adopted_log_is_refused() {
    let (mut cluster, leader) = bare_cluster();
    let follower = leader % 3 + 1;
    let stale = cluster.node(follower).position(cluster.applied(follower)).unwrap();
    cluster.write_many(leader, "later", 3);
    cluster.tick(2);
    assert!(cluster.compact(follower));
    cluster.found(leader).unwrap();
    cluster.finish();

    cluster.stop(follower);
    cluster.reconfigure(follower, move |config| config.position = Some(stale));
    assert_mentions(cluster.restart(follower).unwrap_err(), &["before the start of the log"]);
}

#[test]
fn an_autopilot_leaves_a_cluster_alone_that_a_raw_node_leads() {
    let mut cluster = Cluster::builder("a a b").adopting(true).autopilot(true).build();
    let leader = await_leader(&mut cluster);
    (1..=3).filter(|id| *id != leader).for_each(|id| move_forward(&mut cluster, id));
    let mut pilot = Pilot::new(None, 5);
    for _ in 0..3 * ELECTION {
        cluster.fly(&mut pilot);
        cluster.tick(1);
        assert_eq!(pilot.concern(), None);
    }
    assert!(cluster.runs_old_binary(cluster.leader_on_either_binary().unwrap()));
}

#[test]
fn a_member_that_was_once_started_without_bare_founds_nothing() {
    let mut cluster = Cluster::builder("a a b").adopting(true).build();
    await_leader(&mut cluster);
    cluster.tick(2);
    cluster.write(1, "old");
    move_forward(&mut cluster, 2);
    cluster.reconfigure(3, |config| config.bare = false);
    move_forward(&mut cluster, 3);
    cluster.tick(3 * ELECTION);
    assert!(cluster.node(2).is_bare());

    cluster.stop(3);
    cluster.reconfigure(3, |config| config.bare = true);
    cluster.restart(3).ok();
    cluster.tick(6 * ELECTION);
    assert!(cluster.runs_old_binary(1));
    assert!(cluster.node(2).is_bare(), "nobody gave the word, and member 1 is a RawNode");
}

#[test]
fn a_stopped_zone_stays_stopped_although_some_of_it_missed_the_founding() {
    let mut cluster = Cluster::builder("a a a b b").adopting(true).build();
    await_leader(&mut cluster);
    cluster.tick(2);
    cluster.write(1, "old");
    (1..=5).for_each(|id| move_forward(&mut cluster, id));
    cluster.elect(4);
    cluster.tick(3);
    cluster.crash(1);
    cluster.crash(2);
    cluster.found(4).unwrap();
    cluster.write(4, "founded");
    cluster.tick(2 * ELECTION);
    assert_eq!(cluster.lose_zone("a", 4).verdict(), Verdict::MayLose);
    cluster.cut_zones("a", "b");
    cluster.restart_zone("a");
    cluster.tick(6 * ELECTION);
    let reply = cluster.put(3, "k", "v");
    assert!(!reply.is_written(), "zone a was given up while it was down, and says {reply:?}");
}

#[test]
fn no_snapshot_of_the_layer_reaches_a_disk_before_the_local_record() {
    let (mut cluster, leader) = bare_cluster();
    cluster.pause(leader, Stage::Disk);
    cluster.found(leader).unwrap();
    cluster.tick(1);
    assert!(!cluster.compact(leader));
    cluster.resume(leader, Stage::Disk);
    cluster.tick(2);
    assert!(cluster.compact(leader));
    cluster.restart(leader).unwrap();
    cluster.verify();
}

/// The others never hear of the founding. They go on as bare members, which number their writes
/// differently and have no restart gate.
#[test]
fn no_emergency_is_planned_until_a_survivor_knows_that_the_founding_has_committed() {
    let (mut cluster, _) = bare_cluster();
    cluster.elect(3);
    cluster.tick(3);
    cluster.found(3).unwrap();
    cluster.cut_zones("a", "b");
    let leader = cluster.wait_leader_among(&[1, 2]);
    cluster.write(leader, "bare");
    cluster.tick(3 * ELECTION);
    refused(cluster.plan(3, lost("a")), "founding_unconfirmed");

    cluster.heal();
    cluster.run_until("the founding commits", |c| c.registry(3).cluster_version().is_some());
    cluster.finish();
    cluster.lose_zone("a", 3);
    cluster.assert_reads(3, &["old", "bare"]);
}
