//! The store's own limits. `docs/reference/limits.md` lists those that users are likely to meet.

/// The longest key, in bytes.
pub const MAX_KEY_BYTES: usize = 4 << 10;
/// The largest value, in bytes, after any appends.
pub const MAX_VALUE_BYTES: usize = 4 << 20;
/// The most entity tags in one `If-Match` or `If-None-Match`.
pub const MAX_ETAGS: usize = 64;
/// The largest request line and headers. A fully percent-encoded key takes three times its length.
pub const MAX_HEAD_BYTES: usize = 32 << 10;
/// The memory for all values over 16 KiB that are still arriving.
pub const MAX_UPLOAD_BYTES: usize = 64 << 20;
/// The largest request to etcd's API, as in etcd.
pub const MAX_CALL_BYTES: usize = 1536 << 10;
/// The largest request to create a watch.
pub const MAX_STREAMED_REQUEST_BYTES: usize = 64 << 10;
/// Calls to etcd's API that are under way, but for streams.
pub const MAX_CALLS: usize = 16_384;
/// Streams of watches, and of renewals.
pub const MAX_STREAMS: usize = 8192;
/// Calls and streams on one connection. HTTP/2 has its client hold back any more.
pub const MAX_CALLS_PER_CONNECTION: u32 = 2048;
/// Watches on all streams.
pub const MAX_WATCHES: usize = 131_072;
/// Watches on the streams of one connection.
pub const MAX_WATCHES_PER_CONNECTION: usize = 16_384;
/// With this much of its answers unsent, a connection gets no more.
pub const MAX_UNSENT_BYTES_PER_CONNECTION: usize = 32 << 20;
/// With this much unsent on all connections, those that take nothing are closed.
pub const MAX_UNSENT_BYTES: usize = 256 << 20;
/// Connections past `max_connections`, on which everything but `/kv/` is served. There are fewer
/// if open files are limited.
pub const RESERVED_CONNECTIONS: usize = 1024;
/// How many of the latest deletes are remembered, so that a quarantined snapshot can name them.
pub const MAX_TOMBSTONES: usize = 100_000;
/// The most comparisons, or steps in one list, in a transaction. An inner one has what is left.
pub const MAX_TXN_STEPS: usize = 128;
/// How many transactions may be one within another.
pub const MAX_TXN_DEPTH: usize = 32;
/// The keys and values that one request may read.
pub const MAX_ANSWER_BYTES: u64 = 2 << 30;
/// The longest time to live of a lease.
pub const MAX_LEASE_SECONDS: i64 = 9_000_000_000;
/// Writes to `/kv` keep at least this much of the history that they make, and at most twice that.
pub const PLAIN_HISTORY_BYTES: u64 = 32 << 20;
/// The size of the keys, the leases and the history, unless `quota_mib` names another.
pub const DEFAULT_QUOTA_MIB: u64 = 8 << 10;
