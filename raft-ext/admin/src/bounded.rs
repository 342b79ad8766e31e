//! A limit on the wait for work that can hang for good, such as a call into a mount.
//!
//! Such a call cannot be cancelled. So it is made on a thread of its own, which is left behind.

use std::io::{self, ErrorKind};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

/// How many threads may be left waiting for one thing. Past that, it counts as hung at once.
const MAX_LEFT_BEHIND: usize = 4;

/// It is the process's, since callers come and go while their threads stay.
static LEFT_BEHIND: Mutex<Vec<(String, JoinHandle<()>)>> = Mutex::new(Vec::new());

/// The result of `work` on the thing that `name` names. After an error it may yet be done.
pub(crate) fn within<T: Send + 'static>(
    limit: Duration,
    name: &str,
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<T> {
    let left_behind = || LEFT_BEHIND.lock().unwrap_or_else(PoisonError::into_inner);
    let late = || {
        let problem = format!("it did not answer within {limit:?}; a mount or a server may hang");
        io::Error::new(ErrorKind::TimedOut, problem)
    };
    left_behind().retain(|(_, thread)| !thread.is_finished());
    if left_behind().iter().filter(|(other, _)| other == name).count() >= MAX_LEFT_BEHIND {
        return Err(late());
    }
    let (sender, result) = mpsc::channel();
    let thread = thread::Builder::new().spawn(move || drop(sender.send(work())))?;
    result.recv_timeout(limit).map_err(|error| match error {
        RecvTimeoutError::Timeout => {
            left_behind().push((name.to_owned(), thread));
            late()
        }
        RecvTimeoutError::Disconnected => io::Error::other("the thread that asked it panicked"),
    })
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    #[test]
    fn what_hangs_holds_few_threads_keeps_nothing_else_waiting_and_can_recover() {
        let (mount, minute) = (Arc::new(Mutex::new(())), Duration::from_secs(60));
        let hang = mount.lock().unwrap();
        for _ in 0..3 * MAX_LEFT_BEHIND {
            let mount = mount.clone();
            let late = within(Duration::from_millis(1), "hung", move || drop(mount.lock()));
            assert_eq!(late.unwrap_err().kind(), ErrorKind::TimedOut);
        }
        assert_eq!(Arc::strong_count(&mount), 1 + MAX_LEFT_BEHIND);
        assert_eq!(within(minute, "other", || 7).unwrap(), 7);
        drop(hang);
        while within(minute, "hung", || ()).is_err() {
            thread::yield_now();
        }
    }
}
