//! `GET /metrics`: the driver's figures in Prometheus's text format.
//!
//! The driver does the counting, so there is no registry here, only a page written at each scrape.
//! The Prometheus crates are built around a registry, and filling one at each scrape takes more
//! code than writing the page does.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{Display, Write};
use std::sync::{Arc, PoisonError};
use std::time::Duration;

use axum::extract::State;
use axum::http::header;
use axum::response::IntoResponse;
use raft_ext::driver::{Histogram, Metrics};

use super::Member;
use super::reject::Answer;
use crate::api::{StatusView, Warning};
use crate::text::joined;

pub(super) async fn scrape(State(member): State<Arc<Member>>) -> Answer {
    let metrics = member.driver.metrics().await?;
    let status = StatusView::new(&member.config, &metrics, member.tick);
    let mut refusals = member.refusals.lock().unwrap_or_else(PoisonError::into_inner).clone();
    for (code, count) in &metrics.refusals {
        *refusals.entry(code).or_default() += count;
    }
    let mut page = Page::default();
    page.family("info", "gauge", "Who this member is.");
    page.sample(
        &[
            ("cluster", &status.cluster),
            ("id", &status.id),
            ("zone", &status.zone),
            ("version", &member.config.binary),
        ],
        1,
    );
    emergencies(&mut page, &status, &metrics);
    versions(&mut page, &status);
    replication(&mut page, &status, &metrics);
    requests(&mut page, &metrics, &refusals);
    storage(&mut page, &metrics);
    Ok(([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], page.text)
        .into_response())
}

fn emergencies(page: &mut Page, status: &StatusView, metrics: &Metrics) {
    page.gauge("epoch", "The number of this member's epoch.", status.epoch);
    page.family("mode", "gauge", "1 for the mode that this member is in.");
    for mode in ["normal", "sealed", "degraded", "fenced", "conflict"] {
        page.sample(&[("mode", &mode)], u8::from(status.mode == mode));
    }
    page.counter(
        "degraded_entered_total",
        "Times that this member saw degraded mode begin.",
        metrics.degraded_entered,
    );
    page.counter(
        "degraded_left_total",
        "Times that this member saw degraded mode end.",
        metrics.degraded_left,
    );
    page.counter(
        "degraded_seconds_total",
        "Time spent in degraded mode.",
        metrics.degraded_time.as_secs_f64(),
    );
    let potential =
        status.entries_potentially_lost.map_or("+Inf".to_owned(), |count| count.to_string());
    page.gauge(
        "entries_potentially_lost",
        "Writes that emergencies may have lost; +Inf while unknown.",
        potential,
    );
    page.gauge(
        "entries_confirmed_lost",
        "Committed writes that emergencies are known to have lost.",
        status.entries_confirmed_lost,
    );
    page.counter(
        "fenced_messages_total",
        "Messages dropped because they came from another epoch.",
        metrics.status.fenced_messages,
    );
    page.flag("protected", "1 if no single zone's loss can lose a write.", status.protected);
    page.flag(
        "cross_zone_rule",
        "1 if the commit rule is cross-zone.",
        status.commit_rule == "cross-zone",
    );
    page.flag("gated", "1 while the restart gate keeps this member from voting.", status.gated);
    page.warnings(
        "alarm",
        "1 for each peer that cannot share this member's history.",
        &status.alarms,
    );
    page.warnings(
        "member_unready",
        "1 for each member that could not take part in an emergency, or be fenced by one.",
        &status.unready,
    );
}

fn versions(page: &mut Page, status: &StatusView) {
    page.family("cluster_version_info", "gauge", "The cluster version.");
    if let Some(version) = &status.cluster_version {
        page.sample(&[("version", version)], 1);
    }
    page.family("member_info", "gauge", "Each member's zone, role and version.");
    for member in &status.members {
        let version = member.version.as_deref().unwrap_or("unknown");
        page.sample(
            &[
                ("member", &member.id),
                ("zone", &member.zone),
                ("role", &member.role),
                ("version", &version),
            ],
            1,
        );
    }
    page.flag(
        "version_held",
        "1 while an operator holds the cluster version.",
        status.version_held,
    );
    page.gauge(
        "protocol_level",
        "The protocol level that the cluster uses.",
        status.protocol_level,
    );
    page.gauge(
        "max_protocol_level",
        "The highest protocol level that this member supports.",
        status.max_protocol_level,
    );
    page.flag("downgrade_active", "1 during a downgrade.", status.downgrade_target.is_some());
    page.family(
        "member_downgrade_ready",
        "gauge",
        "1 for each member that is ready for the older binary.",
    );
    for member in &status.members {
        page.sample(&[("member", &member.id)], u8::from(member.downgrade_ready));
    }
}

fn replication(page: &mut Page, status: &StatusView, metrics: &Metrics) {
    let obstacle = status.obstacle();
    page.flag(
        "available",
        "1 if this member knows of nothing that stops it serving.",
        obstacle.is_none(),
    );
    page.family("unavailable", "gauge", "1 for the reason that this member cannot serve.");
    if let Some(obstacle) = &obstacle {
        page.sample(&[("reason", &obstacle.code)], 1);
    }
    page.family(
        "member_disk_stalled",
        "gauge",
        "1 for each member whose disk had stalled when it was last heard from.",
    );
    for member in &status.members {
        page.sample(&[("member", &member.id)], u8::from(member.disk_stalled));
    }
    page.flag("is_leader", "1 on the leader.", status.leader == Some(status.id));
    page.counter(
        "leader_changes_total",
        "Changes of leader that this member saw.",
        metrics.leader_changes,
    );
    page.gauge(
        "commit_index",
        "The highest index that this member knows to be committed.",
        status.commit_index,
    );
    page.gauge(
        "applied_index",
        "The highest index that this member has applied.",
        status.applied_index,
    );
    page.gauge(
        "apply_lag_entries",
        "Committed entries that this member has yet to apply.",
        metrics.apply_lag,
    );
    page.family(
        "replication_lag_entries",
        "gauge",
        "On the leader, the entries that each member lacks.",
    );
    for (member, lag) in &metrics.replication_lag {
        page.sample(&[("member", &member.0)], lag);
    }
    page.counter(
        "dropped_messages_total",
        "Messages from peers that were dropped.",
        metrics.dropped_messages,
    );
}

fn requests(page: &mut Page, metrics: &Metrics, refusals: &BTreeMap<&str, u64>) {
    page.counter(
        "writes_total",
        "Writes applied for this member's clients.",
        metrics.proposals_applied,
    );
    page.counter(
        "reads_total",
        "Linearizable reads served, health checks included.",
        metrics.reads_served,
    );
    page.counter(
        "unknown_outcomes_total",
        "Requests that ended with an unknown outcome.",
        metrics.unknown_outcomes,
    );
    page.gauge("pending_requests", "Requests in flight.", metrics.pending);
    page.family("refusals_total", "counter", "Requests refused, by reason.");
    for (reason, count) in refusals {
        page.sample(&[("reason", reason)], count);
    }
    page.histogram(
        "commit_latency_seconds",
        "Time from proposing a write to applying it.",
        &metrics.commit_latency,
    );
}

fn storage(page: &mut Page, metrics: &Metrics) {
    page.histogram(
        "sync_latency_seconds",
        "Time taken by a durable write to the store.",
        &metrics.sync_latency,
    );
    page.gauge(
        "sync_stalled_seconds",
        "Age of the oldest write that is not yet on disk.",
        metrics.sync_stalled_for.as_secs_f64(),
    );
    page.gauge("log_entries", "Entries in the log.", metrics.log_entries);
    page.gauge("log_bytes", "Size of the log.", metrics.log_bytes);
    page.counter("snapshots_taken_total", "Snapshots written.", metrics.snapshots_taken);
    page.counter(
        "snapshots_sent_total",
        "Snapshots sent to other members.",
        metrics.snapshots_sent,
    );
    page.counter(
        "snapshots_installed_total",
        "Snapshots received and installed.",
        metrics.snapshots_installed,
    );
    let remaining = metrics
        .transfers
        .iter()
        .map(|transfer| transfer.total_bytes.saturating_sub(transfer.done_bytes));
    page.gauge(
        "snapshot_remaining_bytes",
        "What is left of the snapshots being sent, received or restored.",
        remaining.sum::<u64>(),
    );
}

#[derive(Default)]
struct Page {
    text: String,
    family: &'static str,
}

impl Page {
    fn family(&mut self, name: &'static str, kind: &str, help: &str) {
        self.family = name;
        let _ = writeln!(self.text, "# HELP zonekv_{name} {help}\n# TYPE zonekv_{name} {kind}");
    }

    fn sample(&mut self, labels: &[(&str, &dyn Display)], value: impl Display) {
        self.suffixed("", labels, value);
    }

    fn suffixed(&mut self, suffix: &str, labels: &[(&str, &dyn Display)], value: impl Display) {
        let escape =
            |text: String| text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
        let pairs = joined(
            labels.iter().map(|(name, text)| format!("{name}=\"{}\"", escape(text.to_string()))),
            ",",
        );
        let labels = if pairs.is_empty() { pairs } else { format!("{{{pairs}}}") };
        let _ = writeln!(self.text, "zonekv_{}{suffix}{labels} {value}", self.family);
    }

    fn gauge(&mut self, name: &'static str, help: &str, value: impl Display) {
        self.family(name, "gauge", help);
        self.sample(&[], value);
    }

    fn flag(&mut self, name: &'static str, help: &str, value: bool) {
        self.gauge(name, help, u8::from(value));
    }

    fn warnings(&mut self, name: &'static str, help: &str, warnings: &[Warning]) {
        self.family(name, "gauge", help);
        let distinct: BTreeSet<_> = warnings.iter().map(|one| (one.member, &one.code)).collect();
        for (member, code) in distinct {
            self.sample(&[("member", &member), ("reason", code)], 1);
        }
    }

    fn counter(&mut self, name: &'static str, help: &str, value: impl Display) {
        self.family(name, "counter", help);
        self.sample(&[], value);
    }

    fn histogram(&mut self, name: &'static str, help: &str, histogram: &Histogram) {
        self.family(name, "histogram", help);
        let mut so_far = 0;
        for (bound, count) in histogram.buckets() {
            so_far += count;
            let bound = if bound == Duration::MAX {
                "+Inf".to_owned()
            } else {
                bound.as_secs_f64().to_string()
            };
            self.suffixed("_bucket", &[("le", &bound)], so_far);
        }
        self.suffixed("_sum", &[], histogram.sum().as_secs_f64());
        self.suffixed("_count", &[], histogram.count());
    }
}
