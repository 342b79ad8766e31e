//! Keeps a member that is catching up from taking the disks and the link away from clients' writes.
//!
//! The limit holds only while writes are being committed. So it ends by itself if the cluster cannot
//! commit without that member. It also grows with the writes, so the member always gains on them.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

/// Writes count as going on for this long after the last, and their rate is averaged over as long.
const MEMORY: Duration = Duration::from_millis(500);
/// A stream that was held up may make up for this much time at once.
const CREDIT: Duration = Duration::from_millis(100);
const UNLIMITED: u64 = u64::MAX;

/// Measures the writes, to say how fast a member may catch up.
#[derive(Default)]
pub struct WriteLoad {
    /// The last index that changed the state, and when that was noticed.
    last: Option<(u64, Instant)>,
    bytes_per_second: f64,
}

impl WriteLoad {
    /// Call it every `tick`. `bytes_since` measures the log from an index to `last_change`.
    pub fn sample(
        &mut self,
        last_change: u64,
        bytes_since: impl FnOnce(u64) -> u64,
        (now, tick): (Instant, Duration),
    ) {
        let earlier = self.last.map_or(last_change, |(index, _)| index);
        if self.last.is_none() || earlier != last_change {
            self.last = Some((last_change, now));
        }
        let latest = bytes_since(earlier) as f64 / tick.as_secs_f64();
        let weight = tick.div_duration_f64(MEMORY).min(1.0);
        self.bytes_per_second += weight * (latest - self.bytes_per_second);
    }

    /// The bytes a second that a stream may carry. Each of the other `members` may need all the
    /// writes from it, which leaves `spare` and more for what they lack.
    pub fn limit(&self, spare: u64, members: usize, now: Instant) -> u64 {
        match self.last {
            Some((_, at)) if now - at < MEMORY => {
                spare.saturating_add((self.bytes_per_second * members as f64) as u64)
            }
            _ => UNLIMITED,
        }
    }
}

/// Paces one stream of bytes.
pub struct Throttle {
    bytes_per_second: Arc<AtomicU64>,
    /// How many bytes the stream was ahead of its limit, and when.
    ahead: Cell<(f64, Option<Instant>)>,
}

impl Throttle {
    pub fn new() -> Self {
        Self { bytes_per_second: Arc::new(UNLIMITED.into()), ahead: Cell::default() }
    }

    /// One for a stream that begins `now`, whose limit follows this one's.
    pub fn sibling(&self, now: Instant) -> Self {
        Self { bytes_per_second: self.bytes_per_second.clone(), ahead: (0.0, Some(now)).into() }
    }

    pub fn set_limit(&self, bytes_per_second: u64) {
        self.bytes_per_second.store(bytes_per_second, Relaxed);
    }

    /// Whether the stream may go on. It then says how far it went with [`spend`](Self::spend).
    pub fn is_open(&self, now: Instant) -> bool {
        let (ahead, then) = self.ahead.get();
        let ahead = match self.bytes_per_second.load(Relaxed) {
            UNLIMITED => 0.0,
            rate => {
                let bytes_in = |time: Duration| rate as f64 * time.as_secs_f64();
                (ahead - bytes_in(then.map_or(CREDIT, |then| now - then))).max(-bytes_in(CREDIT))
            }
        };
        self.ahead.set((ahead, Some(now)));
        ahead <= 0.0
    }

    pub fn spend(&self, bytes: u64) {
        self.ahead.update(|(ahead, then)| (ahead + bytes as f64, then));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TICK: Duration = Duration::from_millis(50);

    /// How much a stream of 100-byte pieces carries in the second after `start`.
    fn carried(throttle: &Throttle, start: Instant) -> u64 {
        let moments = (0..1000).map(|ms| start + Duration::from_millis(ms));
        moments.filter(|now| throttle.is_open(*now)).map(|_| throttle.spend(100)).count() as u64
            * 100
    }

    #[test]
    fn a_stream_keeps_to_its_limit_saves_up_little_and_owes_nothing_once_that_is_lifted() {
        let (log, now) = (Throttle::new(), Instant::now());
        let snapshot = log.sibling(now);
        log.set_limit(10_000);
        assert!((10_000..=11_100).contains(&carried(&snapshot, now + Duration::from_secs(60))));
        snapshot.spend(1 << 30);
        assert_eq!(carried(&snapshot, now + Duration::from_secs(61)), 0);
        log.set_limit(UNLIMITED);
        assert_eq!(carried(&snapshot, now + Duration::from_secs(62)), 100_000);
    }

    #[test]
    fn the_limit_stays_above_bursts_of_writes_and_ends_with_them() {
        let (mut load, start) = (WriteLoad::default(), Instant::now());
        // A megabyte in every fifth tick.
        for n in 0..100 {
            let (index, now) = (u64::from(n / 5), start + TICK * n);
            load.sample(index, |earlier| (index - earlier) * 1_000_000, (now, TICK));
            assert!(n < 20 || (8_000_000..16_000_000).contains(&load.limit(1, 3, now)));
        }
        assert_eq!(load.limit(1, 3, start + TICK * 95 + MEMORY), UNLIMITED);
    }
}
