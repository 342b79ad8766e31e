//! Proposals on their way from a follower to the leader, and the leader's refusals.

use bytes::Bytes;
use raft::INVALID_ID;
use raft::eraftpb::{Entry, Message, MessageType};

use super::Node;
use crate::control::{self, Kind};
use crate::envelope::{Header, Signal};
use crate::mutants::Rule;
use crate::tickets::{Arrival, Issued, Ticket};
use crate::{Envelope, Event, MemberId, Refusal, Storage, wire};

/// Election time-outs for which a follower can still report a refusal.
const PATIENCE: u64 = 8;

impl<S: Storage> Node<S> {
    /// Makes a follower's proposal ready to be forwarded.
    pub(super) fn issue_ticket(&mut self, proposal: &mut Message) -> Result<(), Refusal> {
        if wire::frame::fitting(&proposal.entries) < proposal.entries.len()
            && Rule::WholeBatch.holds()
        {
            return Err(Refusal::BatchTooLarge);
        }
        let contexts =
            proposal.entries.iter().map(own_context).filter(|context| !context.is_empty());
        let (term, nonces) = (self.raw.raft.term, &mut self.nonces);
        let issued = self.issued.get_or_insert_with(|| Box::new(Issued::new(nonces.draw())));
        issued.issue(term, contexts.collect(), self.clock.now).put_on(proposal);
        Ok(())
    }

    pub(super) fn on_dropped(&mut self, ticket: Ticket, refusal: Refusal) {
        if let Some(contexts) = self.issued.as_mut().and_then(|issued| issued.take_refused(ticket))
        {
            self.emit(Event::ProposalRefused { contexts, refusal });
        }
    }

    pub(super) fn expire_tickets(&mut self) {
        let cutoff = self.clock.now.saturating_sub(PATIENCE * self.election_ticks());
        self.issued.iter_mut().for_each(|issued| issued.expire(cutoff));
    }

    /// Drops an envelope that there is no room for, in place of [`step`](Self::step). If it holds a
    /// forwarded proposal, its proposer is told that the leader is busy.
    pub fn decline(&mut self, envelope: Envelope) {
        let Envelope { header, message, .. } = &envelope;
        let is_ours = (header.cluster, header.epoch) == (self.local.cluster, self.epoch())
            && envelope.to() == self.id()
            && !self.is_frozen();
        if is_ours
            && message.msg_type == MessageType::MsgPropose
            && let Some(ticket) = Ticket::read(message)
            && self.is_first_arrival(header, message, ticket)
        {
            self.refuse(header.from, ticket, Refusal::Busy);
        }
    }

    /// Appends a forwarded proposal, or refuses it.
    pub(super) fn on_forwarded(&mut self, header: &Header, mut proposal: Message) {
        let ticket = Ticket::read(&proposal);
        if ticket.is_some_and(|ticket| !self.is_first_arrival(header, &proposal, ticket)) {
            return;
        }
        let appended = match ticket {
            Some(ticket) if ticket.term != self.term() || !self.is_leader() => {
                Err(Refusal::NoLeader)
            }
            Some(_) => self.availability(),
            // It comes from a member on level 1, and raft-rs passes it on if this one does not lead.
            None => self.halt(),
        }
        .and_then(|()| {
            if self.is_leader() {
                self.void_inactive(&mut proposal);
            }
            self.raw.step(proposal).map_err(|_| Refusal::Busy)
        });
        if let Some((ticket, refusal)) = ticket.zip(appended.err()) {
            self.refuse(header.from, ticket, refusal);
        }
    }

    /// Whether the proposal has certainly been neither appended nor refused, here or anywhere.
    fn is_first_arrival(&mut self, header: &Header, proposal: &Message, ticket: Ticket) -> bool {
        // An earlier run may have led the ticket's term. A member on level 1 that passes a proposal
        // on did lead it, and may have appended another copy.
        if ticket.term <= self.leadership.first_term
            || ticket.term > self.term()
            || proposal.from != header.from.0
        {
            return false;
        }
        match self.arrived.get_or_insert_default().note(header.from, ticket) {
            Arrival::First => true,
            Arrival::Repeat => !Rule::TicketOnce.holds(),
            Arrival::NoRoom => {
                // The next term starts with all the room again.
                if self.is_leader() {
                    self.raw.raft.become_follower(self.term(), INVALID_ID);
                    self.note_leadership();
                }
                true
            }
        }
    }

    fn refuse(&mut self, proposer: MemberId, ticket: Ticket, refusal: Refusal) {
        if Rule::TicketRefused.holds() {
            self.send(proposer, Signal::Dropped { ticket, refusal });
        }
    }
}

/// The context that the application gave the entry.
fn own_context(entry: &Entry) -> Bytes {
    match control::classify(entry) {
        Ok(Kind::Gated { context, .. }) => context,
        _ => entry.context.clone(),
    }
}
