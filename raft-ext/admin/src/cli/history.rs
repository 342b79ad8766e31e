//! `events` and `audit`.

use raft_ext_core::MemberId;

use super::Console;
use crate::client::Client;
use crate::failure::Result;
use crate::forms::{ChangeView, EmergencyView, EventView, GivenUpView};
use crate::text::{joined, plain_line, table};

pub(super) fn events(console: &Console, client: &Client) -> Result<()> {
    let id = client.best()?.status.id;
    let events: Vec<EventView> = client.remote(id)?.get("/events")?;
    let rows: Vec<_> =
        events.iter().map(|event| [event.at.clone(), plain_line(&event.message)]).collect();
    let text = format!("Recent events on member {id}, since it last started:\n{}", table(&rows));
    console.show(&events, text)
}

pub(super) fn audit(console: &Console, client: &Client) -> Result<()> {
    let id = client.best()?.status.id;
    let emergencies: Vec<EmergencyView> = client.remote(id)?.get("/emergencies")?;
    if emergencies.is_empty() {
        return console.show(&emergencies, format!("Member {id}'s history holds no emergency."));
    }
    console.show(&emergencies, joined(emergencies.iter().map(describe_emergency), "\n\n"))
}

fn describe_emergency(emergency: &EmergencyView) -> String {
    let signature = if emergency.signature_valid {
        "signature verified"
    } else {
        "SIGNATURE NOT VERIFIED: is the key still in operators.toml?"
    };
    let ids = |ids: &[MemberId]| if ids.is_empty() { "none".to_owned() } else { joined(ids, ", ") };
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
    rows.extend(emergency.changes_lost.iter().map(|one| ("change lost", describe_change(one))));
    rows.extend(emergency.given_up.iter().map(|earlier| ("gave up", describe_given_up(earlier))));
    let rows: Vec<_> = rows.into_iter().map(|(name, text)| [name.to_owned(), text]).collect();
    let automatic = if emergency.automatic { " (automatic)" } else { "" };
    format!(
        "Epoch {}{automatic}, from index {}\n{}",
        emergency.epoch,
        emergency.index,
        table(&rows)
    )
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

pub(super) fn describe_change(change: &ChangeView) -> String {
    let doubt = if change.committed { "" } else { " (perhaps never committed)" };
    format!("{}{doubt}", plain_line(&change.what))
}

/// Unknown is never shown as a number.
pub(super) fn describe_losses(confirmed: u64, potential: Option<u64>) -> String {
    match (confirmed, potential) {
        (0, Some(0)) => "none".to_owned(),
        (0, None) => "UNKNOWN until the lost members return".to_owned(),
        (_, None) => {
            format!("at least {confirmed}; the rest is UNKNOWN until every lost member returns")
        }
        (_, Some(potential)) => format!("{confirmed} confirmed, at most {potential}"),
    }
}
