//! Numbers each `Ready`, and tracks which of their writes are durable.

use raft::eraftpb::HardState;

#[derive(Debug, Default)]
pub(crate) struct Durability {
    /// The last number handed out, and the last reported as persisted.
    issued: u64,
    persisted: u64,
    /// The last that wrote entries or a snapshot.
    log: u64,
    /// The last that wrote a term, a vote or the local record.
    promise: u64,
    /// raft-rs starts counting again in each epoch; its numbers are this much lower.
    offset: u64,
    /// The term and vote last handed out.
    saved: (u64, u64),
    /// The local record has changed since it was last handed out.
    pub record_due: bool,
    /// The registry has changed, and a restart should not take it back.
    pub commit_due: bool,
}

impl Durability {
    pub fn new(record_due: bool) -> Self {
        Self { record_due, ..Self::default() }
    }

    /// Numbers the next `Ready`, given what it writes.
    #[inline]
    pub fn issue(
        &mut self,
        writes_log: bool,
        writes_record: bool,
        hard_state: Option<&HardState>,
    ) -> u64 {
        let mut writes_promise = writes_record;
        if let Some(&HardState { term, vote, .. }) = hard_state {
            writes_promise |= (term, vote) != self.saved;
            self.saved = (term, vote);
        }
        self.issued += 1;
        if writes_log {
            self.log = self.issued;
        }
        if writes_promise {
            self.promise = self.issued;
        }
        self.issued
    }

    #[inline]
    pub fn persist(&mut self, number: u64) {
        self.persisted = self.persisted.max(number.min(self.issued));
    }

    #[inline]
    pub fn is_persisted(&self, number: u64) -> bool {
        number <= self.persisted
    }

    pub fn is_log_durable(&self) -> bool {
        self.is_persisted(self.log)
    }

    #[inline]
    pub fn are_promises_durable(&self) -> bool {
        self.is_persisted(self.promise)
    }

    pub fn restart_raft_numbers(&mut self) {
        self.offset = self.issued;
    }

    #[inline]
    pub fn raft_number(&self, number: u64) -> u64 {
        number.saturating_sub(self.offset)
    }
}
