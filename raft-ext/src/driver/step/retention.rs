//! Decides how much of the log before the snapshot is kept.
//!
//! A member that is sent a snapshot needs the log from there on. If the leader dropped that log
//! while the snapshot was on its way, the member would need another snapshot, and so on for ever.
//! So a member that is catching up has a claim on the leader's log, up to a limit of size.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::driver::Options;
use crate::driver::log::Log;
use crate::{MemberId, Node};

/// A claim outlasts a broken link, but not a member that has been silent for this long.
const LONGEST_SILENCE: Duration = Duration::from_secs(300);

#[derive(Default)]
pub struct Retention {
    /// For each member that is catching up, the index after which it needs the log.
    claims: BTreeMap<MemberId, u64>,
    /// Whether a claim has kept log that would otherwise have gone.
    is_holding: bool,
    /// The size of the state that was last sent.
    sent_bytes: u64,
}

impl Retention {
    /// Keeps the log after `index` for `member`, which is being sent a state of `bytes`.
    pub fn claim(&mut self, member: MemberId, index: u64, bytes: u64) {
        self.claims.insert(member, index);
        self.sent_bytes = bytes;
    }

    /// Spares a snapshot to each member that lags, if it has answered within the last `ticks`.
    pub fn claim_for_followers(&mut self, ticks: u64, node: &Node<Log>) {
        let compacted = node.store().outline().compacted();
        for peer in node.status().peers {
            let is_live = peer.ticks_since_heard.is_some_and(|silence| silence < ticks);
            if let Some(matched) = peer.matched.filter(|matched| is_live && *matched >= compacted) {
                self.claims.entry(peer.id).or_insert(matched);
            }
        }
    }

    /// Drops the log behind the snapshot, except for what is retained or claimed.
    pub fn compact(&mut self, log: &mut Log, options: &Options) {
        let unclaimed = retained_after(log.snapshot_index(), log, options);
        let through = self.claims.values().copied().fold(unclaimed, u64::min);
        self.is_holding = through < unclaimed;
        log.compact(through);
    }

    /// Drops the log that was kept for claims, once none needs any of it. Compacting costs a sync,
    /// so it does not follow a member's progress step by step.
    pub fn release(&mut self, log: &mut Log, options: &Options) {
        let unclaimed = || retained_after(log.snapshot_index(), log, options);
        if self.is_holding && self.claims.values().all(|claim| *claim >= unclaimed()) {
            self.compact(log, options);
        }
    }

    /// The lowest index that a claim may have.
    ///
    /// A snapshot can be one state's worth of log old when it is sent. A link that carries more
    /// than the writes need moves it before the log has grown by another.
    fn limit(&self, log: &Log, options: &Options) -> u64 {
        let state = log.stored_snapshot().map_or(self.sent_bytes, |copy| copy.file.size);
        let bytes = options.catch_up_bytes.saturating_add(state.saturating_mul(2));
        log.outline().reach_back(log.snapshot_index(), bytes)
    }

    /// Moves each claim on as its member advances, and ends those that have no more use. Gives the
    /// members that have fallen behind the limit.
    pub fn review(&mut self, node: &Node<Log>, options: &Options) -> Vec<MemberId> {
        let mut losing = Vec::new();
        if self.claims.is_empty() {
            return losing;
        }
        let (status, log) = (node.status(), node.store());
        let (level, limit) =
            (retained_after(status.commit_index, log, options), self.limit(log, options));
        let longest = LONGEST_SILENCE.div_duration_f64(options.tick) as u64;
        for (id, claim) in std::mem::take(&mut self.claims) {
            let peer = status.peers.iter().find(|peer| peer.id == id);
            let live = peer.filter(|peer| peer.ticks_since_heard.is_some_and(|t| t < longest));
            // Only a leader knows what a member holds, so a claim ends with the leadership.
            match live.and_then(|peer| peer.matched) {
                Some(matched) if matched >= level.max(claim) => {}
                Some(matched) if matched.max(claim) < limit => losing.push(id),
                Some(matched) => drop(self.claims.insert(id, matched.max(claim))),
                None => {}
            }
        }
        losing
    }
}

/// The index after which the log is kept for anyone, given a snapshot at `index`.
fn retained_after(index: u64, log: &Log, options: &Options) -> u64 {
    let by_entries = index.saturating_sub(options.retain_entries);
    by_entries.max(log.outline().reach_back(index, options.retain_bytes))
}
