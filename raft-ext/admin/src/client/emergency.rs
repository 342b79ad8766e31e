//! Planning an emergency and applying it. Signing, which comes between, is the caller's.

use std::time::Duration;

use raft_ext_core::{Epoch, MemberId, Plan, PlanRequest, Scope, SignedPlan};

use super::carrier::PROBE_TIMEOUT;
use super::fence::Courier;
use super::{Client, Delivery, GRACE, Inquiry, Remote};
use crate::failure::{Failure, FailureKind, Result};
use crate::forms::plain::Plain;
use crate::forms::{Request, StatusView, answers};
use crate::keys::OperatorKey;
use crate::survey::Survey;

/// A plan that no member within reach contradicts.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Planned {
    /// The plan, to read and to sign.
    pub plan: Plan,
    /// The members that it gives up although they say that they are serving, in order of id.
    pub still_serving: Vec<MemberId>,
    /// The length of the coordinator's tick, in which the plan counts time.
    pub tick: Duration,
}

/// An emergency that has been carried out.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Installed {
    /// The epoch that it began.
    pub epoch: Epoch,
    /// Whether the coordinator has already served a linearizable read in that epoch.
    pub serving: bool,
    /// What came of fencing each member that was given up and still answers this client.
    pub carried: Vec<Delivery>,
}

/// What an operator asks a plan for.
pub(crate) struct PlanOrder {
    pub scope: Scope,
    pub reason: String,
    /// Who is to sign. By default the key's owner, and without a key the cluster's only person.
    pub operator: Option<String>,
    pub claimed: bool,
}

impl Client {
    /// Has a survivor draft a plan for `key`'s operator to sign. It changes nothing.
    ///
    /// It fails as `other_epoch` or `other_seal` if a member that the plan leaves out has taken
    /// part in an emergency that the plan does not supersede. To resolve a conflict, first
    /// [name](Self::with_node) a member of the side to keep.
    ///
    /// If the client has a claim, the plan is made on the promise to take it, and is refused if the
    /// claim as it stands would not admit it. It is numbered above every plan in the claim.
    pub fn plan_emergency(&self, key: &OperatorKey, scope: Scope, reason: &str) -> Result<Planned> {
        let (reason, claimed) = (reason.to_owned(), self.has_claim());
        self.plan(Some(key), PlanOrder { scope, reason, operator: None, claimed })
    }

    pub(crate) fn plan(&self, key: Option<&OperatorKey>, order: PlanOrder) -> Result<Planned> {
        let PlanOrder { scope, reason, operator, claimed } = order;
        if scope == Scope::ResolveConflict && self.node.is_none() {
            return Err(Failure::usage(
                "--resolve-conflict keeps one side's writes and sets the other's aside; name a member of the side to keep with --node",
            ));
        }
        // The member would refuse a bad reason too, but not as bad usage.
        PlanRequest::new(scope.clone(), "anyone", &reason)?;
        // Begun first, so that a member that answers nothing is waited for only once.
        let inquiry = self.ask_all();
        let coordinator = self.choose_coordinator(&scope)?;
        let above = self.number_to_pass(&coordinator);
        let checks_marks = claimed && coordinator.claim_witness().is_some();
        let request =
            Request::PlanEmergency { scope, reason, claimed, checks_marks, operator, above };
        let name_setting = |failure: Failure| match failure.code() {
            "emergencies_off" => {
                let needed = self.file.program().and_switch("an operator's key");
                failure.with_line(format_args!("That takes {needed}."))
            }
            _ => failure,
        };
        let (plan, still_serving) =
            self.draft(inquiry, key, coordinator.id, &request).map_err(name_setting)?;
        if claimed {
            let admitted = self.claim()?.read().and_then(|claim| Ok(claim.admit(&plan)?));
            admitted.map_err(with_way_round_claim)?;
        }
        Ok(Planned { plan, still_serving, tick: Duration::from_millis(coordinator.tick_ms) })
    }

    /// The claim's highest epoch number, if the coordinator may not know of it.
    fn number_to_pass(&self, coordinator: &StatusView) -> Option<u64> {
        let read = self.try_claim(|claim| claim.read())?;
        let highest = read.ok()?.highest_number();
        // A member that gives no witness would refuse a request with a number in it.
        (highest > coordinator.epoch && coordinator.claim_witness().is_some()).then_some(highest)
    }

    /// Lists a plan that does without the claim in it all the same, if that can be done at once.
    fn overrule_claim(&self, plan: &Plan) {
        let plan = plan.clone();
        let listed = self.try_claim(move |claim| claim.update(|old| Ok(old.overruled_by(&plan)?)));
        if let Some(Err(failure)) = listed {
            self.warn(format!(
                "the claim may not know of this plan, so stop the autopilot of the side that it gives up: {failure}"
            ));
        }
    }

    /// The plan that `coordinator` makes for `request`, and the members given up that still serve.
    /// The others answer `inquiry` while the coordinator probes, so a dead one costs no time.
    fn draft(
        &self,
        mut inquiry: Inquiry,
        key: Option<&OperatorKey>,
        coordinator: MemberId,
        request: &Request,
    ) -> Result<(Plan, Vec<MemberId>)> {
        let plan = self.remote(coordinator)?.ask_for_plan(key, request)?;
        inquiry.wait_at_most(GRACE);
        let still_serving = self.cross_check(&plan, &inquiry.survey)?;
        Ok((plan, still_serving))
    }

    /// The best survivor. If none answers, the best member of all, which will say why it refuses.
    fn choose_coordinator(&self, scope: &Scope) -> Result<StatusView> {
        let survives = |status: &StatusView| match scope {
            Scope::LostZone(zone) => status.zone != *zone,
            Scope::Survivors(ids) => ids.contains(&status.id),
            _ => true,
        };
        let survey = self.candidates(survives)?;
        let statuses = survey.statuses();
        Ok(statuses.iter().find(|status| survives(status)).unwrap_or(&statuses[0]).clone())
    }

    /// Has the plan's coordinator carry it out, under `key`'s credential. Then fences the members
    /// that were given up and can be reached. It is safe to repeat.
    ///
    /// Another emergency may have begun while the plan was being read, so every member is asked
    /// again first. The others have `wait` longer than the coordinator to answer, and at most six
    /// seconds in all. Then the claim is taken, if the plan was made with it.
    pub fn apply_emergency(
        &self,
        key: &OperatorKey,
        signed: &SignedPlan,
        wait: Duration,
    ) -> Result<Installed> {
        self.apply(Some(key), signed, wait)
    }

    pub(crate) fn apply(
        &self,
        key: Option<&OperatorKey>,
        signed: &SignedPlan,
        wait: Duration,
    ) -> Result<Installed> {
        let plan = signed.plan();
        let mut inquiry = self.look_before_applying(plan, wait)?;
        if !is_spent(plan, &inquiry.survey) {
            if plan.is_claimed() {
                self.claim().and_then(|claim| claim.take(plan)).map_err(with_way_round_claim)?;
            } else {
                self.overrule_claim(plan);
            }
        }
        let answers::Installed { serving, .. } = self.submit_plan(key, signed)?;
        // Members that were too slow for the check may have answered since.
        inquiry.wait_at_most(Duration::ZERO);
        let carried =
            Courier { client: self, key, statuses: inquiry.survey.statuses() }.carry(plan);
        Ok(Installed { epoch: plan.epoch(), serving, carried })
    }

    /// For an autopilot, which has taken the claim before it signed. Its key may carry no record.
    /// The side that it gives up cannot commit, and is fenced when it meets a survivor.
    pub(crate) fn apply_claimed(
        &self,
        key: &OperatorKey,
        signed: &SignedPlan,
        survey: &Survey,
    ) -> Result<()> {
        self.cross_check(signed.plan(), survey)?;
        self.submit_plan(Some(key), signed).map(drop)
    }

    fn submit_plan(
        &self,
        key: Option<&OperatorKey>,
        signed: &SignedPlan,
    ) -> Result<answers::Installed> {
        let request = Request::ApplyEmergency { signed_plan: signed.clone() };
        let answer = self.remote(signed.plan().coordinator())?.ask_with(key, &request);
        answer.map_err(|failure| self.with_next_step(failure))
    }

    fn look_before_applying(&self, plan: &Plan, wait: Duration) -> Result<Inquiry> {
        let coordinator = self.find(plan.coordinator())?.id();
        let (mut inquiry, wait) = (self.ask_all(), wait.min(2 * PROBE_TIMEOUT));
        inquiry.wait(|status| if status.id == coordinator { wait } else { PROBE_TIMEOUT + wait });
        if !is_spent(plan, &inquiry.survey) {
            self.cross_check(plan, &inquiry.survey)?;
        }
        Ok(inquiry)
    }

    pub(crate) fn with_next_step(&self, failure: Failure) -> Failure {
        if failure.kind() == FailureKind::Unknown {
            failure.with_line(format!(
                "The plan may have been installed. Applying it again is safe, and status tells:\n  {}",
                self.command("status")
            ))
        } else if failure.code() == "unreachable" {
            failure.with_line(
                "Only that member, the plan's coordinator, can carry it out. Start it, or make a new plan without it.",
            )
        } else {
            failure
        }
    }
}

impl Remote {
    /// The plan that this member drafts for `request`.
    pub(crate) fn ask_for_plan(
        &self,
        key: Option<&OperatorKey>,
        request: &Request,
    ) -> Result<Plan> {
        let answer: answers::Planned = self.ask_with(key, request).map_err(Failure::harmless)?;
        Plan::from_form(answer.plan).map_err(|error| {
            let message = format!("cannot read member {}'s plan: {error}", self.id());
            Failure::refused("bad_plan", message)
        })
    }
}

/// A coordinator that has moved on refuses the plan itself, and knows better why.
fn is_spent(plan: &Plan, survey: &Survey) -> bool {
    let status = survey.status_of(plan.coordinator());
    status.is_some_and(|status| status.latest_epoch().epoch >= plan.epoch().number())
}

fn with_way_round_claim(failure: Failure) -> Failure {
    failure.with_line(
        "No member has changed. `emergency plan --without-claim` does without the claim, and may lose writes; stop every autopilot first.",
    )
}
