//! Why a request was turned down.

use crate::types::limits::{MAX_FRAME_BYTES, MAX_FRAME_ENTRIES, MAX_MEMBERS};
use crate::types::names::list;
use crate::types::{Binary, Epoch, MemberId, ProtocolLevel, ReleaseLine, Zone};

/// A request that was turned down and certainly changed nothing. The text names the next step.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
#[non_exhaustive]
pub enum Refusal {
    /// No leader is known.
    #[error("no leader is known; retry, and if a zone is lost for good, plan an emergency")]
    NoLeader,
    /// A queue is full, or leadership is moving.
    #[error("too busy, or leadership is moving; retry shortly")]
    Busy,
    /// This member is sealed for an emergency.
    #[error(
        "this member is sealed for emergency epoch {epoch}; wait for the plan to end, or replace it with a new plan"
    )]
    Sealed {
        /// The epoch that the plan would begin.
        epoch: Epoch,
    },
    /// This member was left out of an emergency and has not rejoined.
    #[error("this member is fenced by epoch {epoch}; use another member until it has rejoined")]
    Fenced {
        /// The epoch that fenced it.
        epoch: Epoch,
    },
    /// This member has started, and waits at the restart gate.
    #[error(
        "this member has started and waits to hear that it was not given up; start the other members, or plan an emergency"
    )]
    Gated,
    /// The cross-zone rule cannot be met.
    #[error(
        "the cross-zone commit rule needs a voter in another zone and none answers; restore the zone, or plan an emergency"
    )]
    ZoneUnreachable,
    /// No quorum confirmed a read in time.
    #[error("no quorum confirmed the read in time; retry")]
    Unconfirmed,
    /// The context starts with the prefix of control entries.
    #[error("the entry's context starts with a prefix that raft-ext reserves; use another context")]
    ReservedContext,
    /// The entry is too large.
    #[error("an entry of {size} bytes is over the limit of {limit}; split it")]
    TooLarge {
        /// Its size in bytes.
        size: u64,
        /// The limit.
        limit: u64,
    },
    /// The entry needs a release line that is not active.
    #[error(
        "this needs cluster version {line}; upgrade every member, and end any hold or downgrade"
    )]
    LineInactive {
        /// The line it needs.
        line: ReleaseLine,
    },
    /// The skew rule does not admit the version.
    #[error(
        "member {member} on version {version} is not admitted; allowed release lines: {}",
        list(allowed)
    )]
    Skew {
        /// The member.
        member: MemberId,
        /// Its version.
        version: Binary,
        /// The lines it may run.
        allowed: Vec<ReleaseLine>,
    },
    /// There is no such member.
    #[error("there is no member {member}; check the id")]
    UnknownMember {
        /// The member.
        member: MemberId,
    },
    /// The id is in use.
    #[error("member {member} exists already; choose another id")]
    MemberExists {
        /// The member.
        member: MemberId,
    },
    /// The id was removed, and ids are never reused.
    #[error("member {member} was removed and its id is retired; add a new member under a new id")]
    Retired {
        /// The member.
        member: MemberId,
    },
    /// The address is in use.
    #[error(
        "member {member} has that address already; choose another, or remove that member first"
    )]
    DuplicateAddress {
        /// The member that has it.
        member: MemberId,
    },
    /// The cluster is full.
    #[error("a cluster has at most {} members; remove one first", MAX_MEMBERS)]
    TooManyMembers,
    /// Only a learner can be promoted.
    #[error("member {member} is a voter already; name a learner")]
    NotLearner {
        /// The member.
        member: MemberId,
    },
    /// Only a voter can be demoted or lead.
    #[error("member {member} is not a voter; name a voter, or promote it first")]
    NotVoter {
        /// The member.
        member: MemberId,
    },
    /// The member is fenced.
    #[error("member {member} is fenced; start it and let it rejoin as a learner first")]
    MemberFenced {
        /// The member.
        member: MemberId,
    },
    /// The change would leave no voter.
    #[error("that would leave no voter; promote another member first")]
    LastVoter,
    /// The change names no member, member 0, or one member in two roles.
    #[error("the change must name distinct members, with ids above 0")]
    InvalidChange,
    /// The members that answer could not commit after the change.
    #[error(
        "the change would leave no live quorum; restore or remove the silent voters first: {}",
        list(members)
    )]
    NoLiveQuorum {
        /// The voters that do not answer.
        members: Vec<MemberId>,
    },
    /// The member does not answer.
    #[error(
        "member {member} did not answer in time; check that it runs and can be reached, then retry"
    )]
    NoAnswer {
        /// The member.
        member: MemberId,
    },
    /// The learner has not caught up and stayed so.
    #[error("member {member} has not caught up (it is {behind} entries behind); retry once it has")]
    Lagging {
        /// The member.
        member: MemberId,
        /// The committed entries it lacks.
        behind: u64,
    },
    /// The member's disk was wiped or rolled back.
    #[error(
        "member {member} lost data that it had acknowledged; remove it and add a new member under a new id"
    )]
    DiskLost {
        /// The member.
        member: MemberId,
    },
    /// The member has not published its version.
    #[error("member {member} has not published its version; start it or remove it")]
    VersionUnknown {
        /// The member.
        member: MemberId,
    },
    /// A downgrade needs every member on the cluster version.
    #[error(
        "member {member} runs version {version}; before a downgrade every member must run release line {}",
        list(allowed)
    )]
    MixedVersions {
        /// The member.
        member: MemberId,
        /// Its version.
        version: Binary,
        /// The lines it may run.
        allowed: Vec<ReleaseLine>,
    },
    /// The target is not the line that the cluster version follows.
    #[error(
        "cannot downgrade to {target}, only one line at a time; allowed release lines: {}",
        list(allowed)
    )]
    DowngradeTarget {
        /// The line asked for.
        target: ReleaseLine,
        /// The line that would do, if any.
        allowed: Vec<ReleaseLine>,
    },
    /// A downgrade is under way.
    #[error("a downgrade to {line} is under way; finish or cancel it first")]
    Downgrading {
        /// Its target.
        line: ReleaseLine,
    },
    /// No downgrade is under way.
    #[error("no downgrade is under way, so there is nothing to cancel")]
    NoDowngrade,
    /// No operator key is configured.
    #[error(
        "emergencies are off on this member; turn them on for each member that is to survive, and restart it"
    )]
    EmergenciesOff,
    /// The plan's operator has no key in use here.
    #[error(
        "the plan's operator is unknown or retired on this member; plan as an operator whose key is configured"
    )]
    UnknownOperator,
    /// The signature does not match.
    #[error(
        "the plan is not signed by its operator's key; sign the unedited plan with the right key"
    )]
    BadSignature,
    /// The plan is another cluster's.
    #[error("the plan is for another cluster; make a new plan here")]
    WrongCluster,
    /// The plan was used before, or a later one was.
    #[error(
        "the plan is stale: it is for epoch {number}, and epoch {highest} was already applied or tried; check the status, and make a new plan if one is needed"
    )]
    StalePlan {
        /// The plan's epoch number.
        number: u64,
        /// The highest seen.
        highest: u64,
    },
    /// Another emergency has got in between.
    #[error(
        "the plan does not take emergency epoch {epoch} into account; check the status, and make a new plan if one is needed"
    )]
    PlanOutdated {
        /// The epoch or seal that it misses.
        epoch: Epoch,
    },
    /// The cluster is not in an emergency.
    #[error(
        "the cluster can still commit, so no emergency is needed; use ordinary membership changes"
    )]
    CanCommit,
    /// An automatic plan would only repeat the last emergency.
    #[error(
        "the last emergency's survivors all answer, and writes resume once they have caught up; another would start that again"
    )]
    CatchingUp,
    /// A member to be given up is alive.
    #[error("member {member} would be given up but still answers; make it a survivor, or stop it")]
    StillAnswers {
        /// The member.
        member: MemberId,
    },
    /// No member is in that zone.
    #[error("no member is in zone {zone}; the zones are: {}", list(known))]
    UnknownZone {
        /// The zone asked for.
        zone: Zone,
        /// The zones that have members.
        known: Vec<Zone>,
    },
    /// The member asked is not among the survivors.
    #[error("member {member} is not one of the survivors; ask a member that is")]
    NotSurvivor {
        /// The member.
        member: MemberId,
    },
    /// A plan is applied where it was made.
    #[error(
        "this plan must be applied on member {member}; if that member is lost, make a new plan"
    )]
    NotCoordinator {
        /// The coordinator.
        member: MemberId,
    },
    /// The verdict is `MayLose`, and the operator has not accepted that.
    #[error(
        "this plan may lose acknowledged writes; accept the data loss explicitly, or wait for the lost members"
    )]
    DataLossNotAccepted,
    /// No log holds everything that the survivors committed.
    #[error(
        "no survivor's log holds all that the others committed; stop the members whose history you give up, and plan again"
    )]
    NoSource,
    /// No survivor holds any of the cluster's history.
    #[error("no survivor holds any of the cluster's data; bring back a member that does")]
    NoData,
    /// The sealed logs give a worse verdict than the one signed.
    #[error("the plan was signed as lossless but could now lose writes; make a new plan")]
    VerdictWorsened,
    /// Rival emergencies have met.
    #[error(
        "rival emergencies are in conflict; resolve the conflict with a plan on the side to keep"
    )]
    Conflict,
    /// There is no conflict to resolve.
    #[error("this member knows of no rival emergency, so there is no conflict to resolve")]
    NoConflict,
    /// The cluster has used up its epochs.
    #[error("this cluster has used up its emergencies; copy its data to a new cluster")]
    TooManyEmergencies,
    /// The cluster has committed since the plan was made.
    #[error(
        "the plan is from an earlier outage, or a survivor's log has grown since it was made; make a new plan"
    )]
    PlanExpired,
    /// This member was told of an emergency that left it out, and lacks the key that proves it.
    #[error(
        "this member was told that emergency epoch {epoch} left it out, and cannot verify that; turn emergencies on here with the key that signed it, and restart"
    )]
    CannotVerify {
        /// The epoch that the emergency began.
        epoch: Epoch,
    },
    /// The member's library is older than the protocol level in use.
    #[error(
        "member {member} does not support protocol level {level}, which the cluster uses; start it on a build with a newer raft-ext"
    )]
    LevelTooLow {
        /// The member.
        member: MemberId,
        /// The cluster's level.
        level: ProtocolLevel,
    },
    /// Two histories gave the id to different members, or its member runs in another zone than its own.
    #[error(
        "id {member} belongs to another member, or to another zone, in the history that is kept; export this one's quarantine, stop it, and add it anew under a new id"
    )]
    IdTaken {
        /// The id.
        member: MemberId,
    },
    /// The member runs in another zone than it is registered in.
    #[error(
        "this member is registered in zone {registered}; configure that zone, or add a new member in the other"
    )]
    WrongZone {
        /// The zone in the registry.
        registered: Zone,
    },
    /// This member has stopped, because its leader sent what it cannot read.
    #[error(
        "this member cannot read what its leader sent; start it on a build with a newer raft-ext"
    )]
    Unreadable,
    /// The batch is too large to be forwarded to the leader in one piece.
    #[error(
        "a follower forwards at most {} entries or {} bytes at once; split the batch, or propose it on the leader",
        MAX_FRAME_ENTRIES,
        MAX_FRAME_BYTES
    )]
    BatchTooLarge,
    /// A member that is needed cannot write to its disk.
    #[error(
        "the disk of member {member} has stalled; use another member, and if none serves, repair that disk or plan an emergency without it"
    )]
    DiskStalled {
        /// The member.
        member: MemberId,
    },
    /// The leader's entries do not reach a quorum, and no disk or lost zone explains it.
    #[error(
        "entries from the leader, member {member}, are not reaching a quorum; check its links and their speed, or move the lead"
    )]
    NotCommitting {
        /// The leader.
        member: MemberId,
    },
    /// This member hears its leader, which does not hear it.
    #[error(
        "the leader, member {member}, gets nothing that this member sends; use another member, and repair the link from here to there"
    )]
    Unheard {
        /// The leader.
        member: MemberId,
    },
    /// The cluster is being adopted, and its registry has yet to be founded.
    #[error(
        "this cluster is being adopted, so its members cannot change and no emergency can be run; move every member to the new binary, and found it on its leader"
    )]
    Bare,
    /// Some members do not run the layer yet.
    #[error(
        "these members have not just answered as bare members with this one's cluster id, founders and release line: {}; start them so, and retry",
        list(members)
    )]
    NotBare {
        /// The members.
        members: Vec<MemberId>,
    },
    /// Only the leader takes this request.
    #[error("only the leader takes this request; send it to member {member}")]
    AskLeader {
        /// The leader.
        member: MemberId,
    },
    /// The plan was not made on the data of the member that is asked to apply it.
    #[error(
        "the plan was made on other data than member {member} has here: for another group with the same cluster id, or before its disk was replaced; give each group an id of its own, and make a new plan here"
    )]
    OtherDisk {
        /// The coordinator.
        member: MemberId,
    },
    /// This member has stopped, because its `Ready` loop did not carry out a write.
    #[error("this member has stopped, because its Ready loop did not store a write; fix the loop")]
    Misused,
    /// Only a follower can ask for a snapshot.
    #[error("this member leads, so nobody can send it a snapshot; hand over the lead first")]
    Leading,
    /// An automatic key has signed what only a person may.
    #[error(
        "an automatic key signs only lossless plans that are made with the claim; a person must plan and sign this one"
    )]
    NeedsPerson,
    /// No survivor knows that the founding of an adopted store has committed.
    #[error(
        "no survivor knows that this adopted cluster's founding has committed, so lost writes could be neither stopped nor counted; bring back a majority of the voters, or found a new cluster on a survivor's data"
    )]
    FoundingUnconfirmed,
    /// A member would ignore a mark of the claim, a pause or a drain.
    #[error(
        "member {member} runs a build that knows of no marks of the claim, pauses or drains; upgrade it"
    )]
    MarksUnknown {
        /// The member.
        member: MemberId,
    },
    /// The mark was drawn to follow one that is no longer the cluster's.
    #[error("another mark of the claim, or an emergency, has come first; try again")]
    MarkOvertaken,
    /// A survivor refused the seal, so the plan was aborted.
    #[error("survivor {member} refused the plan: {cause}")]
    SealRefused {
        /// The survivor.
        member: MemberId,
        /// Its reason.
        cause: Box<Refusal>,
    },
}

impl Refusal {
    /// A stable `snake_case` name, for metrics and machine-readable output.
    pub fn code(&self) -> &'static str {
        self.into()
    }

    /// Whether the fault lies with this member or this moment, and not with the request.
    pub fn is_transient(&self) -> bool {
        matches!(
            self,
            Self::NoLeader
                | Self::Busy
                | Self::Sealed { .. }
                | Self::Fenced { .. }
                | Self::Gated
                | Self::ZoneUnreachable
                | Self::Unconfirmed
                | Self::CannotVerify { .. }
                | Self::DiskStalled { .. }
                | Self::NotCommitting { .. }
                | Self::Unheard { .. }
                | Self::AskLeader { .. }
        )
    }
}
