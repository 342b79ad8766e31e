//! `quarantine`: the writes that emergencies set aside.

use std::io::{BufRead, IsTerminal, Write};

use super::Console;
use super::arguments::QuarantineCommand;
use super::history::describe_losses;
use crate::admin::client::{Client, Remote};
use crate::admin::failure::{Failure, Result};
use crate::admin::forms::{QuarantineView, Request};
use crate::admin::text::{joined, table};

pub(super) fn run(console: &Console, client: &Client, command: QuarantineCommand) -> Result<()> {
    match command {
        QuarantineCommand::List => list(console, client, named(client)?),
        QuarantineCommand::Export { epoch } => export(client, named(client)?, epoch),
        QuarantineCommand::Replay { dry_run } => super::replay::run(console, client, dry_run),
        QuarantineCommand::Delete { epoch, all } => {
            let remote = named(client)?;
            if epoch.is_none() && !all {
                confirm_all(console, remote)?;
            }
            delete(console, client, remote, epoch)
        }
    }
}

pub(super) fn named(client: &Client) -> Result<&Remote> {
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
    let replay = console.replayer().map(|_| client.command("quarantine replay --dry-run"));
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

/// Whoever deals with one emergency may not know that an earlier one's writes are still there. So
/// a person is asked. A script cannot be, and has always meant all of them by naming no epoch.
fn confirm_all(console: &Console, remote: &Remote) -> Result<()> {
    let (id, quarantines) = (remote.id(), remote.get::<Vec<QuarantineView>>("/quarantines")?);
    if quarantines.len() < 2 {
        return Ok(());
    }
    console.warn(format!("member {id} has several quarantines:\n{}", describe(&quarantines)));
    if !std::io::stdin().is_terminal() {
        console.warn("deleting all of them; say which you mean with --epoch N or --all");
        return Ok(());
    }
    console.warn("type `all` to delete every one for good, or anything else to keep them:");
    consent(std::io::stdin().lock())
}

fn consent(answers: impl BufRead) -> Result<()> {
    match answers.lines().next().transpose()? {
        Some(answer) if answer.trim() == "all" => Ok(()),
        _ => Err(Failure::refused("not_confirmed", "nothing was deleted; name one with --epoch N")),
    }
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

#[cfg(test)]
mod tests {
    #[test]
    fn only_the_word_that_was_asked_for_deletes_every_quarantine() {
        let agrees = |typed: &str| super::consent(typed.as_bytes()).is_ok();
        assert_eq!(
            ["all\r\n", "", "\n", "y\n", "1\nall\n"].map(agrees),
            [true, false, false, false, false]
        );
    }
}
