//! The machine's file, and its snapshots with revisions.

use std::fs;
use std::path::Path;

use fastrand::Rng;
use raft_ext::conformance::check_machine_on_disk;

use super::model::any_request;
use super::*;
use crate::kv::state::State;

fn saved(directory: &Path, requests: impl IntoIterator<Item = Request>) -> Machine {
    let mut machine = Machine::open(NEW, directory).unwrap();
    let first = machine.position().unwrap().map_or(1, |position| position.index() + 1);
    for (index, request) in (first..).zip(requests) {
        drop(ask(&mut machine, index, &request));
        machine.end_batch(position(index)).unwrap();
    }
    machine.sync().unwrap()().unwrap();
    machine.tick().unwrap();
    machine
}

#[test]
fn it_passes_the_librarys_kit() {
    let command = |number: u64| match number % 12 {
        0 => BEGIN.to_command(),
        1..4 => command(Op::Append, &[(number % 5) as u8 + 1], b"x").into(),
        _ => any_request(&mut Rng::with_seed(number), 30, number).to_command(),
    };
    let state = |machine: &Machine| {
        let (view, records) =
            (machine.view(), machine.view().records().collect::<Result<Vec<_>, _>>()?);
        let records: Vec<_> = records.into_iter().map(|it| (it.key, it.index, it.value)).collect();
        Ok((machine.draft.state.hash(), view.size(), view.era(), records, history(&view)))
    };
    let (new_disk, open) =
        (|| Ok(tempfile::tempdir()?), |at: &tempfile::TempDir| Ok(Machine::open(NEW, at.path())?));
    let coverage = check_machine_on_disk(0..2, new_disk, open, command, state).unwrap();
    assert!(coverage.crashes_mid_work > 0 && coverage.lost_writes > 0);
}

#[test]
fn opening_it_changes_nothing() {
    let directory = tempfile::tempdir().unwrap();
    drop(Machine::open(NEW, directory.path()).unwrap());
    assert_eq!(directory.path().read_dir().unwrap().count(), 0);
    drop(saved(directory.path(), [BEGIN, only(put("key", "value"))]));
    let read = || fs::read(directory.path().join(STATE_FILE)).unwrap();
    let before = read();
    assert_eq!(keys(&Machine::open(NEW, directory.path()).unwrap().view(), 0)[0].value, "value");
    assert!(read() == before);
}

#[test]
fn a_damaged_key_or_value_is_never_served_and_stops_the_member() {
    for part in ["a key to look for", "a value to look for"] {
        let directory = tempfile::tempdir().unwrap();
        drop(saved(
            directory.path(),
            [BEGIN, only(put("a key to look for", "a value to look for"))],
        ));
        let path = directory.path().join(STATE_FILE);
        let mut bytes = fs::read(&path).unwrap();
        while let Some(at) = bytes.windows(part.len()).position(|window| window == part.as_bytes())
        {
            bytes[at] ^= 1;
        }
        fs::write(&path, bytes).unwrap();
        let failure =
            Machine::open(NEW, directory.path()).map_err(Into::into).and_then(|mut machine| {
                assert!(
                    machine.view().range(&Range { span: Span::all(), ..Range::default() }).is_err()
                );
                machine.tick()
            });
        assert!(failure.unwrap_err().to_string().contains("state.redb is corrupt"));
    }
}

#[test]
fn no_log_is_dropped_for_a_file_that_is_gone() {
    let directory = tempfile::tempdir().unwrap();
    let mut machine = saved(directory.path(), [BEGIN]);
    fs::remove_file(directory.path().join(STATE_FILE)).unwrap();
    assert!(machine.sync().unwrap()().unwrap_err().to_string().contains("removed, replaced"));
}

#[test]
fn what_is_compacted_is_swept_away_and_its_space_used_again() {
    let (directory, value) = (tempfile::tempdir().unwrap(), Bytes::from(vec![1; 100_000]));
    drop(saved(directory.path(), [BEGIN]));
    let lengths = [1, 2, 3, 4, 5, 6, 7, 8].map(|round| {
        let puts = std::iter::repeat_n(only(put("key", value.clone())), 20);
        let machine = saved(directory.path(), puts.chain([Request::Compact(1 + round * 20)]));
        let State { keys, events, .. } = &machine.draft.state;
        assert_eq!((keys.all().count(), events.all().count()), (1, 1));
        directory.path().join(STATE_FILE).metadata().unwrap().len()
    });
    assert!(lengths[7] <= 2 * lengths[1], "{lengths:?}");
}

#[test]
fn a_snapshot_cut_short_is_refused_and_a_damaged_one_never_panics() {
    let (mut dice, mut live) = (Rng::with_seed(1), machine(NEW));
    ask(&mut live, 1, &BEGIN).unwrap();
    for index in 2..14 {
        drop(ask(&mut live, index, &only(put(vec![dice.u8(1..4)], "value"))));
    }
    let (whole, mut accepted) = (written(live.snapshot(NEW).unwrap()), 0);
    for _ in 0..60 {
        let (mut bytes, at) = (whole.clone(), dice.usize(..whole.len()));
        assert!(live.restore(14, NEW, &mut &bytes[..at]).is_err());
        bytes[at] = dice.u8(..20);
        if live.restore(14, NEW, &mut &bytes[..]).is_ok() {
            (15..30)
                .for_each(|index| drop(ask(&mut live, index, &any_request(&mut dice, 13, index))));
            accepted += 1;
        }
    }
    assert!((1..60).contains(&accepted));
}
