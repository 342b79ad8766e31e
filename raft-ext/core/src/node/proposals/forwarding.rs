//! What a leader does with a proposal that a follower has forwarded.

use raft::eraftpb::Message;

use super::entries;
use super::tickets::Arrival;
use crate::message::{Header, Signal, Ticket};
use crate::node::parts::{Act, Parts};
use crate::node::proposals::Proposals;
use crate::node::storage::Storage;
use crate::types::{MemberId, Refusal, Rule};

impl Proposals {
    /// Appends a forwarded proposal, or refuses it. This member may step down.
    pub fn on_forwarded(
        &mut self,
        parts: &mut Parts<impl Storage>,
        header: &Header,
        proposal: Message,
    ) {
        let Some(ticket) = Ticket::read(&proposal) else {
            // It began on a bare member, and raft-rs passes it on if this one does not lead.
            parts.may(Act::Replicate).and_then(|()| append(parts, proposal)).ok();
            return;
        };
        if !self.is_first_arrival(parts, header, ticket) {
            return;
        }
        let appended = if ticket.term == parts.raft.term() && parts.is_leader() {
            parts.may(Act::TakeRequests).and_then(|()| append(parts, proposal))
        } else {
            Err(Refusal::NoLeader)
        };
        if let Err(refusal) = appended {
            refuse(parts, header.from, ticket, refusal);
        }
    }

    /// Refuses a forwarded proposal that there is no room for. This member may step down.
    pub fn decline(
        &mut self,
        parts: &mut Parts<impl Storage>,
        header: &Header,
        proposal: &Message,
    ) {
        if let Some(ticket) = Ticket::read(proposal)
            && self.is_first_arrival(parts, header, ticket)
        {
            refuse(parts, header.from, ticket, Refusal::Busy);
        }
    }

    /// Whether the proposal has certainly been neither appended nor refused, here or anywhere.
    fn is_first_arrival(
        &mut self,
        parts: &mut Parts<impl Storage>,
        header: &Header,
        ticket: Ticket,
    ) -> bool {
        // An earlier run may have led the ticket's term, and appended another copy.
        if !parts.leadership.saw_all_of(ticket.term) || ticket.term > parts.raft.term() {
            return false;
        }
        match self.arrived.get_or_insert_default().note(header.from, ticket) {
            Arrival::First => true,
            Arrival::Repeat => !Rule::TicketOnce.holds(),
            Arrival::NoRoom => {
                // A copy may find room, so the ticket's term must end before it is refused.
                if parts.is_leader() && ticket.term == parts.raft.term() {
                    parts.raft.step_down();
                }
                true
            }
        }
    }
}

fn append(parts: &mut Parts<impl Storage>, mut proposal: Message) -> Result<(), Refusal> {
    if parts.is_leader() {
        entries::void_inactive(parts, &mut proposal);
    }
    parts.raft.step(proposal).map_err(|_| Refusal::Busy)
}

fn refuse(parts: &mut Parts<impl Storage>, proposer: MemberId, ticket: Ticket, refusal: Refusal) {
    if Rule::TicketRefused.holds() {
        parts.send(proposer, Signal::Dropped { ticket, refusal });
    }
}
