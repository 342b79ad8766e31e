//! Numbers each `Ready`, and tracks which of their writes are durable.

use std::num::NonZeroU64;

use raft::eraftpb::HardState;

use crate::message::Pace;

#[derive(Debug, Default)]
pub(crate) struct Durability {
    /// The last number handed out, and the last reported as persisted.
    issued: u64,
    persisted: u64,
    /// The last that wrote entries or a snapshot.
    log: u64,
    /// The last that wrote a term, a vote or the local record.
    promise: u64,
    /// The last that wrote a term or a vote, and the last that asked for a sync of any kind.
    vote: u64,
    sync: u64,
    /// The last that wrote a term.
    term: u64,
    /// The first that wrote the local record.
    first_record: Option<NonZeroU64>,
    /// `sync` and `persisted` at the last tick.
    watched: (u64, u64),
    pace: Pace,
    /// The disk has been tried since an election came in sight, and has not slowed since.
    is_pace_known: bool,
    /// How much lower raft-rs's numbers are. It starts again in each epoch, and is spared some.
    offset: u64,
    /// The term and vote last handed out.
    saved: (u64, u64),
    /// The registry has changed, and a restart should not take it back.
    is_commit_due: bool,
}

impl Durability {
    pub fn new(stored: &HardState) -> Self {
        Self { saved: (stored.term, stored.vote), ..Self::default() }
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
        self.issued += 1;
        if writes_record {
            self.first_record = self.first_record.or(NonZeroU64::new(self.issued));
        }
        if let Some(&HardState { term, vote, .. }) = hard_state
            && (term, vote) != self.saved
        {
            if term != self.saved.0 {
                self.term = self.issued;
            }
            self.saved = (term, vote);
            self.vote = self.issued;
            writes_promise = true;
        }
        if writes_log || writes_promise {
            self.sync = self.issued;
        }
        if writes_log {
            self.log = self.issued;
        }
        if writes_promise {
            self.promise = self.issued;
        }
        self.issued
    }

    pub fn issued(&self) -> u64 {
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

    /// Whether the first local record of this run is durable. `None` if none was handed out.
    pub fn is_first_record_durable(&self) -> Option<bool> {
        self.first_record.map(|number| self.is_persisted(number.get()))
    }

    pub fn is_log_durable(&self) -> bool {
        self.is_persisted(self.log)
    }

    #[inline]
    pub fn are_promises_durable(&self) -> bool {
        self.is_persisted(self.promise)
    }

    /// Whether the term that a member has now is on its disk.
    #[inline]
    pub fn is_term_durable(&self, term: u64) -> bool {
        term == self.saved.0 && self.is_persisted(self.term)
    }

    /// Whether the term and vote that a member has now are on its disk.
    pub fn is_vote_durable(&self, term: u64, vote: u64) -> bool {
        (term, vote) == self.saved && self.is_persisted(self.vote)
    }

    /// Has the commit index stored with the next `Ready`.
    pub fn ask_for_commit_sync(&mut self) {
        self.is_commit_due = true;
    }

    /// Has the next `Ready` sync, to see whether the disk works, and gives its number.
    pub fn try_disk(&mut self) -> u64 {
        self.ask_for_commit_sync();
        self.issued + 1
    }

    /// Finds out whether a disk whose last write was slow is still so, or only hung. An election
    /// waits in proportion to the last write, and there may be no other until it ends.
    #[inline]
    pub fn review_pace(&mut self, expects_election: bool) {
        if !expects_election {
            self.is_pace_known = false;
        } else if !self.is_pace_known && self.pace.last > 1 && self.is_persisted(self.sync) {
            self.is_pace_known = true;
            self.ask_for_commit_sync();
        }
    }

    pub fn is_commit_due(&self) -> bool {
        self.is_commit_due
    }

    /// Notes that the `Ready` being made syncs the commit index.
    pub fn note_commit_sync(&mut self) {
        (self.sync, self.is_commit_due) = (self.issued + 1, false);
    }

    /// Counts the ticks for which a sync has been outstanding with none completed.
    pub fn tick(&mut self) {
        let (sync, persisted) = std::mem::replace(&mut self.watched, (self.sync, self.persisted));
        if persisted < sync && persisted == self.persisted {
            self.pace.waiting = self.pace.waiting.saturating_add(1);
        } else if persisted < sync || sync < self.sync && self.is_persisted(self.sync) {
            self.is_pace_known &= self.pace.waiting / 2 <= self.pace.last;
            self.pace = Pace { waiting: 0, last: self.pace.waiting };
        }
    }

    pub fn pace(&self) -> Pace {
        self.pace
    }

    pub fn restart_raft_numbers(&mut self) {
        self.offset = self.issued;
    }

    /// Leaves raft-rs out of the next `Ready`, unless one before it is outstanding. This would
    /// change the number by which raft-rs is told of that one.
    #[inline]
    pub fn try_skip_raft_number(&mut self) -> bool {
        let is_settled = self.is_persisted(self.issued);
        self.offset += u64::from(is_settled);
        is_settled
    }

    #[inline]
    pub fn raft_number(&self, number: u64) -> u64 {
        number.saturating_sub(self.offset)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pace_is_that_of_the_write_under_way_and_the_last_one_done() {
        let mut disk = Durability::default();
        let number = disk.issue(true, false, None);
        (0..5).for_each(|_| disk.tick());
        assert_eq!(disk.pace(), Pace { waiting: 4, last: 0 });
        disk.persist(number);
        (0..5).for_each(|_| disk.tick());
        assert_eq!(disk.pace(), Pace { waiting: 0, last: 4 });
        let number = disk.issue(true, false, None);
        disk.persist(number);
        disk.tick();
        assert_eq!(disk.pace(), Pace::default());
    }
}
