//! The queue in front of the Raft thread: many threads add to it, and one takes all at once.
//!
//! This is no crate's channel, since those hand over one item at a time and choose for themselves how
//! to wait. Both show in the time that a write takes.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Condvar, Mutex};
use std::time::Instant;

use crate::common::lock;

/// It sets no limit: whoever adds to it does. A notice never waits behind a backlog of items.
pub struct Queue<T, N> {
    state: Mutex<State<T, N>>,
    /// Changes only under the lock, and can be watched without it.
    has_items: AtomicBool,
    arrival: Condvar,
}

struct State<T, N> {
    items: Vec<T>,
    notices: Vec<N>,
    is_awaited: bool,
    is_closed: bool,
}

impl<T, N> Queue<T, N> {
    pub fn new() -> Self {
        let (items, notices) = Default::default();
        let state = Mutex::new(State { items, notices, is_awaited: false, is_closed: false });
        Self { state, has_items: false.into(), arrival: Condvar::new() }
    }

    /// Gives the item back if the queue is closed.
    pub fn push(&self, item: T) -> Result<(), T> {
        self.add(item, |state| &mut state.items)
    }

    pub fn notify(&self, notice: N) {
        let _ = self.add(notice, |state| &mut state.notices);
    }

    fn add<U>(&self, new: U, list: impl Fn(&mut State<T, N>) -> &mut Vec<U>) -> Result<(), U> {
        let mut state = lock(&self.state);
        if state.is_closed {
            return Err(new);
        }
        list(&mut state).push(new);
        self.has_items.store(true, Relaxed);
        if std::mem::take(&mut state.is_awaited) {
            drop(state);
            self.arrival.notify_one();
        }
        Ok(())
    }

    pub fn has_items(&self) -> bool {
        self.has_items.load(Relaxed)
    }

    /// Sleeps until there is an item, but not past `deadline`. It may return early.
    pub fn wait_until(&self, deadline: Instant) {
        let mut state = lock(&self.state);
        if !self.has_items()
            && let Some(left) = deadline.checked_duration_since(Instant::now())
        {
            state.is_awaited = true;
            drop(self.arrival.wait_timeout(state, left));
        }
    }

    /// Moves the oldest items, up to `limit`, to the end of `taken`, and all the notices too.
    pub fn take(&self, limit: usize, taken: &mut Vec<T>, notices: &mut Vec<N>) {
        let mut state = lock(&self.state);
        notices.append(&mut state.notices);
        state.is_awaited = false;
        let count = state.items.len().min(limit);
        if taken.is_empty() && count == state.items.len() {
            std::mem::swap(&mut state.items, taken);
        } else {
            taken.extend(state.items.drain(..count));
        }
        self.has_items.store(!state.items.is_empty(), Relaxed);
    }

    /// Gives what is left, and takes no more.
    pub fn close(&self) -> (Vec<T>, Vec<N>) {
        let mut state = lock(&self.state);
        state.is_closed = true;
        self.has_items.store(false, Relaxed);
        (std::mem::take(&mut state.items), std::mem::take(&mut state.notices))
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn items_leave_in_order_and_none_is_lost_at_the_close() {
        let (queue, mut taken, mut notices) = (Queue::new(), Vec::new(), Vec::new());
        (0..5).try_for_each(|n| queue.push(n)).unwrap();
        queue.notify("urgent");
        queue.take(3, &mut taken, &mut notices);
        assert!(taken == [0, 1, 2] && notices == ["urgent"] && queue.has_items());
        assert_eq!(queue.close().0, [3, 4]);
        assert_eq!(queue.push(5), Err(5));
    }

    #[test]
    fn no_arrival_is_slept_through() {
        let (there, back) = (Queue::new(), Queue::new());
        let deadline = Instant::now() + Duration::from_secs(60);
        let receive = |queue: &Queue<u32, ()>| {
            let mut taken = Vec::new();
            while taken.is_empty() {
                queue.wait_until(deadline);
                assert!(Instant::now() < deadline);
                queue.take(1, &mut taken, &mut Vec::new());
            }
            taken[0]
        };
        std::thread::scope(|scope| {
            scope.spawn(|| (0..500).try_for_each(|_| back.push(receive(&there))));
            for n in 0..500 {
                there.push(n).unwrap();
                assert_eq!(receive(&back), n);
            }
        });
    }
}
