//! The routes' end of the adapter: it queues a request, and says what its ending means.

use std::collections::BTreeMap;
use std::io::Write;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use raft_ext_core::{
    Change, EmergencyRecord, Epoch, Event, MemberId, Node, Outcome, Plan, PlanRequest, Quarantine,
    Refusal, SignedPlan, Status,
};
use tokio::sync::mpsc::{self, error::TrySendError};
use tokio::sync::oneshot;

use super::errands::{Awaited, Ending, READ_PREFIX};
use super::{QuarantineStore, RecentEvents, Work};
use crate::export::ExportWriter;
use crate::failure::{BoxError, Failure, FailureKind, Result};
use crate::forms::EventView;
use crate::report::Report;
use crate::server::member::no_backups;
use crate::server::{BackupWriter, LocalMember};

/// How long a request may take, from when it is queued.
const PATIENCE: Duration = Duration::from_secs(30);
/// How long a change waits for the member to hold all that was acknowledged.
const CATCH_UP: Duration = Duration::from_secs(2);

type Backups = dyn Fn(&mut dyn Write) -> Result<(), BoxError> + Send + Sync;

/// The [`LocalMember`] of a loop that has a [`LoopAdapter`](super::LoopAdapter). Your own routes can
/// use a clone of it too.
#[derive(derive_more::Debug)]
#[debug("LoopMember")]
pub struct LoopMember<S: QuarantineStore> {
    shared: Arc<Shared<S>>,
    backups: Option<Arc<Backups>>,
}

struct Shared<S: QuarantineStore> {
    queue: mpsc::Sender<Work<S>>,
    wake: Box<dyn Fn() + Send + Sync>,
    events: RecentEvents,
    refusals: Mutex<BTreeMap<&'static str, u64>>,
    reads_begun: AtomicU64,
}

impl<S: QuarantineStore> Clone for LoopMember<S> {
    fn clone(&self) -> Self {
        Self { shared: self.shared.clone(), backups: self.backups.clone() }
    }
}

fn unknown(why: &str) -> Failure {
    let message = format!("the outcome is unknown: {why}; check before trying again");
    Failure::new(FailureKind::Unknown, "unknown", message)
}

fn unanswered() -> Failure {
    unknown("the member stopped, or gave no answer in time")
}

impl<S: QuarantineStore> LoopMember<S> {
    pub(super) fn new(
        queue: mpsc::Sender<Work<S>>,
        wake: Box<dyn Fn() + Send + Sync>,
        events: RecentEvents,
    ) -> Self {
        let (refusals, reads_begun) = Default::default();
        let shared = Arc::new(Shared { queue, wake, events, refusals, reads_begun });
        Self { shared, backups: None }
    }

    /// Has `write` give the state machine's state as it is, in your `cli::BackupFormat`. It may
    /// block. Unless the backup is local, every acknowledged write has been applied by then.
    pub fn with_backups(
        self,
        write: impl Fn(&mut dyn Write) -> Result<(), BoxError> + Send + Sync + 'static,
    ) -> Self {
        Self { backups: Some(Arc::new(write)), ..self }
    }

    /// Runs `work` on the loop, for instance to [set the operators](Node::set_operators). What it
    /// gives may be ahead of the disk.
    pub async fn with_node<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Node<S>) -> T + Send + 'static,
    ) -> Result<T> {
        let (reply, answer) = oneshot::channel();
        self.ask(Box::new(move |node, _| drop(reply.send(work(node)))), answer).await
    }

    fn with_node_blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Node<S>) -> T + Send + 'static,
    ) -> Result<T> {
        let (reply, answer) = std::sync::mpsc::channel();
        self.queue(Box::new(move |node, _| drop(reply.send(work(node)))))?;
        answer.recv_timeout(PATIENCE).map_err(|_| unanswered())
    }

    /// A change is checked here first, and must not be refused by a registry that lacks one that was
    /// acknowledged. If the read fails, the change's own refusal says why.
    async fn catch_up(&self) {
        tokio::time::timeout(CATCH_UP, self.confirm_read()).await.ok();
    }

    async fn run(
        &self,
        start: impl FnOnce(&mut Node<S>) -> Result<Awaited, Refusal> + Send + 'static,
    ) -> Result<Ending> {
        let (reply, answer) = oneshot::channel();
        let work: Work<S> = Box::new(move |node, errands| errands.begin(reply, || start(node)));
        self.ask(work, answer).await?.map_err(|refusal| self.counted(refusal))
    }

    /// Once a request is queued, only the node's own refusal shows that it had no effect.
    async fn ask<T>(&self, work: Work<S>, answer: oneshot::Receiver<T>) -> Result<T> {
        self.queue(work)?;
        let answer = tokio::time::timeout(PATIENCE, answer).await;
        answer.ok().and_then(Result::ok).ok_or_else(unanswered)
    }

    fn queue(&self, work: Work<S>) -> Result<()> {
        self.shared.queue.try_send(work).map_err(|error| match error {
            TrySendError::Full(_) => self.counted(Refusal::Busy),
            TrySendError::Closed(_) => {
                let message = "this member has stopped; use another";
                Failure::new(FailureKind::Transient, "stopped", message)
            }
        })?;
        (self.shared.wake)();
        Ok(())
    }

    fn refusals(&self) -> MutexGuard<'_, BTreeMap<&'static str, u64>> {
        self.shared.refusals.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn counted(&self, refusal: Refusal) -> Failure {
        *self.refusals().entry(refusal.code()).or_default() += 1;
        refusal.into()
    }
}

impl<S: QuarantineStore> LocalMember for LoopMember<S> {
    async fn status(&self) -> Result<Status> {
        self.with_node(|node| node.status()).await.map_err(Failure::harmless)
    }

    async fn report(&self) -> Result<Report> {
        let mut report = Report::from(self.status().await?);
        self.refusals().iter().for_each(|(code, count)| report.add_refusals(code, *count));
        Ok(report)
    }

    fn events(&self) -> Vec<EventView> {
        self.shared.events.lock().iter().cloned().collect()
    }

    async fn confirm_read(&self) -> Result<(Epoch, u64)> {
        let number = self.shared.reads_begun.fetch_add(1, Relaxed);
        let context = [READ_PREFIX, &number.to_be_bytes()].concat();
        let read = self.run(move |node| {
            node.read_index(context.clone())?;
            Ok(Awaited::Read { context, epoch: node.epoch() })
        });
        match read.await.map_err(Failure::harmless)? {
            Ending::Read(epoch, index) => Ok((epoch, index)),
            _ => unreachable!("a read ends as one"),
        }
    }

    async fn change(&self, change: Change) -> Result<u64> {
        self.catch_up().await;
        let ending = self.run(|node| node.propose_change(change).map(Awaited::event)).await?;
        let Ending::Event(Event::ChangeEnded { outcome, .. }) = ending else {
            unreachable!("a change ends with its event")
        };
        match outcome {
            Outcome::Applied { index } => Ok(index),
            Outcome::Refused(refusal) => Err(self.counted(refusal)),
            _ => Err(unknown("contact with the leader was lost")),
        }
    }

    async fn check_change(&self, change: Change) -> Result<()> {
        self.catch_up().await;
        let checked = self.with_node(move |node| node.check_change(&change)).await;
        checked.map_err(Failure::harmless)?.map_err(|refusal| self.counted(refusal))
    }

    async fn transfer_leader(&self, to: MemberId) -> Result<()> {
        self.run(move |node| node.transfer_leader(to).map(|()| Awaited::Leader(to))).await.map(drop)
    }

    async fn found(&self) -> Result<()> {
        self.run(|node| node.found().map(|()| Awaited::disk(node))).await.map(drop)
    }

    async fn plan_emergency(&self, request: PlanRequest) -> Result<Plan> {
        let is_rehearsal = request.is_rehearsal();
        let planning = self.run(move |node| {
            Ok(Awaited::Event { request: node.plan_emergency(request)?, is_rehearsal })
        });
        match planning.await.map_err(Failure::harmless)? {
            Ending::Event(Event::Planned { result, .. }) => {
                result.map(|plan| *plan).map_err(|refusal| self.counted(refusal))
            }
            _ => unreachable!("planning ends with its event"),
        }
    }

    async fn apply_emergency(&self, plan: SignedPlan) -> Result<Epoch> {
        match self.run(|node| node.apply_emergency(plan).map(Awaited::event)).await? {
            Ending::Event(Event::EmergencyEnded { result, .. }) => {
                result.map_err(|refusal| self.counted(refusal))
            }
            _ => unreachable!("an emergency ends with its event"),
        }
    }

    async fn latest_record(&self) -> Result<Option<EmergencyRecord>> {
        let (reply, record) = oneshot::channel();
        let persisted = self.run(|node| {
            drop(reply.send(node.latest_record()));
            Ok(Awaited::disk(node))
        });
        persisted.await.map_err(Failure::harmless)?;
        Ok(record.await.expect("it was sent before the wait began"))
    }

    async fn accept_record(&self, record: EmergencyRecord) -> Result<()> {
        self.run(|node| node.accept_record(record).map(|()| Awaited::disk(node))).await.map(drop)
    }

    async fn take_backup(&self, is_local: bool) -> Result<impl Into<BackupWriter>> {
        let (write, member) = (self.backups.clone().ok_or_else(no_backups)?, self.clone());
        let read_in = if is_local { None } else { Some(self.confirm_read().await?.0) };
        let writer: BackupWriter = Box::new(move |out| {
            write(out)?;
            // An emergency may have emptied the state machine since the read.
            match read_in {
                Some(epoch) if member.with_node_blocking(|node| node.epoch())? != epoch => {
                    Err("the member entered another epoch during the backup; take another".into())
                }
                _ => Ok(()),
            }
        });
        Ok(writer)
    }

    fn quarantines(&self) -> Result<Vec<Quarantine>, BoxError> {
        self.with_node_blocking(|node| node.store().quarantines())?
    }

    fn write_quarantine(&self, out: &mut ExportWriter<'_>) -> Result<(), BoxError> {
        let epoch = out.quarantine().epoch;
        self.with_node_blocking(move |node| node.store().export_quarantine(epoch))??(out)
    }

    fn delete_quarantine(&self, epoch: Epoch) -> Result<(), BoxError> {
        self.with_node_blocking(move |node| node.mut_store().delete_quarantine(epoch))?
    }
}
