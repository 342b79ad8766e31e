//! What lets one `async` check serve every store, with no runtime of its own.

use std::any::Any;
use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::task::{Context, Poll, Waker};

/// What a panic was raised with.
pub type Panic = Box<dyn Any + Send>;

/// Runs a check of a store that never awaits. The kit itself awaits nothing but the store.
pub fn run_at_once<T>(check: impl Future<Output = T>) -> T {
    match pin!(check).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(result) => result,
        Poll::Pending => unreachable!("the kit has waited for something of its own"),
    }
}

/// Catches a panic at any point of `work`, which is put on the heap since it may be large.
pub fn catch_panic<T>(work: impl Future<Output = T>) -> impl Future<Output = Result<T, Panic>> {
    let mut work = Box::pin(work);
    poll_fn(move |context| {
        catch_unwind(AssertUnwindSafe(|| work.as_mut().poll(context)))
            .map_or_else(|panic| Poll::Ready(Err(panic)), |poll| poll.map(Ok))
    })
}
