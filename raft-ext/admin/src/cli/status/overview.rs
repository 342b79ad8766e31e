//! All that `status` has found out, in the form that `--json` gives.

use std::collections::BTreeSet;

use raft_ext_core::{MemberId, Outlook};
use serde::Serialize;

use crate::client::{Choice, Client};
use crate::forms::{Problem, StatusView, plain};
use crate::survey::{Dissent, Step, Survey};

#[derive(Serialize)]
pub(super) struct Overview {
    #[serde(flatten)]
    pub status: StatusView,
    pub serving: bool,
    /// Why this shell's claim would take no plan at all.
    pub claim_fault: Option<Problem>,
    pub other_epochs: Vec<Dissent>,
    pub answered: Vec<Answered>,
    pub silent: Vec<Silent>,
    /// With whole commands, as they can be pasted.
    pub next: Vec<Step>,
}

#[derive(Serialize)]
pub(super) struct Answered {
    #[serde(flatten)]
    pub status: StatusView,
    /// The committed entries that it has yet to apply, unless it is in another epoch.
    pub behind: Option<u64>,
}

#[derive(Serialize)]
pub(super) struct Silent {
    #[serde(with = "plain")]
    pub id: MemberId,
    #[serde(flatten)]
    pub problem: Problem,
}

impl Overview {
    pub fn new(
        client: &Client,
        survey: &Survey,
        Choice { mut status, dissent, .. }: Choice,
    ) -> Self {
        let listed = client.file().members().iter().map(|(id, _)| *id);
        let ids: BTreeSet<_> = listed.chain(status.members.iter().map(|one| one.id)).collect();
        let silent = |id| Some(Silent { id, problem: (&client.silence_of(survey, id)?).into() });
        survey.pool_cover(&mut status);
        let mut next = survey.next_steps(client.file().program(), &status, &dissent);
        next.iter_mut().for_each(|step| step.command = client.command(&step.command));
        Self {
            claim_fault: heed_claim(client, &mut status),
            serving: status.obstacle().is_none(),
            other_epochs: dissent,
            answered: answered(survey, &status),
            silent: ids.into_iter().filter_map(silent).collect(),
            next,
            status,
        }
    }

    pub fn answer_of(&self, id: MemberId) -> Option<&Answered> {
        self.answered.iter().find(|answer| answer.status.id == id)
    }

    pub fn statuses(&self) -> impl Iterator<Item = &StatusView> {
        self.answered.iter().map(|answer| &answer.status)
    }
}

/// Members cannot see the claim. Where it would refuse a plan, only one that may lose writes is left.
fn heed_claim(client: &Client, status: &mut StatusView) -> Option<Problem> {
    let witness = status.claim_witness()?.clone();
    let claim = client.try_claim(|claim| claim.read())?;
    for zone in status.zones.iter_mut().filter(|zone| zone.if_lost == "lossless") {
        let outside = status.members.iter().filter(|one| one.zone != zone.zone);
        let survivors: Vec<_> = outside.map(|one| one.id).collect();
        let forecast = claim.clone().and_then(|claim| Ok(claim.forecast(&witness, &survivors)?));
        if let Err(failure) = forecast {
            zone.if_lost = "may-lose".to_owned();
            zone.explanation = Outlook::MayLose.to_string();
            zone.advice = Some(failure.to_string());
        }
    }
    let usable = claim.and_then(|claim| Ok(claim.check(&witness)?));
    usable.err().as_ref().map(Problem::from)
}

/// A member's own word says how far it has got. The leader knows only what it has acknowledged.
fn answered(survey: &Survey, shown: &StatusView) -> Vec<Answered> {
    let is_alongside = |own: &&StatusView| !own.epoch_view().differs_from(&shown.epoch_view());
    let heard = |own: &StatusView| own.applied_index.saturating_add(own.lag);
    let committed = survey.statuses().iter().filter(is_alongside).map(heard).max().unwrap_or(0);
    let answer = |own: &StatusView| Answered {
        status: own.clone(),
        behind: is_alongside(&own).then(|| committed.saturating_sub(own.applied_index)),
    };
    survey.by_id().into_iter().map(answer).collect()
}
