//! What a state machine is told and asked besides its commands.

use raft_ext::driver::Error;
use raft_ext::{Change, JoinPolicy, MemberId, Refusal, ReleaseLine};

use crate::backups::{backup_of, import};
use crate::on_disk::on_disk;
use crate::support::{Cluster, commands, poll, until};

fn following_history(mut cluster: Cluster) -> Cluster {
    cluster.members.values_mut().for_each(|member| member.machine.follows_history = true);
    cluster
}

#[test]
fn every_member_is_told_of_an_emergency_at_its_entry() {
    let mut cluster = following_history(Cluster::new("aab")).with_emergencies().running();
    cluster.write(3, &commands("before", 1));
    (1..=2).for_each(|id| cluster.stop(id));
    cluster.recover(&[3]);
    cluster.write(3, &commands("after", 1));
    let told = format!("MayLose at {}", cluster.status(3).registry.emergencies()[0].index);
    cluster.start(1);
    [1, 3]
        .into_iter()
        .for_each(|id| assert_eq!(cluster.read_distinct(id), ["before0", &told, "after0"]));
    // A quarantine could not replay it.
    until("there is a snapshot after it", || cluster.metrics(3).snapshots_taken > 0);
}

#[test]
fn a_backup_is_imported_once_on_every_member_and_no_snapshot_is() {
    let mut cluster = following_history(Cluster::new("a"));
    import(&mut cluster, 1, &backup_of(&commands("old", 1))).unwrap();
    let mut cluster = cluster.running();
    cluster.add(2, 'a');
    cluster.member(2).machine.follows_history = true;
    cluster.start(2);
    assert_eq!(cluster.read(2), ["old0", "imported"]);
    cluster[1].snapshot().wait().unwrap();
    cluster.stop_all();
    cluster.start_all();
    (1..=2).for_each(|id| assert_eq!(cluster.read(id), ["old0", "imported"]));
}

#[test]
fn a_machine_in_memory_hears_of_a_batch_before_its_proposer_and_of_a_restore_and_of_ticks() {
    let mut cluster = Cluster::new("a").with_options(|o| o.retain_entries = 0).running();
    for count in 1..=3 {
        cluster[1].propose("command").wait().unwrap();
        assert_eq!(cluster.machine(1).published(), count);
    }
    cluster[1].snapshot().wait().unwrap();
    cluster.stop(1);
    cluster.member(1).machine = Default::default();
    cluster.start(1);
    assert_eq!(cluster.machine(1).published(), 3);
    until("it is ticked", || cluster.machine(1).ticks() > 1);
}

#[test]
fn a_leader_goes_on_replicating_while_it_applies_a_slow_command() {
    let cluster = on_disk("aaa").running();
    let applying = cluster.machine(1).applying.shut();
    let [before, slow, mut after] = ["before", "slow", "after"].map(|it| cluster[1].propose(it));
    applying.await_arrival();
    assert_eq!(before.wait().unwrap().value, "before");
    cluster.write(2, &commands("elsewhere", 1));
    let mut read = cluster[1].read(|machine| machine.commands().len());
    assert_eq!(cluster.read(3), ["before", "slow", "after", "elsewhere0"]);
    assert!(poll(&mut after).is_pending() && poll(&mut read).is_pending());
    drop(applying);
    assert_eq!([slow, after].map(|reply| reply.wait().unwrap().value), ["slow", "after"]);
    assert_eq!(read.wait().unwrap().value, 4);
}

#[test]
fn a_snapshot_that_comes_during_a_slow_command_is_restored_after_it() {
    let cluster = on_disk("aaa").running();
    let applying = cluster.machine(3).applying.shut();
    cluster.write(1, &commands("slow", 1));
    applying.await_arrival();
    cluster.partition(&[1, 2], &[3]);
    let first = cluster.status(3).last_index;
    until("the leader drops the log that member 3 needs", || {
        cluster.write(1, &commands("filler", 10));
        let metrics = cluster.metrics(1);
        metrics.status.last_index - metrics.log_entries > first + 1
    });
    cluster.network.heal();
    until("it has the snapshot", || cluster.status(3).commit_index > first + 1);
    drop(applying);
    assert_eq!(cluster.read(3), cluster.read(1));
    assert!(cluster.metrics(3).snapshots_installed > 0);
}

#[test]
fn a_machine_can_refuse_a_downgrade() {
    let cluster = Cluster::new("aa").running();
    let (target, join) = (ReleaseLine::new(1, 1), JoinPolicy::default());
    let downgrade = Change::EnableDowngrade { target, join };
    until("it would be allowed", || cluster[2].check_change(downgrade.clone()).wait().is_ok());
    cluster.write(1, &["new format".into()]);
    let checked = cluster[2].check_change(downgrade.clone()).wait().unwrap_err();
    for error in [checked, cluster[2].change(downgrade).wait().unwrap_err()] {
        assert!(
            matches!(&error, Error::Irreversible(why) if why == "1.1 cannot read it"),
            "{error}"
        );
    }
    assert!(cluster.status(1).registry.downgrade().is_none());
}

#[test]
fn a_running_member_changes_the_data_on_its_card() {
    let cluster = Cluster::new("aa").running();
    for data in ["one", "two"] {
        cluster[2].set_card_data(data).wait().unwrap();
        until("the other member has it", || {
            cluster.status(1).registry.card(MemberId(2)).is_some_and(|card| card.data == data)
        });
    }
    let refused = cluster[2].set_card_data(vec![0; 1025]).wait();
    assert!(matches!(refused, Err(Error::Refused(Refusal::TooLarge { .. }))));
}
