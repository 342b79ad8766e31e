//! Stops that leave no request in doubt, and stops on a disk that hangs.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use raft_ext::driver::{Error, StopReason};
use raft_ext::{Change, MemberId, Role};

use crate::snapshots::left_behind;
use crate::support::{Cluster, History, commands, until};

fn impatient(cluster: Cluster) -> Cluster {
    cluster.with_options(|options| options.stop_timeout = Duration::from_millis(100))
}

/// Waits until a member that was told to shut down refuses new requests.
fn await_winding_down(cluster: &Cluster, id: u64) {
    until("it winds down", || matches!(cluster[id].read(|_| ()).wait(), Err(Error::Stopped)));
}

#[test]
fn a_clean_stop_of_the_leader_or_a_follower_leaves_no_request_in_doubt() {
    for stopping in [1, 3] {
        let (cluster, is_over) = (Cluster::new("aba").running(), AtomicBool::new(false));
        let client = |id: u64| {
            let mut acknowledged = Vec::new();
            for round in (0..).take_while(|_| !is_over.load(Relaxed)) {
                let commands = commands(&format!("{id}-{round}-"), 3);
                let writes: Vec<_> = commands.into_iter().map(|c| cluster[id].propose(c)).collect();
                let read = cluster[id].read(|_| ());
                for write in writes {
                    match write.wait() {
                        Ok(applied) => acknowledged.push(applied.value),
                        Err(error) => assert!(error.is_transient(), "on member {id}: {error}"),
                    }
                }
                assert!(read.wait().err().is_none_or(|error| error.is_transient()));
                std::thread::sleep(Duration::from_millis(1));
            }
            acknowledged
        };
        let mut acknowledged = std::thread::scope(|scope| {
            let clients = [1, 2, 3].map(|id| scope.spawn(move || client(id)));
            cluster.write(2, &commands("before", 20));
            let reason = cluster[stopping].shutdown().wait();
            is_over.store(true, Relaxed);
            assert!(reason.is_clean(), "{reason}");
            clients.map(|client| client.join().unwrap()).concat()
        });
        // What was refused was not applied.
        let mut applied = cluster.read(2);
        applied.retain(|command| !command.starts_with("before"));
        applied.sort();
        acknowledged.sort();
        assert_eq!(applied, acknowledged);
    }
}

#[test]
fn a_leader_that_stops_prefers_a_successor_in_its_zone() {
    let mut cluster = Cluster::new("aba");
    // A member that has been silent for two heartbeats is passed over, which a busy machine must not cause.
    cluster.members.values_mut().for_each(|member| member.config.raft.heartbeat_tick = 100);
    let cluster = cluster.running();
    [2, 3].into_iter().for_each(|id| cluster.write(id, &commands("w", 1)));
    assert!(cluster[1].shutdown().wait().is_clean());
    until("member 3 leads", || cluster.status(2).leader == Some(MemberId(3)));
}

#[test]
fn a_leader_appends_nothing_more_however_long_its_hand_over_takes() {
    let mut cluster = Cluster::new("aaa");
    for member in cluster.members.values_mut() {
        (member.config.raft.election_tick, member.config.founders[2].1) = (200, Role::Learner);
    }
    let cluster = cluster.running();
    cluster[2].transfer_leader(MemberId(1)).wait().unwrap();
    cluster.write(1, &["before".into()]);
    // The successor cannot catch up, so the hand-over outlasts an election time-out.
    let (disk, last) = (cluster.disk(2).syncing.shut(), cluster.status(1).last_index);
    let first = cluster[1].propose("first");
    until("it is appended", || cluster.status(1).last_index > last);
    let stopped = cluster[1].shutdown();
    await_winding_down(&cluster, 1);
    let last = cluster.status(1).last_index;
    until("an election time-out and a half pass", || {
        assert!(cluster[3].propose("late").wait().unwrap_err().is_transient());
        cluster.metrics(2).sync_stalled_for > 300 * cluster.options.tick
    });
    assert_eq!(cluster.status(1).last_index, last);
    drop(disk);
    first.wait().unwrap();
    assert!(stopped.wait().is_clean());
}

#[test]
fn a_stop_waits_for_a_change_under_way_and_refuses_the_next() {
    let cluster = Cluster::new("aab").running();
    until("the cluster has no change of its own to make", || {
        let status = cluster.status(1);
        status.registry.level() == status.max_level && status.applied_index == status.last_index
    });
    (2..=3).for_each(|id| drop(cluster.read(id)));
    let disks = [2, 3].map(|id| cluster.disk(id).syncing.shut());
    let last = cluster.status(1).last_index;
    let change = cluster[1].change(Change::Demote(MemberId(3)));
    until("it is appended", || cluster.status(1).last_index > last);
    let stopped = cluster[1].shutdown();
    await_winding_down(&cluster, 1);
    assert!(matches!(cluster[1].change(Change::Demote(MemberId(2))).wait(), Err(Error::Stopped)));
    drop(disks);
    change.wait().unwrap();
    assert!(stopped.wait().is_clean());
}

#[test]
fn a_member_whose_disk_hangs_stops_all_the_same_and_loses_nothing() {
    let mut cluster = impatient(Cluster::new("a").with_elections()).running();
    cluster.write(1, &["kept".into()]);
    let disk = cluster.disk(1).syncing.shut();
    let write = cluster[1].propose("unsynced");
    disk.await_arrival();
    drop(cluster[1].shutdown());
    assert!(matches!(cluster.await_stop(1), StopReason::Stalled));
    assert!(write.wait().is_err());
    cluster.stop(1);

    // The stuck thread holds the old store, so the new run gets a gate of its own.
    cluster.member(1).disk.syncing = Default::default();
    cluster.start_all();
    assert_eq!(cluster.read_distinct(1), ["kept"]);
}

/// Whoever delivers may be another member's Raft thread, or an executor that serves many.
#[test]
fn the_inbox_of_a_member_that_stops_on_a_hung_disk_holds_nobody_up() {
    let (mut cluster, _) = left_behind(impatient(Cluster::new("aab")));
    let disk = cluster.disk(3).filling_a_file.shut();
    cluster.start(3);
    disk.await_arrival();
    let (inbox, stopped) = (cluster.wire.last_inbox(), cluster[3].stopped());
    cluster.stop(3);
    assert!(matches!(stopped.wait(), StopReason::Stalled));
    let transport = std::thread::spawn(move || {
        inbox.deliver(Vec::new());
        inbox.unreachable(MemberId(1));
    });
    until("the inbox lets its caller go", || transport.is_finished());
}

#[test]
fn no_stop_waits_for_ever_for_a_raft_thread_that_is_stuck() {
    for is_asked in [true, false] {
        let mut cluster = impatient(Cluster::new("a").with_elections()).running();
        let (release, held) = std::sync::mpsc::sync_channel::<()>(0);
        drop(cluster[1].read_local(move |_: &History| held.iter().count()));
        release.send(()).unwrap();
        let stopped = if is_asked { cluster[1].shutdown() } else { cluster[1].stopped() };
        if is_asked {
            cluster.await_stop(1);
        }
        cluster.stop(1);
        assert!(matches!(stopped.wait(), StopReason::Stalled));
    }
}
