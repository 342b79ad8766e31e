//! What befalls whole members, of which no node's event tells.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Incident {
    SyncFailed,
    DiskFull,
    BlockTorn,
    /// A process ended between two calls to its disk.
    Halted,
    /// A store was opened on blocks that a failed sync had left only in the page cache.
    OpenedOnForgotten,
    /// The disk kept a process from starting.
    StartFailed,
    ShutDown,
    SnapshotReceived,
    TransferBroken,
    Restored,
    /// A state machine on disk was synced, and stands in for the start of the log.
    Checkpointed,
    MachineRolledBack,
}
