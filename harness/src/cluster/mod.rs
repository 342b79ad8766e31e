//! The cluster's state, and ways to look at it. The submodules move it.

mod builder;
mod claims;
mod clients;
mod clock;
mod contact;
mod cover;
mod inspection;
mod lifecycle;
mod network;
mod old_binary;
mod operator;
mod pilot;
mod process;
mod progress;
mod ready_loop;
mod slowness;
mod whole;

use std::collections::BTreeMap;
use std::fmt::Arguments;
use std::sync::Arc;

use bytes::Bytes;
use raft_ext::{Binary, Event, Exclusion, MemberInfo, Node, Registry, Status};

pub use self::builder::Builder;
pub(crate) use self::claims::ClaimNews;
pub use self::claims::{ClaimBackup, ClaimPlace};
pub use self::clients::{Op, Reply};
pub use self::cover::Loss;
pub use self::network::{Fate, Filter};
pub use self::operator::Request;
pub use self::pilot::Pilot;
pub use self::process::Stage;
pub(crate) use self::whole::{Ending, Shell};

use self::network::Network;
use self::old_binary::OldProcess;
use self::process::{Body, Embedded, Process};
use crate::check::{Auditor, Facts, Seen};
use crate::timeline::Timeline;
use crate::{Core, Detail, Disk, Image, Incident, Machine, Quarantined, Violation};

/// Members with their disks, clients and network, all driven by the caller.
///
/// Members are named by plain ids. A method that needs a running member panics if it is down. One
/// that *waits* ticks the whole cluster until its answer comes, for at most 300 ticks.
pub struct Cluster {
    settings: Builder,
    members: BTreeMap<u64, Member>,
    network: Network,
    slowness: slowness::Slowness,
    auditor: Auditor,
    timeline: Timeline,
    now: u64,
    /// How each of the operator's requests has ended.
    answers: Vec<Option<operator::Answer>>,
    fresh_events: Vec<(u64, Event)>,
    claims: claims::Claims,
    /// The state that goes with each snapshot that a whole member has sent.
    states: BTreeMap<whole::Transfer, Bytes>,
    incidents: Vec<Incident>,
    /// The whole members that a supervisor would start again.
    exited: Vec<u64>,
}

struct Member {
    info: MemberInfo,
    binary: Binary,
    starts: u64,
    process: Option<Box<Process>>,
    /// Whether it starts as a `RawNode`, and that process while it runs.
    has_old_binary: bool,
    old_process: Option<Box<OldProcess>>,
    /// A whole member's disks.
    hardware: Option<whole::Hardware>,
    /// The disk while no process has it open. For a whole member, what is durable on it at any time.
    shelved: Image,
    events: Vec<Event>,
    exclusion: Option<Exclusion>,
}

impl Member {
    fn embedded(&self) -> Option<&Embedded> {
        match &self.process.as_ref()?.body {
            Body::Embedded(embedded) => Some(embedded),
            Body::Whole(_) => None,
        }
    }

    fn embedded_mut(&mut self) -> Option<&mut Embedded> {
        match &mut self.process.as_mut()?.body {
            Body::Embedded(embedded) => Some(embedded),
            Body::Whole(_) => None,
        }
    }

    fn image(&self) -> &Image {
        let old = self.old_process.as_ref().map(|old| old.raw.store());
        let disk = self.embedded().map(|new| new.node.store()).or(old);
        disk.map_or(&self.shelved, Disk::durable)
    }
}

impl Cluster {
    /// Every member ever started.
    pub fn ids(&self) -> Vec<u64> {
        self.members.keys().copied().collect()
    }

    /// The members that are up.
    pub fn running(&self) -> Vec<u64> {
        self.processes().map(|(id, _)| id).collect()
    }

    /// The members in `zone`, up or down.
    pub fn zone(&self, zone: &str) -> Vec<u64> {
        let ids = self.members.keys().copied();
        ids.filter(|&id| self.zone_of(id) == zone).collect()
    }

    /// The zone of a member.
    pub fn zone_of(&self, id: u64) -> &str {
        self.member(id).info.zone.as_str()
    }

    /// The binary that a member last started on.
    pub fn binary_of(&self, id: u64) -> &Binary {
        &self.member(id).binary
    }

    /// Whether the member is running.
    pub fn is_up(&self, id: u64) -> bool {
        self.members.get(&id).is_some_and(|m| m.process.is_some())
    }

    /// A running member's node.
    pub fn node(&self, id: u64) -> &Node<Disk> {
        &self.embedded(id).node
    }

    /// A running member's node. Submit emergencies with [`Self::start_emergency`] instead, or the
    /// checkers will take them for unauthorised.
    pub fn node_mut(&mut self, id: u64) -> &mut Node<Disk> {
        &mut self.embedded_mut(id).node
    }

    /// A running member's node, whatever runs it.
    pub(crate) fn core(&self, id: u64) -> &dyn Core {
        self.process(id).body.core()
    }

    pub(crate) fn core_mut(&mut self, id: u64) -> &mut dyn Core {
        self.process_mut(id).body.core_mut()
    }

    /// What a running member's node has written, durable or not.
    pub(crate) fn readable(&self, id: u64) -> &Image {
        self.process(id).body.written()
    }

    /// A running member's status.
    pub fn status(&self, id: u64) -> Status {
        self.core(id).status()
    }

    /// A running member's registry.
    pub fn registry(&self, id: u64) -> Arc<Registry> {
        self.core(id).registry().clone()
    }

    /// The running leader with the highest epoch and term.
    pub fn leader(&self) -> Option<u64> {
        let nodes = self.processes().map(|(id, process)| (id, process.body.core()));
        let leaders = nodes.filter(|(_, node)| node.is_leader());
        let newest = leaders.max_by_key(|(_, node)| (node.epoch(), node.term()));
        newest.map(|(id, _)| id)
    }

    /// What the member's own state machine holds for `key`, however stale.
    pub fn value(&self, id: u64, key: &str) -> Option<String> {
        self.machine(id, |machine| machine.get(key).map(str::to_owned))
    }

    /// The last index that the member's state machine has applied.
    pub fn applied(&self, id: u64) -> u64 {
        self.machine(id, |machine| machine.applied)
    }

    /// What would be on the member's disk after a crash now.
    pub fn image(&self, id: u64) -> &Image {
        self.member(id).image()
    }

    /// The member's durable quarantines.
    pub fn quarantines(&self, id: u64) -> &[Quarantined] {
        &self.image(id).quarantines
    }

    /// Every event of this member, across restarts.
    pub fn events(&self, id: u64) -> &[Event] {
        &self.member(id).events
    }

    /// The events of all members since the last call, in order.
    pub fn take_events(&mut self) -> Vec<(u64, Event)> {
        std::mem::take(&mut self.fresh_events)
    }

    /// Why the member stopped itself, if it has since its last start.
    pub fn exclusion(&self, id: u64) -> Option<Exclusion> {
        self.member(id).exclusion.clone()
    }

    /// What has happened so far.
    pub fn timeline(&self) -> String {
        self.timeline.text().to_owned()
    }

    /// The first promise broken so far. P8 has [`Self::check_losses`].
    pub fn check(&self) -> Result<(), Violation> {
        self.auditor.conclude()
    }

    /// Panics with the timeline if [`Self::check`] fails.
    #[track_caller]
    pub fn verify(&self) {
        if let Err(violation) = self.check() {
            self.fail(format_args!("{violation}"));
        }
    }

    /// Checks P8 against the leader's history. Call it once the lost members have rejoined.
    #[track_caller]
    pub fn check_losses(&self) -> Result<(), Violation> {
        self.count_losses().map(drop)
    }

    /// How many lost writes the check of P8 found in quarantines.
    #[track_caller]
    pub(crate) fn count_losses(&self) -> Result<u64, Violation> {
        let Some(leader) = self.leader() else {
            self.fail(format_args!("no leader to count the losses"));
        };
        self.auditor.check_losses(&self.status(leader))
    }

    /// From now on only P10 is checked. Raft itself promises nothing once members forget what they
    /// have acknowledged, or disagree on who founded the cluster.
    pub fn expect_two_histories(&mut self) {
        self.note(format_args!("from here on, there may be two histories"));
        self.auditor.expect_two_histories();
    }

    /// The part of [`Self::check`] that costs nothing to repeat.
    pub(crate) fn violation(&self) -> Result<(), Violation> {
        self.auditor.violation()
    }

    pub(crate) fn facts(&self) -> &Facts {
        self.auditor.facts()
    }

    pub(crate) fn note(&mut self, what: Arguments) {
        self.timeline.note(Detail::Story, self.now, what);
    }

    #[track_caller]
    fn fail(&self, why: Arguments) -> ! {
        panic!("{}{:>5}  {why}", self.timeline.text(), self.now)
    }

    fn observe(&mut self, id: u64, seen: Seen) {
        self.auditor.observe(id, seen);
    }

    fn processes(&self) -> impl Iterator<Item = (u64, &Process)> {
        let members = self.members.iter();
        members.filter_map(|(&id, member)| Some((id, member.process.as_deref()?)))
    }

    fn member(&self, id: u64) -> &Member {
        let member = self.members.get(&id);
        member.unwrap_or_else(|| self.fail(format_args!("there is no m{id}")))
    }

    fn member_mut(&mut self, id: u64) -> &mut Member {
        self.members.get_mut(&id).expect("a member that was started")
    }

    fn machine<T>(&self, id: u64, look: impl FnOnce(&Machine) -> T) -> T {
        match self.member(id) {
            Member { hardware: Some(own), .. } => look(&own.guest.lock().current.machine),
            Member { old_process: Some(old), .. } => look(&old.machine),
            _ => look(&self.embedded(id).machine),
        }
    }

    fn embedded(&self, id: u64) -> &Embedded {
        let embedded = self.member(id).embedded();
        embedded.unwrap_or_else(|| self.fail(format_args!("m{id} runs no loop of the harness's")))
    }

    fn embedded_mut(&mut self, id: u64) -> &mut Embedded {
        self.embedded(id);
        self.member_mut(id).embedded_mut().expect("just checked")
    }

    fn process(&self, id: u64) -> &Process {
        let process = self.member(id).process.as_deref();
        process.unwrap_or_else(|| self.fail(format_args!("m{id} is down")))
    }

    fn process_mut(&mut self, id: u64) -> &mut Process {
        self.process(id);
        self.members.get_mut(&id).and_then(|m| m.process.as_deref_mut()).expect("just checked")
    }
}
