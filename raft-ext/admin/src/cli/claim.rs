//! `claim`: looks after the claim.

use raft_ext_core::{Claim, ClaimRefusal, Epoch, MemberId, Plan, Verdict};
use serde_json::{Value, json};

use super::arguments::ClaimCommand;
use super::{Console, Progress};
use crate::client::Client;
use crate::failure::{Failure, Result};
use crate::forms::EpochView;
use crate::survey::Survey;
use crate::text::{joined, plain_line, table, timestamp};

const FEW_RACES: usize = 150;

pub(super) fn run(console: &Console, client: &Client, command: ClaimCommand) -> Result<()> {
    let (claim, done) = (client.claim()?, json!({ "outcome": "done" }));
    match command {
        ClaimCommand::Show => return show(console, &claim.read()?),
        ClaimCommand::Check => {
            let mut progress = Progress::new(console);
            let races = claim.check(|races| progress.tell(format_args!("{races} races so far")))?;
            let text = format!(
                "In each of {races} races for the claim, one writer won. The claim is as it was."
            );
            if races < FEW_RACES {
                console.warn("the store is slow, and so few races can miss a brief gap between its comparison and its write; run the check several times");
            }
            console.announce(&json!({ "outcome": "done", "races": races }), text);
        }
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
        ClaimCommand::Drop { plan_id, accept_two_histories } => {
            let survey = (!accept_two_histories).then(|| client.patient_survey());
            claim.update(|claim| match (find(claim, &plan_id)?, &survey) {
                (entry, None) => Ok(entry.dropped_from(claim)),
                (entry, Some(survey)) => settled(claim, &entry, survey),
            })?;
            console.announce(&done, format!("The claim no longer lists plan {plan_id}."));
        }
    }
    Ok(())
}

/// One line of `claim show`.
struct Entry<'a> {
    epoch: Epoch,
    survivors: Vec<MemberId>,
    /// `None` for lossless attempts that are summed up, of which `epoch` is the latest.
    plan: Option<&'a Plan>,
}

impl Entry<'_> {
    fn dropped_from(&self, claim: &Claim) -> Claim {
        match self.plan {
            Some(_) => claim.without(self.epoch),
            None => claim.without_earlier(self.epoch),
        }
    }

    fn holds(&self, claim: &Claim) -> bool {
        match self.plan {
            Some(plan) => claim.is_held_for(plan),
            None => claim.earlier().any(|(latest, _)| latest == self.epoch),
        }
    }
}

fn entries(claim: &Claim) -> impl Iterator<Item = Entry<'_>> {
    let earlier = claim.earlier().map(|(epoch, survivors)| Entry { epoch, survivors, plan: None });
    earlier.chain(claim.open().iter().map(|plan| Entry {
        epoch: plan.epoch(),
        survivors: plan.survivors().iter().map(|survivor| survivor.member.id).collect(),
        plan: Some(plan),
    }))
}

fn find<'a>(claim: &'a Claim, plan_id: &str) -> Result<Entry<'a>> {
    let is_named =
        |entry: &Entry| entry.epoch.plan().to_string().eq_ignore_ascii_case(plan_id.trim());
    entries(claim).find(is_named).ok_or_else(|| {
        let message = format!("the claim lists no plan {}; see `claim show`", plain_line(plan_id));
        Failure::refused("unknown_plan", message)
    })
}

/// The claim without `entry`, if what a member knows takes it out. A member that has not heard of
/// the plan shows nothing, since it may arrive at any time.
fn settled(claim: &Claim, entry: &Entry, survey: &Survey) -> Result<Claim> {
    let witnesses = survey.statuses().iter().filter_map(|one| one.claim_witness());
    let mut informed = witnesses.filter_map(|witness| claim.informed(witness).ok());
    informed.find(|claim| !entry.holds(claim)).ok_or_else(|| {
        let unapplied = match entry.plan {
            Some(plan) => format!("member {} has not applied the plan", plan.coordinator()),
            None => "they have applied neither it nor an earlier attempt".to_owned(),
        };
        let message = format!(
            "no member that answers shows that epoch {} can make no rival, so members {} may be serving in it, or may yet begin it. \
             If {unapplied}, stop its signer, delete its file, and add --accept-two-histories",
            EpochView::from(entry.epoch),
            joined(&entry.survivors, ", "),
        );
        Failure::refused("plan_may_be_applied", message)
    })
}

fn show(console: &Console, claim: &Claim) -> Result<()> {
    let verdict = |entry: &Entry| entry.plan.map_or(Verdict::Lossless, Plan::verdict).to_string();
    let describe = |entry: Entry| {
        json!({
            "epoch": entry.epoch.number(),
            "plan_id": entry.epoch.plan().to_string(),
            "survivors": entry.survivors.iter().map(|id| id.0).collect::<Vec<_>>(),
            "verdict": verdict(&entry),
            "operator": entry.plan.map(Plan::operator),
            "planned_at": entry.plan.map(|plan| timestamp(plan.planned_at())),
            "summed_up": entry.plan.is_none(),
        })
    };
    let signed = |plan: &Plan| {
        format!("{} at {}", plain_line(plan.operator()), timestamp(plan.planned_at()))
    };
    let row = |entry: Entry| {
        [
            format!("epoch {}", EpochView::from(entry.epoch)),
            format!("members {}", joined(&entry.survivors, ", ")),
            verdict(&entry),
            entry.plan.map_or_else(|| "and their earlier attempts".to_owned(), signed),
        ]
    };
    let text = match &entries(claim).map(row).collect::<Vec<_>>()[..] {
        [] => "The claim lists no plan.".to_owned(),
        rows => format!("The claim has been taken for these plans:\n{}", table(rows)),
    };
    console.show(&entries(claim).map(describe).collect::<Value>(), text)
}
