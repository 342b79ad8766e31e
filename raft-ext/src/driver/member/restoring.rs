//! Replaces a state machine's state with a stored snapshot.

use std::io;
use std::sync::Arc;

use super::apply::end_batch;
use crate::driver::error::Fault;
use crate::driver::log::Log;
use crate::driver::log::records::StoredSnapshot;
use crate::driver::shared::Shared;
use crate::driver::state_file::StateReader;
use crate::driver::{BoxError, StateMachine, TransferPhase};
use crate::{Checkpoint, Node, Position};

pub struct Restore {
    checkpoint: Checkpoint,
    position: Option<Position>,
    state: StateReader,
}

impl Restore {
    pub fn open(
        node: &Node<Log>,
        shared: &Arc<Shared>,
        snapshot: &StoredSnapshot,
    ) -> Result<Self, Fault> {
        let (checkpoint, file) = (snapshot.checkpoint.clone(), snapshot.file);
        let on_chunk = shared.track(TransferPhase::Restoring, None, checkpoint.index(), file.size);
        let state = StateReader::open(&*shared.store, file, on_chunk)?;
        Ok(Self { position: node.position(checkpoint.index()), checkpoint, state })
    }

    /// Gives the snapshot's index.
    pub fn run(mut self, machine: &mut impl StateMachine) -> Result<u64, Fault> {
        let (index, line) = (self.checkpoint.index(), self.checkpoint.line());
        let restored = machine.restore(index, line, &mut self.state);
        // Reading on to the end checks that the file has one.
        let restored = restored.and_then(|()| Ok(io::copy(&mut self.state, &mut io::sink())?));
        self.state.check()?;
        let saved = restored.and_then(|_| save(machine, self.position));
        saved.map(|()| index).map_err(|error| Fault::Machine(index, error))
    }
}

/// Syncing now spares the next start the same restore.
fn save(machine: &mut impl StateMachine, position: Option<Position>) -> Result<(), BoxError> {
    let Some(disk) = machine.on_disk() else { return Ok(()) };
    end_batch(disk, position)?;
    disk.sync()?()
}
