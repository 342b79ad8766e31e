//! `emergency plan`, `apply` and `fence`.

use std::path::Path;
use std::time::Duration;

use serde_json::json;

use super::Console;
use super::arguments::{ApplyArgs, EmergencyCommand, PlanArgs};
use crate::admin::client::{Client, Delivery, Installed, Planned};
use crate::admin::failure::{Failure, FailureKind, Result};
use crate::admin::files::NewFile;
use crate::admin::keys::OperatorKey;
use crate::admin::plan_file;
use crate::admin::text::{duration, joined, shell_word};
use crate::{Plan, Scope, SignedPlan, Verdict};

pub(super) fn run(console: &Console, client: &Client, command: EmergencyCommand) -> Result<()> {
    match command {
        EmergencyCommand::Plan(args) => plan(console, client, args),
        EmergencyCommand::Apply(args) => apply(console, client, &args),
        EmergencyCommand::Fence => fence(console, client),
    }
}

fn plan(console: &Console, client: &Client, args: PlanArgs) -> Result<()> {
    let scope = match args.lost_zone {
        Some(zone) => Scope::LostZone(zone),
        None if args.resolve_conflict => Scope::ResolveConflict,
        None => Scope::Survivors(args.survivors),
    };
    let key = client.key()?;
    check_destination(client, &args.out)?;
    let Planned { plan, still_serving, tick } = client.plan_emergency(&key, scope, &args.reason)?;
    NewFile::public(args.out.clone(), plan_file::contents(&plan)).write()?;
    let mut description = plan_file::describe(&plan);
    description[plan_file::STILL_SERVING] = still_serving.iter().map(|id| id.0).collect();
    let text = format!(
        "{}\n\nNothing has changed yet. The plan is in {}.\nNext:\n  {}",
        in_seconds(&plan, tick),
        args.out.display(),
        apply_command(client, &args.out, &plan)
    );
    console.show(&description, text)
}

/// A new plan may replace an old one, but not the files that applying it needs.
fn check_destination(client: &Client, out: &Path) -> Result<()> {
    let is_out = |needed: &Path| {
        out.canonicalize().is_ok_and(|out| needed.canonicalize().is_ok_and(|needed| needed == out))
    };
    if is_out(client.file().path()) || is_out(client.key_path()?) {
        let message = format!("--out would overwrite {}; name a new file", out.display());
        return Err(Failure::usage(message));
    }
    Ok(())
}

/// The plan's own text. The core counts time in ticks, and only a member knows their length.
fn in_seconds(plan: &Plan, tick: Duration) -> String {
    let text = plan.to_string();
    let Some(ticks) = plan.ticks_since_leader() else { return text };
    let time = duration(ticks.saturating_mul(tick.as_millis() as u64));
    text.replace(&format!("heard {ticks} ticks"), &format!("heard {time}"))
}

fn apply_command(client: &Client, file: &Path, plan: &Plan) -> String {
    let consent = if plan.verdict() == Verdict::Lossless { "" } else { " --accept-data-loss" };
    client.command(format!("emergency apply {}{consent}", shell_word(file.display())))
}

fn apply(console: &Console, client: &Client, args: &ApplyArgs) -> Result<()> {
    let plan = plan_file::load(&args.file)?;
    let key = client.key()?;
    check_plan(client, &plan, key.name())?;
    let signed = sign(client, &key, &plan, args)?;
    let wait = Duration::from_millis(args.wait_ms.into());
    let installed = client.apply_emergency(&key, &signed, wait)?;
    let json = json!({
        "outcome": "done",
        "epoch": installed.epoch.number(),
        "plan_id": installed.epoch.plan().to_string(),
        "verdict": plan.verdict().to_string(),
        "serving": installed.serving,
        "carried": installed.carried,
    });
    console.announce(&json, aftermath(client, &plan, &installed));
    Ok(())
}

/// Members check all this too, but can say less about what went wrong.
fn check_plan(client: &Client, plan: &Plan, signer: &str) -> Result<()> {
    let file = client.file();
    let problem = if plan.cluster() != file.cluster() {
        format!(
            "the plan is for cluster {}, but {} is for cluster {}",
            plan.cluster(),
            file.path().display(),
            file.cluster()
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

fn sign(client: &Client, key: &OperatorKey, plan: &Plan, args: &ApplyArgs) -> Result<SignedPlan> {
    key.secret_key().sign_plan(plan, args.accept_data_loss).map_err(|refusal| {
        let next = apply_command(client, &args.file, plan);
        let failure = Failure::from(refusal).with_line(plan.explanation());
        failure.with_line(format!("Nothing has changed. To go ahead:\n  {next}"))
    })
}

fn aftermath(client: &Client, plan: &Plan, installed: &Installed) -> String {
    let survivors = joined(plan.survivors().iter().map(|survivor| survivor.member.id), ", ");
    let epoch = installed.epoch.number();
    let state =
        if installed.serving { "The cluster is serving again" } else { "They have no leader yet" };
    let mut lines = vec![format!("Epoch {epoch} is installed. Survivors: {survivors}. {state}.")];
    lines.push(match plan.verdict() {
        Verdict::Lossless => "No acknowledged write was lost.".to_owned(),
        _ => "Acknowledged writes may have been lost. How many is unknown until the fenced members return with their disks.".to_owned(),
    });
    if !plan.fenced().is_empty() {
        let fenced = joined(plan.fenced().iter().map(|member| member.id), ", ");
        lines.push(format!("Fenced: {fenced}. Start them as they are, wiping nothing: they rejoin as learners, for you to promote."));
    }
    lines.extend(installed.carried.iter().map(Delivery::to_string));
    lines.push(format!("Next:\n  {}", client.command("status")));
    lines.join("\n")
}

fn fence(console: &Console, client: &Client) -> Result<()> {
    let fenced = client.fence(&client.key()?)?;
    let mut lines: Vec<_> = fenced.carried.iter().map(Delivery::to_string).collect();
    if lines.is_empty() {
        lines.push("Every member that answers knows of the latest emergency.".to_owned());
    }
    if !fenced.silent.is_empty() {
        lines.push(format!("No answer from: {}.", joined(&fenced.silent, ", ")));
    }
    // Some members may have been told, so this is no refusal, after which nothing has changed.
    if fenced.carried.iter().any(|delivery| delivery.error.is_some()) {
        return Err(Failure::new(FailureKind::Unknown, "not_fenced", lines.join("\n")));
    }
    let silent: Vec<_> = fenced.silent.iter().map(|id| id.0).collect();
    let json = json!({ "outcome": "done", "carried": fenced.carried, "silent": silent });
    console.announce(&json, lines.join("\n"));
    Ok(())
}
