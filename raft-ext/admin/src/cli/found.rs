//! `found`: ends the bare phase of an adoption.

use serde_json::json;

use super::Console;
use crate::client::Client;
use crate::failure::{Failure, Result};
use crate::forms::Request;
use crate::forms::answers::Founded;

pub(super) fn run(console: &Console, client: &Client) -> Result<()> {
    let key = client.key()?;
    let answer = client.with_failover(|remote| remote.ask(&key, &Request::Found));
    let Founded { was_due } = answer.map_err(|failure| explain(client, failure))?;
    let text = if was_due {
        format!(
            "The cluster is founded. Turn emergencies on, and check that one would work:\n  {}",
            client.command("doctor")
        )
    } else {
        "There is nothing to found: this cluster is not being adopted, or is founded already."
            .to_owned()
    };
    console.announce(&json!({ "outcome": "done", "changed": was_due }), text);
    Ok(())
}

/// The command turns to the leader by itself, unless that has no routes.
fn explain(client: &Client, failure: Failure) -> Failure {
    if failure.code() != "ask_leader" || client.node().is_some() {
        return failure;
    }
    failure.with_line(format!(
        "The leader does not answer this command, so it may still run the old binary. See:\n  {}",
        client.command("status")
    ))
}
