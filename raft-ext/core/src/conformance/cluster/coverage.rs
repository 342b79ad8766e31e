//! What a check that passes reports.

/// What the runs of a check went through, in all. A pass says nothing of a fault whose count is 0.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Coverage {
    /// Writes that were committed.
    pub writes: u64,
    /// Crashes.
    pub crashes: u64,
    /// Those of them that came at a call of [`may_crash`](super::Outside::may_crash).
    pub crashes_mid_work: u64,
    /// Those of these that came while the member was moving to a new epoch.
    pub crashes_mid_emergency: u64,
    /// Snapshots that reached a member.
    pub snapshots: u64,
    /// Members that were replaced with new ones.
    pub members_replaced: u64,
    /// Emergencies with the verdict `Lossless`.
    pub lossless_emergencies: u64,
    /// Emergencies with the verdict `MayLose`.
    pub lossy_emergencies: u64,
    /// Committed writes that those lost.
    pub lost_writes: u64,
    /// State machines whose files were [put back](super::MachineFiles::PutBack) from before an emergency.
    pub machines_put_back: u64,
    /// Reads that were [answered](super::Outside::answer), and checked.
    pub reads: u64,
    /// Reads that were kept waiting for their index until their member was fenced.
    pub reads_fenced: u64,
    /// Times that a member's disk began to [fail](super::DiskFaults).
    pub disk_errors: u64,
    /// Rolling upgrades.
    pub upgrades: u64,
    /// Downgrades.
    pub downgrades: u64,
}
