//! `events`, `audit` and `quarantine`.

use std::io::Write;

use super::Console;
use crate::api::{AdminRequest, EmergencyView, EventView, GivenUpView, QuarantineView};
use crate::cli::QuarantineCommand;
use crate::client::{Cluster, Remote};
use crate::failure::{Failure, Result};
use crate::text::{joined, plain_line, table, warn};

pub fn events(cluster: &Cluster, console: Console) -> Result<()> {
    let remote = cluster.best()?.remote;
    let events: Vec<EventView> = remote.get("/events")?;
    let rows: Vec<_> =
        events.iter().map(|event| [event.at.clone(), plain_line(&event.message)]).collect();
    console.show(
        &events,
        format!("Recent events on member {}, since it last started:\n{}", remote.id, table(&rows)),
    )
}

pub fn audit(cluster: &Cluster, console: Console) -> Result<()> {
    let remote = cluster.best()?.remote;
    let emergencies: Vec<EmergencyView> = remote.get("/emergencies")?;
    if emergencies.is_empty() {
        return console
            .show(&emergencies, format!("Member {}'s history holds no emergency.", remote.id));
    }
    console.show(&emergencies, joined(emergencies.iter().map(describe_emergency), "\n\n"))
}

fn describe_emergency(emergency: &EmergencyView) -> String {
    let signature = if emergency.signature_valid {
        "signature verified"
    } else {
        "SIGNATURE NOT VERIFIED: is the key still in operators.toml?"
    };
    let ids = |ids: &[u64]| if ids.is_empty() { "none".to_owned() } else { joined(ids, ", ") };
    let mut rows = vec![
        ("planned", emergency.planned_at.clone()),
        ("applied", emergency.applied_at.clone().unwrap_or("not recorded".to_owned())),
        ("operator", format!("{} ({signature})", plain_line(&emergency.operator))),
        ("reason", plain_line(&emergency.reason)),
        (
            "survivors",
            format!("{}, from member {}'s log", ids(&emergency.survivors), emergency.source),
        ),
        ("fenced", ids(&emergency.fenced)),
        ("verdict", emergency.verdict.clone()),
        (
            "writes lost",
            describe_losses(emergency.entries_confirmed_lost, emergency.entries_potentially_lost),
        ),
        ("yet to report", ids(&emergency.awaited)),
        ("degraded until", emergency.degraded_until.clone().unwrap_or("not over yet".to_owned())),
    ];
    rows.extend(emergency.given_up.iter().map(|earlier| ("gave up", describe_given_up(earlier))));
    let rows: Vec<_> = rows.into_iter().map(|(name, text)| [name.to_owned(), text]).collect();
    format!("Epoch {}, from index {}\n{}", emergency.epoch, emergency.index, table(&rows))
}

fn describe_given_up(earlier: &GivenUpView) -> String {
    format!(
        "epoch {} of members {}, planned by {} at {}: {}",
        earlier.epoch,
        joined(&earlier.survivors, ", "),
        plain_line(&earlier.operator),
        earlier.planned_at,
        plain_line(&earlier.reason)
    )
}

/// Unknown is never shown as a number.
pub fn describe_losses(confirmed: u64, potential: Option<u64>) -> String {
    match (confirmed, potential) {
        (0, Some(0)) => "none".to_owned(),
        (0, None) => "UNKNOWN until the lost members return".to_owned(),
        (_, None) => {
            format!("at least {confirmed}; the rest is UNKNOWN until every lost member returns")
        }
        (_, Some(potential)) => format!("{confirmed} confirmed, at most {potential}"),
    }
}

pub fn quarantine(cluster: &Cluster, console: Console, command: QuarantineCommand) -> Result<()> {
    if cluster.node.is_none() {
        return Err(Failure::usage(
            "a quarantine is on one member's disk; name a member that was fenced with --node ID",
        ));
    }
    let remote = &cluster.best()?.remote;
    match command {
        QuarantineCommand::List => list(cluster, console, remote),
        QuarantineCommand::Export { epoch } => export(cluster, remote, epoch),
        QuarantineCommand::Delete { epoch } => {
            let deleted: Vec<QuarantineView> = remote.json(cluster.admin(
                remote,
                &cluster.key()?,
                &AdminRequest::DeleteQuarantine { epoch },
            )?)?;
            let text = match deleted.len() {
                0 => format!("Member {} has no quarantine.", remote.id),
                _ => format!(
                    "Deleted from member {}:\n{}",
                    remote.id,
                    describe_quarantines(&deleted)
                ),
            };
            console.announce(&deleted, text);
            Ok(())
        }
    }
}

fn list(cluster: &Cluster, console: Console, remote: &Remote) -> Result<()> {
    let quarantines: Vec<QuarantineView> = remote.get("/quarantines")?;
    if quarantines.is_empty() {
        return console.show(&quarantines, format!("Member {} has no quarantine.", remote.id));
    }
    let next = cluster.command(format!("--node {0} quarantine export > lost-{0}.jsonl", remote.id));
    console.show(&quarantines, format!("{}\nNext:\n  {next}", describe_quarantines(&quarantines)))
}

fn describe_quarantines(quarantines: &[QuarantineView]) -> String {
    let row = |quarantine: &QuarantineView| {
        [
            format!("epoch {}", quarantine.epoch),
            format!(
                "epoch {}'s entries after index {}, up to {}",
                quarantine.from_epoch, quarantine.fork_index, quarantine.last_index
            ),
            format!(
                "writes lost: {}",
                describe_losses(
                    quarantine.entries_confirmed_lost,
                    Some(quarantine.entries_potentially_lost)
                )
            ),
        ]
    };
    table(&quarantines.iter().map(row).collect::<Vec<_>>())
}

fn export(cluster: &Cluster, remote: &Remote, epoch: Option<u64>) -> Result<()> {
    let response = cluster
        .admin(remote, &cluster.key()?, &AdminRequest::ExportQuarantine { epoch })
        .map_err(Failure::harmless)?;
    let mut out = std::io::stdout().lock();
    match std::io::copy(&mut response.into_body().into_reader(), &mut out)
        .and_then(|bytes| out.flush().map(|()| bytes))
    {
        Ok(0) => warn(format!("member {} holds no quarantined write", remote.id)),
        Ok(_) => {}
        Err(error) => {
            let message = format!(
                "the export is INCOMPLETE ({error}); keep the quarantine, see member {}'s log, and export again",
                remote.id
            );
            return Err(Failure::refused("incomplete", message));
        }
    }
    Ok(())
}
