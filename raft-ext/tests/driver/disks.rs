//! Disks that fill up, rot, or are already in use.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use raft_ext::ProtocolLevel;
use raft_ext::driver::{StartFailure, StopReason};
use raft_ext::store::{Batch, Op, RedbStore, Store, StoreError};

use crate::quarantine::{await_rejoin, diverged, new_history, old_history};
use crate::snapshots::left_behind;
use crate::support::{Cluster, Fault, commands, until};

const FULL: Fault = Fault { after: 0, lands: false };

fn files(dir: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let paths = [dir.to_owned(), dir.join("snapshots")].map(|dir| dir.read_dir().unwrap());
    let paths = paths.into_iter().flatten().map(|file| file.unwrap().path());
    let read =
        |path: PathBuf| (path.strip_prefix(dir).unwrap().to_owned(), fs::read(path).unwrap());
    paths.filter(|path| path.is_file()).map(read).collect()
}

fn copy(from: &Path, to: &Path) {
    fs::create_dir_all(to.join("snapshots")).unwrap();
    files(from).into_iter().for_each(|(path, bytes)| fs::write(to.join(path), bytes).unwrap());
}

fn snapshot_file(cluster: &Cluster, id: u64) -> PathBuf {
    let mut files = cluster.directory(id).join("snapshots").read_dir().unwrap();
    files.next().unwrap().unwrap().path()
}

#[track_caller]
fn assert_damaged(started: Result<(), StartFailure>, how: &str) {
    match started {
        Err(StartFailure::Store(StoreError::Corrupt(why))) => assert!(why.contains(how), "{why}"),
        other => panic!("expected damage, got {other:?}"),
    }
}

#[test]
fn a_full_disk_stops_the_member_and_acknowledges_nothing() {
    let mut cluster = Cluster::new("a").with_redb(1).running();
    cluster.write(1, &commands("w", 3));
    cluster.disk(1).fail(FULL);
    assert!(cluster[1].propose("unsynced").wait().is_err());
    let reason = cluster.await_stop(1).to_string();
    assert!(reason.contains("no storage space") && reason.contains("free space"), "{reason}");
    assert_eq!(cluster.machine(1).commands(), commands("w", 3));

    cluster.stop(1);
    cluster.disk(1).repair();
    cluster.start_all();
    assert_eq!(cluster.read(1), commands("w", 3));
}

#[test]
fn a_follower_whose_sync_fails_does_not_count_towards_the_quorum() {
    let mut cluster = Cluster::new("aab").running();
    cluster.stop(2);
    cluster.disk(3).fail(FULL);
    let mut reply = cluster[1].propose("x");
    assert!(matches!(cluster.await_stop(3), StopReason::Store(_)));
    cluster.status(1);
    assert!(crate::support::poll(&mut reply).is_pending());
    cluster.start(2);
    reply.wait().unwrap();
}

/// The write that failed can be read back, as it can from Linux's page cache.
#[test]
fn a_restart_does_not_turn_a_failed_sync_into_an_acknowledgement() {
    let mut cluster = Cluster::new("aab").running();
    cluster.stop(2);
    cluster.read(3);
    // So that member 3 has no commit index left to write.
    cluster.wire.hold_appends_to(3);
    cluster.wire.open();
    cluster.wire.await_heartbeats();
    cluster.disk(3).fail(Fault { after: 0, lands: true });
    let mut reply = cluster[1].propose("x");
    cluster.await_stop(3);
    cluster.stop(3);

    if cluster.try_start(3).is_ok() {
        cluster.await_stop(3);
    }
    cluster.status(1);
    assert!(crate::support::poll(&mut reply).is_pending());
    cluster.stop(3);
    cluster.disk(3).repair();
    cluster.start(3);
    reply.wait().unwrap();
}

#[test]
fn a_member_acknowledges_nothing_into_files_that_a_restart_would_not_find() {
    let upsets: [fn(&Path, &Path); 7] = [
        |dir, _| fs::remove_dir_all(dir).unwrap(),
        |dir, _| fs::remove_file(dir.join("raft.redb")).unwrap(),
        |dir, _| fs::remove_file(dir.join("journal")).unwrap(),
        |dir, _| fs::remove_file(dir.join("batches")).unwrap(),
        |dir, _| fs::rename(dir, dir.with_extension("moved")).unwrap(),
        |dir, old| {
            fs::rename(dir, dir.with_extension("moved")).unwrap();
            copy(old, dir);
        },
        |dir, old| copy(old, dir),
    ];
    for (number, upset) in upsets.into_iter().enumerate() {
        let cluster = Cluster::new("a").with_redb(1).running();
        let (dir, old) = (cluster.directory(1), cluster.directory(2));
        copy(&dir, &old);
        cluster.write(1, &commands("w", 3));
        // Nothing is being written while the files are changed.
        let syncing = cluster.disk(1).syncing.shut();
        let reply = cluster[1].propose("x");
        syncing.await_arrival();
        upset(&dir, &old);
        drop(syncing);
        assert!(reply.wait().is_err(), "upset {number}");
        let reason = cluster.await_stop(1).to_string();
        assert!(reason.contains("removed, replaced or unmounted"), "upset {number}: {reason}");
    }
}

#[test]
fn an_idle_member_stops_when_its_snapshot_is_removed() {
    let cluster = Cluster::new("a").with_redb(1).running();
    cluster[1].snapshot().wait().unwrap();
    fs::remove_file(snapshot_file(&cluster, 1)).unwrap();
    assert!(cluster.await_stop(1).to_string().contains(".snap is missing"));
}

#[test]
fn a_disk_that_fills_during_a_snapshot_stops_the_member_and_is_tidied_at_the_next_start() {
    let mut cluster = Cluster::new("a").with_redb(1).running();
    cluster.write(1, &commands("w", 3));
    let writing = cluster.machine(1).writing.shut();
    let snapshot = cluster[1].snapshot();
    writing.await_arrival();
    cluster.disk(1).fail(FULL);
    drop(writing);
    assert!(snapshot.wait().is_err());
    assert!(matches!(cluster.await_stop(1), StopReason::Store(_)));

    cluster.stop(1);
    cluster.disk(1).repair();
    cluster.start_all();
    assert_eq!(cluster.read(1), commands("w", 3));
    assert_eq!(cluster.directory(1).join("snapshots").read_dir().unwrap().count(), 0);
}

#[test]
fn m2_a_log_that_is_cut_short_is_a_typed_error() {
    let mut cluster = Cluster::new("a").running();
    cluster.write(1, &commands("w", 5));
    let (log, last) = (0, cluster.status(1).last_index);
    cluster.stop(1);
    let range = last - 1..u64::MAX;
    cluster.disk(1).memory.write(Batch::new(vec![Op::Remove { log, range }])).unwrap();
    assert_damaged(cluster.try_start(1), "cut short");
}

#[test]
fn a_damaged_snapshot_is_never_restored() {
    let (mut cluster, _) = left_behind(Cluster::new("aab").with_redb(1));
    cluster.stop(1);
    let path = snapshot_file(&cluster, 1);
    let sound = fs::read(&path).unwrap();
    for at in [0, 13, 17, 100, sound.len() / 2, sound.len() - 9, sound.len() - 1] {
        let mut flipped = sound.clone();
        flipped[at] ^= 4;
        for damaged in [&flipped, &sound[..at]] {
            fs::write(&path, damaged).unwrap();
            assert_damaged(cluster.try_start(1), "snapshot file");
        }
    }
    fs::remove_file(&path).unwrap();
    assert_damaged(cluster.try_start(1), "is missing");
}

#[test]
fn a_snapshot_damaged_since_the_start_stops_its_sender_and_reaches_nobody() {
    let (mut cluster, written) = left_behind(Cluster::new("aab").with_redb(1));
    let path = snapshot_file(&cluster, 1);
    let mut bytes = fs::read(&path).unwrap();
    bytes[400_000] ^= 1;
    fs::write(path, bytes).unwrap();
    cluster.start(3);
    assert!(cluster.await_stop(1).to_string().contains("fails its checksum"));
    assert!(cluster.machine(3).commands() == written[..1]);
}

#[test]
fn an_entry_that_goes_missing_at_run_time_stops_the_member_that_reads_it() {
    let mut cluster = Cluster::new("aab").with_options(|o| o.cache_bytes = 0).running();
    cluster.stop(3);
    cluster.write(1, &commands("w", 5));
    let (log, range) = (0, 0..cluster.status(1).last_index);
    cluster.disk(1).memory.write(Batch::new(vec![Op::Remove { log, range }])).unwrap();
    cluster.start(3);
    let reason = cluster.await_stop(1);
    assert!(matches!(&reason, StopReason::Store(e) if matches!(**e, StoreError::Corrupt(_))));
}

#[test]
fn a_refused_binary_leaves_the_directory_as_it_was() {
    let mut cluster = Cluster::new("a").with_redb(1).running();
    cluster.write(1, &commands("w", 3));
    cluster.stop(1);
    let before = files(&cluster.directory(1));
    cluster.member(1).config.binary = "1.4.0".parse().unwrap();
    assert!(matches!(cluster.try_start(1), Err(StartFailure::Node(_))));
    assert!(files(&cluster.directory(1)) == before);
}

#[test]
fn a_second_process_is_refused_the_directory() {
    const HELD: &str = "RAFT_EXT_TEST_HELD_DIRECTORY";
    if let Some(dir) = std::env::var_os(HELD) {
        return println!("{}", RedbStore::open(dir).unwrap_err());
    }
    let dir = tempfile::tempdir().unwrap();
    let store = RedbStore::open(dir.path()).unwrap();
    let mut again = std::process::Command::new(std::env::current_exe().unwrap());
    again.args(["--nocapture", "a_second_process_is_refused"]).env(HELD, dir.path());
    let said = String::from_utf8(again.output().unwrap().stdout).unwrap();
    assert!(said.contains("is in use by another process"), "{said}");
    drop(store);
    RedbStore::open(dir.path()).unwrap();
}

#[cfg(unix)]
#[test]
fn the_data_is_private_to_its_owner() {
    use std::os::unix::fs::PermissionsExt;
    let (cluster, _) = left_behind(Cluster::new("aab").with_redb(3));
    let dir = cluster.directory(3);
    for path in files(&dir).keys().map(|path| dir.join(path)).chain([dir.clone()]) {
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0, "{path:?}");
    }
}

/// One for each release: commits `41ec769` and `4b4dd37`.
const FIXTURES: [(&str, ProtocolLevel); 2] =
    [("format-1", ProtocolLevel::ONE), ("format-1-level-2", ProtocolLevel::TWO)];

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/driver").join(name)
}

/// Each has an epoch, a snapshot, a quarantine with an old state, and a journal in use.
#[test]
fn the_directories_of_releases_still_open() {
    for (name, level) in FIXTURES {
        let mut cluster = Cluster::new("aab").with_emergencies().with_redb(1);
        copy(&fixture(name), &cluster.directory(1));
        cluster.start(1);
        until("the log is applied", || cluster.machine(1).commands().len() >= 5);
        assert_eq!(cluster.machine(1).commands(), [new_history(), commands("last", 1)].concat());
        let status = cluster.status(1);
        assert_eq!((status.epoch.number(), status.registry.level()), (1, level));
        let export = cluster[1].export_quarantine(status.epoch).unwrap().unwrap();
        assert_eq!(old_history(&export), [commands("shared", 2), commands("lost", 4)].concat());
    }
}

#[test]
#[ignore = "writes the last fixture: add a new one to the list when the format changes"]
fn write_the_fixture() {
    let lost = commands("lost", 4);
    let (mut cluster, epoch) = diverged(Cluster::new("aab").with_redb(1), &lost, true);
    cluster.start(1);
    await_rejoin(&cluster, 1, epoch);
    cluster[1].snapshot().wait().unwrap();
    cluster.write(1, &commands("last", 1));
    cluster[1].shutdown().wait();
    cluster.stop(1);
    let fixture = fixture(FIXTURES[FIXTURES.len() - 1].0);
    assert!(!fixture.exists(), "a released format's fixture never changes");
    copy(&cluster.directory(1), &fixture);
}

#[test]
fn a_record_of_a_newer_format_is_not_called_corrupt() {
    let mut cluster = Cluster::new("a").running();
    cluster.write(1, &commands("w", 3));
    cluster.stop(1);
    let (name, value) = ("quarantine/1".into(), Some(vec![0x0a, 1, 200].into()));
    cluster.disk(1).memory.write(Batch::new(vec![Op::Set { name, value }])).unwrap();
    let error = cluster.try_start(1).unwrap_err();
    assert!(matches!(error, StartFailure::Store(StoreError::NewerFormat { .. })), "{error}");
}

#[test]
fn a_file_of_a_newer_redb_is_not_called_corrupt() {
    let mut cluster = Cluster::new("a").with_redb(1).running();
    cluster.stop(1);
    let path = cluster.directory(1).join("raft.redb");
    let mut bytes = fs::read(&path).unwrap();
    [64, 192].into_iter().for_each(|slot| bytes[slot] += 1);
    fs::write(&path, &bytes).unwrap();
    let error = cluster.try_start(1).unwrap_err();
    assert!(matches!(error, StartFailure::Store(StoreError::NewerFormat { .. })), "{error}");
    assert!(fs::read(&path).unwrap() == bytes);
}

#[test]
fn the_database_takes_in_the_journal_long_before_that_is_full() {
    let directory = tempfile::tempdir().unwrap();
    let store = RedbStore::open(directory.path()).unwrap();
    for number in 0..30 {
        let (name, value) = (format!("r{number}").into(), Some(vec![number; 100_000].into()));
        store.write(Batch::new(vec![Op::Set { name, value }])).unwrap();
    }
    let journal = directory.path().join("journal").metadata().unwrap().len();
    assert!((500_000..1 << 20).contains(&journal), "{journal}");
    drop(store);
    let records = RedbStore::open(directory.path()).unwrap().records().unwrap();
    assert!((0..30).all(|number| records[&format!("r{number}")] == vec![number; 100_000]));
}
