//! `claim`: looks after the claim. These commands contact no member.

use serde_json::{Value, json};

use super::Console;
use super::arguments::ClaimCommand;
use crate::admin::client::Client;
use crate::admin::failure::{Failure, Result};
use crate::admin::forms::EpochView;
use crate::admin::text::{joined, plain_line, table, timestamp};
use crate::{Claim, Plan};

pub(super) fn run(console: &Console, client: &Client, command: ClaimCommand) -> Result<()> {
    let (claim, done) = (client.claim()?, json!({ "outcome": "done" }));
    match command {
        ClaimCommand::Show => return show(console, &claim.read()?),
        ClaimCommand::Create => {
            claim.create()?;
            console.announce(&done, "The claim is created, and lists no plan.");
        }
        ClaimCommand::Drop { plan_id } => {
            claim.update(|claim| without(claim, plan_id.trim()))?;
            console.announce(&done, format!("The claim no longer lists plan {plan_id}."));
        }
    }
    Ok(())
}

fn without(claim: &Claim, plan_id: &str) -> Result<Claim> {
    let is_named = |plan: &&Plan| plan.epoch().plan().to_string().eq_ignore_ascii_case(plan_id);
    let plan = claim.open().iter().find(is_named).ok_or_else(|| {
        Failure::refused(
            "unknown_plan",
            format!("the claim lists no plan {plan_id}; see `claim show`"),
        )
    })?;
    Ok(claim.without(plan.epoch()))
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
