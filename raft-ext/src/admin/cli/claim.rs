//! `claim`: looks after the claim.

use serde_json::{Value, json};

use super::Console;
use super::arguments::ClaimCommand;
use crate::admin::client::Client;
use crate::admin::failure::{Failure, Result};
use crate::admin::forms::EpochView;
use crate::admin::text::{joined, plain_line, table, timestamp};
use crate::{Claim, ClaimRefusal, ClaimWitness, Plan};

pub(super) fn run(console: &Console, client: &Client, command: ClaimCommand) -> Result<()> {
    let (claim, done) = (client.claim()?, json!({ "outcome": "done" }));
    match command {
        ClaimCommand::Show => return show(console, &claim.read()?),
        ClaimCommand::Create => {
            claim.create()?;
            // This fails if the cluster has the mark of another claim.
            let adopted = client.key().and_then(|key| {
                client.mark_claim(&key, |claim, witness, nonce| Ok(claim.marked(witness, nonce)?))
            });
            if let Err(failure) = &adopted {
                client.warn(format!("the new claim takes no plan until `claim adopt`: {failure}"));
            }
            let done = json!({ "outcome": "done", "adopted": adopted.is_ok() });
            console.announce(&done, "The claim is created, and lists no plan.");
        }
        ClaimCommand::Adopt { accept_two_histories } => {
            client.mark_claim(&client.key()?, |claim, witness, nonce| {
                match claim.informed(witness) {
                    Err(refusal @ ClaimRefusal::Outdated(_)) if !accept_two_histories => {
                        let way = "If that side is lost for good, add --accept-two-histories.";
                        Err(Failure::from(refusal).with_line(way))
                    }
                    _ => Ok(claim.adopted(witness, nonce)),
                }
            })?;
            console.announce(&done, "This is the cluster's claim. No copy of it takes a plan.");
        }
        ClaimCommand::Drop { plan_id, accept_two_histories: true } => {
            claim.update(|claim| Ok(claim.without(find(claim, &plan_id)?.epoch())))?;
            console.announce(&done, format!("The claim no longer lists plan {plan_id}."));
        }
        ClaimCommand::Drop { plan_id, .. } => {
            let survey = client.patient_survey();
            let witnesses = || survey.statuses().iter().filter_map(|one| one.claim_witness());
            claim.update(|claim| settled(claim, find(claim, &plan_id)?, witnesses()))?;
            console.announce(&done, format!("The claim no longer lists plan {plan_id}."));
        }
    }
    Ok(())
}

fn find<'a>(claim: &'a Claim, plan_id: &str) -> Result<&'a Plan> {
    let is_named =
        |plan: &&Plan| plan.epoch().plan().to_string().eq_ignore_ascii_case(plan_id.trim());
    claim.open().iter().find(is_named).ok_or_else(|| {
        let message = format!("the claim lists no plan {}; see `claim show`", plain_line(plan_id));
        Failure::refused("unknown_plan", message)
    })
}

/// The claim without `plan`, if what a member knows takes it out. A member that has not heard of
/// the plan shows nothing, since it may arrive at any time.
fn settled<'a>(
    claim: &Claim,
    plan: &Plan,
    witnesses: impl Iterator<Item = &'a ClaimWitness>,
) -> Result<Claim> {
    let mut informed = witnesses.filter_map(|witness| claim.informed(witness).ok());
    informed.find(|claim| !claim.is_held_for(plan)).ok_or_else(|| {
        let message = format!(
            "no member that answers shows that epoch {} can make no rival, so members {} may be serving in it, or may yet begin it. \
             If member {} has not applied the plan, stop its signer, delete its file, and add --accept-two-histories",
            EpochView::from(plan.epoch()),
            joined(survivors(plan), ", "),
            plan.coordinator()
        );
        Failure::refused("plan_may_be_applied", message)
    })
}

fn survivors(plan: &Plan) -> impl Iterator<Item = u64> {
    plan.survivors().iter().map(|survivor| survivor.member.id.0)
}

fn show(console: &Console, claim: &Claim) -> Result<()> {
    let describe = |plan: &Plan| {
        json!({
            "epoch": plan.epoch().number(),
            "plan_id": plan.epoch().plan().to_string(),
            "survivors": survivors(plan).collect::<Vec<_>>(),
            "verdict": plan.verdict().to_string(),
            "operator": plan.operator(),
            "planned_at": timestamp(plan.planned_at()),
        })
    };
    let row = |plan: &Plan| {
        [
            format!("epoch {}", EpochView::from(plan.epoch())),
            format!("members {}", joined(survivors(plan), ", ")),
            plan.verdict().to_string(),
            format!("{} at {}", plain_line(plan.operator()), timestamp(plan.planned_at())),
        ]
    };
    let text = match &claim.open().iter().map(row).collect::<Vec<_>>()[..] {
        [] => "The claim lists no plan.".to_owned(),
        rows => format!("The claim has been taken for these plans:\n{}", table(rows)),
    };
    console.show(&claim.open().iter().map(describe).collect::<Value>(), text)
}
