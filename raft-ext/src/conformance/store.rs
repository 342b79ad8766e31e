//! A store's own operations, then the driver's log on top of them.

use std::io::{Read, Write as _};
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use raft::eraftpb::Entry;
use raft_ext_core::conformance::support::{BoxError, check, entries, same, same_entries};

use super::{Violation, Writable, check_storage};
use crate::driver::log::Log;
use crate::driver::log::records::{self, SavedState, StateFile, StoredSnapshot};
use crate::store::{Batch, Op, Store};
use crate::{Checkpoint, Epoch, Write};

const ALL: Range<u64> = 0..u64::MAX;

/// Checks a store for use under the driver.
///
/// `open(n)` opens store number `n`: empty the first time, and after that with whatever was
/// written before the last one of that number was dropped.
pub fn check_store<S: Store>(
    mut open: impl FnMut(u32) -> Result<S, BoxError>,
) -> Result<(), Violation> {
    type Act = fn(&dyn Store) -> Result<(), BoxError>;
    let cases: [(&str, Act, Act); 3] = [
        ("records are set and deleted in order", write_records, read_records),
        ("logs are changed in order, each apart", write_logs, read_logs),
        ("files are kept until removed", write_files, read_files),
    ];
    for ((rule, write, read), number) in cases.into_iter().zip(100..) {
        check(rule, || {
            let store = open(number)?;
            write(&store)?;
            read(&store)?;
            drop(store);
            Ok(read(&open(number)?).map_err(|error| format!("after reopening, {error}"))?)
        })?;
    }
    check_storage(|number| Ok(Log::load(Arc::new(open(number)?))?))
}

fn set(name: &'static str, value: Option<&'static [u8]>) -> Op {
    let (name, value) = (name.into(), value.map(Bytes::from_static));
    Op::Set { name, value }
}

fn write_records(store: &dyn Store) -> Result<(), BoxError> {
    same("the number of records at first", store.records()?.len(), 0)?;
    let first = vec![set("a", Some(b"old")), set("b/1", Some(b"old")), set("c", None)];
    let second = vec![set("a", None), set("a", Some(b"\0")), set("b/1", None), set("c", Some(b""))];
    store.write(Batch::new(first))?;
    Ok(store.write(Batch::new(second))?)
}

fn read_records(store: &dyn Store) -> Result<(), BoxError> {
    let wanted = [("a".into(), vec![0].into()), ("c".into(), Bytes::new())];
    same("the set of records", store.records()?, wanted.into())
}

fn write_logs(store: &dyn Store) -> Result<(), BoxError> {
    let append = |log, entries| Op::Append { log, entries };
    let remove = |log, range| Op::Remove { log, range };
    let copy = |to, range| Op::Copy { from: 0, to, range };
    store.write(Batch::new(vec![append(0, entries(250..=255, 1))]))?;
    Ok(store.write(Batch::new(vec![
        append(0, entries(256..=260, 1)),
        copy(1, 254..259),
        copy(2, 254..259),
        remove(0, 257..u64::MAX),
        append(0, entries(257..=258, 2)),
        remove(0, 0..252),
        remove(2, ALL),
        remove(3, ALL),
    ]))?)
}

fn read_logs(store: &dyn Store) -> Result<(), BoxError> {
    let log = [entries(252..=256, 1), entries(257..=258, 2)].concat();
    let read = |log, range| store.entries(log, range, u64::MAX);
    same_entries("the log", &read(0, ALL)?, &log)?;
    same_entries("a range", &read(0, 253..255)?, &log[1..3])?;
    same_entries("a range past the end", &read(0, 259..300)?, &[])?;
    same_entries("a read limited to no bytes", &store.entries(0, ALL, 0)?, &log[..1])?;
    same_entries("a limited read", &store.entries(0, ALL, 1000)?, &log[..3])?;
    same_entries("the copy", &read(1, ALL)?, &entries(254..=258, 1))?;
    same_entries("the copy that was removed", &read(2, ALL)?, &[])
}

fn contents() -> Vec<u8> {
    (0..300_000u32).map(|n| (n % 251) as u8).collect()
}

fn create(store: &dyn Store, id: u64) -> Result<(), BoxError> {
    let mut file = store.create_file(id)?;
    contents().chunks(70_000).try_for_each(|chunk| file.write_all(chunk))?;
    Ok(file.finish()?)
}

fn expect_contents(mut file: impl Read) -> Result<(), BoxError> {
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes)?;
    same("a file's length", bytes.len(), contents().len())?;
    same("whether a file is unchanged", bytes == contents(), true)
}

fn write_files(store: &dyn Store) -> Result<(), BoxError> {
    (1..=2).try_for_each(|id| create(store, id))?;
    store.create_file(3)?.write_all(b"never finished")?;
    let reader = store.open_file(1)?;
    [1, 3, 4].into_iter().try_for_each(|id| store.remove_file(id))?;
    expect_contents(reader)
}

fn read_files(store: &dyn Store) -> Result<(), BoxError> {
    same("the list of files", store.files()?, vec![2])?;
    same("whether a removed file opens", store.open_file(1).is_ok(), false)?;
    expect_contents(store.open_file(2)?)
}

impl Log {
    fn with_state(&self, checkpoint: Checkpoint) -> Result<StoredSnapshot, BoxError> {
        let id = self.store().files()?.into_iter().max().unwrap_or(0) + 1;
        create(self.store(), id)?;
        let file = StateFile { id, size: 0 };
        Ok(StoredSnapshot::new(checkpoint, file))
    }

    fn flush(&mut self) -> Result<(), BoxError> {
        let (batch, obsolete) = self.take_batch();
        self.store().write(batch)?;
        self.synced(4096);
        Ok(obsolete.into_iter().try_for_each(|id| self.store().remove_file(id))?)
    }
}

impl Writable for Log {
    fn write(&mut self, write: Write) -> Result<(), BoxError> {
        let mut stored = None;
        if let Some(snapshot) = &write.snapshot {
            stored = Some(self.with_state(Checkpoint::from_snapshot(snapshot)?.0)?);
        }
        self.stage(write, stored);
        self.flush()
    }

    fn save_snapshot(&mut self, checkpoint: &Checkpoint, through: u64) -> Result<(), BoxError> {
        self.set_saved_state(SavedState::Copied(self.with_state(checkpoint.clone())?));
        self.compact(through);
        self.flush()
    }

    fn quarantined(&self, epoch: Epoch) -> Result<(Vec<Entry>, Option<Checkpoint>), BoxError> {
        let mut all = records::quarantines(&self.store().records()?)?.into_iter();
        let found = all.find(|quarantine| quarantine.summary.epoch == epoch);
        let found = found.ok_or("a quarantine is missing")?;
        if let Some(snapshot) = &found.snapshot {
            expect_contents(self.store().open_file(snapshot.file.id)?)?;
        }
        let entries = self.store().entries(found.id, ALL, u64::MAX)?;
        Ok((entries, found.snapshot.map(|snapshot| snapshot.checkpoint)))
    }
}
