//! The reads that one running member has begun, and the check of its answers.

use std::collections::BTreeMap;

use super::contents::Contents;
use super::finding::{Checked, FENCE_HOLDS, FRESH_READS, Finding, Mistake};
use super::ledger::Ledger;
use crate::types::{Epoch, MemberId};

struct Read {
    /// How many writes may have been acknowledged when it began.
    acknowledged: u64,
    epoch: Epoch,
    is_fenced: bool,
}

#[derive(Default)]
pub struct Reads(BTreeMap<u64, Read>);

impl Reads {
    pub fn begin(&mut self, read: u64, epoch: Epoch, ledger: &Ledger) {
        self.0.insert(read, Read { acknowledged: ledger.committed(), epoch, is_fenced: false });
    }

    pub fn is_waiting(&self, read: u64) -> bool {
        self.0.contains_key(&read)
    }

    pub fn fence(&mut self) {
        self.0.values_mut().for_each(|read| read.is_fenced = true);
    }

    /// Checks an answer that `member` has given in `epoch`. False if no client was waiting for it.
    pub fn check(
        &mut self,
        (member, epoch): (MemberId, Epoch),
        (number, answer): &(u64, Contents),
        ledger: &Ledger,
    ) -> Checked<bool> {
        let Some(read) = self.0.remove(number) else { return Ok(false) };
        let served = format!("member {member} serves read {number} at entry {}", answer.applied);
        if read.is_fenced {
            let found = format!("{served}, although it has been fenced since that began");
            return Err(Finding::new(FENCE_HOLDS, Mistake::FencedRead, found));
        }
        if let Some(write) = ledger.missed(read.acknowledged, [read.epoch, epoch], answer) {
            let found = format!("{served}, without write {write}");
            return Err(Finding::new(FRESH_READS, Mistake::EarlyRead, found));
        }
        Ok(true)
    }
}
