//! The store's own limits. `docs/limits.md` lists them beside the library's.

/// The longest key, in bytes.
pub const MAX_KEY_BYTES: usize = 4 << 10;
/// The largest value, in bytes, after any appends.
pub const MAX_VALUE_BYTES: usize = 4 << 20;
/// The largest request line and headers. A fully percent-encoded key takes three times its length.
pub const MAX_HEAD_BYTES: usize = 32 << 10;
/// The largest body of an admin request.
pub const MAX_ADMIN_BYTES: usize = 256 << 10;
/// Request bodies up to this size never wait on, or count against, [`MAX_UPLOAD_BYTES`].
pub const SMALL_BODY_BYTES: usize = 16 << 10;
/// The memory for all larger values that are still arriving.
pub const MAX_UPLOAD_BYTES: usize = 64 << 20;
/// The same for admin requests, which uploads can thus not keep out.
pub const MAX_ADMIN_UPLOAD_BYTES: usize = 16 << 20;
/// Connections past `max_connections`, on which everything but `/kv/` is served. There are fewer
/// if open files are limited.
pub const RESERVED_CONNECTIONS: usize = 1024;
/// The largest configuration, key, certificate or plan file.
pub const MAX_FILE_BYTES: u64 = 1 << 20;
/// The longest operator name.
pub const MAX_OPERATOR_NAME_LEN: usize = 63;
/// How many of the latest deletes are remembered, so that a quarantined snapshot can name them.
pub const MAX_TOMBSTONES: usize = 100_000;
