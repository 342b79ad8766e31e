//! Holds a plan against what members tell this client. A coordinator knows only its own side of a
//! broken link, whereas the operator's shell may reach both.

use raft_ext_core::{MemberId, Plan, Verdict};

use super::Client;
use crate::failure::{Failure, Result};
use crate::forms::StatusView;
use crate::survey::Survey;
use crate::text::joined;

impl Client {
    /// Refuses a plan that would make a rival of an emergency that some member has taken part in.
    /// Otherwise warns of the members that it gives up while they serve, and gives their ids.
    pub(crate) fn cross_check(&self, plan: &Plan, survey: &Survey) -> Result<Vec<MemberId>> {
        // Survivors check the plan for themselves.
        let outsiders = || survey.statuses().iter().filter(|status| !is_survivor(plan, status.id));
        outsiders().try_for_each(|status| self.refuse_rival(plan, status))?;
        let serving = outsiders().filter(|status| status.is_serving());
        let mut serving: Vec<_> = serving.map(|status| status.id).collect();
        serving.sort_unstable();
        if !serving.is_empty() {
            self.warn(still_serving(plan, &serving));
        }
        Ok(serving)
    }

    fn refuse_rival(&self, plan: &Plan, status: &StatusView) -> Result<()> {
        let Some((code, state)) = obstacle(plan, status) else { return Ok(()) };
        let id = status.id;
        let message = format!(
            "member {id} is {state}, which this plan does not supersede, so the plan could make two histories. \
             Nothing has changed. See that side:\n  {}\n\
             To give it up all the same, stop its members and plan again; the two sides are in conflict once they meet.",
            self.command(format!("--node {id} status"))
        );
        Err(Failure::refused(code, message))
    }
}

pub(super) fn is_survivor(plan: &Plan, id: MemberId) -> bool {
    plan.survivors().iter().any(|survivor| survivor.member.id == id)
}

fn obstacle(plan: &Plan, status: &StatusView) -> Option<(&'static str, String)> {
    let latest = status.latest_epoch();
    if !latest.yields_to(plan) {
        let state = if status.is_fenced() { "fenced by" } else { "in" };
        return Some(("other_epoch", format!("{state} epoch {latest}")));
    }
    let seal = status.seals.iter().find(|seal| !seal.epoch.yields_to(plan))?;
    let state = format!("sealed by member {} for epoch {}", seal.coordinator, seal.epoch);
    Some(("other_seal", state))
}

fn still_serving(plan: &Plan, ids: &[MemberId]) -> String {
    let stakes = match plan.verdict() {
        Verdict::Lossless => "",
        _ => " Every write that they acknowledge until they are fenced is lost.",
    };
    format!(
        "members that this plan gives up are still serving: {}. They are cut off, not down.{stakes}",
        joined(ids, ", ")
    )
}
