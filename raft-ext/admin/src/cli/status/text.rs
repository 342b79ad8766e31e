//! The text of `status`.

use std::time::Duration;

use raft_ext_core::MemberId;

use super::overview::{Answered, Overview, Silent};
use crate::cli::history::{describe_change, describe_losses};
use crate::forms::{AutopilotView, MemberView, StatusView, TransferView, Warning};
use crate::survey::{Dissent, Step, latest_check_ins};
use crate::text::{self, joined, table};

pub(super) fn render(overview: &Overview) -> String {
    let Overview { status, other_epochs, next, .. } = overview;
    let transfers = overview
        .statuses()
        .flat_map(|own| own.transfers.iter().map(|transfer| describe_transfer(own.id, transfer)));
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
        alarms(overview),
        upkeep(overview),
        summary(overview),
        members(overview),
        unusual_silences(overview),
        joined(transfers, "\n"),
        forecast(status),
        describe_steps(next),
    ];
    joined(sections.iter().filter(|section| !section.is_empty()), "\n\n")
}

fn describe_steps(steps: &[Step]) -> String {
    if steps.is_empty() {
        return String::new();
    }
    let describe = |step: &Step| format!("  {}\n    {}", step.why, step.command);
    format!("Next:\n{}", joined(steps.iter().map(describe), "\n"))
}

fn describe_dissent(dissent: &[Dissent]) -> String {
    if dissent.is_empty() {
        return String::new();
    }
    format!("MEMBERS DISAGREE on the epoch: {}.", joined(dissent, ", and "))
}

/// Every member's alarms, since the member whose view is shown may have met nobody.
fn alarms(overview: &Overview) -> String {
    let lines = overview.statuses().flat_map(|status| {
        let line = |alarm: &Warning| format!("ALARM on member {}: {}.", status.id, alarm.message);
        status.alarms.iter().map(line)
    });
    joined(lines, "\n")
}

/// What harms nobody yet, and will be forgotten unless it is said.
fn upkeep(overview: &Overview) -> String {
    let lines = overview.statuses().flat_map(|status| {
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

fn summary(overview: &Overview) -> String {
    let status = &overview.status;
    let serving = match status.obstacle() {
        Some(problem) => format!("NO: {}", problem.error),
        None => "yes".to_owned(),
    };
    let protection = if status.protected {
        "in force: losing one zone loses no write"
    } else {
        "NOT in force: losing one zone can lose writes"
    };
    let emergencies = match (&status.adoption, status.emergencies_enabled) {
        (_, false) => "off",
        (Some(_), true) => "enabled, but NOT POSSIBLE before the founding",
        (None, true) => "enabled",
    };
    let mut rows = vec![
        ("serving", serving),
        ("version", describe_version(status)),
        ("protocol level", describe_level(overview)),
        ("commit rule", status.commit_rule.clone()),
        ("protection", protection.to_owned()),
        ("emergencies", emergencies.to_owned()),
    ];
    rows.extend(planned_work(status));
    let autopilots = latest_check_ins(overview.statuses());
    rows.extend(autopilots.into_iter().map(|heard| ("autopilot", describe_autopilot(heard))));
    rows.extend(overview.claim_fault.iter().map(|fault| ("CLAIM", text::plain_line(&fault.error))));
    rows.extend(status.unready.iter().map(|why| ("NOT READY", why.message.clone())));
    if status.epoch > 0 {
        rows.push((
            "writes lost",
            describe_losses(status.entries_confirmed_lost, status.entries_potentially_lost),
        ));
        rows.extend(status.changes_lost.iter().map(|one| ("change lost", describe_change(one))));
    }
    table(&rows.into_iter().map(|(name, text)| [name.to_owned(), text]).collect::<Vec<_>>())
}

/// Where writes live in one zone, the drains and the pause.
fn planned_work(status: &StatusView) -> Vec<(&'static str, String)> {
    let lasting = |age: Duration| format!(" for {}", text::duration(age.as_millis() as u64));
    let one_zone = status.one_zone.iter().map(|alone| {
        let time = alone.age().map(lasting).unwrap_or_default();
        ("writes live", format!("in zone {} alone{time}: {}", alone.zone, alone.why))
    });
    let drains = status.drains.iter().map(|drain| {
        let owed = drain.voters.iter().filter_map(|id| status.member(*id));
        let (voting, demoted): (Vec<_>, Vec<_>) = owed.partition(|member| member.is_voter());
        let state = match joined(voting.iter().map(|member| member.id), ", ") {
            ids if ids.is_empty() => format!("votes taken: {}", demoted.len()),
            ids => format!("NOT FINISHED, so do not stop these voters: {ids}"),
        };
        ("drained", format!("zone {}{}; {state}", drain.zone, lasting(drain.age())))
    });
    let pause = status
        .paused_for_ms
        .map(|left| ("PAUSED", format!("no autopilot acts for another {}", text::duration(left))));
    one_zone.chain(drains).chain(pause).collect()
}

fn describe_autopilot(heard: &AutopilotView) -> String {
    let name = &heard.operator;
    match &heard.concern {
        _ if !heard.is_running() => format!("NOT HEARD FROM, with key {name}"),
        Some(concern) => format!("CANNOT ACT, with key {name}: {}", concern.error),
        None => format!("running, with key {name}"),
    }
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
fn describe_level(overview: &Overview) -> String {
    let status = &overview.status;
    if status.adoption.is_some() {
        return "none before the founding".to_owned();
    }
    let level = status.protocol_level;
    if overview.statuses().all(|own| own.max_protocol_level <= level) {
        return level.to_string();
    }
    let lags = |member: &&MemberView| {
        let own = overview.answer_of(member.id);
        member.is_fenced() || own.is_none_or(|own| own.status.max_protocol_level <= level)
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

fn members(overview: &Overview) -> String {
    let status = &overview.status;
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
        let state = describe_state(member, overview);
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
fn describe_state(member: &MemberView, overview: &Overview) -> String {
    let status = &overview.status;
    let Some(Answered { status: own, behind }) = overview.answer_of(member.id) else {
        let silent = overview.silent.iter().find(|silent| silent.id == member.id);
        let silence = match silent.map(|silent| silent.problem.code.as_str()) {
            Some("unknown_member") => "no address known",
            Some("tls") => "TLS FAILS",
            Some("wrong_member") => "ANOTHER MEMBER ANSWERS",
            _ => "NO ANSWER",
        };
        let heard = member
            .last_heard_ms
            .map(|ms| format!("; member {} heard from it {} ago", status.id, text::duration(ms)));
        return format!("{silence}{}", heard.unwrap_or_default());
    };
    let parts = [
        Some(format!("up, at index {}", own.applied_index)),
        behind.is_none().then(|| format!("IN EPOCH {}", own.epoch_view())),
        (own.mode != status.mode).then(|| own.mode.clone()),
        own.adoption.clone(),
        own.disk_stalled.then(|| format!("DISK STALLED for {}", text::duration(own.disk_wait_ms))),
        own.is_unheard().then(|| "NOT HEARD by the leader".to_owned()),
        own.losing_ground.then(|| "LOSING GROUND".to_owned()),
        own.gated.then(|| "behind the restart gate".to_owned()),
        behind.filter(|&entries| entries > 0).map(|entries| format!("{entries} behind")),
    ];
    joined(parts.into_iter().flatten(), ", ")
}

/// Where something did answer at a member's address, what was wrong with it.
fn unusual_silences(overview: &Overview) -> String {
    let is_unusual =
        |one: &&Silent| !["unreachable", "unknown_member"].contains(&one.problem.code.as_str());
    let line =
        |Silent { id, problem }: &Silent| format!("  Asking member {id}: {}.", problem.error);
    joined(overview.silent.iter().filter(is_unusual).map(line), "\n")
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
        let cover = match &zone.cover.reason {
            _ if zone.cover.covered => {
                "\n    Covered: an autopilot has just rehearsed that.".into()
            }
            Some(why) if !status.autopilots.is_empty() => format!("\n    NOT COVERED: {why}."),
            Some(why) if !status.protected && status.epoch > 0 => format!("\n    Now {why}."),
            _ => String::new(),
        };
        format!(
            "  If zone {} is lost: {}{}.{cover}{unready}{advice}",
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
