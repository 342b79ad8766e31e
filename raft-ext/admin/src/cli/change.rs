//! Changes to the cluster as a whole: its version and its commit rule.

use std::fmt::Display;

use raft_ext_core::{Change, CommitRule, JoinPolicy};
use serde_json::json;

use super::Console;
use super::arguments::{DowngradeCommand, Protection, VersionCommand};
use crate::client::Client;
use crate::failure::{Failure, Result};
use crate::forms::Request;
use crate::forms::answers::Done;

pub(super) fn announce(console: &Console, Done { index }: Done, text: impl Display) {
    console.announce(&json!({ "outcome": "done", "index": index }), text);
}

/// Sends `request` to the best member, and says `text` once it is done.
pub(super) fn submit(
    console: &Console,
    client: &Client,
    request: Request,
    text: impl Display,
) -> Result<()> {
    client.submit(&client.key()?, &request).map(|done| announce(console, done, text))
}

/// The same for a change that may end cross-zone protection, which the member is left to judge.
pub(super) fn submit_guarded(
    console: &Console,
    client: &Client,
    change: Change,
    protection: Protection,
    text: impl Display,
) -> Result<()> {
    match submit(console, client, Request::Change { change: change.clone() }, &text) {
        Err(why) if why.code() == "ends_protection" && protection.accept_loss_of_protection => {
            submit(console, client, Request::EndProtection { change }, text)
        }
        result => result,
    }
}

pub(super) fn version(console: &Console, client: &Client, command: VersionCommand) -> Result<()> {
    let (change, text) = match command {
        VersionCommand::Hold => (
            Change::HoldVersion,
            "The cluster version is held: it will not rise until `version release`.",
        ),
        VersionCommand::Release => (
            Change::ReleaseVersion,
            "The cluster version will rise once every member runs the next line.",
        ),
    };
    submit(console, client, Request::Change { change }, text)
}

pub(super) fn downgrade(
    console: &Console,
    client: &Client,
    command: DowngradeCommand,
) -> Result<()> {
    match command {
        DowngradeCommand::Validate { target } => {
            let change = Change::EnableDowngrade { target, join: JoinPolicy::TargetOrNext };
            let text = format!(
                "A downgrade to {target} can begin. Nothing has changed.\nNext:\n  {}",
                client.command(format!("downgrade enable {target}"))
            );
            submit(console, client, Request::CheckChange { change }, text)
                .map_err(Failure::harmless)
        }
        DowngradeCommand::Enable { target, join, accept_loss_of_protection } => {
            let change = Change::EnableDowngrade { target, join };
            let text = format!(
                "The cluster version is now {target}. Restart each member on {target}, one at a time, once status shows it ready.\nNext:\n  {}",
                client.command("status")
            );
            submit_guarded(console, client, change, Protection { accept_loss_of_protection }, text)
        }
        DowngradeCommand::Cancel => {
            let text = "The downgrade is cancelled. Unless held, the cluster version rises again once every member runs the later line.";
            submit(console, client, Request::Change { change: Change::CancelDowngrade }, text)
        }
    }
}

pub(super) fn commit_rule(
    console: &Console,
    client: &Client,
    rule: CommitRule,
    protection: Protection,
) -> Result<()> {
    let text = format!(
        "The commit rule is now {rule}. Status tells what losing each zone would mean:\n  {}",
        client.command("status")
    );
    submit_guarded(console, client, Change::SetCommitRule(rule), protection, text)
}
