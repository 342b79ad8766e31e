//! The shape of a log: enough to find where two logs part, even after compaction.

use crate::emergency::{LoggedChange, LostRun};
use crate::types::{Evidence, PlanId};

/// The entries of one term. Rivals can use the same terms, so the plan is part of its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Span {
    pub plan: PlanId,
    pub term: u64,
    pub first: u64,
    /// Entries that are not the application's, from the start of the log to the end of this span.
    /// An index less this is a count of writes, which needs no entry to be read.
    pub overhead: u64,
    pub stamp: Evidence,
}

impl Span {
    fn is_same_term(&self, other: &Span) -> bool {
        (self.plan, self.term) == (other.plan, other.term) && !self.stamp.contradicts(other.stamp)
    }
}

/// A log's most recent terms, oldest first, and its last index.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct LogShape {
    pub spans: Vec<Span>,
    pub last: u64,
}

/// The last entry that two logs share.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Fork {
    pub index: u64,
    /// How many of the entries up to there are the application's.
    pub writes: u64,
}

impl LogShape {
    pub fn last_term(&self) -> u64 {
        self.spans.last().map_or(0, |span| span.term)
    }

    /// Raft's order of logs: the greater is the more up to date.
    pub fn position(&self) -> (u64, u64) {
        (self.last_term(), self.last)
    }

    /// Whether it still knows the term of the entry at `index`.
    pub fn remembers(&self, index: u64) -> bool {
        self.spans.first().is_some_and(|span| span.first <= index)
    }

    /// The term of the entry at `index`, or 0 if that is forgotten.
    pub fn term_at(&self, index: u64) -> u64 {
        self.spans.iter().rfind(|span| span.first <= index).map_or(0, |span| span.term)
    }

    /// Whether it holds this entry, as far as it remembers.
    pub fn may_hold(&self, index: u64, plan: PlanId, term: u64) -> bool {
        let span = self.spans.iter().rfind(|span| span.first <= index);
        index <= self.last && span.is_none_or(|span| (span.plan, span.term) == (plan, term))
    }

    /// Each span with its end, as if another log parted from this one there.
    fn ends(&self) -> impl DoubleEndedIterator<Item = (&Span, Fork)> {
        self.spans.iter().enumerate().map(|(position, span)| {
            let index = self.spans.get(position + 1).map_or(self.last, |next| next.first - 1);
            (span, Fork { index, writes: index.saturating_sub(span.overhead) })
        })
    }

    /// Where this log leaves `other`, or `None` if that lies before the terms they remember.
    ///
    /// One leader wrote each term, so two logs that hold some of it agree up to the shorter's end of it.
    pub fn fork(&self, other: &LogShape) -> Option<Fork> {
        let shared = self.ends().rev().find_map(|(span, end)| {
            let (_, their_end) =
                other.ends().rev().find(|(theirs, _)| theirs.is_same_term(span))?;
            Some(if their_end.index < end.index { their_end } else { end })
        });
        let whole = |log: &LogShape| log.spans.first().is_none_or(|span| span.first == 1);
        shared.or((self.last == 0 || whole(self) && whole(other)).then(Fork::default))
    }

    /// The writes in this log that come after `fork`. The first `committed_writes` of all are committed.
    pub fn lost_after(&self, fork: Option<Fork>, committed_writes: u64) -> Vec<LostRun> {
        let Some(Fork { writes: mut after, .. }) = fork else { return self.all_in_doubt() };
        let mut runs = Vec::new();
        for (span, end) in self.ends() {
            if end.writes > after {
                let (plan, term, last) = (span.plan, span.term, end.writes);
                runs.push(LostRun {
                    plan,
                    term,
                    after,
                    committed: committed_writes.clamp(after, last),
                    last,
                });
                after = last;
            }
        }
        runs
    }

    /// With no fork to be found, any write may be lost but none is known to be.
    fn all_in_doubt(&self) -> Vec<LostRun> {
        let end = self.ends().next_back().filter(|(_, end)| end.writes > 0);
        end.map(|(span, end)| LostRun::in_doubt(span.plan, 0, end.writes)).into_iter().collect()
    }

    /// The spans with an entry after `index`.
    pub fn spans_after(&self, index: u64) -> Vec<Span> {
        self.ends().filter(|(_, end)| end.index > index).map(|(span, _)| *span).collect()
    }

    /// The part of `run` that this log does not hold. An emergency that falls back on fenced
    /// members, or on a rival, can bring back what an earlier one lost.
    pub fn lacking(&self, run: LostRun) -> Option<LostRun> {
        if self.has_forgotten(run.term) {
            return Some(LostRun::in_doubt(run.plan, run.after, run.last));
        }
        let held = self.ends().find(|(span, _)| (span.plan, span.term) == (run.plan, run.term));
        let after = held.map_or(run.after, |(_, end)| end.writes.max(run.after));
        (after < run.last).then_some(LostRun { after, committed: run.committed.max(after), ..run })
    }

    /// The same for the changes that operators have made.
    pub fn lacking_changes(&self, changes: &[LoggedChange]) -> impl Iterator<Item = LoggedChange> {
        let holds = |change: &LoggedChange| {
            self.ends().any(|(span, end)| {
                (span.plan, span.term) == (change.plan, change.term) && change.index <= end.index
            })
        };
        changes.iter().filter(move |change| !holds(change)).map(|change| LoggedChange {
            committed: change.committed && !self.has_forgotten(change.term),
            ..change.clone()
        })
    }

    /// Such a term may be in this log all the same, so no loss in it can be confirmed.
    pub fn has_forgotten(&self, term: u64) -> bool {
        self.spans.first().is_some_and(|oldest| oldest.first > 1 && oldest.term > term)
    }
}

/// Whether `spans` could describe a log that ends at `last`.
pub(crate) fn is_well_formed(spans: &[Span], last: u64) -> bool {
    spans.len() <= crate::limits::MAX_SPANS
        && last <= crate::limits::MAX_INDEX
        && spans.is_empty() == (last == 0)
        && spans
            .iter()
            .all(|span| span.term > 0 && (1..=last).contains(&span.first) && span.overhead <= last)
        && spans.is_sorted_by(|a, b| a.first < b.first)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::emergency::loss::count;

    /// A log of `(plan, term, first)` spans, each of which opens with one no-op.
    fn log(spans: &[(u64, u64, u64)], last: u64) -> LogShape {
        let span = |(&(plan, term, first), overhead): (&(u64, u64, u64), u64)| Span {
            plan: PlanId(plan),
            term,
            first,
            overhead,
            stamp: Evidence(None),
        };
        LogShape { spans: spans.iter().zip(1..).map(span).collect(), last }
    }

    #[test]
    fn logs_part_at_the_shorter_end_of_their_last_shared_term() {
        let ours = log(&[(0, 1, 1), (0, 2, 11)], 15);
        let theirs = log(&[(0, 1, 1), (0, 3, 8)], 30);
        assert_eq!(ours.fork(&theirs).unwrap().index, 7);
        assert_eq!(theirs.fork(&ours).unwrap().index, 7);
        // 8 to 15 are lost. 11 is a no-op, and the commit index, 12, is the tenth write.
        assert_eq!(count(&ours.lost_after(ours.fork(&theirs), 10)), (4, 7));
    }

    #[test]
    fn rivals_with_equal_terms_share_nothing_past_their_fork() {
        let ours = log(&[(0, 1, 1), (7, 5, 4)], 9);
        let theirs = log(&[(0, 1, 1), (8, 5, 4)], 9);
        assert_eq!(ours.fork(&theirs).unwrap().index, 3);
    }

    #[test]
    fn a_log_confirms_no_loss_in_a_term_that_it_has_forgotten() {
        let ours = log(&[(0, 1, 1), (0, 2, 6)], 10);
        let runs = ours.lost_after(ours.fork(&log(&[(0, 1, 1)], 5)), 8);
        let lacking = |other: LogShape| {
            count(&runs.iter().filter_map(|run| other.lacking(*run)).collect::<Vec<_>>())
        };
        assert_eq!(lacking(log(&[(0, 1, 1), (0, 3, 6)], 20)), (4, 4));
        assert_eq!(lacking(log(&[(0, 900, 4000)], 5000)), (0, 4));
    }

    #[test]
    fn a_forgotten_fork_confirms_no_loss_and_excludes_none() {
        let ours = log(&[(0, 1, 1)], 5);
        let theirs = log(&[(0, 900, 4000)], 5000);
        assert_eq!(ours.fork(&theirs), None);
        assert_eq!(count(&ours.lost_after(None, 4)), (0, 4));
    }

    #[test]
    fn a_member_that_cannot_find_its_fork_adds_nothing_to_what_another_confirms() {
        let ours = log(&[(0, 1, 1)], 10);
        let mut runs = ours.lost_after(ours.fork(&log(&[(0, 1, 1)], 7)), 9);
        crate::emergency::loss::merge(&mut runs, ours.lost_after(None, 9));
        assert_eq!(count(&runs).0, 3);
    }
}
