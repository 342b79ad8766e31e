//! `ready` and `advance`.

use super::Node;
use crate::{LightReady, Ready, Storage, wire};

impl<S: Storage> Node<S> {
    /// Whether [`ready`](Self::ready) has work.
    #[inline]
    pub fn has_ready(&self) -> bool {
        if self.is_rewriting() {
            return false;
        }
        let own_work = self.chores_due
            | self.durability.record_due
            | self.durability.commit_due
            | self.outbox.is_some();
        own_work || self.raw.has_ready() || self.may_enter()
    }

    /// Takes the work that is waiting. Give it back to one of the `advance` methods.
    #[inline]
    pub fn ready(&mut self) -> Ready {
        if self.trouble.is_some()
            && let Some(ready) = self.entering_ready()
        {
            return ready;
        }
        self.catch_up();
        if self.chores_due {
            self.do_chores();
        }
        self.ledger.observe(self.raw.raft.raft_log.unstable_entries());
        self.withhold_newer_entries();
        let mut raw = self.raw.ready();
        let has_snapshot = raw.snapshot().has_metadata();
        if has_snapshot {
            self.handed = raw.snapshot().get_metadata().index;
        }
        let committed = self.hand_out(raw.take_committed_entries());
        let writes_record = std::mem::take(&mut self.durability.record_due);
        if writes_record {
            self.outbox().local_record = Some(wire::encode(&self.local));
        }
        let must_sync =
            raw.must_sync() | writes_record | std::mem::take(&mut self.durability.commit_due);
        let raft = &self.raw.raft;
        // With every sync goes the commit index: a member that restarts must not find two changes
        // of configuration in its log and believe neither committed.
        let writes_state = raw.hs().is_some()
            || must_sync && raft.raft_log.committed != self.durability.saved_commit();
        let hard_state = writes_state.then(|| raft.hard_state());
        let number = self.durability.issue(
            has_snapshot || !raw.entries().is_empty(),
            writes_record,
            hard_state.as_ref(),
        );
        let leads = self.is_leader();
        let messages = if leads { raw.take_messages() } else { raw.take_persisted_messages() };
        // A sole voter leads before its term is durable. After a crash it would use the term again.
        let holds_messages = !leads || !self.durability.are_promises_durable();
        Ready {
            number,
            raw,
            header: self.header(),
            hard_state,
            must_sync,
            committed,
            messages,
            holds_messages,
            outbox: self.outbox.take(),
        }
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
    pub fn advance_append(&mut self, ready: Ready) -> LightReady {
        self.durability.persist(ready.number);
        if self.is_rewriting() {
            self.finish_entering();
            return LightReady {
                header: self.header(),
                commit_index: None,
                committed: Vec::new(),
                messages: Vec::new(),
            };
        }
        let mut light = self.raw.advance_append(ready.raw);
        self.catch_up();
        let committed = self.hand_out(light.take_committed_entries());
        let (commit_index, messages) = (light.commit_index(), light.take_messages());
        LightReady { header: ready.header, commit_index, committed, messages }
    }

    /// Ends a `Ready` whose write can be read back, but is not yet persisted.
    #[inline]
    pub fn advance_append_async(&mut self, ready: Ready) {
        if !self.is_rewriting() {
            self.raw.advance_append_async(ready.raw);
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
