//! Proposals, reads and changes.

use std::time::Duration;

use raft_ext::driver::{Error, Uncertainty};
use raft_ext::{Change, MemberId, Refusal, Role};

use crate::support::{Cluster, History, commands, info, poll, until};

#[test]
fn every_proposer_on_every_member_gets_its_own_result() {
    let cluster = Cluster::new("aab").running();
    let propose_on = |id: u64| {
        let commands = commands(&format!("from {id}: "), 500);
        let replies: Vec<_> = commands.iter().map(|c| cluster[id].propose(c.clone())).collect();
        let results = replies.into_iter().map(|reply| reply.wait().unwrap());
        let (indexes, values): (Vec<_>, Vec<_>) = results.map(|r| (r.index, r.value)).unzip();
        assert_eq!(values, commands);
        assert!(indexes.is_sorted_by(|a, b| a < b));
    };
    std::thread::scope(|scope| (1..=3).for_each(|id| drop(scope.spawn(move || propose_on(id)))));
    let history = cluster.read(1);
    assert_eq!(history.len(), 1500);
    assert_eq!((cluster.read(2), cluster.read(3)), (history.clone(), history));
}

#[test]
fn an_empty_command_is_applied_like_any_other() {
    let cluster = Cluster::new("aab").running();
    let commands = ["", "a", "", "", "b"];
    let replies = commands.map(|command| cluster[2].propose(command));
    assert_eq!(replies.map(|reply| reply.wait().unwrap().value), commands);
    assert_eq!(cluster.read(3), commands);
}

#[test]
fn nothing_is_acknowledged_until_a_quorum_has_synced_it() {
    let cluster = Cluster::new("aab").running();
    let [second, third] = [2, 3].map(|id| cluster.disk(id).syncing.shut());
    let mut reply = cluster[1].propose("x");
    [&second, &third].into_iter().for_each(|disk| disk.await_arrival());
    until("the stall shows", || cluster.metrics(2).sync_stalled_for > Duration::from_millis(50));
    assert!(poll(&mut reply).is_pending());
    drop(third);
    assert_eq!(reply.wait().unwrap().value, "x");
}

#[test]
fn proposals_made_during_one_sync_share_the_next() {
    let cluster = Cluster::new("a").running();
    let (disk, mut replies) = (cluster.disk(1).syncing.shut(), Vec::new());
    let before = cluster.disk(1).batches();
    for command in commands("w", 200) {
        replies.push(cluster[1].propose(command));
        // The Raft thread sees each one by itself.
        cluster.status(1);
    }
    drop(disk);
    replies.into_iter().for_each(|reply| drop(reply.wait().unwrap()));
    // The one that was held, the rest, and perhaps the commit index after each.
    assert!(cluster.disk(1).batches() - before <= 5);
}

#[test]
fn a_read_on_a_lagging_member_waits_for_what_was_acknowledged() {
    let cluster = Cluster::new("aab").running();
    let disk = cluster.disk(3).syncing.shut();
    cluster[1].propose("x").wait().unwrap();
    let mut read = cluster[3].read(History::commands);
    let stale = cluster[3].read_local(History::commands).wait().unwrap();
    assert!(stale.value.is_empty());
    until("member 3 hears of the commit", || cluster.metrics(3).apply_lag > 0);
    assert!(poll(&mut read).is_pending());
    drop(disk);
    assert_eq!(read.wait().unwrap().value, ["x"]);
}

#[test]
fn a_leader_that_is_cut_off_neither_acknowledges_nor_reads() {
    let brief = Duration::from_millis(100);
    let cluster = Cluster::new("aab").with_options(|o| o.request_timeout = brief).running();
    cluster.partition(&[1], &[2, 3]);
    let (write, read) = (cluster[1].propose("x"), cluster[1].read(|_| ()));
    assert!(matches!(write.wait(), Err(Error::Unknown(Uncertainty::TimedOut))));
    assert!(read.wait().is_err());
    let metrics = cluster.metrics(1);
    assert_eq!((metrics.pending, metrics.proposals_applied), (0, 0));
}

#[test]
fn a_proposal_that_a_new_leader_overwrites_never_gets_anothers_result() {
    let cluster = Cluster::new("aab").with_elections();
    let cluster = cluster.with_options(|o| o.request_timeout = Duration::from_secs(60)).running();
    let lost = cluster.strand(1, "lost");
    until("another leads", || cluster.status(2).leader.is_some_and(|id| id.0 != 1));
    cluster.write(2, &commands("kept", 3));
    cluster.network.heal();
    assert!(matches!(lost.wait(), Err(Error::Unknown(Uncertainty::LeaderChanged))));
}

#[test]
fn without_a_leader_requests_are_refused_at_once() {
    let mut cluster = Cluster::new("aab");
    cluster.start(1);
    let error = cluster[1].propose("x").wait().unwrap_err();
    assert!(matches!(error, Error::Refused(Refusal::NoLeader)) && error.is_transient());
    assert_eq!(cluster.metrics(1).refusals[error.code()], 1);
}

#[test]
fn a_change_made_on_a_follower_gives_its_outcome() {
    let cluster = Cluster::new("aab").running();
    let (member, binary) = (info(4, 'b'), "1.4.0".parse().unwrap());
    let refused = cluster[2].change(Change::AddLearner { member, binary }).wait();
    assert!(matches!(refused, Err(Error::Refused(Refusal::Skew { .. }))));

    let index = cluster[2].change(Change::Demote(MemberId(3))).wait().unwrap();
    let status = cluster.status(2);
    assert!(index <= status.commit_index);
    assert_eq!(status.registry.member(MemberId(3)).unwrap().role, Role::Learner);
}

#[test]
fn metrics_count_what_happened() {
    let mut cluster = Cluster::new("aab").running();
    cluster.stop(3);
    cluster.write(1, &commands("w", 10));
    cluster.read(1);
    let metrics = cluster.metrics(1);
    assert_eq!((metrics.proposals_applied, metrics.reads_served), (10, 1));
    assert_eq!(metrics.commit_latency.count(), 10);
    assert_eq!(metrics.commit_latency.buckets().map(|b| b.1).sum::<u64>(), 10);
    assert!(metrics.sync_latency.count() >= 10);
    assert_eq!(metrics.leader_changes, 1);
    let lags = |id| metrics.replication_lag.iter().find(|lag| lag.0 == MemberId(id)).unwrap().1;
    assert!(lags(2) == 0 && lags(3) >= 10);
}

#[test]
fn a_query_that_panics_fails_alone() {
    let cluster = Cluster::new("a").running();
    let (bad, good) = (cluster[1].read(|_| panic!("no such key")), cluster[1].read(|_| 7));
    let local = cluster[1].read_local(|_| panic!("no such key"));
    for error in [bad.wait().map(drop).unwrap_err(), local.wait().map(drop).unwrap_err()] {
        assert!(matches!(&error, Error::QueryPanicked(text) if text == "no such key"));
        assert!(!error.is_transient() && !error.is_unknown());
    }
    assert_eq!(good.wait().unwrap().value, 7);
    cluster.write(1, &commands("w", 1));
    assert_eq!(cluster.metrics(1).pending, 0);
}
