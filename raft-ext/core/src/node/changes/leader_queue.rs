//! What a leader has been asked to append. It appends one control entry at a time.

use std::collections::VecDeque;
use std::mem::discriminant;

use crate::registry::{Change, Op, Origin};
use crate::types::limits::{MAX_MEMBERS, MAX_PENDING_CHANGES};
use crate::types::{Refusal, Tick};

/// How many changes a leader remembers, and so takes in one term. It remembers as many marks.
const REMEMBERED: usize = 1024;

#[derive(Clone, Debug)]
pub(crate) struct Queued {
    pub origin: Origin,
    pub change: Change,
    pub arrived: Tick,
}

#[derive(Debug)]
struct Attempt {
    origin: Origin,
    refusal: Option<Refusal>,
    /// Marks come all the time, and may be forgotten: each names the one that it is to follow.
    is_mark: bool,
}

#[derive(Debug, Default)]
pub(crate) struct LeaderQueue {
    /// What members ask for themselves. They ask again until it shows in the registry.
    notices: VecDeque<Op>,
    changes: VecDeque<Queued>,
    /// Attempts taken in. A repeat must not be judged again.
    seen: VecDeque<Attempt>,
    /// How many of those are of this term, not counting marks.
    taken: usize,
}

impl LeaderQueue {
    pub fn add_notice(&mut self, op: Op) {
        self.notices
            .retain(|old| old.subject() != op.subject() || discriminant(old) != discriminant(&op));
        if self.notices.len() < 2 * MAX_MEMBERS {
            self.notices.push_back(op);
        }
    }

    pub fn next_notice(&mut self) -> Option<Op> {
        self.notices.pop_front()
    }

    /// `None` for a new attempt; otherwise its refusal, if it was refused.
    pub fn recall(&self, origin: Origin) -> Option<&Option<Refusal>> {
        self.seen.iter().find(|seen| seen.origin == origin).map(|seen| &seen.refusal)
    }

    pub fn note_refusal(&mut self, origin: Origin, refusal: &Refusal) {
        if let Some(seen) = self.seen.iter_mut().find(|seen| seen.origin == origin) {
            seen.refusal = Some(refusal.clone());
        }
    }

    /// Whether one more change would make it forget one of this term, whose copy it would then take.
    pub fn is_spent(&self) -> bool {
        self.taken == REMEMBERED
    }

    pub fn add_change(&mut self, queued: Queued) -> Result<(), Refusal> {
        let is_mark = matches!(queued.change, Change::MarkClaim(_));
        let mut alike = (0..self.seen.len()).filter(|at| self.seen[*at].is_mark == is_mark);
        if let Some(oldest) = alike.next().filter(|_| alike.count() + 1 == REMEMBERED) {
            self.seen.remove(oldest);
        }
        self.seen.push_back(Attempt { origin: queued.origin, refusal: None, is_mark });
        self.taken += usize::from(!is_mark);
        if self.changes.len() == MAX_PENDING_CHANGES {
            return Err(Refusal::Busy);
        }
        self.changes.push_back(queued);
        Ok(())
    }

    pub fn first_change(&self) -> Option<&Queued> {
        self.changes.front()
    }

    pub fn take_change(&mut self) -> Option<Queued> {
        self.changes.pop_front()
    }

    /// Ends a term's lead. Empties the queues, and returns who was waiting.
    pub fn abandon(&mut self) -> Vec<Origin> {
        self.taken = 0;
        self.notices.clear();
        self.changes.drain(..).map(|queued| queued.origin).collect()
    }

    pub fn has_work(&self) -> bool {
        !self.notices.is_empty() || !self.changes.is_empty()
    }

    pub fn is_blank(&self) -> bool {
        self.notices.is_empty() && self.seen.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::emergency::ClaimMark;
    use crate::types::{Epoch, MemberId, RequestId};

    #[test]
    fn marks_neither_push_out_a_change_nor_use_up_the_term() {
        let mut queue = LeaderQueue::default();
        let origin =
            |number: usize| Origin { member: MemberId(2), request: RequestId(number as u64) };
        let mark = ClaimMark { epoch: Epoch::FIRST, serial: 1, replaces: 0, nonce: 1 };
        for number in 0..2 * REMEMBERED {
            let change =
                if number == 0 { Change::Pause { until_ms: 0 } } else { Change::MarkClaim(mark) };
            queue.add_change(Queued { origin: origin(number), change, arrived: 1 }).unwrap();
            queue.take_change();
        }
        assert!(queue.recall(origin(0)).is_some() && !queue.is_spent());
        assert_eq!(queue.seen.len(), 1 + REMEMBERED);
    }
}
