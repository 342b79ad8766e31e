//! `ready` and `advance`.

use std::num::NonZeroU64;

use raft::eraftpb::{Entry, Message, MessageType};

use super::proposals::entries;
use crate::node::parts::{Parts, Wait};
use crate::node::ready::{LightReady, Ready, Work};
use crate::node::storage::{Storage, Write};
use crate::node::{Node, heartbeats};
use crate::types::{Rule, Tick};

/// The memory that a busy node keeps for its next `Ready`, and an idle one gives back.
#[derive(Default)]
pub(super) struct Buffers {
    spare: Option<Box<Work>>,
    /// Where its durable log ended at the last tick, and the first tick at which it did so.
    last_index: u64,
    moved: Tick,
}

impl Buffers {
    #[inline]
    pub fn tick(&mut self, parts: &mut Parts<impl Storage>) {
        let (last_index, clock) = (parts.raft.persisted(), &parts.clock);
        if std::mem::replace(&mut self.last_index, last_index) != last_index {
            self.moved = clock.now();
            return;
        }
        self.spare = None;
        if clock.is_every(Wait::Timeout) && !clock.is_waiting(self.moved, Wait::Timeout) {
            parts.raft.free_buffers();
        }
    }

    /// Whether its log has stood still for a whole tick.
    #[inline]
    pub fn is_idle(&self, parts: &Parts<impl Storage>) -> bool {
        self.moved != parts.clock.now() && parts.raft.persisted() == self.last_index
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
        let mut work = self.buffers.spare.take().unwrap_or_default();
        if self.parts.local.is_rewriting() || self.recovery.has_write(&self.parts) {
            let number = self.rewriting_ready();
            *work = Work { number, holds_messages: true, ..Work::default() };
        } else {
            self.take_from_raft(&mut work);
        }
        let is_idle = self.buffers.is_idle(&self.parts);
        self.parts.share_header(&mut work.header, is_idle);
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
        work.messages = std::mem::take(parts.raft.outgoing());
        // Heartbeats and their answers are all that an idle member has, and need no more of raft-rs.
        let has_only_messages = !parts.raft.has_ready() && parts.durability.try_skip_raft_number();
        let mut writes_log = false;
        if !has_only_messages {
            let mut raw = parts.raft.ready();
            work.has_rare_write = note_log_work(parts, &mut raw);
            writes_log = work.has_rare_write || !raw.entries().is_empty();
            work.raw = Some(raw);
        }
        let writes_record = parts.local.is_changed();
        if writes_record || parts.durability.is_commit_due() {
            add_own_write(parts);
        }
        let hard_state = work.raw.as_ref().and_then(raft::Ready::hs);
        work.number = parts.durability.issue(writes_log, writes_record, hard_state);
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
        if work.raw.is_none() {
            if self.parts.local.is_rewriting() {
                self.finish_entering();
            }
            self.buffers.keep(&self.parts, work);
            return LightReady::default();
        }
        let mut light = self.parts.raft.advance_append(work.raw.take().expect("it is there"));
        self.apply_registry();
        let mut committed = light.take_committed_entries();
        if !hand_out_as_is(&mut self.parts, &committed) {
            committed = hand_out(&mut self.parts, committed);
        }
        let header = if light.messages().is_empty() { None } else { work.header.clone() };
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
        work.has_rare_write = false;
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

/// Follows what raft-rs has for the log and the state machine. True if there is a snapshot.
#[inline]
fn note_log_work(parts: &mut Parts<impl Storage>, raw: &mut raft::Ready) -> bool {
    let has_snapshot = raw.snapshot().has_metadata();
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
    has_snapshot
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
