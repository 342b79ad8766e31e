//! Brings members up to date: sends them snapshots, keeps the log that they need, and sets the pace.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use raft::SnapshotStatus;

use super::host::Host;
use super::retention::Retention;
use crate::driver::job::Outgoing;
use crate::driver::log::Log;
use crate::driver::shared::Shared;
use crate::driver::throttle::WriteLoad;
use crate::store::StoreError;
use crate::{Envelope, MemberId, Node};

pub struct Transfers {
    shared: Arc<Shared>,
    sending: Vec<Sending>,
    load: WriteLoad,
    retention: Retention,
}

struct Sending {
    to: MemberId,
    term: u64,
    /// Shared with the transfer for as long as that lasts.
    abandoned: Arc<AtomicBool>,
}

impl Transfers {
    pub fn new(shared: Arc<Shared>) -> Self {
        let (sending, load, retention) = Default::default();
        Self { shared, sending, load, retention }
    }

    /// Sets how fast snapshots and old entries may leave, from the writes up to `last_change`.
    pub fn tick(&mut self, node: &Node<Log>, last_change: u64, now: Instant) {
        self.sending.retain(|sending| Arc::strong_count(&sending.abandoned) > 1);
        // Its receiver would ignore a snapshot from an earlier term.
        self.abandon(|sending| sending.term != node.term());
        let (log, options) = (node.store(), &self.shared.options);
        let after = |index| log.outline().bytes_after(index);
        let bytes_since = |index| after(index).saturating_sub(after(last_change));
        self.load.sample(last_change, bytes_since, (now, options.tick));
        let members = node.registry().members().len();
        log.throttle().set_limit(self.load.limit(options.catch_up_rate, members, now));
        self.review_claims(node);
    }

    /// Drops the log behind a new snapshot, which took `ticks` to save.
    pub fn compact_log(&mut self, ticks: u64, node: &mut Node<Log>) {
        self.retention.claim_for_followers(ticks, node);
        self.review_claims(node);
        self.retention.compact(node.mut_store(), &self.shared.options);
    }

    pub fn release_log(&mut self, log: &mut Log) {
        self.retention.release(log, &self.shared.options);
    }

    fn review_claims(&mut self, node: &Node<Log>) {
        for id in self.retention.review(node, &self.shared.options) {
            let why = "its link or its disk takes less than the writes need";
            slog::warn!(self.shared.options.logger, "a member is losing ground and must start \
                again from a newer snapshot"; "member" => id.0, "why" => why);
            self.abandon(|sending| sending.to == id);
        }
    }

    fn abandon(&self, is_useless: impl Fn(&Sending) -> bool) {
        let useless = self.sending.iter().filter(|sending| is_useless(sending));
        useless.for_each(|sending| sending.abandoned.store(true, Relaxed));
    }

    /// Says whether the snapshot has left.
    pub fn send<M>(
        &mut self,
        envelope: Envelope,
        node: &mut Node<Log>,
        now: Instant,
        host: &mut impl Host<M>,
    ) -> Result<bool, StoreError> {
        let (to, stored) = (envelope.to(), node.store().stored_snapshot());
        let Some(stored) = stored.filter(|s| envelope.snapshot().is_some_and(|m| s.is_of(m)))
        else {
            // It was replaced while its message waited. The node will offer the new one.
            node.report_snapshot(to, SnapshotStatus::Failure);
            return Ok(false);
        };
        let (throttle, abandoned) = (node.store().throttle().sibling(now), Arc::default());
        let state = Outgoing::open(to, stored, throttle, Arc::clone(&abandoned), &self.shared)?;
        self.sending.push(Sending { to, term: node.term(), abandoned });
        self.retention.claim(to, stored.checkpoint.index(), stored.file.size);
        host.send_snapshot(envelope, state);
        Ok(true)
    }
}

/// A member that has stopped no longer lifts the limit, and its transport waits for each transfer.
impl Drop for Transfers {
    fn drop(&mut self) {
        self.abandon(|_| true);
    }
}
