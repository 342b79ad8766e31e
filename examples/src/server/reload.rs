//! SIGHUP: reads the operators' keys and the certificates again.
//!
//! Each of the two is replaced whole or not at all, and a bad file of one does not hold up the other.

use std::sync::Arc;

use raft_ext::admin::{Failure, operators_file};
use slog::{error, info};
use tokio::signal::unix::Signal;

use super::{Identity, Member};
use crate::Result;

pub(super) async fn on_hangup(mut hangups: Signal, member: Arc<Member>) {
    while hangups.recv().await.is_some() {
        let member = member.clone();
        let _ = tokio::task::spawn_blocking(move || reload(&member)).await;
    }
}

fn reload(member: &Member) {
    let tell = |what: &str, result: Result<()>| match result {
        Ok(()) => info!(member.logger, "reloaded the {}", what),
        Err(why) => {
            error!(member.logger, "cannot reload the {}, so the old ones stay in use", what; "why" => %why)
        }
    };
    if member.identity.is_some() {
        tell("certificates", certificates(member));
    }
    tell("operators' keys", operators(member));
}

fn operators(member: &Member) -> Result<()> {
    let path = &member.node.operators.0;
    let operators = operators_file::load(path)?;
    // The node goes first, because it can refuse them.
    if member.node.enable_emergency {
        let taken = member.driver.set_operators(operators.clone()).wait()?;
        taken.map_err(|error| Failure::file(path, error))?;
    }
    member.admin.authenticator().set_operators(operators);
    Ok(())
}

fn certificates(member: &Member) -> Result<()> {
    let (Some(current), Some(new)) = (&member.identity, Identity::load(&member.node)?) else {
        return Ok(());
    };
    let peers = current.borrow().peers.clone();
    let renewed = peers.renew(&new.peers, member.config.cluster, member.config.member.id);
    renewed.map_err(|error| Failure::refused("bad_file", error))?;
    new.report_to(&member.admin);
    current.send_replace(Identity { peers, ..new });
    Ok(())
}
