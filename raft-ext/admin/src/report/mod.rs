//! All that a member can say of itself at one moment, as a status or as Prometheus text.
//!
//! A node knows its place in the cluster. What runs the node knows the rest: how many requests it
//! has served, and how long its disk takes. A report joins the two.

mod page;
mod prometheus;

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use raft_ext_core::autopilot::Heard;
use raft_ext_core::{Config, MemberId, Status};

use crate::forms::{AutopilotView, CertificateView, CoverView, StatusView, TransferView, Warning};
use crate::program::Program;

/// A node's [`Status`], with the figures of whatever runs it.
///
/// On the driver, make one from `driver::Metrics`. With a loop of your own, make one from the status
/// and add the figures that you keep. One that you do not add is left out, and not shown as 0.
#[derive(Clone, Debug)]
pub struct Report {
    pub(crate) status: Status,
    apply_lag: Option<u64>,
    disk_wait: Option<Duration>,
    transfers: Vec<TransferView>,
    pub(crate) quarantined_writes: Option<u64>,
    pub(crate) unacknowledged_writes: u64,
    pub(crate) certificate_expiry: Option<SystemTime>,
    pub(crate) autopilots: Vec<AutopilotView>,
    /// Their proofs, and for how long the member has listened for any.
    pub(crate) proofs: (Vec<Heard>, Duration),
    refusals: BTreeMap<&'static str, u64>,
    figures: Vec<Figure>,
    alarms: Vec<Warning>,
}

#[derive(Clone, Debug)]
struct Figure {
    name: &'static str,
    help: &'static str,
    value: Value,
}

#[derive(Clone, Debug)]
enum Value {
    Counter(f64),
    Gauge(f64),
    Histogram { buckets: Vec<(Duration, u64)>, sum: Duration },
}

impl From<Status> for Report {
    fn from(status: Status) -> Self {
        Self {
            status,
            apply_lag: None,
            disk_wait: None,
            transfers: Vec::new(),
            quarantined_writes: None,
            unacknowledged_writes: 0,
            certificate_expiry: None,
            autopilots: Vec::new(),
            proofs: (Vec::new(), Duration::MAX),
            refusals: BTreeMap::new(),
            figures: Vec::new(),
            alarms: Vec::new(),
        }
    }
}

impl Report {
    /// Adds a figure that only rises. `name` is a metric's name, without the program's.
    pub fn add_counter(&mut self, name: &'static str, help: &'static str, value: f64) {
        self.figures.push(Figure { name, help, value: Value::Counter(value) });
    }

    /// Adds a figure that can also fall.
    pub fn add_gauge(&mut self, name: &'static str, help: &'static str, value: f64) {
        self.figures.push(Figure { name, help, value: Value::Gauge(value) });
    }

    /// Adds a histogram of durations, and their `sum`. Each bucket has its upper bound and its own
    /// count. The bounds must rise, and the last must be [`Duration::MAX`].
    pub fn add_histogram(
        &mut self,
        name: &'static str,
        help: &'static str,
        buckets: impl IntoIterator<Item = (Duration, u64)>,
        sum: Duration,
    ) {
        let value = Value::Histogram { buckets: buckets.into_iter().collect(), sum };
        self.figures.push(Figure { name, help, value });
    }

    /// Adds an alarm about the state that `member` holds. Its code is `state_` and then `name`, and
    /// `message` gives the cause and the remedy.
    pub fn add_alarm(&mut self, name: &str, member: MemberId, message: String) {
        self.alarms.push(Warning { code: format!("{}{name}", Warning::OF_STATE), member, message });
    }

    /// Adds to the number of requests that were refused with `code`.
    pub fn add_refusals(&mut self, code: &'static str, count: u64) {
        *self.refusals.entry(code).or_default() += count;
    }

    /// Adds a snapshot on its way. `phase` is as in [`TransferView`].
    pub fn add_transfer(&mut self, phase: &str, peer: Option<MemberId>, done: u64, total: u64) {
        let (phase, done_bytes, total_bytes) = (phase.to_owned(), done, total);
        self.transfers.push(TransferView { phase, peer, done_bytes, total_bytes });
    }

    /// Says how many committed entries are yet to be applied, and the age of the oldest write that
    /// is not yet on disk. What runs a node knows both more closely than the node does.
    pub fn set_backlog(&mut self, apply_lag: u64, disk_wait: Duration) {
        (self.apply_lag, self.disk_wait) = (Some(apply_lag), Some(disk_wait));
    }

    /// The status, for a node that was made with `config` and is ticked every `tick`.
    pub fn to_view(&self, config: &Config, tick: Duration) -> StatusView {
        let mut view = StatusView::new(config, tick, &self.status);
        view.lag = view.lag.max(self.apply_lag.unwrap_or(0));
        view.disk_wait_ms =
            self.disk_wait.map_or(view.disk_wait_ms, |wait| wait.as_millis() as u64);
        view.alarms.extend_from_slice(&self.alarms);
        view.transfers = self.transfers.clone();
        view.quarantined_writes = self.quarantined_writes;
        view.unacknowledged_writes = self.unacknowledged_writes;
        view.certificate =
            self.certificate_expiry.map(|expiry| CertificateView::new(expiry, SystemTime::now()));
        view.autopilots = self.autopilots.clone();
        let covers = self.status.cover(&self.proofs.0, self.proofs.1);
        for (zone, cover) in view.zones.iter_mut().zip(&covers) {
            zone.cover = CoverView::new(cover, &self.status.registry);
        }
        view
    }

    /// The metrics of such a node, in version 0.0.4 of Prometheus's text format. Each name begins
    /// with the program's.
    pub fn to_prometheus(&self, program: Program, config: &Config, tick: Duration) -> String {
        prometheus::text(program, config, &self.to_view(config, tick), self)
    }
}
