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
        block_for(&mut self, timeout).unwrap_or(Err(Error::Unknown(Uncertainty::TimedOut)))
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
        let received = block_for(&mut poll_fn(|context| self.poll_recv(context)), timeout);
        received.unwrap_or(Err(SubscriptionError::TimedOut))
    }
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

/// Polls a future, which unparks this thread when it is worth polling again.
fn poll_here<F: Future + Unpin>(future: &mut F) -> Poll<F::Output> {
    thread_local!(static WAKER: Waker = Arc::new(Unpark(thread::current())).into());
    WAKER.with(|waker| Pin::new(future).poll(&mut Context::from_waker(waker)))
}

pub fn block_for<F: Future + Unpin>(future: &mut F, timeout: Duration) -> Option<F::Output> {
    let start = Instant::now();
    loop {
        if let Poll::Ready(output) = poll_here(future) {
            return Some(output);
        }
        thread::park_timeout(timeout.checked_sub(start.elapsed())?);
    }
}

fn block_on<F: Future + Unpin>(future: &mut F) -> F::Output {
    loop {
        match poll_here(future) {
            Poll::Ready(output) => return output,
            Poll::Pending => thread::park(),
        }
    }
}
