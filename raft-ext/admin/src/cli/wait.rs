//! `wait`: tells a script, by its exit status, that the cluster has got somewhere.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::Console;
use super::arguments::{Goal, WaitArgs};
use crate::client::Client;
use crate::failure::{Failure, Result};
use crate::forms::StatusView;

const PAUSE: Duration = Duration::from_millis(100);

pub(super) fn run(console: &Console, client: &Client, args: &WaitArgs) -> Result<()> {
    let (began, goal) = (Instant::now(), args.goal);
    loop {
        let obstacle = match look(client, goal) {
            Ok(StatusView { id, epoch, mode, .. }) => {
                let json = json!({ "outcome": "done", "id": id.0, "epoch": epoch, "mode": mode });
                return console
                    .show(&json, format!("Member {id} is serving: {mode}, epoch {epoch}."));
            }
            Err(obstacle) => obstacle,
        };
        if let Some(timeout) = args.timeout.filter(|timeout| began.elapsed() >= *timeout) {
            let goal = if goal == Goal::Normal { "normal" } else { "serving" };
            let message = format!("not {goal} within {timeout:?}: {obstacle}");
            return Err(Failure::refused("timeout", message));
        }
        std::thread::sleep(PAUSE);
    }
}

/// The status of a member that has just served a linearizable read, if the goal is reached.
fn look(client: &Client, goal: Goal) -> Result<StatusView> {
    let survey = client.candidates(StatusView::is_serving)?;
    let choice = client.weigh(&survey, &survey.statuses()[0]);
    client.refuse_contested(&choice)?;
    if goal == Goal::Normal {
        let is_odd = |status: &&StatusView| status.mode != "normal" || !status.alarms.is_empty();
        let odd = survey.statuses().iter().find(is_odd);
        let odd = odd.map(|status| format!("member {}: {}", status.id, status.explanation));
        if let Some(why) = odd.or(choice.dissent.first().map(ToString::to_string)) {
            return Err(Failure::refused("not_normal", why));
        }
    }
    client.remote(choice.status.id)?.get::<Value>("/health")?;
    Ok(choice.status)
}
