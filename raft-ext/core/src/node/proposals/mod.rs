//! The application's proposals, each of which takes effect at most once.
//!
//! raft-rs appends a forwarded proposal as often as the network delivers it, and drops one in
//! silence. So each carries a [`Ticket`], which is good for one leader's term. That leader appends or
//! refuses it the first time that it arrives, and ignores it from then on. Nobody else takes it.

pub(crate) mod entries;
mod forwarding;
mod tickets;

use bytes::Bytes;
use raft::eraftpb::{Entry, Message, MessageType};

use self::tickets::{Arrived, Issued};
use crate::message::Ticket;
use crate::node::event::Event;
use crate::node::parts::{Act, Parts, Wait};
use crate::node::storage::Storage;
use crate::registry::{Kind, control};
use crate::types::{Refusal, Rule, codec};
use crate::wire;

/// The proposals that this member has forwarded, and those that were forwarded to it.
#[derive(Default)]
pub(crate) struct Proposals {
    issued: Option<Box<Issued>>,
    arrived: Option<Box<Arrived>>,
}

impl Proposals {
    /// Appends the entries on a leader, and forwards them on any other member.
    #[inline]
    pub fn submit(
        &mut self,
        parts: &mut Parts<impl Storage>,
        entries: Vec<Entry>,
    ) -> Result<(), Refusal> {
        parts.may(Act::TakeRequests)?;
        let mut proposal = Message {
            from: parts.id().0,
            entries: codec::fit(entries),
            ..codec::message(MessageType::MsgPropose)
        };
        // A bare leader could not say that it has refused a ticket.
        if !parts.is_leader() && !parts.local.is_bare() {
            self.issue_ticket(parts, &mut proposal)?;
        }
        parts.raft.step_checked(proposal).map_err(|_| match parts.raft.leader() {
            // A follower that knows its leader drops a proposal only if it is set not to forward.
            Some(member) if member != parts.id() => Refusal::AskLeader { member },
            _ => Refusal::Busy,
        })
    }

    fn issue_ticket(
        &mut self,
        parts: &mut Parts<impl Storage>,
        proposal: &mut Message,
    ) -> Result<(), Refusal> {
        if wire::frame::fitting(&proposal.entries) < proposal.entries.len()
            && Rule::WholeBatch.holds()
        {
            return Err(Refusal::BatchTooLarge);
        }
        let contexts =
            proposal.entries.iter().map(own_context).filter(|context| !context.is_empty());
        let issued = self.issued.get_or_insert_with(|| Box::new(Issued::new(parts.nonces.draw())));
        issued.issue(parts.raft.term(), contexts.collect(), parts.clock.now()).put_on(proposal);
        Ok(())
    }

    /// Takes the leader's word that a proposal will never be appended.
    pub fn on_dropped(
        &mut self,
        parts: &mut Parts<impl Storage>,
        ticket: Ticket,
        refusal: Refusal,
    ) {
        if let Some(contexts) = self.issued.as_mut().and_then(|issued| issued.take_refused(ticket))
        {
            parts.emit(Event::ProposalRefused { contexts, refusal });
        }
    }

    pub fn expire_tickets(&mut self, parts: &Parts<impl Storage>) {
        if let Some(issued) = &mut self.issued {
            issued.expire(parts.clock.before(Wait::Ticket));
        }
    }
}

/// The context that the application gave the entry.
fn own_context(entry: &Entry) -> Bytes {
    match control::classify(entry) {
        Ok(Kind::Gated { context, .. }) => context,
        _ => codec::bytes(&entry.context),
    }
}
