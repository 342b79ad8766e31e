//! `status`: one member's view, checked against what the others tell this command.
//!
//! The text is made from the JSON form and from nothing else, so a script can have all that it shows.

mod overview;
mod text;

use std::io::{IsTerminal, Write};
use std::time::{Duration, SystemTime};

use serde_json::json;

use super::Console;
use crate::client::Client;
use crate::failure::Result;
use crate::text::{timestamp, unix_seconds};
use overview::Overview;

pub(super) fn show(console: &Console, client: &Client) -> Result<()> {
    let overview = fetch(console, client)?;
    console.show(&overview, text::render(&overview))
}

/// Goes on through outages, which are when it is watched most. JSON is one object a line.
pub(super) fn watch(console: &Console, client: &Client) -> Result<()> {
    loop {
        let fetched = fetch(console, client);
        if !console.options().json && std::io::stdout().is_terminal() {
            std::io::stdout().write_all(b"\x1b[H\x1b[2J")?;
        }
        let now = timestamp(unix_seconds(SystemTime::now()));
        match fetched {
            Ok(shown) => console.show(&shown, format!("{now}\n{}\n", text::render(&shown)))?,
            Err(failure) => console.show(
                &json!({ "code": failure.code(), "error": failure.to_string() }),
                format!("{now}\n{failure}\n"),
            )?,
        }
        std::thread::sleep(Duration::from_secs(1));
    }
}

fn fetch(console: &Console, client: &Client) -> Result<Overview> {
    let (survey, status) = match client.node() {
        None => client.survey().map(|survey| (survey.clone(), survey.statuses()[0].clone()))?,
        Some(id) => {
            let mut survey = client.survey().unwrap_or_default();
            // Asked by itself, a slow member has longer to answer, and a silent one is named.
            let ask_again = || client.best().map(|choice| choice.status);
            let status = survey.status_of(id).cloned().map_or_else(ask_again, Ok)?;
            if survey.status_of(id).is_none() {
                survey.add(status.clone());
            }
            (survey, status)
        }
    };
    let choice = client.weigh(&survey, &status);
    if console.options().json {
        client.tell_doubts(&choice);
    }
    Ok(Overview::new(client, &survey, choice))
}
