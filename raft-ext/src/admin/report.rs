//! The driver's figures, under the names that the manual and the alert rules use.

use raft_ext_admin::Report;

use crate::driver::{Metrics, Transfer, TransferPhase};

impl From<Metrics> for Report {
    fn from(metrics: Metrics) -> Self {
        let mut report = Self::from(metrics.status.clone());
        report.set_backlog(metrics.apply_lag, metrics.sync_stalled_for);
        metrics.refusals.iter().for_each(|(code, count)| report.add_refusals(code, *count));
        metrics.transfers.iter().for_each(|transfer| add_transfer(&mut report, transfer));
        add_counters(&mut report, &metrics);
        add_gauges(&mut report, &metrics);
        add_durations(&mut report, &metrics);
        report
    }
}

fn add_transfer(report: &mut Report, transfer: &Transfer) {
    let phase = match transfer.phase {
        TransferPhase::Sending => "sending",
        TransferPhase::Receiving => "receiving",
        TransferPhase::Restoring => "restoring",
    };
    report.add_transfer(phase, transfer.peer, transfer.done_bytes, transfer.total_bytes);
}

fn add_counters(report: &mut Report, metrics: &Metrics) {
    let mut add = |name, count: u64, help| report.add_counter(name, help, count as f64);
    let help = "Times that this member saw degraded mode begin.";
    add("degraded_entered_total", metrics.degraded_entered, help);
    let help = "Times that this member saw degraded mode end.";
    add("degraded_left_total", metrics.degraded_left, help);
    add("leader_changes_total", metrics.leader_changes, "Changes of leader that this member saw.");
    let help = "Messages from peers that were dropped.";
    add("dropped_messages_total", metrics.dropped_messages, help);
    add("writes_total", metrics.proposals_applied, "Writes applied for this member's clients.");
    add("reads_total", metrics.reads_served, "Linearizable reads served, health checks included.");
    let help = "Requests that ended with an unknown outcome.";
    add("unknown_outcomes_total", metrics.unknown_outcomes, help);
    add("snapshots_taken_total", metrics.snapshots_taken, "Snapshots written.");
    add("snapshots_sent_total", metrics.snapshots_sent, "Snapshots sent to other members.");
    let help = "Snapshots received and installed.";
    add("snapshots_installed_total", metrics.snapshots_installed, help);
}

fn add_gauges(report: &mut Report, metrics: &Metrics) {
    let mut add = |name, value: u64, help| report.add_gauge(name, help, value as f64);
    let remaining = |transfer: &Transfer| transfer.total_bytes.saturating_sub(transfer.done_bytes);
    add("pending_requests", metrics.pending, "Requests in flight.");
    add("log_entries", metrics.log_entries, "Entries in the log.");
    add("log_bytes", metrics.log_bytes, "Size of the log.");
    add(
        "snapshot_remaining_bytes",
        metrics.transfers.iter().map(remaining).sum(),
        "What is left of the snapshots being sent, received or restored.",
    );
}

fn add_durations(report: &mut Report, metrics: &Metrics) {
    let degraded = metrics.degraded_time.as_secs_f64();
    report.add_counter("degraded_seconds_total", "Time spent in degraded mode.", degraded);
    let (commits, syncs) = (&metrics.commit_latency, &metrics.sync_latency);
    let help = "Time from proposing a write to applying it.";
    report.add_histogram("commit_latency_seconds", help, commits.buckets(), commits.sum());
    let help = "Time taken by a durable write to the store.";
    report.add_histogram("sync_latency_seconds", help, syncs.buckets(), syncs.sum());
}
