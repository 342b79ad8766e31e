//! Every way in to the Raft thread. None of them waits for it.

use std::io::{self, Read};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, PoisonError, RwLock, RwLockReadGuard};
use std::time::Duration;

use bytes::Bytes;
use crossbeam_channel::{Receiver, Sender, unbounded};
use raft::SnapshotStatus;

use super::log::announced_size;
use super::log::records::{SavedState, StateFile, StoredSnapshot};
use super::member::RaftThread;
use super::queue::Queue;
use super::reply::Responder;
use super::shared::{Budget, Shared};
use super::state_file::StateWriter;
use super::{Applied, Error, StateMachine, StopReason, TransferPhase};
use crate::common::payload;
use crate::transport::Inbox;
use crate::{Checkpoint, Envelope, MemberId, ReleaseLine};

/// Work for the Raft thread. It is called once: with the member, or with why it cannot run.
pub type Call<M> = Box<dyn FnOnce(Result<&mut RaftThread<M>, Error>) + Send>;

pub struct Proposal<T> {
    pub command: Bytes,
    pub gate: Option<ReleaseLine>,
    pub responder: Responder<Applied<T>>,
}

/// What comes from outside, and is turned away when there is too much of it.
pub enum Input<M: StateMachine> {
    Messages(Vec<Envelope>, usize),
    Unreachable(MemberId),
    Propose(Proposal<M::Output>),
    Read(Call<M>),
    Admin(Call<M>),
    /// There is a notice to read.
    Wake,
}

/// The end of work that the member started or agreed to. These must not be lost, and are few:
/// one for each piece of work under way.
pub enum Notice<M> {
    Synced(Duration),
    /// `None` if it was abandoned.
    SnapshotTaken(Option<SavedState>),
    SnapshotSent(MemberId, u64, SnapshotStatus),
    SnapshotReceived(Box<Envelope>, StoredSnapshot),
    Restored(M, u64),
    Shutdown,
    Stop(StopReason),
}

pub struct Mailbox<M: StateMachine> {
    pub shared: Arc<Shared>,
    /// The budgets bound it.
    pub inputs: Queue<Input<M>>,
    notice_sender: Sender<Notice<M>>,
    receiving_snapshot: Mutex<()>,
}

impl<M: StateMachine> Mailbox<M> {
    pub fn new(shared: Shared) -> (Arc<Self>, Receiver<Notice<M>>) {
        let (notice_sender, notices) = unbounded();
        let mailbox = Self {
            shared: Arc::new(shared),
            inputs: Queue::new(),
            notice_sender,
            receiving_snapshot: Mutex::new(()),
        };
        (Arc::new(mailbox), notices)
    }

    /// The budget that an input draws on, and how much.
    fn price(&self, input: &Input<M>) -> (&Budget, usize) {
        let shared = &*self.shared;
        let (budget, bytes) = match input {
            Input::Messages(_, bytes) => (&shared.messages, *bytes),
            Input::Unreachable(_) | Input::Wake => (&shared.messages, 0),
            Input::Propose(proposal) => (&shared.requests, proposal.command.len()),
            Input::Read(_) => (&shared.requests, 0),
            Input::Admin(_) => (&shared.admin, 0),
        };
        (budget, budget.cost(bytes))
    }

    pub fn submit(&self, input: Input<M>) {
        if self.shared.is_closed() {
            return self.turn_away(input, Error::Stopped);
        }
        let (budget, cost) = self.price(&input);
        if !budget.acquire(cost) {
            return self.turn_away(input, Error::Overloaded);
        }
        if let Err(input) = self.inputs.push(input) {
            self.turn_away(input, Error::Stopped);
        }
    }

    /// Gives back what an input cost.
    pub fn refund(&self, input: &Input<M>) {
        let (budget, cost) = self.price(input);
        budget.release(cost);
    }

    pub fn turn_away(&self, input: Input<M>, error: Error) {
        match input {
            Input::Messages(envelopes, _) => {
                let dropped = envelopes.len() as u64;
                self.shared.dropped_messages.fetch_add(dropped, Relaxed);
            }
            Input::Propose(proposal) => proposal.responder.send(Err(self.shared.counted(error))),
            Input::Read(call) | Input::Admin(call) => call(Err(self.shared.counted(error))),
            Input::Unreachable(_) | Input::Wake => {}
        }
    }

    /// Turns away everything queued, and everything to come.
    pub fn close(&self) {
        self.shared.close();
        for input in self.inputs.close() {
            self.turn_away(input, Error::Stopped);
        }
    }

    pub fn notify(&self, notice: Notice<M>) {
        // If this is turned away the thread has other inputs, and then looks for notices anyway.
        if self.notice_sender.send(notice).is_ok() {
            self.submit(Input::Wake);
        }
    }

    /// Saves a snapshot's state to a new file. A failure of the store stops the member.
    fn stage(
        &self,
        from: MemberId,
        index: u64,
        size: u64,
        body: &mut dyn Read,
    ) -> io::Result<StateFile> {
        let (store, id) = (&*self.shared.store, self.shared.new_file_id());
        let on_chunk = self.shared.track(TransferPhase::Receiving, Some(from), index, size);
        let staged = StateWriter::create(store, id, on_chunk).and_then(|mut writer| {
            let copied = io::copy(&mut body.take(size.saturating_add(1)), &mut writer);
            writer.check()?;
            match copied {
                Ok(copied) if copied == size => writer.finish().map(Ok),
                Ok(_) => Ok(Err(invalid("the snapshot is not of the size announced"))),
                Err(error) => Ok(Err(error)),
            }
        });
        let staged = staged.unwrap_or_else(|error| {
            self.notify(Notice::Stop(error.into()));
            Err(io::Error::other(Error::Stopped))
        });
        // A file that cannot be removed now is removed at the next start.
        staged.inspect_err(|_| drop(store.remove_file(id)))
    }
}

fn invalid(why: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, why)
}

/// The transport's way in.
pub struct Entrance<M: StateMachine>(RwLock<Option<Arc<Mailbox<M>>>>);

impl<M: StateMachine> Entrance<M> {
    pub fn new(mailbox: Arc<Mailbox<M>>) -> Self {
        Self(RwLock::new(Some(mailbox)))
    }

    /// Waits for the calls under way. After that, no transport keeps the member's store open.
    pub fn shut(&self) {
        self.0.write().unwrap_or_else(PoisonError::into_inner).take();
    }

    fn enter(&self) -> RwLockReadGuard<'_, Option<Arc<Mailbox<M>>>> {
        self.0.read().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<M: StateMachine> Inbox for Entrance<M> {
    fn deliver(&self, mut envelopes: Vec<Envelope>) {
        // A snapshot that comes this way has no state with it.
        envelopes.retain(|envelope| envelope.snapshot().is_none());
        let messages = envelopes.iter().filter_map(Envelope::raft_message);
        let bytes: u64 = messages.flat_map(|m| m.entries.iter()).map(payload).sum();
        if let Some(mailbox) = &*self.enter() {
            mailbox.submit(Input::Messages(envelopes, bytes as usize));
        }
    }

    fn unreachable(&self, peer: MemberId) {
        if let Some(mailbox) = &*self.enter() {
            mailbox.submit(Input::Unreachable(peer));
        }
    }

    fn receive_snapshot(&self, envelope: Envelope, body: &mut dyn Read) -> io::Result<()> {
        let entered = self.enter();
        let mailbox = entered.as_ref().filter(|m| !m.shared.is_closed());
        let mailbox = mailbox.ok_or_else(|| io::Error::other(Error::Stopped))?;
        let _only_one = (mailbox.receiving_snapshot.try_lock())
            .map_err(|_| io::Error::other("another snapshot is being received"))?;
        let snapshot = envelope.snapshot();
        let snapshot = snapshot.ok_or_else(|| invalid("the message holds no snapshot"))?;
        let (checkpoint, data) = Checkpoint::from_snapshot(snapshot).map_err(io::Error::other)?;
        let size = announced_size(&data).ok_or_else(|| invalid("unknown snapshot format"))?;
        let file = mailbox.stage(envelope.from(), checkpoint.index(), size, body)?;
        let stored = StoredSnapshot::new(checkpoint, file);
        mailbox.notify(Notice::SnapshotReceived(Box::new(envelope), stored));
        Ok(())
    }
}
