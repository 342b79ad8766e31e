//! Switches that remove one safety rule at a time, to show that the simulator notices.
//! Without the `mutants` feature every rule holds, as a constant.

/// A rule that a promise depends on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    /// The source holds every survivor's last committed entry.
    SourceChoice,
    /// Earlier layouts count in a verdict until `Settled` commits.
    Settled,
    /// Those who confirm a read satisfy the commit rule.
    CrossZoneReads,
    /// A node campaigns only with its epoch's entry and all committed changes applied.
    CampaignBlock,
    /// A restarted node neither votes nor campaigns until a fresh exchange.
    RestartGate,
    /// Each epoch has terms of its own.
    EpochTerms,
    /// Commit groups are assigned again after a snapshot.
    GroupReassignment,
    /// Messages from another epoch never reach raft-rs.
    EpochFence,
    /// The skew rule is checked again when a change is applied.
    ApplySkew,
}

#[cfg(feature = "mutants")]
thread_local!(static REMOVED: std::cell::Cell<Option<Rule>> = const { std::cell::Cell::new(None) });

/// Removes `rule` for every node on this thread; `None` restores it.
#[cfg(feature = "mutants")]
pub fn remove(rule: Option<Rule>) {
    REMOVED.set(rule);
}

#[cfg(feature = "mutants")]
impl Rule {
    /// Every rule that can be removed.
    pub const ALL: [Rule; 9] = [
        Rule::SourceChoice,
        Rule::Settled,
        Rule::CrossZoneReads,
        Rule::CampaignBlock,
        Rule::RestartGate,
        Rule::EpochTerms,
        Rule::GroupReassignment,
        Rule::EpochFence,
        Rule::ApplySkew,
    ];

    pub(crate) fn holds(self) -> bool {
        REMOVED.get() != Some(self)
    }
}

#[cfg(not(feature = "mutants"))]
impl Rule {
    #[inline(always)]
    pub(crate) const fn holds(self) -> bool {
        true
    }
}
