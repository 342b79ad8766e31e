//! State machines that keep their state on a disk of their own.

use raft_ext::driver::{StartFailure, StateMachine, StopReason};
use raft_ext::store::Store;
use raft_ext::{Change, JoinPolicy, MemberId, ProtocolLevel, ReleaseLine, StartError};

use crate::backups::{backup_of, import};
use crate::quarantine::{await_rejoin, diverged, new_history, old_history};
use crate::support::{Cluster, History, commands, poll, until};

/// Its log is dropped every 10 entries.
pub fn on_disk(zones: &str) -> Cluster {
    let mut cluster = Cluster::new(zones);
    cluster.members.values_mut().for_each(|member| member.machine.on_disk = true);
    cluster.with_options(|o| (o.snapshot_entries, o.retain_entries) = (10, 0))
}

/// The store's format, which is the first field of its head.
fn format(cluster: &Cluster, id: u64) -> u8 {
    cluster.disk(id).open().unwrap().records().unwrap()["head"][1]
}

/// Writes until only the machine of `id` holds what has been written so far.
pub fn write_past_a_checkpoint(cluster: &Cluster, id: u64) -> Vec<String> {
    let (mut written, goal) = (Vec::new(), cluster.metrics(id).checkpoints_taken + 2);
    until("the log is dropped", || {
        written.push(format!("filler{goal}-{}", written.len()));
        cluster.write(id, &written[written.len() - 1..]);
        cluster.metrics(id).checkpoints_taken >= goal
    });
    written
}

/// Runs the cluster until member 1 relies on its machine, and gives what was written.
fn settled(cluster: Cluster) -> (Cluster, Vec<String>) {
    let cluster = cluster.running();
    until("the level has risen", || cluster.status(1).registry.level() == ProtocolLevel::TWO);
    let mut written = write_past_a_checkpoint(&cluster, 1);
    written.push("last".into());
    cluster.write(1, &written[written.len() - 1..]);
    cluster.members.values().for_each(|member| drop(member.machine.take_calls()));
    (cluster, written)
}

#[test]
fn the_log_is_dropped_without_a_copy_and_a_power_cut_needs_no_restore() {
    let (mut cluster, mut written) = settled(on_disk("a").with_redb(1));
    written.extend(write_past_a_checkpoint(&cluster, 1));
    until("the log is short", || cluster.metrics(1).log_entries < 10);
    cluster.stop(1);
    assert_eq!(cluster.directory(1).join("snapshots").read_dir().unwrap().count(), 0);
    assert_eq!(format(&cluster, 1), 2);
    cluster.machine(1).lose_power();
    cluster.start_all();
    assert_eq!(cluster.read(1), written);
    assert_eq!(cluster.machine(1).take_calls(), [""; 0]);
}

#[test]
fn commands_that_commit_together_are_one_batch() {
    let (cluster, _) = settled(on_disk("a"));
    let (before, disk) = (cluster.machine(1).batches(), cluster.disk(1).syncing.shut());
    let replies: Vec<_> = commands("w", 200).into_iter().map(|c| cluster[1].propose(c)).collect();
    until("all are under way", || cluster.metrics(1).pending == 200);
    drop(disk);
    replies.into_iter().for_each(|reply| drop(reply.wait().unwrap()));
    assert!((1..=20).contains(&(cluster.machine(1).batches() - before)));
}

#[test]
fn writes_go_on_while_the_machine_syncs_and_the_log_is_kept_until_it_has() {
    let (mut cluster, mut written) = settled(on_disk("a"));
    let syncing = cluster.machine(1).syncing.shut();
    written.extend(commands("w", 40));
    cluster.write(1, &written[written.len() - 40..]);
    syncing.await_arrival();
    assert!(cluster.metrics(1).log_entries >= 40);
    let files = cluster.machine(1).durable_files();
    cluster[1].shutdown();
    until("it stops", || cluster[1].status().wait().is_err());
    drop(syncing);
    cluster.stop(1);
    cluster.machine(1).put_back(&files);
    assert_eq!(cluster.running().read(1), written);
}

#[test]
fn a_copy_is_made_when_a_member_needs_one_and_removed_afterwards() {
    let (mut cluster, mut written) = settled(on_disk("aab"));
    cluster.stop(3);
    written.extend(write_past_a_checkpoint(&cluster, 1));
    written.extend(write_past_a_checkpoint(&cluster, 1));
    assert_eq!(cluster.machine(1).take_calls(), [""; 0]);

    // So much is written during the copy that the next checkpoint is due at once.
    let copying = cluster.machine(1).writing.shut();
    cluster.start(3);
    copying.await_arrival();
    written.extend(commands("meanwhile", 20));
    cluster.write(1, &written[written.len() - 20..]);
    drop(copying);
    assert_eq!(cluster.read(3), written);
    assert_eq!(cluster.machine(1).take_calls(), ["snapshot at 1.2"]);

    cluster.stop(3);
    cluster.machine(3).lose_power();
    cluster.start(3);
    assert_eq!(cluster.read(3), written);
    assert_eq!(cluster.machine(3).take_calls(), ["restore at 1.2"]);
    until("the copy is gone", || cluster.disk(1).memory.files().unwrap().is_empty());
}

#[test]
fn a_machine_that_is_lost_stops_its_member_unless_the_store_has_a_copy() {
    let (mut cluster, mut written) = settled(on_disk("a"));
    let old = cluster.machine(1).durable_files();
    written.extend(write_past_a_checkpoint(&cluster, 1));
    cluster[1].shutdown().wait();
    cluster.stop(1);
    let latest = cluster.machine(1).durable_files();
    for files in [&old, &History::default().durable_files()] {
        cluster.machine(1).put_back(files);
        assert!(matches!(cluster.try_start(1), Err(StartFailure::MachineLost { .. })));
    }

    cluster.machine(1).put_back(&latest);
    cluster.options.snapshot_entries = u64::MAX;
    cluster.start_all();
    cluster.read(1);
    cluster[1].snapshot().wait().unwrap();
    cluster.stop(1);
    assert_eq!(format(&cluster, 1), 1);
    cluster.machine(1).put_back(&old);
    assert_eq!(cluster.running().read(1), written);
}

/// Member 1 has rejoined, and is stopped with the machine's files from before the emergency. The
/// new history has passed the index that they stand at.
fn with_stale_machine(mut cluster: Cluster) -> (Cluster, Vec<String>) {
    cluster.options.snapshot_entries = u64::MAX;
    let (mut cluster, epoch) = diverged(cluster, &commands("lost", 3), false);
    let stale = cluster.machine(1).files();
    cluster.start(1);
    await_rejoin(&cluster, 1, epoch);
    cluster[1].delete_quarantine(epoch).unwrap();
    cluster.write(1, &commands("more", 9));
    cluster.stop(1);
    cluster.machine(1).put_back(&stale);
    assert!(cluster.machine(1).commands().contains(&"lost2".into()));
    (cluster, [new_history(), commands("more", 9)].concat())
}

#[test]
fn a_machine_put_back_from_before_an_emergency_is_refused_until_it_is_moved_aside() {
    let (mut cluster, written) = with_stale_machine(on_disk("aab"));
    let failure = cluster.try_start(1).unwrap_err();
    assert!(matches!(failure, StartFailure::Node(StartError::StaleMachine { .. })), "{failure}");
    cluster.member(1).machine.reset().unwrap();
    cluster.start(1);
    assert_eq!(cluster.read_distinct(1), written);
}

#[test]
fn a_machine_that_needs_copies_gets_them_and_is_rebuilt_if_it_is_stale() {
    let mut cluster = on_disk("aab");
    cluster.members.values_mut().for_each(|member| member.machine.needs_copies = true);
    let (mut cluster, written) = with_stale_machine(cluster);
    cluster.options.snapshot_entries = 10;
    cluster.start(1);
    assert_eq!(cluster.read_distinct(1), written);
    until("it is copied twice", || {
        cluster.write(1, &commands("filler", 1));
        cluster.metrics(1).snapshots_taken > 1
    });
    assert_eq!((cluster.metrics(1).checkpoints_taken, format(&cluster, 1)), (0, 1));
}

#[test]
fn a_stale_machine_is_rebuilt_if_it_knows_only_its_index() {
    let mut cluster = Cluster::new("aab");
    cluster.member(1).machine.durable = true;
    let (mut cluster, written) = with_stale_machine(cluster);
    cluster.start(1);
    assert_eq!(cluster.read_distinct(1), written);
}

#[test]
fn a_machine_of_another_cluster_is_refused() {
    let (mut other, mut cluster) = (on_disk("a"), on_disk("a").running());
    other.member(1).config.cluster.0 += 1;
    let other = other.running();
    other.write(1, &commands("other", 1));
    cluster[1].snapshot().wait().unwrap();
    cluster.stop(1);
    cluster.machine(1).put_back(&other.machine(1).files());
    assert!(cluster.try_start(1).is_err());
    assert_eq!(cluster.machine(1).commands(), ["other0"]);
}

/// Member 1 is stopped, and only its machine holds most of the writes that the emergency lost.
pub fn diverged_on_disk(cluster: Cluster) -> (Cluster, raft_ext::Epoch, Vec<String>) {
    let mut cluster = cluster.with_emergencies().running();
    until("the level has risen", || cluster.status(1).registry.level() == ProtocolLevel::TWO);
    cluster.write(3, &commands("shared", 2));
    cluster.read(1);
    cluster.partition(&[1, 2], &[3]);
    let lost = write_past_a_checkpoint(&cluster, 1);
    cluster[1].shutdown().wait();
    (1..=2).for_each(|id| cluster.stop(id));
    assert_eq!(format(&cluster, 1), 2);
    cluster.network.heal();
    let epoch = cluster.recover(&[3]);
    cluster.write(3, &commands("new", 2));
    (cluster, epoch, [commands("shared", 2), lost].concat())
}

#[test]
fn a_machine_is_copied_to_the_quarantine_before_it_starts_over() {
    let (mut cluster, epoch, old) = diverged_on_disk(on_disk("aab"));
    let copying = cluster.machine(1).writing.shut();
    cluster.start(1);
    copying.await_arrival();
    let (mut record, mut read) = (cluster[1].latest_record(), cluster[1].read_local(|_| ()));
    (0..2).for_each(|_| drop(cluster.status(1)));
    assert!(
        poll(&mut record).is_pending() && !matches!(poll(&mut read), std::task::Poll::Ready(Ok(_)))
    );
    assert!(cluster.machine(1).commands().contains(old.last().unwrap()));
    drop(copying);
    await_rejoin(&cluster, 1, epoch);
    assert_eq!(old_history(&cluster[1].export_quarantine(epoch).unwrap().unwrap()), old);
}

#[test]
fn a_member_that_may_go_back_keeps_a_copy_in_the_first_format() {
    let (mut cluster, mut written) = (on_disk("a").running(), commands("held", 25));
    cluster.change(1, Change::HoldVersion);
    cluster[1].snapshot().wait().unwrap();
    cluster.write(1, &written);
    until("it is copied again", || cluster.metrics(1).snapshots_taken > 1);
    assert_eq!(format(&cluster, 1), 1);

    cluster.change(1, Change::ReleaseVersion);
    cluster.stop(1);
    cluster.member(1).config.binary = "1.3.0".parse().unwrap();
    cluster.start_all();
    written.extend(write_past_a_checkpoint(&cluster, 1));
    until("the copy is gone", || format(&cluster, 1) == 2);

    let (target, join) = (ReleaseLine::new(1, 2), JoinPolicy::default());
    cluster.change(1, Change::EnableDowngrade { target, join });
    until("it is ready", || cluster.status(1).registry.members()[0].downgrade_ready);
    written.extend(commands("later", 25));
    cluster.write(1, &written[written.len() - 25..]);
    cluster.stop(1);
    assert_eq!(format(&cluster, 1), 1);
    cluster.member(1).machine = History::default();
    cluster.member(1).config.binary = "1.2.0".parse().unwrap();
    assert_eq!(cluster.running().read(1), written);
}

#[test]
fn entries_that_a_machine_is_never_given_do_not_make_it_restore() {
    for (on_disk, follows_members) in [(false, false), (false, true), (true, false)] {
        let mut cluster = Cluster::new("a");
        let machine = &mut cluster.member(1).machine;
        (machine.durable, machine.on_disk) = (!on_disk, on_disk);
        machine.follows_members = follows_members;
        let mut cluster = cluster.running();
        cluster.write(1, &commands("w", 2));
        let before = cluster.machine(1).files();
        cluster.add(2, 'b');
        let state = cluster.read(1);
        cluster[1].snapshot().wait().unwrap();
        cluster.stop(1);
        cluster.machine(1).take_calls();
        cluster.start_all();
        assert_eq!(cluster.read(1), state);
        assert_eq!(cluster.machine(1).take_calls(), [""; 0]);

        cluster.stop(1);
        cluster.machine(1).put_back(&before);
        assert_eq!(cluster.running().read(1), state);
    }
}

#[test]
fn a_machine_that_knew_only_its_index_takes_up_positions_without_a_restore() {
    let mut cluster = on_disk("a");
    let machine = &mut cluster.member(1).machine;
    (machine.durable, machine.on_disk) = (true, false);
    let (mut cluster, written) = (cluster.running(), commands("w", 15));
    cluster.write(1, &written);
    cluster.stop(1);
    cluster.machine(1).take_calls();
    cluster.member(1).machine.on_disk = true;
    cluster.start_all();
    assert_eq!(cluster.read(1), written);
    assert!(cluster.machine(1).take_calls().iter().all(|call| call.starts_with("snapshot")));
}

#[test]
fn data_without_a_position_is_not_wiped_by_a_founding_and_can_be_imported() {
    let (mut cluster, data) = (on_disk("a"), commands("kept", 1));
    cluster.member(1).machine.apply(1, "kept0".into()).unwrap();
    assert!(matches!(cluster.try_start(1), Err(StartFailure::MachineHoldsData)));
    assert_eq!(cluster.machine(1).commands(), data);

    import(&mut cluster, 1, &backup_of(&data)).unwrap();
    cluster.member(1).machine.reset().unwrap();
    cluster.start(1);
    cluster.stop(1);
    cluster.machine(1).lose_power();
    cluster.machine(1).take_calls();
    let cluster = cluster.running();
    assert_eq!(cluster.read(1), data);
    assert_eq!(cluster.machine(1).take_calls(), [""; 0]);
}

#[test]
fn a_failed_sync_stops_the_member_and_drops_no_log() {
    let (mut cluster, mut written) = settled(on_disk("a"));
    cluster.machine(1).fail_next_sync();
    while let Ok(applied) = cluster[1].propose(format!("w{}", written.len())).wait() {
        written.push(applied.value);
    }
    assert!(matches!(cluster.await_stop(1), StopReason::StateMachine { .. }));
    cluster.stop(1);
    cluster.machine(1).lose_power();
    assert!(cluster.running().read(1).starts_with(&written));
}

#[test]
fn every_machine_is_told_of_members_at_the_same_place_among_the_commands() {
    let mut cluster = Cluster::new("aab");
    cluster.members.values_mut().for_each(|member| member.machine.follows_members = true);
    let mut cluster = cluster.running();
    cluster.write(1, &["before".into()]);
    cluster.add(4, 'b');
    cluster.write(1, &["between".into()]);
    cluster.member(4).machine.follows_members = true;
    cluster.start(4);
    cluster.read(4);
    cluster.change(1, Change::Demote(MemberId(3)));
    let after = cluster[1].propose("after").wait().unwrap().index;
    cluster.stop(2);
    cluster.start(2);

    let history = cluster.read(1);
    let told: Vec<_> = history.iter().map(|line| line.split(" at ").next().unwrap()).collect();
    let (three, learner) = ("voter voter voter", "voter voter voter learner");
    assert_eq!(told, [three, "before", learner, "between", "voter voter learner learner", "after"]);
    assert!(history[4].rsplit(' ').next().unwrap().parse::<u64>().unwrap() < after);
    (2..=4).for_each(|id| assert_eq!(cluster.read(id), history));
}
