//! How revisions begin, leap and are compacted unasked, and what a transaction may hold.

use raft_ext::driver::BackupReader;

use super::*;
use crate::limits::{MAX_TOMBSTONES, MAX_TXN_DEPTH, PLAIN_HISTORY_BYTES};

fn in_use() -> Machine {
    let mut machine = machine(NEW);
    ask(&mut machine, 1, &BEGIN).unwrap();
    machine
}

fn granted(machine: &mut Machine, index: u64) -> LeaseId {
    match ask(machine, index, &Request::Grant(Grant { id: 0, ttl: 5 })).unwrap().outcome {
        Outcome::Lease(lease) => lease.id,
        _ => panic!("no lease was granted"),
    }
}

#[test]
fn members_that_began_from_different_snapshots_derive_the_same_revisions() {
    let writes =
        [(Op::Put, "a"), (Op::Append, "a"), (Op::Put, "b"), (Op::Delete, "b"), (Op::Put, "c")];
    let members = [0, 2, 4, 5].map(|snapshot_after| {
        let mut member = machine(NEW);
        for (index, (op, key)) in (1..).zip(writes) {
            let value = if op == Op::Delete { "" } else { "x" };
            member.apply(index, command(op, key.as_bytes(), value.as_bytes())).unwrap().unwrap();
            if index == snapshot_after {
                member = restored(&mut member, index);
            }
        }
        assert_eq!(ask(&mut member, 6, &only(put("a", "y"))).err(), Some(Refused::NotInUse));
        assert!(member.needs_copies() && member.check_downgrade(OLD).is_ok());
        for (index, request) in [(7, BEGIN), (8, only(put("a", "y"))), (9, BEGIN)] {
            ask(&mut member, index, &request).unwrap();
        }
        assert!(!member.needs_copies() && member.check_downgrade(OLD).is_err());
        let view = member.view();
        (keys(&view, 7), keys(&view, 0), history(&view), view.size(), member.hash_after(9))
    });
    assert!(members.iter().all(|member| *member == members[0]));
    let numbers = |kvs: &[KeyValue]| -> Vec<_> {
        kvs.iter().map(|kv| (kv.create_revision, kv.mod_revision, kv.version)).collect()
    };
    assert_eq!(numbers(&members[0].0), [(2, 2, 1), (5, 5, 1)]);
    assert_eq!(numbers(&members[0].1), [(2, 8, 2), (5, 5, 1)]);
}

#[test]
fn an_empty_store_begins_at_one_unless_clients_may_know_other_revisions() {
    assert_eq!((in_use().view().revision(), in_use().view().compacted()), (1, -1));
    let mut machine = machine(NEW);
    ask(&mut machine, 1, &Request::Begin(Begin { now: 1000, follows_loss: true })).unwrap();
    assert_eq!(machine.view().changes(999).err(), Some(Refused::Compacted));
    assert_eq!(ask(&mut machine, 2, &only(put("a", ""))).unwrap().revision, 1001);
}

#[test]
fn an_import_keeps_each_keys_revisions_and_gives_up_all_that_could_follow() {
    let mut old = in_use();
    ask(&mut old, 2, &only(put("a", "1"))).unwrap();
    let (lease, backup) = (granted(&mut old, 3), written(old.snapshot(NEW).unwrap()));
    let later_lease = granted(&mut old, 4);

    let mut new = machine(NEW);
    new.import(NEW, &mut &backup[..]).unwrap();
    let view = new.view();
    assert_eq!(keys(&view, 0), keys(&old.view(), 0));
    assert_eq!([view.revision(), view.compacted(), view.era()], [1_000_000_002; 3]);
    assert!(view.is_restored() && history(&view).is_empty() && view.lease(lease).is_some());
    assert_eq!(view.find(b"a").modified, 1);
    assert!(granted(&mut new, 2) > later_lease + 1_000_000);
    new.leap(4_000_000_000, 5_000_000_000);
    assert_eq!((new.view().revision(), granted(&mut new, 3)), (5_000_000_000, 5_000_000_000));
}

#[test]
fn a_seed_keeps_the_keys_whose_leases_it_has() {
    let kv = |key: &'static str, lease| {
        let (key, value) = (key.into(), "value".into());
        KeyValue { key, value, create_revision: 3, mod_revision: 70, version: 4, lease }
    };
    let mut seed = Seed::new(&std::env::temp_dir(), 70).unwrap();
    [kv("c", 5), kv("b", 6), kv("a", 0)].into_iter().for_each(|kv| seed.key(kv).unwrap());
    seed.lease(5, 60);
    let (mut file, mut machine) = (Vec::new(), machine(OLD));
    seed.finish().unwrap().write_to(&mut file, drop).unwrap();
    machine.import(OLD, &mut BackupReader::open(&file[..]).unwrap()).unwrap();
    assert_eq!(keys(&machine.view(), 0), [kv("a", 0), kv("c", 5)]);
    assert_eq!(machine.view().lease_keys(5), ["c"]);
}

#[test]
fn only_the_writes_of_kv_compact_behind_themselves() {
    let (value, mut plain, mut other) = (Bytes::from(vec![7; 1 << 20]), in_use(), in_use());
    for index in 2..110 {
        plain.apply(index, command(Op::Put, b"k", &value)).unwrap().unwrap();
        ask(&mut other, index, &only(put("k", value.clone()))).unwrap();
        assert!(plain.view().size() < 2 * PLAIN_HISTORY_BYTES + (2 << 20));
    }
    assert!(plain.view().size() > PLAIN_HISTORY_BYTES && plain.view().has_plain_history());
    assert!(other.view().compacted() < 0 && !other.view().has_plain_history());
}

#[test]
fn a_large_delete_is_slow_and_still_breaks_the_guards_of_the_keys_that_it_forgets() {
    let (mut machine, many) = (in_use(), MAX_TOMBSTONES as u32 + 5);
    let puts = (0..many).map(|key| put(key.to_be_bytes().to_vec(), "").into()).collect();
    ask(&mut machine, 2, &Request::Txn(Txn { success: puts, ..Txn::default() })).unwrap();
    machine.sync().unwrap()().unwrap();
    machine.batch_applied();
    let delete = |span| only(Action::Delete(Delete { span, prev_kv: false }));
    let is_slow = |request: &Request| machine.is_slow(&request.to_command().into());
    assert!(is_slow(&delete(Span::all())) && !is_slow(&delete(Span::one(vec![0; 4].into()))));

    ask(&mut machine, 3, &delete(Span::all())).unwrap();
    let condition = Condition { if_unmodified: 2.try_into().ok(), ..Condition::default() };
    let guarded = Command { op: Op::Put, key: &[0; 4], value: b"", condition }.encode();
    assert_eq!(machine.apply(4, guarded.into()).unwrap().err(), Some(Refused::ConditionFailed));
}

#[test]
fn a_transaction_that_passes_its_check_writes_no_key_twice_and_can_be_read_from_the_log() {
    let txn = |success: Vec<Action>, failure: Vec<Action>| {
        let [success, failure] =
            [success, failure].map(|it| it.into_iter().map(Step::from).collect());
        Txn { compares: Vec::new(), success, failure }
    };
    let either = || Action::Txn(txn(vec![put("b", "")], vec![put("b", "")]));
    let delete = |end: &'static str| {
        Action::Delete(Delete { span: Span { key: "a".into(), end: end.into() }, prev_kv: false })
    };
    for (steps, wanted) in [
        (vec![either(), delete("b"), delete("b")], Ok(())),
        (vec![either(), delete("c")], Err(Refused::DuplicateKey)),
        (vec![either(), put("b", "")], Err(Refused::DuplicateKey)),
        (vec![put("a", ""), delete("")], Err(Refused::DuplicateKey)),
        (vec![put("", "")], Err(Refused::EmptyKey)),
        (vec![delete(""); 128], Ok(())),
        ([vec![delete(""); 127], vec![either()]].concat(), Err(Refused::TooManyOps)),
    ] {
        assert_eq!(txn(Vec::new(), steps).check(), wanted);
    }
    let deepest = (1..MAX_TXN_DEPTH).fold(Txn::of(delete("")), |it, _| Txn::of(Action::Txn(it)));
    assert_eq!(Txn::of(Action::Txn(deepest.clone())).check(), Err(Refused::TooManyOps));
    deepest.check().unwrap();
    ask(&mut in_use(), 2, &Request::Txn(deepest)).unwrap();
}
