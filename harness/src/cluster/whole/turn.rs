//! One turn of the driver, and what the checkers see of it.

use raft_ext::driver::StopReason;
use raft_ext::driver::simulation::{self, Host, Job, Log, Outgoing, Work};
use raft_ext::raft::eraftpb::Entry;
use raft_ext::raft::{GetEntriesContext, Storage as _};
use raft_ext::{Envelope, Epoch, Event, Node, Storage as _};

use super::hardware::WrittenRecord;
use super::{Guest, Whole};
use crate::any_node::RaftLog;
use crate::check::Seen;
use crate::cluster::network::Arrival;
use crate::cluster::process::registry_after;
use crate::{Cluster, Incident};

/// The cluster, to a member whose turn it is.
pub(super) struct Surroundings<'a> {
    pub cluster: &'a mut Cluster,
    pub id: u64,
}

impl Host<Guest> for Surroundings<'_> {
    fn send(&mut self, envelope: Envelope) {
        self.cluster.send(self.id, vec![envelope]);
    }

    fn send_snapshot(&mut self, envelope: Envelope, state: Outgoing) {
        self.cluster.begin_transfer(&envelope, state);
        self.send(envelope);
    }

    fn start(&mut self, job: Job<Guest>) {
        let now = self.cluster.now;
        self.cluster.whole(self.id).jobs.push((now, job));
    }

    fn see(&mut self, node: &Node<Log>, seen: simulation::Seen) {
        let Self { cluster, id } = self;
        match seen {
            simulation::Seen::Stepping(envelope) => {
                cluster.check_in_turn(*id, node);
                cluster.whole(*id).arrival = Some(Arrival::of(envelope, node));
            }
            simulation::Seen::Stepped(result) => {
                let arrival = cluster.whole(*id).arrival.take().expect("an envelope was stepped");
                cluster.see_step(*id, Some(node), arrival, result);
            }
            simulation::Seen::Ready(work) => cluster.see_ready(*id, node, work),
            simulation::Seen::Staged(_) => cluster.whole(*id).follow(node.store()),
            simulation::Seen::Persisted(_) => cluster.check_in_turn(*id, node),
            simulation::Seen::Applying(entry) => cluster.see_apply(*id, entry),
            simulation::Seen::Restored(_) => cluster.incidents.push(Incident::Restored),
        }
    }
}

impl Whole {
    /// Brings what the checkers take to be written up to date with the driver's log.
    pub(super) fn follow(&mut self, log: &Log) {
        const READS: &str = "a log that can be read";
        let written = &mut self.written;
        written.hard_state = log.initial_state().expect(READS).hard_state;
        if written.snapshot_index() != log.snapshot_index() {
            written.snapshot = log.checkpoint().expect(READS).map(|at| at.to_snapshot(&[]));
        }
        let compacted = log.first_index().expect(READS) - 1;
        let (start, last) = ((compacted, log.term(compacted).expect(READS)), log.last_index());
        written.follow(log.local_record().expect(READS), start, last.expect(READS), |range| {
            log.entries(range.start, range.end, None, GetEntriesContext::empty(false)).expect(READS)
        });
    }
}

impl Cluster {
    /// Gives a whole member a turn. False if it wants none before the next tick.
    pub(in crate::cluster) fn take_turn(&mut self, id: u64) -> bool {
        let ticks = self.now;
        let whole = self.whole(id);
        let Some(due) = whole.due() else { return false };
        whole.clock.now = due;
        let (mut runner, now) = (whole.runner.take().expect("it is due"), whole.clock.read(ticks));
        let result = runner.turn(now, &mut Surroundings { cluster: self, id });
        let whole = self.whole(id);
        whole.follow(runner.node().store());
        whole.runner = Some(runner);
        if let Err(StopReason::Panicked(why)) = &result {
            panic!("m{id} panicked: {why}");
        }
        self.collect_answers(id);
        self.check_invariants(id);
        if let Err(reason) = result {
            self.incidents.extend(reason.is_clean().then_some(Incident::ShutDown));
            self.exit(id, reason);
        }
        true
    }

    fn check_in_turn(&mut self, id: u64, node: &Node<Log>) {
        // The driver compacts its log outside any `Ready`.
        let whole = self.whole(id);
        if node.store().first_index().is_ok_and(|first| first != whole.written.compacted.0 + 1) {
            whole.follow(node.store());
        }
        self.check_node(id, Some(node));
    }

    fn see_ready(&mut self, id: u64, node: &Node<Log>, work: &Work) {
        self.collect_answers(id);
        let (epoch, write) = (node.epoch(), &work.write);
        self.note_commit(node.last_committed());
        self.note_write(id, write);
        if let Some(record) = write.local_record.clone() {
            let after = self.facts().members[&id].writes;
            self.hardware(id).written.push(WrittenRecord { record, epoch, after });
        }
        let whole = self.whole(id);
        whole.follow(node.store());
        let entries = work.committed.iter().map(|entry| (entry.index, registry_after(node, entry)));
        let snapshot = write.snapshot.iter().map(|snapshot| (snapshot.get_metadata().index, None));
        whole.handed.extend(entries.chain(snapshot).map(|(index, after)| (index, (epoch, after))));
        whole.has_voided = work.events.iter().any(|e| matches!(e, Event::EntryVoided { .. }));

        let applied = self.machine(id, |machine| machine.digest);
        let disk = self.members[&id].process.as_ref().expect("running").body.written();
        self.auditor.observe(id, Seen::Writing { epoch, write, disk, applied });
        self.repeat_requests(id);
        for envelope in work.messages.iter().chain(&work.persisted) {
            self.observe(id, Seen::Produced(envelope));
        }
        work.events.iter().for_each(|event| self.see_event(id, event));
    }

    fn see_apply(&mut self, id: u64, entry: &Entry) {
        let handed = self.whole(id).handed.remove(&entry.index);
        let (epoch, registry) = handed.expect("the driver applies what the node handed out");
        let guest = self.hardware(id).guest.clone();
        let mut shared = guest.lock();
        shared.expect(entry);
        let (machine, registry) = (&mut shared.current.machine, registry.as_ref());
        let parent = machine.digest;
        assert_eq!(entry.index, machine.applied + 1, "m{id} applies entries out of order");
        let command = machine.apply(entry, registry.map(|registry| registry.epoch()));
        let (command, digest) = (command.as_ref(), machine.digest);
        self.observe(id, Seen::Applied { epoch, entry, command, registry, parent, digest });
    }

    /// Shows the checkers a restore, if there has been one. At a start, `starting` is the node's epoch.
    pub(super) fn see_restore(&mut self, id: u64, starting: Option<Epoch>) {
        let Some(line) = self.hardware(id).guest.lock().restored.take() else { return };
        let (index, digest) = self.machine(id, |machine| (machine.applied, machine.digest));
        let epoch = starting.unwrap_or_else(|| self.whole(id).handed[&index].0);
        self.observe(id, Seen::Restored { epoch, digest, line });
        self.note(format_args!("m{id} restores a snapshot at index {index}"));
    }
}
