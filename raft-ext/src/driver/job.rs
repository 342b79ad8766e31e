//! The work that a step hands out because it may block, and the notices that end it.

use std::io::{self, Read};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use bytes::Bytes;
use raft::SnapshotStatus;

use super::error::Fault;
use super::log::Log;
use super::log::records::{SavedState, StoredSnapshot};
use super::on_disk::end_batch;
use super::shared::Shared;
use super::state_file::{StateReader, write_state};
use super::throttle::Throttle;
use super::{SnapshotWriter, StateMachine, StopReason, Syncer};
use crate::store::{Batch, Store, StoreError};
use crate::{Checkpoint, Envelope, MemberId, Node, Position};

pub enum Job<M> {
    Write(Batch),
    /// Looks whether a restart would find what has been written.
    Check,
    Save(Box<Save>),
    Restore(M, Box<Restore>),
    /// A slow command, and its index.
    Apply(M, u64, Bytes),
    Remove(Vec<u64>),
}

/// These must not be lost, and are few: one for each piece of work under way.
pub enum Notice<M: StateMachine> {
    Synced(Duration),
    Checked,
    /// `None` if it was abandoned.
    Saved(Option<SavedState>),
    Restored(M, u64),
    Applied(M, M::Output),
    Removed,
    SnapshotSent(MemberId, SnapshotStatus),
    SnapshotReceived(Box<Envelope>, StoredSnapshot),
    Shutdown,
    Stop(StopReason),
}

impl<M: StateMachine> Job<M> {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Write(_) => "sync",
            Self::Check => "check",
            Self::Save(_) => "snapshot",
            Self::Restore(..) => "restore",
            Self::Apply(..) => "apply",
            Self::Remove(_) => "remove",
        }
    }

    /// Nothing is retried: after a failed sync, nobody knows what the disk holds.
    pub(super) fn run(
        self,
        shared: &Shared,
        took: impl FnOnce() -> Duration,
    ) -> Result<Notice<M>, StopReason> {
        let store = &*shared.store;
        Ok(match self {
            Self::Write(batch) => store.write(batch).map(|()| Notice::Synced(took()))?,
            Self::Check => check(store).map(|()| Notice::Checked)?,
            Self::Save(save) => Notice::Saved(save.run(shared)?),
            Self::Restore(mut machine, restore) => {
                let index = restore.run(&mut machine)?;
                Notice::Restored(machine, index)
            }
            Self::Apply(mut machine, index, command) => {
                let output = machine.apply(index, command).map_err(Fault::machine(index))?;
                Notice::Applied(machine, output)
            }
            Self::Remove(files) => {
                files.into_iter().try_for_each(|id| store.remove_file(id))?;
                Notice::Removed
            }
        })
    }
}

/// It runs between batches, and a snapshot's file is removed only once a batch has replaced its record.
fn check(store: &dyn Store) -> Result<(), StoreError> {
    store.check()?;
    let saved = SavedState::load(&store.records()?)?;
    let snapshot = saved.as_ref().and_then(SavedState::copy);
    snapshot.map_or(Ok(()), |snapshot| store.open_file(snapshot.file.id).map(drop))
}

/// Makes the state at a checkpoint durable: on the machine's own disk, in the store, or both.
pub struct Save {
    pub checkpoint: Checkpoint,
    pub last_change: u64,
    pub syncer: Option<Syncer>,
    pub view: Option<SnapshotWriter>,
    pub abandoned: Arc<AtomicBool>,
}

impl Save {
    fn run(self, shared: &Shared) -> Result<Option<SavedState>, Fault> {
        let Self { checkpoint, last_change, syncer, view, abandoned } = self;
        let failed = Fault::machine(checkpoint.index());
        syncer.map_or(Ok(()), |sync| sync()).map_err(&failed)?;
        let Some(view) = view else { return Ok(Some(SavedState::InMachine(checkpoint))) };
        let mut on_chunk = |_| match abandoned.load(Relaxed) {
            true => Err(io::Error::other("the snapshot is no longer needed")),
            false => Ok(()),
        };
        match write_state(&*shared.store, shared.new_file_id(), &mut on_chunk, view)? {
            Ok(file) => {
                Ok(Some(SavedState::Copied(StoredSnapshot { checkpoint, file, last_change })))
            }
            Err(_) if abandoned.load(Relaxed) => Ok(None),
            Err(error) => Err(failed(error)),
        }
    }
}

/// Replaces a state machine's state with a stored snapshot.
pub struct Restore {
    checkpoint: Checkpoint,
    position: Option<Position>,
    state: StateReader,
}

impl Restore {
    pub fn open(of: &StoredSnapshot, node: &Node<Log>, shared: &Shared) -> Result<Self, Fault> {
        let (checkpoint, state) = (of.checkpoint.clone(), shared.read_state(of, None)?);
        Ok(Self { position: node.position(checkpoint.index()), checkpoint, state })
    }

    /// Gives the snapshot's index.
    pub(super) fn run(mut self, machine: &mut impl StateMachine) -> Result<u64, Fault> {
        let index = self.checkpoint.index();
        let restored = super::machine::restore(machine, &self.checkpoint, &mut self.state);
        self.state.check()?;
        restored.map_err(Fault::machine(index))?;
        if let Some(disk) = machine.on_disk() {
            // Syncing now spares the next start the same restore.
            let synced = end_batch(disk, self.position).and_then(|()| disk.sync()?());
            synced.map_err(Fault::machine(index))?;
        }
        machine.batch_applied();
        Ok(index)
    }
}

/// A snapshot's state on its way to a peer.
pub struct Outgoing {
    pub(super) to: MemberId,
    pub(super) state: StateReader,
    pub(super) throttle: Throttle,
    pub(super) abandoned: Arc<AtomicBool>,
}

impl Outgoing {
    /// Whether it is ahead of the rate at which a member may catch up.
    pub fn is_paused(&self, now: Instant) -> bool {
        !self.abandoned.load(Relaxed) && !self.throttle.is_open(now)
    }

    /// Damage that was found in the state stops the sender.
    pub fn end<M: StateMachine>(&mut self, status: SnapshotStatus) -> Notice<M> {
        match self.state.check() {
            Ok(()) => Notice::SnapshotSent(self.to, status),
            Err(error) => Notice::Stop(error.into()),
        }
    }
}

impl Read for Outgoing {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if self.abandoned.load(Relaxed) {
            return Err(io::Error::other("the snapshot is no longer of use to its receiver"));
        }
        self.state.read(out).inspect(|bytes| self.throttle.spend(*bytes as u64))
    }
}
