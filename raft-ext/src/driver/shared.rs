//! What a member's steps, its jobs and its handles have in common.

use std::collections::BTreeMap;
use std::io;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use super::log::records::StoredSnapshot;
use super::reply::Responder;
use super::state_file::{OnChunk, StateReader};
use super::subscription::Feeds;
use super::{Error, Metrics, Options, Transfer, TransferPhase, Uncertainty};
use crate::common::lock;
use crate::store::{Store, StoreError};
use crate::{ClusterId, Config, MemberId, ReleaseLine};

const MESSAGE_BATCHES: usize = 4096;
const ADMIN_REQUESTS: usize = 256;

/// Bounds both the number and the size of what is admitted, with one counter: each item costs
/// its size, or its even share of the whole if that is more.
#[repr(align(128))]
pub struct Budget {
    used: AtomicUsize,
    share: usize,
    limit: usize,
}

impl Budget {
    fn new(items: usize, bytes: usize) -> Self {
        let share = (bytes / items.max(1)).max(1);
        let (used, limit) = (AtomicUsize::new(0), share * items.max(1));
        Self { used, share, limit }
    }

    pub fn cost(&self, bytes: usize) -> usize {
        bytes.clamp(self.share, self.limit)
    }

    pub fn acquire(&self, cost: usize) -> bool {
        let add = |used: usize| used.checked_add(cost).filter(|sum| *sum <= self.limit);
        self.used.fetch_update(Relaxed, Relaxed, add).is_ok()
    }

    pub fn release(&self, cost: usize) {
        self.used.fetch_sub(cost, Relaxed);
    }
}

pub struct Shared {
    pub cluster: ClusterId,
    /// The release line of this binary.
    pub line: ReleaseLine,
    pub options: Options,
    pub election_timeout: Duration,
    pub store: Arc<dyn Store>,
    /// Three budgets, so that no flood of one kind keeps out the others.
    pub requests: Budget,
    pub messages: Budget,
    pub admin: Budget,
    pub feeds: Feeds,
    dropped_messages: AtomicU64,
    closed: Arc<AtomicBool>,
    next_file: AtomicU64,
    errors: Mutex<BTreeMap<&'static str, u64>>,
    transfers: Mutex<Vec<Weak<Mutex<Transfer>>>>,
}

impl Shared {
    pub fn new(config: &Config, options: Options, store: Arc<dyn Store>, next_file: u64) -> Self {
        Self {
            cluster: config.cluster,
            line: config.binary.line(),
            election_timeout: options.tick * config.raft.election_tick as u32,
            store,
            requests: Budget::new(options.max_pending, options.max_pending_bytes),
            messages: Budget::new(MESSAGE_BATCHES, options.max_pending_bytes),
            admin: Budget::new(ADMIN_REQUESTS, 0),
            dropped_messages: AtomicU64::new(0),
            feeds: Feeds::new(),
            closed: Arc::default(),
            next_file: AtomicU64::new(next_file),
            errors: Mutex::default(),
            transfers: Mutex::default(),
            options,
        }
    }

    pub fn close(&self) {
        self.closed.store(true, SeqCst);
    }

    pub fn is_closed(&self) -> bool {
        self.closed.load(SeqCst)
    }

    pub fn new_file_id(&self) -> u64 {
        self.next_file.fetch_add(1, Relaxed)
    }

    /// Counts an error on its way to a caller.
    pub fn counted(&self, error: impl Into<Error>) -> Error {
        let error = error.into();
        *lock(&self.errors).entry(error.code()).or_default() += 1;
        error
    }

    pub fn answer<T>(&self, responder: Responder<T>, result: Result<T, impl Into<Error>>) {
        responder.send(result.map_err(|error| self.counted(error)));
    }

    pub fn fail<T>(&self, responder: Responder<T>, error: impl Into<Error>) {
        self.answer(responder, Err(error));
    }

    pub fn count_dropped(&self, messages: usize) {
        self.dropped_messages.fetch_add(messages as u64, Relaxed);
    }

    /// Lists a transfer for as long as the callback lives. The callback fails once the member stops.
    pub fn track(&self, transfer: Transfer) -> OnChunk {
        let (transfer, closed) = (Arc::new(Mutex::new(transfer)), self.closed.clone());
        let mut transfers = lock(&self.transfers);
        transfers.retain(|transfer| transfer.strong_count() > 0);
        transfers.push(Arc::downgrade(&transfer));
        Box::new(move |bytes| {
            lock(&transfer).done_bytes = bytes;
            if closed.load(SeqCst) { Err(io::Error::other(Error::Stopped)) } else { Ok(()) }
        })
    }

    /// Opens a snapshot's state, to be sent to `peer` or else restored.
    pub fn read_state(
        &self,
        of: &StoredSnapshot,
        peer: Option<MemberId>,
    ) -> Result<StateReader, StoreError> {
        let phase = peer.map_or(TransferPhase::Restoring, |_| TransferPhase::Sending);
        let (index, total_bytes) = (of.checkpoint.index(), of.file.size);
        let on_chunk = self.track(Transfer { phase, peer, index, done_bytes: 0, total_bytes });
        StateReader::open(&*self.store, of.file, on_chunk)
    }

    pub fn add_counts(&self, mut metrics: Metrics) -> Metrics {
        metrics.refusals = lock(&self.errors).clone();
        let unknown = metrics.refusals.remove(Error::Unknown(Uncertainty::TimedOut).code());
        metrics.unknown_outcomes = unknown.unwrap_or(0);
        metrics.dropped_messages = self.dropped_messages.load(Relaxed);
        let transfers = lock(&self.transfers);
        let live = transfers.iter().filter_map(Weak::upgrade);
        metrics.transfers = live.map(|transfer| lock(&transfer).clone()).collect();
        metrics
    }
}
