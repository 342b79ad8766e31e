//! `status`: one member's view, checked against what the others tell this command.

use std::io::{IsTerminal, Write};
use std::time::{Duration, SystemTime};

use serde::Serialize;
use serde_json::json;

use super::Console;
use super::history::describe_losses;
use crate::MemberId;
use crate::admin::client::{Choice, Client};
use crate::admin::failure::Result;
use crate::admin::forms::{MemberView, StatusView, TransferView, Warning};
use crate::admin::survey::{Dissent, Step, Survey};
use crate::admin::text::{self, joined, table};

pub(super) fn show(console: &Console, client: &Client) -> Result<()> {
    let (shown, text) = fetch(console, client)?;
    console.show(&shown, text)
}

/// Goes on through outages, which are when it is watched most. JSON is one object a line.
pub(super) fn watch(console: &Console, client: &Client) -> Result<()> {
    loop {
        let fetched = fetch(console, client);
        if !console.options().json && std::io::stdout().is_terminal() {
            std::io::stdout().write_all(b"\x1b[H\x1b[2J")?;
        }
        let now = text::timestamp(text::unix_seconds(SystemTime::now()));
        match fetched {
            Ok((shown, text)) => console.show(&shown, format!("{now}\n{text}\n"))?,
            Err(failure) => console.show(
                &json!({ "code": failure.code(), "error": failure.to_string() }),
                format!("{now}\n{failure}\n"),
            )?,
        }
        std::thread::sleep(Duration::from_secs(1));
    }
}

/// One member's status, with the members that this command found in other epochs.
#[derive(Serialize)]
struct Shown {
    #[serde(flatten)]
    status: StatusView,
    other_epochs: Vec<Dissent>,
}

impl From<Choice> for Shown {
    fn from(Choice { status, dissent, .. }: Choice) -> Self {
        Self { status, other_epochs: dissent }
    }
}

fn fetch(console: &Console, client: &Client) -> Result<(Shown, String)> {
    if console.options().json {
        return Ok((client.best()?.into(), String::new()));
    }
    let (survey, status) = match client.node() {
        None => client.survey().map(|survey| (survey.clone(), survey.statuses()[0].clone()))?,
        Some(id) => {
            let survey = client.survey().unwrap_or_default();
            // Asked by itself, a slow member has longer to answer, and a silent one is named.
            let ask_again = || client.best().map(|choice| choice.status);
            let status = survey.status_of(id).cloned().map_or_else(ask_again, Ok)?;
            (survey, status)
        }
    };
    let shown = client.weigh(&survey, &status).into();
    let text = render(client, &shown, &survey);
    Ok((shown, text))
}

fn render(client: &Client, shown: &Shown, survey: &Survey) -> String {
    let Shown { status, other_epochs } = shown;
    let transfers = survey
        .statuses()
        .iter()
        .flat_map(|own| own.transfers.iter().map(|transfer| describe_transfer(own.id, transfer)));
    let steps = survey.next_steps(client.file().program(), status, other_epochs);
    let sections = [
        format!(
            "Cluster {}, as member {} sees it: {}, epoch {}.\n{}",
            status.cluster,
            status.id,
            status.mode,
            status.epoch_view(),
            status.explanation
        ),
        describe_dissent(other_epochs),
        alarms(survey),
        upkeep(survey),
        summary(status, survey),
        members(client, status, survey),
        joined(transfers, "\n"),
        forecast(status),
        describe_steps(client, &steps),
    ];
    joined(sections.iter().filter(|section| !section.is_empty()), "\n\n")
}

fn describe_steps(client: &Client, steps: &[Step]) -> String {
    if steps.is_empty() {
        return String::new();
    }
    let describe = |step: &Step| format!("  {}\n    {}", step.why, client.command(&step.command));
    format!("Next:\n{}", joined(steps.iter().map(describe), "\n"))
}

fn describe_dissent(dissent: &[Dissent]) -> String {
    if dissent.is_empty() {
        return String::new();
    }
    format!("MEMBERS DISAGREE on the epoch: {}.", joined(dissent, ", and "))
}

/// Every member's alarms, since the member whose view is shown may have met nobody.
fn alarms(survey: &Survey) -> String {
    let mut statuses: Vec<_> = survey.statuses().iter().collect();
    statuses.sort_by_key(|status| status.id);
    let lines = statuses.into_iter().flat_map(|status| {
        let line = |alarm: &Warning| format!("ALARM on member {}: {}.", status.id, alarm.message);
        status.alarms.iter().map(line)
    });
    joined(lines, "\n")
}

/// What harms nobody yet, and will be forgotten unless it is said.
fn upkeep(survey: &Survey) -> String {
    let mut statuses: Vec<_> = survey.statuses().iter().collect();
    statuses.sort_by_key(|status| status.id);
    let lines = statuses.into_iter().flat_map(|status| {
        let (id, due) = (status.id, status.certificate.as_ref().filter(|one| one.is_due()));
        let certificate = due.map(|certificate| {
            let verb = if certificate.seconds_left < 0 { "EXPIRED" } else { "EXPIRES" };
            format!("Member {id}'s certificate {verb} at {}; renew it.", certificate.expires_at)
        });
        let quarantine = status.quarantined_writes.filter(|&writes| writes > 0).map(|writes| {
            format!("Member {id} has lost writes in quarantine: {writes}. See `--node {id} quarantine list`.")
        });
        certificate.into_iter().chain(quarantine)
    });
    joined(lines, "\n")
}

fn summary(status: &StatusView, survey: &Survey) -> String {
    let serving = match status.obstacle() {
        Some(problem) => format!("NO: {}", problem.error),
        None => "yes".to_owned(),
    };
    let protection = if status.protected {
        "in force: losing one zone loses no write"
    } else {
        "NOT in force: losing one zone can lose writes"
    };
    let mut rows = vec![
        ("serving", serving),
        ("version", describe_version(status)),
        ("protocol level", describe_level(status, survey)),
        ("commit rule", status.commit_rule.clone()),
        ("protection", protection.to_owned()),
        ("emergencies", if status.emergencies_enabled { "enabled" } else { "off" }.to_owned()),
    ];
    rows.extend(status.unready.iter().map(|why| ("NOT READY", why.message.clone())));
    if status.epoch > 0 {
        rows.push((
            "writes lost",
            describe_losses(status.entries_confirmed_lost, status.entries_potentially_lost),
        ));
    }
    table(&rows.into_iter().map(|(name, text)| [name.to_owned(), text]).collect::<Vec<_>>())
}

fn describe_version(status: &StatusView) -> String {
    let parts = [
        Some(status.cluster_version.map_or("not yet known".to_owned(), |line| line.to_string())),
        status.version_held.then(|| "held".to_owned()),
        status.downgrade_target.map(|target| format!("downgrading to {target}")),
        status.version_wait.clone(),
    ];
    joined(parts.into_iter().flatten(), "; ")
}

/// The level in use and, if some member supports a higher one, what keeps the cluster from it.
fn describe_level(status: &StatusView, survey: &Survey) -> String {
    let level = status.protocol_level;
    if survey.statuses().iter().all(|own| own.max_protocol_level <= level) {
        return level.to_string();
    }
    let lags = |member: &&MemberView| {
        let own = survey.status_of(member.id);
        member.is_fenced() || own.is_none_or(|own| own.max_protocol_level <= level)
    };
    let lagging: Vec<_> = status.members.iter().filter(lags).map(|member| member.id).collect();
    let wait = if status.version_held {
        "the version is released".to_owned()
    } else if status.downgrade_target.is_some() {
        "the downgrade is over".to_owned()
    } else if !lagging.is_empty() {
        format!(
            "these members take part on a build that supports the next: {}",
            joined(lagging, ", ")
        )
    } else {
        "every member answers the leader on the cluster version".to_owned()
    };
    format!("{level}; it rises once {wait}")
}

fn members(client: &Client, status: &StatusView, survey: &Survey) -> String {
    let mut members: Vec<_> = status.members.iter().collect();
    members.sort_by_key(|member| (&member.zone, member.id));
    let mut rows = vec![["ZONE", "ID", "ROLE", "VERSION", "ADDRESS", "STATE"].map(str::to_owned)];
    rows.extend(members.into_iter().map(|member| {
        let leads = if status.leader == Some(member.id) { ", leader" } else { "" };
        let ready = match (&status.downgrade_target, member.downgrade_ready) {
            (None, _) => "",
            (Some(_), true) => ", ready",
            (Some(_), false) => ", not ready",
        };
        let version = format!("{}{ready}", member.version.as_deref().unwrap_or("?"));
        let state = describe_state(client, member, status, survey);
        [
            member.zone.to_string(),
            member.id.to_string(),
            format!("{}{leads}", member.role),
            version,
            member.address.to_string(),
            state,
        ]
    }));
    table(&rows)
}

/// What the member itself says, or else when the cluster last heard from it.
fn describe_state(
    client: &Client,
    member: &MemberView,
    status: &StatusView,
    survey: &Survey,
) -> String {
    let Some(own) = survey.status_of(member.id) else {
        let silence =
            if client.remote(member.id).is_ok() { "NO ANSWER" } else { "not in client.toml" };
        let heard = member
            .last_heard_ms
            .map(|ms| format!("; member {} heard from it {} ago", status.id, text::duration(ms)));
        return format!("{silence}{}", heard.unwrap_or_default());
    };
    let behind = member.lag.unwrap_or(0).max(own.lag);
    let elsewhere = own.epoch_view().differs_from(&status.epoch_view());
    let parts = [
        Some(format!("up, at index {}", own.applied_index)),
        elsewhere.then(|| format!("IN EPOCH {}", own.epoch_view())),
        (own.mode != status.mode).then(|| own.mode.clone()),
        own.disk_stalled.then(|| format!("DISK STALLED for {}", text::duration(own.disk_wait_ms))),
        own.is_unheard().then(|| "NOT HEARD by the leader".to_owned()),
        own.losing_ground.then(|| "LOSING GROUND".to_owned()),
        own.gated.then(|| "behind the restart gate".to_owned()),
        (behind > 0 && !elsewhere).then(|| format!("{behind} behind")),
    ];
    joined(parts.into_iter().flatten(), ", ")
}

fn describe_transfer(member: MemberId, transfer: &TransferView) -> String {
    let mebibytes = |bytes: u64| bytes as f64 / f64::from(1 << 20);
    let peer = transfer.peer.map(|peer| format!(" (with member {peer})")).unwrap_or_default();
    let (done, total) = (mebibytes(transfer.done_bytes), mebibytes(transfer.total_bytes));
    let percent = (100 * u128::from(transfer.done_bytes))
        .checked_div(transfer.total_bytes.into())
        .unwrap_or(0);
    format!(
        "  Member {member} is {} a snapshot{peer}: {percent}%, {done:.1} of {total:.1} MiB",
        transfer.phase
    )
}

fn forecast(status: &StatusView) -> String {
    let lines = status.zones.iter().map(|zone| {
        let off = !status.emergencies_enabled
            && ["lossless", "may-lose"].contains(&zone.if_lost.as_str());
        let advice =
            zone.advice.as_ref().map(|advice| format!("\n    {advice}")).unwrap_or_default();
        let unready = match joined(zone.unready.iter().map(|why| why.member), ", ") {
            ids if ids.is_empty() => ids,
            ids => format!("\n    Members that are not ready for that emergency: {ids}."),
        };
        format!(
            "  If zone {} is lost: {}{}.{unready}{advice}",
            zone.zone,
            zone.explanation,
            if off { " (but emergencies are off)" } else { "" }
        )
    });
    joined(lines, "\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_catch_up_shows_its_progress() {
        let transfer = TransferView {
            phase: "receiving".to_owned(),
            peer: Some(MemberId(1)),
            done_bytes: 256 << 20,
            total_bytes: 1 << 30,
        };
        assert!(describe_transfer(MemberId(4), &transfer).ends_with(
            "Member 4 is receiving a snapshot (with member 1): 25%, 256.0 of 1024.0 MiB"
        ));
    }
}
