//! Keeps the counts behind [`Metrics`], and tells subscribers who leads.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::RaftThread;
use crate::driver::{Error, Histogram, Leadership, Metrics, StateMachine, Uncertainty};
use crate::{Event, MemberId, Status};

#[derive(Default)]
pub struct Figures {
    pub proposals_applied: u64,
    pub reads_served: u64,
    pub leader_changes: u64,
    pub snapshots_taken: u64,
    pub checkpoints_taken: u64,
    pub snapshots_sent: u64,
    pub snapshots_installed: u64,
    pub commit_latency: Histogram,
    pub sync_latency: Histogram,
    degraded_entered: u64,
    degraded_left: u64,
    degraded_time: Duration,
    /// The last tick, if the cluster was degraded then.
    degraded_at: Option<Instant>,
    /// What subscribers were last told.
    leadership: Option<Leadership>,
}

impl Figures {
    pub fn count(&mut self, event: &Event) {
        self.degraded_entered += u64::from(matches!(event, Event::DegradedEntered));
        self.degraded_left += u64::from(matches!(event, Event::DegradedLeft));
    }
}

impl<M: StateMachine> RaftThread<M> {
    pub(super) fn count_degraded_time(&mut self) {
        let now = self.node.registry().is_degraded().then_some(self.now);
        if let Some(before) = std::mem::replace(&mut self.figures.degraded_at, now) {
            self.figures.degraded_time += self.now - before;
        }
    }

    pub(super) fn publish_leadership(&mut self, leader: Option<MemberId>) {
        let (epoch, term) = (self.node.epoch(), self.node.term());
        // Terms that pass without a leader are no news.
        let is_known = |told: Leadership| {
            (told.epoch, told.leader) == (epoch, leader) && (leader.is_none() || told.term == term)
        };
        if !self.figures.leadership.is_some_and(is_known) {
            let is_leader = leader == Some(self.node.id());
            self.shared.feeds.leadership.publish(|sequence| {
                *self.figures.leadership.insert(Leadership {
                    sequence,
                    epoch,
                    term,
                    leader,
                    is_leader,
                })
            });
        }
    }

    pub fn status(&self) -> Status {
        self.node.status()
    }

    pub fn metrics(&self) -> Metrics {
        let (status, figures) = (self.node.status(), &self.figures);
        let outline = self.node.store().outline();
        let mut refusals = self.shared.errors();
        let unknown = refusals.remove(Error::Unknown(Uncertainty::TimedOut).code());
        let committed = status.commit_index.max(status.highest_commit_heard);
        Metrics {
            refusals,
            unknown_outcomes: unknown.unwrap_or(0),
            proposals_applied: figures.proposals_applied,
            reads_served: figures.reads_served,
            pending: (self.proposals.len() + self.reads.len()) as u64,
            leader_changes: figures.leader_changes,
            degraded_entered: figures.degraded_entered,
            degraded_left: figures.degraded_left,
            degraded_time: figures.degraded_time,
            apply_lag: committed.saturating_sub(self.applier.applied()),
            replication_lag: replication_lag(&status),
            commit_latency: figures.commit_latency.clone(),
            sync_latency: figures.sync_latency.clone(),
            sync_stalled_for: self.disk.busy_for().unwrap_or_default(),
            log_entries: outline.last() - outline.compacted(),
            log_bytes: outline.bytes_after(0),
            snapshots_taken: figures.snapshots_taken,
            checkpoints_taken: figures.checkpoints_taken,
            snapshots_sent: figures.snapshots_sent,
            snapshots_installed: figures.snapshots_installed,
            transfers: self.shared.transfers(),
            dropped_messages: self.shared.dropped_messages.load(Relaxed),
            status,
        }
    }
}

fn replication_lag(status: &Status) -> Vec<(MemberId, u64)> {
    let others = status.peers.iter().filter(|peer| peer.id != status.id);
    let lag = |matched| status.last_index.saturating_sub(matched);
    others.filter_map(|p| Some((p.id, lag(p.matched?)))).collect()
}
