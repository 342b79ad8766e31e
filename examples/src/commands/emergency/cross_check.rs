//! Holds a plan against what members tell this command. A coordinator knows only its own side of a
//! broken link, whereas the operator's shell may reach both.

use raft_ext::{Plan, Verdict};

use crate::api::StatusView;
use crate::client::{Cluster, Survey};
use crate::failure::{Failure, Result};
use crate::text::joined;

/// Refuses a plan that would make a rival of an emergency that some member has taken part in.
pub fn refuse_rivals(cluster: &Cluster, plan: &Plan, survey: &Survey) -> Result<()> {
    let Some((id, code, state)) = outsiders(plan, survey)
        .find_map(|status| obstacle(plan, status).map(|(code, state)| (status.id, code, state)))
    else {
        return Ok(());
    };
    let message = format!(
        "member {id} is {state}, which this plan does not supersede, so the plan could make two histories. \
         Nothing has changed. See that side:\n  {}\n\
         To give it up all the same, stop its members and plan again; the two sides are in conflict once they meet.",
        cluster.command(format!("--node {id} status"))
    );
    Err(Failure::refused(code, message))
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

/// The members that the plan gives up although they are serving, in order of id.
pub fn still_serving(plan: &Plan, survey: &Survey) -> Vec<u64> {
    let serving = outsiders(plan, survey).filter(|status| status.is_serving());
    let mut ids: Vec<_> = serving.map(|status| status.id).collect();
    ids.sort_unstable();
    ids
}

/// What the operator should know of [`still_serving`] members, if there are any.
pub fn serving_warning(plan: &Plan, serving: &[u64]) -> Option<String> {
    let stakes = match plan.verdict() {
        Verdict::Lossless => "",
        _ => " Every write that they acknowledge until they are fenced is lost.",
    };
    let ids = joined(serving, ", ");
    (!serving.is_empty()).then(|| {
        format!("members that this plan gives up are still serving: {ids}. They are cut off, not down.{stakes}")
    })
}

/// The members that answered and are not survivors. Survivors check the plan for themselves.
fn outsiders<'a>(plan: &'a Plan, survey: &'a Survey) -> impl Iterator<Item = &'a StatusView> {
    survey.statuses().filter(|status| !super::is_survivor(plan, status.id))
}
