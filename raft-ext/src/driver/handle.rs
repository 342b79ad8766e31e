use std::fmt;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use bytes::Bytes;

use super::mailbox::{Call, Input, Mailbox, Notice, Proposal};
use super::member::{RaftThread, Wait};
use super::reply::{self, Responder};
use super::watchdog::Watchdog;
use super::{
    Applied, Backup, Export, Leadership, Metrics, Options, Reply, StateMachine, StopReason,
    Stopped, Subscription, TimedEvent,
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
/// `member` comes from [`start`](super::start), with the `Counter` of [`StateMachine`]'s example.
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
pub struct Handle<M: StateMachine>(Arc<Running<M>>);

struct Running<M: StateMachine> {
    mailbox: Arc<Mailbox<M>>,
    thread: Option<JoinHandle<()>>,
    watchdog: Arc<Watchdog>,
}

impl<M: StateMachine> Handle<M> {
    pub(super) fn new(
        mailbox: Arc<Mailbox<M>>,
        thread: JoinHandle<()>,
        watchdog: Arc<Watchdog>,
    ) -> Self {
        let thread = Some(thread);
        Self(Arc::new(Running { mailbox, thread, watchdog }))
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
        let (call, reply) = call(|member, responder| responder.send(member.query(query)));
        self.0.mailbox.submit(Input::Read(call));
        reply
    }

    /// Reads this member's state as it is. That needs no quorum, and may be stale or, after an
    /// emergency, no part of the cluster's history.
    pub fn read_local<R: Send + 'static>(
        &self,
        query: impl FnOnce(&M) -> R + Send + 'static,
    ) -> Reply<Applied<R>> {
        self.wait(Wait::Machine, |member, responder| responder.send(member.query(query)))
    }

    /// Captures a state that includes every write acknowledged before this call, on any member.
    /// The member goes on serving while you [write it out](Backup::write_to).
    pub fn backup(&self) -> Reply<Backup> {
        let (call, reply) = call(|member, responder| responder.send(member.backup(true)));
        self.0.mailbox.submit(Input::Read(call));
        reply
    }

    /// Captures this member's state as it is. That needs no quorum, and may be stale or, after an
    /// emergency, no part of the cluster's history.
    pub fn backup_local(&self) -> Reply<Backup> {
        self.wait(Wait::Machine, |member, responder| responder.send(member.backup(false)))
    }

    /// Changes the membership, the commit rule or the cluster version, and gives the index of
    /// the change once it has settled.
    pub fn change(&self, change: Change) -> Reply<u64> {
        self.wait(Wait::Registry, |member, responder| member.change(change, responder))
    }

    /// Says whether a change would be refused, and changes nothing.
    pub fn check_change(&self, change: Change) -> Reply<()> {
        self.wait(Wait::Registry, move |member, responder| {
            responder.send(member.check_change(&change))
        })
    }

    /// Asks that a voter lead, and answers once it does.
    pub fn transfer_leader(&self, to: MemberId) -> Reply<()> {
        self.admin(move |member, responder| member.transfer_leader(to, responder))
    }

    /// Starts an election now, without waiting for a time-out.
    pub fn campaign(&self) -> Reply<()> {
        self.admin(|member, responder| responder.send(member.campaign()))
    }

    /// Probes the members for an election time-out and drafts an emergency. It changes nothing.
    pub fn plan_emergency(&self, request: PlanRequest) -> Reply<Plan> {
        self.admin(|member, responder| member.plan_emergency(request, responder))
    }

    /// Carries out a plan that this member drafted, and gives the new epoch.
    pub fn apply_emergency(&self, plan: SignedPlan) -> Reply<Epoch> {
        self.admin(move |member, responder| member.apply_emergency(plan, responder))
    }

    /// The record of the newest emergency that this member took part in or was fenced by.
    pub fn latest_record(&self) -> Reply<Option<EmergencyRecord>> {
        self.admin(RaftThread::latest_record)
    }

    /// Acts on a record that was carried here by hand, as on one from a peer, and answers once
    /// what that changed is durable.
    pub fn accept_record(&self, record: EmergencyRecord) -> Reply<()> {
        self.admin(move |member, responder| member.accept_record(record, responder))
    }

    /// Replaces the operators' keys, or says why [the node](crate::Node::set_operators) will not.
    pub fn set_operators(&self, operators: Vec<Operator>) -> Reply<Result<(), StartError>> {
        self.admin(|member, responder| responder.send(Ok(member.set_operators(operators))))
    }

    /// Takes a snapshot and compacts the log, and gives the snapshot's index once it is durable.
    pub fn snapshot(&self) -> Reply<u64> {
        self.admin(RaftThread::request_snapshot)
    }

    /// This member's view of the cluster. It needs no quorum.
    pub fn status(&self) -> Reply<Status> {
        self.admin(|member, responder| responder.send(Ok(member.status())))
    }

    /// This member's figures.
    pub fn metrics(&self) -> Reply<Metrics> {
        self.admin(|member, responder| responder.send(Ok(member.metrics())))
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

    /// What this member set aside in emergencies, oldest first. Blocks on the store.
    pub fn quarantines(&self) -> Result<Vec<Quarantine>, StoreError> {
        let all = Export::all(&self.0.mailbox.shared.store)?;
        Ok(all.iter().map(Export::quarantine).cloned().collect())
    }

    /// Opens the quarantine made on entering `epoch`. Blocks on the store.
    pub fn export_quarantine(&self, epoch: Epoch) -> Result<Option<Export>, StoreError> {
        Export::find(&self.0.mailbox.shared.store, epoch)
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
        self.0.mailbox.notify(Notice::Shutdown);
        self.0.watchdog.watch_shutdown();
        self.stopped()
    }

    /// Resolves when the member has stopped, for whatever reason.
    pub fn stopped(&self) -> Stopped {
        self.0.mailbox.shared.stopped.clone()
    }

    fn submit(&self, gate: Option<ReleaseLine>, command: Bytes) -> Reply<Applied<M::Output>> {
        let (responder, reply) = reply::channel();
        let (size, limit) = (command.len() as u64, Options::MAX_COMMAND_BYTES as u64);
        let input = Input::Propose(Proposal { command, gate, responder });
        if size > limit {
            let refusal = Refusal::TooLarge { size, limit };
            self.0.mailbox.turn_away(input, refusal.into());
        } else {
            self.0.mailbox.submit(input);
        }
        reply
    }

    fn admin<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut RaftThread<M>, Responder<T>) + Send + 'static,
    ) -> Reply<T> {
        let (call, reply) = call(work);
        self.0.mailbox.submit(Input::Admin(call));
        reply
    }

    fn wait<T: Send + 'static>(
        &self,
        wait: Wait,
        work: impl FnOnce(&mut RaftThread<M>, Responder<T>) + Send + 'static,
    ) -> Reply<T> {
        let (call, reply) = call(work);
        let queue: Call<M> = Box::new(move |member| match member {
            Ok(member) => member.wait(wait, call),
            Err(error) => call(Err(error)),
        });
        self.0.mailbox.submit(Input::Admin(queue));
        reply
    }
}

fn call<M: StateMachine, T: Send + 'static>(
    work: impl FnOnce(&mut RaftThread<M>, Responder<T>) + Send + 'static,
) -> (Call<M>, Reply<T>) {
    let (responder, reply) = reply::channel();
    let call: Call<M> = Box::new(|member| match member {
        Ok(member) => work(member, responder),
        Err(error) => responder.send(Err(error)),
    });
    (call, reply)
}

impl<M: StateMachine> Drop for Running<M> {
    fn drop(&mut self) {
        self.mailbox.notify(Notice::Stop(StopReason::Shutdown));
        // A query may have held the last handle, and a thread cannot wait for itself.
        let other = |thread: &mut JoinHandle<()>| thread.thread().id() != thread::current().id();
        if let Some(thread) = self.thread.take_if(other)
            && self.watchdog.await_end()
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

impl<M: StateMachine> fmt::Debug for Handle<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Handle").finish_non_exhaustive()
    }
}
