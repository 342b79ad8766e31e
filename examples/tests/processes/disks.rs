//! Disks that are full, corrupt, shared or someone else's.

use std::process::Command;

use crate::support::*;

#[test]
fn a_full_disk_stops_the_member_and_loses_no_acknowledged_write() {
    let mut cluster = Cluster::init("--member 1:a", "");
    // A limit on the size of files fails a write as a full disk does, and needs no privilege.
    let mut command = Command::new("sh");
    command.args([
        "-c",
        "trap '' XFSZ; ulimit -f 40000; exec \"$0\" serve node-1.toml --exit-with-stdin",
    ]);
    command.arg(env!("CARGO_BIN_EXE_zonekv")).current_dir(cluster.sandbox.directory());
    cluster.sandbox.spawn(1, command).unwrap();
    cluster.await_healthy(1);

    let value = "x".repeat(512 << 10);
    let put = |key: &usize| {
        cluster
            .http
            .send(1, &format!("PUT /kv/{key}"), &[], value.as_bytes())
            .is_ok_and(|answer| answer.status == 200)
    };
    let acknowledged: Vec<_> = (0..120).filter(put).collect();
    assert!((1..120).contains(&acknowledged.len()));
    assert_mentions(&cluster.await_failure(1), &["member 1 stopped", "File too large"]);
    cluster.start(&[1]);
    assert!(
        acknowledged
            .iter()
            .all(|key| cluster.http.get(1, &key.to_string()).as_ref() == Some(&value))
    );
}

#[test]
fn a_corrupt_value_in_the_log_or_a_snapshot_is_never_served() {
    const VALUE: &[u8] = b"a value that is easy to find on the disk";
    for snapshot in [false, true] {
        let mut cluster = Cluster::init("--member 1:a", "")
            .with(if snapshot { "snapshot_entries = 2" } else { "" })
            .running();
        let index = cluster.http.put(1, "key", VALUE).index.unwrap();
        let taken = cluster.http.metric(1, "snapshots_taken_total");
        until("no snapshot is taken", || {
            cluster.http.put(1, "later", "").index > Some(index + 5)
                && (!snapshot || cluster.http.metric(1, "snapshots_taken_total") > taken + 1.0)
        });
        cluster.stop(1);

        let mut flipped = 0;
        for (path, mut bytes) in cluster.data_files(1) {
            while let Some(at) = bytes.windows(VALUE.len()).position(|window| window == VALUE) {
                bytes[at] ^= 1;
                flipped += 1;
            }
            std::fs::write(path, bytes).unwrap();
        }
        assert!(flipped > 0);
        cluster.start(&[1]);
        until("the member runs on", || {
            let answer = cluster.http.send(1, "GET /kv/key", &[], &[]);
            assert!(!answer.as_ref().is_ok_and(|answer| answer.status < 500), "{answer:?}");
            cluster.has_exited(1)
        });
        assert_mentions(&cluster.await_failure(1), &["corrupt"]);
    }
}

#[test]
fn a_directory_in_use_or_of_another_member_is_refused() {
    let mut cluster = Cluster::init("--member 1:a --member 2:a:learner", "").running();
    cluster.http.put(1, "key", "value");
    cluster.kill(&[2]);
    cluster.edit("node-2.toml", |text| text.replace("data-2", "data-1"));
    cluster.start(&[2]);
    assert_mentions(&cluster.await_failure(2), &["data-1", "another process"]);
    cluster.stop(1);
    cluster.start(&[2]);
    assert_mentions(&cluster.await_failure(2), &["belongs to member 1"]);
    cluster.start(&[1]);
    assert_eq!(cluster.http.get(1, "key").unwrap(), "value");
}

#[test]
fn an_idle_member_stops_when_it_loses_a_file() {
    for lost in ["", "LOCK", "snapshots"] {
        let mut cluster = Cluster::init("--member 1:a", "").running();
        cluster.http.put(1, "key", "value");
        let path = cluster.path("data-1").join(lost);
        std::fs::rename(path.components().as_path(), cluster.path("elsewhere")).unwrap();
        assert_mentions(&cluster.await_failure(1), &["data-1", "removed, replaced or unmounted"]);
    }
}

#[test]
fn a_disk_that_is_not_mounted_is_named_as_a_cause_and_mounting_it_is_enough() {
    let mut cluster = Cluster::init(TWO_PLUS_ONE, "").running();
    cluster.http.put(3, "key", "value");
    cluster.stop(3);
    let (mount_point, disk) = (cluster.path("data-3"), cluster.path("disk"));
    std::fs::rename(&mount_point, &disk).unwrap();
    for _ in 0..2 {
        cluster.start(&[3]);
        assert_mentions(&cluster.await_failure(3), &["not mounted"]);
    }
    std::fs::remove_dir_all(&mount_point).unwrap();

    std::os::unix::fs::symlink(cluster.path("mnt/data"), &mount_point).unwrap();
    cluster.start(&[3]);
    assert_mentions(&cluster.await_failure(3), &["not mounted"]);
    std::fs::create_dir(cluster.path("mnt")).unwrap();
    std::fs::rename(&disk, cluster.path("mnt/data")).unwrap();
    cluster.start(&[3]);
    assert_eq!(cluster.http.get(3, "key").unwrap(), "value");
}
