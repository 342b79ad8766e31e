//! The name of a forwarded proposal, by which the leader knows a copy of it.

use raft::eraftpb::Message;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Ticket {
    /// Only the leader of this term takes it.
    pub term: u64,
    /// Tells one start of the proposer from another.
    pub run: u64,
    pub number: u64,
}

impl Ticket {
    /// It travels in fields that raft-rs leaves empty in a proposal.
    pub fn put_on(self, proposal: &mut Message) {
        proposal.log_term = self.term;
        proposal.commit = self.run;
        proposal.index = self.number;
    }

    pub fn read(proposal: &Message) -> Option<Self> {
        let ticket = Self { term: proposal.log_term, run: proposal.commit, number: proposal.index };
        (ticket.term != 0).then_some(ticket)
    }
}
