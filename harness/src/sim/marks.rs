//! Counts of rare paths. A million passing runs say nothing about a path that none of them took.

use std::ops::AddAssign;

use raft_ext::{
    Alarm, Envelope, Event, Exclusion, MemberId, Outcome, Plan, ProtocolLevel, Refusal, Role,
    Verdict,
};

use super::Mode;
use crate::{Cluster, Incident};

macro_rules! marks {
    ($($mark:ident: $text:literal,)+) => {
        #[derive(Clone, Copy)]
        pub(super) enum Mark { $($mark),+ }
        const DESCRIPTIONS: &[&str] = &[$($text),+];
    };
}

marks! {
    CrashMidWrite: "crash with writes in flight",
    PassageTorn: "crash in the middle of the write that enters an epoch",
    TermTorn: "crash that leaves a log of a later term than the hard state",
    FetchedLate: "entries fetched in the background",
    SnapshotRequested: "snapshot asked for by a follower",
    SnapshotSent: "snapshot sent",
    CommitLowered: "append with its commit index lowered, as by the last release",
    Joint: "joint configuration entered",
    Removed: "removed member learns of it",
    DiskLost: "wiped disk detected",
    RuleSwitched: "commit rule switched",
    SkewAtLeader: "change accepted, then refused for skew by the leader",
    NoLiveQuorum: "change refused: no live quorum",
    VersionRaised: "cluster version raised",
    DowngradeEnded: "downgrade finished or cancelled",
    EntryVoided: "gated entry voided",
    BinaryRefusedAtStart: "binary refused at start",
    BinaryExcluded: "binary turned away by the cluster",
    GatePassed: "restart gate passed",
    CanCommit: "plan refused: cluster can commit",
    StillAnswers: "plan refused: member still answers",
    ForgedPlan: "plan refused: wrong key",
    StalePlan: "plan refused: stale",
    OutdatedPlan: "plan refused: misses another plan",
    NoSource: "plan refused: no log holds all commits",
    VerdictWorsened: "plan aborted: verdict worsened",
    Unsealed: "seal lifted",
    SealOverSeal: "seal on top of a seal",
    Lossless: "emergency: lossless",
    LosslessAlive: "emergency: lossless, lost member alive",
    MayLose: "emergency: may lose",
    LaterEmergency: "emergency: after an earlier one",
    LearnerSurvives: "sealed as a learner",
    WhileJoint: "sealed in a joint configuration",
    WhileDowngrading: "sealed during a downgrade",
    Conflict: "rivals meet",
    ConflictResolved: "conflict resolved",
    Fenced: "member fenced",
    QuarantinedTail: "quarantine: uncommitted entries",
    QuarantinedState: "quarantine: committed state",
    Rejoined: "member rejoined",
    RejoinRefused: "rejoin refused",
    DegradedLeft: "degraded mode ended",
    ZoneWiped: "a whole zone's disks wiped",
    DisksRestored: "disks put back from images",
    LevelRaised: "protocol level raised",
    LevelLowered: "protocol level taken back",
    WrongZone: "member stops in the wrong zone",
    IdTaken: "rejoin refused: id used in both histories",
    PlanExpired: "plan refused: from an earlier outage",
    ProposalRefused: "forwarded proposal refused",
    OtherFounders: "alarm: other founders",
    OtherHistory: "alarm: other history",
    CannotVerify: "alarm: record cannot be verified",
    AuditFull: "emergency leaves the audit history",
    RunbookEmergency: "runbook needs an emergency",
    AllDisksSlow: "P11: every disk is slow",
    RestartedTwice: "P11: a member restarted twice",
    HealthyQuorum: "P11: a healthy quorum among permanent faults",
    Outage: "P11: nothing can commit",
    OutageRecovered: "P11: an emergency past a permanent fault",
    WentBack: "adoption: a member goes back to the old binary",
    BackTooLate: "adoption: one goes back during the founding",
    FoundedInStorm: "adoption: founded under faults",
    Truncated: "adoption: a log truncated past the founding is refused",
    SnapshotFromOld: "adoption: a RawNode sends the layer a snapshot",
    SnapshotToOld: "adoption: the layer sends a RawNode a snapshot",
    ReadFromOld: "adoption: a RawNode confirms the layer's read",
    ReadToOld: "adoption: the layer confirms a RawNode's read",
    Automatic: "P13: automatic emergency",
    LeftToPerson: "P13: may lose, so left to a person",
    ClaimRaced: "P13: claim changed between read and swap",
    ClaimHeld: "P13: claim held by the other side",
    ClaimOutdated: "P13: claim knows of a later epoch",
    DiedWithClaim: "P13: autopilot dies with a signed plan",
    ClaimCopied: "P13: copy of the claim refuses a plan",
    CopyAdopted: "P13: copy of the claim is adopted",
    PlanDropped: "P13: plan dropped from the claim",
    ClaimOverruled: "P13: runbook does without the claim",
    PersonHeldBack: "P13: claim refuses a person",
    LastLossBlocked: "P13: a person's unused plan takes cover away",
    LastLossRecovered: "P14: loss of a covered zone recovered with nobody typing",
    CoveredKilled: "P14: a covered zone dies",
    CoveredFrozen: "P14: a covered zone freezes",
    CoveredCutOff: "P14: a covered zone is cut off, perhaps one way",
    CoveredRestarting: "P14: a covered zone keeps restarting",
    SlowCatchUp: "P14: a voter is slow to catch up",
    HostReplaced: "P14: a member is replaced",
    DowngradeBegun: "P14: a downgrade is under way",
    Paused: "P14: autopilots are paused",
    ProofLapsed: "P14: autopilots stop rehearsing",
    NotCovered: "P14: the zone is not covered",
    StoppedZone: "P7: stopped zone back behind a partition",
    LostWrite: "P8: lost write found in a quarantine",
    SyncFailed: "whole: a sync fails",
    OpenedOnForgotten: "whole: a store opens on what a failed sync left in the page cache",
    BlockTorn: "whole: a block is torn",
    DiskFull: "whole: a write finds the disk full",
    Halted: "whole: a process ends between two calls to its disk",
    StartFailed: "whole: the disk keeps a member from starting",
    Supervised: "whole: the supervisor starts a member again at once",
    ShutDown: "whole: a member winds down",
    SnapshotReceived: "whole: the driver sends a snapshot, and another stores it",
    TransferBroken: "whole: a snapshot breaks off half-way",
    Restored: "whole: the driver restores a running machine",
    Checkpointed: "whole: a machine on disk stands in for the log",
    MachineRolledBack: "whole: a power cut takes a machine on disk back",
}

/// The paths of other modes that whole members must take too.
const ALSO_WHOLE: &[Mark] = &[
    Mark::Joint,
    Mark::Removed,
    Mark::DiskLost,
    Mark::VersionRaised,
    Mark::DowngradeEnded,
    Mark::Lossless,
    Mark::MayLose,
    Mark::QuarantinedTail,
    Mark::QuarantinedState,
    Mark::Rejoined,
    Mark::ProposalRefused,
    Mark::Automatic,
    Mark::ClaimHeld,
    Mark::LostWrite,
];

/// How often each rare path ran.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Marks([u64; DESCRIPTIONS.len()]);

impl Default for Marks {
    fn default() -> Self {
        Self([0; DESCRIPTIONS.len()])
    }
}

impl AddAssign<&Self> for Marks {
    fn add_assign(&mut self, other: &Self) {
        self.0.iter_mut().zip(other.0).for_each(|(own, more)| *own += more);
    }
}

impl Marks {
    /// The description and count of each path that runs in `mode` are meant to reach.
    pub fn iter(&self, mode: Mode) -> impl Iterator<Item = (&'static str, u64)> {
        let is_meant = move |&at: &usize| match DESCRIPTIONS[at].split(':').next() {
            Some("whole") => mode == Mode::Whole,
            Some("P14") => mode.has_autopilots(),
            _ if mode == Mode::Whole => ALSO_WHOLE.iter().any(|&mark| mark as usize == at),
            Some("P11") => mode == Mode::Liveness,
            Some("P13") => mode == Mode::Autopilot,
            Some("adoption") => mode == Mode::Adoption,
            _ => mode == Mode::Safety,
        };
        (0..DESCRIPTIONS.len()).filter(is_meant).map(|at| (DESCRIPTIONS[at], self.0[at]))
    }

    pub(super) fn add(&mut self, mark: Mark, times: u64) {
        self.0[mark as usize] += times;
    }

    pub(super) fn hit(&mut self, mark: Mark) {
        self.add(mark, 1);
    }

    pub(super) fn hit_if(&mut self, reached: bool, mark: Mark) {
        self.add(mark, reached.into());
    }

    pub(super) fn note_envelope(&mut self, envelope: &Envelope) {
        self.hit_if(envelope.snapshot().is_some(), Mark::SnapshotSent);
    }

    /// Call it just before the member starts.
    pub(super) fn note_start(&mut self, cluster: &Cluster, id: u64) {
        let down_since = cluster.facts().members[&id].down_since;
        let unseen = cluster.facts().decided().any(|(_, emergency)| {
            let slept_through = down_since < emergency.first_sealed && !emergency.keeps(id);
            let cut_off = !cluster.connects(emergency.plan.coordinator().0, id);
            emergency.verdict == Verdict::MayLose && slept_through && cut_off
        });
        self.hit_if(unseen, Mark::StoppedZone);
    }

    pub(super) fn note_incident(&mut self, incident: Incident) {
        self.hit(match incident {
            Incident::SyncFailed => Mark::SyncFailed,
            Incident::DiskFull => Mark::DiskFull,
            Incident::BlockTorn => Mark::BlockTorn,
            Incident::Halted => Mark::Halted,
            Incident::OpenedOnForgotten => Mark::OpenedOnForgotten,
            Incident::StartFailed => Mark::StartFailed,
            Incident::ShutDown => Mark::ShutDown,
            Incident::SnapshotReceived => Mark::SnapshotReceived,
            Incident::TransferBroken => Mark::TransferBroken,
            Incident::Restored => Mark::Restored,
            Incident::Checkpointed => Mark::Checkpointed,
            Incident::MachineRolledBack => Mark::MachineRolledBack,
        });
    }

    pub(super) fn note_refusal(&mut self, refusal: &Refusal) {
        self.hit(match refusal {
            Refusal::SealRefused { cause, .. } => return self.note_refusal(cause),
            Refusal::CanCommit => Mark::CanCommit,
            Refusal::StillAnswers { .. } => Mark::StillAnswers,
            Refusal::StalePlan { .. } => Mark::StalePlan,
            Refusal::PlanOutdated { .. } => Mark::OutdatedPlan,
            Refusal::PlanExpired => Mark::PlanExpired,
            Refusal::NoSource => Mark::NoSource,
            Refusal::VerdictWorsened => Mark::VerdictWorsened,
            _ => return,
        });
    }

    pub(super) fn note_event(&mut self, cluster: &Cluster, id: u64, event: &Event) {
        if cluster.is_up(id) {
            self.note_circumstances(cluster, id, event);
        }
        self.hit(match event {
            Event::Planned { result: Err(refusal), .. }
            | Event::EmergencyEnded { result: Err(refusal), .. } => {
                return self.note_refusal(refusal);
            }
            Event::Excluded(Exclusion::Removed) => Mark::Removed,
            Event::Excluded(Exclusion::DiskLost) => Mark::DiskLost,
            Event::Excluded(Exclusion::WrongZone { .. }) => Mark::WrongZone,
            Event::LevelChanged { level: ProtocolLevel::ONE } => Mark::LevelLowered,
            Event::LevelChanged { .. } => Mark::LevelRaised,
            Event::ProposalRefused { .. } => Mark::ProposalRefused,
            Event::Alarm(Alarm::OtherFounders { .. }) => Mark::OtherFounders,
            Event::Alarm(Alarm::OtherHistory { .. }) => Mark::OtherHistory,
            Event::Alarm(Alarm::CannotVerify { .. }) => Mark::CannotVerify,
            Event::RejoinRefused { refusal: Refusal::IdTaken { .. } } => Mark::IdTaken,
            Event::Excluded(Exclusion::Version(_)) => Mark::BinaryExcluded,
            Event::CommitRuleChanged { .. } => Mark::RuleSwitched,
            Event::ChangeEnded { outcome: Outcome::Refused(Refusal::Skew { .. }), .. } => {
                Mark::SkewAtLeader
            }
            Event::ChangeEnded {
                outcome: Outcome::Refused(Refusal::NoLiveQuorum { .. }), ..
            } => Mark::NoLiveQuorum,
            Event::ClusterVersionChanged { line }
                if *line > crate::line(super::versions::FOUNDING) =>
            {
                Mark::VersionRaised
            }
            Event::DowngradeChanged { target: None } => Mark::DowngradeEnded,
            Event::EntryVoided { .. } => Mark::EntryVoided,
            Event::Automatic { .. } => Mark::Automatic,
            Event::GatePassed => Mark::GatePassed,
            Event::Unsealed { .. } => Mark::Unsealed,
            Event::Conflict { .. } => Mark::Conflict,
            Event::Fenced { .. } => Mark::Fenced,
            Event::Quarantined(quarantine) if quarantine.has_state() => Mark::QuarantinedState,
            Event::Quarantined(_) => Mark::QuarantinedTail,
            Event::Rejoined { .. } => Mark::Rejoined,
            Event::RejoinRefused { .. } => Mark::RejoinRefused,
            Event::DegradedLeft => Mark::DegradedLeft,
            _ => return,
        });
    }

    fn note_circumstances(&mut self, cluster: &Cluster, id: u64, event: &Event) {
        let registry = cluster.core(id).registry();
        match event {
            Event::MemberChanged { .. } => self.hit_if(registry.is_joint(), Mark::Joint),
            Event::DegradedEntered => {
                let oldest = registry.emergencies().first().map(|oldest| oldest.plan.plan());
                let follows_one =
                    |plan: &Plan| plan.survivors().iter().any(|s| s.epoch.number() > 0);
                self.hit_if(oldest.is_some_and(follows_one), Mark::AuditFull);
            }
            Event::Sealed { .. } => {
                self.hit_if(cluster.status(id).seals.len() > 1, Mark::SealOverSeal);
                self.hit_if(registry.is_joint(), Mark::WhileJoint);
                self.hit_if(registry.downgrade().is_some(), Mark::WhileDowngrading);
                let role = registry.member(MemberId(id)).map(|member| member.role);
                self.hit_if(role == Some(Role::Learner), Mark::LearnerSurvives);
            }
            Event::EmergencyEnded { result: Ok(epoch), .. } => {
                let emergency = &cluster.facts().emergencies[epoch];
                let (plan, lossless) = (&emergency.plan, emergency.verdict == Verdict::Lossless);
                let alive = plan.fenced().iter().any(|member| cluster.is_up(member.id.0));
                self.hit(if lossless { Mark::Lossless } else { Mark::MayLose });
                self.hit_if(lossless && alive, Mark::LosslessAlive);
                self.hit_if(cluster.facts().decided().count() > 1, Mark::LaterEmergency);
                self.hit_if(plan.resolves_conflict(), Mark::ConflictResolved);
            }
            _ => {}
        }
    }
}
