//! What a member may take to be committed, and what it must.
//!
//! A layout takes effect when it is applied, so the commit index decides whose votes a candidate
//! counts. Raft is safe that way only while a candidate is at most one change behind its own log.
//! An append's commit index is therefore never lowered: the append is stepped as it is, or not at all.

use raft::eraftpb::{Message, MessageType};

use crate::node::replica::Replica;
use crate::node::storage::Storage;
use crate::types::Rule;

impl<S: Storage> Replica<S> {
    /// Counts as committed what the log itself shows to be, whatever any message or disk has said.
    ///
    /// A leader appends a control entry only once it has applied the one before. So each proves
    /// that the one before it committed, in its own term at the latest. Only durable entries are
    /// taken as proof, so that term is on the disk too.
    #[inline]
    pub fn commit_what_is_proven(&mut self) {
        // A member that is sealed or fenced has reported its commit index, which must now stay.
        if let Some(index) = self.timeline.proven_commit(self.raft.persisted())
            && self.check_active().is_ok()
        {
            self.raft.commit_to(index);
        }
    }

    /// Whether it is too soon to learn, from a member in `term`, that `commit` has committed.
    ///
    /// A state machine on a disk of its own could apply a stored entry before `term` is durable. After
    /// a crash, a leader of some term in between could replace that entry. If the node knew how far
    /// the machine had got, it would take that leader for another history's instead. Entries that come
    /// with the news are no such risk, since they are stored together with the term.
    ///
    /// The leader's heartbeats bring the term to the disk, and it then sends again what was dropped.
    /// Their own commit index is never early: it is at most what was acknowledged in their term.
    #[inline]
    pub fn is_early_commit(&self, term: u64, commit: u64) -> bool {
        let has_term_on_disk =
            || term <= self.term() && self.durability.is_term_durable(self.term());
        commit.min(self.raft.last_index()) > self.raft.committed()
            && !has_term_on_disk()
            && Rule::DurableTerm.holds()
    }

    /// Takes the commit index out of a message about a vote, if it comes too early.
    ///
    /// Such a message cannot be dropped, as the vote may be needed. But its commit index is only a
    /// hint that raft-rs adds to Raft. It brings no entry, so no rule rests on it.
    #[cold]
    pub fn drop_early_hint(&self, vote: &mut Message) {
        // A pre-vote names the term after its sender's, and raises nobody's.
        let is_pre_vote = vote.get_msg_type() == MessageType::MsgRequestPreVote;
        if self.is_early_commit(vote.term - u64::from(is_pre_vote), vote.commit) {
            vote.commit = 0;
        }
    }
}
