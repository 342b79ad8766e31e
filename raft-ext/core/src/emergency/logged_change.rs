//! An operator's change as a log holds it, so that its loss can be told.

use std::fmt;

use crate::emergency::Fork;
use crate::types::{Epoch, PlanId};

/// Changes that any one list keeps. The latest stay.
const MAX_LISTED: usize = 64;

/// A change that an operator made to the members, the version or the commit rule.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LoggedChange {
    /// Its index in the history in which it was made.
    pub index: u64,
    /// Its term.
    pub term: u64,
    /// What it did, in words.
    pub what: String,
    /// Whether some member knew it to be committed, and it is certainly lost. If not, it may still
    /// have been acknowledged, or be older than the terms that the new history remembers.
    pub committed: bool,
    pub(crate) plan: PlanId,
}

impl LoggedChange {
    /// The epoch in which it was made.
    pub fn epoch(&self) -> Epoch {
        Epoch::of_term(self.term, self.plan)
    }

    fn place(&self) -> (u64, u64, PlanId) {
        (self.term, self.index, self.plan)
    }
}

impl fmt::Display for LoggedChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let doubt = if self.committed { "" } else { ", perhaps never committed" };
        write!(f, "{} (index {}{doubt})", self.what, self.index)
    }
}

/// Adds `changes` in the order of their making, once each however many members held them.
pub(crate) fn merge(into: &mut Vec<LoggedChange>, changes: impl IntoIterator<Item = LoggedChange>) {
    for change in changes {
        match into.binary_search_by_key(&change.place(), LoggedChange::place) {
            Ok(known) => into[known].committed |= change.committed,
            Err(position) => into.insert(position, change),
        }
    }
    into.drain(..into.len().saturating_sub(MAX_LISTED));
}

/// Those after `fork`. With no fork to be found, any may be lost but none is known to be.
pub(crate) fn after(changes: &[LoggedChange], fork: Option<Fork>) -> Vec<LoggedChange> {
    let lost = changes.iter().filter(|change| change.index > fork.unwrap_or_default().index);
    lost.map(|change| LoggedChange {
        committed: change.committed && fork.is_some(),
        ..change.clone()
    })
    .collect()
}
