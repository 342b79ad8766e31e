//! The bounds that the core enforces.

/// Members in a cluster, fenced ones included.
pub const MAX_MEMBERS: usize = 64;
/// Bytes in the name of a zone or an operator.
pub const MAX_ZONE_LEN: usize = 63;
/// Bytes in an address.
pub const MAX_ADDRESS_LEN: usize = 255;
/// Bytes of the store's own in a member's [card](crate::Card).
pub const MAX_CARD_BYTES: usize = 1024;
/// Bytes in the reason for an emergency.
pub const MAX_REASON_LEN: usize = 1024;
/// Bytes in one entry, data and context together.
pub const MAX_ENTRY_BYTES: usize = 8 << 20;
/// Bytes in one encoded [`Envelope`](crate::Envelope), apart from a snapshot's data or that of a
/// sole entry. Only an adopted log can hold an entry that passes it.
pub const MAX_FRAME_BYTES: usize = 32 << 20;
/// Entries in one encoded [`Envelope`](crate::Envelope).
pub const MAX_FRAME_ENTRIES: usize = 65_536;
/// Reads that one member has waiting for confirmation.
pub const MAX_PENDING_READS: usize = 65_536;
/// Groups in one [`PlanBatch`](crate::PlanBatch).
pub const MAX_GROUPS: usize = 1 << 20;
/// Changes that one member has waiting for an outcome.
pub const MAX_PENDING_CHANGES: usize = 64;

/// Operators' keys that one member publishes.
pub(crate) const MAX_PUBLISHED_KEYS: usize = 32;
/// Bytes in a plan, a control entry, or a message of the layer's own.
pub(crate) const MAX_SIGNAL_BYTES: usize = 512 << 10;
/// Messages of the layer's own waiting for the next `Ready`.
pub(crate) const MAX_QUEUED: usize = 1024;
/// Terms whose first index the registry remembers.
pub(crate) const MAX_SPANS: usize = 256;
/// Terms before those that it keeps, to tell histories apart. They add at most 350 KiB to a snapshot.
pub(crate) const MAX_OLDER_SPANS: usize = 8192;
/// Emergencies in the audit history.
pub(crate) const MAX_AUDITED: usize = 128;
/// Epochs that one plan supersedes, and so emergencies in the life of a cluster.
pub(crate) const MAX_SUPERSEDED: usize = 4096;
/// No real index or term comes near this, and below it no sum of two overflows.
pub(crate) const MAX_INDEX: u64 = 1 << 62;

/// How much history the registry keeps.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Windows {
    pub spans: usize,
    pub audited: usize,
}

#[cfg(feature = "simulation")]
thread_local! {
    pub(crate) static WINDOWS: std::cell::Cell<Windows> = const { std::cell::Cell::new(Windows::FULL) };
}

impl Windows {
    pub const FULL: Self = Self { spans: MAX_SPANS, audited: MAX_AUDITED };

    /// Only a simulation has smaller ones, so that a short run reaches their edges.
    pub fn get() -> Self {
        #[cfg(feature = "simulation")]
        return WINDOWS.get();
        #[cfg(not(feature = "simulation"))]
        Self::FULL
    }
}
