//! Recovery from the loss of a zone with nobody typing, where that loses no write.
//!
//! Under the cross-zone rule, losing either zone stops writes until someone runs an emergency.
//! [`Autopilot`] is that someone. It watches the members, and once nothing has committed for a grace
//! period and a zone is silent, it goes through an operator's steps:
//!
//! 1. It plans. If the plan may lose writes, it raises a [`Concern`] and leaves it to a person.
//! 2. It takes the [`Claim`], so that an autopilot on the other side cannot make a rival.
//! 3. It lets you fence the other zone, then signs and applies.
//!
//! It does no I/O and reads no clock. Each call of [`Autopilot::next`] gives one [`Action`] to carry
//! out, and takes the [`Answer`] to the last. It keeps nothing that must outlast a restart, and
//! safety rests on none of its timing: that only decides how soon it acts.

mod promotion;
mod sighting;
mod witness;

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::time::Duration;

use bytes::Bytes;

use self::promotion::Promotion;
pub use self::sighting::Sighting;
use crate::emergency::{
    Claim, ClaimRefusal, Plan, PlanRequest, Scope, SecretKey, SignedPlan, Unready, Verdict,
};
use crate::types::{DecodeError, MemberId, ParseError, Zone};

/// How often in a row it tries a claim that others are changing too.
const MAX_SWAPS: u32 = 8;

/// How an [`Autopilot`] behaves.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Settings {
    /// The name under which members hold its key, as an [automatic](crate::Operator::automatic) one.
    pub operator: String,
    /// That key.
    pub key: SecretKey,
    /// For how long nothing must commit before it plans, and how long it waits to try again. 5 s.
    pub grace: Duration,
    /// If set, it promotes a returned member that has been caught up for this long. The wait doubles
    /// each time that a zone is lost again soon after. By default members stay learners.
    pub promote_after: Option<Duration>,
}

impl Settings {
    /// The default settings.
    pub fn new(operator: impl Into<String>, key: SecretKey) -> Self {
        Self { operator: operator.into(), key, grace: Duration::from_secs(5), promote_after: None }
    }
}

/// What to do for an [`Autopilot`]. Whatever it is, [`Answer::Failed`] is an answer.
///
/// A runner must carry out them all, so this list is closed.
#[derive(Clone, Debug)]
pub enum Action {
    /// After a short pause, ask every member for its status. Answer [`Answer::Observed`].
    Observe,
    /// Have a member plan an emergency. Answer [`Answer::Planned`].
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
            Self::Failed { .. } => "step_failed",
        }
    }
}

/// The action that is out.
#[derive(Debug)]
enum Awaited {
    Sightings,
    Plan,
    Claim { plan: Plan, swaps: u32 },
    Swap { plan: Plan, swaps: u32 },
    Fence(Plan),
    Apply,
    Promotion,
}

impl Awaited {
    fn step(&self) -> &'static str {
        match self {
            Self::Sightings => "asking the members",
            Self::Plan => "planning",
            Self::Claim { .. } | Self::Swap { .. } => "taking the claim",
            Self::Fence(_) => "fencing",
            Self::Apply => "applying the plan",
            Self::Promotion => "promoting",
        }
    }
}

type Next = Result<(Awaited, Action), Concern>;

const OBSERVE: Next = Ok((Awaited::Sightings, Action::Observe));

/// An automatic operator, as a state machine. The [module](self) says what it does.
#[derive(Debug)]
pub struct Autopilot {
    settings: Settings,
    awaited: Awaited,
    /// Since when nothing has committed, or since the last attempt ended.
    stuck_since: Option<Duration>,
    /// How many plans it has asked for since something last committed.
    attempts: usize,
    concern: Option<Concern>,
    promotion: Promotion,
}

impl Autopilot {
    /// An autopilot that has seen nothing yet. Its operator's name must be one that a plan can carry.
    pub fn new(settings: Settings) -> Result<Self, ParseError> {
        PlanRequest::new(Scope::ResolveConflict, &settings.operator, "none")?;
        let (awaited, promotion) = (Awaited::Sightings, Promotion::default());
        Ok(Self { settings, awaited, stuck_since: None, attempts: 0, concern: None, promotion })
    }

    /// What keeps it from recovering, until it sees the cluster commit again.
    pub fn concern(&self) -> Option<&Concern> {
        self.concern.as_ref()
    }

    /// Takes the answer to the last action, and gives the next. `now` is the time since any fixed
    /// moment, by a clock that does not go back.
    pub fn next(&mut self, now: Duration, answer: Answer) -> Action {
        let awaited = std::mem::replace(&mut self.awaited, Awaited::Sightings);
        let was_acting = !matches!(awaited, Awaited::Sightings);
        let action = match self.advance(now, awaited, answer) {
            Ok((awaited, action)) => {
                self.awaited = awaited;
                action
            }
            Err(concern) => {
                self.concern = Some(concern);
                Action::Observe
            }
        };
        if was_acting {
            self.stuck_since = None;
        }
        action
    }

    fn advance(&mut self, now: Duration, awaited: Awaited, answer: Answer) -> Next {
        match (awaited, answer) {
            (Awaited::Sightings, Answer::Observed(sightings)) => self.on_sightings(now, &sightings),
            (Awaited::Plan, Answer::Planned(plan)) => {
                check_plan(&plan)?;
                Ok((Awaited::Claim { plan, swaps: 0 }, Action::ReadClaim))
            }
            (Awaited::Claim { plan, swaps }, Answer::Claim(expected)) => {
                let read = expected.clone().map(Claim::decode).transpose()?;
                let new = read.unwrap_or(Claim::new(plan.cluster())).admit(&plan)?.encode();
                Ok((Awaited::Swap { plan, swaps: swaps + 1 }, Action::SwapClaim { expected, new }))
            }
            (Awaited::Swap { plan, .. }, Answer::Swapped(true)) => {
                Ok((Awaited::Fence(plan.clone()), Action::Fence(plan)))
            }
            (Awaited::Swap { plan, swaps }, Answer::Swapped(false)) if swaps < MAX_SWAPS => {
                Ok((Awaited::Claim { plan, swaps }, Action::ReadClaim))
            }
            // This is the only place that signs, and only the claim leads here.
            (Awaited::Fence(plan), Answer::Done) => match self.settings.key.sign_plan(&plan, false)
            {
                Ok(signed) => Ok((Awaited::Apply, Action::Apply(signed))),
                Err(_) => Err(Concern::MayLose(plan)),
            },
            (Awaited::Apply | Awaited::Promotion, Answer::Done) => OBSERVE,
            (awaited, answer) => {
                let why = match answer {
                    Answer::Failed(why) => why,
                    Answer::Swapped(false) => "others keep changing it".into(),
                    _ => "the answer is not one to that action".into(),
                };
                Err(Concern::Failed { step: awaited.step(), why })
            }
        }
    }

    fn on_sightings(&mut self, now: Duration, sightings: &[Sighting]) -> Next {
        // A member of an earlier epoch is about to be fenced, whatever it says.
        let newest = sightings.iter().map(|sighting| sighting.epoch_number).max();
        let current = || sightings.iter().filter(|sighting| Some(sighting.epoch_number) == newest);
        let leader = current().find(|sighting| sighting.leads && sighting.hears_commits);
        let due =
            self.settings.promote_after.and_then(|wait| self.promotion.due(now, wait, leader));
        if current().any(|sighting| sighting.hears_commits) {
            self.stuck_since = None;
            self.attempts = 0;
            self.concern = None;
            return due.map_or(OBSERVE, |(via, members)| {
                Ok((Awaited::Promotion, Action::Promote { via, members }))
            });
        }
        let waited = now.saturating_sub(*self.stuck_since.get_or_insert(now));
        let sides = sides(current());
        if sides.is_empty() || waited < self.settings.grace {
            return OBSERVE;
        }
        // The first side may lack the claim, or a write. So each gets its turn.
        let side = sides[self.attempts % sides.len()];
        self.attempts += 1;
        self.plan(side.id, &side.silent_zones[0], waited)
    }

    fn plan(&self, member: MemberId, lost: &Zone, waited: Duration) -> Next {
        let reason = format!("zone {lost} is silent, and nothing has committed for {waited:.1?}");
        match PlanRequest::new(Scope::LostZone(lost.clone()), &self.settings.operator, &reason) {
            Ok(request) => Ok((Awaited::Plan, Action::Plan { member, request: request.claimed() })),
            Err(error) => Err(Concern::Failed { step: "planning", why: error.to_string() }),
        }
    }
}

/// A coordinator for each zone that could be given up, the best log first. There are two where both
/// zones answer and only the link between them is down.
fn sides<'a>(sightings: impl Iterator<Item = &'a Sighting>) -> Vec<&'a Sighting> {
    let is_able = |one: &&Sighting| one.can_coordinate && !one.silent_zones.is_empty();
    let mut able: Vec<_> = sightings.filter(is_able).collect();
    able.sort_by_key(|one| Reverse((one.last_index, one.leads)));
    let mut lost = BTreeSet::new();
    able.retain(|one| lost.insert(one.silent_zones[0].clone()));
    able
}

fn check_plan(plan: &Plan) -> Result<(), Concern> {
    if plan.verdict() != Verdict::Lossless {
        return Err(Concern::MayLose(plan.clone()));
    }
    if !plan.is_automatic() {
        return Err(Concern::NotAutomatic(plan.coordinator()));
    }
    // A member without the key would also call a person's plan lossless without the claim.
    plan.unready().first().map_or(Ok(()), |why| Err(Concern::Unready(why.clone())))
}
