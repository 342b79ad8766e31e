//! The commands of `/kv`, and the formats that the release before reads.

use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

fn value(machine: &Machine, key: &[u8]) -> Option<Vec<u8>> {
    machine.find(key).value.map(|(value, _)| value.load().unwrap().into())
}

fn etag(machine: &Machine, key: &[u8]) -> Option<Etag> {
    machine.find(key).value.map(|(_, etag)| etag)
}

#[test]
fn the_formats_are_fixed() {
    let put = command(Op::Put, b"k", b"v");
    assert_eq!(put, &b"\x01\x01\x01\0kv"[..]);
    let mut machine = machine(OLD);
    machine.apply(7, put).unwrap().unwrap();
    let snapshot = written(machine.snapshot(OLD).unwrap());
    assert_eq!(snapshot, b"zkv\x01\x01\x07\0\0\0\0\0\0\0\x01\0\x01\0\0\0kv\0");
}

#[test]
fn an_old_binary_reads_neither_an_append_nor_a_new_snapshot() {
    let append = command(Op::Append, b"k", b"v");
    let (mut old, mut new) = (machine(OLD), machine(NEW));
    assert!(old.apply(1, append.clone()).err().unwrap().to_string().contains("newer binary"));
    new.apply(1, append).unwrap().unwrap();
    let mut restore = |line| old.restore(1, line, &mut &written(new.snapshot(line).unwrap())[..]);
    assert!(restore(NEW).unwrap_err().to_string().contains("newer binary"));
    restore(OLD).unwrap();
    assert_eq!(value(&old, b"k").unwrap(), b"v");
}

fn conditional(op: Op, value: &[u8], if_match: Option<Tags>, if_none_match: Option<Tags>) -> Bytes {
    let condition = Condition { if_match, if_none_match, if_unmodified: None };
    Command { op, key: b"k", value, condition }.encode().into()
}

#[test]
fn tags_and_conditions_are_fixed() {
    // The published test vector of XXH3.
    let etag = Etag::of(7, b"");
    assert_eq!(etag.to_string(), r#""7-2d06800538d394c2""#);
    assert_eq!(etag.to_string().parse(), Ok(etag));
    for other in [r#""07-2d06800538d394c2""#, r#""7-2D06800538D394C2""#, "7-2d06800538d394c2"] {
        assert!(other.parse::<Etag>().is_err(), "{other}");
    }
    let put = conditional(Op::Put, b"v", Some(Tags::These(vec![etag])), Some(Tags::Any));
    assert_eq!(
        put,
        &b"\x02\x01\x01\0\x01\x07\0\0\0\0\0\0\0\xc2\x94\xd3\x38\x05\x80\x06\x2d\xfe\0\0\0\0\0\0\0\0kv"[..]
    );
    assert_eq!(Command::decode(&put, OLD).unwrap().encode(), put);
}

#[test]
fn a_condition_is_judged_when_its_write_is_applied() {
    let (mut machine, failed) = (machine(NEW), Err(Refused::ConditionFailed));
    let mut apply = |index, command| machine.apply(index, command).unwrap().map(|it| it.etag());
    let create = conditional(Op::Put, b"a", None, Some(Tags::Any));
    assert_eq!(apply(1, conditional(Op::Delete, b"", Some(Tags::Any), None)), failed);
    let first = apply(2, create.clone()).unwrap().unwrap();
    assert_eq!(apply(3, create), failed);
    let extend = conditional(Op::Append, b"b", Some(Tags::These(vec![first])), None);
    assert_eq!(apply(4, extend.clone()), Ok(Some(Etag::of(4, b"ab"))));
    // The value is as it was, but it has been written since.
    apply(5, command(Op::Put, b"k", b"a")).unwrap();
    assert_eq!(apply(6, extend), failed);
    assert!(restored(&mut machine, 6).draft.state.header.notes.has_conditions);
}

#[test]
fn an_index_guards_against_a_delete_for_as_long_as_every_member_would_remember_it() {
    let (mut machine, many) = (machine(NEW), crate::limits::MAX_TOMBSTONES as u64);
    machine.apply(5, command(Op::Delete, b"k", b"")).unwrap().unwrap();
    let mut goes_ahead = |index, since: u64| {
        let condition = Condition { if_unmodified: since.try_into().ok(), ..Condition::default() };
        let put = Command { op: Op::Put, key: b"k", value: b"", condition };
        machine.apply(index, put.encode().into()).unwrap().is_ok()
    };
    let tries = [(6, 4), (many + 6, 5), (many + 7, 7), (many + 8, many + 6)];
    assert_eq!(tries.map(|(index, since)| goes_ahead(index, since)), [false, false, true, false]);
}

#[test]
fn a_tag_survives_a_snapshot_and_differs_between_histories() {
    for size in [1, 5000] {
        let [mut lost, mut kept] = [1, 2].map(|byte| {
            let mut machine = machine(NEW);
            machine.apply(9, command(Op::Append, b"k", &vec![byte; size])).unwrap().unwrap();
            machine
        });
        assert_ne!(etag(&lost, b"k"), etag(&kept, b"k"));
        assert_eq!(etag(&restored(&mut lost, 9), b"k"), Some(Etag::of(9, &vec![1; size])));
        assert_eq!(restored(&mut kept, 1).find(b"k").modified, 1, "as from a backup");
    }
}

#[test]
fn a_forgotten_delete_never_passes_for_a_key_that_was_left_alone() {
    let (mut machine, many) = (machine(NEW), crate::limits::MAX_TOMBSTONES as u64);
    for index in 1..=many + 5 {
        machine.apply(index, command(Op::Delete, &index.to_le_bytes(), b"")).unwrap().unwrap();
    }
    machine.apply(9 * many, command(Op::Put, b"k", b"")).unwrap().unwrap();
    let modified =
        |machine: &Machine| [2u64, 6].map(|key| machine.find(&key.to_le_bytes()).modified);
    assert_eq!(modified(&machine), [5, 6]);
    assert_eq!(modified(&restored(&mut machine, 9 * many)), [5, 6]);
    // A build without notes has written since they were taken.
    machine.draft.state.header.notes.last_write -= 1;
    assert_eq!(modified(&restored(&mut machine, 9 * many)), [8 * many, 6]);
}

fn writes() -> impl Strategy<Value = Vec<(Op, u8, Vec<u8>)>> {
    let op = prop::sample::select(vec![Op::Put, Op::Delete, Op::Append]);
    prop::collection::vec((op, 0..6u8, prop::collection::vec(any::<u8>(), 0..8)), 0..30)
}

fn play(machine: &mut Machine, model: &mut BTreeMap<u8, Vec<u8>>, writes: Vec<(Op, u8, Vec<u8>)>) {
    for (index, (op, key, mut bytes)) in (1..).zip(writes) {
        match op {
            Op::Put => drop(model.insert(key, bytes.clone())),
            Op::Append => model.entry(key).or_default().extend(&bytes),
            Op::Delete => {
                model.remove(&key);
                bytes.clear();
            }
        }
        machine.apply(index, command(op, &[key], &bytes)).unwrap().unwrap();
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_snapshot_holds_the_state_as_it_was_when_taken(before in writes(), after in writes()) {
        let (mut live, mut model) = (machine(NEW), BTreeMap::new());
        play(&mut live, &mut model, before);
        let snapshot = live.snapshot(NEW).unwrap();
        play(&mut live, &mut BTreeMap::new(), after);
        live.restore(0, NEW, &mut &written(snapshot)[..]).unwrap();
        for key in 0..6 {
            prop_assert_eq!(value(&live, &[key]), model.get(&key).cloned());
        }
    }

    #[test]
    fn a_snapshot_cut_short_is_refused_and_a_damaged_one_never_panics(
        writes in writes(),
        at: prop::sample::Index,
        byte: u8,
    ) {
        let mut live = machine(NEW);
        play(&mut live, &mut BTreeMap::new(), writes);
        let mut bytes = written(live.snapshot(NEW).unwrap());
        prop_assert!(live.restore(0, NEW, &mut &bytes[..at.index(bytes.len())]).is_err());
        *at.get_mut(&mut bytes) = byte;
        let _ = live.restore(0, NEW, &mut &bytes[..]);
    }

    #[test]
    fn whatever_decodes_as_a_command_encodes_back(bytes in prop::collection::vec(prop::sample::select(&[0, 1, 2, 3, 0xfe, 0xff]), 0..24)) {
        if let Ok(command) = Command::decode(&bytes, NEW) {
            prop_assert_eq!(command.encode(), bytes);
        }
    }
}
