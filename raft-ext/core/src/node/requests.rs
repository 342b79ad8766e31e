//! All that clients and operators have under way on a member, and what ends it.

use crate::node::changes::Changes;
use crate::node::proposals::Proposals;
use crate::node::reads::Reads;
use crate::node::replica::Replica;
use crate::node::storage::Storage;

#[derive(Default)]
pub(crate) struct Requests {
    pub proposals: Proposals,
    /// Absent until the first read.
    pub reads: Option<Box<Reads>>,
    pub changes: Changes,
}

impl Requests {
    pub fn open_read_round(&self) -> Option<u64> {
        self.reads.as_ref()?.open_round()
    }

    /// Follows up a change of term or leader. Call it after anything that can bring one.
    #[inline]
    pub fn follow_leadership(&mut self, replica: &mut Replica<impl Storage>) {
        if replica.has_new_leadership() {
            self.on_new_leadership(replica);
        }
    }

    #[cold]
    fn on_new_leadership(&mut self, replica: &mut Replica<impl Storage>) {
        if replica.was_leader() {
            self.changes.abandon_queue(replica);
            self.reads.iter_mut().for_each(|reads| reads.abandon_rounds());
        }
        replica.note_new_leadership();
        self.changes.hasten_notice();
        if replica.is_leader() && !replica.is_bare() {
            Changes::found_cluster(replica);
        }
    }

    /// Stops leading, campaigning and reading, once the member is no longer active.
    pub fn withdraw(&mut self, replica: &mut Replica<impl Storage>) {
        debug_assert!(replica.check_active().is_err());
        replica.raft.step_down();
        self.follow_leadership(replica);
        self.reads.iter_mut().for_each(|reads| reads.abandon(replica));
    }
}
