//! Keeps the counts that belong to no other part, and tells subscribers what happens and who leads.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use raft::SnapshotStatus;

use crate::driver::job::Notice;
use crate::driver::log::Log;
use crate::driver::shared::Shared;
use crate::driver::{Leadership, Metrics, TimedEvent};
use crate::{Event, MemberId, Node};

pub struct Observer {
    shared: Arc<Shared>,
    /// Only what is counted here is up to date.
    counts: Box<Metrics>,
    /// The last tick, if the cluster was degraded then.
    degraded_at: Option<Instant>,
    last_leader: Option<MemberId>,
    /// What subscribers were last told.
    told: Option<Leadership>,
}

impl Observer {
    pub fn new(shared: Arc<Shared>, node: &Node<Log>) -> Self {
        let counts = Box::new(Metrics::new(node.status()));
        Self { shared, counts, degraded_at: None, last_leader: None, told: None }
    }

    pub fn tick(&mut self, node: &Node<Log>, now: Instant) {
        let degraded_at = node.registry().is_degraded().then_some(now);
        let before = std::mem::replace(&mut self.degraded_at, degraded_at);
        self.counts.degraded_time += before.map_or(Duration::ZERO, |before| now - before);
    }

    pub fn on_event(&mut self, event: Event, at: SystemTime) {
        self.counts.degraded_entered += u64::from(matches!(event, Event::DegradedEntered));
        self.counts.degraded_left += u64::from(matches!(event, Event::DegradedLeft));
        self.shared.feeds.events.publish(|sequence| TimedEvent { sequence, at, event });
    }

    pub fn on_notice<M>(&mut self, notice: &Notice<M>) {
        match notice {
            Notice::Synced(took) => self.counts.sync_latency.record(*took, 1),
            Notice::SnapshotSent(.., SnapshotStatus::Finish) => self.counts.snapshots_sent += 1,
            Notice::Restored(_, index) => {
                self.counts.snapshots_installed += 1;
                slog::info!(self.shared.options.logger, "restored a snapshot"; "index" => index);
            }
            _ => {}
        }
    }

    pub fn follow_leader(&mut self, leader: Option<MemberId>, node: &Node<Log>) {
        if leader.is_some() && std::mem::replace(&mut self.last_leader, leader) != leader {
            self.counts.leader_changes += 1;
        }
        let (epoch, term) = (node.epoch(), node.term());
        // Terms that pass without a leader are no news.
        let is_known = |told: Leadership| {
            (told.epoch, told.leader) == (epoch, leader) && (leader.is_none() || told.term == term)
        };
        if !self.told.is_some_and(is_known) {
            let is_leader = leader == Some(node.id());
            self.shared.feeds.leadership.publish(|sequence| {
                *self.told.insert(Leadership { sequence, epoch, term, leader, is_leader })
            });
        }
    }

    /// The other parts add theirs.
    pub fn metrics(&self, node: &Node<Log>) -> Metrics {
        let (status, outline) = (node.status(), node.store().outline());
        let committed = status.commit_index.max(status.highest_commit_heard);
        let others = status.peers.iter().filter(|peer| peer.id != status.id);
        let lag = |matched| status.last_index.saturating_sub(matched);
        let mut metrics = Metrics {
            apply_lag: committed.saturating_sub(status.applied_index),
            replication_lag: others.filter_map(|p| Some((p.id, lag(p.matched?)))).collect(),
            log_entries: outline.last() - outline.compacted(),
            log_bytes: outline.bytes_after(0),
            status,
            ..*self.counts.clone()
        };
        self.shared.report(&mut metrics);
        metrics
    }
}
