//! The figures an operator watches, as plain values.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use crate::{Event, MemberId, Status};

/// An event, and when this member saw it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TimedEvent {
    /// Counts this member's events from 0, since it started.
    pub sequence: u64,
    /// By this member's clock.
    pub at: SystemTime,
    /// What happened.
    pub event: Event,
}

/// One member's figures. Counts and totals run from its start.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Metrics {
    /// Epoch, mode, losses, fenced messages, versions, downgrade and protection.
    pub status: Status,
    /// Requests that had no effect, by [`Error::code`](super::Error::code).
    pub refusals: BTreeMap<&'static str, u64>,
    /// Requests that ended with their outcome unknown.
    pub unknown_outcomes: u64,
    /// Proposals made on this member and applied.
    pub proposals_applied: u64,
    /// Reads answered.
    pub reads_served: u64,
    /// Proposals and reads under way.
    pub pending: u64,
    /// How often this member has learnt of a new leader.
    pub leader_changes: u64,
    /// How often the cluster became degraded.
    pub degraded_entered: u64,
    /// How often it recovered.
    pub degraded_left: u64,
    /// Time spent degraded, the present spell included.
    pub degraded_time: Duration,
    /// Entries known to be committed that the state machine has yet to apply.
    pub apply_lag: u64,
    /// On the leader, how many entries each other member lacks.
    pub replication_lag: Vec<(MemberId, u64)>,
    /// From taking up a proposal to applying it.
    pub commit_latency: Histogram,
    /// The time that a blocking store takes over each batch.
    pub sync_latency: Histogram,
    /// How long the store has been busy with its present batch.
    pub sync_stalled_for: Duration,
    /// Entries in the log.
    pub log_entries: u64,
    /// Their approximate size.
    pub log_bytes: u64,
    /// Snapshots taken of this member's state.
    pub snapshots_taken: u64,
    /// Times that a machine [on disk](super::OnDisk) was synced, in place of a snapshot.
    pub checkpoints_taken: u64,
    /// Snapshots delivered to other members.
    pub snapshots_sent: u64,
    /// Snapshots received and restored.
    pub snapshots_installed: u64,
    /// Snapshots on the move now.
    pub transfers: Vec<Transfer>,
    /// Messages dropped because this member could not keep up. Raft sends them again.
    pub dropped_messages: u64,
}

impl Metrics {
    /// With nothing counted.
    pub(super) fn new(status: Status) -> Self {
        Self {
            status,
            refusals: BTreeMap::new(),
            unknown_outcomes: 0,
            proposals_applied: 0,
            reads_served: 0,
            pending: 0,
            leader_changes: 0,
            degraded_entered: 0,
            degraded_left: 0,
            degraded_time: Duration::ZERO,
            apply_lag: 0,
            replication_lag: Vec::new(),
            commit_latency: Histogram::default(),
            sync_latency: Histogram::default(),
            sync_stalled_for: Duration::ZERO,
            log_entries: 0,
            log_bytes: 0,
            snapshots_taken: 0,
            checkpoints_taken: 0,
            snapshots_sent: 0,
            snapshots_installed: 0,
            transfers: Vec::new(),
            dropped_messages: 0,
        }
    }
}

/// The progress of a snapshot on its way to a member.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Transfer {
    /// What this member is doing with it.
    pub phase: TransferPhase,
    /// The member at the other end, while it is on the network.
    pub peer: Option<MemberId>,
    /// The last entry that it covers.
    pub index: u64,
    /// How much of the state has passed.
    pub done_bytes: u64,
    /// The size of the state.
    pub total_bytes: u64,
}

/// A stage in a snapshot's journey.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum TransferPhase {
    /// From this member's store to a peer.
    Sending,
    /// From a peer to this member's store.
    Receiving,
    /// From the store to the state machine.
    Restoring,
}

const BUCKETS: usize = 20;
const FIRST_BOUND_MICROS: u64 = 32;

/// Durations counted in buckets that double from 32 µs to about 8 s.
#[derive(Clone, Debug, Default)]
pub struct Histogram {
    counts: [u64; BUCKETS],
    sum: Duration,
}

impl Histogram {
    /// How many durations were recorded.
    pub fn count(&self) -> u64 {
        self.counts.iter().sum()
    }

    /// Their total.
    pub fn sum(&self) -> Duration {
        self.sum
    }

    /// Each bucket's upper bound and its own count. The last bound is [`Duration::MAX`].
    pub fn buckets(&self) -> impl Iterator<Item = (Duration, u64)> {
        (0..BUCKETS).map(bound).zip(self.counts)
    }

    pub(super) fn record(&mut self, duration: Duration, times: u32) {
        let bucket = (0..BUCKETS).find(|bucket| duration <= bound(*bucket));
        self.counts[bucket.unwrap_or(BUCKETS - 1)] += u64::from(times);
        self.sum = self.sum.saturating_add(duration.saturating_mul(times));
    }
}

fn bound(bucket: usize) -> Duration {
    if bucket == BUCKETS - 1 {
        return Duration::MAX;
    }
    Duration::from_micros(FIRST_BOUND_MICROS << bucket)
}
