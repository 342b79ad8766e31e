//! A snapshot that a follower asks for, although its log is whole.
//!
//! A snapshot replaces the log, so it must cover all that the follower has acknowledged. As in
//! raft-rs, the follower therefore takes no entries while it asks. But it does so only for one
//! election time-out in two. A leader that has heeded it sends no entries anyway, and one that has
//! not may need this follower in order to commit what the snapshot must cover.

use raft::eraftpb::{Message, Snapshot};

use crate::node::Node;
use crate::node::parts::{Act, Wait};
use crate::node::storage::Storage;
use crate::types::Refusal;

impl<S: Storage> Node<S> {
    /// Asks the leader for a snapshot of at least all that this member's log holds, as to replace a
    /// damaged state. It comes in a [`Write`](crate::Write), like any other. It may be at the index
    /// that is applied already, so report that again only once the snapshot is restored.
    ///
    /// While the machine has yet to apply the entry at that index, a report could mean either, so
    /// such a snapshot is not taken. A machine that is too damaged to apply should therefore discard
    /// its entries and report them, while it saves no position and serves nothing.
    ///
    /// The node goes on asking, through elections and emergencies, until one has come or it leads or
    /// restarts. Meanwhile it helps to commit nothing, so writes wait if they cannot do without it.
    pub fn request_snapshot(&mut self) -> Result<(), Refusal> {
        self.parts.may(Act::Replicate)?;
        if self.leader().ok_or(Refusal::NoLeader)? == self.id() {
            return Err(Refusal::Leading);
        }
        if !std::mem::replace(&mut self.requests.wants_snapshot, true) {
            self.parts.raft.request_snapshot();
        }
        Ok(())
    }

    /// The snapshot that the next `Ready` will hold, if any.
    pub fn snap(&self) -> Option<&Snapshot> {
        self.parts.raft.view().snap()
    }

    #[cold]
    pub(super) fn tick_snapshot_request(&mut self) {
        let parts = &mut self.parts;
        if parts.is_leader() {
            self.requests.wants_snapshot = false;
            parts.raft.drop_snapshot_request();
        } else if parts.clock.is_every(Wait::Timeout)
            && !parts.raft.drop_snapshot_request()
            && parts.may(Act::Replicate).is_ok()
        {
            parts.raft.request_snapshot();
        }
    }

    /// A leader that heeds a request sends that follower nothing else. So it must be able to make
    /// the snapshot without that follower's help.
    #[cold]
    pub(super) fn heeds_snapshot_request(&self, request: &Message) -> bool {
        let can_make = request.request_snapshot <= self.parts.raft.committed()
            && (self.is_bare() || self.checkpoint(self.parts.delivery.handed()).is_some());
        can_make || !self.is_leader() || request.term != self.term()
    }

    /// Steps a snapshot that has passed its checks, and says whether it has replaced the log.
    pub(super) fn take_snapshot(&mut self, message: Message) -> bool {
        // A start-over waits for the restore, so the node must be able to tell when that is done.
        let index = message.get_snapshot().get_metadata().index;
        let is_requested =
            self.requests.wants_snapshot && !self.parts.delivery.is_applying_through(index);
        let is_taken = self.parts.raft.step_snapshot(message, is_requested);
        self.requests.wants_snapshot &= !is_taken;
        self.follow_leadership();
        is_taken
    }
}
