//! `ready` and `advance`.

use std::num::NonZeroU64;

use raft::eraftpb::{Entry, Message, MessageType};

use super::proposals::entries;
use crate::message::{Header, SharedHeader};
use crate::node::parts::Parts;
use crate::node::ready::{LightReady, Ready, Work};
use crate::node::storage::{Storage, Write};
use crate::node::{Node, heartbeats};
use crate::types::Rule;

/// The memory that a busy node keeps for its next `Ready`, and an idle one gives back.
pub(super) struct Buffers {
    /// That of the last `Ready`.
    header: SharedHeader,
    spare: Option<Box<Work>>,
    /// The commit index up to an election time-out ago.
    earlier_commit: u64,
    /// The commit index at which it last fell idle.
    idle_commit: u64,
}

impl Buffers {
    pub fn new(header: Header) -> Self {
        Self { header: SharedHeader::new(header), spare: None, earlier_commit: 0, idle_commit: 0 }
    }

    #[inline]
    fn stamp(&mut self, work: &mut Work, header: Header) {
        if *self.header != header {
            self.header = SharedHeader::new(header);
        }
        if !work.header.is(&self.header) {
            work.header = self.header.clone();
        }
    }

    /// Call it once per election time-out.
    pub fn free_if_idle(&mut self, parts: &mut Parts<impl Storage>) {
        let committed = parts.raft.committed();
        if std::mem::replace(&mut self.earlier_commit, committed) == committed {
            parts.raft.free_buffers();
            self.spare = None;
            self.idle_commit = committed;
        }
    }

    /// Whether its log has stood still for an election time-out.
    #[inline]
    pub fn is_idle(&self, parts: &Parts<impl Storage>) -> bool {
        parts.raft.persisted() == self.idle_commit
    }

    #[inline]
    fn keep(&mut self, parts: &Parts<impl Storage>, work: Box<Work>) {
        if work.extras.is_none() && !self.is_idle(parts) {
            self.spare.get_or_insert(work);
        }
    }
}

impl<S: Storage> Node<S> {
    /// Whether [`ready`](Self::ready) has work.
    #[inline]
    pub fn has_ready(&self) -> bool {
        let parts = &self.parts;
        let has_own = parts.outbox.has_chores()
            || parts.local.is_changed()
            || parts.durability.is_commit_due()
            || !parts.outbox.is_empty();
        let has_work = if parts.local.is_rewriting() {
            parts.local.exclusion().is_some() && !parts.outbox.is_empty()
        } else {
            has_own || parts.raft.has_ready()
        };
        has_work || self.recovery.has_write(parts)
    }

    /// Takes the work that is waiting. Give it back to one of the `advance` methods.
    pub fn ready(&mut self) -> Ready {
        let mut work =
            self.buffers.spare.take().unwrap_or_else(|| Work::new(self.buffers.header.clone()));
        if self.parts.local.is_rewriting() || self.recovery.has_write(&self.parts) {
            work.number = self.rewriting_ready();
            work.holds_messages = true;
        } else {
            self.take_from_raft(&mut work);
        }
        self.buffers.stamp(&mut work, self.parts.header());
        if !self.parts.outbox.is_empty() {
            work.extras = self.parts.outbox.take();
            work.has_rare_write |= work.extras.as_ref().is_some_and(|extras| {
                extras.write.rewind.is_some() || extras.write.local_record.is_some()
            });
        }
        Ready(work)
    }

    /// Numbers a `Ready` in which raft-rs has no part, because the member is entering an epoch.
    #[cold]
    fn rewriting_ready(&mut self) -> u64 {
        if !self.recovery.has_write(&self.parts) {
            return self.parts.durability.issue(false, false, None);
        }
        // The rewind is measured from the commit index, so the registry must have reached that.
        if !self.parts.local.is_rewriting() {
            self.apply_registry();
        }
        self.recovering().write()
    }

    #[inline]
    fn take_from_raft(&mut self, work: &mut Work) {
        self.apply_registry();
        if self.parts.outbox.has_chores() {
            self.do_chores();
        }
        let parts = &mut self.parts;
        parts.read_new_entries();
        entries::withhold_newer(parts);
        heartbeats::stamp_answers(parts);
        let overtakes = parts.durability.pace().waiting > 0 && overtake_disk(parts);
        let raw = work.raw.get_or_insert_with(|| parts.raft.ready());
        let has_snapshot = raw.snapshot().has_metadata();
        work.has_rare_write = has_snapshot;
        if has_snapshot {
            let metadata = raw.snapshot().get_metadata();
            parts.delivery.hand_out_snapshot(metadata.index);
            parts.raft.storage_mut().note_snapshot(metadata);
        }
        parts.raft.storage_mut().note_entries(raw.entries());
        if !hand_out_as_is(parts, raw.committed_entries()) {
            let committed = hand_out(parts, raw.take_committed_entries());
            parts.outbox.apply(committed);
        }
        let writes_record = parts.local.is_changed();
        if writes_record || parts.durability.is_commit_due() {
            add_own_write(parts);
        }
        let writes_log = has_snapshot || !raw.entries().is_empty();
        work.number = parts.durability.issue(writes_log, writes_record, raw.hs());
        // A sole voter leads before its term is durable. After a crash it would use the term again.
        work.holds_messages =
            overtakes || !parts.is_leader() || !parts.durability.are_promises_durable();
    }

    /// Ends a `Ready` whose write is persisted and whose committed entries are applied.
    #[inline]
    pub fn advance(&mut self, ready: Ready) -> LightReady {
        let applied = self.parts.delivery.handed();
        let light = self.advance_append(ready);
        self.advance_apply_to(applied);
        light
    }

    /// Ends a `Ready` whose write, and all before it, is persisted.
    #[inline]
    pub fn advance_append(&mut self, Ready(mut work): Ready) -> LightReady {
        if work.has_rare_write {
            self.check_untaken_write(&mut work);
        }
        self.parts.durability.persist(work.number);
        let mut light = match work.raw.take() {
            Some(raw) => self.parts.raft.advance_append(raw),
            None => {
                self.finish_entering();
                return LightReady::empty();
            }
        };
        self.apply_registry();
        let mut committed = light.take_committed_entries();
        if !hand_out_as_is(&mut self.parts, &committed) {
            committed = hand_out(&mut self.parts, committed);
        }
        let header = (!light.messages().is_empty()).then(|| work.header.clone());
        let commit_index = light.commit_index().and_then(NonZeroU64::new);
        self.buffers.keep(&self.parts, work);
        LightReady { header, commit_index, committed, messages: light.take_messages() }
    }

    /// Ends a `Ready` whose write can be read back, but is not yet persisted.
    #[inline]
    pub fn advance_append_async(&mut self, Ready(mut work): Ready) {
        if work.has_rare_write {
            self.check_untaken_write(&mut work);
        }
        if let Some(raw) = work.raw.take() {
            self.parts.raft.advance_append_async(raw);
        }
        self.buffers.keep(&self.parts, work);
    }

    /// A loop may store the entries, the hard state and the local record without taking the write.
    /// If that left anything out, the storage is no longer what the node takes it for.
    #[cold]
    fn check_untaken_write(&mut self, work: &mut Work) {
        let own = work.extras.as_ref().map(|extras| &extras.write);
        let is_stored =
            |record| self.store().local_record().is_ok_and(|read| read.as_ref() == Some(record));
        let is_whole = work.raw.as_ref().is_none_or(|raw| !raw.snapshot().has_metadata())
            && own.is_none_or(|own| {
                own.rewind.is_none() && own.local_record.as_ref().is_none_or(is_stored)
            });
        if !is_whole {
            work.raw = None;
            self.recovering().stop_for_misuse("it must store what `Ready::take_write` gives");
        }
    }

    /// Reports that the write of the `Ready` with this number, and all before it, is persisted.
    #[inline]
    pub fn on_persist_ready(&mut self, number: u64) {
        self.parts.durability.persist(number);
        if self.parts.local.is_rewriting() {
            self.finish_entering();
        } else {
            self.parts.raft.on_persist_ready(self.parts.durability.raft_number(number));
        }
    }

    /// Reports that all that was handed out is applied.
    #[inline]
    pub fn advance_apply(&mut self) {
        self.advance_apply_to(self.parts.delivery.handed());
    }

    /// Reports that the state machine has applied through `index`.
    #[inline]
    pub fn advance_apply_to(&mut self, index: u64) {
        let Parts { delivery, timeline, .. } = &mut self.parts;
        delivery.note_applied(index);
        timeline.forget_before(delivery.applied());
    }
}

#[inline]
fn hand_out_as_is(parts: &mut Parts<impl Storage>, entries: &[Entry]) -> bool {
    parts.delivery.hand_out_as_is(entries, parts.local.standing().has_left_epoch())
}

#[cold]
fn hand_out(parts: &mut Parts<impl Storage>, mut entries: Vec<Entry>) -> Vec<Entry> {
    let has_left_epoch = parts.local.standing().has_left_epoch();
    let voided = parts.delivery.hand_out(&mut entries, has_left_epoch, &parts.timeline);
    parts.emit_all(voided);
    entries
}

/// Sets apart the messages that need not wait for a slow disk, if the others must. Otherwise a
/// member whose syncs take longer than an election time-out would be taken for dead.
///
/// An answer to a heartbeat says only that this member is in the leader's term, and a pre-vote
/// binds nobody. A leader's heartbeats wait for nothing but its term.
#[cold]
fn overtake_disk(parts: &mut Parts<impl Storage>) -> bool {
    use MessageType::*;
    if parts.is_leader() && parts.durability.are_promises_durable() || !Rule::PromptAnswers.holds()
    {
        return false;
    }
    let has_term = parts.durability.is_vote_durable(parts.raft.term(), parts.raft.vote());
    let is_prompt = |message: &mut Message| match message.get_msg_type() {
        MsgHeartbeatResponse | MsgTransferLeader => true,
        MsgHeartbeat | MsgRequestPreVote | MsgRequestPreVoteResponse => has_term,
        _ => false,
    };
    parts.outbox.hasten(parts.raft.outgoing().extract_if(.., is_prompt));
    true
}

/// Adds the local record to the write, if it has changed. The commit index goes with it: a member
/// that restarts must not find two changes of configuration in its log and believe neither committed.
#[cold]
fn add_own_write(parts: &mut Parts<impl Storage>) {
    let (local_record, hard_state) = (parts.local.take_change(), Some(parts.raft.hard_state()));
    parts.outbox.store(Write { local_record, hard_state, must_sync: true, ..Write::default() });
    parts.durability.note_commit_sync();
}
