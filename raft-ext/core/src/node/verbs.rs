//! What the application and the operator can ask of a node.

use bytes::Bytes;

use super::proposals::entries;
use super::recovery::fencing;
use crate::emergency::{EmergencyRecord, Operator, PlanRequest, SignedBatch, SignedPlan};
use crate::node::config::operators_fault;
use crate::node::election::succession;
use crate::node::parts::Act;
use crate::node::storage::Storage;
use crate::node::{Node, changes};
use crate::registry::Change;
use crate::types::limits::MAX_FRAME_ENTRIES;
use crate::types::{MemberId, Refusal, ReleaseLine, RequestId, StartError};

/// Writes and reads.
impl<S: Storage> Node<S> {
    /// Proposes an entry. As in raft-rs, `Ok` does not mean that it will commit: look for
    /// `context` among the committed entries. It takes effect at most once. If the leader turns it
    /// down, it ends with [`Event::ProposalRefused`](crate::Event::ProposalRefused).
    #[inline]
    pub fn propose(
        &mut self,
        context: impl Into<Bytes>,
        data: impl Into<Bytes>,
    ) -> Result<(), Refusal> {
        let entry = entries::plain(context.into(), data.into())?;
        self.requests.proposals.submit(&mut self.parts, vec![entry])
    }

    /// Proposes several entries, each a context and its data, at the cost of one. A refusal is of all.
    ///
    /// The leader appends all of them, in order and side by side. As always in Raft, a change of
    /// leader can leave only the first few committed.
    pub fn propose_batch(
        &mut self,
        entries: impl IntoIterator<Item = (Bytes, Bytes)>,
    ) -> Result<(), Refusal> {
        let entries = entries.into_iter();
        let mut batch = Vec::with_capacity(entries.size_hint().0.min(MAX_FRAME_ENTRIES));
        for (context, data) in entries {
            batch.push(entries::plain(context, data)?);
        }
        if batch.is_empty() {
            return self.availability();
        }
        self.requests.proposals.submit(&mut self.parts, batch)
    }

    /// Proposes an entry that only a binary of `line` or later understands.
    ///
    /// If a downgrade gets ahead of it, it is void on every member: it is handed out empty, with
    /// an [`Event::EntryVoided`](crate::Event::EntryVoided).
    pub fn propose_gated(
        &mut self,
        line: ReleaseLine,
        context: impl Into<Bytes>,
        data: impl Into<Bytes>,
    ) -> Result<(), Refusal> {
        self.availability()?;
        let entry = entries::gated(&self.parts, line, context.into(), data.into())?;
        self.requests.proposals.submit(&mut self.parts, vec![entry])
    }

    /// Starts a linearizable read. It ends with a read state that carries `context`, or with
    /// [`Event::ReadFailed`](crate::Event::ReadFailed). Contexts may repeat.
    pub fn read_index(&mut self, context: Vec<u8>) -> Result<(), Refusal> {
        self.availability()?;
        self.requests.reads.get_or_insert_default().start(&mut self.parts, context)
    }
}

/// Members and leaders.
impl<S: Storage> Node<S> {
    /// Proposes a change, on any member. It ends with [`Event::ChangeEnded`](crate::Event::ChangeEnded).
    ///
    /// It is checked here, by the leader, and by every member when it is applied.
    pub fn propose_change(&mut self, change: Change) -> Result<RequestId, Refusal> {
        self.requests.changes.propose(&mut self.parts, change)
    }

    /// Checks a change against this member's registry, and proposes nothing. Who is alive and
    /// caught up is for the leader to check.
    pub fn check_change(&self, change: &Change) -> Result<(), Refusal> {
        changes::check(&self.parts, change)
    }

    /// Starts an election without waiting for a time-out.
    pub fn campaign(&mut self) -> Result<(), Refusal> {
        self.parts.may(Act::Replicate)?;
        self.apply_registry();
        self.parts.may(Act::Campaign)?;
        self.parts.raft.campaign()?;
        self.follow_leadership();
        Ok(())
    }

    /// Asks the leader to hand over to a voter. Watch [`leader`](Self::leader) for the result.
    ///
    /// It works while nothing commits, as long as there is a leader to ask.
    pub fn transfer_leader(&mut self, to: MemberId) -> Result<(), Refusal> {
        succession::transfer(&mut self.parts, to)
    }

    /// Offers the lead to the best placed voter, as a leader should before it stops, and says to
    /// which. `None` if this member does not lead, or no other voter answers.
    ///
    /// Of the voters that have caught up, it prefers the highest `raft.priority`, then its own zone.
    pub fn hand_over(&mut self) -> Option<MemberId> {
        succession::hand_over(&mut self.parts)
    }
}

/// Emergencies.
impl<S: Storage> Node<S> {
    /// Starts planning an emergency, with this member as the coordinator. It changes nothing, and
    /// ends with [`Event::Planned`](crate::Event::Planned) once all have answered or an election
    /// time-out has passed.
    pub fn plan_emergency(&mut self, request: PlanRequest) -> Result<RequestId, Refusal> {
        self.recovering().plan(request)
    }

    /// Applies a signed plan, on the member that made it. It ends with
    /// [`Event::EmergencyEnded`](crate::Event::EmergencyEnded).
    pub fn apply_emergency(&mut self, signed: SignedPlan) -> Result<RequestId, Refusal> {
        self.recovering().apply(signed)
    }

    /// Applies this group's plan of a batch, on the member that made it. It ends as
    /// [`apply_emergency`](Self::apply_emergency) does, and `None` means that it is done already.
    ///
    /// Repeat it until every group is done, also after a restart. A plan that was aborted is tried
    /// again under the same signature, up to four times in all. Then it is refused as stale.
    pub fn apply_batch(&mut self, batch: &SignedBatch) -> Result<Option<RequestId>, Refusal> {
        self.recovering().apply_batch(batch)
    }

    /// Replaces [`Config::operators`](crate::Config::operators), as a restart would, and has the
    /// new keys published. A plan that this member is already sealed for stays valid.
    ///
    /// It refuses a list that [`new`](Self::new) would, and one that would turn emergencies on or
    /// off: whether a member must pass the restart gate is settled when it starts.
    pub fn set_operators(&mut self, operators: Vec<Operator>) -> Result<(), StartError> {
        let settings = &mut self.parts.settings;
        let switch = (operators.is_empty() != settings.operators().is_empty())
            .then_some("turning emergencies on or off takes a restart");
        if let Some(fault) = switch.or_else(|| operators_fault(&operators)) {
            return Err(StartError::Config(fault.into()));
        }
        settings.set_operators(operators);
        self.requests.changes.end_quiet();
        Ok(())
    }

    /// Replaces the data on this member's [card](crate::Config::card), and has it published. That
    /// takes a control entry, so do it seldom.
    pub fn set_card_data(&mut self, data: bytes::Bytes) -> Result<(), Refusal> {
        let (size, limit) = (data.len() as u64, crate::limits::MAX_CARD_BYTES as u64);
        if size > limit {
            return Err(Refusal::TooLarge { size, limit });
        }
        self.parts.settings.card.get_or_insert_default().data = data;
        self.requests.changes.hasten_notice();
        Ok(())
    }

    /// The record of the newest emergency that this member took part in or was fenced by.
    pub fn latest_record(&self) -> Option<EmergencyRecord> {
        fencing::latest_record(&self.parts)
    }

    /// Acts on a record that was carried here by hand. A member that it fences keeps its log and its
    /// state until it reaches the survivors itself. What it changes is stored with the next `Ready`.
    /// A survivor that must first finish other work says [`Refusal::Busy`], and installs it then.
    pub fn accept_record(&mut self, carried: EmergencyRecord) -> Result<(), Refusal> {
        self.recovering().accept_record(carried)?;
        // There can be no emergency before the founding.
        self.leave_bare_phase();
        Ok(())
    }
}
