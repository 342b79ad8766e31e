//! Adoption without a stop: the phase in which a member passes for a `RawNode`, and its end.
//!
//! A bare member sends only raft-rs's messages, appends only the application's entries, and stores
//! no local record. So the old binary can read all that it says and all that it leaves on its disk.
//! Its voters are the founders, which are those of the stored `ConfState`, and nothing changes them.
//!
//! The operator's word ends the phase on the leader, which stores its local record and from then on
//! speaks envelopes. Every other member follows when it gets one. Both kinds of member run the same
//! Raft with the same voters, so the change is safe in any order, and across any crash. The members
//! can change only once `Genesis` has committed. A majority has stored a local record by then, and
//! takes no bare member's vote or entries again.

use raft::SnapshotStatus;
use raft::eraftpb::{EntryType, Message, MessageType};

use crate::message::{BeatAnswer, Envelope, Header, Phase, validate};
use crate::node::admission::leaders;
use crate::node::changes::Changes;
use crate::node::event::{Event, Exclusion};
use crate::node::parts::{Act, Wait};
use crate::node::reads::BatchName;
use crate::node::storage::Storage;
use crate::node::{Node, greetings, heartbeats};
use crate::registry::Registry;
use crate::types::limits::MAX_INDEX;
use crate::types::{Epoch, MemberId, Refusal, StepError, codec};

impl<S: Storage> Node<S> {
    /// Whether this member is in the [bare](crate::Config::bare) phase of an adoption.
    #[inline]
    pub fn is_bare(&self) -> bool {
        self.parts.local.is_bare()
    }

    /// Ends the bare phase for the whole cluster, and founds the registry. There is no way back.
    ///
    /// Call it on the leader. It is refused unless every member has just answered as a bare member,
    /// with the same cluster id, founders and release line. Once the phase is over it does nothing.
    pub fn found(&mut self) -> Result<(), Refusal> {
        if !self.is_bare() {
            return Ok(());
        }
        self.availability()?;
        if let Some(member) = self.leader().filter(|leader| *leader != self.id()) {
            return Err(Refusal::AskLeader { member });
        }
        let parts = &self.parts;
        let has_answered = |id: &MemberId| {
            *id == parts.id() || parts.clock.is_within(self.bare_answers.get(*id), Wait::JustNow)
        };
        let ids = parts.registry().members().iter().map(|member| member.info.id);
        let members: Vec<_> = ids.filter(|id| !has_answered(id)).collect();
        if !members.is_empty() {
            return Err(Refusal::NotBare { members });
        }
        self.leave_bare_phase();
        Ok(())
    }

    /// Takes in one of raft-rs's own messages, from a `RawNode` or a bare member. An error only says
    /// why it was dropped.
    ///
    /// Go on calling it until every member has left the bare phase. One that has tells the sender so.
    pub fn step_bare(&mut self, message: Message) -> Result<(), StepError> {
        if message.to != self.id().0 {
            return Err(StepError::WrongRecipient(MemberId(message.to)));
        }
        self.parts.may(Act::Replicate)?;
        let Envelope { header, message, .. } =
            Envelope::of_bare(self.parts.local.cluster, self.parts.local.line, message);
        match message.get_msg_type() {
            // It may have been forwarded just before the phase ended, and its client is waiting.
            MessageType::MsgPropose if self.may_be_bare(header.from) => {
                validate::proposal(&message)?;
                self.requests.proposals.on_forwarded(&mut self.parts, &header, message);
                Ok(())
            }
            _ if !self.is_bare() => {
                if header.from != self.id() && self.parts.may_tell(&header) {
                    self.parts.send(header.from, greetings::hello(&self.parts));
                }
                Err(StepError::Invalid("it is a bare member's, and the cluster has been founded"))
            }
            MessageType::MsgReadIndex | MessageType::MsgReadIndexResp => {
                self.step_bare_read(message)
            }
            _ if self.changes_members(&message) => {
                self.recovering().exclude(Exclusion::ConfChange);
                Err(Refusal::Bare.into())
            }
            kind => {
                let is_marked =
                    BeatAnswer::read(&message).bare_mark == heartbeats::bare_mark(&self.parts);
                self.step(Envelope { header: header.clone(), message, signal: None })?;
                if kind == MessageType::MsgHeartbeatResponse {
                    self.bare_answers
                        .set(header.from, if is_marked { self.parts.clock.now() } else { 0 });
                }
                Ok(())
            }
        }
    }

    /// A founder publishes its disk as soon as it has left the bare phase.
    fn may_be_bare(&self, id: MemberId) -> bool {
        self.parts.local.phase() != Phase::Layered
            && self.epoch() == Epoch::FIRST
            && self.registry().member(id).is_some_and(|member| member.disk.is_none())
    }

    /// Whether a leader is sending a configuration other than this member's. It would go on counting
    /// votes among the founders, so it must stop before it acknowledges any.
    fn changes_members(&self, message: &Message) -> bool {
        let committed = self.parts.raft.committed();
        let is_change = match message.get_msg_type() {
            MessageType::MsgAppend => {
                let mut new = message.entries.iter().filter(|entry| entry.index > committed);
                new.any(|entry| !codec::has_type(entry, EntryType::EntryNormal))
            }
            MessageType::MsgSnapshot => {
                let metadata = message.get_snapshot().get_metadata();
                metadata.index > committed
                    && !self.registry().has_conf_state(metadata.get_conf_state().clone())
            }
            _ => false,
        };
        is_change && message.term >= self.term()
    }

    fn step_bare_read(&mut self, message: Message) -> Result<(), StepError> {
        let [entry] = message.get_entries() else {
            return Err(StepError::Invalid("a read has no context, or several"));
        };
        let (parts, context) = (&mut self.parts, codec::bytes(&entry.data));
        let reads = self.requests.reads.get_or_insert_default();
        if message.get_msg_type() == MessageType::MsgReadIndexResp {
            reads.on_bare_answer(parts, &context, message.index);
        } else if message.term != 0 {
            return Err(StepError::Invalid("a read has a term"));
        } else if !parts.is_leader() {
            // raft-rs passes it on to the leader.
            parts.raft.step(message).ok();
        } else if message.from != parts.id().0 {
            reads.on_read(parts, MemberId(message.from), BatchName::Context(context));
        }
        Ok(())
    }

    /// Takes a snapshot in the store's own format. Its members are the founders.
    #[cold]
    pub(super) fn step_bare_snapshot(&mut self, message: Message) -> Result<(), StepError> {
        let metadata = message.get_snapshot().get_metadata();
        let (index, term) = (metadata.index, metadata.term);
        if !(1..MAX_INDEX).contains(&index) || !(1..=message.term).contains(&term) {
            return Err(StepError::Invalid("its snapshot is empty, or of a later term"));
        }
        leaders::check_snapshot_end(&self.parts, index, term)?;
        if self.take_snapshot(message) {
            let mut registry = Registry::clone(self.registry());
            registry.start_history(index, term);
            self.parts.timeline.restore(index, registry.into());
            self.parts.attach_raft();
        }
        Ok(())
    }

    /// Leaves the bare phase if the sender of an envelope shows that the operator has ended it. One
    /// that was merely started without `bare` shows nothing: it would cut off every old binary.
    #[cold]
    pub(super) fn hear_of_founding(&mut self, header: &Header) -> Result<(), StepError> {
        let is_founding = header.phase == Phase::Founding || header.lineage.term != 0;
        if !is_founding || self.registry().has_other_founders(&header.lineage) {
            return Err(Refusal::Bare.into());
        }
        self.leave_bare_phase();
        Ok(())
    }

    /// The local record goes into the next write, with or before anything else of the layer's.
    pub(super) fn leave_bare_phase(&mut self) {
        let parts = &mut self.parts;
        if !parts.local.is_bare() {
            return;
        }
        parts.local.leave_bare_phase(parts.raft.committed());
        parts.outbox.ask_for_chores();
        parts.raft.storage_mut().set_bare(false);
        parts.review_batching();
        // The layer has its own way to read, and takes these for a fault.
        let is_read =
            |kind| matches!(kind, MessageType::MsgReadIndex | MessageType::MsgReadIndexResp);
        parts.raft.outgoing().retain(|message| !is_read(message.get_msg_type()));
        // A snapshot in the store's own format has no registry. raft-rs asks for another.
        let is_snapshot =
            |message: &mut Message| message.get_msg_type() == MessageType::MsgSnapshot;
        for unsent in parts.raft.outgoing().extract_if(.., is_snapshot).collect::<Vec<_>>() {
            parts.raft.report_snapshot(MemberId(unsent.to), SnapshotStatus::Failure);
        }
        parts.emit(Event::Adopted);
        greetings::say_hello(parts);
        if parts.is_leader() {
            parts.read_new_entries();
            Changes::found_cluster(parts);
        }
    }
}
