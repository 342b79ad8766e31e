//! The metrics that follow from a node's status, whatever runs it.

use std::collections::BTreeSet;
use std::time::Duration;

use raft_ext_core::Config;

use super::page::Page;
use super::{Figure, Report, Value};
use crate::forms::{Adoption, AutopilotView, MemberView, StatusView, Warning, ZoneView};
use crate::program::Program;
use crate::text::unix_seconds;

pub(super) fn text(
    program: Program,
    config: &Config,
    status: &StatusView,
    report: &Report,
) -> String {
    let mut page = Page::new(program);
    let StatusView { cluster, id, zone, .. } = status;
    page.family("info", "gauge", "Who this member is.");
    page.sample(
        &[("cluster", cluster), ("id", id), ("zone", zone), ("version", &config.binary)],
        1,
    );
    // Targets often have a `cluster` or a `zone` label of their own, which displaces those above.
    page.family("cluster_info", "gauge", "Its cluster, for rules that compare members.");
    page.sample(&[("cluster_id", cluster)], 1);
    emergencies(&mut page, status, report);
    readiness(&mut page, status);
    upkeep(&mut page, report);
    autopilots(&mut page, status, report);
    cover(&mut page, status);
    versions(&mut page, status);
    availability(&mut page, status, report);
    replication(&mut page, status, report);
    figures(&mut page, report);
    page.text
}

fn emergencies(page: &mut Page, status: &StatusView, report: &Report) {
    page.gauge("epoch", "The number of this member's epoch.", status.epoch);
    page.family("epoch_info", "gauge", "The plan that began that epoch, which tells rivals apart.");
    page.sample(&[("plan", &status.plan_id.as_deref().unwrap_or("none"))], 1);
    page.family("mode", "gauge", "1 for the mode that this member is in.");
    for mode in ["normal", "sealed", "degraded", "fenced", "conflict"] {
        page.sample(&[("mode", &mode)], u8::from(status.mode == mode));
    }
    page.gauge(
        "entries_potentially_lost",
        "Writes that emergencies may have lost; +Inf while unknown.",
        status.entries_potentially_lost.map_or("+Inf".to_owned(), |count| count.to_string()),
    );
    page.gauge(
        "entries_confirmed_lost",
        "Committed writes that emergencies are known to have lost.",
        status.entries_confirmed_lost,
    );
    page.counter(
        "fenced_messages_total",
        "Messages dropped because they came from another epoch.",
        report.status.fenced_messages,
    );
    let help = "1 for each peer that cannot share this member's history.";
    warnings(page, "alarm", help, &status.alarms);
}

fn readiness(page: &mut Page, status: &StatusView) {
    page.flag("protected", "1 if no single zone's loss can lose a write.", status.protected);
    page.family("adoption", "gauge", "1 for the phase of an adoption that is not yet founded.");
    for phase in Adoption::ALL {
        page.sample(&[("phase", &phase.name())], u8::from(status.is_in(phase)));
    }
    let is_cross_zone = status.commit_rule == "cross-zone";
    page.flag("cross_zone_rule", "1 if the commit rule is cross-zone.", is_cross_zone);
    page.flag("gated", "1 while the restart gate keeps this member from voting.", status.gated);
    let help = "1 for each member that could not take part in an emergency, or be fenced by one.";
    warnings(page, "member_unready", help, &status.unready);
    let help = "1 if this member has emergencies on.";
    page.flag("emergencies_enabled", help, status.emergencies_enabled);
    page.family("operator_key_info", "gauge", "Each key that this member holds for emergencies.");
    for key in status.keys.iter().collect::<BTreeSet<_>>() {
        let (name, fingerprint) = (&key.name, &key.fingerprint);
        page.sample(
            &[("operator", name), ("fingerprint", fingerprint), ("state", &key.state())],
            1,
        );
    }
}

fn autopilots(page: &mut Page, status: &StatusView, report: &Report) {
    let history = report.status.registry.emergencies().iter();
    let count = history.filter(|emergency| emergency.plan.plan().is_automatic()).count();
    let help = "Emergencies in the audit history that an autopilot signed.";
    page.gauge("automatic_emergencies", help, count);
    let help = "1 for each automatic key whose autopilot has checked in within a minute, else 0.";
    page.family("autopilot_running", "gauge", help);
    for autopilot in &status.autopilots {
        page.sample(&[("operator", &autopilot.operator)], u8::from(autopilot.is_running()));
    }
    let help = "1 for what keeps a running autopilot from recovering, or would.";
    page.family("autopilot_concern", "gauge", help);
    let running = status.autopilots.iter().filter(|autopilot| autopilot.is_running());
    for AutopilotView { operator, concern, .. } in running {
        if let Some(concern) = concern {
            page.sample(&[("operator", operator), ("reason", &concern.code)], 1);
        }
    }
}

fn cover(page: &mut Page, status: &StatusView) {
    let help =
        "1 for each zone whose loss an autopilot has just proved that it would recover from.";
    page.family("zone_covered", "gauge", help);
    for ZoneView { zone, cover, .. } in &status.zones {
        page.sample(&[("zone", zone)], u8::from(cover.covered));
    }
    page.family("zone_cover_expected", "gauge", "1 for each zone that should be covered.");
    for ZoneView { zone, cover, .. } in &status.zones {
        page.sample(&[("zone", zone)], u8::from(cover.cover_expected));
    }
    page.family("zone_uncovered", "gauge", "1 for the reason that a zone is not covered.");
    for ZoneView { zone, cover, .. } in &status.zones {
        if let Some(code) = &cover.reason_code {
            page.sample(&[("zone", zone), ("reason", code)], 1);
        }
    }
}

fn upkeep(page: &mut Page, report: &Report) {
    let help = "Writes in this member's quarantines that may have been acknowledged, until an operator deletes them.";
    page.family("quarantined_writes", "gauge", help);
    if let Some(writes) = report.quarantined_writes {
        page.sample(&[], writes);
    }
    let help = "When this member's certificate expires, as Unix time.";
    page.family("certificate_expiry_timestamp_seconds", "gauge", help);
    if let Some(expiry) = report.certificate_expiry {
        page.sample(&[], unix_seconds(expiry));
    }
}

fn versions(page: &mut Page, status: &StatusView) {
    page.family("cluster_version_info", "gauge", "The cluster version.");
    if let Some(version) = &status.cluster_version {
        page.sample(&[("version", version)], 1);
    }
    page.family("member_info", "gauge", "Each member's zone, role and version.");
    for MemberView { id, zone, role, version, .. } in &status.members {
        let version = version.as_deref().unwrap_or("unknown");
        page.sample(&[("member", id), ("zone", zone), ("role", role), ("version", &version)], 1);
    }
    let help = "1 while an operator holds the cluster version.";
    page.flag("version_held", help, status.version_held);
    let help = "The protocol level that the cluster uses.";
    page.family("protocol_level", "gauge", help);
    if status.adoption.is_none() {
        page.sample(&[], status.protocol_level);
    }
    let help = "The highest protocol level that this member supports.";
    page.gauge("max_protocol_level", help, status.max_protocol_level);
    page.flag("downgrade_active", "1 during a downgrade.", status.downgrade_target.is_some());
    let help = "1 for each member that is ready for the older binary.";
    page.family("member_downgrade_ready", "gauge", help);
    for member in &status.members {
        page.sample(&[("member", &member.id)], u8::from(member.downgrade_ready));
    }
}

fn availability(page: &mut Page, status: &StatusView, report: &Report) {
    let obstacle = status.obstacle();
    let help = "1 if this member knows of nothing that stops it serving.";
    page.flag("available", help, obstacle.is_none());
    page.family("unavailable", "gauge", "1 for the reason that this member cannot serve.");
    if let Some(obstacle) = &obstacle {
        page.sample(&[("reason", &obstacle.code)], 1);
    }
    let help = "1 for each member whose disk had stalled when it was last heard from.";
    page.family("member_disk_stalled", "gauge", help);
    for member in &status.members {
        page.sample(&[("member", &member.id)], u8::from(member.disk_stalled));
    }
    let wait = report.disk_wait.unwrap_or(Duration::from_millis(status.disk_wait_ms));
    let help = "Age of the oldest write that is not yet on disk.";
    page.gauge("sync_stalled_seconds", help, wait.as_secs_f64());
}

fn replication(page: &mut Page, status: &StatusView, report: &Report) {
    page.flag("is_leader", "1 on the leader.", status.leader == Some(status.id));
    let help = "The highest index that this member knows to be committed.";
    page.gauge("commit_index", help, status.commit_index);
    let help = "The highest index that this member has applied.";
    page.gauge("applied_index", help, status.applied_index);
    let help = "Committed entries that this member has yet to apply.";
    page.gauge("apply_lag_entries", help, report.apply_lag.unwrap_or(status.lag));
    let help = "On the leader, the entries that each member lacks.";
    page.family("replication_lag_entries", "gauge", help);
    for member in &status.members {
        if let Some(lag) = member.lag {
            page.sample(&[("member", &member.id)], lag);
        }
    }
}

fn figures(page: &mut Page, report: &Report) {
    page.family("refusals_total", "counter", "Requests refused, by reason.");
    for (reason, count) in &report.refusals {
        page.sample(&[("reason", reason)], count);
    }
    for Figure { name, help, value } in &report.figures {
        match value {
            Value::Counter(value) => page.counter(name, help, value),
            Value::Gauge(value) => page.gauge(name, help, value),
            Value::Histogram { buckets, sum } => page.histogram(name, help, buckets, *sum),
        }
    }
}

fn warnings(page: &mut Page, name: &str, help: &str, warnings: &[Warning]) {
    page.family(name, "gauge", help);
    let distinct: BTreeSet<_> = warnings.iter().map(|one| (one.member, &one.code)).collect();
    for (member, code) in distinct {
        page.sample(&[("member", &member), ("reason", code)], 1);
    }
}
