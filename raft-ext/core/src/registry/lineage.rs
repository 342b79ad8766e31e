//! Telling two histories of one cluster apart.
//!
//! Raft knows an entry by its term and index. That holds only while every member remembers its
//! votes and agrees on the voters. With different founders, or with disks that were emptied or put
//! back from an image, two leaders can fill the same term, and Raft would take one's log for the
//! other's. So each leader puts a random stamp on the entry that opens its term, and every envelope
//! names the founders, the founding term's stamp, and the last term that its sender has applied.

use std::num::NonZeroU32;
use std::sync::Arc;

use bytes::Buf;
use raft::eraftpb::{Entry, EntryType};
use sha2::{Digest, Sha256};

use crate::emergency::Span;
use crate::registry::{Founder, Registry, Role};
use crate::types::limits::MAX_OLDER_SPANS;
use crate::types::{Evidence, Rule, Stamp, codec};

/// Begins the context of a stamped entry. It is not the prefix of control entries, since the entry
/// is no step of the registry.
const PREFIX: &[u8] = b"\xffraft-term\xfe";

impl Stamp {
    /// Addresses are left out, because they can change and do not decide who elects a leader.
    pub fn of_founders(founders: &[Founder]) -> Option<Self> {
        let mut sorted: Vec<_> = founders.iter().collect();
        sorted.sort_by_key(|founder| founder.info.id);
        let mut hash = Sha256::new();
        for Founder { info, role } in &sorted {
            hash.update(info.id.0.to_be_bytes());
            hash.update(info.zone.as_str());
            hash.update([u8::from(*role == Role::Voter)]);
        }
        (!sorted.is_empty()).then(|| Self::from_digest(&hash.finalize().into()))
    }
}

/// What a leader puts on the empty entry with which raft-rs opens its term.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Opening {
    pub stamp: Stamp,
    /// The stamp of the term before it in the leader's log.
    pub follows: Evidence,
}

impl Opening {
    pub fn put_on(self, entry: &mut Entry) {
        let [stamp, follows] = [Some(self.stamp), self.follows.0].map(Stamp::number);
        entry.set_entry_type(EntryType::EntryConfChangeV2);
        entry.context = codec::fit([PREFIX, &stamp.to_be_bytes(), &follows.to_be_bytes()].concat());
    }

    pub fn read(entry: &Entry) -> Option<Self> {
        let is_layers = codec::has_type(entry, EntryType::EntryConfChangeV2);
        let mut bytes = entry.context.strip_prefix(PREFIX).filter(|_| is_layers)?;
        let mut next = || bytes.try_get_u32().ok().and_then(NonZeroU32::new).map(Stamp);
        Some(Self { stamp: next()?, follows: Evidence(next()) })
    }

    /// The term's stamp in a log whose term before has the stamp `before`.
    ///
    /// A member can be sent this entry on top of another leader's term, before anyone has compared
    /// the two. It then gets a stamp of its own, so that the difference shows for good.
    pub fn stamp_after(self, before: Evidence) -> Stamp {
        if !before.contradicts(self.follows) {
            return self.stamp;
        }
        let [own, before] = [Some(self.stamp), before.0].map(Stamp::number).map(u64::from);
        Stamp::from_nonce(own << 32 | before)
    }
}

/// Terms that have left a registry's window, oldest first. Few clusters ever have one.
///
/// A snapshot replaces a member's log unread, so these are all that can show whether a member that
/// is far behind had the same history. An earlier release drops them, which costs only that check.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct OlderSpans(Option<Arc<Vec<Span>>>);

impl OlderSpans {
    /// `None` if there are too many.
    pub fn new(spans: Vec<Span>) -> Option<Self> {
        (spans.len() <= MAX_OLDER_SPANS).then(|| Self((!spans.is_empty()).then(|| Arc::new(spans))))
    }

    pub fn as_slice(&self) -> &[Span] {
        self.0.as_ref().map_or(&[], |spans| spans)
    }

    pub fn push(&mut self, span: Span) {
        if Rule::OlderTerms.holds() {
            let spans = Arc::make_mut(self.0.get_or_insert_default());
            spans.drain(..(spans.len() + 1).saturating_sub(MAX_OLDER_SPANS));
            spans.push(span);
        }
    }
}

/// The history that an envelope belongs to. A sender that says nothing contradicts nobody.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Lineage {
    pub founders: Option<Stamp>,
    /// The stamp of the term in which the cluster was founded, once that has committed.
    pub founding: Option<Stamp>,
    /// The last term that the sender has applied, where that term begins, and its stamp. The term
    /// is 0 until the founding has committed.
    pub term: u64,
    pub first: u64,
    pub stamp: Option<Stamp>,
}

impl Registry {
    #[inline]
    pub(crate) fn lineage(&self) -> Lineage {
        let (founders, founding) = (self.founders.0, self.founding.0);
        match self.spans.last().filter(|_| self.founded) {
            Some(span) => Lineage {
                founders,
                founding,
                term: span.term,
                first: span.first,
                stamp: span.stamp.0,
            },
            None => Lineage { founders, ..Lineage::default() },
        }
    }

    pub(crate) fn has_other_founders(&self, theirs: &Lineage) -> bool {
        self.founders.contradicts(Evidence(theirs.founders)) && Rule::SameFounders.holds()
    }

    /// Whether a member of this epoch has committed something other than the entries that led
    /// here, which end at `applied`. One epoch commits one history, so of any two members' committed
    /// logs one must begin with the other.
    pub(crate) fn has_other_history(&self, applied: u64, theirs: &Lineage) -> bool {
        if !self.founded || theirs.term == 0 || !Rule::SameHistory.holds() {
            return false;
        }
        if self.founding.contradicts(Evidence(theirs.founding)) {
            return true;
        }
        if theirs.first > applied {
            return self.term() >= theirs.term;
        }
        self.span_at(theirs.first).is_some_and(|span| {
            (span.term, span.first) != (theirs.term, theirs.first)
                || span.stamp.contradicts(Evidence(theirs.stamp))
        })
    }

    /// Whether a snapshot of this registry, at `index`, may replace a log that has led to `own` at
    /// `applied`. It may not if that log is another history's, or too old for anyone to tell.
    pub(crate) fn may_replace(&self, index: u64, own: &Registry, applied: u64) -> bool {
        if !own.founded || !self.founded || index < applied {
            return true;
        }
        let has_same_term = match self.span_at(applied) {
            Some(span) => span.term == own.term(),
            None => self.older_spans.as_slice().len() < MAX_OLDER_SPANS,
        };
        has_same_term && !self.has_other_history(index, &own.lineage())
    }

    fn span_at(&self, index: u64) -> Option<&Span> {
        self.older_spans.as_slice().iter().chain(&self.spans).rfind(|span| span.first <= index)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::registry::{Kind, control};

    /// A founded registry whose terms begin at `(index, term, nonce of the stamp)`.
    fn history(terms: &[(u64, u64, u64)]) -> Registry {
        let mut registry = Registry { founded: true, ..Registry::default() };
        for &(index, term, nonce) in terms {
            let follows = registry.spans.last().map(|span| span.stamp).unwrap_or_default();
            let opening = Opening { stamp: Stamp::from_nonce(nonce), follows };
            registry.note_entry(index, term, false, Some(opening));
        }
        registry
    }

    #[test]
    fn a_member_that_is_merely_behind_has_the_same_history() {
        let (behind, ahead) = (history(&[(1, 1, 7)]), history(&[(1, 1, 7), (11, 2, 8)]));
        assert!(!behind.has_other_history(10, &ahead.lineage()));
        assert!(!ahead.has_other_history(50, &behind.lineage()));
    }

    #[test]
    fn a_term_cannot_begin_where_another_member_has_committed_the_one_before() {
        let (longer, restored) = (history(&[(1, 1, 7)]), history(&[(1, 1, 7), (11, 2, 8)]));
        assert!(longer.has_other_history(11, &restored.lineage()));
    }

    #[test]
    fn two_leaders_of_one_term_differ_by_their_stamps() {
        let (ours, theirs) = (history(&[(1, 1, 7), (11, 2, 8)]), history(&[(1, 1, 7), (11, 2, 9)]));
        assert!(ours.has_other_history(11, &theirs.lineage()));
        assert!(!ours.has_other_history(11, &Lineage { stamp: None, ..theirs.lineage() }));
    }

    #[test]
    fn a_term_that_was_taken_on_top_of_another_history_still_differs() {
        let (mut mixed, theirs) = (history(&[(1, 1, 7)]), history(&[(1, 1, 6), (11, 2, 8)]));
        let opening = Opening { stamp: Stamp::from_nonce(8), follows: theirs.spans[0].stamp };
        mixed.note_entry(11, 2, false, Some(opening));
        assert!(mixed.has_other_history(11, &theirs.lineage()));
    }

    #[test]
    fn a_difference_outlasts_a_term_without_a_stamp() {
        let [mut ours, mut theirs] = [7, 9].map(|nonce| history(&[(1, 1, nonce)]));
        [&mut ours, &mut theirs].into_iter().for_each(|log| log.note_entry(11, 2, false, None));
        let opening = Opening { stamp: Stamp::from_nonce(8), follows: theirs.spans[1].stamp };
        for log in [&mut ours, &mut theirs] {
            log.note_entry(12, 3, false, Some(opening));
        }
        assert!(ours.has_other_history(12, &theirs.lineage()));
    }

    #[test]
    fn a_snapshot_replaces_only_a_log_that_it_can_show_to_be_its_own_beginning() {
        let through = |last: u64| history(&(1..=last).map(|n| (10 * n, n, n)).collect::<Vec<_>>());
        let (behind, other) = (through(2), history(&[(10, 1, 1), (20, 2, 99)]));
        let ahead = through(1000);
        assert!(ahead.may_replace(10_000, &behind, 29));
        assert!(!ahead.may_replace(10_000, &behind, 30), "it has committed more of that term");
        assert!(!ahead.may_replace(10_000, &other, 29));
        assert!(!through(9000).may_replace(90_000, &behind, 29), "nobody remembers that term");
    }

    #[test]
    fn a_stamp_reads_back_and_leaves_the_entry_empty() {
        let (stamp, mut entry) = (Stamp::from_nonce(1), Entry::default());
        Opening { stamp, follows: Evidence(None) }.put_on(&mut entry);
        assert_eq!(
            Opening::read(&entry).map(|read| (read.stamp, read.follows.0)),
            Some((stamp, None))
        );
        assert!(matches!(control::classify(&entry), Ok(Kind::Blank)));
    }
}
