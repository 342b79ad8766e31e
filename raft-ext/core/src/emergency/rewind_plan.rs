//! What a member keeps and what it sets aside when it leaves its epoch for a new one.

use crate::emergency::report::distinct;
use crate::emergency::{
    DecisionRecord, Holder, LoggedChange, LostRun, Quarantine, Report, Rewind, Verdict,
    logged_change, loss,
};

pub(crate) struct RewindPlan {
    /// `None` if the whole log is part of the new history.
    pub rewind: Option<Rewind>,
    /// All that it has ever set aside and the new history lacks.
    pub lost: Vec<LostRun>,
    pub lost_changes: Vec<LoggedChange>,
    pub holders: Vec<Holder>,
}

impl RewindPlan {
    pub fn new(own: &Report, record: &DecisionRecord) -> Self {
        // Only survivors have compared their histories with the source's. Any other member may have
        // come from a restored disk, so it keeps no more than it can show to be shared.
        let survives = record.plan().survivor(own.id()).is_some();
        let shared = match record.source_epoch.filter(|_| survives) {
            Some(epoch) => own.fork(&record.log, epoch, record.source_commit),
            None => own.log.fork(&record.log),
        };
        let fork = shared.unwrap_or_default().index;
        let lost = own.log.lost_after(shared, own.committed_writes);
        let (confirmed_lost, potentially_lost) = loss::count(&lost);
        let lost_changes = logged_change::after(&own.changes, shared);
        let quarantine = Quarantine {
            epoch: record.epoch(),
            from_epoch: own.epoch,
            fork,
            committed: own.commit,
            last: own.log.last,
            confirmed_lost,
            potentially_lost,
            changes: lost_changes.clone(),
            spans: own.log.spans_after(fork),
        };
        // What is committed may have been applied, and a state machine cannot be wound back. A crash
        // can lose the commit index and leave the state machine, so entries from before a restart
        // count too, unless it is certain that this member cannot have known them to be committed.
        // That the source holds them is not enough if the logs remember no common term. They may then
        // be dropped here all the same, and a later emergency can go on from this log without them.
        let is_fork_exact = own.log.fork(&record.log).is_some();
        let starts_over = quarantine.has_state()
            || own.maybe_applied > fork && !(is_fork_exact && knew_no_more(own, record, survives));
        let keep = (!starts_over).then_some(fork);
        let has_lost = potentially_lost > 0 || !lost_changes.is_empty();
        let quarantine = (has_lost || starts_over).then_some(quarantine);
        let rewind = (fork < own.log.last).then_some(Rewind { keep, quarantine });
        let lost = own.missing_from(&record.log, record.source_epoch, lost);
        Self { rewind, lost, lost_changes, holders: distinct(own.holders_beyond(shared)) }
    }

    pub fn starts_over(&self) -> bool {
        self.rewind.as_ref().is_some_and(|rewind| rewind.keep.is_none())
    }
}

/// Whether the source holds every entry that this member can have seen committed.
///
/// After a lossless verdict it holds every committed entry of its epoch. Otherwise it holds those
/// that were committed before the term of its last entry, and of that term as many as any survivor.
fn knew_no_more(own: &Report, record: &DecisionRecord, survives: bool) -> bool {
    let is_own_epoch = record.log.spans.last().is_some_and(|span| span.plan == own.epoch.plan());
    is_own_epoch
        && (record.verdict == Verdict::Lossless || survives && !own.has_seen_past(&record.log))
}
