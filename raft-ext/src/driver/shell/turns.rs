//! Which thread takes a member's next step.
//!
//! Waking the Raft thread costs more than most steps do. So while it has nothing to do, a thread
//! that brings an input may take the step itself, as a *helper*. Steps never overlap, and the Raft
//! thread gets whatever a helper leaves, the stopping of the member included.
//!
//! A step may wait for the state machine or read the disk. So only the member's own threads help:
//! its writer, and its transport's readers. But if neither the store nor the machine ever blocks,
//! so does whoever awaits a reply, and a *neighbour*: a member in this process that has sent to it.
//!
//! Nobody helps within a call to a [`Handle`](super::handle::Handle) or to [`Inbox::deliver`], whose
//! caller may hold a lock that the step needs.

use std::cell::RefCell;
use std::io::{self, Read};
use std::sync::{Arc, Mutex, PoisonError, RwLock, Weak};
use std::task::Waker;
use std::time::{Duration, Instant, SystemTime};

use super::idling::Idling;
use super::mailbox::Mailbox;
use super::queue::Taker;
use super::runner::Runner;
use crate::common::lock;
use crate::driver::job::Notice;
use crate::driver::reply::Help;
use crate::driver::step::host::Host;
use crate::driver::step::input::Now;
use crate::driver::{Error, StateMachine, StopReason};
use crate::transport::Inbox;
use crate::{Envelope, MemberId};

/// A helper's turn ends after this many steps, however much keeps coming.
const STEPS_PER_TURN: usize = 3;
/// Nor does it begin another step after this long. Slow steps tick, and a member must not count
/// towards an election while heartbeats wait in the socket of the reader that takes them.
const LONG_TURN: Duration = Duration::from_millis(1);
/// How far a thread follows messages from member to member. A write through a follower takes four hops.
const HOPS: usize = 5;
/// A neighbour leaves more entries than this to the Raft thread, which works beside it.
const FEW_ENTRIES: usize = 64;

thread_local! {
    /// `Some` while this thread is in a turn after which it helps the neighbours that it has sent to.
    static NEIGHBOURS: RefCell<Option<Vec<Weak<dyn Neighbour>>>> = const { RefCell::new(None) };
}

pub fn now() -> Now {
    Now { instant: Instant::now(), wall: SystemTime::now() }
}

trait Neighbour {
    fn take_turn(&self);
}

/// Takes a turn, and then those that its messages call for, one after the other.
fn with_neighbours<T>(turn: impl FnOnce() -> T) -> T {
    // A step may itself poll a reply, and so may the destructor of another thread-local.
    let swap = |new| NEIGHBOURS.try_with(|all| all.replace(new)).ok().flatten();
    let outer = swap(Some(Vec::new()));
    let outcome = turn();
    for hop in 1..=HOPS {
        let called = swap((hop < HOPS).then(Vec::new)).unwrap_or_default();
        if called.is_empty() {
            break;
        }
        called.iter().filter_map(Weak::upgrade).for_each(|neighbour| neighbour.take_turn());
    }
    swap(outer);
    outcome
}

/// All that a step needs.
pub struct Stepper<M: StateMachine, H> {
    pub runner: Runner<M>,
    pub host: H,
    /// Why a helper's step failed.
    failure: Option<StopReason>,
}

impl<M: StateMachine, H: Host<M>> Stepper<M, H> {
    pub fn new(runner: Runner<M>, host: H) -> Self {
        Self { runner, host, failure: None }
    }

    fn step(&mut self) -> Result<(), StopReason> {
        self.step_at(now())
    }

    fn step_at(&mut self, now: Now) -> Result<(), StopReason> {
        self.failure.take().map_or_else(|| self.runner.turn(now, &mut self.host), Err)
    }

    fn step_while_busy(&mut self) -> Result<(), StopReason> {
        let start = now();
        self.step_at(start)?;
        for _ in 1..STEPS_PER_TURN {
            match self.runner.idle_until().is_none().then(now) {
                Some(now) if now.instant - start.instant < LONG_TURN => self.step_at(now)?,
                _ => break,
            }
        }
        Ok(())
    }
}

/// The way to a member for its transport and its own threads.
pub struct Entrance<M: StateMachine, H> {
    mailbox: RwLock<Option<Arc<Mailbox<M>>>>,
    /// Only the thread that has the turn locks it.
    stepper: Mutex<Option<Stepper<M, H>>>,
    /// Itself, if its steps never block.
    open: Option<Weak<Self>>,
}

impl<M: StateMachine, H: Host<M> + Send + 'static> Entrance<M, H> {
    pub fn new(mailbox: Arc<Mailbox<M>>, never_blocks: bool) -> Arc<Self> {
        let (mailbox, stepper) = (RwLock::new(Some(mailbox)), Mutex::new(None));
        Arc::new_cyclic(|own| Self { mailbox, stepper, open: never_blocks.then(|| own.clone()) })
    }

    /// The way in for whoever awaits a reply, if they may help.
    pub fn open_to_all(&self) -> Option<Weak<dyn Help>> {
        Some(self.open.clone()?)
    }

    /// The Raft thread's work until the member must stop. It then has the turn for good.
    pub fn serve(&self, stepper: Stepper<M, H>) -> (Stepper<M, H>, StopReason) {
        let (mailbox, mut idling) = (stepper.runner.mailbox().clone(), Idling::default());
        *lock(&self.stepper) = Some(stepper);
        let turn = || {
            let due = self.with_stepper(|stepper| stepper.step().map(|()| stepper.runner.due()));
            due.map(|due| mailbox.queue.end_turn(due))
        };
        loop {
            if let Err(reason) = with_neighbours(turn) {
                return (lock(&self.stepper).take().expect("it was just used"), reason);
            }
            idling.wait(&mailbox.queue);
        }
    }

    /// Ends a write. The writer does not keep the next one waiting while it applies commands.
    pub fn notify_as_writer(&self, notice: Notice<M>) {
        self.enter(|mailbox| {
            mailbox.queue.notify(notice, Taker::Adder);
            self.try_turn(mailbox, None, |stepper| {
                if stepper.runner.has_more_to_write() { Ok(()) } else { stepper.step() }
            });
        });
    }

    /// Waits for the calls under way. After that, no transport keeps the member's store open.
    pub fn shut(&self) {
        self.mailbox.write().unwrap_or_else(PoisonError::into_inner).take();
    }

    /// Turns the caller away as soon as [`shut`](Self::shut) is waiting, which may be for a snapshot
    /// on a disk that hangs.
    fn enter<T>(&self, call: impl FnOnce(&Mailbox<M>) -> T) -> Option<T> {
        self.mailbox.try_read().ok()?.as_deref().map(call)
    }

    fn with_stepper<T>(&self, work: impl FnOnce(&mut Stepper<M, H>) -> T) -> T {
        work(lock(&self.stepper).as_mut().expect("the first and last turns are the Raft thread's"))
    }

    fn try_turn(
        &self,
        mailbox: &Mailbox<M>,
        standby: Option<&Waker>,
        steps: fn(&mut Stepper<M, H>) -> Result<(), StopReason>,
    ) {
        if mailbox.queue.begin_help(standby) {
            let due = self.with_stepper(|stepper| {
                stepper.failure = steps(stepper).err();
                if stepper.failure.is_some() { None } else { stepper.runner.due() }
            });
            mailbox.queue.end_turn(due);
        }
    }

    /// Says whether this thread will try to take a turn here once its present one is over. It then
    /// holds none of its transport's locks. Should that turn hang, this member's next tick comes first.
    fn enlist_neighbour(&self, envelopes: &[Envelope]) -> bool {
        let messages = envelopes.iter().filter_map(Envelope::raft_message);
        let is_few =
            |_: &_| messages.map(|message| message.entries.len()).sum::<usize>() <= FEW_ENTRIES;
        let Some(own) = self.open.as_ref().filter(is_few) else { return false };
        let enlisted =
            NEIGHBOURS.try_with(|all| all.borrow_mut().as_mut().map(|all| all.push(own.clone())));
        enlisted == Ok(Some(()))
    }
}

impl<M: StateMachine, H: Host<M> + Send + 'static> Neighbour for Entrance<M, H> {
    fn take_turn(&self) {
        self.enter(|mailbox| self.try_turn(mailbox, None, Stepper::step_while_busy));
    }
}

impl<M: StateMachine, H: Host<M> + Send + 'static> Help for Entrance<M, H> {
    fn help(&self, standby: &Waker) {
        let turn = |mailbox: &_| self.try_turn(mailbox, Some(standby), Stepper::step_while_busy);
        with_neighbours(|| self.enter(turn));
    }
}

impl<M: StateMachine, H: Host<M> + Send + 'static> Inbox for Entrance<M, H> {
    fn deliver(&self, envelopes: Vec<Envelope>) {
        let taker =
            if self.enlist_neighbour(&envelopes) { Taker::Adder } else { Taker::RaftThread };
        self.enter(|mailbox| mailbox.submit_envelopes(envelopes, taker));
    }

    fn deliver_and_step(&self, envelopes: Vec<Envelope>) {
        self.enter(|mailbox| {
            mailbox.submit_envelopes(envelopes, Taker::Adder);
            self.try_turn(mailbox, None, Stepper::step_while_busy);
        });
    }

    fn unreachable(&self, peer: MemberId) {
        self.enter(|mailbox| mailbox.unreachable(peer));
    }

    fn receive_snapshot(&self, envelope: Envelope, body: &mut dyn Read) -> io::Result<()> {
        let received = self.enter(|mailbox| mailbox.receive_snapshot(envelope, body));
        received.unwrap_or_else(|| Err(io::Error::other(Error::Stopped)))
    }
}
