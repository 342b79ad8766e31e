//! `doctor`: whether an emergency would work now, from this shell.
//!
//! The members' statuses tell most of it. What they cannot tell is tried: each member is sent a
//! signed request that changes nothing, and the claim is tried in a way that leaves it as it is.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use raft_ext_core::{MemberId, Plan, Verdict};
use serde::de::IgnoredAny;
use serde_json::json;

use super::Console;
use crate::client::{Client, Endpoint, PROBE_TIMEOUT, ask_each};
use crate::failure::{Failure, Result};
use crate::forms::{EpochView, Request, StatusView};
use crate::keys::OperatorKey;
use crate::survey::{Checkup, Finding, Survey};
use crate::text::joined;

/// An autopilot rehearses as soon as it sees a change, so a script's next command waits for that.
const REHEARSAL: Duration = Duration::from_secs(4);

pub(super) fn run(console: &Console, client: Client) -> Result<()> {
    let checkup = examine(&client.with_timeout(PROBE_TIMEOUT));
    let (mut json, mut lines) = (json!(checkup), describe(&checkup));
    if checkup.faults.is_empty() {
        json["outcome"] = "done".into();
        lines.push("An emergency would work now, and nothing is about to expire.".to_owned());
        return console.show(&json, lines.join("\n"));
    }
    if !console.options().json {
        console.announce(&json, lines.join("\n"));
    }
    let codes = joined(BTreeSet::from_iter(checkup.faults.iter().map(|fault| &fault.code)), ", ");
    Err(Failure::refused("not_ready", format!("faults were found: {codes}")).with_details(json))
}

fn describe(Checkup { faults, notes }: &Checkup) -> Vec<String> {
    let labelled = |label, Finding { cause, remedy, .. }: &Finding| {
        format!("{label} {}.\n      Remedy: {remedy}.", cause.trim_end_matches('.'))
    };
    let notes = notes.iter().map(|note| labelled("Note:", note));
    notes.chain(faults.iter().map(|fault| labelled("FAULT", fault))).collect()
}

fn examine(client: &Client) -> Checkup {
    let survey = survey_once_rehearsed(client);
    let named = client.node().and_then(|id| survey.status_of(id));
    let status = named.or(survey.statuses().first());
    let mut checkup = status.map_or_else(Checkup::default, |status| {
        survey.checkup(client.file().program(), status, &client.weigh(&survey, status).dissent)
    });
    let members = status.map(|status| survey.members_of(status)).unwrap_or_default();
    checkup.faults.extend(absentees(client, &survey, status));
    checkup.notes.extend(status.and_then(|status| listed_in_one_zone(client, status)));
    try_key(client, &members, &mut checkup);
    checkup.faults.extend(try_claim(client, &members, status));
    let witness = status.and_then(StatusView::claim_witness).filter(|_| client.has_claim());
    if witness.is_some_and(|witness| witness.mark().is_none()) {
        let cause =
            "the members have no mark of the claim, so some copies of it would go unnoticed";
        let remedy = "once every member is upgraded, start an autopilot or run `claim adopt`";
        checkup.notes.push(Finding::new("claim_unmarked", cause, remedy));
    }
    checkup
}

fn survey_once_rehearsed(client: &Client) -> Survey {
    let began = Instant::now();
    loop {
        let survey = client.patient_survey();
        let mut zones = survey.statuses().iter().take(1).flat_map(|best| &best.zones);
        let is_due = zones.any(|zone| zone.cover.reason_code.as_deref() == Some("not_rehearsed"));
        if !is_due || began.elapsed() > REHEARSAL {
            return survey;
        }
        std::thread::sleep(REHEARSAL / 40);
    }
}

/// A member that cannot be asked may be the only survivor of the next outage.
fn absentees(client: &Client, survey: &Survey, status: Option<&StatusView>) -> Vec<Finding> {
    let ids: Vec<_> = match status.filter(|status| !status.members.is_empty()) {
        Some(status) => status.members.iter().map(|member| member.id).collect(),
        None => client.file().members().iter().map(|(id, _)| *id).collect(),
    };
    let finding = |id| {
        let failure = client.silence_of(survey, id)?;
        let remedy = match failure.code() {
            "unknown_member" => "list it there, with its client address",
            "tls" => "renew its certificate, or trust its authority",
            "wrong_member" => "correct its address in client.toml",
            _ => "start it or repair the way to it; remove it if it is gone for good",
        };
        Some(Finding::new(failure.code(), &failure, remedy).about(id))
    };
    ids.into_iter().filter_map(finding).collect()
}

/// The other members are found through those that are listed, so one of those must outlast any zone.
fn listed_in_one_zone(client: &Client, status: &StatusView) -> Option<Finding> {
    let is_listed = |(id, at): &&(MemberId, Endpoint)| {
        client.remote(*id).is_ok_and(|remote| remote.endpoint() == at)
    };
    let listed = client.file().members().iter().filter(is_listed);
    let zones: BTreeSet<_> = listed.filter_map(|(id, _)| Some(&status.member(*id)?.zone)).collect();
    let zone = zones.first().filter(|_| zones.len() == 1)?;
    let other = status.members.iter().find(|member| member.zone != **zone)?;
    let address = client.remote(other.id).ok()?.endpoint().to_string();
    let cause = format!("if zone {zone} is lost, no address in client.toml will lead to a member");
    Some(Finding::new("one_zone_listed", cause, format!("list member {} at {address}", other.id)))
}

fn try_key(client: &Client, members: &[&StatusView], checkup: &mut Checkup) {
    if client.key_path().is_err() {
        let cause = "client.toml names no operator's key, so none was tried";
        let remedy = "hold the key that is kept offline against `operator list`";
        return checkup.notes.push(Finding::new("key_not_tried", cause, remedy));
    }
    match client.key() {
        Ok(key) => {
            let ids: Vec<_> = members.iter().map(|own| own.id).collect();
            let refusals = ask_each(&ids, |id| refusal_of_key(client, &key, id));
            checkup.faults.extend(refusals.into_iter().flatten());
        }
        Err(failure) => checkup.faults.push(Finding::new(
            "key_unusable",
            format!("the operator's key cannot be read: {failure}"),
            "restore it, or add a new key; if it is kept offline, take `operator_key` out of client.toml",
        )),
    }
}

fn refusal_of_key(client: &Client, key: &OperatorKey, id: MemberId) -> Option<Finding> {
    let answer = client.remote(id).and_then(|to| to.ask::<IgnoredAny>(key, &Request::LatestRecord));
    // An automatic key may not ask for that, but is told so only once it has been accepted.
    let failure = answer.err().filter(|why| why.code() != "needs_person")?;
    let name = key.name();
    let finding = match failure.code() {
        "unauthorized" => Finding::new(
            "key_refused",
            format!("member {id} does not accept the key of {name}: {failure}"),
            "list the key in its operators.toml and have it reload that, or pass another with --key",
        ),
        code => Finding::new(
            code,
            format!("member {id} did not answer a signed request: {failure}"),
            format!("see `--node {id} status`, and try again"),
        ),
    };
    Some(finding.about(id))
}

fn try_claim(client: &Client, members: &[&StatusView], best: Option<&StatusView>) -> Vec<Finding> {
    let mut keys = members.iter().flat_map(|own| &own.keys);
    if !client.has_claim() && !keys.any(|key| key.automatic && !key.retired) {
        return Vec::new();
    }
    let claim = match client.claim().and_then(|claim| claim.inspect()) {
        Ok(claim) => claim,
        Err(failure) => {
            let remedy = "let this shell read and write the claim that the other signers use";
            return vec![Finding::new(failure.code(), &failure, remedy)];
        }
    };
    let usable = match best.and_then(StatusView::claim_witness) {
        Some(witness) => claim.check(witness),
        None => claim.check_original(None),
    };
    if let Err(refusal) = usable {
        let remedy = "check that every signer's client.toml names the same claim; if it is this one, run `claim adopt`";
        return vec![Finding::new(refusal.code(), &refusal, remedy)];
    }
    // Only a lossless plan that took the claim stops counting by itself once the cluster commits.
    let is_in_the_way = |plan: &&Plan| {
        !(plan.is_claimed() && plan.verdict() == Verdict::Lossless)
            && best.is_some_and(|status| status.epoch < plan.epoch().number())
    };
    let finding = |plan: &Plan| {
        let (epoch, id) = (EpochView::from(plan.epoch()), plan.epoch().plan());
        Finding::new(
            "claim_held",
            format!("the claim is held for epoch {epoch}, which no member that answers has begun"),
            format!(
                "if that plan was not applied and never will be, run `claim drop {id} --accept-two-histories`"
            ),
        )
    };
    claim.open().iter().filter(is_in_the_way).map(finding).collect()
}
