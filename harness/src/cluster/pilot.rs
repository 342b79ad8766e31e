//! Autopilots.

use std::time::Duration;

use raft_ext::autopilot::{Action, Answer, Autopilot, Concern, Proof, Settings, Sighting};
use raft_ext::{Change, Claim, Outcome, Refusal};

use super::{ClaimPlace, Cluster, Request, Stage};
use crate::check::{Failover, Seen};
use crate::{AUTOPILOT, ELECTION_TICKS, autopilot_key};

/// What a tick stands for. Only ratios matter.
pub(super) const TICK: Duration = Duration::from_millis(100);
/// How long a member is given to answer.
const PATIENCE: u64 = 6 * ELECTION_TICKS;

/// A process that runs an [`Autopilot`]. It moves only in [`Cluster::fly`].
pub struct Pilot {
    pub(super) settings: Settings,
    autopilot: Autopilot,
    /// The member whose links it shares. With none it reaches everyone.
    beside: Option<u64>,
    claim: ClaimPlace,
    action: Action,
    /// The request that it has made for that action, and when it stops waiting.
    asked: Option<(Request, u64)>,
    /// Its last proof, when that rehearsal began, and the members that it told.
    pub(super) proof: Option<(Proof, u64, Vec<u64>)>,
}

impl Pilot {
    /// One that waits `grace` ticks before it plans, and as long before it promotes.
    pub fn new(beside: Option<u64>, grace: u32) -> Self {
        let mut settings = Settings::new(AUTOPILOT, autopilot_key());
        (settings.grace, settings.promote_after) = (grace * TICK, Some(grace * TICK));
        Self::start(settings, beside)
    }

    fn start(settings: Settings, beside: Option<u64>) -> Self {
        let autopilot = Autopilot::new(settings.clone()).expect("a valid name");
        Self {
            settings,
            autopilot,
            beside,
            claim: ClaimPlace::FIRST,
            action: Action::Observe,
            asked: None,
            proof: None,
        }
    }

    /// Makes it forget everything, as a crash does.
    pub fn restart(&mut self) {
        *self = Self { claim: self.claim, ..Self::start(self.settings.clone(), self.beside) };
    }

    /// Has it take the claim at `place`. That takes a restart, unless it does so already.
    pub fn point_at(&mut self, place: ClaimPlace) {
        if std::mem::replace(&mut self.claim, place) != place {
            self.restart();
        }
    }

    pub(crate) fn claim(&self) -> ClaimPlace {
        self.claim
    }

    /// What it is doing, or does next.
    pub fn action(&self) -> &Action {
        &self.action
    }

    /// What it would tell a person.
    pub fn concern(&self) -> Option<&Concern> {
        self.autopilot.concern()
    }

    pub(crate) fn beside(&self) -> Option<u64> {
        self.beside
    }
}

impl Cluster {
    /// Lets an autopilot carry out one action, or see whether that has ended.
    pub fn fly(&mut self, pilot: &mut Pilot) {
        if let Some(answer) = self.act_for(pilot) {
            self.tell(pilot, answer);
        }
    }

    /// Ends the autopilot's action, whatever has really come of it.
    pub(crate) fn tell(&mut self, pilot: &mut Pilot, answer: Answer) {
        pilot.action = pilot.autopilot.next(TICK * self.now as u32, answer);
        pilot.asked = None;
        if let Action::Fence(plan) = &pilot.action {
            let is_alongside =
                |id: &u64| plan.survivors().iter().all(|own| own.epoch == self.core(*id).epoch());
            let alongside = self.running().into_iter().filter(is_alongside);
            let committed = alongside.filter_map(|id| self.core(id).last_committed()).max();
            let fencing = Failover::Fencing { plan, committed: committed.unwrap_or_default() };
            self.observe(plan.coordinator().0, Seen::Failover(fencing));
        }
    }

    /// The answer to the autopilot's action, once there is one.
    pub(crate) fn act_for(&mut self, pilot: &mut Pilot) -> Option<Answer> {
        if let Some((request, deadline)) = pilot.asked {
            let is_late = self.now >= deadline;
            return self.answer_to(request).or_else(|| is_late.then(|| failed("no answer")));
        }
        let reached: Vec<_> = self.reached_from(pilot.beside);
        let (via, action) = match pilot.action.clone() {
            Action::Observe => {
                let sight = |&id: &u64| Sighting::from(&self.status(id));
                return Some(Answer::Observed(reached.iter().map(sight).collect()));
            }
            Action::ReadClaim => {
                return Some(Answer::Claim(Some(self.claim_at(pilot.claim).encode())));
            }
            Action::SwapClaim { expected, new } => {
                let is_unchanged = Some(self.claim_at(pilot.claim).encode()) == expected;
                if is_unchanged {
                    let (beside, place) = (pilot.beside, pilot.claim);
                    self.note(format_args!("the autopilot at {beside:?} takes {place:?}"));
                    self.store_claim(place, Claim::decode(new).expect("a claim"));
                }
                return Some(Answer::Swapped(is_unchanged));
            }
            Action::Fence(_) => return Some(Answer::Done),
            action @ (Action::Plan { member, .. } | Action::Promote { via: member, .. }) => {
                (member.0, action)
            }
            Action::Apply(signed) => (signed.plan().coordinator().0, Action::Apply(signed)),
        };
        if !reached.contains(&via) {
            return Some(failed("no route"));
        }
        match self.ask_for(via, action) {
            Ok(request) => pilot.asked = Some((request, self.now + PATIENCE)),
            Err(refusal) => return Some(failed(refusal)),
        }
        None
    }

    /// A member that takes no turn is frozen, and answers nobody.
    pub(super) fn reached_from(&self, beside: Option<u64>) -> Vec<u64> {
        let reaches =
            |&id: &u64| beside.is_none_or(|own| self.connects(own, id) && self.connects(id, own));
        self.running()
            .into_iter()
            .filter(|&id| self.runs(id, Stage::Ready))
            .filter(reaches)
            .collect()
    }

    fn ask_for(&mut self, via: u64, action: Action) -> Result<Request, Refusal> {
        match action {
            Action::Plan { request, .. } => self.request_plan(via, request),
            Action::Apply(signed) => self.start_emergency(&signed),
            Action::Promote { members, .. } => self.start_change(via, Change::Promote(members)),
            _ => unreachable!("no other action goes to a member"),
        }
    }

    fn answer_to(&self, request: Request) -> Option<Answer> {
        let planned = self.planned(request).map(|plan| plan.map_or_else(failed, Answer::Planned));
        let ended = self.emergency_result(request);
        let changed = self.outcome(request).map(|outcome| match outcome {
            Outcome::Applied { .. } => Answer::Done,
            other => failed(format!("{other:?}")),
        });
        planned.or(ended.map(|result| result.map_or_else(failed, |_| Answer::Done))).or(changed)
    }
}

fn failed(why: impl ToString) -> Answer {
    Answer::Failed(why.to_string())
}
