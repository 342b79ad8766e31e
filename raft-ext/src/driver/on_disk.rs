//! What a state machine with a disk of its own adds.

use super::BoxError;
use crate::Position;

/// Makes a state machine's finished batches durable. It runs off the Raft thread.
pub type Syncer = Box<dyn FnOnce() -> Result<(), BoxError> + Send>;

/// A [`StateMachine`](super::StateMachine) that keeps its state on disk. Return it from
/// [`on_disk`](super::StateMachine::on_disk).
///
/// The driver then applies commands in batches, restores nothing at a restart, and copies the state
/// only when someone needs a copy. In return the machine's files are part of the member's data: the
/// log before the last [`sync`](Self::sync) is dropped, and they can no longer be rebuilt from it.
///
/// As with the machine's other methods, an error stops the member. The `on_disk` example keeps a map
/// in `redb`.
pub trait OnDisk {
    /// What the last [`end_batch`](Self::end_batch) that survives saved. Asked at start-up.
    ///
    /// It must be `None` after a `reset`. After a `restore`, finished or not, it may be `None` or the
    /// position from before.
    fn position(&self) -> Result<Option<Position>, BoxError>;

    /// Whether there is no data at all, with a position or without. Asked when the member's store
    /// is new, so that founding a cluster never wipes data.
    fn is_empty(&self) -> Result<bool, BoxError>;

    /// Saves `position` atomically with all that the machine was given since the last batch: commands,
    /// changes of membership, or a restore.
    ///
    /// It need not be durable yet, since the log is. Nobody is answered, and nothing is read, in the
    /// middle of a batch. It runs on the Raft thread, except after a restore.
    fn end_batch(&mut self, position: Position) -> Result<(), BoxError>;

    /// Gives a closure that returns once every batch ended so far is durable. The machine goes on
    /// being used meanwhile.
    ///
    /// That includes the batches of an earlier run, which may have ended on a failed sync. Linux keeps
    /// such data readable and never writes it, so write it again when you open your files.
    fn sync(&mut self) -> Result<Syncer, BoxError>;

    /// Whether the store must go on holding a copy of the state, as for a machine in memory. Say so
    /// while the member may go back to a binary that knows nothing of the machine's files.
    ///
    /// Such a binary leaves those files as they are. If they turn out to be of a history that it
    /// has since given up, the driver rebuilds the machine and does not refuse to start.
    fn needs_copies(&self) -> bool {
        false
    }
}

pub(super) fn end_batch(disk: &mut dyn OnDisk, position: Option<Position>) -> Result<(), BoxError> {
    disk.end_batch(position.ok_or("the node does not know which history that entry is in")?)
}
