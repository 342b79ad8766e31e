//! Gives the store one batch at a time, and holds back whatever must wait for it.
//!
//! All that the node writes while one batch is being synced goes into the next.

use std::collections::VecDeque;
use std::sync::mpsc::{RecvTimeoutError, SyncSender, sync_channel};
use std::time::{Duration, Instant};

use super::{RaftThread, Step};
use crate::Envelope;
use crate::driver::log::records::{SavedState, StoredSnapshot};
use crate::driver::mailbox::Notice;
use crate::driver::reply::Responder;
use crate::driver::{Error, StateMachine};
use crate::store::{Batch, Store, StoreError};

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
    /// The way to the writer thread, if the store blocks.
    writer: Option<SyncSender<Batch>>,
    /// When the batch that the writer has was given to it.
    busy_since: Option<Instant>,
    /// How long the last batch took.
    pub last_sync: Duration,
    /// How many batches have been started, and how many are durable.
    started: u64,
    durable: u64,
    /// Each with the number of the batch that it waits for.
    waiting: VecDeque<(u64, AfterSync)>,
    /// No message leaves until this batch is durable.
    silent_until: u64,
    idle_ticks: u32,
}

impl Disk {
    pub fn tick(&mut self) {
        self.idle_ticks = self.idle_ticks.saturating_add(1);
    }

    pub fn holds_messages(&self) -> bool {
        self.durable < self.silent_until
    }

    pub fn busy_for(&self) -> Option<Duration> {
        self.busy_since.map(|at| at.elapsed())
    }

    /// Lets the writer thread end.
    pub fn close(&mut self) {
        self.writer = None;
    }
}

impl<M: StateMachine> RaftThread<M> {
    /// The batch that makes everything written so far durable.
    fn covering_batch(&self) -> u64 {
        self.disk.started + u64::from(self.node.store().has_changes())
    }

    pub(super) fn after_sync(&mut self, action: AfterSync) {
        let batch = self.covering_batch();
        self.disk.waiting.push_back((batch, action));
    }

    /// For a `Ready` that needs no sync. It does not wait for a batch that the driver began for
    /// its own sake: the node knows nothing of that one, and would be silent for as long as it took.
    pub(super) fn after_earlier_readies(&mut self, action: AfterSync) {
        let waiting = &mut self.disk.waiting;
        let last = waiting.iter().rposition(|(_, action)| matches!(action, AfterSync::Ready(..)));
        let (place, batch) = last.map_or((0, 0), |at| (at + 1, waiting[at].0));
        waiting.insert(place, (batch.max(self.disk.silent_until), action));
    }

    pub(super) fn answer_once_synced<T: Send + 'static>(
        &mut self,
        responder: Responder<T>,
        result: Result<T, Error>,
    ) {
        self.after_sync(AfterSync::Answer(Box::new(|| responder.send(result))));
    }

    /// Keeps the member from telling anyone of what it has just written until that is durable.
    pub(super) fn hold_messages(&mut self) {
        self.disk.silent_until = self.covering_batch();
    }

    /// A commit index alone is not worth a sync while others come, since each carries it.
    fn wants_write(&self) -> bool {
        let log = self.node.store();
        let unhurried = self.disk.idle_ticks > 1 || self.shutdown.is_some();
        log.has_changes() || (unhurried && log.has_chores())
    }

    fn can_start_write(&self) -> bool {
        self.disk.busy_since.is_none() && self.wants_write()
    }

    pub(super) fn has_disk_work(&self) -> bool {
        let next = self.disk.waiting.front();
        self.can_start_write() || next.is_some_and(|(batch, _)| *batch <= self.disk.durable)
    }

    /// Whether the store has every change that was made to the log.
    pub(super) fn is_all_durable(&self) -> bool {
        self.disk.durable == self.covering_batch()
    }

    pub(super) fn is_synced(&self) -> bool {
        self.disk.busy_since.is_none() && !self.has_disk_work()
    }

    /// Calls nothing of the node's but its store, so it may run in the middle of a `Ready`.
    pub(super) fn start_write(&mut self) -> Step {
        if !self.can_start_write() {
            return Ok(());
        }
        let (batch, obsolete) = self.node.mut_store().take_batch();
        self.disk.started += 1;
        self.disk.idle_ticks = 0;
        if !obsolete.is_empty() {
            self.after_sync(AfterSync::RemoveFiles(obsolete));
        }
        let Some(writer) = &self.disk.writer else {
            self.shared.store.write(batch)?;
            self.note_durable();
            return Ok(());
        };
        self.disk.busy_since = Some(Instant::now());
        // If the writer has gone, it has left a notice that says why.
        let _ = writer.send(batch);
        Ok(())
    }

    pub(super) fn start_writer(&mut self) -> Step {
        if !self.shared.store.blocks() {
            return Ok(());
        }
        // Unlike crossbeam's, this channel does not yield before it sleeps, which on a busy machine
        // would hold up the next batch.
        let (writer, batches) = sync_channel(1);
        self.disk.writer = Some(writer);
        self.spawn("sync", move |mailbox| {
            let (store, mut checked) = (&*mailbox.shared.store, Instant::now());
            loop {
                match batches.recv_timeout(CHECK_EVERY) {
                    Ok(batch) => {
                        let start = Instant::now();
                        // Never retried: after a failed sync, nobody knows what the disk holds.
                        store.write(batch)?;
                        mailbox.notify(Notice::Synced(start.elapsed()));
                    }
                    Err(RecvTimeoutError::Timeout) => {}
                    Err(RecvTimeoutError::Disconnected) => return Ok(()),
                }
                if checked.elapsed() >= CHECK_EVERY {
                    check(store)?;
                    checked = Instant::now();
                }
            }
        })
    }

    fn note_durable(&mut self) {
        self.disk.durable = self.disk.started;
        let cache_bytes = self.options.cache_bytes as u64;
        self.node.mut_store().synced(cache_bytes);
    }

    pub(super) fn on_synced(&mut self, took: Duration) -> Step {
        self.figures.sync_latency.record(took, 1);
        self.disk.busy_since = None;
        self.disk.last_sync = took;
        self.note_durable();
        self.release_synced()
    }

    pub(super) fn persist(&mut self) -> Step {
        self.start_write()?;
        self.release_synced()
    }

    fn release_synced(&mut self) -> Step {
        let durable = self.disk.durable;
        while let Some((_, action)) = self.disk.waiting.pop_front_if(|w| w.0 <= durable) {
            match action {
                AfterSync::Ready(number, messages) => {
                    self.node.on_persist_ready(number);
                    self.send(messages)?;
                }
                AfterSync::Send(messages) => self.send(messages)?,
                AfterSync::Restore(snapshot) => self.restore(&snapshot)?,
                AfterSync::RemoveFiles(files) => self.remove_files(files)?,
                AfterSync::Answer(answer) => answer(),
            }
        }
        Ok(())
    }

    /// Removing a large file is slow, so it has a thread of its own.
    pub(super) fn remove_files(&mut self, files: Vec<u64>) -> Step {
        self.spawn("remove", move |mailbox| {
            let remove = |id| mailbox.shared.store.remove_file(id);
            Ok(files.into_iter().try_for_each(remove)?)
        })
    }
}

/// Call it between batches: a snapshot's file is removed only once a batch has replaced its record.
fn check(store: &dyn Store) -> Result<(), StoreError> {
    store.check()?;
    let saved = SavedState::load(&store.records()?)?;
    let snapshot = saved.as_ref().and_then(SavedState::copy);
    snapshot.map_or(Ok(()), |snapshot| store.open_file(snapshot.file.id).map(drop))
}
