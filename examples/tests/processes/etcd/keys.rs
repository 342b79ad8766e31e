//! Ranges, transactions and compaction, with the mistakes that other stores have made in them.

use std::collections::BTreeSet;

use operation::Request::{Delete, Put, Range};

use super::alone;
use super::client::*;
use crate::support::*;

fn names(page: &RangeResponse) -> Vec<&[u8]> {
    page.kvs.iter().map(|kv| &kv.key[..]).collect()
}

#[test]
fn pages_come_in_byte_order_from_one_revision_and_count_all_that_is_left() {
    let (_cluster, etcd) = alone();
    assert_eq!(etcd.revision(), 1);
    let sorted = ["p/-", "p/10", "p/9", "p/B", "p/_", "p/a", "p/a/b", "p/é"];
    [5, 0, 7, 2, 4, 1, 6, 3].into_iter().for_each(|n| _ = etcd.set(sorted[n], "old"));
    let (then, _) = (etcd.set("p0", "outside"), etcd.set("p/a", "new"));
    let now = revision(etcd.delete(delete_under("p/9")).unwrap().header);

    let mut next = RangeRequest { limit: 3, revision: then, ..under("p/") };
    for (expected, left) in sorted.chunks(3).zip([8, 5, 2]) {
        let page = etcd.range(next.clone()).unwrap();
        assert_eq!(names(&page), Vec::from_iter(expected.iter().map(|key| key.as_bytes())));
        assert_eq!((page.count, page.more, revision(page.header)), (left, left > 3, now));
        assert!(page.kvs.iter().all(|kv| kv.value == "old"));
        next.key = bytes(format!("{}\0", expected.last().unwrap()));
    }
    let counted = etcd.range(RangeRequest { count_only: true, limit: 1, ..under("p/") }).unwrap();
    assert_eq!((counted.count, counted.kvs.len()), (7, 0));
}

#[test]
fn a_list_of_keys_only_has_their_revisions_and_no_values() {
    // Kubernetes 1.34 estimates the size of each resource so, and watches its compactor's key.
    let (_cluster, etcd) = alone();
    let mut compactions =
        etcd.watch(CreateWatch { key: bytes("compact_rev_key"), ..Default::default() });
    let written = etcd.set("p/a", "value");
    let listed = etcd.range(RangeRequest { keys_only: true, ..under("p/") }).unwrap().kvs;
    assert_eq!((listed[0].mod_revision, listed[0].value.len()), (written, 0));

    let compare = Compare {
        key: bytes("compact_rev_key"),
        operand: Some(compare::Operand::Version(0)),
        ..Default::default()
    };
    let claim =
        TxnRequest { compare: vec![compare], ..put_if_unmodified("compact_rev_key", 0, "2") };
    assert!(etcd.txn(claim.clone()).unwrap().succeeded && !etcd.txn(claim).unwrap().succeeded);
    assert_eq!(compactions.events_until(written + 1).len(), 1);
}

#[test]
fn a_transaction_sees_its_own_writes_and_takes_one_revision_or_none() {
    let (_cluster, etcd) = alone();
    let before = etcd.set("old", "x");
    let steps =
        [Put(put("a", "1")), Range(one("a")), Delete(delete_under("old")), Range(one("old"))];
    let done = etcd.txn(all_of(steps)).unwrap();
    let counts = done.outcomes.iter().filter_map(|outcome| match &outcome.response {
        Some(outcome::Response::Range(range)) => Some(range.count),
        _ => None,
    });
    assert_eq!((Vec::from_iter(counts), revision(done.header)), (vec![1, 0], before + 1));

    // Its last step is refused, so its first must leave no trace.
    let leased = PutRequest { lease: 7, ..put("c", "3") };
    let refused = etcd.txn(all_of([Put(put("b", "2")), Put(leased)])).unwrap_err();
    assert_eq!(refused, "NotFound etcdserver: requested lease not found");
    assert!(!etcd.txn(put_if_unmodified("a", 0, "again")).unwrap().succeeded);
    assert_eq!(etcd.delete(delete_under("none")).unwrap().deleted, 0);
    etcd.revoke(etcd.grant(0, 60).unwrap().id).unwrap();
    assert_eq!((etcd.get("b"), etcd.set("d", "4")), (None, before + 2));
}

#[test]
fn writers_on_every_member_get_revisions_with_no_gap_or_repeat_and_are_read_at_once_elsewhere() {
    let cluster = Cluster::init(TWO_PLUS_ONE, "").running();
    let write = |id: u64| {
        let (own, other) = (cluster.etcd(id), cluster.etcd(id % 3 + 1));
        let create = |n| {
            let key = format!("{id}/{n}");
            // After an unknown outcome, the comparison keeps it from being written twice.
            let answer = eventually(|| own.txn(put_if_unmodified(&key, 0, "x")));
            let created = other.get(&key).expect("another member reads it").create_revision;
            assert!(!answer.succeeded || revision(answer.header) == created);
            created
        };
        Vec::from_iter((0..30).map(create))
    };
    let revisions = std::thread::scope(|scope| {
        [1, 2, 3].map(|id| scope.spawn(move || write(id))).map(|writer| writer.join().unwrap())
    });
    assert_eq!(BTreeSet::from_iter(revisions.concat()), (2..92).collect());
}

#[test]
fn compaction_keeps_its_own_revision_and_goes_on_after_an_outage() {
    let (mut cluster, etcd) = alone();
    let [first, second, _] = ["1", "2", "3"].map(|value| etcd.set("k", value));
    let read_at = |revision| etcd.range(RangeRequest { revision, ..one("k") });
    etcd.compact(second).unwrap();
    cluster.kill(&[1]);
    cluster.start(&[1]);

    let later = etcd.set("k", "4");
    assert_eq!(read_at(second).unwrap().kvs[0].value, "2");
    assert_eq!([read_at(first).unwrap_err(), etcd.compact(second).unwrap_err()], [COMPACTED; 2]);
    let future = "OutOfRange etcdserver: mvcc: required revision is a future revision";
    assert_eq!(
        [read_at(later + 1).unwrap_err(), etcd.compact(later + 1).unwrap_err()],
        [future; 2]
    );
    etcd.compact(later).unwrap();
    assert_eq!(read_at(second).unwrap_err(), COMPACTED);
}

#[test]
fn faulty_requests_get_the_words_that_etcds_clients_know() {
    let (_cluster, etcd) = alone();
    let puts = |count| all_of((0..count).map(|n| Put(put(&format!("{n}"), ""))));
    let nested = (0..45).fold(puts(1), |inner, _| all_of([operation::Request::Txn(inner)]));
    for (said, text) in [
        (etcd.put(put("", "x")).err(), "key is not provided"),
        (etcd.range(one("")).err(), "key is not provided"),
        (etcd.put(put("k", vec![0; 1536 << 10])).err(), "request is too large"),
        (etcd.put(put("k", vec![0; 20 << 20])).err(), "request is too large"),
        (etcd.txn(puts(129)).err(), "too many operations in txn request"),
        (etcd.txn(nested).err(), "too many operations in txn request"),
        (
            etcd.txn(all_of([Put(put("k", "")), Put(put("k", ""))])).err(),
            "duplicate key given in txn request",
        ),
    ] {
        assert_eq!(said, Some(format!("InvalidArgument etcdserver: {text}")));
    }
    etcd.txn(puts(128)).unwrap();
    assert_eq!(etcd.set("k", vec![0; 1500 << 10]), 3);
}

#[test]
fn both_interfaces_show_the_same_keys() {
    let (cluster, etcd) = alone();
    cluster.http.put(1, "early", "1");
    let mut watch = etcd.watch(watch_under("late", 0));
    cluster.http.put(1, "late", "2");
    let last = etcd.set("late", "3");
    assert_eq!(etcd.get("early").unwrap().value, "1");
    assert_eq!(cluster.http.get(1, "late").as_deref(), Some("3"));
    assert_eq!(watch.events_until(last).len(), 2);
}
