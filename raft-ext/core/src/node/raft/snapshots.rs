//! Asking for snapshots, taking them in, and hearing how they went.

use raft::eraftpb::Message;
use raft::{INVALID_INDEX, SnapshotStatus};

use super::Raft;
use crate::node::storage::Storage;
use crate::types::MemberId;

impl<S: Storage> Raft<S> {
    /// The index of a snapshot that no `Ready` has handed out yet.
    #[inline]
    pub fn new_snapshot(&self) -> Option<u64> {
        self.raw.snap().map(|snapshot| snapshot.get_metadata().index)
    }

    /// Asks the leader for a snapshot of the whole log, and takes no entries meanwhile. It does
    /// nothing unless the log ends in that leader's term.
    pub fn request_snapshot(&mut self) {
        self.raw.request_snapshot().ok();
    }

    /// Takes entries again. False if it had not stopped.
    pub fn drop_snapshot_request(&mut self) -> bool {
        let request = &mut self.raw.raft.pending_request_snapshot;
        std::mem::replace(request, INVALID_INDEX) != INVALID_INDEX
    }

    /// Steps a snapshot, and says whether it has replaced the log. One that `is_requested` does so
    /// even if the log holds all that it covers.
    pub fn step_snapshot(&mut self, message: Message, is_requested: bool) -> bool {
        let (index, committed) = (message.get_snapshot().get_metadata().index, self.committed());
        // A shorter one would take with it entries that this member has acknowledged.
        let is_forced = is_requested && index >= self.last_index();
        self.raw.raft.pending_request_snapshot = if is_forced { index } else { INVALID_INDEX };
        self.step(message).ok();
        let was_ignored = self.drop_snapshot_request();
        (index > committed || is_forced) && !was_ignored && self.new_snapshot() == Some(index)
    }

    pub fn report_snapshot(&mut self, member: MemberId, status: SnapshotStatus) {
        self.raw.report_snapshot(member.0, status);
        if let Some(progress) = self.raw.raft.mut_prs().get_mut(member.0) {
            progress.pending_request_snapshot = INVALID_INDEX;
        }
    }
}
