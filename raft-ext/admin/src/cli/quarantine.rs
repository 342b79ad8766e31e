//! `quarantine`: the writes that emergencies set aside.

use std::io::Write;

use super::Console;
use super::arguments::QuarantineCommand;
use super::history::{describe_change, describe_losses};
use crate::client::{Client, Remote};
use crate::failure::{Failure, Result};
use crate::forms::{QuarantineView, Request};
use crate::text::{joined, table};

pub(super) fn run(console: &Console, client: &Client, command: QuarantineCommand) -> Result<()> {
    match command {
        QuarantineCommand::List => list(console, client, &named(client)?),
        QuarantineCommand::Export { epoch } => export(client, &named(client)?, epoch),
        QuarantineCommand::Replay(args) => super::replay::run(console, client, &args),
        QuarantineCommand::Delete { epoch, all, accept_data_loss } => {
            let remote = &named(client)?;
            if epoch.is_none() && !all {
                check_only_one(remote)?;
            }
            delete(console, client, remote, epoch, accept_data_loss)
        }
    }
}

pub(super) fn named(client: &Client) -> Result<Remote> {
    if client.node().is_none() {
        return Err(Failure::usage(
            "a quarantine is on one member's disk; name a member that was fenced with --node ID",
        ));
    }
    client.remote(client.best()?.status.id)
}

fn list(console: &Console, client: &Client, remote: &Remote) -> Result<()> {
    let (id, quarantines) = (remote.id(), remote.get::<Vec<QuarantineView>>("/quarantines")?);
    if quarantines.is_empty() {
        return console.show(&quarantines, format!("Member {id} has no quarantine."));
    }
    let export = client.command(format!("--node {id} quarantine export > lost-{id}.jsonl"));
    let replay = console.replayer.as_ref().map(|_| client.command("quarantine replay --dry-run"));
    let next = joined([export].into_iter().chain(replay), "\n  ");
    console.show(&quarantines, format!("{}\nNext:\n  {next}", describe(&quarantines)))
}

fn export(client: &Client, remote: &Remote, epoch: Option<u64>) -> Result<()> {
    let (id, request) = (remote.id(), Request::ExportQuarantine { epoch });
    let mut lines = remote.ask_for_stream(&client.key()?, &request).map_err(Failure::harmless)?;
    let mut out = std::io::stdout().lock();
    let copied = std::io::copy(&mut lines, &mut out).and_then(|bytes| out.flush().map(|()| bytes));
    let bytes = copied.map_err(|error| {
        let message = format!(
            "the export is INCOMPLETE ({error}); keep the quarantine, see member {id}'s log, and export again"
        );
        Failure::refused("incomplete", message)
    })?;
    if bytes == 0 {
        client.warn(format!("member {id} holds no quarantined write"));
    }
    Ok(())
}

/// Whoever deals with one emergency may not know that an earlier one's writes are still there.
fn check_only_one(remote: &Remote) -> Result<()> {
    let (id, quarantines) = (remote.id(), remote.get::<Vec<QuarantineView>>("/quarantines")?);
    if quarantines.len() < 2 {
        return Ok(());
    }
    let message = format!(
        "member {id} has several quarantines; say which you mean with --epoch N or --all\n{}",
        describe(&quarantines)
    );
    Err(Failure::refused("several_quarantines", message))
}

fn delete(
    console: &Console,
    client: &Client,
    remote: &Remote,
    epoch: Option<u64>,
    accepts_loss: bool,
) -> Result<()> {
    let (id, key) = (remote.id(), client.key()?);
    let deleted: Vec<QuarantineView> = match remote.ask(&key, &Request::DeleteQuarantine { epoch })
    {
        Err(why) if why.code() == "data_loss_not_accepted" && accepts_loss => {
            remote.ask(&key, &Request::DiscardWrites { epoch })
        }
        result => result,
    }?;
    let text = match deleted.len() {
        0 => format!("Member {id} has no quarantine."),
        _ => format!("Deleted from member {id}:\n{}", describe(&deleted)),
    };
    console.announce(&deleted, text);
    Ok(())
}

fn describe(quarantines: &[QuarantineView]) -> String {
    let row = |quarantine: &QuarantineView| {
        let QuarantineView { epoch, from_epoch, fork_index, last_index, .. } = quarantine;
        let potential = Some(quarantine.entries_potentially_lost);
        let losses = describe_losses(quarantine.entries_confirmed_lost, potential);
        let writes = match quarantine.unacknowledged {
            true => format!("writes never acknowledged: {}", quarantine.entries_potentially_lost),
            false => format!("writes lost: {losses}"),
        };
        let changes =
            quarantine.changes.iter().map(|one| format!("; change: {}", describe_change(one)));
        [
            format!("epoch {epoch}"),
            format!("epoch {from_epoch}'s entries after index {fork_index}, up to {last_index}"),
            format!("{writes}{}", joined(changes, "")),
        ]
    };
    table(&quarantines.iter().map(row).collect::<Vec<_>>())
}
