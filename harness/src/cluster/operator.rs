//! The operator: membership and version changes, and emergencies.

use raft_ext::{
    Change, Epoch, Event, MemberId, Outcome, Plan, PlanRequest, ProtocolLevel, Refusal, Scope,
    SecretKey, SignedPlan,
};

use super::Cluster;
use super::clock::PATIENCE;
use crate::check::Seen;
use crate::{ELECTION_TICKS, OPERATOR, binary, member_info, operator_key};

/// Names an operator's request. It is never answered if its member stops first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Request(usize);

pub(super) enum Question {
    Change(Change),
    Plan(PlanRequest),
    Emergency(SignedPlan),
}

#[derive(Debug)]
pub(super) enum Answer {
    Changed(Outcome),
    Planned(Result<Box<Plan>, Refusal>),
    Ended(Result<Epoch, Refusal>),
}

/// Shows a change in at most the precision that is asked for.
struct Shortened<'a>(&'a Change);

impl std::fmt::Display for Shortened<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.pad(&format!("{:?}", self.0))
    }
}

impl Cluster {
    /// Proposes a change through member `id`.
    pub fn start_change(&mut self, id: u64, change: Change) -> Result<Request, Refusal> {
        self.note(format_args!("operator asks m{id} for {:.200}", Shortened(&change)));
        let request = self.ask(id, Question::Change(change.clone()))?;
        self.observe(id, Seen::Requested(&change));
        Ok(request)
    }

    /// How a change ended, if it has.
    pub fn outcome(&self, request: Request) -> Option<Outcome> {
        match self.answers[request.0].as_ref()? {
            Answer::Changed(outcome) => Some(outcome.clone()),
            _ => None,
        }
    }

    /// Proposes a change and waits for it.
    pub fn change(&mut self, id: u64, change: Change) -> Outcome {
        match self.start_change(id, change) {
            Ok(request) => self.wait_for(request, Self::outcome).unwrap_or(Outcome::Unknown),
            Err(refusal) => Outcome::Refused(refusal),
        }
    }

    /// Follows the runbook for a member that is stuck in a seal: lets the leader hear from it, and
    /// removes it. That tells the checkers that the operator has chosen this history over the plan's.
    pub fn remove_sealed(&mut self, leader: u64, id: u64) -> Outcome {
        self.tick(ELECTION_TICKS);
        if !self.is_up(leader) || !self.is_up(id) {
            return Outcome::Unknown;
        }
        let seal = self.status(id).seals.last().map(Plan::epoch);
        let is_heard =
            self.core(leader).is_leader() && self.core(leader).epoch() == self.core(id).epoch();
        let level = self.registry(leader).level();
        let outcome = self.change(leader, Change::Remove(MemberId(id)));
        if let Some(plan) = seal.filter(|_| is_heard && level >= ProtocolLevel::TWO)
            && matches!(outcome, Outcome::Applied { .. })
        {
            self.observe(leader, Seen::ChoseOver(plan));
        }
        outcome
    }

    /// Adds a learner through member `via`, waits, and starts its process if it was admitted.
    pub fn add_learner(&mut self, via: u64, id: u64, zone: &str, version: &str) -> Outcome {
        let (member, binary) = (member_info(id, zone), binary(version));
        let outcome = self.change(via, Change::AddLearner { member, binary });
        if matches!(outcome, Outcome::Applied { .. }) {
            self.spawn(id, zone, version).expect("a member starts on an empty disk");
        }
        outcome
    }

    /// Asks member `id` to plan an emergency.
    pub fn start_plan(&mut self, id: u64, scope: Scope) -> Result<Request, Refusal> {
        let request = self.persons_request(scope);
        self.request_plan(id, if self.settings.people_claim { request.claimed() } else { request })
    }

    /// The same, for a plan that does without the claim even if that is within reach.
    pub fn start_plan_without_claim(&mut self, id: u64, scope: Scope) -> Result<Request, Refusal> {
        self.request_plan(id, self.persons_request(scope))
    }

    fn persons_request(&self, scope: Scope) -> PlanRequest {
        let request = PlanRequest::new(scope, OPERATOR, "a drill").expect("a valid request");
        if !self.settings.people_claim {
            return request;
        }
        request.above(self.claim_at(self.people_claim_place()).highest_number())
    }

    /// Asks member `id` for a plan, exactly as `request` says.
    pub fn request_plan(&mut self, id: u64, request: PlanRequest) -> Result<Request, Refusal> {
        self.note(format_args!("m{id} is asked for {request:?}"));
        self.ask(id, Question::Plan(request))
    }

    /// The plan or its refusal, once planning has ended.
    pub fn planned(&self, request: Request) -> Option<Result<Plan, Refusal>> {
        match self.answers[request.0].as_ref()? {
            Answer::Planned(result) => Some(result.clone().map(|plan| *plan)),
            _ => None,
        }
    }

    /// Plans an emergency and waits.
    #[track_caller]
    pub fn plan(&mut self, id: u64, scope: Scope) -> Result<Plan, Refusal> {
        let request = self.start_plan(id, scope)?;
        let planned = self.wait_for(request, Self::planned);
        planned.unwrap_or_else(|| self.fail(format_args!("m{id} never finished planning")))
    }

    /// Signs as [`OPERATOR`], accepting data loss.
    pub fn sign(&self, plan: &Plan) -> SignedPlan {
        operator_key().sign_plan(plan, true).expect("data loss was accepted")
    }

    /// Submits a signed plan to its coordinator.
    pub fn start_emergency(&mut self, signed: &SignedPlan) -> Result<Request, Refusal> {
        self.observe(signed.plan().coordinator().0, Seen::Authorised(signed.plan()));
        self.submit(signed)
    }

    /// Submits a plan under a key that no member trusts. Any seal for it breaks P3.
    pub fn start_forged_emergency(&mut self, plan: &Plan) -> Result<Request, Refusal> {
        self.note(format_args!("the next plan is signed with the wrong key"));
        self.submit(&SecretKey::from_bytes([9; 32]).sign_plan(plan, true)?)
    }

    fn submit(&mut self, signed: &SignedPlan) -> Result<Request, Refusal> {
        let plan = signed.plan();
        let (id, epoch, verdict) = (plan.coordinator().0, plan.epoch(), plan.verdict());
        let survivors: Vec<_> = plan.survivors().iter().map(|s| s.member.id.0).collect();
        self.note(format_args!(
            "operator applies {epoch} at m{id}: {verdict}, keeping {survivors:?}"
        ));
        self.ask(id, Question::Emergency(signed.clone()))
    }

    /// How an emergency ended, if it has.
    pub fn emergency_result(&self, request: Request) -> Option<Result<Epoch, Refusal>> {
        match self.answers[request.0].as_ref()? {
            Answer::Ended(result) => Some(result.clone()),
            _ => None,
        }
    }

    /// Submits a signed plan and waits.
    #[track_caller]
    pub fn apply_emergency(&mut self, signed: &SignedPlan) -> Result<Epoch, Refusal> {
        let request = self.start_emergency(signed)?;
        let result = self.wait_for(request, Self::emergency_result);
        result.unwrap_or_else(|| self.fail(format_args!("the emergency never ended")))
    }

    /// The whole drill: lets leases lapse, plans, signs, applies, and waits for a new leader.
    #[track_caller]
    pub fn recover(&mut self, id: u64, scope: Scope) -> Result<Plan, Refusal> {
        self.tick(2 * ELECTION_TICKS);
        let plan = self.plan(id, scope)?;
        self.take_claim(&plan).expect("the claim is free");
        self.apply_emergency(&self.sign(&plan))?;
        self.run_until("a survivor leads the new epoch", |cluster| {
            let mut survivors = plan.survivors().iter().map(|s| s.member.id.0);
            survivors.any(|id| cluster.serves(id) && cluster.core(id).epoch() == plan.epoch())
        });
        Ok(plan)
    }

    pub(super) fn wait_for<T>(
        &mut self,
        request: Request,
        read: fn(&Self, Request) -> Option<T>,
    ) -> Option<T> {
        self.try_run_until(PATIENCE, |cluster| cluster.answers[request.0].is_some());
        read(self, request)
    }

    fn ask(&mut self, id: u64, question: Question) -> Result<Request, Refusal> {
        let request = Request(self.answers.len());
        let asked = self.put_question(id, request, question);
        asked.inspect_err(|why| self.note(format_args!("m{id} refuses: {why}")))?;
        self.answers.push(None);
        Ok(request)
    }

    fn put_question(&mut self, id: u64, request: Request, what: Question) -> Result<(), Refusal> {
        if self.is_whole() {
            // A driver refuses nothing at once, and the operator would start members that it then does.
            if let Question::Change(change) = &what {
                self.core(id).check_change(change)?;
            }
            self.ask_whole(id, request, what);
            return Ok(());
        }
        let own = match what {
            Question::Change(change) => self.node_mut(id).propose_change(change),
            Question::Plan(request) => self.node_mut(id).plan_emergency(request),
            Question::Emergency(signed) => self.node_mut(id).apply_emergency(signed),
        }?;
        self.process_mut(id).requests.push((own, request));
        Ok(())
    }

    pub(super) fn tell_operator(&mut self, id: u64, event: &Event) {
        let (ended, answer) = match event {
            Event::ChangeEnded { request, outcome, .. } => {
                (request, Answer::Changed(outcome.clone()))
            }
            Event::Planned { request, result, .. } => (request, Answer::Planned(result.clone())),
            Event::EmergencyEnded { request, result, .. } => {
                (request, Answer::Ended(result.clone()))
            }
            _ => return,
        };
        if let Some(&(_, request)) = self.process(id).requests.iter().find(|(own, _)| own == ended)
        {
            self.settle_request(id, request, answer);
        }
    }

    pub(super) fn settle_request(&mut self, id: u64, Request(slot): Request, answer: Answer) {
        let earlier = &self.answers[slot];
        assert!(earlier.is_none(), "m{id} ended a request twice: {earlier:?}, {answer:?}");
        self.answers[slot] = Some(answer);
    }
}
