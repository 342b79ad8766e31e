//! Holds back an order to start over until the old state is safe in the store.
//!
//! The state may be all that is left of writes that an emergency lost, and the quarantine must have
//! it. If only the machine's own disk holds it, it is copied first. The machine is emptied once the
//! copy is durable, so a crash at any point leaves a store from which the machine can be rebuilt.
//!
//! A node that is entering an epoch is frozen until it hears that the write is persisted. So it
//! does not miss that write meanwhile, and the member goes on answering its operator.

use super::apply::Applier;
use super::context::Context;
use super::disk::Disk;
use super::host::{Host, Work};
use super::snapshots::Snapshots;
use crate::Checkpoint;
use crate::driver::StateMachine;
use crate::driver::error::Fault;

#[derive(Default)]
pub struct StartOver {
    /// While there is one, no other `Ready` is taken, and the log is left whole for the quarantine.
    order: Option<Box<Work>>,
    /// Describes the machine's state, if that is yet to be copied.
    uncopied: Option<Checkpoint>,
}

impl StartOver {
    pub fn new(order: Work, uncopied: Option<Checkpoint>) -> Self {
        Self { order: Some(Box::new(order)), uncopied }
    }

    pub fn is_waiting(&self) -> bool {
        self.order.is_some()
    }

    /// Takes it a step further. Gives the order back once the machine is empty.
    pub fn advance<M: StateMachine>(
        &mut self,
        disk: &Disk,
        snapshots: &mut Snapshots,
        applier: &mut Applier<M>,
        cx: &Context,
        host: &mut impl Host<M>,
    ) -> Result<Option<Work>, Fault> {
        if cx.log().relies_on_machine() && !snapshots.is_taking() {
            // The file is omitted only once the node is sure to give a checkpoint for any later index.
            let uncopied = self.uncopied.take().expect("the old state has a checkpoint");
            host.start(snapshots.save(uncopied, true, applier)?);
        }
        if cx.log().relies_on_machine() || !disk.is_all_durable(cx) {
            return Ok(None);
        }
        // Before the store forgets: a crash in between restores the old state, whereas the other
        // order would leave it under the new history.
        applier.reset()?;
        Ok(self.order.take().map(|order| *order))
    }
}
