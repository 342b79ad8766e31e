use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Once, Weak};
use std::thread::{self, JoinHandle};

use bytes::Bytes;

use super::mailbox::Mailbox;
use super::queue::Taker;
use super::watchdog::Watchdog;
use crate::driver::error::panic_text;
use crate::driver::job::Notice;
use crate::driver::reply::{self, Help, Responder};
use crate::driver::step::ending::Deadline;
use crate::driver::step::input::{Input, Proposal, Read, Verb, Wait};
use crate::driver::{
    Applied, Availability, Backup, Error, Export, Leadership, Metrics, Options, Reply,
    StateMachine, StopReason, Stopped, Subscription, TimedEvent,
};
use crate::store::StoreError;
use crate::{
    Change, EmergencyRecord, Epoch, MemberId, Operator, Plan, PlanRequest, Quarantine, Refusal,
    ReleaseLine, SignedPlan, StartError, Status,
};

/// A running member. Clone it freely; any member takes any request.
///
/// Only the methods on quarantines block. Dropping the last handle stops the member at once,
/// without handing over leadership, waits for its threads and closes its store. Threads that
/// outlast [`Options::stop_timeout`] are left behind.
///
/// # Example
///
/// `member` comes from [`start`](crate::driver::start), with the `Counter` of [`StateMachine`]'s example.
/// Every request gives a [`Reply`], which async code can `.await` in place of `wait`.
///
/// ```
/// # mod doc { include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/doc/mod.rs")); }
/// # let member = doc::member()?;
/// // Both are under way before either is waited for.
/// let (first, second) = (member.propose("40"), member.propose("2"));
/// assert_eq!(first.wait()?.value, Some(40));
/// let written = second.wait()?;
///
/// // A read sees every write that was acknowledged before it began.
/// let read = member.read(|counter| counter.0).wait()?;
/// assert_eq!(read.value, 42);
/// assert!(read.index >= written.index);
///
/// member.shutdown().wait();
/// # Ok::<(), raft_ext::driver::BoxError>(())
/// ```
#[derive(derive_more::Debug)]
pub struct Handle<M: StateMachine>(#[debug(skip)] Arc<Running<M>>);

struct Running<M: StateMachine> {
    mailbox: Arc<Mailbox<M>>,
    thread: Option<Watched>,
    /// `Some` if whoever awaits a reply may take the member's steps.
    help: Option<Weak<dyn Help>>,
    shutdown: Once,
}

type Watched = (JoinHandle<()>, Arc<Watchdog>);

impl<M: StateMachine> Handle<M> {
    pub(super) fn new(
        mailbox: Arc<Mailbox<M>>,
        thread: Option<Watched>,
        help: Option<Weak<dyn Help>>,
    ) -> Self {
        Self(Arc::new(Running { mailbox, thread, help, shutdown: Once::new() }))
    }

    /// Replicates a command, and answers once this member has applied it.
    pub fn propose(&self, command: impl Into<Bytes>) -> Reply<Applied<M::Output>> {
        self.submit(None, command.into())
    }

    /// Proposes a command that only binaries of `line` or later understand. It is applied on
    /// every member or on none, even if a downgrade races it.
    pub fn propose_gated(
        &self,
        line: ReleaseLine,
        command: impl Into<Bytes>,
    ) -> Reply<Applied<M::Output>> {
        self.submit(Some(line), command.into())
    }

    /// Reads a state that includes every write acknowledged before this call, on any member.
    ///
    /// `query` runs on the Raft thread, so keep it quick. If it panics, only this read fails.
    pub fn read<R: Send + 'static>(
        &self,
        query: impl FnOnce(&M) -> R + Send + 'static,
    ) -> Reply<Applied<R>> {
        self.query(Wait::Writes, query)
    }

    /// Reads this member's state as it is. That needs no quorum, and may be stale or, after an
    /// emergency, no part of the cluster's history.
    pub fn read_local<R: Send + 'static>(
        &self,
        query: impl FnOnce(&M) -> R + Send + 'static,
    ) -> Reply<Applied<R>> {
        self.query(Wait::Machine, query)
    }

    /// Captures a state that includes every write acknowledged before this call, on any member.
    /// The member goes on serving while you [write it out](Backup::write_to).
    pub fn backup(&self) -> Reply<Backup> {
        self.ask(|to| Input::Read(Wait::Writes, Read::Backup(to)))
    }

    /// Captures this member's state as it is. That needs no quorum, and may be stale or, after an
    /// emergency, no part of the cluster's history.
    pub fn backup_local(&self) -> Reply<Backup> {
        self.ask(|to| Input::Read(Wait::Machine, Read::Backup(to)))
    }

    /// Changes the membership, the commit rule or the cluster version, and gives the index of
    /// the change once it has settled.
    pub fn change(&self, change: Change) -> Reply<u64> {
        self.ask(|to| Input::Read(Wait::Registry, Read::Verb(Verb::Change(change, to).into())))
    }

    /// Says whether a change would be refused, and changes nothing.
    pub fn check_change(&self, change: Change) -> Reply<()> {
        self.ask(|to| Input::Read(Wait::Registry, Read::Verb(Verb::CheckChange(change, to).into())))
    }

    /// Asks that a voter lead, and answers once it does.
    pub fn transfer_leader(&self, to: MemberId) -> Reply<()> {
        self.verb(|responder| Verb::TransferLeader(to, responder))
    }

    /// Starts an election now, without waiting for a time-out.
    pub fn campaign(&self) -> Reply<()> {
        self.verb(Verb::Campaign)
    }

    /// Probes the members for an election time-out and drafts an emergency. It changes nothing.
    pub fn plan_emergency(&self, request: PlanRequest) -> Reply<Plan> {
        self.verb(|to| Verb::Plan(request, to))
    }

    /// Carries out a plan that this member drafted, and gives the new epoch.
    pub fn apply_emergency(&self, plan: SignedPlan) -> Reply<Epoch> {
        self.verb(|to| Verb::Emergency(plan.into(), to))
    }

    /// The record of the newest emergency that this member took part in or was fenced by.
    pub fn latest_record(&self) -> Reply<Option<EmergencyRecord>> {
        self.verb(Verb::LatestRecord)
    }

    /// Acts on a record that was carried here by hand, as on one from a peer, and answers once
    /// what that changed is durable.
    pub fn accept_record(&self, record: EmergencyRecord) -> Reply<()> {
        self.verb(|to| Verb::AcceptRecord(record.into(), to))
    }

    /// Replaces the operators' keys, or says why [the node](crate::Node::set_operators) will not.
    pub fn set_operators(&self, operators: Vec<Operator>) -> Reply<Result<(), StartError>> {
        self.verb(|to| Verb::SetOperators(operators, to))
    }

    /// Replaces the data on this member's [card](crate::Node::set_card_data). The registry shows it
    /// some time after the answer.
    pub fn set_card_data(&self, data: impl Into<Bytes>) -> Reply<()> {
        self.verb(|to| Verb::SetCardData(data.into(), to))
    }

    /// Takes a snapshot and compacts the log, and gives the snapshot's index once it is durable.
    pub fn snapshot(&self) -> Reply<u64> {
        self.verb(Verb::Snapshot)
    }

    /// This member's view of the cluster. It needs no quorum.
    pub fn status(&self) -> Reply<Status> {
        self.ask(Input::Status)
    }

    /// This member's figures.
    pub fn metrics(&self) -> Reply<Metrics> {
        self.ask(Input::Metrics)
    }

    /// The last 1,024 events, oldest first. They outlast a stop, but not the process.
    pub fn events(&self) -> Vec<TimedEvent> {
        self.0.mailbox.shared.feeds.events.kept()
    }

    /// Follows the events from now on, or [from an earlier one](Subscription::starting_at).
    pub fn subscribe_events(&self) -> Subscription<TimedEvent> {
        self.0.mailbox.shared.feeds.events.subscribe(0)
    }

    /// Gives who leads now, and then each change. A member that stops knows of no leader.
    pub fn subscribe_leadership(&self) -> Subscription<Leadership> {
        self.0.mailbox.shared.feeds.leadership.subscribe(1)
    }

    /// Gives whether this member takes reads and writes now, and then each change.
    pub fn subscribe_availability(&self) -> Subscription<Availability> {
        self.0.mailbox.shared.feeds.availability.subscribe(1)
    }

    /// What this member set aside in emergencies, oldest first. Blocks on the store.
    pub fn quarantines(&self) -> Result<Vec<Quarantine>, StoreError> {
        let all = Export::all(&self.0.mailbox.shared.store)?;
        Ok(all.iter().map(Export::quarantine).cloned().collect())
    }

    /// Opens the quarantine made on entering `epoch`. Blocks on the store.
    pub fn export_quarantine(&self, epoch: Epoch) -> Result<Option<Export>, StoreError> {
        let mut all = Export::all(&self.0.mailbox.shared.store)?.into_iter();
        Ok(all.find(|export| export.quarantine().epoch == epoch))
    }

    /// Deletes a quarantine for good, and says whether it existed. Blocks on the store.
    pub fn delete_quarantine(&self, epoch: Epoch) -> Result<bool, StoreError> {
        let deleted = self.export_quarantine(epoch)?.map(Export::delete);
        Ok(deleted.transpose()?.is_some())
    }

    /// Refuses new requests, lets those under way finish, hands over leadership and stops.
    ///
    /// That may take [`Options::request_timeout`], or two election time-outs if those are longer.
    /// If the disk hangs, it ends as [`StopReason::Stalled`] after [`Options::stop_timeout`] more.
    pub fn shutdown(&self) -> Stopped {
        let Running { mailbox, thread, shutdown, .. } = &*self.0;
        shutdown.call_once(|| {
            mailbox.notify(Notice::Shutdown);
            thread.iter().for_each(|(_, dog)| dog.watch(Deadline::of_shutdown(&mailbox.shared)));
        });
        self.stopped()
    }

    /// Resolves when the member has stopped, for whatever reason.
    pub fn stopped(&self) -> Stopped {
        self.0.mailbox.shared.feeds.stopped()
    }

    fn submit(&self, gate: Option<ReleaseLine>, command: Bytes) -> Reply<Applied<M::Output>> {
        let (size, limit) = (command.len() as u64, Options::MAX_COMMAND_BYTES as u64);
        if size > limit {
            let (responder, reply) = reply::channel();
            self.0.mailbox.shared.fail(responder, Refusal::TooLarge { size, limit });
            return reply;
        }
        self.ask(|responder| Input::Propose(Proposal { command, gate, responder }))
    }

    fn query<R: Send + 'static>(
        &self,
        wait: Wait,
        query: impl FnOnce(&M) -> R + Send + 'static,
    ) -> Reply<Applied<R>> {
        // A query only borrows the machine, so it cannot leave the state half changed.
        let run = |Applied { value: machine, epoch, index }: Applied<&M>| {
            let value = catch_unwind(AssertUnwindSafe(|| query(machine)));
            let value = value.map_err(|payload| Error::QueryPanicked(panic_text(&*payload)))?;
            Ok(Applied { value, epoch, index })
        };
        self.ask(|responder| {
            let read = Read::Query(Box::new(move |state, shared| {
                let result = state.and_then(run);
                let is_served = result.is_ok();
                shared.answer(responder, result);
                is_served
            }));
            Input::Read(wait, read)
        })
    }

    fn verb<T>(&self, verb: impl FnOnce(Responder<T>) -> Verb) -> Reply<T> {
        self.ask(|responder| Input::Verb(Box::new(verb(responder))))
    }

    fn ask<T>(&self, input: impl FnOnce(Responder<T>) -> Input<M>) -> Reply<T> {
        let (responder, reply) = reply::channel();
        let Running { mailbox, help, .. } = &*self.0;
        let taker = if help.is_some() { Taker::Poller } else { Taker::RaftThread };
        let is_first = mailbox.submit(input(responder), taker);
        reply.helping(help.as_ref().filter(|_| is_first).cloned())
    }
}

impl<M: StateMachine> Drop for Running<M> {
    fn drop(&mut self) {
        self.mailbox.notify(Notice::Stop(StopReason::Shutdown));
        // A query may have held the last handle, and a thread cannot wait for itself.
        if let Some((thread, watchdog)) = self.thread.take()
            && thread.thread().id() != thread::current().id()
            && !self.mailbox.queue.is_helped_by_this_thread()
            && watchdog.await_end(Deadline::of_stop(&StopReason::Shutdown, &self.mailbox.shared))
        {
            // A panic has been reported through `stopped`.
            let _ = thread.join();
        }
    }
}

impl<M: StateMachine> Clone for Handle<M> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}
