//! `zonekv emergency plan`, `apply` and `fence`.

mod cross_check;
mod fence;

use std::path::Path;
use std::time::Duration;

use base64::prelude::*;
use raft_ext::{Plan, PlanRequest, Verdict};
use serde_json::json;

pub use fence::run as fence;

use super::Console;
use crate::api::{AdminRequest, Installed, Planned, ScopeRequest, StatusView};
use crate::cli::{ApplyArgs, PlanArgs};
use crate::client::{Cluster, Contact, GRACE, PROBE_TIMEOUT, Survey};
use crate::config::Typed;
use crate::failure::{Failure, Kind, Result};
use crate::files::{self, NewFile};
use crate::plan_file;
use crate::text::{duration, joined, shell_word, warn};
use fence::{Courier, Delivery};

pub fn plan(cluster: &Cluster, console: Console, args: PlanArgs) -> Result<()> {
    let scope = scope_of(cluster, &args)?;
    let key = cluster.key()?;
    PlanRequest::new(scope.clone().into(), key.name().as_str(), &args.reason)
        .map_err(Failure::usage)?;
    check_destination(cluster, &args.out)?;
    let Contact { remote, status } = cluster.choose(|status| survives(&scope, status))?;
    // The others answer while the coordinator probes, so a dead one costs no time.
    let mut survey = cluster.begin_survey();
    let request = AdminRequest::PlanEmergency { scope, reason: args.reason };
    let planned: Planned = cluster
        .admin(&remote, &key, &request)
        .and_then(|response| remote.json(response))
        .map_err(Failure::harmless)?;

    let unreadable = |error: &dyn std::fmt::Display| {
        Failure::refused("bad_plan", format!("cannot read member {}'s plan: {error}", remote.id))
    };
    let bytes = BASE64_STANDARD.decode(planned.plan).map_err(|error| unreadable(&error))?;
    let plan = Plan::decode(bytes.into()).map_err(|error| unreadable(&error))?;
    survey.wait_at_most(GRACE);
    cross_check::refuse_rivals(cluster, &plan, &survey)?;
    let mut description = plan_file::describe(&plan);
    NewFile::public(args.out.clone(), plan_file::contents(&plan)).write()?;
    description[plan_file::STILL_SERVING] = warn_of_serving(&plan, &survey).into();
    let text = format!(
        "{}\n\nNothing has changed yet. The plan is in {}.\nNext:\n  {}",
        in_seconds(&plan, status.tick_ms),
        args.out.display(),
        apply_command(cluster, &args.out, &plan)
    );
    console.show(&description, text)
}

/// Says which of the members to be given up are serving, and returns their ids.
fn warn_of_serving(plan: &Plan, survey: &Survey) -> Vec<u64> {
    let serving = cross_check::still_serving(plan, survey);
    cross_check::serving_warning(plan, &serving).into_iter().for_each(warn);
    serving
}

fn is_survivor(plan: &Plan, id: u64) -> bool {
    plan.survivors().iter().any(|survivor| survivor.member.id.0 == id)
}

/// The plan's own text. The library counts time in ticks, and only a member knows their length.
fn in_seconds(plan: &Plan, tick_ms: u64) -> String {
    let text = plan.to_string();
    let Some(ticks) = plan.ticks_since_leader() else { return text };
    text.replace(
        &format!("heard {ticks} ticks"),
        &format!("heard {}", duration(ticks.saturating_mul(tick_ms))),
    )
}

fn scope_of(cluster: &Cluster, args: &PlanArgs) -> Result<ScopeRequest> {
    Ok(match &args.lost_zone {
        Some(zone) => ScopeRequest::LostZone(Typed(zone.clone())),
        None if !args.resolve_conflict => ScopeRequest::Survivors(args.survivors.clone()),
        None if cluster.node.is_some() => ScopeRequest::ResolveConflict,
        None => {
            return Err(Failure::usage(
                "--resolve-conflict keeps one side's writes and sets the other's aside; name a member of the side to keep with --node",
            ));
        }
    })
}

fn survives(scope: &ScopeRequest, status: &StatusView) -> bool {
    match scope {
        ScopeRequest::LostZone(zone) => status.zone != zone.0.as_str(),
        ScopeRequest::Survivors(ids) => ids.contains(&status.id),
        ScopeRequest::ResolveConflict => true,
    }
}

/// A new plan may replace an old one, but not the files that applying it needs.
fn check_destination(cluster: &Cluster, out: &Path) -> Result<()> {
    let same = |needed: &Path| {
        out.canonicalize().is_ok_and(|out| needed.canonicalize().is_ok_and(|needed| needed == out))
    };
    if same(&cluster.path) || same(cluster.key_path()?) {
        return Err(Failure::usage(format!(
            "--out would overwrite {}; name a new file",
            out.display()
        )));
    }
    Ok(())
}

fn apply_command(cluster: &Cluster, file: &Path, plan: &Plan) -> String {
    let consent = if plan.verdict() == Verdict::Lossless { "" } else { " --accept-data-loss" };
    cluster.command(format!("emergency apply {}{consent}", shell_word(file.display())))
}

pub fn apply(cluster: &Cluster, console: Console, args: &ApplyArgs) -> Result<()> {
    let file = &args.file;
    let plan = plan_file::parse(file, &files::read(file)?)?;
    let key = cluster.key()?;
    check_plan(cluster, &plan, key.name().as_str())?;
    let signed = key.secret_key().sign_plan(&plan, args.accept_data_loss).map_err(|refusal| {
        let next = apply_command(cluster, file, &plan);
        Failure::refused(
            refusal.code(),
            format!(
                "{refusal}\n{}\nNothing has changed. To go ahead:\n  {next}",
                plan.explanation()
            ),
        )
    })?;
    let remote = cluster.remote(plan.coordinator().0)?;
    let mut survey =
        look_before_applying(cluster, &plan, Duration::from_millis(args.wait_ms.into()))?;
    let request =
        AdminRequest::ApplyEmergency { signed_plan: BASE64_STANDARD.encode(signed.encode()) };
    let answer = cluster
        .admin(remote, &key, &request)
        .and_then(|response| remote.json::<Installed>(response));
    let installed = answer.map_err(|failure| with_next_step(cluster, failure))?;
    // Members that were too slow for the check may have answered since.
    survey.wait_at_most(Duration::ZERO);
    let carried = Courier { cluster, key: &key, contacts: &survey.answered }.carry(&plan);
    let json = json!({
        "outcome": "done",
        "epoch": installed.epoch,
        "plan_id": plan.epoch().plan().to_string(),
        "verdict": plan.verdict().to_string(),
        "serving": installed.serving,
        "carried": carried,
    });
    console.announce(&json, aftermath(cluster, &plan, &installed, &carried));
    Ok(())
}

/// Asks every member again, since another emergency may have begun while the plan was being read.
fn look_before_applying(cluster: &Cluster, plan: &Plan, grace: Duration) -> Result<Survey> {
    let (mut survey, coordinator) = (cluster.begin_survey(), plan.coordinator().0);
    survey.wait(|status| if status.id == coordinator { grace } else { PROBE_TIMEOUT + grace });
    // A coordinator that has moved on refuses the plan itself, and knows better why.
    let is_spent = |status: &StatusView| status.latest_epoch().epoch >= plan.epoch().number();
    if !survey.status_of(coordinator).is_some_and(is_spent) {
        cross_check::refuse_rivals(cluster, plan, &survey)?;
        warn_of_serving(plan, &survey);
    }
    Ok(survey)
}

/// Members check all this too, but can say less about what went wrong.
fn check_plan(cluster: &Cluster, plan: &Plan, signer: &str) -> Result<()> {
    let problem = if plan.cluster() != cluster.config.cluster.0 {
        format!(
            "the plan is for cluster {}, but {} is for cluster {}",
            plan.cluster(),
            cluster.path.display(),
            cluster.config.cluster
        )
    } else if plan.operator() != signer {
        format!(
            "the plan was made by operator {}, and this key is {signer}'s; pass that operator's --key, or make a plan of your own",
            plan.operator()
        )
    } else {
        return Ok(());
    };
    Err(Failure::refused("wrong_plan", problem))
}

fn with_next_step(cluster: &Cluster, mut failure: Failure) -> Failure {
    if failure.kind == Kind::Unknown {
        failure.message += &format!(
            "\nThe plan may have been installed. Applying it again is safe, and status tells:\n  {}",
            cluster.command("status")
        );
    } else if failure.code == "unreachable" {
        failure.message += "\nOnly that member, the plan's coordinator, can carry it out. Start it, or make a new plan without it.";
    }
    failure
}

fn aftermath(
    cluster: &Cluster,
    plan: &Plan,
    installed: &Installed,
    carried: &[Delivery],
) -> String {
    let survivors = joined(plan.survivors().iter().map(|survivor| survivor.member.id.0), ", ");
    let state =
        if installed.serving { "The cluster is serving again" } else { "They have no leader yet" };
    let mut lines =
        vec![format!("Epoch {} is installed. Survivors: {survivors}. {state}.", installed.epoch)];
    lines.push(match plan.verdict() {
        Verdict::Lossless => "No acknowledged write was lost.".to_owned(),
        _ => "Acknowledged writes may have been lost. How many is unknown until the fenced members return with their disks.".to_owned(),
    });
    if !plan.fenced().is_empty() {
        let fenced = joined(plan.fenced().iter().map(|member| member.id.0), ", ");
        lines.push(format!("Fenced: {fenced}. Start them as they are, wiping nothing: they rejoin as learners, for you to promote."));
    }
    lines.extend(carried.iter().map(Delivery::describe));
    lines.push(format!("Next:\n  {}", cluster.command("status")));
    lines.join("\n")
}
