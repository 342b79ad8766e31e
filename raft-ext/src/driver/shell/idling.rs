//! How the Raft thread waits for input.
//!
//! Going to sleep and being woken costs more than a whole turn. So a thread whose inputs come close
//! together first yields a few times, which also lets whoever has the next input run. But on a busy
//! machine a yield gives away a whole time slice, whereas a sleeper is woken at once. So it yields
//! only for as long as that has been paying.

use std::thread;
use std::time::{Duration, Instant};

use super::queue::Queue;

const YIELDS: u32 = 30;
/// After a longer wait than this, the next is likely to be long too.
const SHORT_WAIT: Duration = Duration::from_millis(1);
/// Yields that take this long have gone to other work. There are then none for a while.
const SLOW_YIELDS: Duration = Duration::from_millis(4);
const ABSTINENCE: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Idling {
    was_short: bool,
    yields_were_slow_at: Option<Instant>,
}

impl Idling {
    /// Returns when the Raft thread has the turn.
    pub fn wait<T, N>(&mut self, queue: &Queue<T, N>) {
        if queue.is_called() {
            return;
        }
        let start = Instant::now();
        if self.was_short && self.yields_were_slow_at.is_none_or(|at| start - at > ABSTINENCE) {
            for _ in 0..YIELDS {
                thread::yield_now();
                let now = Instant::now();
                if now - start > SLOW_YIELDS {
                    self.yields_were_slow_at = Some(now);
                    break;
                }
                if queue.is_called() {
                    return;
                }
            }
        }
        queue.await_turn();
        self.was_short = start.elapsed() < SHORT_WAIT;
    }
}
