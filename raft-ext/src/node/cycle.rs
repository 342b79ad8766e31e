//! `ready` and `advance`.

use std::num::NonZeroU64;

use raft::eraftpb::{Message, MessageType};

use super::Node;
use crate::mutants::Rule;
use crate::ready::Work;
use crate::{LightReady, Ready, Storage, Write, wire};

impl<S: Storage> Node<S> {
    /// Whether [`ready`](Self::ready) has work.
    #[inline]
    pub fn has_ready(&self) -> bool {
        if self.is_rewriting() {
            return self.may_enter();
        }
        let own_work = self.chores_due
            | self.durability.record_due
            | self.durability.commit_due
            | self.outbox.is_some();
        own_work || self.raw.has_ready() || self.may_enter()
    }

    /// Takes the work that is waiting. Give it back to one of the `advance` methods.
    pub fn ready(&mut self) -> Ready {
        let mut work = self.spare.take().unwrap_or_else(|| Work::new(self.header()));
        match self.trouble.is_some().then(|| self.entering_ready()).flatten() {
            Some(number) => (work.number, work.holds_messages) = (number, true),
            None => self.take_from_raft(&mut work),
        }
        work.header = self.header();
        if self.outbox.is_some() {
            work.outbox = self.outbox.take();
        }
        Ready(work)
    }

    #[inline]
    fn take_from_raft(&mut self, work: &mut Work) {
        self.catch_up();
        if self.chores_due {
            self.do_chores();
        }
        self.ledger.observe(self.raw.raft.raft_log.unstable_entries());
        self.withhold_newer_entries();
        if self.raw.raft.priority != 0 {
            self.stamp_priority();
        }
        let overtakes = self.durability.pace().waiting > 0 && self.overtake_disk();
        let raw = work.raw.get_or_insert_with(|| self.raw.ready());
        let has_snapshot = raw.snapshot().has_metadata();
        if has_snapshot {
            let metadata = raw.snapshot().get_metadata();
            self.handed = metadata.index;
            self.raw.mut_store().note_snapshot(metadata);
        }
        self.raw.mut_store().note_entries(raw.entries());
        if !self.hand_out_as_is(raw.committed_entries()) {
            self.outbox().committed = self.hand_out(raw.take_committed_entries());
        }
        let writes_record = self.durability.record_due;
        if writes_record | self.durability.commit_due {
            self.add_own_write();
        }
        let writes_log = has_snapshot || !raw.entries().is_empty();
        work.number = self.durability.issue(writes_log, writes_record, raw.hs());
        // A sole voter leads before its term is durable. After a crash it would use the term again.
        work.holds_messages =
            overtakes || !self.is_leader() || !self.durability.are_promises_durable();
    }

    /// Sets apart the messages that need not wait for a slow disk, if the others must. Otherwise a
    /// member whose syncs take longer than an election time-out would be taken for dead.
    ///
    /// An answer to a heartbeat says only that this member is in the leader's term, and a pre-vote
    /// binds nobody. A leader's heartbeats wait for nothing but its term.
    #[cold]
    fn overtake_disk(&mut self) -> bool {
        use MessageType::*;
        let (leads, raft) = (self.is_leader(), &mut self.raw.raft);
        if leads && self.durability.are_promises_durable() || !Rule::PromptAnswers.holds() {
            return false;
        }
        let has_term = self.durability.is_vote_durable(raft.term, raft.vote);
        let is_prompt = |message: &mut Message| match message.msg_type {
            MsgHeartbeatResponse | MsgTransferLeader => true,
            MsgHeartbeat | MsgRequestPreVote | MsgRequestPreVoteResponse => has_term,
            _ => false,
        };
        let outbox = self.outbox.get_or_insert_default();
        outbox.prompt_messages.extend(raft.msgs.extract_if(.., is_prompt));
        let signals = outbox.signals.extract_if(.., |(_, signal)| signal.needs_no_write());
        outbox.prompt_signals.extend(signals);
        true
    }

    /// The commit index goes with it: a member that restarts must not find two changes of
    /// configuration in its log and believe neither committed.
    #[cold]
    fn add_own_write(&mut self) {
        let local_record = self.durability.record_due.then(|| wire::encode(&self.local));
        let hard_state = Some(self.raw.raft.hard_state());
        self.outbox().write =
            Write { local_record, hard_state, must_sync: true, ..Write::default() };
        (self.durability.record_due, self.durability.commit_due) = (false, false);
        self.durability.note_commit_sync();
    }

    /// Follows up whatever has happened since the last time. It may append, so it runs only in
    /// `tick` and at the start of `ready`.
    pub(super) fn do_chores(&mut self) {
        if self.local.promises.is_some() {
            self.review_promises();
        }
        self.follow_changes();
        self.send_notice();
        if self.reading.is_some() {
            self.serve_reads();
        }
        self.chores_due = false;
        if self.is_leader() {
            self.lead();
        }
    }

    /// Ends a `Ready` whose write is persisted and whose committed entries are applied.
    #[inline]
    pub fn advance(&mut self, ready: Ready) -> LightReady {
        let applied = self.handed;
        let light = self.advance_append(ready);
        self.advance_apply_to(applied);
        light
    }

    /// Ends a `Ready` whose write, and all before it, is persisted.
    #[inline]
    pub fn advance_append(&mut self, Ready(mut work): Ready) -> LightReady {
        self.durability.persist(work.number);
        let mut light = match work.raw.take() {
            Some(raw) => self.raw.advance_append(raw),
            None => {
                self.finish_entering();
                return LightReady::empty(self.header());
            }
        };
        self.catch_up();
        let mut committed = light.take_committed_entries();
        if !self.hand_out_as_is(&committed) {
            committed = self.hand_out(committed);
        }
        let (header, commit_index) = (work.header, light.commit_index().and_then(NonZeroU64::new));
        self.keep_spare(work);
        LightReady { header, commit_index, committed, messages: light.take_messages() }
    }

    /// Ends a `Ready` whose write can be read back, but is not yet persisted.
    #[inline]
    pub fn advance_append_async(&mut self, Ready(mut work): Ready) {
        if let Some(raw) = work.raw.take() {
            self.raw.advance_append_async(raw);
        }
        self.keep_spare(work);
    }

    #[inline]
    fn keep_spare(&mut self, work: Box<Work>) {
        if work.outbox.is_none() && !self.is_idle() {
            self.spare.get_or_insert(work);
        }
    }

    /// Reports that the write of the `Ready` with this number, and all before it, is persisted.
    #[inline]
    pub fn on_persist_ready(&mut self, number: u64) {
        self.durability.persist(number);
        if self.is_rewriting() {
            self.finish_entering();
        } else {
            self.raw.on_persist_ready(self.durability.raft_number(number));
        }
    }

    /// Reports that all that was handed out is applied.
    #[inline]
    pub fn advance_apply(&mut self) {
        self.advance_apply_to(self.handed);
    }

    /// Reports that the state machine has applied through `index`.
    #[inline]
    pub fn advance_apply_to(&mut self, index: u64) {
        self.applied = index.clamp(self.applied, self.handed);
        self.ledger.forget_before(self.applied);
    }
}
