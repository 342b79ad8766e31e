//! The layer's own messages.

use super::{Wire, pb};
use crate::emergency::{Known, Report};
use crate::message::{Activity, Header, Hindrance, Pace, Phase, Signal, Ticket, Vitals};
use crate::registry::Lineage;
use crate::types::{Alarm, MemberId, Refusal};

enumeration!(Activity { Active, Committing, Stalled, Sealed, Fenced });
convert!(
    Lineage,
    Option<pb::Lineage>,
    |this| (*this != Lineage::default()).then(|| pb::Lineage {
        founders: this.founders.put(),
        founding: this.founding.put(),
        term: this.term,
        first: this.first,
        stamp: this.stamp.put(),
    }),
    |value| {
        let pb::Lineage { founders, founding, term, first, stamp } = value.unwrap_or_default();
        let (founders, founding) = (Wire::take(founders)?, Wire::take(founding)?);
        Ok(Lineage { founders, founding, term, first, stamp: Wire::take(stamp)? })
    }
);
convert!(
    Vitals,
    Option<pb::Vitals>,
    |this| (*this != Vitals::default()).then(|| pb::Vitals {
        disk_waiting: this.pace.waiting,
        disk_last: this.pace.last,
        could_lead: this.could_lead,
        stalled_disk: match this.hindrance {
            Some(Hindrance::Disk(member)) => Some(member.0),
            Some(Hindrance::Backlog { .. }) | None => None,
        },
        backlog: matches!(this.hindrance, Some(Hindrance::Backlog { .. })),
        backlog_is_small: this.hindrance == Some(Hindrance::Backlog { is_small: true }),
    }),
    |value| {
        let sent = value.unwrap_or_default();
        let disk = sent.stalled_disk.map(|id| Hindrance::Disk(MemberId(id)));
        let backlog = Hindrance::Backlog { is_small: sent.backlog_is_small };
        Ok(Vitals {
            pace: Pace { waiting: sent.disk_waiting, last: sent.disk_last },
            could_lead: sent.could_lead,
            hindrance: disk.or(sent.backlog.then_some(backlog)),
        })
    }
);
convert!(
    Header,
    pb::Header,
    |this| {
        let Header {
            cluster,
            from,
            disk,
            epoch,
            line,
            follows,
            version_at,
            activity,
            max_level,
            lineage,
            vitals,
            phase,
            knows_marks,
        } = this;
        pb::Header {
            cluster: cluster.put(),
            from: from.put(),
            disk: disk.put(),
            epoch: epoch.put(),
            line: line.put(),
            follows: follows.put(),
            version_at: version_at.put(),
            standing: activity.put(),
            max_level: max_level.put(),
            lineage: lineage.put(),
            vitals: vitals.put(),
            is_founding: *phase == Phase::Founding,
            knows_marks: *knows_marks,
        }
    },
    |value| Ok(Header {
        cluster: Wire::take(value.cluster)?,
        from: Wire::take(value.from)?,
        disk: Wire::take(value.disk)?,
        epoch: Wire::take(value.epoch)?,
        line: Wire::take(value.line)?,
        follows: Wire::take(value.follows)?,
        version_at: Wire::take(value.version_at)?,
        activity: Wire::take(value.standing)?,
        max_level: Wire::take(value.max_level)?,
        lineage: Wire::take(value.lineage)?,
        vitals: Wire::take(value.vitals)?,
        phase: if value.is_founding { Phase::Founding } else { Phase::Layered },
        knows_marks: value.knows_marks,
    })
);
message!(Ticket { term, run, number });
oneof!(Alarm in alarm {
    OtherFounders { member } => OfMember,
    OtherHistory { member } => OfMember,
    CannotVerify { member, epoch } => CannotVerify,
    StillCommits { member } => OfMember,
    Disowned { member } => OfMember,
    TooOld { member } => OfMember,
});

message!(Known { info, disk, keys });
message!(Report {
    member, disk, epoch, fenced, can_vote, established, founded, in_conflict, log, commit,
    committed_writes, layout, layouts, members, known_epochs, highest_number, took_part, lost, lost_changes, changes,
    ticks_since_leader, highest_commit_heard, awaited, decided, keys, disk_stalled,
    hears_commits, is_stuck, is_founding, claim_mark, is_mark_committed, commit_term, maybe_applied, term,
} and holders if |report| report.commit <= report.log.last);
convert!(Box<Report>, Option<pb::Report>, |this| Report::put(this), |value| Report::take(value)
    .map(Box::new));

oneof!(Signal in signal {
    Hello { nonce, sealed_for, sender } => Hello,
    Greeting { nonce, gated, voucher, relays, last_term, last_index } => Greeting,
    Read { nonce } => Nonce,
    ReadAt { nonce, index } => ReadAt,
    Propose { term, op } => Propose,
    Rejected { request, refusal } => Rejected,
    TurnedAway { disk, line, refusal } => Turned,
    Probe { nonce } => Nonce,
    State { nonce, report } => State,
    Seal { signed } => Seal,
    Report { epoch, report } => Sealed,
    SealRefused { epoch, refusal } => SealRefused,
    Abort { epoch } => OfEpoch,
    Record { record, live } => Decided,
    Alarm { alarm } => Raise,
    Dropped { ticket, refusal } => Dropped,
});

convert!(
    Box<Refusal>,
    Option<Box<pb::Refusal>>,
    |this| Some(Box::new(Refusal::put(this))),
    |value| Refusal::take(value.map(|cause| *cause)).map(Box::new)
);
oneof!(Refusal in refusal {
    NoLeader => Nothing,
    Busy => Nothing,
    Sealed { epoch } => OfEpoch,
    Fenced { epoch } => OfEpoch,
    Gated => Nothing,
    ZoneUnreachable => Nothing,
    Unconfirmed => Nothing,
    ReservedContext => Nothing,
    TooLarge { size, limit } => Size,
    LineInactive { line } => OfLine,
    Skew { member, version, allowed } => Skew,
    UnknownMember { member } => OfMember,
    MemberExists { member } => OfMember,
    Retired { member } => OfMember,
    DuplicateAddress { member } => OfMember,
    TooManyMembers => Nothing,
    NotLearner { member } => OfMember,
    NotVoter { member } => OfMember,
    MemberFenced { member } => OfMember,
    LastVoter => Nothing,
    InvalidChange => Nothing,
    NoLiveQuorum { members } => OfMembers,
    NoAnswer { member } => OfMember,
    Lagging { member, behind } => Lag,
    DiskLost { member } => OfMember,
    VersionUnknown { member } => OfMember,
    MixedVersions { member, version, allowed } => Skew,
    DowngradeTarget { target, allowed } => Target,
    Downgrading { line } => OfLine,
    NoDowngrade => Nothing,
    EmergenciesOff => Nothing,
    UnknownOperator => Nothing,
    BadSignature => Nothing,
    WrongCluster => Nothing,
    StalePlan { number, highest } => Stale,
    PlanOutdated { epoch } => OfEpoch,
    CanCommit => Nothing,
    StillAnswers { member } => OfMember,
    UnknownZone { zone, known } => Zones,
    NotSurvivor { member } => OfMember,
    NotCoordinator { member } => OfMember,
    DataLossNotAccepted => Nothing,
    NoSource => Nothing,
    NoData => Nothing,
    VerdictWorsened => Nothing,
    Conflict => Nothing,
    NoConflict => Nothing,
    TooManyEmergencies => Nothing,
    PlanExpired => Nothing,
    CannotVerify { epoch } => OfEpoch,
    LevelTooLow { member, level } => Level,
    IdTaken { member } => OfMember,
    WrongZone { registered } => Registered,
    Unreadable => Nothing,
    BatchTooLarge => Nothing,
    DiskStalled { member } => OfMember,
    NotCommitting { member } => OfMember,
    Unheard { member } => OfMember,
    Bare => Nothing,
    NotBare { members } => OfMembers,
    AskLeader { member } => OfMember,
    OtherDisk { member } => OfMember,
    Misused => Nothing,
    NeedsPerson => Nothing,
    FoundingUnconfirmed => Nothing,
    MarksUnknown { member } => OfMember,
    MarkOvertaken => Nothing,
    CatchingUp => Nothing,
    Leading => Nothing,
    SealRefused { member, cause } => Relayed,
});
