//! A disk that hangs while a client reads a value from it.

use zonekv::kv::STATE_FILE;

use super::ALONE;
use crate::support::*;

#[test]
fn status_answers_while_a_read_of_a_small_value_hangs_in_either_api() {
    let mut cluster =
        Cluster::init(ALONE, "").with("snapshot_entries = 5").on_faulty_disks().running();
    let (etcd, value) = (cluster.etcd(1), vec![7; 3000]);
    ["grpc", "http"].into_iter().for_each(|key| _ = etcd.set(key, &value));
    until("it has no file", || {
        etcd.set("filler", &value);
        cluster.path("data-1").join(STATE_FILE).exists()
    });
    drop(etcd);

    let reads: [fn(&Cluster); 2] =
        [|cluster| _ = cluster.etcd(1).get("grpc"), |cluster| _ = cluster.http.get(1, "http")];
    for read in reads {
        // After a restart, no value is cached.
        cluster.stop(1);
        cluster.start(&[1]);
        cluster.await_healthy(1);
        std::thread::scope(|scope| {
            let _hang = cluster.disks().hang_reads(1);
            scope.spawn(|| read(&cluster));
            until("no read reaches the disk", || cluster.disks().has_held(1));
            let answer = cluster.http.send(1, "GET /status", &[], &[]).map(|answer| answer.status);
            assert!(matches!(answer, Ok(200)), "{answer:?}");
        });
    }
}
