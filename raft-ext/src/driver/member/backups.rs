//! Takes the view of the state machine that a backup is written from.

use super::RaftThread;
use crate::driver::error::Fault;
use crate::driver::mailbox::Notice;
use crate::driver::{Backup, BackupOrigin, Error, StateMachine};

impl<M: StateMachine> RaftThread<M> {
    pub fn backup(&mut self, is_linearizable: bool) -> Result<Backup, Error> {
        let (machine, index) = self.applier.current().ok_or(Error::Overloaded)?;
        // The line of a snapshot, which every member's binary can read.
        let line = self.node.checkpoint(index).map_or(self.line, |checkpoint| checkpoint.line());
        let origin = BackupOrigin {
            cluster: self.cluster,
            member: self.node.id(),
            epoch_number: self.epoch.number(),
            index,
            is_linearizable,
            commit_rule: Some(self.node.registry().commit_rule()),
        };
        Backup::take(machine, line, Some(origin)).map_err(|error| {
            self.mailbox.notify(Notice::Stop(Fault::Machine(index, error).into()));
            self.shared.counted(Error::Stopped)
        })
    }
}
