//! Following a member's events, leadership and availability, from a thread or from a task under any runtime.
//!
//! All subscribers read one ring, each with a cursor of its own. So the member never waits for
//! one, and one that falls behind costs no memory: it is told what it has missed. A broadcast channel
//! would do that too, but cannot go back to what came before a subscriber did.

use std::collections::{BTreeMap, VecDeque};
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};

use super::{StopReason, TimedEvent};
use crate::common::lock;
use crate::{Epoch, MemberId, Refusal};

const KEPT_ITEMS: usize = 1024;

/// Who leads, as one member sees it.
///
/// It is no lease: a leader that is cut off learns late that it has been replaced. Use it to start
/// and stop background work, and let that work take effect through the log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Leadership {
    /// Counts this member's changes of view from 0, since it started.
    pub sequence: u64,
    /// The member's epoch.
    pub epoch: Epoch,
    /// Its Raft term at the time. No two members ever lead the same term of an epoch.
    pub term: u64,
    /// The leader, if it knows of one.
    pub leader: Option<MemberId>,
    /// Whether that is this member.
    pub is_leader: bool,
}

/// Whether a member takes reads and writes, as [`Status::unavailable`](crate::Status::unavailable) says.
///
/// An election makes a member unavailable for a moment, so wait a little before you turn away
/// clients that only listen.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Availability {
    /// Counts this member's changes from 0, since it started.
    pub sequence: u64,
    /// Why it refuses them, if it does.
    pub unavailable: Option<Refusal>,
}

/// Why a [`Subscription`] gave no item.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SubscriptionError {
    /// The subscriber fell more than 1,024 items behind. It goes on with the oldest that is kept.
    #[error("{missed} items were missed; read the member's status to catch up, and go on")]
    Gap {
        /// How many items it will never get.
        missed: u64,
    },
    /// Nothing came in time. The subscription goes on.
    #[error("nothing happened in time")]
    TimedOut,
    /// The member has stopped, and all that it published has been received.
    #[error("this member has stopped")]
    Stopped,
}

/// Gives a member's [events](super::Handle::subscribe_events), its
/// [changes of leader](super::Handle::subscribe_leadership) or those of its
/// [availability](super::Handle::subscribe_availability), in order. It does not keep the member running.
///
/// # Example
///
/// ```
/// # mod doc { include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/doc/mod.rs")); }
/// # let member = doc::member()?;
/// let mut leadership = member.subscribe_leadership();
/// while !leadership.recv()?.is_leader {}
/// println!("this member leads");
/// # Ok::<(), raft_ext::driver::BoxError>(())
/// ```
#[derive(derive_more::Debug)]
#[debug("Subscription {{ next: {cursor}, .. }}")]
pub struct Subscription<T> {
    feed: Feed<T>,
    id: u64,
    /// The sequence number of the next item.
    cursor: u64,
}

impl<T: Clone> Subscription<T> {
    /// Goes back to the item with this sequence number, or to the next to come if there is none yet.
    /// With 0, it gives all since the member started.
    #[must_use]
    pub fn starting_at(mut self, sequence: u64) -> Self {
        self.cursor = sequence.min(lock(&self.feed.0).end());
        self
    }

    /// Waits for an item. If the future is dropped first, no item is lost.
    pub async fn recv_async(&mut self) -> Result<T, SubscriptionError> {
        poll_fn(|context| self.poll_recv(context)).await
    }

    /// Polls for an item, as a `Stream` would.
    pub fn poll_recv(&mut self, context: &mut Context<'_>) -> Poll<Result<T, SubscriptionError>> {
        let mut ring = lock(&self.feed.0);
        let Some(offset) = self.cursor.checked_sub(ring.first) else {
            let missed = ring.first - std::mem::replace(&mut self.cursor, ring.first);
            return Poll::Ready(Err(SubscriptionError::Gap { missed }));
        };
        if let Some(item) = ring.items.get(offset as usize) {
            self.cursor += 1;
            return Poll::Ready(Ok(item.clone()));
        }
        if ring.is_closed {
            return Poll::Ready(Err(SubscriptionError::Stopped));
        }
        ring.wakers.insert(self.id, context.waker().clone());
        Poll::Pending
    }
}

impl<T> Drop for Subscription<T> {
    fn drop(&mut self) {
        // Dropping a waker can drop a task, and its subscriptions, so that is not done under the lock.
        let waker = lock(&self.feed.0).wakers.remove(&self.id);
        drop(waker);
    }
}

/// Resolves once the member has stopped: [`wait`](Self::wait) for it or `.await` it.
#[derive(Debug)]
pub struct Stopped(Subscription<StopReason>);

impl Clone for Stopped {
    fn clone(&self) -> Self {
        Self(self.0.feed.subscribe(0))
    }
}

impl Future for Stopped {
    type Output = StopReason;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<StopReason> {
        // The first reason stands, however often it is asked for.
        self.0.cursor = 0;
        self.0.poll_recv(context).map(|first| first.expect("this feed neither fills nor closes"))
    }
}

struct Ring<T> {
    items: VecDeque<T>,
    /// The sequence number of the first of them.
    first: u64,
    is_closed: bool,
    subscribers: u64,
    /// At most one for each live subscription.
    wakers: BTreeMap<u64, Waker>,
}

impl<T> Ring<T> {
    fn end(&self) -> u64 {
        self.first + self.items.len() as u64
    }
}

/// The publisher's end.
#[derive(Clone)]
pub struct Feed<T>(Arc<Mutex<Ring<T>>>);

impl<T: Clone> Feed<T> {
    fn new() -> Self {
        let (items, first, is_closed, subscribers, wakers) = Default::default();
        Self(Arc::new(Mutex::new(Ring { items, first, is_closed, subscribers, wakers })))
    }

    /// `make` is given the item's sequence number.
    pub fn publish(&self, make: impl FnOnce(u64) -> T) {
        self.change(|ring| {
            ring.items.push_back(make(ring.end()));
            if ring.items.len() > KEPT_ITEMS {
                ring.items.pop_front();
                ring.first += 1;
            }
        });
    }

    fn change(&self, change: impl FnOnce(&mut Ring<T>)) {
        let mut ring = lock(&self.0);
        if !ring.is_closed {
            change(&mut ring);
        }
        let wakers = std::mem::take(&mut ring.wakers);
        drop(ring);
        wakers.into_values().for_each(Waker::wake);
    }

    /// The subscription begins with the last `replayed` items.
    pub fn subscribe(&self, replayed: u64) -> Subscription<T> {
        let mut ring = lock(&self.0);
        ring.subscribers += 1;
        let cursor = ring.end().saturating_sub(replayed);
        Subscription { feed: self.clone(), id: ring.subscribers, cursor }
    }

    pub fn kept(&self) -> Vec<T> {
        lock(&self.0).items.iter().cloned().collect()
    }
}

#[derive(Clone)]
pub struct Feeds {
    pub events: Feed<TimedEvent>,
    pub leadership: Feed<Leadership>,
    pub availability: Feed<Availability>,
    pub stop: Feed<StopReason>,
}

impl Feeds {
    pub fn new() -> Self {
        Self {
            events: Feed::new(),
            leadership: Feed::new(),
            availability: Feed::new(),
            stop: Feed::new(),
        }
    }

    pub fn stopped(&self) -> Stopped {
        Stopped(self.stop.subscribe(0))
    }

    pub fn close(&self) {
        self.events.change(|ring| ring.is_closed = true);
        self.leadership.change(|ring| ring.is_closed = true);
        self.availability.change(|ring| ring.is_closed = true);
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_subscriber_that_falls_behind_is_told_how_much_it_missed_and_goes_on() {
        let feed = Feed::new();
        let mut slow = feed.subscribe(0);
        (0..KEPT_ITEMS + 3).for_each(|_| feed.publish(|sequence| sequence));
        assert_eq!(slow.recv(), Err(SubscriptionError::Gap { missed: 3 }));
        assert_eq!((slow.recv(), slow.recv()), (Ok(3), Ok(4)));
        assert_eq!(feed.kept().len(), KEPT_ITEMS);
    }

    #[test]
    fn a_subscription_that_is_dropped_leaves_no_waker_behind() {
        let feed = Feed::<u64>::new();
        let waited = feed.subscribe(0).recv_timeout(Duration::ZERO);
        assert_eq!(waited, Err(SubscriptionError::TimedOut));
        assert!(lock(&feed.0).wakers.is_empty());
    }
}
