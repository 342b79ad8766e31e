//! Whole members: the driver and the store that ship, on a simulated disk and a simulated clock.
//!
//! The harness stands in for the driver's shell of threads. It gives each member its turns, does the
//! work that would block when it sees fit, and carries the messages.

mod guest;
mod hardware;
mod lifecycle;
mod requests;
#[cfg(test)]
mod tests;
mod transfers;
mod turn;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant, SystemTime};

use raft_ext::driver::simulation::{Job, Log, Mailbox, Notice, Now, Outgoing, Runner};
use raft_ext::driver::{Handle, Options};
use raft_ext::store::Store;
use raft_ext::{Epoch, Node, Registry};

use self::guest::Guest;
pub(super) use self::hardware::Hardware;
pub(crate) use self::lifecycle::Ending;
use self::requests::Pending;
pub(super) use self::transfers::Transfer;
use super::network::Arrival;
use super::{Body, Cluster, Stage};
use crate::{Image, Incident};

/// Only differences from it are ever used, so its value decides nothing.
static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);

/// What all the whole members of a cluster run with.
#[derive(Clone)]
pub(crate) struct Shell {
    pub options: Options,
    /// Whether the transport tells a member that it could not deliver.
    pub reports_loss: bool,
}

impl fmt::Display for Shell {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Options { snapshot_entries, retain_entries, cache_bytes, .. } = self.options;
        let Options { catch_up_bytes, max_inflight_bytes, max_pending_bytes, .. } = self.options;
        write!(
            f,
            "a snapshot every {snapshot_entries} entries keeps {retain_entries}; bytes: {cache_bytes} \
             cached, {catch_up_bytes} to catch up, {max_inflight_bytes} in flight, \
             {max_pending_bytes} pending; the transport reports loss {}",
            self.reports_loss
        )
    }
}

/// A running whole member.
pub(super) struct Whole {
    /// `None` during its turn.
    runner: Option<Runner<Guest>>,
    handle: Handle<Guest>,
    mailbox: Arc<Mailbox<Guest>>,
    store: Arc<dyn Store>,
    clock: Clock,
    /// Each with the tick in which it was given.
    jobs: Vec<(u64, Job<Guest>)>,
    outgoing: Vec<(Transfer, Outgoing)>,
    pending: Vec<Pending>,
    /// Whether a gated entry was voided since the answers were last collected.
    has_voided: bool,
    /// The envelope that the node is stepping.
    arrival: Option<Arrival>,
    /// The epoch in which the node last handed out each index, and the registry after it.
    handed: BTreeMap<u64, (Epoch, Option<Arc<Registry>>)>,
    pub written: Image,
}

/// A process's own time, which stands still when the process misses a tick.
#[derive(Clone, Copy)]
struct Clock {
    now: Instant,
    /// When the harness's next tick begins.
    next_tick: Instant,
}

impl Clock {
    fn new(tick: Duration) -> Self {
        Self { now: *ORIGIN, next_tick: *ORIGIN + tick }
    }

    fn read(self, ticks: u64) -> Now {
        Now { instant: self.now, wall: SystemTime::UNIX_EPOCH + Duration::from_secs(ticks) }
    }
}

impl Whole {
    /// `None` during its turn.
    pub fn node(&self) -> Option<&Node<Log>> {
        self.runner.as_ref().map(Runner::node)
    }

    pub fn node_mut(&mut self) -> Option<&mut Node<Log>> {
        self.runner.as_mut().map(Runner::node_mut)
    }

    pub fn tick(&mut self, tick: Duration) {
        self.clock = Clock { now: self.clock.next_tick, next_tick: self.clock.next_tick + tick };
    }

    /// When it wants a turn, if that is before the next tick.
    fn due(&self) -> Option<Instant> {
        let due = self.runner.as_ref()?.idle_until().unwrap_or(self.clock.now);
        (due < self.clock.next_tick).then_some(due.max(self.clock.now))
    }

    pub fn has_work(&self) -> bool {
        !self.jobs.is_empty() || self.due().is_some()
    }

    pub fn queued_writes(&self) -> usize {
        self.jobs.iter().filter(|(_, job)| stage_of(job) == Stage::Disk).count()
    }

    /// False if it has asked already, and has no answer yet.
    pub fn ask_for_snapshot(&mut self) -> bool {
        let is_asking = self.pending.iter().any(|one| matches!(one, Pending::Snapshot(_)));
        self.pending.extend((!is_asking).then(|| Pending::Snapshot(self.handle.snapshot())));
        !is_asking
    }
}

fn stage_of(job: &Job<Guest>) -> Stage {
    match job {
        Job::Write(_) => Stage::Disk,
        Job::Restore(..) => Stage::Apply,
        _ => Stage::Snapshot,
    }
}

impl Cluster {
    /// Whether the members are whole.
    pub(crate) fn is_whole(&self) -> bool {
        self.settings.shell.is_some()
    }

    pub(super) fn shell(&self) -> &Shell {
        self.settings.shell.as_ref().expect("a cluster of whole members")
    }

    pub(super) fn whole(&mut self, id: u64) -> &mut Whole {
        match &mut self.process_mut(id).body {
            Body::Whole(whole) => whole,
            Body::Embedded(_) => panic!("m{id} is not a whole member"),
        }
    }

    /// Calls off every fault of a disk that is still to come.
    pub(crate) fn repair_drives(&mut self) {
        self.members
            .values()
            .flat_map(|member| &member.hardware)
            .for_each(|own| own.drive.repair());
    }

    pub(crate) fn take_incidents(&mut self) -> Vec<Incident> {
        let drives = self.members.values().flat_map(|member| &member.hardware);
        let of_drives = drives.flat_map(|hardware| hardware.drive.take_incidents());
        self.incidents.drain(..).chain(of_drives).collect()
    }

    /// Does the member's oldest job of this stage, as a thread of the shell would. False if there is
    /// none. The member hears of it in its next turn.
    pub(super) fn run_job(&mut self, id: u64, stage: Stage) -> bool {
        let (now, tick) = (self.now, self.shell().options.tick);
        let whole = self.whole(id);
        let Some(at) = whole.jobs.iter().position(|(_, job)| stage_of(job) == stage) else {
            return false;
        };
        let (given, job) = whole.jobs.remove(at);
        let notice = whole.mailbox.run(job, || tick * (now - given) as u32);
        let has_failed = matches!(notice, Notice::Stop(_));
        whole.mailbox.notify(notice);
        if stage == Stage::Apply {
            self.see_restore(id, None);
        }
        if !self.end_if_halted(id) && (stage == Stage::Disk || has_failed) {
            let store = Some(self.whole(id).store.clone()).filter(|_| !has_failed);
            self.read_disk(id, store);
            self.check_invariants(id);
        }
        true
    }
}
