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

use crate::message::{Envelope, Header, Phase, validate};
use crate::node::Node;
use crate::node::changes::Changes;
use crate::node::event::{Event, Exclusion};
use crate::node::reads::BatchName;
use crate::node::storage::Storage;
use crate::registry::Registry;
use crate::types::limits::MAX_INDEX;
use crate::types::tick::is_recent;
use crate::types::{Epoch, MemberId, Refusal, StepError, codec};

impl<S: Storage> Node<S> {
    /// Whether this member is in the [bare](crate::Config::bare) phase of an adoption.
    #[inline]
    pub fn is_bare(&self) -> bool {
        self.replica.is_bare()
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
        let replica = &self.replica;
        let has_answered = |id: &MemberId| {
            let answered = replica.contacts.get(*id).map_or(0, |contact| contact.answered_bare);
            *id == replica.id() || is_recent(answered, replica.now, 2 * replica.heartbeat_ticks())
        };
        let ids = replica.registry().members().iter().map(|member| member.info.id);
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
        self.replica.check_active()?;
        let Envelope { header, message, .. } =
            Envelope::of_bare(self.replica.local.cluster, self.replica.local.line, message);
        match message.get_msg_type() {
            // It may have been forwarded just before the phase ended, and its client is waiting.
            MessageType::MsgPropose if self.may_be_bare(header.from) => {
                validate::proposal(&message)?;
                self.requests.proposals.on_forwarded(&mut self.replica, &header, message);
                Ok(())
            }
            _ if !self.is_bare() => {
                if header.from != self.id() && self.replica.may_tell(&header) {
                    self.replica.send(header.from, self.replica.hello());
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
                let is_marked = message.log_term == self.replica.bare_mark();
                self.step(Envelope { header: header.clone(), message, signal: None })?;
                if kind == MessageType::MsgHeartbeatResponse
                    && let Some(contact) = self.replica.contacts.get_mut(header.from)
                {
                    contact.answered_bare = if is_marked { self.replica.now } else { 0 };
                }
                Ok(())
            }
        }
    }

    /// A founder publishes its disk as soon as it has left the bare phase.
    fn may_be_bare(&self, id: MemberId) -> bool {
        self.replica.phase != Phase::Layered
            && self.epoch() == Epoch::FIRST
            && self.registry().member(id).is_some_and(|member| member.disk.is_none())
    }

    /// Whether a leader is sending a configuration other than this member's. It would go on counting
    /// votes among the founders, so it must stop before it acknowledges any.
    fn changes_members(&self, message: &Message) -> bool {
        let committed = self.replica.raft.committed();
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
        let (replica, context) = (&mut self.replica, codec::bytes(&entry.data));
        let reads = self.requests.reads.get_or_insert_default();
        if message.get_msg_type() == MessageType::MsgReadIndexResp {
            reads.on_bare_answer(replica, &context, message.index);
        } else if message.term != 0 {
            return Err(StepError::Invalid("a read has a term"));
        } else if !replica.is_leader() {
            // raft-rs passes it on to the leader.
            replica.raft.step(message).ok();
        } else if message.from != replica.id().0 {
            reads.on_read(replica, MemberId(message.from), BatchName::Context(context));
        }
        Ok(())
    }

    /// Takes a snapshot in the store's own format. Its members are the founders.
    #[cold]
    pub(super) fn step_bare_snapshot(&mut self, message: Message) -> Result<(), StepError> {
        let metadata = message.get_snapshot().get_metadata();
        let (index, term, committed) =
            (metadata.index, metadata.term, self.replica.raft.committed());
        if !(1..MAX_INDEX).contains(&index) || !(1..=message.term).contains(&term) {
            return Err(StepError::Invalid("its snapshot is empty, or of a later term"));
        }
        if index == committed && !self.replica.raft.has_entry(index, term) {
            return Err(StepError::Invalid("its snapshot contradicts a committed entry"));
        }
        self.replica.raft.step(message).ok();
        self.follow_leadership();
        if index > committed && self.replica.raft.new_snapshot() == Some(index) {
            let mut registry = Registry::clone(self.registry());
            registry.start_history(index, term);
            self.replica.timeline.restore(index, registry.into());
            self.replica.attach_raft();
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
        let replica = &mut self.replica;
        if !replica.is_bare() {
            return;
        }
        replica.phase = Phase::Founding;
        replica.local.was_bare = true;
        replica.local.adopted_at = replica.raft.committed();
        replica.durability.record_due = true;
        replica.chores_due = true;
        replica.raft.storage_mut().set_bare(false);
        replica.raft.set_batch_append(replica.settings.raft.batch_append);
        // The layer has its own way to read, and takes these for a fault.
        let is_read =
            |kind| matches!(kind, MessageType::MsgReadIndex | MessageType::MsgReadIndexResp);
        replica.raft.outgoing().retain(|message| !is_read(message.get_msg_type()));
        // A snapshot in the store's own format has no registry. raft-rs asks for another.
        let is_snapshot =
            |message: &mut Message| message.get_msg_type() == MessageType::MsgSnapshot;
        for unsent in replica.raft.outgoing().extract_if(.., is_snapshot).collect::<Vec<_>>() {
            replica.raft.report_snapshot(MemberId(unsent.to), SnapshotStatus::Failure);
        }
        replica.emit(Event::Adopted);
        replica.say_hello();
        if replica.is_leader() {
            replica.read_new_entries();
            Changes::found_cluster(replica);
        }
    }
}
