//! What a member sets aside when it returns after an emergency.

use std::io::{BufRead, BufReader};

use raft_ext::driver::{Backup, BackupReader, Error, Export, QuarantinedEntry, Uncertainty};
use raft_ext::store::{Store, StoreError};
use raft_ext::{Epoch, Mode};

use crate::support::{Cluster, History, commands, until};

/// Zone A acknowledges `lost` out of member 3's sight and stops. Member 3 recovers alone.
pub fn diverged(cluster: Cluster, lost: &[String], compact: bool) -> (Cluster, Epoch) {
    let cluster = cluster.with_emergencies().with_options(|o| o.retain_entries = 0);
    let mut cluster = cluster.running();
    cluster.write(3, &commands("shared", 2));
    cluster.read(1);
    cluster.partition(&[1, 2], &[3]);
    let (early, late) = lost.split_at(lost.len() / 2);
    cluster.write(1, early);
    if compact {
        cluster[1].snapshot().wait().unwrap();
    }
    cluster.write(1, late);
    // So that the commit index is saved.
    cluster[1].shutdown().wait();
    (1..=2).for_each(|id| cluster.stop(id));
    cluster.network.heal();
    let epoch = cluster.recover(&[3]);
    cluster.write(3, &commands("new", 2));
    (cluster, epoch)
}

pub fn new_history() -> Vec<String> {
    [commands("shared", 2), commands("new", 2)].concat()
}

pub fn await_rejoin(cluster: &Cluster, id: u64, epoch: Epoch) {
    until("it has rejoined", || {
        let status = cluster.status(id);
        (status.epoch, status.mode) == (epoch, Mode::Degraded)
    });
    assert_eq!(cluster.read_distinct(id), new_history());
}

pub fn texts(entries: impl Iterator<Item = Result<QuarantinedEntry, StoreError>>) -> Vec<String> {
    let text = |entry: QuarantinedEntry| String::from_utf8(entry.command.into()).unwrap();
    let mut texts: Vec<_> = entries.map(Result::unwrap).map(text).collect();
    texts.dedup();
    texts
}

pub fn old_history(export: &Export) -> Vec<String> {
    let state = export.old_state().unwrap().unwrap();
    let snapshot = state.snapshot.into_iter();
    let lines = snapshot.flat_map(|(_, state)| BufReader::new(state).lines());
    let mut history: Vec<_> = lines.map(Result::unwrap).chain(texts(state.entries)).collect();
    history.dedup();
    history
}

#[test]
fn lost_writes_are_listed_and_exported_until_they_are_deleted() {
    let lost = commands("lost", 5);
    let (mut cluster, epoch) = diverged(Cluster::new("aab").with_redb(1), &lost, false);
    cluster.start(1);
    await_rejoin(&cluster, 1, epoch);
    cluster[1].snapshot().wait().unwrap();
    cluster.restart_on(1, "1.2.0");

    let listed = cluster[1].quarantines().unwrap();
    let export = cluster[1].export_quarantine(epoch).unwrap().unwrap();
    assert_eq!(listed, [export.quarantine().clone()]);
    assert_eq!(texts(export.entries()), lost);
    assert!(export.entries().all(|entry| entry.unwrap().committed));
    assert_eq!(export.entries().count() as u64, listed[0].confirmed_lost);
    assert!(export.compacted().is_empty());
    drop(export);

    assert!(cluster[1].delete_quarantine(epoch).unwrap());
    assert!(!cluster[1].delete_quarantine(epoch).unwrap());
    cluster.restart_on(1, "1.2.0");
    assert_eq!(cluster[1].quarantines().unwrap(), []);
    assert_eq!(cluster.read_distinct(1), new_history());
    assert_eq!(cluster.metrics(3).degraded_entered, 1);
}

#[test]
fn lost_writes_that_were_compacted_are_in_the_old_state() {
    let lost = commands("lost", 6);
    let (mut cluster, epoch) = diverged(Cluster::new("aab"), &lost, true);
    cluster.start(1);
    await_rejoin(&cluster, 1, epoch);
    let export = cluster[1].export_quarantine(epoch).unwrap().unwrap();
    assert!(export.compacted().count() >= 3);
    assert!(texts(export.entries()).ends_with(&lost[3..]));
    assert_eq!(old_history(&export), [commands("shared", 2), lost].concat());

    cluster[1].delete_quarantine(epoch).unwrap();
    assert_eq!(cluster.disk(1).memory.files().unwrap(), [0; 0]);
}

#[test]
fn a_member_that_committed_nothing_past_the_fork_keeps_its_state() {
    let cluster = Cluster::new("aab").with_emergencies();
    let mut cluster = cluster.with_options(|o| o.request_timeout *= 60).running();
    cluster.write(3, &commands("shared", 2));
    let pending = cluster.strand(1, "doubtful");
    cluster.stop(2);
    let epoch = cluster.recover(&[3]);
    cluster.write(3, &commands("new", 2));
    cluster.machine(1).take_calls();
    cluster.network.heal();

    let why = pending.wait().unwrap_err();
    assert!(matches!(why, Error::Unknown(Uncertainty::Fenced | Uncertainty::EpochChanged)));
    await_rejoin(&cluster, 1, epoch);
    assert_eq!(cluster.machine(1).take_calls(), [""; 0]);
    let export = cluster[1].export_quarantine(epoch).unwrap().unwrap();
    assert_eq!(texts(export.entries()), ["doubtful"]);
    assert!(export.entries().all(|entry| !entry.unwrap().committed));
    assert!(export.old_state().unwrap().is_none());
}

fn commands_in(backup: Backup) -> Vec<String> {
    let mut file = Vec::new();
    backup.write_to(&mut file, drop).unwrap();
    let lines = BufReader::new(BackupReader::open(&file[..]).unwrap()).lines();
    let mut commands: Vec<_> = lines.map(Result::unwrap).collect();
    commands.dedup();
    commands
}

#[test]
fn the_old_state_makes_a_backup() {
    for compact in [false, true] {
        let lost = commands("lost", 6);
        let (mut cluster, epoch) = diverged(Cluster::new("aab"), &lost, compact);
        cluster.start(1);
        await_rejoin(&cluster, 1, epoch);
        let export = cluster[1].export_quarantine(epoch).unwrap().unwrap();
        let backup = export.backup(&cluster.members[&1].config, History::default());
        let backup = backup.unwrap().unwrap();
        assert_eq!(backup.info().origin.unwrap().epoch_number, 0);
        assert_eq!(commands_in(backup), [commands("shared", 2), lost].concat());
    }
}

#[test]
fn a_fenced_member_has_all_its_state_for_a_backup_even_after_a_restart() {
    let mut cluster = Cluster::new("aabb").with_emergencies().running();
    let old = commands("w", 6);
    cluster.write(1, &old[..3]);
    cluster[1].snapshot().wait().unwrap();
    cluster.write(1, &old[3..]);
    cluster.partition(&[1, 2], &[3, 4]);
    cluster.recover(&[3, 4]);
    cluster.stop(4);
    until("the new epoch has no leader", || cluster.status(3).leader.is_none());
    let record = cluster[3].latest_record().wait().unwrap().unwrap();
    cluster[1].accept_record(record).wait().unwrap();
    for _ in 0..2 {
        until("it has its state", || commands_in(cluster[1].backup_local().wait().unwrap()) == old);
        assert_eq!(cluster.status(1).mode.to_string(), "fenced");
        cluster.restart_on(1, "1.2.0");
    }
}
