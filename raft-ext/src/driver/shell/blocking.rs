//! Lets a thread wait for what a task would await.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use crate::driver::{
    Error, Reply, StopReason, Stopped, Subscription, SubscriptionError, Uncertainty,
};

impl<T> Reply<T> {
    /// Blocks until the answer comes. The driver times requests out itself.
    pub fn wait(mut self) -> Result<T, Error> {
        block_on(&mut self)
    }

    /// Blocks for at most `timeout`, after which the outcome is unknown.
    pub fn wait_timeout(mut self, timeout: Duration) -> Result<T, Error> {
        block(&mut self, Some(timeout)).unwrap_or(Err(Error::Unknown(Uncertainty::TimedOut)))
    }
}

impl Stopped {
    /// Blocks until the member has stopped.
    pub fn wait(mut self) -> StopReason {
        block_on(&mut self)
    }
}

impl<T: Clone> Subscription<T> {
    /// Blocks until there is an item.
    pub fn recv(&mut self) -> Result<T, SubscriptionError> {
        block_on(&mut poll_fn(|context| self.poll_recv(context)))
    }

    /// Blocks for at most `timeout`, which may be zero.
    pub fn recv_timeout(&mut self, timeout: Duration) -> Result<T, SubscriptionError> {
        let received = block(&mut poll_fn(|context| self.poll_recv(context)), Some(timeout));
        received.unwrap_or(Err(SubscriptionError::TimedOut))
    }
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

/// Polls a future, which unparks this thread when it is worth polling again. With no `timeout` it
/// reads no clock.
pub fn block<F: Future + Unpin>(future: &mut F, timeout: Option<Duration>) -> Option<F::Output> {
    thread_local!(static WAKER: Waker = Arc::new(Unpark(thread::current())).into());
    let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
    loop {
        let polled = WAKER.with(|own| Pin::new(&mut *future).poll(&mut Context::from_waker(own)));
        match (polled, deadline) {
            (Poll::Ready(output), _) => return Some(output),
            (_, Some(end)) => thread::park_timeout(end.checked_duration_since(Instant::now())?),
            (_, None) => thread::park(),
        }
    }
}

fn block_on<F: Future + Unpin>(future: &mut F) -> F::Output {
    block(future, None).expect("there is no time-out")
}
