//! The state machine that the driver is given, in memory or on a disk of its own.
//!
//! The checkers' digest covers every entry, and the driver gives a machine only the commands. So the
//! harness applies each entry as the driver comes to it, and the guest sees to it that the driver then
//! hands over that very command.

use std::io::Read;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bytes::Bytes;
use raft_ext::driver::{BoxError, OnDisk, SnapshotWriter, StateMachine, Syncer};
use raft_ext::raft::eraftpb::Entry;
use raft_ext::{Position, ReleaseLine};

use crate::Machine;

#[derive(Clone)]
pub(in crate::cluster) struct Guest {
    is_on_disk: bool,
    shared: Arc<Mutex<Shared>>,
}

#[derive(Default)]
pub(in crate::cluster) struct Shared {
    pub current: Version,
    synced: Version,
    /// The command that the driver has come to, and has yet to hand over.
    owed: Option<(u64, Bytes)>,
    /// The line of a restore that the checkers have yet to see.
    pub restored: Option<ReleaseLine>,
}

#[derive(Clone, Default)]
pub(in crate::cluster) struct Version {
    pub machine: Machine,
    position: Option<Position>,
    /// Counts batches and resets, so that a late sync takes nothing back.
    number: u64,
}

impl Shared {
    /// Notes that the driver has come to this entry.
    pub fn expect(&mut self, entry: &Entry) {
        assert_eq!(self.owed, None, "the driver skipped a command");
        self.owed = (!entry.data.is_empty()).then(|| (entry.index, entry.data.clone()));
    }
}

impl Guest {
    pub fn new(is_on_disk: bool) -> Self {
        Self { is_on_disk, shared: Arc::default() }
    }

    pub fn lock(&self) -> MutexGuard<'_, Shared> {
        self.shared.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Leaves what a later process finds. Says whether that is less than the machine had on its disk.
    pub fn end_process(&self, loses_unsynced: bool) -> bool {
        let shared = &mut *self.lock();
        if !self.is_on_disk {
            *shared = Shared::default();
        }
        let goes_back = loses_unsynced && shared.synced.number < shared.current.number;
        if goes_back {
            shared.current = shared.synced.clone();
        }
        goes_back
    }
}

impl StateMachine for Guest {
    type Output = ();

    fn apply(&mut self, index: u64, command: Bytes) -> Result<(), BoxError> {
        assert_eq!(self.lock().owed.take(), Some((index, command)), "not the committed command");
        Ok(())
    }

    fn snapshot(&mut self, _: ReleaseLine) -> Result<SnapshotWriter, BoxError> {
        let state = self.lock().current.machine.encode();
        Ok(Box::new(move |out| Ok(out.write_all(&state)?)))
    }

    fn restore(&mut self, at: u64, line: ReleaseLine, from: &mut dyn Read) -> Result<(), BoxError> {
        let machine = read_machine(from)?;
        assert_eq!(machine.applied, at, "a snapshot holds the state of another index than its own");
        let mut shared = self.lock();
        (shared.current.machine, shared.restored) = (machine, Some(line));
        Ok(())
    }

    fn reset(&mut self) -> Result<(), BoxError> {
        let mut shared = self.lock();
        shared.current = Version { number: shared.current.number + 1, ..Version::default() };
        shared.synced = shared.current.clone();
        Ok(())
    }

    fn on_disk(&mut self) -> Option<&mut dyn OnDisk> {
        if self.is_on_disk { Some(self) } else { None }
    }
}

impl OnDisk for Guest {
    fn position(&self) -> Result<Option<Position>, BoxError> {
        Ok(self.lock().current.position)
    }

    fn is_empty(&self) -> Result<bool, BoxError> {
        Ok(self.lock().current.machine.applied == 0)
    }

    fn end_batch(&mut self, position: Position) -> Result<(), BoxError> {
        let current = &mut self.lock().current;
        assert_eq!(position.index(), current.machine.applied, "a position of another entry");
        (current.position, current.number) = (Some(position), current.number + 1);
        Ok(())
    }

    fn sync(&mut self) -> Result<Syncer, BoxError> {
        let (guest, ended) = (self.clone(), self.lock().current.clone());
        Ok(Box::new(move || {
            let mut shared = guest.lock();
            if shared.synced.number < ended.number {
                shared.synced = ended;
            }
            Ok(())
        }))
    }
}

pub(super) fn read_machine(from: &mut dyn Read) -> Result<Machine, BoxError> {
    let mut state = Vec::new();
    from.read_to_end(&mut state)?;
    Ok(Machine::decode(&state).ok_or("not a state that a machine wrote")?)
}
