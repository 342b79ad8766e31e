use std::io::{Read, Write};

use bytes::Bytes;

use super::{BoxError, OnDisk};
use crate::{Checkpoint, Emergency, Registry, ReleaseLine};

/// Streams one point-in-time view of a state machine. It runs on a thread of its own, and its
/// writer is buffered.
pub type SnapshotWriter = Box<dyn FnOnce(&mut dyn Write) -> Result<(), BoxError> + Send>;

/// The state that a cluster replicates.
///
/// An error from any method stops the member: going on would let it drift from the others. A
/// command that is merely invalid belongs in [`Output`](Self::Output).
///
/// The *Raft thread* is whichever of the member's own threads is running the protocol. Calls never
/// overlap, but need not all come from the same thread.
///
/// # Example
///
/// ```
#[doc = include_str!("../../tests/doc/counter.rs")]
///
/// let mut counter = Counter(0);
/// assert_eq!(counter.apply(1, "40".into())?, Some(40));
/// assert_eq!(counter.apply(2, "forty".into())?, None);
///
/// // A snapshot holds the state as it was when it was taken, whenever it is written.
/// let (line, mut bytes) = (ReleaseLine::new(1, 0), Vec::new());
/// let write = counter.snapshot(line)?;
/// counter.apply(3, "2".into())?;
/// write(&mut bytes)?;
/// counter.restore(2, line, &mut &bytes[..])?;
/// assert_eq!(counter.0, 40);
/// # Ok::<(), BoxError>(())
/// ```
pub trait StateMachine: Send + 'static {
    /// What the proposer of a command gets back.
    type Output: Send + 'static;

    /// Applies a committed command, in the same way on every member.
    ///
    /// It runs on the Raft thread, so keep it quick. `command` may be a slice of a much larger
    /// buffer: copy what you keep.
    fn apply(&mut self, index: u64, command: Bytes) -> Result<Self::Output, BoxError>;

    /// Whether applying `command` next would take long, as a delete of a million keys does.
    ///
    /// It is then applied on another thread, as a batch of its own. Later commands and reads wait
    /// for it, but the member goes on with its heartbeats and its votes. Members need not agree.
    fn is_slow(&self, _command: &Bytes) -> bool {
        false
    }

    /// Whether a call on the Raft thread, or a read's query, may wait for anything: a disk, a lock, a
    /// channel or a runtime. Asked once, at start-up.
    ///
    /// If neither the machine nor [the store](crate::store::Store::blocks) does, whoever awaits a
    /// [`Reply`](super::Reply) may stand in for the Raft thread, even on an async executor. So may another
    /// member in this process, which a slow call then holds up too. A request that nobody awaits
    /// begins up to 1 ms later.
    fn blocks(&self) -> bool {
        true
    }

    /// Comes after each batch of entries and after a restore, before anyone is answered. Wake those
    /// who watch the state here, and not for each command.
    fn batch_applied(&mut self) {}

    /// Comes once a tick, between batches, for housekeeping in small steps. Members tick at
    /// different places in the log, so it must change nothing that a command can see.
    fn tick(&mut self) -> Result<(), BoxError> {
        Ok(())
    }

    /// Captures the state as it is now, to be written in a form that `line` can read.
    ///
    /// It runs on the Raft thread, so take a cheap view, such as a read transaction or a clone of
    /// a persistent map, and leave the work to the closure. Commands are applied meanwhile. If you
    /// take [backups](super::Backup), several views can be open at once, and outlast a restore.
    fn snapshot(&mut self, line: ReleaseLine) -> Result<SnapshotWriter, BoxError>;

    /// Replaces the state with one that was written at `line`, after entry `index`.
    ///
    /// It runs off the Raft thread. The reader is buffered, and fails rather than yield a damaged
    /// byte.
    fn restore(
        &mut self,
        index: u64,
        line: ReleaseLine,
        state: &mut dyn Read,
    ) -> Result<(), BoxError>;

    /// Takes the place of `restore` for the backup that the cluster was [founded with](super::import),
    /// which stands for entry 1. Whatever that says of log indexes or members is another cluster's.
    ///
    /// Each member that begins with the backup calls it, perhaps more than once, so what it makes of
    /// the state must depend on nothing else.
    fn import(&mut self, line: ReleaseLine, state: &mut dyn Read) -> Result<(), BoxError> {
        self.restore(1, line, state)
    }

    /// Returns to the empty state, durably if the state is on disk.
    fn reset(&mut self) -> Result<(), BoxError>;

    /// Takes in that entry `index` founded the cluster, added or removed a member, or changed a role
    /// or an address. Says whether the state has changed for it.
    ///
    /// It comes between the commands, at the same place on every member, and is as much a part of
    /// the log as they are. So keep what you learn from it in your snapshots.
    fn members_changed(&mut self, _index: u64, _registry: &Registry) -> Result<bool, BoxError> {
        Ok(false)
    }

    /// Takes in that entry `index` carries out an emergency, be it one that ends a conflict. Says
    /// whether the state has changed for it. Like a change of members, it is part of the log.
    ///
    /// Unless the verdict is lossless, clients may have seen writes that this history lacks. This is
    /// the place to give up the ids that those writes may have used.
    fn emergency(&mut self, _index: u64, _emergency: &Emergency) -> Result<bool, BoxError> {
        Ok(false)
    }

    /// Says why the state cannot be written for `line`, and what the operator can do about it. The
    /// downgrade is then refused with [`Error::Irreversible`](super::Error::Irreversible).
    ///
    /// The member that takes the request asks its own machine, and a command that is under way can
    /// still come first. So `snapshot` must then write something that the older binary refuses.
    fn check_downgrade(&self, _line: ReleaseLine) -> Result<(), String> {
        Ok(())
    }

    /// `Some(self)`, always, for a machine that keeps its state on disk.
    fn on_disk(&mut self) -> Option<&mut dyn OnDisk> {
        None
    }

    /// The index that the state reflects at start-up, for a machine that keeps it on disk and has no
    /// [position](OnDisk::position). Prefer that, since an index does not say which history it is in.
    ///
    /// It may lag behind what was applied, but must be saved atomically with the state, and be 0
    /// while a restore is half done. The driver applies only what follows, unless the stored
    /// snapshot is newer: then it restores that first. With 0 and no snapshot, it resets. It also
    /// rebuilds a machine that stands at an index which an emergency has used again.
    fn applied_index(&self) -> u64 {
        0
    }
}

pub(super) fn restore(
    machine: &mut impl StateMachine,
    at: &Checkpoint,
    state: &mut dyn Read,
) -> Result<(), BoxError> {
    match at.is_import() {
        true => machine.import(at.line(), state)?,
        false => machine.restore(at.index(), at.line(), state)?,
    }
    // Reading on to the end checks that the file has one.
    Ok(std::io::copy(state, &mut std::io::sink()).map(drop)?)
}
