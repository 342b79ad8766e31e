//! Joins a `Ready` loop of the embedder's own to the routes.
//!
//! The routes run on tokio's threads, and the node belongs to the loop. So a [`LoopMember`] queues
//! each request as a closure, and the [`LoopAdapter`] runs it when the loop next asks for a `Ready`.
//! Every `Ready` passes through the adapter, and the node says which are persisted. That leaves the
//! loop nothing to report, and so no way to report it too early.

mod errands;
mod member;

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::SystemTime;

use raft_ext_core::{Epoch, Event, Node, Quarantine, Ready, Storage};
use tokio::sync::mpsc;

pub use member::LoopMember;

use crate::export::ExportWriter;
use crate::failure::BoxError;
use crate::forms::EventView;
use crate::text::unix_seconds;
use errands::Errands;

/// How many requests may wait for the loop to take them.
const MAX_QUEUED: usize = 256;
/// How many events `events` shows.
const MAX_EVENTS: usize = 256;

type Work<S> = Box<dyn FnOnce(&mut Node<S>, &mut Errands) + Send>;

/// Writes all that one quarantine holds, or fails. It runs apart from the loop, and may block.
pub type QuarantineWriter = Box<dyn FnOnce(&mut ExportWriter<'_>) -> Result<(), BoxError> + Send>;

/// A storage that shows an operator what each [`Rewind`](raft_ext_core::Rewind) had it set aside.
/// Its methods are called on the loop.
pub trait QuarantineStore: Storage + 'static {
    /// All that it holds, oldest first. Each status asks, so be quick.
    fn quarantines(&self) -> Result<Vec<Quarantine>, BoxError>;

    /// What writes the quarantine that was made on entering `epoch`.
    fn export_quarantine(&self, epoch: Epoch) -> Result<QuarantineWriter, BoxError>;

    /// Durably deletes that quarantine, if it is still there.
    fn delete_quarantine(&mut self, epoch: Epoch) -> Result<(), BoxError>;
}

/// Gives a `Ready` loop of your own the operator's tools. The loop may be a thread or a task, and
/// may persist in the background.
///
/// Take each `Ready` from [`ready`](Self::ready), and give the [`LoopMember`] to a
/// [`Service`](super::Service). An operator is answered only once the `Ready` that holds the outcome
/// is persisted, and is told that nothing happened only if that is certain.
///
/// # Example
///
/// ```
/// use std::{sync::Arc, thread, time::Duration};
///
/// use raft_ext_admin::server::{LoopAdapter, QuarantineStore, Service};
/// use raft_ext_admin::{Failure, Program};
/// use raft_ext_core::{Config, Node, Ready};
///
/// fn run<S: QuarantineStore>(config: &Config, mut node: Node<S>) -> Result<(), Failure> {
///     let (tick, this_thread) = (Duration::from_millis(100), thread::current());
///     let (mut adapter, member) = LoopAdapter::new(move || this_thread.unpark());
///     let service = Service::new(Program::new("mystore"), config, tick, member)?;
///     serve(Arc::new(service).routes());
///     loop {
///         wait_and_feed(&mut node);
///         while let Some(ready) = adapter.ready(&mut node) {
///             carry_out(&mut node, ready);
///         }
///     }
/// }
/// # fn serve(_: axum::Router) {}
/// # fn wait_and_feed<S: QuarantineStore>(_: &mut Node<S>) {}
/// # fn carry_out<S: QuarantineStore>(_: &mut Node<S>, _: Ready) {}
/// ```
#[derive(derive_more::Debug)]
#[debug("LoopAdapter")]
pub struct LoopAdapter<S: QuarantineStore> {
    queue: mpsc::Receiver<Work<S>>,
    errands: Errands,
    events: RecentEvents,
}

impl<S: QuarantineStore> LoopAdapter<S> {
    /// An adapter for one member, and its other end. `wake` is called when a request is queued. It
    /// should make the loop call [`ready`](Self::ready) soon, and must not block.
    pub fn new(wake: impl Fn() + Send + Sync + 'static) -> (Self, LoopMember<S>) {
        let ((sender, queue), events) = (mpsc::channel(MAX_QUEUED), RecentEvents::default());
        let member = LoopMember::new(sender, Box::new(wake), events.clone());
        (Self { queue, errands: Errands::default(), events }, member)
    }

    /// Takes the place of [`Node::has_ready`] and [`Node::ready`]. Call it until it gives `None`
    /// after a tick, a wake, and a report that something is persisted or applied.
    ///
    /// It sets the node's wall clock, gives it the requests that are queued, and answers those that
    /// have ended. Their events and read states are taken out of the `Ready`.
    pub fn ready(&mut self, node: &mut Node<S>) -> Option<Ready> {
        let now = SystemTime::now();
        node.set_wall_clock(unix_seconds(now));
        for work in std::iter::from_fn(|| self.queue.try_recv().ok()).take(MAX_QUEUED) {
            work(node, &mut self.errands);
        }
        self.errands.answer(node);
        let mut ready = node.has_ready().then(|| node.ready())?;
        self.errands.pick_from(&mut ready, |event| self.events.note(now, event));
        Some(ready)
    }
}

#[derive(Clone, Default)]
struct RecentEvents(Arc<Mutex<VecDeque<EventView>>>);

impl RecentEvents {
    fn lock(&self) -> MutexGuard<'_, VecDeque<EventView>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The events that clients cause would push out all that an operator looks for.
    fn note(&self, at: SystemTime, event: &Event) {
        use Event::{EntryVoided, PeersChanged, ProposalRefused, ReadFailed};
        if matches!(
            event,
            PeersChanged | ProposalRefused { .. } | ReadFailed { .. } | EntryVoided { .. }
        ) {
            return;
        }
        let mut events = self.lock();
        if events.len() == MAX_EVENTS {
            events.pop_front();
        }
        events.push_back(EventView::new(at, event));
    }
}
