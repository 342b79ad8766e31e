use std::time::Duration;

use crate::StartError;

/// How a driver paces and bounds its work. Members need not agree on any of it but `tick`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// The length of a Raft tick. 50 ms.
    pub tick: Duration,
    /// How long a proposal or a read waits for its outcome. 5 s.
    pub request_timeout: Duration,
    /// How long a change or an emergency waits for its outcome. 30 s.
    pub admin_timeout: Duration,
    /// How long a member that stops waits for its store and its state machine. 5 s.
    pub stop_timeout: Duration,
    /// How many proposals and reads may be under way. 16,384.
    pub max_pending: usize,
    /// How large they may be together; each counts for at least its even share. It also bounds
    /// entries waiting for the disk or for a restore, and messages waiting to be read. 64 MiB.
    pub max_pending_bytes: usize,
    /// A leader sends a member no more entries while this much is unacknowledged. Keep it under
    /// what the transport can queue for one peer. 32 MiB.
    pub max_inflight_bytes: u64,
    /// Take a snapshot this many entries after the last. 100,000.
    pub snapshot_entries: u64,
    /// Take a snapshot this many bytes of log after the last. 64 MiB.
    ///
    /// A state larger than this is written out again only once the log has grown as large, so
    /// snapshots never cost much more than the log itself.
    pub snapshot_bytes: u64,
    /// Keep at most this many entries before a snapshot, for members that lag. 10,000.
    pub retain_entries: u64,
    /// Keep at most this many bytes of them. 16 MiB.
    pub retain_bytes: u64,
    /// For a member that is catching up, a leader keeps more: up to this many bytes and twice the
    /// size of the snapshot. 256 MiB.
    pub catch_up_bytes: u64,
    /// While writes are being committed, a leader sends a snapshot, or log from its disk, at most
    /// this many bytes a second faster than they need. `u64::MAX` sets no limit. 32 MiB.
    pub catch_up_rate: u64,
    /// How much of the end of the log stays in memory once it is on disk. 16 MiB.
    pub cache_bytes: usize,
    /// Where the node and the driver log. Nowhere.
    pub logger: slog::Logger,
}

const MOST_PENDING: usize = 1 << 20;

impl Options {
    /// The largest command: an entry's limit, less room for the driver's tag and a gate.
    pub const MAX_COMMAND_BYTES: usize = crate::limits::MAX_ENTRY_BYTES - 64;

    pub(super) fn validate(&self) -> Result<(), StartError> {
        let fault = if !(Duration::from_millis(1)..=Duration::from_secs(60)).contains(&self.tick) {
            "tick must be between 1 ms and 60 s"
        } else if self.request_timeout.min(self.admin_timeout) < self.tick {
            "request_timeout and admin_timeout must each be at least one tick"
        } else if self.stop_timeout < self.tick {
            "stop_timeout must be at least one tick"
        } else if !(1..=MOST_PENDING).contains(&self.max_pending) {
            "max_pending must be between 1 and 1048576"
        } else if self.max_pending_bytes == 0 {
            "max_pending_bytes must be above 0"
        } else if self.snapshot_entries.min(self.snapshot_bytes) == 0 {
            "snapshot_entries and snapshot_bytes must be above 0"
        } else if self.catch_up_rate == 0 {
            "catch_up_rate must be above 0"
        } else {
            return Ok(());
        };
        Err(StartError::Config(fault.into()))
    }
}

impl Default for Options {
    fn default() -> Self {
        Self {
            tick: Duration::from_millis(50),
            request_timeout: Duration::from_secs(5),
            admin_timeout: Duration::from_secs(30),
            stop_timeout: Duration::from_secs(5),
            max_pending: 16_384,
            max_pending_bytes: 64 << 20,
            max_inflight_bytes: 32 << 20,
            snapshot_entries: 100_000,
            snapshot_bytes: 64 << 20,
            retain_entries: 10_000,
            retain_bytes: 16 << 20,
            catch_up_bytes: 256 << 20,
            catch_up_rate: 32 << 20,
            cache_bytes: 16 << 20,
            logger: slog::Logger::root(slog::Discard, slog::o!()),
        }
    }
}
