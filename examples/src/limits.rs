//! The store's own limits. `docs/reference/limits.md` lists them beside the library's.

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
/// Connections past `max_connections`, on which everything but `/kv/` is served. There are fewer
/// if open files are limited.
pub const RESERVED_CONNECTIONS: usize = 1024;
/// How many of the latest deletes are remembered, so that a quarantined snapshot can name them.
pub const MAX_TOMBSTONES: usize = 100_000;
