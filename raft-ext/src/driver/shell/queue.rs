//! The queue in front of a member's steps, and whose turn it is to take them.
//!
//! Many threads add to it, and the one that has the turn takes all at once. That is the Raft thread,
//! or a [helper](super::turns) while the Raft thread has nothing to do. The turn changes hands under
//! the same lock as the items, so none is left with nobody to take it.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::task::Waker;
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use crate::common::lock;

/// How long items wait for a poll that may never come.
const PATIENCE: Duration = Duration::from_millis(1);
/// More items than this are worth waking the Raft thread for, which may have a core of its own.
const FEW: usize = 128;

/// It sets no limit: whoever adds to it does. A notice never waits behind a backlog of items.
pub struct Queue<T, N> {
    state: Mutex<State<T, N>>,
    /// Whether the Raft thread has the turn. It changes only under the lock, and can be watched without it.
    is_called: AtomicBool,
    call: Condvar,
}

/// Who is to take what is added, if the turn is free.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Taker {
    RaftThread,
    /// The thread that adds it, which must [try to help](Queue::begin_help). Nobody is woken.
    Adder,
    /// Whoever polls the reply to the first item, unless that takes too long or many more come.
    Poller,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Turn {
    /// Nobody's until this time, when it falls to the Raft thread.
    Free(Instant),
    RaftThread,
    Helper(ThreadId),
}

struct State<T, N> {
    items: Vec<T>,
    notices: Vec<N>,
    /// Something is queued that does not wait for a poller.
    is_urgent: bool,
    /// A poller that found the turn taken.
    standby: Option<Waker>,
    turn: Turn,
    /// When the Raft thread wakes by itself, if it is asleep.
    alarm: Option<Instant>,
    is_closed: bool,
}

impl<T, N> State<T, N> {
    fn has_items(&self) -> bool {
        !self.items.is_empty() || !self.notices.is_empty()
    }
}

impl<T, N> Queue<T, N> {
    /// The Raft thread has the first turn.
    pub fn new() -> Self {
        let (items, notices, is_urgent, standby, alarm, is_closed) = Default::default();
        let turn = Turn::RaftThread;
        let state = State { items, notices, is_urgent, standby, turn, alarm, is_closed };
        Self { state: Mutex::new(state), is_called: true.into(), call: Condvar::new() }
    }

    /// Says whether the queue was empty. Gives the item back if it is closed.
    pub fn push(&self, item: T, taker: Taker) -> Result<bool, T> {
        self.add(item, taker, |state| &mut state.items)
    }

    pub fn notify(&self, notice: N, taker: Taker) {
        let _ = self.add(notice, taker, |state| &mut state.notices);
    }

    fn add<U>(
        &self,
        new: U,
        taker: Taker,
        list: impl Fn(&mut State<T, N>) -> &mut Vec<U>,
    ) -> Result<bool, U> {
        let mut state = lock(&self.state);
        if state.is_closed {
            return Err(new);
        }
        let is_first = !state.has_items();
        let taker = if state.items.len() < FEW { taker } else { Taker::RaftThread };
        list(&mut state).push(new);
        state.is_urgent |= taker != Taker::Poller;
        match (state.turn, taker) {
            (Turn::Free(_), Taker::RaftThread) => self.pass(state, Turn::RaftThread),
            (Turn::Free(due), Taker::Poller) if is_first => self.pass(state, free_briefly(due)),
            _ => {}
        }
        Ok(is_first)
    }

    /// Wakes the Raft thread if it would otherwise sleep past its turn.
    fn pass(&self, mut state: MutexGuard<'_, State<T, N>>, turn: Turn) {
        let is_too_late = |alarm: &mut Instant| !matches!(turn, Turn::Free(due) if *alarm <= due);
        let wakes = state.alarm.take_if(is_too_late).is_some();
        state.turn = turn;
        self.is_called.store(turn == Turn::RaftThread, Relaxed);
        drop(state);
        if wakes {
            self.call.notify_one();
        }
    }

    pub fn has_items(&self) -> bool {
        lock(&self.state).has_items()
    }

    /// Takes the turn if it is free and there is work. If it is not free, whoever has it sees the
    /// work at its end, and then wakes `standby` or the Raft thread.
    pub fn begin_help(&self, standby: Option<&Waker>) -> bool {
        let mut state = lock(&self.state);
        if !state.has_items() {
            return false;
        }
        if let Turn::Free(_) = state.turn {
            state.turn = Turn::Helper(thread::current().id());
            return true;
        }
        // A waker may own a task, so none is dropped under the lock.
        let earlier = standby.and_then(|waker| state.standby.replace(waker.clone()));
        drop((state, earlier));
        false
    }

    pub fn is_helped_by_this_thread(&self) -> bool {
        lock(&self.state).turn == Turn::Helper(thread::current().id())
    }

    /// Ends a turn. The next is `due` then if nothing comes, or else at once.
    pub fn end_turn(&self, due: Option<Instant>) {
        let mut state = lock(&self.state);
        let standby = state.standby.take();
        match due.filter(|_| !state.is_urgent) {
            None => self.pass(state, Turn::RaftThread),
            Some(due) if !state.has_items() => self.pass(state, Turn::Free(due)),
            Some(due) => {
                self.pass(state, free_briefly(due));
                standby.into_iter().for_each(Waker::wake);
            }
        }
    }

    /// Whether [`await_turn`](Self::await_turn) would return at once.
    pub fn is_called(&self) -> bool {
        self.is_called.load(Relaxed)
    }

    /// Sleeps until the Raft thread has the turn.
    pub fn await_turn(&self) {
        let mut state = lock(&self.state);
        loop {
            state.alarm = None;
            let now = Instant::now();
            let alarm = match state.turn {
                Turn::RaftThread => return,
                Turn::Free(due) if due <= now => return self.pass(state, Turn::RaftThread),
                Turn::Free(due) => due,
                // A helper's steps tick too. An early alarm spares it from waking this thread.
                Turn::Helper(_) => now + PATIENCE,
            };
            state.alarm = Some(alarm);
            let waited = self.call.wait_timeout(state, alarm - now);
            state = waited.unwrap_or_else(PoisonError::into_inner).0;
        }
    }

    /// Moves the oldest items, up to `limit`, to the end of `taken`, and all the notices too.
    pub fn take(&self, limit: usize, taken: &mut Vec<T>, notices: &mut Vec<N>) {
        let mut state = lock(&self.state);
        notices.append(&mut state.notices);
        let count = state.items.len().min(limit);
        if taken.is_empty() && count == state.items.len() {
            std::mem::swap(&mut state.items, taken);
        } else {
            taken.extend(state.items.drain(..count));
        }
        state.is_urgent &= state.has_items();
    }

    /// Gives what is left, and takes no more.
    pub fn close(&self) -> (Vec<T>, Vec<N>) {
        let mut state = lock(&self.state);
        state.is_closed = true;
        let left = (std::mem::take(&mut state.items), std::mem::take(&mut state.notices));
        let standby = state.standby.take();
        drop((state, standby));
        left
    }
}

fn free_briefly(due: Instant) -> Turn {
    Turn::Free(due.min(Instant::now() + PATIENCE))
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::task::Wake;

    use super::*;

    const LONG: Duration = Duration::from_secs(60);

    fn idle(until: Instant) -> Queue<u32, ()> {
        let queue = Queue::new();
        queue.end_turn(Some(until));
        queue
    }

    fn take_all(queue: &Queue<u32, ()>) -> Vec<u32> {
        let mut taken = Vec::new();
        queue.take(usize::MAX, &mut taken, &mut Vec::new());
        taken
    }

    fn until(queue: &Queue<u32, ()>, holds: impl Fn(&State<u32, ()>) -> bool) {
        while !holds(&lock(&queue.state)) {
            thread::yield_now();
        }
    }

    #[test]
    fn items_leave_in_order_and_none_is_lost_at_the_close() {
        let (queue, mut taken, mut notices) = (Queue::new(), Vec::new(), Vec::new());
        (0..6).try_for_each(|n| queue.push(n, Taker::RaftThread).map(drop)).unwrap();
        queue.notify("urgent", Taker::RaftThread);
        queue.take(4, &mut taken, &mut notices);
        assert!(taken == [0, 1, 2, 3] && notices == ["urgent"] && queue.has_items());
        assert_eq!(queue.close().0, [4, 5]);
        assert_eq!(queue.push(6, Taker::RaftThread), Err(6));
    }

    #[test]
    fn what_comes_during_a_helpers_turn_falls_to_the_raft_thread() {
        let queue = idle(Instant::now() + LONG);
        assert!(!queue.begin_help(None), "there is nothing to do");
        queue.push(1, Taker::Adder).unwrap();
        assert!(!queue.is_called() && queue.begin_help(None) && queue.is_helped_by_this_thread());
        assert_eq!(take_all(&queue), [1]);
        queue.push(2, Taker::Adder).unwrap();
        assert!(!queue.begin_help(None) && !queue.is_called());
        queue.end_turn(Some(Instant::now() + LONG));
        assert!(queue.is_called() && !queue.begin_help(None) && !queue.is_helped_by_this_thread());
    }

    #[test]
    fn a_helper_that_brings_the_next_turn_forward_wakes_the_raft_thread_for_it() {
        let (start, queue) = (Instant::now(), idle(Instant::now() + LONG));
        thread::scope(|scope| {
            scope.spawn(|| queue.await_turn());
            until(&queue, |state| state.alarm.is_some());
            queue.push(1, Taker::Adder).unwrap();
            assert!(queue.begin_help(None) && take_all(&queue) == [1]);
            queue.end_turn(Some(Instant::now() + Duration::from_millis(1)));
        });
        assert!(queue.is_called() && start.elapsed() < LONG);
    }

    #[test]
    fn what_waits_for_a_poll_goes_to_the_raft_thread_if_none_comes_or_it_is_much() {
        let (start, queue) = (Instant::now(), idle(Instant::now() + LONG));
        assert!(queue.push(0, Taker::Poller) == Ok(true) && !queue.is_called());
        queue.await_turn();
        assert!(take_all(&queue) == [0] && start.elapsed() < LONG);

        queue.end_turn(Some(start + LONG));
        for n in 0..=FEW as u32 {
            assert!(!queue.is_called() && queue.push(n, Taker::Poller) == Ok(n == 0));
        }
        assert!(queue.is_called());
    }

    #[test]
    fn a_poller_that_found_the_turn_taken_is_woken_to_take_the_next() {
        struct Task(AtomicBool);
        impl Wake for Task {
            fn wake(self: Arc<Self>) {
                self.0.store(true, Relaxed);
            }
        }
        let (queue, task) = (Queue::<u32, ()>::new(), Arc::new(Task(false.into())));
        queue.push(1, Taker::Poller).unwrap();
        assert!(!queue.begin_help(Some(&task.clone().into())) && !task.0.load(Relaxed));
        queue.end_turn(Some(Instant::now() + LONG));
        assert!(task.0.load(Relaxed) && queue.begin_help(None));
    }

    #[test]
    fn no_arrival_is_slept_through_and_no_two_threads_have_the_turn() {
        const EACH: u32 = 500;
        let deadline = Instant::now() + LONG;
        let (queue, seen) = (idle(deadline), Mutex::new(Vec::new()));
        let is_stepping = AtomicBool::new(false);
        let step = || {
            assert!(!is_stepping.swap(true, Relaxed));
            let taken = take_all(&queue);
            thread::yield_now();
            lock(&seen).extend(taken);
            is_stepping.store(false, Relaxed);
            queue.end_turn(Some(deadline));
        };
        let add = |first: u32, taker: Taker| {
            for n in first..first + EACH {
                queue.push(n, taker).unwrap();
                if taker != Taker::RaftThread && queue.begin_help(None) {
                    step();
                }
                while !lock(&seen).contains(&n) {
                    assert!(Instant::now() < deadline);
                    thread::yield_now();
                }
            }
        };
        let is_over = AtomicBool::new(false);
        thread::scope(|scope| {
            scope.spawn(|| {
                loop {
                    queue.await_turn();
                    if is_over.load(Relaxed) {
                        break;
                    }
                    step();
                }
            });
            let adders = [(0, Taker::Adder), (EACH, Taker::Poller), (2 * EACH, Taker::RaftThread)];
            let adders = adders.map(|(first, taker)| scope.spawn(move || add(first, taker)));
            adders.into_iter().for_each(|adder| adder.join().unwrap());
            is_over.store(true, Relaxed);
            queue.notify((), Taker::RaftThread);
        });
        let mut seen = seen.into_inner().unwrap();
        seen.sort_unstable();
        assert!(seen.into_iter().eq(0..3 * EACH) && Instant::now() < deadline);
    }
}
