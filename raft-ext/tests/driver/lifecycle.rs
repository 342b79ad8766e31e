//! Starting and stopping.

use raft_ext::driver::{Error, StartFailure, StopReason};
use raft_ext::{Change, Exclusion, MemberId};

use crate::support::{Cluster, Disk, commands, until};

#[test]
fn every_acknowledged_write_outlasts_a_stop_of_all_members() {
    let cluster = Cluster::new("aab").with_redb(1).with_redb(2).with_redb(3);
    let mut cluster = cluster.with_options(|o| o.snapshot_entries = 16).running();
    let written = commands("w", 60);
    for round in written.chunks(20) {
        cluster.write(2, round);
        cluster.read(1);
        cluster.stop_all();
        cluster.start_all();
    }
    (1..=3).for_each(|id| assert_eq!(cluster.read(id), written));
}

#[test]
fn a_machine_on_its_own_disk_is_given_only_what_it_lacks() {
    let mut cluster = Cluster::new("a");
    cluster.member(1).machine.durable = true;
    let (mut cluster, written) = (cluster.running(), commands("w", 9));
    cluster.write(1, &written[..3]);
    cluster[1].snapshot().wait().unwrap();
    cluster.write(1, &written[3..6]);
    cluster.stop(1);
    cluster.machine(1).take_calls();
    cluster.start_all();
    cluster.write(1, &written[6..]);
    assert_eq!(cluster.read(1), written);
    assert_eq!(cluster.machine(1).take_calls(), [""; 0]);

    cluster.stop(1);
    cluster.member(1).disk = Disk::default();
    let failure = cluster.try_start(1).unwrap_err();
    assert!(matches!(failure, StartFailure::MachineHoldsData));
    assert_eq!(cluster.machine(1).commands(), written);
}

#[test]
fn a_leader_that_shuts_down_finishes_its_requests_and_hands_over() {
    let cluster = Cluster::new("aab").running();
    let last = cluster[1].propose("last");
    assert!(cluster[1].shutdown().wait().is_clean());
    assert_eq!(last.wait().unwrap().value, "last");
    assert!(matches!(cluster[1].propose("late").wait(), Err(Error::Stopped)));
    cluster.write(2, &["next".into()]);
    assert_eq!(cluster.read(3), ["last", "next"]);
}

#[test]
fn leadership_moves_on_request() {
    let cluster = Cluster::new("aab").running();
    cluster[2].transfer_leader(MemberId(3)).wait().unwrap();
    assert_eq!(cluster.status(2).leader, Some(MemberId(3)));
}

#[test]
fn a_removed_member_stops_and_says_why() {
    let cluster = Cluster::new("aab").with_elections().running();
    until("member 3 is removed", || {
        let _ = cluster[1].change(Change::Remove(MemberId(3))).wait();
        cluster.status(1).registry.member(MemberId(3)).is_none()
    });
    let reason = cluster.await_stop(3);
    assert!(matches!(reason, StopReason::Excluded(Exclusion::Removed)));
    assert!(cluster[3].events().iter().any(|seen| seen.event.kind() == "excluded"));
}

#[test]
fn a_wiped_member_stops_and_says_how_to_rejoin() {
    let mut cluster = Cluster::new("aab").running();
    cluster.write(3, &commands("w", 3));
    cluster.stop(3);
    cluster.member(3).disk = Disk::default();
    cluster.start(3);
    assert!(matches!(cluster.await_stop(3), StopReason::Excluded(Exclusion::DiskLost)));
}

#[test]
fn a_wiped_member_is_found_out_even_if_its_seed_repeats() {
    let mut cluster = Cluster::new("aab").with_elections();
    let first_seed = cluster.member(3).config.seed;
    let mut cluster = cluster.running();
    until("its disk is registered", || {
        cluster.status(1).registry.members().iter().all(|member| member.binary.is_some())
    });
    cluster.write(3, &commands("w", 3));
    cluster.stop_all();
    (cluster.member(3).disk, cluster.member(3).config.seed) = (Disk::default(), first_seed);
    (1..=3).for_each(|id| cluster.start(id));
    assert!(matches!(cluster.await_stop(3), StopReason::Excluded(Exclusion::DiskLost)));
}

#[test]
fn a_machine_that_fails_or_panics_stops_its_member() {
    let cluster = Cluster::new("a").running();
    assert!(cluster[1].propose(vec![0xff]).wait().unwrap_err().is_unknown());
    assert!(matches!(cluster.await_stop(1), StopReason::StateMachine { .. }));

    let cluster = Cluster::new("a").running();
    assert!(cluster[1].propose("panic").wait().unwrap_err().is_unknown());
    assert!(cluster.await_stop(1).to_string().contains("told to panic"));
}

#[test]
fn requests_under_way_end_when_the_last_handle_is_dropped() {
    let mut cluster = Cluster::new("aab").running();
    cluster.partition(&[1], &[2, 3]);
    let (write, stopped) = (cluster[1].propose("x"), cluster[1].stopped());
    until("it is under way", || cluster.metrics(1).pending == 1);
    cluster.stop(1);
    assert!(write.wait().unwrap_err().is_unknown());
    assert!(stopped.wait().is_clean());
}

#[test]
fn a_new_member_joins_over_a_transport_that_can_only_dial_if_members_announce_addresses() {
    let mut cluster = Cluster::new("ab").with_elections();
    cluster.wire.only_dial();
    cluster.members.values_mut().for_each(|member| member.config.announces_address = true);
    let mut cluster = cluster.running();
    cluster.write(1, &commands("w", 2));
    cluster.add(3, 'b');
    cluster.member(3).config.announces_address = true;
    cluster.start(3);
    assert_eq!(cluster.read_distinct(3), commands("w", 2));
}
