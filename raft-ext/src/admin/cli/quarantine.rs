//! `quarantine`: the writes that emergencies set aside on one member.

use std::io::Write;

use super::Console;
use super::arguments::QuarantineCommand;
use super::history::describe_losses;
use crate::admin::client::{Client, Remote};
use crate::admin::failure::{Failure, Result};
use crate::admin::forms::{QuarantineView, Request};
use crate::admin::text::table;

pub(super) fn run(console: &Console, client: &Client, command: QuarantineCommand) -> Result<()> {
    if client.node().is_none() {
        return Err(Failure::usage(
            "a quarantine is on one member's disk; name a member that was fenced with --node ID",
        ));
    }
    let remote = client.remote(client.best()?.status.id)?;
    match command {
        QuarantineCommand::List => list(console, client, remote),
        QuarantineCommand::Export { epoch } => export(client, remote, epoch),
        QuarantineCommand::Delete { epoch } => delete(console, client, remote, epoch),
    }
}

fn list(console: &Console, client: &Client, remote: &Remote) -> Result<()> {
    let (id, quarantines) = (remote.id(), remote.get::<Vec<QuarantineView>>("/quarantines")?);
    if quarantines.is_empty() {
        return console.show(&quarantines, format!("Member {id} has no quarantine."));
    }
    let next = client.command(format!("--node {id} quarantine export > lost-{id}.jsonl"));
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

fn delete(console: &Console, client: &Client, remote: &Remote, epoch: Option<u64>) -> Result<()> {
    let (id, request) = (remote.id(), Request::DeleteQuarantine { epoch });
    let deleted: Vec<QuarantineView> = remote.ask(&client.key()?, &request)?;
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
        [
            format!("epoch {epoch}"),
            format!("epoch {from_epoch}'s entries after index {fork_index}, up to {last_index}"),
            format!("writes lost: {losses}"),
        ]
    };
    table(&quarantines.iter().map(row).collect::<Vec<_>>())
}
