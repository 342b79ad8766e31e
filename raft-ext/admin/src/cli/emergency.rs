//! `emergency plan`, `apply` and `fence`.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use raft_ext_core::{Plan, Scope, Verdict};
use serde_json::json;

use super::arguments::{ApplyArgs, EmergencyCommand, PlanArgs};
use super::interrupt::until_signal;
use super::{Console, sign};
use crate::client::{Client, Delivery, Installed, PlanOrder, Planned};
use crate::failure::{Failure, FailureKind, Result};
use crate::files::{self, NewFile};
use crate::plan_file;
use crate::text::{duration, joined, shell_word};

pub(super) fn run(console: &Console, client: Client, command: EmergencyCommand) -> Result<()> {
    match command {
        EmergencyCommand::Plan(args) => plan(console, &client, args),
        EmergencyCommand::Apply(args) => apply(console, Arc::new(client), &args),
        EmergencyCommand::Fence => fence(console, &client),
    }
}

fn plan(console: &Console, client: &Client, args: PlanArgs) -> Result<()> {
    let scope = match args.lost_zone {
        Some(zone) => Scope::LostZone(zone),
        None if args.resolve_conflict => Scope::ResolveConflict,
        None => Scope::Survivors(args.survivors),
    };
    let key = client.key_at_hand()?;
    check_destination(&args.out)?;
    let operator = args.operator.map(|name| name.to_string());
    let claimed = client.has_claim() && !args.without_claim;
    let order = PlanOrder { scope, reason: args.reason, operator, claimed };
    let Planned { plan, still_serving, tick } = client.plan(key.as_ref(), order)?;
    NewFile::public(args.out.clone(), plan_file::contents(&plan)).write()?;
    let mut description = plan_file::describe(&plan);
    description[plan_file::STILL_SERVING] = still_serving.iter().map(|id| id.0).collect();
    let mut next = apply_command(client, &args.out, &plan);
    if key.is_none_or(|key| key.name() != plan.operator()) {
        let (sign, signer) = (sign::command(console, &args.out, "KEY".as_ref()), plan.operator());
        let apply = client.command(format!("emergency apply {}", shell_word(args.out.display())));
        next = format!("{sign}{}    # where the key of {signer} is\n  {apply}", consent(&plan));
    }
    let text = format!(
        "{}\n\nNothing has changed yet. The plan is in {}.\nNext:\n  {next}",
        in_seconds(&plan, tick),
        args.out.display(),
    );
    console.show(&description, text)
}

/// A new plan may replace an old one. Any other file may be a key, a backup or an export.
fn check_destination(out: &Path) -> Result<()> {
    let is_taken = out.metadata().is_ok_and(|found| found.is_file() && found.len() > 0);
    if is_taken && plan_file::load(out).is_err() {
        let message = format!(
            "--out would overwrite {}, which is no plan that this build reads; name a new file",
            out.display()
        );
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

fn consent(plan: &Plan) -> &'static str {
    if plan.verdict() == Verdict::Lossless { "" } else { " --accept-data-loss" }
}

fn apply_command(client: &Client, file: &Path, plan: &Plan) -> String {
    client.command(format!("emergency apply {}{}", shell_word(file.display()), consent(plan)))
}

fn apply(console: &Console, client: Arc<Client>, args: &ApplyArgs) -> Result<()> {
    let (plan, signed) = plan_file::parse_signed(&args.file, &files::read(&args.file)?)?;
    check_cluster(&client, &plan)?;
    let (key, signed) = match signed {
        Some(signed) => (client.key_at_hand()?, signed),
        None => {
            let unsigned =
                "The plan is not signed yet. With the key elsewhere, `sign` it there first.";
            let key = client.key().map_err(|failure| failure.with_line(unsigned))?;
            let consenting = apply_command(&client, &args.file, &plan);
            let signed = sign::sign(&key, &plan, args.accept_data_loss, &consenting)?;
            (Some(key), signed)
        }
    };
    let (wait, worker) = (Duration::from_millis(args.wait_ms.into()), client.clone());
    let installed = until_signal(move || worker.apply(key.as_ref(), &signed, wait))?;
    let installed = installed.unwrap_or_else(|| {
        let message = "interrupted, which does not stop a member that has the plan";
        Err(client.with_next_step(Failure::new(FailureKind::Unknown, "interrupted", message)))
    })?;
    let json = json!({
        "outcome": "done",
        "epoch": installed.epoch.number(),
        "plan_id": installed.epoch.plan().to_string(),
        "verdict": plan.verdict().to_string(),
        "serving": installed.serving,
        "carried": installed.carried,
    });
    console.announce(&json, aftermath(&client, &plan, &installed));
    Ok(())
}

/// Members check this too, but can say less about what went wrong.
fn check_cluster(client: &Client, plan: &Plan) -> Result<()> {
    let file = client.file();
    if plan.cluster() == file.cluster() {
        return Ok(());
    }
    let problem = format!(
        "the plan is for cluster {}, but {} is for cluster {}",
        plan.cluster(),
        file.path().display(),
        file.cluster()
    );
    Err(Failure::refused("wrong_plan", problem))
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
