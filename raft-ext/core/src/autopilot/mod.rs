//! Recovery from the loss of a zone with nobody typing, where that loses no write.
//!
//! Under the cross-zone rule, losing either zone stops writes until someone runs an emergency.
//! [`Autopilot`] is that someone. It watches the members, and once nothing has committed for a grace
//! period and a zone is silent, it goes through an operator's steps:
//!
//! 1. It plans. If the plan may lose writes, it raises a [`Concern`] and leaves it to a person.
//! 2. It takes the [`Claim`], so that an autopilot on the other side cannot make a rival.
//! 3. It looks at the survivors again, and lets you fence the other zone if the plan still stands.
//! 4. It signs and applies.
//!
//! It does no I/O and reads no clock. Each call of [`Autopilot::next`] gives one [`Action`] to carry
//! out, and takes the [`Answer`] to the last. It keeps nothing that must outlast a restart, and
//! safety rests on none of its timing: that only decides how soon it acts.
//!
//! While all is well, a [`Rehearsal`] goes through the same steps without effect. Members turn its
//! [`Proof`] into each zone's [`Cover`].

mod action;
mod cover;
mod promotion;
mod rehearsal;
mod sighting;
mod witness;

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::time::Duration;

use self::action::check_plan;
pub use self::action::{Action, Answer, Concern};
pub use self::cover::{Cover, Exposure, Gap, Heard};
use self::promotion::Promotion;
pub use self::rehearsal::{Basis, Flaw, Proof, Rehearsal, Step};
pub use self::sighting::Sighting;
use crate::emergency::{Claim, Plan, PlanRequest, Scope, SecretKey};
use crate::types::{MemberId, ParseError, Rule, Zone};

/// How often in a row it tries a claim that others are changing too.
const MAX_SWAPS: u32 = 8;
/// How long the survivors have to answer the last look, and how old their answers may be.
const LOOK: Duration = Duration::from_secs(2);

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
    /// Whether [`Action::Fence`] stops anything. If so, as by default, it must first see every
    /// survivor again.
    pub fences: bool,
    /// The zones that it runs in or keeps its claim in. It proves no cover for those.
    pub relies_on: Vec<Zone>,
}

impl Settings {
    /// The default settings.
    pub fn new(operator: impl Into<String>, key: SecretKey) -> Self {
        Self {
            operator: operator.into(),
            key,
            grace: Duration::from_secs(5),
            promote_after: None,
            fences: true,
            relies_on: Vec::new(),
        }
    }
}

/// The action that is out.
#[derive(Debug)]
enum Awaited {
    Sightings,
    Plan { lost: Zone, seen: Vec<MemberId> },
    Claim { attempt: Attempt, swaps: u32 },
    Swap { attempt: Attempt, swaps: u32 },
    Look { attempt: Attempt, since: Duration },
    Fence(Plan),
    Apply,
    Promotion,
}

#[derive(Debug)]
struct Attempt {
    plan: Plan,
    lost: Zone,
}

impl Awaited {
    fn step(&self) -> &'static str {
        match self {
            Self::Sightings | Self::Look { .. } => "asking the members",
            Self::Plan { .. } => "planning",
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
    /// When the cluster was last seen to make progress, or the last attempt ended.
    stuck_since: Option<Duration>,
    /// The number of the latest epoch in sight, and the highest commit index seen there.
    committed: (u64, u64),
    /// How many plans it has asked for since something last committed.
    attempts: usize,
    concern: Option<Concern>,
    promotion: Promotion,
}

impl Autopilot {
    /// An autopilot that has seen nothing yet. Its operator's name must be one that a plan can carry.
    pub fn new(settings: Settings) -> Result<Self, ParseError> {
        PlanRequest::new(Scope::ResolveConflict, &settings.operator, "none")?;
        Ok(Self {
            settings,
            awaited: Awaited::Sightings,
            stuck_since: None,
            committed: (0, 0),
            attempts: 0,
            concern: None,
            promotion: Promotion::default(),
        })
    }

    /// What keeps it from recovering, until it sees the cluster commit again.
    pub fn concern(&self) -> Option<&Concern> {
        self.concern.as_ref()
    }

    /// Whether it is only watching, and in the middle of nothing.
    pub fn is_watching(&self) -> bool {
        matches!(self.awaited, Awaited::Sightings)
    }

    /// Takes the answer to the last action, and gives the next. `now` is the time since any fixed
    /// moment, by a clock that does not go back.
    pub fn next(&mut self, now: Duration, answer: Answer) -> Action {
        if !self.is_watching() {
            self.stuck_since = Some(now);
        }
        let awaited = std::mem::replace(&mut self.awaited, Awaited::Sightings);
        match self.advance(now, awaited, answer) {
            Ok((awaited, action)) => {
                self.awaited = awaited;
                action
            }
            Err(concern) => {
                self.concern = Some(concern);
                Action::Observe
            }
        }
    }

    fn advance(&mut self, now: Duration, awaited: Awaited, answer: Answer) -> Next {
        match (awaited, answer) {
            (Awaited::Sightings, Answer::Observed(sightings)) => self.on_sightings(now, &sightings),
            (Awaited::Plan { lost, seen }, Answer::Planned(plan)) => {
                check_plan(&plan)?;
                // It would take the claim and never get past the last look, holding back the other side.
                let unseen = plan.survivor_ids().find(|id| !seen.contains(id));
                if let Some(id) = unseen.filter(|_| self.settings.fences) {
                    let why = format!("survivor {id} does not answer the autopilot");
                    return Err(Concern::Failed { step: "planning", why });
                }
                Ok((
                    Awaited::Claim { attempt: Attempt { plan, lost }, swaps: 0 },
                    Action::ReadClaim,
                ))
            }
            (Awaited::Claim { attempt, swaps }, Answer::Claim(expected)) => {
                let (plan, read) =
                    (&attempt.plan, expected.clone().map(Claim::decode).transpose()?);
                let new = read.unwrap_or(Claim::new(plan.cluster())).admit(plan)?.encode();
                Ok((
                    Awaited::Swap { attempt, swaps: swaps + 1 },
                    Action::SwapClaim { expected, new },
                ))
            }
            (Awaited::Swap { attempt, .. }, Answer::Swapped(true)) => {
                if self.settings.fences && Rule::LookAgain.holds() {
                    return Ok((Awaited::Look { attempt, since: now }, Action::Observe));
                }
                fence(attempt.plan)
            }
            (Awaited::Swap { attempt, swaps }, Answer::Swapped(false)) if swaps < MAX_SWAPS => {
                Ok((Awaited::Claim { attempt, swaps }, Action::ReadClaim))
            }
            (Awaited::Look { attempt, since }, Answer::Observed(sightings)) => {
                look_again(attempt, since, now, &sightings)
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
        let best_log = current().map(|one| (one.last_term, one.last_index)).max();
        for one in current() {
            // A member that stores nothing knows of nothing that waits.
            let is_at_rest = one.at_rest && Some((one.last_term, one.last_index)) == best_log;
            self.note_progress(now, one, is_at_rest);
        }
        let waited = now.saturating_sub(*self.stuck_since.get_or_insert(now));
        let is_paused = is_paused(current());

        let leader = current().find(|sighting| sighting.leads && sighting.hears_commits);
        let wait = self.settings.promote_after.filter(|_| !is_paused);
        if let Some((via, members)) = wait.and_then(|wait| self.promotion.due(now, wait, leader)) {
            return Ok((Awaited::Promotion, Action::Promote { via, members }));
        }
        if waited < self.settings.grace || current().any(|sighting| sighting.hears_commits) {
            return OBSERVE;
        }
        let Some((member, lost)) = coordinator(current(), self.attempts) else { return OBSERVE };
        if is_paused {
            return Err(Concern::Paused);
        }
        self.attempts += 1;
        let action = Action::Plan { member, request: self.request(&lost, waited)? };
        Ok((Awaited::Plan { lost, seen: sightings.iter().map(|one| one.id).collect() }, action))
    }

    /// Only a rising commit index is progress, or that nothing waits for one. A leader's word that
    /// it can commit is not: that rests on answers, which a failing zone may go on giving.
    fn note_progress(&mut self, now: Duration, sighting: &Sighting, is_at_rest: bool) {
        // The wait also begins again if a later epoch goes out of sight, perhaps only for a moment.
        let committed = (sighting.epoch_number, sighting.commit_index);
        let has_moved = committed.0 != self.committed.0 || committed > self.committed;
        if has_moved {
            self.committed = committed;
        }
        if has_moved || is_at_rest {
            self.stuck_since = self.stuck_since.max(Some(now.saturating_sub(sighting.age)));
            (self.attempts, self.concern) = (0, None);
        }
    }

    fn request(&self, lost: &Zone, waited: Duration) -> Result<PlanRequest, Concern> {
        let reason = format!("zone {lost} is silent, and nothing has committed for {waited:.1?}");
        PlanRequest::new(Scope::LostZone(lost.clone()), &self.settings.operator, &reason)
            .map(PlanRequest::claimed)
            .map_err(|error| Concern::Failed { step: "planning", why: error.to_string() })
    }
}

/// The member that plans this attempt, beginning with the best log, and the zone that it gives up.
///
/// There are two sides where both zones answer and only the link between them is down. The first
/// may lack the claim or a write, so they take turns. So do the members of a side, since each plans
/// with those that it reaches itself, and the zones that one member finds silent.
fn coordinator<'a>(
    sightings: impl Iterator<Item = &'a Sighting>,
    attempt: usize,
) -> Option<(MemberId, Zone)> {
    let mut able: Vec<_> = sightings.filter(|one| one.can_coordinate).collect();
    // Only a voter's plan shows that the survivors have someone to elect, with a disk that works.
    // Where no such voter is in sight, a learner's still tells a person what would be lost.
    if able.iter().any(|one| one.votes) {
        able.retain(|one| one.votes);
    }
    able.sort_by_key(|one| Reverse((one.last_index, one.leads)));
    let mut seen = BTreeSet::new();
    let zones = able.iter().flat_map(|one| &one.silent_zones);
    let zones: Vec<_> = zones.filter(|zone| seen.insert(*zone)).collect();
    let lost = zones[attempt.checked_rem(zones.len())?];
    able.retain(|one| one.silent_zones.contains(lost));
    Some((able[attempt / zones.len() % able.len()].id, lost.clone()))
}

/// The best log decides. Any other may lack the start of a pause, or its end.
fn is_paused<'a>(sightings: impl Iterator<Item = &'a Sighting>) -> bool {
    let best = sightings.max_by_key(|one| (one.last_term, one.last_index, one.is_paused));
    best.is_some_and(|one| one.is_paused)
}

fn fence(plan: Plan) -> Next {
    Ok((Awaited::Fence(plan.clone()), Action::Fence(plan)))
}

/// Members refuse a plan that is void, but by then the other zone would be switched off, and it may
/// be the only one. Any time can have passed since the plan was made, so every survivor must say
/// afresh that it stands. The other zone commits nothing without one of them.
fn look_again(attempt: Attempt, since: Duration, now: Duration, sightings: &[Sighting]) -> Next {
    let (plan, waited) = (&attempt.plan, now.saturating_sub(since));
    let not_fenced = |why| Err(Concern::Failed { step: "the last look before fencing", why });
    let is_survivor = |one: &&Sighting| plan.survivors().iter().any(|s| s.member.id == one.id);
    if is_paused(sightings.iter().filter(is_survivor)) {
        return Err(Concern::Paused);
    }
    let mut unseen = None;
    for survivor in plan.survivors() {
        let id = survivor.member.id;
        let is_fresh = |one: &&Sighting| one.id == id && one.age <= waited.min(LOOK);
        let Some(seen) = sightings.iter().find(is_fresh) else {
            unseen = Some(id);
            continue;
        };
        let end = (seen.last_term, seen.last_index);
        let stands = seen.can_coordinate
            && seen.epoch_number == survivor.epoch.number()
            && !seen.hears_commits
            && seen.commit_index <= plan.highest_commit_heard()
            && (survivor.last_term, survivor.last_index) <= end
            && Some(end) <= plan.bound()
            && (id != plan.coordinator() || seen.silent_zones.contains(&attempt.lost));
        if !stands {
            return not_fenced(format!("member {id} has moved on, so the plan is void"));
        }
    }
    match unseen {
        None => fence(attempt.plan),
        Some(id) if waited > LOOK => not_fenced(format!("survivor {id} did not answer")),
        Some(_) => Ok((Awaited::Look { attempt, since }, Action::Observe)),
    }
}
