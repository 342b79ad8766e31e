//! Every way in to a member. None of them waits for a step.

use std::io::{self, Read};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::queue::{Queue, Taker};
use crate::common::payload;
use crate::driver::error::guarded;
use crate::driver::job::{Job, Notice};
use crate::driver::log::announced_size;
use crate::driver::log::records::StoredSnapshot;
use crate::driver::shared::Shared;
use crate::driver::state_file::write_state;
use crate::driver::step::input::Input;
use crate::driver::{Error, StateMachine, Transfer, TransferPhase::Receiving};
use crate::transport::Inbox;
use crate::{Checkpoint, Envelope, MemberId};

pub struct Mailbox<M: StateMachine> {
    pub(super) shared: Arc<Shared>,
    /// The budgets bound it.
    pub(super) queue: Queue<Input<M>, Notice<M>>,
    receiving_snapshot: Mutex<()>,
}

impl<M: StateMachine> Mailbox<M> {
    pub(super) fn new(shared: Arc<Shared>) -> Self {
        Self { shared, queue: Queue::new(), receiving_snapshot: Mutex::new(()) }
    }

    /// Says whether it is the first to be queued for the next step.
    pub(super) fn submit(&self, input: Input<M>, taker: Taker) -> bool {
        let (budget, cost) = input.price(&self.shared);
        if !budget.acquire(cost) {
            let error = if self.shared.is_closed() { Error::Stopped } else { Error::Overloaded };
            input.turn_away(error, &self.shared);
            return false;
        }
        let pushed = self.queue.push(input, taker);
        pushed.map_err(|input| input.turn_away(Error::Stopped, &self.shared)) == Ok(true)
    }

    pub(super) fn submit_envelopes(&self, mut envelopes: Vec<Envelope>, taker: Taker) {
        // A snapshot that comes this way has no state with it.
        envelopes.retain(|envelope| envelope.snapshot().is_none());
        let messages = envelopes.iter().filter_map(Envelope::raft_message);
        let bytes: u64 = messages.flat_map(|m| m.entries.iter()).map(payload).sum();
        self.submit(Input::Messages(envelopes, bytes as usize), taker);
    }

    /// Turns away everything queued, and everything to come.
    pub(super) fn close(&self) {
        self.shared.close();
        let (inputs, _) = self.queue.close();
        inputs.into_iter().for_each(|input| input.turn_away(Error::Stopped, &self.shared));
    }

    pub fn notify(&self, notice: Notice<M>) {
        self.queue.notify(notice, Taker::RaftThread);
    }

    /// Does a job on this thread. `took` is asked how long a write has taken.
    pub fn run(&self, job: Job<M>, took: impl FnOnce() -> Duration) -> Notice<M> {
        guarded(|| job.run(&self.shared, took)).flatten().unwrap_or_else(Notice::Stop)
    }
}

fn invalid(why: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, why)
}

impl<M: StateMachine> Inbox for Mailbox<M> {
    fn deliver(&self, envelopes: Vec<Envelope>) {
        self.submit_envelopes(envelopes, Taker::RaftThread);
    }

    fn unreachable(&self, peer: MemberId) {
        self.submit(Input::Unreachable(peer), Taker::RaftThread);
    }

    fn receive_snapshot(&self, envelope: Envelope, body: &mut dyn Read) -> io::Result<()> {
        if self.shared.is_closed() {
            return Err(io::Error::other(Error::Stopped));
        }
        let _only_one = (self.receiving_snapshot.try_lock())
            .map_err(|_| io::Error::other("another snapshot is being received"))?;
        let snapshot =
            envelope.snapshot().ok_or_else(|| invalid("the message holds no snapshot"))?;
        let (checkpoint, data) = Checkpoint::from_snapshot(snapshot).map_err(io::Error::other)?;
        let size = announced_size(&data).ok_or_else(|| invalid("unknown snapshot format"))?;
        let (phase, peer, index) = (Receiving, Some(envelope.from()), checkpoint.index());
        let transfer = Transfer { phase, peer, index, done_bytes: 0, total_bytes: size };
        let (shared, mut on_chunk) = (&self.shared, self.shared.track(transfer));
        let staged = write_state(&*shared.store, shared.new_file_id(), &mut on_chunk, |out| {
            let is_whole = io::copy(&mut body.take(size.saturating_add(1)), out)? == size;
            is_whole.then_some(()).ok_or(invalid("the snapshot is not of the size announced"))
        });
        // A failure of the store stops the member.
        let staged = staged.map_err(|error| self.notify(Notice::Stop(error.into())));
        let file = staged.map_err(|()| io::Error::other(Error::Stopped))??;
        let stored = StoredSnapshot::new(checkpoint, file);
        self.notify(Notice::SnapshotReceived(Box::new(envelope), stored));
        Ok(())
    }
}
