//! Bounds every wait for a member to stop.
//!
//! A call into a disk that hangs cannot be cancelled, and any of the member's threads may be in
//! one, the Raft thread included. So the waiting is done elsewhere, and such threads are left behind.
//! That is as safe as a crash: nothing was acknowledged before it was durable.

use std::convert::Infallible;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Once};
use std::thread;
use std::time::Duration;

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, bounded};

use super::shared::Shared;
use super::subscription::Feeds;
use super::{StopReason, Stopped};

/// The Raft thread holds this until it, and every thread that it started, has ended.
pub type Alive = Sender<Infallible>;

pub struct Watchdog {
    alive: Receiver<Infallible>,
    stopped: Stopped,
    feeds: Feeds,
    /// How long a member may take to wind down, and then how long its threads may take to end.
    winding_down: Duration,
    ending: Duration,
    shutdown: Once,
    has_given_up: AtomicBool,
}

impl Watchdog {
    pub fn new(shared: &Shared, winding_down: Duration, ending: Duration) -> (Arc<Self>, Alive) {
        let (sender, alive) = bounded(0);
        let (shutdown, has_given_up) = (Once::new(), AtomicBool::new(false));
        let (stopped, feeds) = (shared.stopped.clone(), shared.feeds.clone());
        let watchdog = Self { alive, stopped, feeds, winding_down, ending, shutdown, has_given_up };
        (Arc::new(watchdog), sender)
    }

    /// The member has been asked to shut down.
    pub fn watch_shutdown(self: &Arc<Self>) {
        let limit = self.winding_down.saturating_add(self.ending);
        self.shutdown.call_once(|| self.watch(limit, StopReason::Stalled));
    }

    /// The member has left its loop for `reason`, and is about to wait for its threads.
    pub fn watch_ending(self: &Arc<Self>, reason: &StopReason) {
        let reason = if reason.is_clean() { StopReason::Stalled } else { reason.clone() };
        self.watch(self.ending, reason);
    }

    /// Blocks until the member's threads have ended, and says whether they did so in time.
    pub fn await_end(&self) -> bool {
        !self.has_given_up.load(SeqCst) && self.ends_within(self.ending, StopReason::Stalled)
    }

    fn watch(self: &Arc<Self>, limit: Duration, reason: StopReason) {
        let (watchdog, thread) = (self.clone(), thread::Builder::new().name("raft-stop".into()));
        // If no thread can be had, the member still stops unless its disk hangs too.
        let _ = thread.spawn(move || watchdog.ends_within(limit, reason));
    }

    fn ends_within(&self, limit: Duration, otherwise: StopReason) -> bool {
        let has_ended = self.alive.recv_timeout(limit) == Err(RecvTimeoutError::Disconnected);
        if !has_ended {
            self.has_given_up.store(true, SeqCst);
            self.feeds.close();
            self.stopped.resolve(otherwise);
        }
        has_ended
    }
}
