//! Taking backups, and founding clusters from them.

use std::io::{self, Read};

use raft_ext::driver::{
    self, Backup, BackupError, BackupReader, ImportError, StartFailure, StateMachine,
};
use raft_ext::store::{Batch, Op, Store};
use raft_ext::{ClusterId, ReleaseLine};

use crate::support::{Cluster, Fault, History, commands, poll, until};

const LINE: ReleaseLine = ReleaseLine::new(1, 2);

fn bytes_of(backup: Backup) -> Vec<u8> {
    let mut file = Vec::new();
    backup.write_to(&mut file, |_| ()).unwrap();
    file
}

pub fn backup_of(commands: &[String]) -> Vec<u8> {
    let mut machine = History::default();
    for (index, command) in (1..).zip(commands) {
        machine.apply(index, command.clone().into()).unwrap();
    }
    bytes_of(Backup::of(&mut machine, LINE).unwrap())
}

pub fn import(cluster: &mut Cluster, id: u64, file: &[u8]) -> Result<u64, ImportError> {
    let member = cluster.member(id);
    driver::import(&member.config, &member.disk.open()?, BackupReader::open(file)?, |_| ())
}

fn successor(zones: &str) -> Cluster {
    let mut cluster = Cluster::new(zones);
    cluster.members.values_mut().for_each(|member| member.config.cluster = ClusterId(2));
    cluster
}

#[test]
fn a_backup_from_a_follower_founds_a_cluster_of_other_members() {
    let (old, mut written) = (Cluster::new("aab").running(), commands(&"x".repeat(100_000), 6));
    old.write(1, &written);
    let backup = old[3].backup().wait().unwrap();
    old.write(1, &["too late".into()]);
    let (info, mut file, mut progress) = (backup.info().clone(), Vec::new(), Vec::new());
    let size = backup.write_to(&mut file, |done| progress.push(done)).unwrap();
    assert!(progress.len() > 2 && progress.is_sorted() && progress.last() == Some(&size));
    let reader = BackupReader::open(&file[..]).unwrap();
    assert_eq!(reader.info(), &info);
    assert_eq!(reader.verify().unwrap(), size);
    assert!(info.origin.is_some_and(|origin| origin.member.0 == 3 && origin.is_linearizable));

    let mut new = successor("ab").with_redb(1);
    (1..=2).for_each(|id| assert_eq!(import(&mut new, id, &file).unwrap(), size));
    let mut new = new.running();
    written.push("new".into());
    new.write(2, &written[6..]);
    new.stop_all();
    new.start_all();
    new.add(3, 'b');
    new.member(3).config.cluster = ClusterId(2);
    new.start(3);
    (1..=3).for_each(|id| assert!(new.read(id) == written));
}

#[test]
fn an_imported_cluster_survives_an_emergency() {
    let (mut cluster, data) = (Cluster::new("aab").with_emergencies(), commands("old", 3));
    for id in 1..=3 {
        import(&mut cluster, id, &backup_of(&data)).unwrap();
    }
    let mut cluster = cluster.running();
    cluster.read(3);
    cluster.partition(&[1, 2], &[3]);
    cluster.write(1, &["lost".into()]);
    (1..=2).for_each(|id| cluster.stop(id));
    cluster.network.heal();
    let epoch = cluster.recover(&[3]);
    cluster.start(1);
    until("it has rejoined", || cluster.status(1).epoch == epoch);
    assert_eq!(cluster.read(1), data);
}

#[test]
fn a_member_without_a_quorum_gives_only_a_local_backup() {
    let (cluster, written) = (Cluster::new("aab").running(), commands("w", 2));
    cluster.write(1, &written[..1]);
    cluster.read(3);
    cluster.partition(&[1, 2], &[3]);
    cluster.write(1, &written[1..]);
    let (mut linearizable, local) = (cluster[3].backup(), cluster[3].backup_local());
    let file = bytes_of(local.wait().unwrap());
    assert!(!matches!(poll(&mut linearizable), std::task::Poll::Ready(Ok(_))));
    let (mut reader, mut state) = (BackupReader::open(&file[..]).unwrap(), String::new());
    reader.read_to_string(&mut state).unwrap();
    assert_eq!(state, "w0\n");
    assert!(!reader.info().origin.unwrap().is_linearizable);
}

#[test]
fn founders_that_were_given_different_data_refuse_each_other() {
    for other in [Some(backup_of(&commands("other", 1))), None] {
        let mut cluster = Cluster::new("ab").with_elections();
        import(&mut cluster, 1, &backup_of(&commands("one", 1))).unwrap();
        if let Some(other) = other {
            import(&mut cluster, 2, &other).unwrap();
        }
        (1..=2).for_each(|id| cluster.start(id));
        for id in 1..=2 {
            until("there is an alarm", || !cluster.status(id).alarms.is_empty());
            assert_eq!(cluster.status(id).leader, None);
        }
    }
}

#[test]
fn a_backup_that_is_changed_cut_or_extended_is_refused_and_leaves_the_store_empty() {
    let (file, mut cluster) = (backup_of(&commands("w", 3)), Cluster::new("a"));
    let changed = |at: usize| [&file[..at], &[file[at] ^ 2], &file[at + 1..]].concat();
    let damaged = (0..file.len()).flat_map(|at| [changed(at), file[..at].to_vec()]);
    for bytes in damaged.chain([[&file[..], b"\n"].concat()]) {
        assert!(matches!(import(&mut cluster, 1, &bytes), Err(ImportError::Backup(_))));
        let store = &cluster.disk(1).memory;
        assert!(store.records().unwrap().is_empty() && store.files().unwrap().is_empty());
    }
    let open = |bytes: Vec<u8>| BackupReader::open(io::Cursor::new(bytes)).unwrap_err();
    assert!(matches!(open(changed(0)), BackupError::NotABackup));
    assert!(matches!(open(changed(8)), BackupError::NewerFormat { found: 3, supported: 1 }));
}

#[test]
fn a_backup_in_the_first_format_stays_readable() {
    let file = include_bytes!("format-1.backup");
    let (mut reader, mut state) = (BackupReader::open(&file[..]).unwrap(), String::new());
    reader.read_to_string(&mut state).unwrap();
    let origin = reader.info().origin.unwrap();
    assert_eq!((reader.info().line, &state[..]), (LINE, "w0\nw1\n"));
    assert_eq!(
        (origin.cluster.0, origin.member.0, origin.epoch_number, origin.index),
        (1, 3, 2, 9)
    );
}

#[test]
fn a_full_disk_is_not_blamed_on_the_machine_and_spares_the_member() {
    let cluster = Cluster::new("a").running();
    cluster.write(1, &commands(&"x".repeat(100_000), 3));
    let written = cluster[1].backup().wait().unwrap().write_to(&mut [0; 100][..], |_| ());
    assert!(matches!(written, Err(BackupError::Io(_))));
    assert_eq!(cluster.read(1).len(), 3);
}

#[test]
fn an_import_needs_a_founder_of_a_new_cluster_that_can_read_it() {
    let old = Cluster::new("a").running();
    let file = bytes_of(old[1].backup().wait().unwrap());
    let refusal = |adjust: fn(&mut raft_ext::Config)| {
        let mut cluster = successor("a");
        adjust(&mut cluster.member(1).config);
        import(&mut cluster, 1, &file).unwrap_err()
    };
    assert!(matches!(refusal(|c| c.cluster = ClusterId(1)), ImportError::SameCluster(_)));
    assert!(matches!(refusal(|c| c.founders.clear()), ImportError::Config(_)));
    let older = refusal(|c| c.binary = "1.1.0".parse().unwrap());
    assert!(matches!(older, ImportError::NewerLine(LINE)));

    let mut used = successor("a").running();
    used.stop(1);
    assert!(matches!(import(&mut used, 1, &file), Err(ImportError::NotEmpty)));
}

#[test]
fn an_import_that_fails_at_any_write_can_be_run_again() {
    let data = commands("w", 3);
    let (file, mut cluster) = (backup_of(&data), Cluster::new("a").with_redb(1));
    let failures = (0..).take_while(|after| {
        cluster.disk(1).fail(Fault { after: *after, lands: false });
        let result = import(&mut cluster, 1, &file);
        assert_eq!(matches!(result, Err(ImportError::Store(_))), cluster.disk(1).repair());
        result.is_err()
    });
    assert!(failures.count() >= 5);
    assert_eq!(cluster.running().read(1), data);
}

#[test]
fn a_machine_with_data_is_left_alone_on_a_new_store_and_can_be_imported() {
    let mut cluster = Cluster::new("a");
    let machine = &mut cluster.member(1).machine;
    machine.durable = true;
    machine.apply(1, "kept".into()).unwrap();
    let file = bytes_of(Backup::of(machine, LINE).unwrap());
    assert!(matches!(cluster.try_start(1), Err(StartFailure::MachineHoldsData)));
    import(&mut cluster, 1, &file).unwrap();
    assert!(matches!(cluster.try_start(1), Err(StartFailure::MachineHoldsData)));
    assert_eq!(cluster.machine(1).commands(), ["kept"]);

    cluster.member(1).machine.reset().unwrap();
    cluster.start(1);
    cluster.stop(1);
    assert_eq!(cluster.running().read(1), ["kept"]);
}

#[test]
fn an_imported_store_that_an_older_binary_has_run_is_not_taken_for_a_new_one() {
    let mut cluster = Cluster::new("a");
    cluster.member(1).machine.durable = true;
    import(&mut cluster, 1, &backup_of(&commands("w", 1))).unwrap();
    let store = cluster.disk(1).memory.clone();
    let value = Some(store.records().unwrap()["imported"].clone());
    let mut cluster = cluster.running();
    cluster.write(1, &["later".into()]);
    cluster.stop(1);
    // Such a binary would not have removed the mark.
    store.write(Batch::new(vec![Op::Set { name: "imported".into(), value }])).unwrap();
    assert_eq!(cluster.running().read(1), ["w0", "later"]);
    assert!(!store.records().unwrap().contains_key("imported"));
}
