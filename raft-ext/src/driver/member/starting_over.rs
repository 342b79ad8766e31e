//! Holds back an order to start over until the old state is safe in the store.
//!
//! The state may be all that is left of writes that an emergency lost, and the quarantine must have
//! it. If only the machine's own disk holds it, it is copied first. The machine is emptied once the
//! copy is durable, so a crash at any point leaves a store from which the machine can be rebuilt.
//!
//! A node that is entering an epoch is frozen until it hears that the write is persisted. So it
//! does not miss that write meanwhile, and the member goes on answering its operator.

use super::ready::Work;
use super::{RaftThread, Step};
use crate::Checkpoint;
use crate::driver::{StateMachine, Uncertainty};

pub struct StartOver {
    work: Work,
    /// Describes the machine's state, if that is yet to be copied.
    uncopied: Option<Checkpoint>,
}

impl<M: StateMachine> RaftThread<M> {
    /// Call it before taking a `Ready`: one that starts over makes the node forget the old registry.
    pub(super) fn uncopied_state(&self) -> Option<Checkpoint> {
        let is_uncopied = self.node.store().relies_on_machine();
        is_uncopied.then(|| self.node.checkpoint(self.applier.applied()))?
    }

    pub(super) fn begin_start_over(&mut self, work: Work, uncopied: Option<Checkpoint>) -> Step {
        self.abandon_snapshot();
        self.start_over = Some(Box::new(StartOver { work, uncopied }));
        self.continue_start_over()
    }

    pub(super) fn continue_start_over(&mut self) -> Step {
        if self.node.store().relies_on_machine() {
            if self.snapshots.is_taking() {
                return Ok(());
            }
            // The file is omitted only once the node is sure to give a checkpoint for any later index.
            let uncopied = self.start_over.as_mut().and_then(|order| order.uncopied.take());
            return self.copy_state(uncopied.expect("the old state has a checkpoint"));
        }
        let is_safe = self.is_all_durable();
        let Some(order) = self.start_over.take_if(|_| is_safe) else {
            return Ok(());
        };
        self.abandon_snapshot_requests(Uncertainty::EpochChanged);
        // Before the store forgets: a crash in between restores the old state, whereas the other
        // order would leave it under the new history.
        self.applier.reset()?;
        self.carry_out(order.work, None)
    }
}
