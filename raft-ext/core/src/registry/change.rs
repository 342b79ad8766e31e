//! What an operator can ask of the registry.

use std::str::FromStr;

use derive_more::Display;

use crate::emergency::ClaimMark;
use crate::types::names::choose;
use crate::types::{
    Address, Binary, CommitRule, MemberId, MemberInfo, ParseError, Refusal, ReleaseLine, Zone,
};

/// A change to the [`Registry`](crate::Registry), for [`Node::propose_change`](crate::Node::propose_change).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Change {
    /// Adds a member. It starts as a learner, so that it cannot cost the cluster its quorum.
    AddLearner {
        /// The new member.
        member: MemberInfo,
        /// The binary it will run.
        binary: Binary,
    },
    /// Makes caught-up learners voters; several go through joint consensus.
    Promote(Vec<MemberId>),
    /// Makes a voter a learner. A leader hands over first.
    Demote(MemberId),
    /// Removes a member and retires its id. A leader hands over first.
    Remove(MemberId),
    /// Promotes a learner and removes another member in one step.
    Replace {
        /// The member to remove.
        old: MemberId,
        /// The learner to promote.
        new: MemberId,
    },
    /// Changes where a member is reached.
    SetAddress {
        /// The member.
        id: MemberId,
        /// Its new address.
        address: Address,
    },
    /// Switches the commit rule.
    SetCommitRule(CommitRule),
    /// Keeps the cluster version from rising, so that any member can still roll back.
    HoldVersion,
    /// Ends a hold.
    ReleaseVersion,
    /// Lowers the cluster version by one line, and pins it until every member runs that line.
    EnableDowngrade {
        /// The line that the cluster version follows.
        target: ReleaseLine,
        /// Which new members are admitted meanwhile.
        join: JoinPolicy,
    },
    /// Unpins the cluster version, which rises again once every member runs the newer line.
    CancelDowngrade,
    /// Names the claim that drew this [mark](crate::Claim::marked) as the cluster's only one. It is
    /// refused as invalid if another mark or an emergency has come first.
    MarkClaim(ClaimMark),
    /// Keeps every autopilot from acting, in place of any earlier pause.
    Pause {
        /// When it ends, in milliseconds since 1970. With 0 it ends now.
        until_ms: u64,
    },
    /// Notes a zone's voters as a [`Drain`](crate::Drain), before they are [demoted](Self::Demote).
    /// The drain ends when they all vote again.
    Drain(Zone),
    /// Forgets a zone's drain, and promotes nobody.
    EndDrain(Zone),
}

impl Change {
    /// Whether it is to the board, of which an earlier release knows nothing.
    pub(crate) fn is_to_board(&self) -> bool {
        matches!(self, Self::Pause { .. } | Self::Drain(_) | Self::EndDrain(_))
    }

    /// The learners that this change makes voters.
    pub(crate) fn promoted(&self) -> &[MemberId] {
        match self {
            Self::Promote(members) => members,
            Self::Replace { new, .. } => std::slice::from_ref(new),
            _ => &[],
        }
    }
}

/// Which new members are admitted during a downgrade.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "kebab-case")]
#[non_exhaustive]
pub enum JoinPolicy {
    /// Those on the target line, or on the line being left.
    #[default]
    TargetOrNext,
    /// Only those on the target line. Existing members can still restart on either.
    TargetOnly,
}

impl FromStr for JoinPolicy {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        choose(text, &[Self::TargetOrNext, Self::TargetOnly])
            .ok_or_else(|| ParseError::new("join policy", text, "target-or-next or target-only"))
    }
}

/// How a proposed [`Change`] ended.
#[derive(Clone, Debug, PartialEq, Eq, Display)]
#[non_exhaustive]
pub enum Outcome {
    /// It took effect.
    #[display("applied at index {index}")]
    Applied {
        /// The index of its entry.
        index: u64,
    },
    /// It changed nothing, and never will.
    #[display("refused: {_0}")]
    Refused(Refusal),
    /// Contact was lost. It may yet take effect; the registry will show.
    #[display("outcome unknown; check the status before retrying")]
    Unknown,
}
