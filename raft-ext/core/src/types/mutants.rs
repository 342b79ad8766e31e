//! Switches that remove one safety rule at a time, to show that the simulator notices.
//! Without the `mutants` feature every rule holds, as a constant.

macro_rules! rules {
    ($($(#[$doc:meta])* $rule:ident,)+) => {
        /// A rule that a promise depends on.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Rule {
            $($(#[$doc])* $rule,)+
        }

        #[cfg(feature = "mutants")]
        impl Rule {
            /// Every rule that can be removed.
            pub const ALL: [Rule; [$(Rule::$rule),+].len()] = [$(Rule::$rule),+];
        }
    };
}

rules! {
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
    /// The claim stays held for a plan when its survivors make another.
    ClaimKeepsPlans,
    /// A claim that lacks the cluster's mark takes no plan.
    ClaimMarks,
    /// A claim that is found at another site than its own takes no plan until it is adopted.
    ClaimSite,
    /// The skew rule is checked again when a change is applied.
    ApplySkew,
    /// A plan that supersedes an epoch which no survivor knows of may lose writes.
    UnseenEpoch,
    /// Logs that share no remembered term are compared by their commit indexes.
    ForgottenTerms,
    /// Only a seal from this run opens the gate.
    FreshSeal,
    /// Only a member that has a word vouches for another.
    ProvenNeighbour,
    /// Among members that have all restarted, each must hear from every other.
    EveryMember,
    /// What opens the gate for one member's log is not handed on.
    OwnLogOnly,
    /// A word that came through a removed member opens no gate.
    RemovedWitness,
    /// A control entry in the log proves that the one before it has committed.
    ProvenCommit,
    /// A state machine applies only what a durable term commits.
    DurableTerm,
    /// A snapshot is compared with terms older than those that the registry counts by.
    OlderTerms,
    /// With emergencies on, one zone alone founds nothing.
    FoundingGate,
    /// The founders stand only for a part of the log that cannot have changed the members.
    RegistryFromLog,
    /// A record that cannot be verified raises an alarm, and stops whom it claims to fence.
    UnverifiedRecord,
    /// Those who may hold lost writes are known by id and disk.
    HolderDisks,
    /// The count of lost writes remembers who has reported.
    KeptReports,
    /// A member stops when it is sent an entry that it cannot read.
    Unreadable,
    /// No control entry is appended that is too large to decode.
    ControlSize,
    /// A member stops when it is registered in another zone than its own.
    OwnZone,
    /// Removing a sealed member disowns the plan that it is sealed for.
    Disowning,
    /// Members with other founders are refused.
    SameFounders,
    /// Members that have committed another history are refused.
    SameHistory,
    /// A plan is void once the cluster has committed past it.
    OneOutage,
    /// A priority decides only between equal logs, and never for long.
    SafePriority,
    /// A batch that would not fit in one frame is not forwarded.
    WholeBatch,
    /// A forwarded proposal is appended at most once.
    TicketOnce,
    /// A forwarded proposal that the leader drops is refused.
    TicketRefused,
    /// A restarted state machine may have applied all of the log.
    MaybeApplied,
    /// An order to start over is repeated after a crash.
    RepeatStartOver,
    /// The level does not rise while the cluster version is held.
    LevelHold,
    /// A downgrade takes the level back.
    LevelFalls,
    /// Answers to heartbeats do not wait for a slow disk.
    PromptAnswers,
    /// A member whose disk has stalled does not count towards a commit, and may be given up.
    StalledDisks,
    /// A member that could commit takes over from a leader that cannot.
    TakeOver,
    /// An election waits for the disks of those who vote in it.
    PatientElections,
    /// A member does not campaign against a candidate that asked first.
    OneCandidate,
    /// A seal waits for the disks of the survivors.
    PatientSeals,
    /// A cluster can commit only if one of its voters can be elected.
    ElectableVoter,
    /// A member that keeps restarting while nothing commits may be given up, although it answers.
    RestartLoops,
    /// No automatic plan is made while all survivors of the last one are still catching up.
    OneEmergency,
    /// An autopilot looks at the survivors again before it shuts the other zone off.
    LookAgain,
    /// On opening, the driver writes again what a failed sync may have left only in the page cache.
    #[cfg(feature = "mutants")]
    WriteAgain,
    /// The driver leaves an append's commit index alone. `ProvenCommit` is removed with this.
    #[cfg(feature = "mutants")]
    UnalteredAppends,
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
    /// Whether the rule is in place on this thread.
    pub fn holds(self) -> bool {
        let removed = REMOVED.get();
        removed != Some(self)
            && (self, removed) != (Self::ProvenCommit, Some(Self::UnalteredAppends))
    }
}

#[cfg(not(feature = "mutants"))]
impl Rule {
    #[inline(always)]
    pub(crate) const fn holds(self) -> bool {
        true
    }
}
