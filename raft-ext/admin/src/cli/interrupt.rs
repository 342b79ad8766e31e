//! Work that has something to say when it is interrupted.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use signal_hook::consts::{SIGINT, SIGTERM};

use crate::failure::Result;

/// A flag that SIGINT and SIGTERM set from now on, in place of ending the process.
pub(super) fn interruption() -> Result<Arc<AtomicBool>> {
    let interrupted = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, interrupted.clone())?;
    }
    Ok(interrupted)
}

/// Gives the result of `work`, or `None` after SIGINT or SIGTERM. The work then goes on until the
/// process ends, which it should do at once: from here on, those signals no longer end it.
pub(super) fn until_signal<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<Option<T>> {
    let interrupted = interruption()?;
    // Dropped when the work returns or panics, which ends the wait at once.
    let (working, ended) = mpsc::channel::<()>();
    let worker = std::thread::Builder::new().spawn(move || {
        let _working = working;
        work()
    })?;
    while ended.recv_timeout(Duration::from_millis(10)) == Err(RecvTimeoutError::Timeout) {
        if interrupted.load(Ordering::Relaxed) {
            return Ok(None);
        }
    }
    Ok(Some(worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))))
}
