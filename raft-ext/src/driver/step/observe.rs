//! Tells subscribers what happens, who leads and whether the member serves, and keeps the counts that follow from that.

use std::time::{Duration, Instant};

use super::context::Context;
use crate::driver::{Availability, Leadership, Metrics, TimedEvent};
use crate::{Event, MemberId, Refusal};

#[derive(Default)]
pub struct Observer {
    /// The last tick, if the cluster was degraded then.
    degraded_at: Option<Instant>,
    last_leader: Option<MemberId>,
    /// What subscribers were last told.
    told: Option<Leadership>,
    told_availability: Option<Result<(), Refusal>>,
}

impl Observer {
    pub fn tick(&mut self, cx: &mut Context) {
        let degraded_at = cx.node.registry().is_degraded().then_some(cx.now);
        let before = std::mem::replace(&mut self.degraded_at, degraded_at);
        cx.metrics.degraded_time += before.map_or(Duration::ZERO, |before| cx.now - before);
    }

    pub fn follow_availability(&mut self, cx: &Context) {
        let now = cx.node.availability();
        if self.told_availability.as_ref() != Some(&now) {
            let unavailable = self.told_availability.insert(now).clone().err();
            cx.shared.feeds.availability.publish(|sequence| Availability { sequence, unavailable });
        }
    }

    pub fn follow_leader(&mut self, leader: Option<MemberId>, cx: &mut Context) {
        if leader.is_some() && std::mem::replace(&mut self.last_leader, leader) != leader {
            cx.metrics.leader_changes += 1;
        }
        let (epoch, term) = (cx.node.epoch(), cx.node.term());
        // Terms that pass without a leader are no news.
        let is_known = |told: Leadership| {
            (told.epoch, told.leader) == (epoch, leader) && (leader.is_none() || told.term == term)
        };
        if !self.told.is_some_and(is_known) {
            let is_leader = leader == Some(cx.node.id());
            cx.shared.feeds.leadership.publish(|sequence| {
                *self.told.insert(Leadership { sequence, epoch, term, leader, is_leader })
            });
        }
    }
}

pub fn record(event: Event, cx: &mut Context) {
    cx.metrics.degraded_entered += u64::from(matches!(event, Event::DegradedEntered));
    cx.metrics.degraded_left += u64::from(matches!(event, Event::DegradedLeft));
    cx.shared.feeds.events.publish(|sequence| TimedEvent { sequence, at: cx.wall, event });
}

/// The counts, with how things stand now.
pub fn metrics(pending: usize, busy_for: Option<Duration>, cx: &Context) -> Metrics {
    let (status, outline) = (cx.node.status(), cx.log().outline());
    let committed = status.commit_index.max(status.highest_commit_heard);
    let others = status.peers.iter().filter(|peer| peer.id != status.id);
    let lag = |matched| status.last_index.saturating_sub(matched);
    cx.shared.add_counts(Metrics {
        pending: pending as u64,
        sync_stalled_for: busy_for.unwrap_or_default(),
        apply_lag: committed.saturating_sub(status.applied_index),
        replication_lag: others.filter_map(|p| Some((p.id, lag(p.matched?)))).collect(),
        log_entries: outline.last() - outline.compacted(),
        log_bytes: outline.bytes_after(0),
        status,
        ..cx.metrics.clone()
    })
}
