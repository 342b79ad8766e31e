//! The conformance suite passes sound storage, and names the fault in broken storage.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io::Read;
use std::ops::Range;
use std::rc::Rc;

use raft_ext::conformance::{Violation, Writable, check_storage, check_store};
use raft_ext::driver::BoxError;
use raft_ext::raft::eraftpb::{Entry, Snapshot};
use raft_ext::raft::{self, GetEntriesContext, RaftState};
use raft_ext::store::{Batch, MemoryStore, NewFile, Op, RedbStore, Store, StoreError};
use raft_ext::{Bytes, Checkpoint, Epoch, Write};

use crate::storage::Memory;

#[test]
fn both_stores_pass() {
    let mut stores = BTreeMap::<_, MemoryStore>::new();
    check_store(|number| Ok(stores.entry(number).or_default().clone())).unwrap();
    let dir = tempfile::tempdir().unwrap();
    check_store(|number| Ok(RedbStore::open(dir.path().join(number.to_string()))?)).unwrap();
}

/// Spoils each operation on its way in.
struct BrokenStore(MemoryStore, fn(&mut Op));

impl Store for BrokenStore {
    fn records(&self) -> Result<BTreeMap<String, Bytes>, StoreError> {
        self.0.records()
    }

    fn entries(&self, log: u64, range: Range<u64>, max: u64) -> Result<Vec<Entry>, StoreError> {
        self.0.entries(log, range, max)
    }

    fn write(&self, mut batch: Batch) -> Result<(), StoreError> {
        batch.ops.iter_mut().for_each(self.1);
        self.0.write(batch)
    }

    fn create_file(&self, id: u64) -> Result<Box<dyn NewFile>, StoreError> {
        self.0.create_file(id)
    }

    fn open_file(&self, id: u64) -> Result<Box<dyn Read + Send>, StoreError> {
        self.0.open_file(id)
    }

    fn remove_file(&self, id: u64) -> Result<(), StoreError> {
        self.0.remove_file(id)
    }

    fn files(&self) -> Result<Vec<u64>, StoreError> {
        self.0.files()
    }
}

#[track_caller]
fn assert_caught(result: Result<(), Violation>, words: &str) {
    let violation = result.expect_err(words).to_string();
    assert!(violation.contains(words), "{words:?} is not in {violation:?}");
}

#[test]
fn broken_stores_are_caught() {
    let catches = |words, spoil| {
        let mut stores = BTreeMap::<_, MemoryStore>::new();
        let open = |number| Ok(BrokenStore(stores.entry(number).or_default().clone(), spoil));
        assert_caught(check_store(open), words);
    };
    catches("has changed", |op| {
        if let Op::Append { entries, .. } = op {
            entries.iter_mut().for_each(|entry| entry.context.clear());
        }
    });
    catches("the log, by index and term", |op| {
        if let Op::Remove { range, .. } = op {
            range.end = range.end.saturating_add(1);
        }
    });
    catches("the copy", |op| {
        if let Op::Copy { range, .. } = op {
            range.start += 1;
        }
    });
    catches("the set of records", |op| {
        if let Op::Set { value, .. } = op {
            value.take_if(|value| value.is_empty());
        }
    });
    assert_caught(check_store(|_| Ok(MemoryStore::new())), "after reopening");
}

type Flaw = fn(&mut Memory, Write);

/// The example's storage, with `Flaw` in place of its `write`.
struct Handwritten(Rc<RefCell<Memory>>, Flaw);

impl raft::Storage for Handwritten {
    fn initial_state(&self) -> raft::Result<RaftState> {
        self.0.borrow().initial_state()
    }

    fn entries(
        &self,
        low: u64,
        high: u64,
        max_size: impl Into<Option<u64>>,
        context: GetEntriesContext,
    ) -> raft::Result<Vec<Entry>> {
        self.0.borrow().entries(low, high, max_size, context)
    }

    fn term(&self, index: u64) -> raft::Result<u64> {
        self.0.borrow().term(index)
    }

    fn first_index(&self) -> raft::Result<u64> {
        self.0.borrow().first_index()
    }

    fn last_index(&self) -> raft::Result<u64> {
        self.0.borrow().last_index()
    }

    fn snapshot(&self, request_index: u64, to: u64) -> raft::Result<Snapshot> {
        self.0.borrow().snapshot(request_index, to)
    }
}

impl raft_ext::Storage for Handwritten {
    fn local_record(&self) -> raft::Result<Option<Bytes>> {
        self.0.borrow().local_record()
    }

    fn checkpoint(&self) -> raft::Result<Option<Checkpoint>> {
        self.0.borrow().checkpoint()
    }
}

impl Writable for Handwritten {
    fn write(&mut self, write: Write) -> Result<(), BoxError> {
        self.1(&mut self.0.borrow_mut(), write);
        Ok(())
    }

    fn save_snapshot(&mut self, checkpoint: &Checkpoint, through: u64) -> Result<(), BoxError> {
        self.0.borrow_mut().save_snapshot(checkpoint.to_snapshot(b"state"), through);
        Ok(())
    }

    fn quarantined(&self, epoch: Epoch) -> Result<(Vec<Entry>, Option<Checkpoint>), BoxError> {
        let found = self.0.borrow().quarantines.get(&epoch).cloned();
        let (entries, snapshot) = found.ok_or("a quarantine is missing")?;
        let parts = snapshot.as_ref().map(Checkpoint::from_snapshot).transpose()?;
        Ok((entries, parts.map(|(checkpoint, _)| checkpoint)))
    }
}

fn check_handwritten(flaw: Flaw) -> Result<(), Violation> {
    let mut disks = BTreeMap::<_, Rc<RefCell<Memory>>>::new();
    check_storage(|number| Ok(Handwritten(disks.entry(number).or_default().clone(), flaw)))
}

#[test]
fn the_examples_storage_passes() {
    check_handwritten(Memory::write).unwrap();
}

#[test]
fn broken_storages_are_caught() {
    let catches = |words, flaw| assert_caught(check_handwritten(flaw), words);
    catches("a vote is kept", |storage, write| {
        storage.write(write);
        storage.hard_state.vote = 0;
    });
    catches("the local record is kept", |storage, mut write| {
        write.local_record = None;
        storage.write(write);
    });
    catches("change nothing else", |storage, write| {
        storage.local_record = None;
        storage.write(write);
    });
    catches("an entry replaces all at and after its index", |storage, write| {
        let old = storage.log.clone();
        storage.write(write);
        storage.log.extend(old.into_iter().skip(storage.log.len()));
    });
    catches("a rewind drops the entries", |storage, mut write| {
        write.rewind = None;
        storage.write(write);
    });
    catches("a quarantine is missing", |storage, write| {
        storage.write(write);
        storage.quarantines.clear();
    });
    catches("the quarantined snapshot", |storage, write| {
        storage.write(write);
        storage.quarantines.values_mut().for_each(|kept| kept.1 = None);
    });
    catches("a snapshot from the leader replaces the whole log", |storage, write| {
        let (old, is_snapshot) = (storage.log.clone(), write.snapshot.is_some());
        storage.write(write);
        if is_snapshot {
            storage.log.extend(old.into_iter().filter(|entry| entry.index > 31));
        }
    });
}
