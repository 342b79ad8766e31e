//! Gives the store one batch at a time, and holds back whatever must wait for it.
//!
//! All that the node writes while one batch is being synced goes into the next.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::context::{Context, Step};
use super::host::Host;
use crate::Envelope;
use crate::driver::job::Job;
use crate::driver::log::records::StoredSnapshot;

/// A member that has lost its files must not pass for a copy of the data, even if nothing is written.
const CHECK_EVERY: Duration = Duration::from_secs(1);

pub enum AfterSync {
    /// A `Ready`'s number, and the messages that depend on it.
    Ready(u64, Vec<Envelope>),
    Send(Vec<Envelope>),
    Restore(StoredSnapshot),
    RemoveFiles(Vec<u64>),
    Answer(Box<dyn FnOnce() + Send>),
}

#[derive(Default)]
pub struct Disk {
    /// When the batch that is under way was handed out.
    busy_since: Option<Instant>,
    /// How long the last batch took.
    last_sync: Duration,
    /// How many batches have been started, and how many are durable.
    started: u64,
    durable: u64,
    /// Each with the number of the batch that it waits for.
    waiting: VecDeque<(u64, AfterSync)>,
    /// No message leaves until this batch is durable.
    silent_until: u64,
    /// Ticks until a commit index alone is worth a sync. It is not while others come, since each carries it.
    ticks_to_chores: u32,
    /// `None` while a check is under way, and for a store that does not block.
    next_check: Option<Instant>,
}

impl Disk {
    pub fn new(cx: &Context) -> Self {
        let next_check = cx.log().store().blocks().then(|| cx.now + CHECK_EVERY);
        Self { next_check, ticks_to_chores: 2, ..Self::default() }
    }

    pub fn tick<M>(&mut self, now: Instant, host: &mut impl Host<M>) {
        self.ticks_to_chores = self.ticks_to_chores.saturating_sub(1);
        if self.next_check.take_if(|due| *due <= now).is_some() {
            host.start(Job::Check);
        }
    }

    pub fn on_checked(&mut self, now: Instant) {
        self.next_check = Some(now + CHECK_EVERY);
    }

    pub fn busy_for(&self, now: Instant) -> Option<Duration> {
        self.busy_since.map(|since| now - since)
    }

    pub fn last_sync(&self) -> Duration {
        self.last_sync
    }

    /// The batch that makes everything written so far durable.
    fn covering_batch(&self, cx: &Context) -> u64 {
        self.started + u64::from(cx.log().has_changes())
    }

    pub fn after_sync(&mut self, action: AfterSync, cx: &Context) {
        self.waiting.push_back((self.covering_batch(cx), action));
    }

    /// For a `Ready` that needs no sync. It does not wait for a batch that the driver began for
    /// its own sake: the node knows nothing of that one, and would be silent for as long as it took.
    pub fn after_earlier_readies(&mut self, action: AfterSync) {
        let waiting = &mut self.waiting;
        let last = waiting.iter().rposition(|(_, action)| matches!(action, AfterSync::Ready(..)));
        let (place, batch) = last.map_or((0, 0), |at| (at + 1, waiting[at].0));
        waiting.insert(place, (batch.max(self.silent_until), action));
    }

    /// The next action that need wait no longer.
    pub fn pop_synced(&mut self) -> Option<AfterSync> {
        Some(self.waiting.pop_front_if(|(batch, _)| *batch <= self.durable)?.1)
    }

    pub fn holds_messages(&self) -> bool {
        self.durable < self.silent_until
    }

    fn can_write(&self, cx: &Context) -> bool {
        let (log, does_chores) = (cx.log(), self.ticks_to_chores == 0 || cx.is_winding_down);
        self.busy_since.is_none() && (log.has_changes() || does_chores && log.has_chores())
    }

    pub fn has_work(&self, cx: &Context) -> bool {
        self.can_write(cx) || self.waiting.front().is_some_and(|(batch, _)| *batch <= self.durable)
    }

    /// Whether the store has every change that was made to the log.
    pub fn is_all_durable(&self, cx: &Context) -> bool {
        self.durable == self.covering_batch(cx)
    }

    pub fn is_idle(&self, cx: &Context) -> bool {
        self.busy_since.is_none() && !self.has_work(cx)
    }

    pub fn write<M>(&mut self, cx: &mut Context, host: &mut impl Host<M>) -> Step {
        if !self.can_write(cx) {
            return Ok(());
        }
        let (batch, obsolete) = cx.node.mut_store().take_batch();
        (self.started, self.busy_since, self.ticks_to_chores) = (self.started + 1, Some(cx.now), 2);
        if !obsolete.is_empty() {
            self.after_sync(AfterSync::RemoveFiles(obsolete), cx);
        }
        if cx.log().store().blocks() {
            host.start(Job::Write(batch));
        } else {
            cx.log().store().write(batch)?;
            self.on_synced(Duration::ZERO, cx);
        }
        Ok(())
    }

    pub fn on_synced(&mut self, took: Duration, cx: &mut Context) {
        assert!(self.busy_since.take().is_some(), "no batch is under way");
        (self.durable, self.last_sync) = (self.started, took);
        cx.node.mut_store().synced(cx.shared.options.cache_bytes as u64);
    }

    /// Drops entries that an older binary must never meet. The node sees that at once and says
    /// it is ready, which nobody may hear until it is true of the disk.
    pub fn purge(&mut self, cx: &mut Context) {
        let Some(wanted) = cx.node.snapshot_wanted().filter(|w| w.compact) else { return };
        let log = cx.node.mut_store();
        if log.outline().compacted() < wanted.index && wanted.index <= log.copied_index() {
            log.compact(wanted.index);
            self.silent_until = self.covering_batch(cx);
        }
    }
}
