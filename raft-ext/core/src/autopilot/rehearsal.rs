//! Going through each zone's loss while all is well, as far as that can be done without effect.
//!
//! Nothing here lists what could be wrong. Each member that would survive is asked for the very plan
//! that it would make, and that plan is held against the very checks that a real one must pass.

use std::collections::BTreeMap;
use std::time::Duration;

use super::action::check_plan;
use super::{Concern, Settings};
use crate::emergency::report::distinct;
use crate::emergency::{Claim, Plan, PlanRequest, Scope};
use crate::registry::Registry;
use crate::types::ids::mix;
use crate::types::{MemberId, ParseError, Zone};

/// A digest of all in a registry that a [`Proof`] rests on. A change to any of it voids the proof.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Basis(pub u64);

impl Basis {
    /// That of `registry`.
    pub fn of(registry: &Registry) -> Self {
        let mut words = vec![registry.layout_at, registry.unsettled.len() as u64];
        for member in registry.members() {
            let id = member.info.id;
            words.extend([id.0, member.role as u64]);
            let keys = member.keys.iter().flatten();
            words.extend(keys.map(|key| key.fingerprint.0 ^ u64::from(key.retired)));
            let for_clients = registry.card(id).and_then(|card| card.client_address.as_ref());
            for address in for_clients.into_iter().chain([&member.info.address]) {
                words.extend(address.as_str().bytes().map(u64::from));
            }
        }
        Self(words.into_iter().fold(registry.epoch().plan().0, |sum, word| mix(sum ^ word)))
    }
}

/// The steps of a rehearsal, in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
#[non_exhaustive]
pub enum Step {
    /// The autopilot and its claim are outside the zone.
    Site,
    /// Its files can be read as they are now.
    Files,
    /// Each survivor answers over a new connection, takes its key, and plans.
    Members,
    /// Each of those plans is lossless, and can fence the zone.
    Verdict,
    /// The claim can be written, and would take those plans.
    Claim,
    /// The fencing command could start.
    Fence,
}

/// The first step of a rehearsal that failed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Flaw {
    /// The step.
    pub step: Step,
    /// Why.
    pub why: String,
}

/// What one rehearsal showed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Proof {
    /// The registry that it was made for.
    pub basis: Basis,
    /// Each zone, with the flaw if its loss would not be recovered.
    pub zones: BTreeMap<Zone, Option<Flaw>>,
}

impl Proof {
    /// How often a rehearsal should begin.
    pub const INTERVAL: Duration = Duration::from_secs(5);
    /// For how long a proof counts, from the beginning of its rehearsal.
    pub const LIFE: Duration = Duration::from_secs(15);
}

/// One rehearsal. Ask each of its [`questions`](Self::questions), tell it each
/// [answer](Self::hear), and then [`conclude`](Self::conclude).
#[derive(Debug)]
pub struct Rehearsal {
    basis: Basis,
    relies_on: Vec<Zone>,
    losses: BTreeMap<Zone, Loss>,
}

#[derive(Debug)]
struct Loss {
    request: PlanRequest,
    /// The plan of each member outside the zone, or why it gave none.
    plans: BTreeMap<MemberId, Result<Plan, String>>,
}

impl Rehearsal {
    /// For the registry of this `basis`, whose `members` that are not fenced are in these zones.
    pub fn new(
        settings: &Settings,
        basis: Basis,
        members: &[(MemberId, Zone)],
    ) -> Result<Self, ParseError> {
        let mut losses = BTreeMap::new();
        for lost in distinct(members.iter().map(|(_, zone)| zone)) {
            let scope = Scope::LostZone(lost.clone());
            let request = PlanRequest::new(scope, &settings.operator, "a rehearsal")?;
            let outside = members.iter().filter(|(_, zone)| zone != lost);
            let plans = outside.map(|(id, _)| (*id, Err("it was not asked".into()))).collect();
            losses.insert(lost.clone(), Loss { request: request.claimed().rehearsal(), plans });
        }
        Ok(Self { basis, relies_on: settings.relies_on.clone(), losses })
    }

    /// Whom to ask for which plan, and the zone whose loss that rehearses. Any survivor may come to
    /// coordinate, so each is asked.
    pub fn questions(&self) -> Vec<(MemberId, Zone, PlanRequest)> {
        let mut questions = Vec::new();
        for (zone, Loss { request, plans }) in &self.losses {
            let asked = plans.keys().filter(|_| !self.relies_on.contains(zone));
            questions.extend(asked.map(|id| (*id, zone.clone(), request.clone())));
        }
        questions
    }

    /// Takes the answer to one question.
    pub fn hear(&mut self, member: MemberId, lost: &Zone, answer: Result<Plan, String>) {
        if let Some(loss) = self.losses.get_mut(lost) {
            loss.plans.insert(member, answer);
        }
    }

    /// `claim` is as it was read after the plans were made, given that it has just been written.
    /// `fence` says whether the fencing command could start.
    pub fn conclude(&self, claim: &Result<Claim, String>, fence: &Result<(), String>) -> Proof {
        self.proof(|loss| {
            let plans = loss.check_plans()?;
            let claim = claim.as_ref().map_err(|why| flaw(Step::Claim, why))?;
            for plan in plans {
                claim.admit(plan).map_err(|why| flaw(Step::Claim, why))?;
            }
            fence.as_ref().map_err(|why| flaw(Step::Fence, why)).copied()
        })
    }

    /// Ends one that cannot begin, because the autopilot's files cannot be used.
    pub fn abandon(&self, why: &str) -> Proof {
        self.proof(|_| Err(flaw(Step::Files, why)))
    }

    fn proof(&self, check: impl Fn(&Loss) -> Result<(), Flaw>) -> Proof {
        let judge = |(zone, loss): (&Zone, &Loss)| match self.relies_on.contains(zone) {
            true => (zone.clone(), Some(flaw(Step::Site, "it or its claim is in that zone"))),
            false => (zone.clone(), check(loss).err()),
        };
        Proof { basis: self.basis, zones: self.losses.iter().map(judge).collect() }
    }
}

impl Loss {
    /// A member that is down is no flaw if the plans do without it. One that they keep is, unless
    /// the autopilot has reached it too.
    fn check_plans(&self) -> Result<Vec<&Plan>, Flaw> {
        let absence = |id: &MemberId| match self.plans.get(id) {
            Some(Ok(_)) => None,
            Some(Err(why)) => Some(flaw(Step::Members, format!("member {id} gave no plan: {why}"))),
            None => Some(flaw(Step::Members, format!("member {id} has only just joined"))),
        };
        let first_absence = || self.plans.keys().find_map(absence);
        let plans: Vec<_> = self.plans.values().flatten().collect();
        if plans.is_empty() {
            return Err(first_absence().unwrap_or(flaw(Step::Members, "none would survive")));
        }
        for plan in &plans {
            plan.survivor_ids().find_map(|id| absence(&id)).map_or(Ok(()), Err)?;
            check_plan(plan).map_err(|concern| match concern {
                Concern::MayLose(plan) => first_absence().unwrap_or_else(|| {
                    let (id, why) = (plan.coordinator(), plan.explanation());
                    flaw(Step::Verdict, format!("member {id}'s plan may lose writes. {why}"))
                }),
                concern => flaw(Step::Verdict, concern),
            })?;
        }
        Ok(plans)
    }
}

fn flaw(step: Step, why: impl ToString) -> Flaw {
    Flaw { step, why: why.to_string() }
}
