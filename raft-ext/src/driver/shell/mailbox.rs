//! Every way in to a member. None of them waits for a step.

use std::io::{self, Read};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::queue::Queue;
use crate::common::payload;
use crate::driver::error::guarded;
use crate::driver::job::{Job, Notice};
use crate::driver::log::announced_size;
use crate::driver::log::records::{StateFile, StoredSnapshot};
use crate::driver::shared::Shared;
use crate::driver::state_file::StateWriter;
use crate::driver::step::input::Input;
use crate::driver::{Error, StateMachine, TransferPhase};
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

    pub(super) fn submit(&self, input: Input<M>) {
        let (budget, cost) = input.price(&self.shared);
        if !budget.acquire(cost) {
            let error = if self.shared.is_closed() { Error::Stopped } else { Error::Overloaded };
            input.turn_away(error, &self.shared);
        } else if let Err(input) = self.queue.push(input) {
            input.turn_away(Error::Stopped, &self.shared);
        }
    }

    /// Turns away everything queued, and everything to come.
    pub(super) fn close(&self) {
        self.shared.close();
        let (inputs, _) = self.queue.close();
        inputs.into_iter().for_each(|input| input.turn_away(Error::Stopped, &self.shared));
    }

    pub fn notify(&self, notice: Notice<M>) {
        self.queue.notify(notice);
    }

    /// Does a job on this thread. `took` is asked how long a write has taken.
    pub fn run(&self, job: Job<M>, took: impl FnOnce() -> Duration) -> Notice<M> {
        guarded(|| job.run(&self.shared, took)).flatten().unwrap_or_else(Notice::Stop)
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

impl<M: StateMachine> Inbox for Mailbox<M> {
    fn deliver(&self, mut envelopes: Vec<Envelope>) {
        // A snapshot that comes this way has no state with it.
        envelopes.retain(|envelope| envelope.snapshot().is_none());
        let messages = envelopes.iter().filter_map(Envelope::raft_message);
        let bytes: u64 = messages.flat_map(|m| m.entries.iter()).map(payload).sum();
        self.submit(Input::Messages(envelopes, bytes as usize));
    }

    fn unreachable(&self, peer: MemberId) {
        self.submit(Input::Unreachable(peer));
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
        let file = self.stage(envelope.from(), checkpoint.index(), size, body)?;
        let stored = StoredSnapshot::new(checkpoint, file);
        self.notify(Notice::SnapshotReceived(Box::new(envelope), stored));
        Ok(())
    }
}
