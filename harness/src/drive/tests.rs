//! The disk is as unkind as it says, and the store bears it.

use raft_ext::store::{Batch, Op, Store};

use super::*;

/// Every third goes to the database, and the others to the journal.
fn batch(number: u8) -> Batch {
    let mut ops = vec![Op::Set { name: "last".into(), value: Some(vec![number; 5000].into()) }];
    ops.extend(number.is_multiple_of(3).then_some(Op::Remove { log: 0, range: 0..1 }));
    Batch::new(ops)
}

fn last_in(store: &RedbStore) -> u8 {
    store.records().unwrap().get("last").map_or(0, |value| value[0])
}

fn last_on(drive: &Drive) -> u8 {
    last_in(&drive.open_store().unwrap())
}

/// Writes batches until one fails, and gives the number of the last that did not.
fn write_all(drive: &Drive) -> u8 {
    let Ok(store) = drive.open_store() else {
        drive.end_process();
        return 0;
    };
    let written = (1..=7).take_while(|&number| store.write(batch(number)).is_ok()).count();
    drive.end_process();
    written as u8
}

#[test]
fn what_a_failed_sync_left_outlives_a_process_and_not_a_power_cut() {
    let lost = (0..20).filter(|&seed| {
        let drive = Drive::new(seed);
        let store = drive.open_store().unwrap();
        store.write(batch(1)).unwrap();
        drive.fail_syncs_after(0, 1);
        store.write(batch(2)).unwrap_err();
        drive.end_process();
        assert_eq!(last_on(&drive), 2);
        let durable = last_on(&drive.what_is_durable());
        assert!(durable == 2 || !drive.is_all_on_medium());
        drive.cut_power();
        assert_eq!(last_on(&drive), durable);
        durable == 1
    });
    assert!(lost.count() > 10);
}

#[test]
fn a_power_cut_at_any_call_keeps_every_batch_that_was_written() {
    let mut torn = 0;
    for calls in 0.. {
        let drive = Drive::new(calls);
        drive.halt_after(calls);
        let written = write_all(&drive);
        drive.cut_power();
        drive.repair();
        assert!((written..=written + 1).contains(&last_on(&drive)), "call {calls}");
        torn += drive.take_incidents().iter().filter(|&&one| one == Incident::BlockTorn).count();
        if written == 7 {
            return assert!(torn > 10, "only {torn} blocks were torn");
        }
    }
}

#[test]
fn after_any_failed_sync_the_first_write_makes_durable_what_was_read() {
    for (syncs, seed) in (0..20).flat_map(|syncs| (0..4).map(move |seed| (syncs, seed))) {
        let drive = Drive::new(seed);
        drive.fail_syncs_after(syncs, 1);
        write_all(&drive);
        drive.repair();
        let store = drive.open_store().unwrap();
        let read = last_in(&store);
        store.write(Batch::default()).unwrap();
        drive.cut_power();
        assert_eq!(last_on(&drive), read, "sync {syncs}, seed {seed}");
    }
}

#[test]
fn a_full_disk_refuses_new_blocks_until_there_is_room() {
    let drive = Drive::new(0);
    let store = drive.open_store().unwrap();
    store.write(batch(1)).unwrap();
    drive.fill(1);
    let refused = store.write(batch(2)).unwrap_err();
    assert!(matches!(refused, StoreError::Io(e) if e.kind() == io::ErrorKind::StorageFull));
    drive.end_process();
    drive.make_room();
    assert_eq!((last_on(&drive), write_all(&drive)), (1, 7));
}
