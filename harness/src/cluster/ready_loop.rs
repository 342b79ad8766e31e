//! The embedder's `Ready` loop, cut into steps that can be delayed one by one.

use raft_ext::raft::StateRole;
use raft_ext::{Envelope, Event, Ready, Write};

use super::process::{Unapplied, Unpersisted};
use super::{Cluster, Member, Stage};
use crate::check::Seen;
use crate::{Detail, Machine};

impl Cluster {
    /// Runs this member's `Ready` loop, disk and state machine dry. Its messages stay in flight.
    pub fn pump(&mut self, id: u64) {
        while self.work(id) {}
    }

    /// Does one piece of the member's work. False if there is none.
    pub(super) fn work(&mut self, id: u64) -> bool {
        self.take_old_ready(id)
            || self.runs(id, Stage::Disk) && self.persist_if_due(id)
            || self.runs(id, Stage::Apply) && self.apply_one(id)
            || self.runs(id, Stage::Ready)
                && (self.take_ready(id, false) || self.finish_fetches(id))
            || self.runs(id, Stage::Snapshot) && self.take_wanted_snapshot(id)
    }

    /// Takes one `Ready`. With `blocking`, and an idle disk, persists it before advancing.
    pub(crate) fn take_ready(&mut self, id: u64, blocking: bool) -> bool {
        if self.is_whole() {
            return self.take_turn(id);
        }
        let process = self.embedded_mut(id);
        if !process.node.has_ready() {
            return false;
        }
        let blocking = blocking && process.unpersisted.is_empty();
        let mut ready = process.node.ready();
        let entries = ready.take_committed_entries();
        let events = ready.take_events();
        self.note_commit(self.core(id).last_committed());
        self.start_ready(id, &mut ready);

        let written = blocking.then(|| self.finish_write(id));
        let process = self.embedded_mut(id);
        if let Some(written) = written {
            let mut light = process.node.advance_append(ready);
            process.hand_over(entries);
            process.hand_over(light.take_committed_entries());
            self.send(id, written.messages);
            self.send_now(id, light.take_messages());
        } else {
            process.node.advance_append_async(ready);
            process.hand_over(entries);
        }
        self.check_invariants(id);
        self.handle_events(id, events);
        true
    }

    /// Sends what may leave at once, and queues the write with what must wait for it.
    fn start_ready(&mut self, id: u64, ready: &mut Ready) {
        let leads = ready.ss().is_some_and(|soft| soft.raft_state == StateRole::Leader);
        let (number, epoch) = (ready.number(), self.node(id).epoch());
        let write = ready.take_write();
        self.note_write(id, &write);
        if !std::mem::take(&mut self.embedded_mut(id).repeats_write) {
            let before = self.members[&id].embedded().expect("running");
            let (disk, applied) = (before.node.store().readable(), before.machine.digest);
            self.auditor.observe(id, Seen::Writing { epoch, write: &write, disk, applied });
        }

        self.send_now(id, ready.take_messages());
        let messages = self.produce(id, ready.take_persisted_messages());
        for state in ready.take_read_states() {
            self.confirm_read(id, &state);
        }
        let queued_at = self.now;
        let process = self.embedded_mut(id);
        if let Some(snapshot) = write.snapshot.clone() {
            process.unapplied.push_back(Unapplied::Snapshot { epoch, snapshot, number });
        }
        let starts_over = write.rewind.as_ref().is_some_and(|r| r.keep.is_none());
        assert!(!starts_over || process.unapplied.is_empty(), "a start-over overtook the apply");
        process.unpersisted.push_back(Unpersisted {
            number,
            queued_at,
            epoch,
            starts_over,
            messages,
        });
        process.node.mut_store().submit(write);
        if leads {
            let term = process.node.term();
            self.note(format_args!("m{id} leads in term {term}"));
        }
    }

    fn produce(&mut self, id: u64, messages: impl Iterator<Item = Envelope>) -> Vec<Envelope> {
        messages.inspect(|envelope| self.observe(id, Seen::Produced(envelope))).collect()
    }

    fn send_now(&mut self, id: u64, messages: impl Iterator<Item = Envelope>) {
        let messages = self.produce(id, messages);
        self.send(id, messages);
    }

    /// Completes the member's oldest queued write, even while its disk is paused.
    pub fn persist_one(&mut self, id: u64) -> bool {
        if self.is_whole() {
            return self.run_job(id, Stage::Disk);
        }
        if self.queued_writes(id) == 0 {
            return false;
        }
        let written = self.finish_write(id);
        self.node_mut(id).on_persist_ready(written.number);
        self.check_invariants(id);
        self.send(id, written.messages);
        true
    }

    /// Completes the oldest write, and then empties the state machine if the write says so.
    fn finish_write(&mut self, id: u64) -> Unpersisted {
        let written = self.complete_write(id);
        if written.starts_over {
            self.embedded_mut(id).machine = Machine::default();
        }
        written
    }

    /// Completes the oldest write without telling the node.
    pub(super) fn complete_write(&mut self, id: u64) -> Unpersisted {
        let process = self.members.get_mut(&id).and_then(Member::embedded_mut).expect("running");
        let written = process.unpersisted.pop_front().expect("a queued write");
        if process.node.mut_store().complete() {
            let (ended, took) = process.last_sync;
            let earlier = if self.now - ended <= 1 { took } else { 0 };
            let took = self.now - written.queued_at;
            process.last_sync = if took >= earlier { (self.now, took) } else { (ended, earlier) };
            let (epoch, disk) = (written.epoch, process.node.store().durable());
            self.auditor.observe(id, Seen::Synced { epoch, disk });
        }
        written
    }

    /// Applies one entry or snapshot.
    pub(crate) fn apply_one(&mut self, id: u64) -> bool {
        if self.is_whole() {
            return self.run_job(id, Stage::Apply);
        }
        let may_repeat = !self.settings.tells_applied;
        let process = self.embedded_mut(id);
        let Some(work) = process.next_unapplied() else {
            return false;
        };
        let epoch = match work {
            Unapplied::Entry { entry, .. }
                if may_repeat && entry.index <= process.machine.applied =>
            {
                process.node.advance_apply_to(entry.index);
                return true;
            }
            Unapplied::Entry { epoch, entry, registry } => {
                let Machine { applied, digest: parent, .. } = process.machine;
                assert_eq!(entry.index, applied + 1, "m{id} was handed entries out of order");
                let command = process.machine.apply(&entry, registry.as_ref().map(|r| r.epoch()));
                let digest = process.machine.digest;
                let (entry, command, registry) = (&entry, command.as_ref(), registry.as_ref());
                self.observe(id, Seen::Applied { epoch, entry, command, registry, parent, digest });
                epoch
            }
            Unapplied::Snapshot { epoch, snapshot, .. } => {
                let (machine, line) = Machine::from_snapshot(&snapshot);
                let (index, digest) = (machine.applied, machine.digest);
                process.machine = machine;
                self.observe(id, Seen::Restored { epoch, digest, line });
                self.note(format_args!("m{id} restores a snapshot at index {index}"));
                epoch
            }
        };
        let applied = self.applied(id);
        self.node_mut(id).advance_apply_to(applied);
        self.answer_clients(id, epoch);
        true
    }

    /// Takes the snapshot that the node asks for, once the state machine has reached it.
    pub(crate) fn take_wanted_snapshot(&mut self, id: u64) -> bool {
        if self.is_whole() {
            return self.run_job(id, Stage::Snapshot);
        }
        let Some(wanted) = self.node(id).snapshot_wanted() else {
            return false;
        };
        if self.applied(id) < wanted.index {
            return false;
        }
        if wanted.compact || !self.settings.habits.copies_on_demand || self.node(id).is_bare() {
            return self.save_snapshot(id, if wanted.compact { wanted.index } else { 0 });
        }
        let process = self.embedded_mut(id);
        let Some(checkpoint) = process.node.checkpoint(process.machine.applied) else {
            return false;
        };
        let snapshot = process.machine.to_snapshot(&checkpoint);
        *process.node.mut_store().answers.offer.get_mut() = Some(snapshot);
        self.note(format_args!("m{id} copies its state at index {}", checkpoint.index()));
        true
    }

    /// Tells the node that the entries which its store put off have come. False if there are none.
    pub(crate) fn finish_fetches(&mut self, id: u64) -> bool {
        let process = self.member_mut(id).embedded_mut();
        let Some(node) = process.map(|process| &mut process.node) else { return false };
        let contexts = node.store().answers.fetches.take();
        if contexts.is_empty() {
            return false;
        }
        node.mut_store().answers.has_fetched = true;
        contexts.into_iter().for_each(|context| node.on_entries_fetched(context));
        node.mut_store().answers.has_fetched = false;
        self.check_invariants(id);
        true
    }

    /// Stores a snapshot at the applied index and keeps the log. False if nothing changed.
    pub fn snapshot(&mut self, id: u64) -> bool {
        self.save_snapshot(id, 0)
    }

    /// Stores a snapshot and drops the log through it. False if nothing changed.
    pub fn compact(&mut self, id: u64) -> bool {
        self.save_snapshot(id, self.applied(id))
    }

    pub(crate) fn save_snapshot(&mut self, id: u64, compact: u64) -> bool {
        if self.is_whole() {
            return self.whole(id).ask_for_snapshot();
        }
        if self.runs_old_binary(id) || self.node(id).is_bare() {
            return self.save_own_snapshot(id, compact);
        }
        let process = self.embedded_mut(id);
        let (index, disk) = (process.machine.applied, process.node.store());
        let image = disk.readable();
        let gains = index > image.snapshot_index() || compact > image.compacted.0;
        if !gains || index < image.snapshot_index() || disk.is_replacing_log() {
            return false;
        }
        let Some(checkpoint) = process.node.checkpoint(index) else {
            return false;
        };
        let snapshot = process.machine.to_snapshot(&checkpoint);
        process.node.mut_store().save_snapshot(&snapshot, compact);
        self.note(format_args!("m{id} snapshots at index {index}, compacting through {compact}"));
        true
    }

    fn handle_events(&mut self, id: u64, events: Vec<Event>) {
        for event in events {
            self.see_event(id, &event);
            self.tell_clients(id, &event);
            self.tell_operator(id, &event);
            if let Event::Excluded(exclusion) = event {
                self.member_mut(id).exclusion = Some(exclusion);
            }
        }
        if self.member(id).exclusion.is_some() {
            self.stop(id);
        }
    }

    pub(super) fn see_event(&mut self, id: u64, event: &Event) {
        if !matches!(event, Event::PeersChanged) {
            self.note(format_args!("m{id}: {event}"));
        }
        self.observe(id, Seen::Event(event));
        self.member_mut(id).events.push(event.clone());
        self.fresh_events.push((id, event.clone()));
    }

    pub(super) fn note_write(&mut self, id: u64, write: &Write) {
        if !self.timeline.shows(Detail::Messages) || write.is_empty() {
            return;
        }
        let snapshot = write.snapshot.as_ref().map(|s| s.get_metadata().index);
        let entries: Vec<_> = write.entries.iter().map(|e| (e.index, e.term)).collect();
        let hard_state = write.hard_state.as_ref().map(|h| (h.term, h.vote, h.commit));
        let keep = write.rewind.as_ref().map(|rewind| rewind.keep);
        self.note(format_args!(
            "  m{id} writes rewind {keep:?}, snapshot {snapshot:?}, entries {entries:?}, \
             (term, vote, commit) {hard_state:?}, record {}",
            write.local_record.is_some()
        ));
    }
}
