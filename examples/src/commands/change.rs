//! Changes to the cluster as a whole: its version and its commit rule.

use std::fmt::Display;

use raft_ext::{CommitRule, JoinPolicy};
use serde_json::json;

use super::Console;
use crate::api::{AdminRequest, Applied, ChangeRequest};
use crate::cli::{DowngradeCommand, VersionCommand};
use crate::client::Cluster;
use crate::config::Typed;
use crate::failure::{Failure, Result};

/// Sends `request` to the best member, under the operator's credential.
pub fn submit(cluster: &Cluster, request: &AdminRequest) -> Result<Applied> {
    let key = cluster.key()?;
    cluster.with_failover(|contact| {
        contact.remote.json(cluster.admin(&contact.remote, &key, request)?)
    })
}

pub fn announce(console: Console, applied: &Applied, text: impl Display) {
    console.announce(&json!({ "outcome": "done", "index": applied.index }), text);
}

/// Makes `change`, and says `text` once it is in force.
pub fn make(
    cluster: &Cluster,
    console: Console,
    change: ChangeRequest,
    text: impl Display,
) -> Result<()> {
    announce(console, &submit(cluster, &AdminRequest::Change { change })?, text);
    Ok(())
}

pub fn version(cluster: &Cluster, console: Console, command: VersionCommand) -> Result<()> {
    let (change, text) = match command {
        VersionCommand::Hold => (
            ChangeRequest::HoldVersion,
            "The cluster version is held: it will not rise until `version release`.",
        ),
        VersionCommand::Release => (
            ChangeRequest::ReleaseVersion,
            "The cluster version will rise once every member runs the next line.",
        ),
    };
    make(cluster, console, change, text)
}

pub fn downgrade(cluster: &Cluster, console: Console, command: DowngradeCommand) -> Result<()> {
    match command {
        DowngradeCommand::Validate { target } => {
            let change = ChangeRequest::EnableDowngrade {
                target: Typed(target),
                join: Typed(JoinPolicy::TargetOrNext),
            };
            let checked = submit(cluster, &AdminRequest::CheckChange { change })
                .map_err(Failure::harmless)?;
            let next = cluster.command(format!("downgrade enable {target}"));
            announce(
                console,
                &checked,
                format!("A downgrade to {target} can begin. Nothing has changed.\nNext:\n  {next}"),
            );
            Ok(())
        }
        DowngradeCommand::Enable { target, join } => {
            let text = format!(
                "The cluster version is now {target}. Restart each member on {target}, one at a time, once status shows it ready.\nNext:\n  {}",
                cluster.command("status")
            );
            make(
                cluster,
                console,
                ChangeRequest::EnableDowngrade { target: Typed(target), join: Typed(join) },
                text,
            )
        }
        DowngradeCommand::Cancel => {
            let text = "The downgrade is cancelled. Unless held, the cluster version rises again once every member runs the later line.";
            make(cluster, console, ChangeRequest::CancelDowngrade, text)
        }
    }
}

pub fn commit_rule(cluster: &Cluster, console: Console, rule: CommitRule) -> Result<()> {
    let text = format!(
        "The commit rule is now {rule}. Status tells what losing each zone would mean:\n  {}",
        cluster.command("status")
    );
    make(cluster, console, ChangeRequest::CommitRule(Typed(rule)), text)
}
