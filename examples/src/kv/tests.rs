use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

const OLD: ReleaseLine = ReleaseLine::new(1, 2);
const NEW: ReleaseLine = ReleaseLine::new(1, 3);

fn machine(binary: ReleaseLine) -> Machine {
    Machine::new(binary, &std::env::temp_dir())
}

fn command(op: Op, key: &[u8], value: &[u8]) -> Bytes {
    Command { op, key, value }.encode().into()
}

fn written(snapshot: SnapshotWriter) -> Vec<u8> {
    let mut bytes = Vec::new();
    snapshot(&mut bytes).unwrap();
    bytes
}

fn value(machine: &Machine, key: &[u8]) -> Option<Vec<u8>> {
    machine.get(key).map(|value| value.load().unwrap().into())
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
    assert!(old.apply(1, append.clone()).unwrap_err().to_string().contains("newer binary"));
    new.apply(1, append).unwrap().unwrap();
    let mut restore = |line| old.restore(1, line, &mut &written(new.snapshot(line).unwrap())[..]);
    assert!(restore(NEW).unwrap_err().to_string().contains("newer binary"));
    restore(OLD).unwrap();
    assert_eq!(value(&old, b"k").unwrap(), b"v");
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
    fn whatever_decodes_as_a_command_encodes_back(bytes in prop::collection::vec(0..4u8, 0..10)) {
        if let Ok(command) = Command::decode(&bytes, NEW) {
            prop_assert_eq!(command.encode(), bytes);
        }
    }
}
