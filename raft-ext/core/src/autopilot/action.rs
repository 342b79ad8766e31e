//! What passes between an autopilot and whatever runs it.

use bytes::Bytes;

use super::Sighting;
use crate::emergency::{ClaimRefusal, Plan, PlanRequest, SignedPlan, Unready, Verdict};
use crate::types::{DecodeError, MemberId};

/// What to do for an [`Autopilot`](super::Autopilot). Whatever it is, [`Answer::Failed`] is an answer.
///
/// A runner must carry out them all, so this list is closed.
#[derive(Clone, Debug)]
pub enum Action {
    /// After a short pause, ask every member for its status. Answer [`Answer::Observed`].
    Observe,
    /// Have a member plan an emergency. Answer [`Answer::Planned`]. Fail if you know that you could
    /// not [fence](Self::Fence), since the claim comes next and would hold back the other side.
    Plan {
        /// The coordinator.
        member: MemberId,
        /// What to ask it.
        request: PlanRequest,
    },
    /// Read the claim. Answer [`Answer::Claim`].
    ReadClaim,
    /// Replace the claim, atomically and durably, if it is as expected. Answer [`Answer::Swapped`].
    SwapClaim {
        /// What was read, or `None` if there was no claim yet.
        expected: Option<Bytes>,
        /// What to put there.
        new: Bytes,
    },
    /// Stop the members that the plan gives up, if you have a way. Answer [`Answer::Done`].
    Fence(Plan),
    /// Apply the plan on its coordinator. Answer [`Answer::Done`].
    Apply(SignedPlan),
    /// Propose [`Change::Promote`](crate::Change::Promote). Answer [`Answer::Done`].
    Promote {
        /// The member to ask.
        via: MemberId,
        /// The learners.
        members: Vec<MemberId>,
    },
}

/// What came of an [`Action`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Answer {
    /// The members that answered. A new autopilot expects this first.
    Observed(Vec<Sighting>),
    /// The plan.
    Planned(Plan),
    /// The claim's bytes, or `None` if there is none yet.
    Claim(Option<Bytes>),
    /// Whether the claim was as expected, and so has been replaced.
    Swapped(bool),
    /// It worked.
    Done,
    /// It was refused, or failed, or its outcome is unknown, for this reason.
    Failed(String),
}

/// Why writes have stopped and the autopilot has not brought them back. Tell a person.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Concern {
    /// The plan may lose writes.
    #[error("recovering may lose writes, so a person must decide. {}", .0.explanation())]
    MayLose(Plan),
    /// The coordinator does not hold the key as an automatic one.
    #[error("member {0} does not hold the autopilot's key as an automatic one; mark it so there")]
    NotAutomatic(MemberId),
    /// A member could not take part, or be fenced.
    #[error("{0}")]
    Unready(Unready),
    /// The claim does not take the plan.
    #[error(transparent)]
    Claim(#[from] ClaimRefusal),
    /// The claim cannot be decoded.
    #[error("the claim cannot be read: {0}")]
    UnreadableClaim(#[from] DecodeError),
    /// An operator has paused the autopilots.
    #[error("autopilots are paused, so a person must recover")]
    Paused,
    /// A step failed. It is tried again after the grace period.
    #[error("{step} failed: {why}")]
    Failed {
        /// Which.
        step: &'static str,
        /// Why.
        why: String,
    },
}

impl Concern {
    /// A stable `snake_case` name, for metrics and machine-readable output.
    pub fn code(&self) -> &'static str {
        match self {
            Self::MayLose(_) => "may_lose",
            Self::NotAutomatic(_) => "not_automatic",
            Self::Unready(_) => "unready",
            Self::Claim(refusal) => refusal.code(),
            Self::UnreadableClaim(_) => "claim_unreadable",
            Self::Paused => "paused",
            Self::Failed { .. } => "step_failed",
        }
    }
}

/// Refuses a plan that an autopilot must not sign.
pub(super) fn check_plan(plan: &Plan) -> Result<(), Concern> {
    if plan.verdict() != Verdict::Lossless {
        return Err(Concern::MayLose(plan.clone()));
    }
    if !plan.is_automatic() {
        return Err(Concern::NotAutomatic(plan.coordinator()));
    }
    // A member without the key would also call a person's plan lossless without the claim.
    plan.unready().first().map_or(Ok(()), |why| Err(Concern::Unready(why.clone())))
}
