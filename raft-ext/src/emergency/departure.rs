//! What a member keeps and what it sets aside when it leaves its epoch for a new one.

use super::{Record, Report, distinct};
use crate::loss::{self, LostRun};
use crate::{MemberId, Quarantine, Rewind};

pub(crate) struct Departure {
    /// `None` if the whole log is part of the new history.
    pub rewind: Option<Rewind>,
    pub lost: Vec<LostRun>,
    pub holders: Vec<MemberId>,
}

impl Departure {
    pub fn new(own: &Report, record: &Record) -> Self {
        let fork = own.log.fork(&record.log).unwrap_or_default().index;
        let lost = own.log.lost_to(&record.log, own.committed_writes);
        let (confirmed_lost, potentially_lost) = loss::count(&lost);
        let quarantine = Quarantine {
            epoch: record.epoch(),
            from_epoch: own.epoch,
            fork,
            committed: own.commit,
            last: own.log.last,
            confirmed_lost,
            potentially_lost,
        };
        // What is committed may have been applied, and a state machine cannot be wound back.
        let keep = (!quarantine.has_state()).then_some(fork);
        let quarantine = (potentially_lost > 0 || quarantine.has_state()).then_some(quarantine);
        let rewind = (fork < own.log.last).then_some(Rewind { keep, quarantine });
        Self { rewind, lost, holders: distinct(own.holders_beyond(&record.log)) }
    }

    pub fn starts_over(&self) -> bool {
        self.rewind.as_ref().is_some_and(|rewind| rewind.keep.is_none())
    }
}
