//! Bounds every wait for a member to stop.
//!
//! A call into a disk that hangs cannot be cancelled, and any of the member's threads may be in
//! one, the Raft thread included. So the waiting is done elsewhere, and such threads are left behind.
//! That is as safe as a crash: nothing was acknowledged before it was durable.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;

use super::blocking::block;
use crate::driver::step::ending::Deadline;
use crate::driver::subscription::Feeds;

/// It holds nothing that would keep the store open.
pub struct Watchdog {
    feeds: Feeds,
    has_given_up: AtomicBool,
}

impl Watchdog {
    pub fn new(feeds: Feeds) -> Arc<Self> {
        Arc::new(Self { feeds, has_given_up: false.into() })
    }

    pub fn watch(self: &Arc<Self>, deadline: Deadline) {
        let (watchdog, thread) = (self.clone(), thread::Builder::new().name("raft-stop".into()));
        // If no thread can be had, the member still stops unless its disk hangs too.
        let _ = thread.spawn(move || watchdog.await_end(deadline));
    }

    /// Blocks until the member's threads have ended, and says whether they did so in time.
    pub fn await_end(&self, deadline: Deadline) -> bool {
        if block(&mut self.feeds.stopped(), Some(deadline.limit)).is_none() {
            self.has_given_up.store(true, SeqCst);
            self.feeds.close();
            self.feeds.stop.publish(|_| deadline.otherwise);
        }
        !self.has_given_up.load(SeqCst)
    }
}
