//! Decides how much of the log before the snapshot is kept.
//!
//! A member that is sent a snapshot needs the log from there on. If the leader dropped that log
//! while the snapshot was on its way, the member would need another snapshot, and so on for ever.
//! So a member that is catching up has a claim on the leader's log, up to a limit of size.

use std::collections::BTreeMap;
use std::time::Duration;

use super::context::Context;
use super::transfers::Transfers;
use crate::MemberId;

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
    /// Keeps the log after the stored snapshot for `member`, which is being sent that.
    pub fn claim(&mut self, member: MemberId, cx: &Context) {
        self.claims.insert(member, cx.log().copied_index());
        self.sent_bytes = cx.log().stored_snapshot().map_or(0, |copy| copy.file.size);
    }

    /// Drops the log behind a new snapshot. A member that lags is spared being sent that, if it has
    /// answered within the `ticks` that saving it took.
    pub fn on_saved(&mut self, ticks: u64, transfers: &mut Transfers, cx: &mut Context) {
        let compacted = cx.log().outline().compacted();
        for peer in cx.node.status().peers {
            let is_live = peer.ticks_since_heard.is_some_and(|silence| silence < ticks);
            if let Some(matched) = peer.matched.filter(|matched| is_live && *matched >= compacted) {
                self.claims.entry(peer.id).or_insert(matched);
            }
        }
        self.review(transfers, cx);
        let unclaimed = retained_after(cx.log().snapshot_index(), cx);
        let through = self.claims.values().copied().fold(unclaimed, u64::min);
        self.is_holding = through < unclaimed;
        cx.node.mut_store().compact(through);
    }

    /// Drops the log that was kept for claims, once none needs any of it. Compacting costs a sync,
    /// so it does not follow a member's progress step by step.
    pub fn tick(&mut self, transfers: &mut Transfers, cx: &mut Context) {
        self.review(transfers, cx);
        let unclaimed = retained_after(cx.log().snapshot_index(), cx);
        if self.is_holding && self.claims.values().all(|claim| *claim >= unclaimed) {
            self.is_holding = false;
            cx.node.mut_store().compact(unclaimed);
        }
    }

    /// Moves each claim on as its member advances, and ends those that have no more use.
    fn review(&mut self, transfers: &mut Transfers, cx: &Context) {
        if self.claims.is_empty() {
            return;
        }
        let (status, log, options) = (cx.node.status(), cx.log(), &cx.shared.options);
        // A snapshot can be one state's worth of log old when it is sent. A link that carries more
        // than the writes need moves it before the log has grown by another.
        let state = log.stored_snapshot().map_or(self.sent_bytes, |copy| copy.file.size);
        let most = options.catch_up_bytes.saturating_add(state.saturating_mul(2));
        let lowest = log.outline().reach_back(log.snapshot_index(), most);
        let level = retained_after(status.commit_index, cx);
        let longest = LONGEST_SILENCE.div_duration_f64(options.tick) as u64;
        for (id, claim) in std::mem::take(&mut self.claims) {
            let peer = status.peers.iter().find(|peer| peer.id == id);
            let live = peer.filter(|peer| peer.ticks_since_heard.is_some_and(|t| t < longest));
            // Only a leader knows what a member holds, so a claim ends with the leadership.
            match live.and_then(|peer| peer.matched) {
                Some(matched) if matched >= level.max(claim) => {}
                Some(matched) if matched.max(claim) < lowest => {
                    let why = "its link or its disk takes less than the writes need";
                    slog::warn!(options.logger, "a member is losing ground and must start \
                        again from a newer snapshot"; "member" => id.0, "why" => why);
                    transfers.abandon(id);
                }
                Some(matched) => drop(self.claims.insert(id, matched.max(claim))),
                None => {}
            }
        }
    }
}

/// The index after which the log is kept for anyone, given a snapshot at `index`.
fn retained_after(index: u64, cx: &Context) -> u64 {
    let by_entries = index.saturating_sub(cx.shared.options.retain_entries);
    by_entries.max(cx.log().outline().reach_back(index, cx.shared.options.retain_bytes))
}
