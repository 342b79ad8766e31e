//! Decides how much of the log before the snapshot is kept.
//!
//! A member that is sent a snapshot needs the log from there on. If the leader dropped that log
//! while the snapshot was on its way, the member would need another snapshot, and so on for ever.
//! So a member that is catching up has a claim on the leader's log, up to a limit of size.

use std::collections::BTreeMap;
use std::time::Duration;

use super::RaftThread;
use crate::MemberId;
use crate::driver::StateMachine;

/// A claim outlasts a broken link, but not a member that has been silent for this long.
const PATIENCE: Duration = Duration::from_secs(300);

#[derive(Default)]
pub struct Retention {
    /// For each member that is catching up, the index after which it needs the log.
    claims: BTreeMap<MemberId, u64>,
    /// Whether a claim has kept log that would otherwise have gone.
    is_holding: bool,
}

impl<M: StateMachine> RaftThread<M> {
    /// Keeps the log after `index` for `member`.
    pub(super) fn claim_log(&mut self, member: MemberId, index: u64) {
        self.retention.claims.insert(member, index);
    }

    /// Spares a snapshot to each member that lags, if it has answered within the last `ticks`.
    pub(super) fn claim_log_for_followers(&mut self, ticks: u64) {
        let compacted = self.node.store().outline().compacted();
        for peer in self.node.status().peers {
            let is_live = peer.ticks_since_heard.is_some_and(|silence| silence < ticks);
            if let Some(matched) = peer.matched.filter(|matched| is_live && *matched >= compacted) {
                self.retention.claims.entry(peer.id).or_insert(matched);
            }
        }
    }

    /// Drops the log behind a new snapshot, except for what is retained or claimed.
    pub(super) fn compact_log(&mut self) {
        // The entries are about to be quarantined.
        if self.start_over.is_some() {
            return;
        }
        self.review_claims();
        let unclaimed = self.retained_after(self.node.store().snapshot_index());
        let through = self.retention.claims.values().copied().fold(unclaimed, u64::min);
        self.retention.is_holding = through < unclaimed;
        self.node.mut_store().compact(through);
    }

    /// Drops the log that was kept for claims, once none needs any of it. Compacting costs a sync,
    /// so it does not follow a member's progress step by step.
    pub(super) fn release_log(&mut self) {
        self.review_claims();
        if self.retention.is_holding {
            let unclaimed = self.retained_after(self.node.store().snapshot_index());
            if self.retention.claims.values().all(|claim| *claim >= unclaimed) {
                self.compact_log();
            }
        }
    }

    /// The index after which the log is kept for anyone, given a snapshot at `index`.
    fn retained_after(&self, index: u64) -> u64 {
        let by_entries = index.saturating_sub(self.options.retain_entries);
        by_entries.max(self.node.store().outline().reach_back(index, self.options.retain_bytes))
    }

    /// The lowest index that a claim may have.
    ///
    /// A snapshot can be one state's worth of log old when it is sent. A link that carries more
    /// than the writes need moves it before the log has grown by another.
    fn claim_limit(&self) -> u64 {
        let log = self.node.store();
        let state = log.stored_snapshot().map_or(self.transfers.sent_bytes, |copy| copy.file.size);
        let bytes = self.options.catch_up_bytes.saturating_add(state.saturating_mul(2));
        log.outline().reach_back(log.snapshot_index(), bytes)
    }

    /// Moves each claim on as its member advances, and ends those that have no more use.
    fn review_claims(&mut self) {
        if self.retention.claims.is_empty() {
            return;
        }
        let status = self.node.status();
        let (level, limit) = (self.retained_after(status.commit_index), self.claim_limit());
        let patience = PATIENCE.div_duration_f64(self.options.tick) as u64;
        for (id, claim) in std::mem::take(&mut self.retention.claims) {
            let peer = status.peers.iter().find(|peer| peer.id == id);
            let live = peer.filter(|peer| peer.ticks_since_heard.is_some_and(|t| t < patience));
            // Only a leader knows what a member holds, so a claim ends with the leadership.
            match live.and_then(|peer| peer.matched) {
                Some(matched) if matched >= level.max(claim) => {}
                Some(matched) if matched.max(claim) < limit => {
                    let why = "its link or its disk takes less than the writes need";
                    slog::warn!(self.options.logger, "a member is losing ground and must start \
                        again from a newer snapshot"; "member" => id.0, "why" => why);
                    self.abandon_transfers(|to, _| to == id);
                }
                Some(matched) => self.claim_log(id, matched.max(claim)),
                None => {}
            }
        }
    }
}
