//! `import-etcd`.

use std::sync::atomic::{AtomicBool, Ordering};

use super::client::*;
use super::peers::RealEtcd;
use super::{ALONE, alone};
use crate::support::*;

/// Imports from `source` while it takes writes, and compares a cluster that is founded on the file.
fn assert_copies(source: &Etcd, url: &str) {
    let [lease, keyless] = [600, 700].map(|ttl| source.grant(0, ttl).unwrap().id);
    for first in [0, 100, 200] {
        let puts = (first..first + 100).map(|n: u32| put(&format!("k/{n}"), n.to_be_bytes()));
        source.txn(all_of(puts.map(operation::Request::Put))).unwrap();
    }
    source.put(PutRequest { lease, key: bytes(b"\0\xff"), ..put("", "leased") }).unwrap();
    source.delete(delete_under("k/7")).unwrap();
    let (shell, is_done) = (Cluster::init(ALONE, ""), AtomicBool::new(false));
    // Nothing listens at the first.
    let endpoints = format!("127.0.0.1:{},{url}", shell.http.port(1));
    let ran = std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(Ordering::Relaxed) {
                let both = ["k/0", "k/99"].map(|key| operation::Request::Put(put(key, "busy")));
                source.txn(all_of(both)).unwrap();
            }
        });
        let ran = shell.run_bare(&[
            "--json",
            "import-etcd",
            "--endpoints",
            &endpoints,
            "--out",
            "etcd.backup",
        ]);
        is_done.store(true, Ordering::Relaxed);
        ran
    });
    assert_eq!(ran.status, 0, "{ran:?}");

    let cluster =
        Cluster::init(ALONE, &format!("--from-backup {}", shell.path("etcd.backup").display()))
            .running();
    let (copy, revision) = (cluster.etcd(1), ran.json()["revision"].as_i64().unwrap());
    let all = RangeRequest { key: bytes([0]), range_end: bytes([0]), ..Default::default() };
    let original = source.range(RangeRequest { revision, ..all.clone() }).unwrap().kvs;
    assert_eq!(ran.json()["keys"], original.len());
    assert_eq!(copy.range(all).unwrap().kvs, original);
    assert_eq!([lease, keyless].map(|id| copy.time_to_live(id).unwrap().granted), [600, 700]);
    copy.revoke(lease).unwrap();
    assert_eq!(copy.range(under("\0")).unwrap().count, 0);
    assert!(copy.revision() > source.revision());
}

#[test]
#[ignore = "needs etcd"]
fn a_running_etcd_is_copied_at_one_revision_with_its_leases() {
    let etcd = RealEtcd::start();
    assert_copies(&etcd.client, &etcd.url);
}

#[test]
fn so_is_anything_else_that_speaks_its_api() {
    let (cluster, etcd) = alone();
    assert_copies(&etcd, &format!("127.0.0.1:{}", cluster.http.port(1)));
}

#[test]
fn it_takes_etcdctls_tls_flags_and_a_failure_leaves_no_file_and_replaces_none() {
    let cluster = Cluster::init(ALONE, "--tls").running();
    cluster.http.put(1, "k", "x");
    let import = |flags: &str| {
        let line =
            format!("import-etcd --endpoints https://127.0.0.1:{} {flags}", cluster.http.port(1));
        cluster.run_bare(&line.split_whitespace().collect::<Vec<_>>())
    };
    let tls = "--cacert ca.crt --cert client-operator.crt --key client-operator.key";
    for (flags, status, words) in [
        ("--out copy", 2, "--cacert"),
        ("--out copy --cacert ca.crt --key client-operator.key", 2, "both --cert and --key"),
        ("--out copy --cacert ca.crt", 1, "certificate"),
        (&format!("--out ca.crt {tls}"), 1, "already exists"),
    ] {
        let ran = import(flags);
        assert!(ran.status == status && ran.stderr.contains(words), "{flags}: {ran:?}");
        assert!(!cluster.path("copy").exists());
    }
    assert_mentions(&import(&format!("--out copy {tls}")).stdout, &["1 keys and 0 leases"]);
}
