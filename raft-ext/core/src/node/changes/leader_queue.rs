//! What a leader has been asked to append. It appends one control entry at a time.

use std::collections::VecDeque;
use std::mem::discriminant;

use crate::registry::{Change, Op, Origin};
use crate::types::limits::{MAX_MEMBERS, MAX_PENDING_CHANGES};
use crate::types::{Refusal, Tick};

/// Far more attempts than can be made while one of them is still being sent.
const REMEMBERED: usize = 1024;

#[derive(Clone, Debug)]
pub(crate) struct Queued {
    pub origin: Origin,
    pub change: Change,
    pub arrived: Tick,
}

#[derive(Debug, Default)]
pub(crate) struct LeaderQueue {
    /// What members ask for themselves. They ask again until it shows in the registry.
    notices: VecDeque<Op>,
    changes: VecDeque<Queued>,
    /// Attempts taken in, with the answer if they were refused. A repeat must not be judged again.
    seen: VecDeque<(Origin, Option<Refusal>)>,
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
        self.seen.iter().find(|(seen, _)| *seen == origin).map(|(_, refusal)| refusal)
    }

    pub fn remember(&mut self, origin: Origin, refusal: Option<Refusal>) {
        self.seen.retain(|(seen, _)| *seen != origin);
        if self.seen.len() == REMEMBERED {
            self.seen.pop_front();
        }
        self.seen.push_back((origin, refusal));
    }

    pub fn add_change(&mut self, queued: Queued) -> Result<(), Refusal> {
        if self.changes.len() == MAX_PENDING_CHANGES {
            return Err(Refusal::Busy);
        }
        self.remember(queued.origin, None);
        self.changes.push_back(queued);
        Ok(())
    }

    pub fn first_change(&self) -> Option<&Queued> {
        self.changes.front()
    }

    pub fn take_change(&mut self) -> Option<Queued> {
        self.changes.pop_front()
    }

    /// Empties the queues, and returns who was waiting.
    pub fn abandon(&mut self) -> Vec<Origin> {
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
