//! Starting and stopping members, and what happens to their disks meanwhile.

use raft_ext::{Binary, Epoch, MemberInfo, Node, StartError};

use super::whole::Hardware;
use super::{Body, Cluster, Embedded, Ending, Member, OldProcess, Process};
use crate::check::Seen;
use crate::machine::is_own_form;
use crate::{Disk, Image, Machine, binary, member_info};

impl Member {
    pub(super) fn new(info: MemberInfo, binary: Binary, hardware: Option<Hardware>) -> Self {
        Self {
            info,
            binary,
            starts: 0,
            process: None,
            has_old_binary: false,
            old_process: None,
            hardware,
            shelved: Image::default(),
            events: Vec::new(),
            exclusion: None,
        }
    }
}

impl Cluster {
    /// Starts a new process on an empty disk, knowing no founders.
    pub fn spawn(&mut self, id: u64, zone: &str, version: &str) -> Result<(), StartError> {
        assert!(!self.members.contains_key(&id), "m{id} exists");
        let hardware = self.settings.hardware(id);
        self.members.insert(id, Member::new(member_info(id, zone), binary(version), hardware));
        self.restart(id)
    }

    /// Starts a member on the binary it had, crashing it first if it is up.
    pub fn restart(&mut self, id: u64) -> Result<(), StartError> {
        self.start(id, self.binary_of(id).clone())
    }

    /// Restarts a member on another binary. If that is refused it stays down, on its former one.
    pub fn restart_on(&mut self, id: u64, version: &str) -> Result<(), StartError> {
        self.start(id, binary(version))
    }

    fn start(&mut self, id: u64, binary: Binary) -> Result<(), StartError> {
        self.crash(id);
        self.member_mut(id).starts += 1;
        let member = self.member(id);
        if self.is_whole() {
            return self.start_whole(id, &self.settings.config(member, binary, 0));
        }
        let kept = member.shelved.state.as_ref().map_or(0, |state| state.applied);
        // The layer cannot read a snapshot in the store's own form, and is told where it ends.
        let own = member.shelved.snapshot.as_ref().filter(|snapshot| is_own_form(snapshot));
        let applied = kept.max(own.map_or(0, |snapshot| snapshot.get_metadata().index));
        let config = self.settings.config(member, binary.clone(), applied);
        let logger = slog::Logger::root(slog::Discard, slog::o!());
        if member.has_old_binary {
            let disk = Disk::new(member.shelved.clone());
            self.note(format_args!("m{id} starts as a RawNode"));
            self.observe(id, Seen::Started { config: &config, epoch: Epoch::FIRST });
            let machine = self.reopen_machine(id, Epoch::FIRST);
            self.member_mut(id).old_process =
                Some(OldProcess::new(&config, disk, machine, &logger));
            return Ok(());
        }
        let whole = member.shelved.torn.is_some().then(|| member.shelved.clone());
        let image = member.shelved.torn.as_deref().unwrap_or(&member.shelved);
        let mut disk = Disk::new(image.clone());
        disk.answers.habits = self.settings.habits;
        // Any store keeps a snapshot until it can say that its state machine has restored that.
        *disk.answers.offer.get_mut() =
            image.snapshot.clone().filter(|_| image.snapshot_index() > config.raft.applied);
        let mut node = Node::new(&config, disk, &logger).inspect_err(|error| {
            self.note(format_args!("m{id} does not start on {binary}: {error}"));
        })?;
        node.set_wall_clock(self.now);
        self.note(format_args!("m{id} starts on {binary}"));
        self.observe(id, Seen::Started { config: &config, epoch: node.epoch() });

        let machine = self.reopen_machine(id, node.epoch());
        if let Some(registry) = node.registry_at(machine.applied) {
            self.observe(id, Seen::Reopened { registry, digest: machine.digest });
        }
        let member = self.member_mut(id);
        (member.binary, member.exclusion) = (binary, None);
        let body = Body::Embedded(Box::new(Embedded::new(node, machine)));
        member.process = Some(Box::new(Process::new(body)));
        match whole {
            Some(whole) => self.finish_torn_write(id, &whole),
            None => self.check_invariants(id),
        }
        Ok(())
    }

    /// The checkers have judged the write whole, so the node's first `Ready` must give just that.
    fn finish_torn_write(&mut self, id: u64, whole: &Image) {
        self.embedded_mut(id).repeats_write = true;
        assert!(self.take_ready(id, true), "m{id} has nothing to finish");
        let mut found = self.image(id).clone();
        assert!(found.hard_state.commit >= whole.hard_state.commit);
        found.hard_state.commit = whole.hard_state.commit;
        (found.state, found.torn) = (whole.state.clone(), whole.torn.clone());
        assert_eq!(found, *whole, "m{id} finished another write than was torn");
    }

    /// The newer of the durable state machine and the snapshot.
    fn reopen_machine(&mut self, id: u64, epoch: Epoch) -> Machine {
        let image = &self.member(id).shelved;
        let kept = image.state.clone().unwrap_or_default();
        let Some(snapshot) =
            image.snapshot.as_ref().filter(|_| image.snapshot_index() > kept.applied)
        else {
            return kept;
        };
        let (machine, line) = Machine::from_snapshot(snapshot);
        self.observe(id, Seen::Restored { epoch, digest: machine.digest, line });
        machine
    }

    /// Cuts the member's power. Queued writes are lost, as are completed ones that needed no sync,
    /// which usually hold the latest commit index. Does nothing to a member that is down.
    pub fn crash(&mut self, id: u64) {
        if self.is_whole() && self.is_up(id) {
            self.end_whole(id, Ending::PowerCut);
        } else if self.is_alive(id) {
            self.note(format_args!("m{id} crashes"));
            self.shelve(id);
        }
    }

    /// A crash in which the disk had stored `writes` more than the node and the state machine knew.
    pub fn crash_after(&mut self, id: u64, writes: usize) {
        if self.is_whole() {
            return self.interrupt(id, if writes > 0 { u64::MAX } else { 0 }, Ending::PowerCut);
        }
        for _ in 0..writes.min(self.queued_writes(id)) {
            self.complete_write(id);
        }
        self.node_mut(id).mut_store().sync();
        self.crash(id);
    }

    /// A crash in the middle of the oldest queued write, on a store that cannot write atomically.
    /// `choose` is given the number of steps in that write, and says how many were taken: at least
    /// one, and not all. False, with no crash, if there is nothing to tear.
    pub fn tear_write(&mut self, id: u64, choose: impl FnOnce(usize) -> usize) -> bool {
        let before = self.facts().members[&id].durable_epoch;
        let process = self.members.get_mut(&id).and_then(Member::embedded_mut).expect("running");
        let Some(epoch) = process.unpersisted.front().map(|write| write.epoch) else {
            return false;
        };
        if !process.node.mut_store().tear(epoch != before, choose) {
            return false;
        }
        self.auditor.observe(id, Seen::Synced { epoch, disk: process.node.store().durable() });
        self.note(format_args!("m{id} tears a write"));
        self.crash(id);
        true
    }

    /// Stops a member after persisting and syncing all it has written.
    pub fn stop(&mut self, id: u64) {
        if self.is_whole() {
            self.stop_whole(id);
        } else if self.is_up(id) {
            while self.persist_one(id) {}
            self.node_mut(id).mut_store().sync();
            self.note(format_args!("m{id} stops"));
            self.shelve(id);
        }
    }

    fn shelve(&mut self, id: u64) {
        self.abandon_clients(id);
        let durable_state = self.settings.durable_state;
        let member = self.member_mut(id);
        if let Some(old) = member.old_process.take() {
            member.shelved = old.raw.store().durable().clone();
            member.shelved.state = durable_state.then_some(old.machine);
            return self.observe(id, Seen::Stopped { unfinished: 0 });
        }
        let Body::Embedded(process) = member.process.take().expect("running").body else {
            unreachable!("a whole member has a disk of its own");
        };
        assert_eq!(process.node.check_stored_invariants(), Ok(()), "m{id}");
        member.shelved = process.node.store().durable().clone();
        member.shelved.state = durable_state.then_some(process.machine);
        self.observe(id, Seen::Stopped { unfinished: process.unpersisted.len() as u64 });
        self.inspect(id, None, None);
    }

    /// Stops a member, drops its log behind its durable state machine with no checkpoint, as a store
    /// did before it adopted the layer, and starts it. If it refuses, it stays down and gets its
    /// entries back.
    pub fn truncate_log(&mut self, id: u64) -> Result<(), StartError> {
        self.stop(id);
        self.crash(id);
        let whole = self.member(id).shelved.clone();
        self.member_mut(id).shelved.truncate_behind_state();
        let (index, _) = self.member(id).shelved.compacted;
        self.note(format_args!("m{id} truncates its log through {index}"));
        self.restart(id).inspect_err(|_| self.member_mut(id).shelved = whole)
    }

    /// Crashes every member in `zone`.
    pub fn crash_zone(&mut self, zone: &str) {
        self.zone(zone).into_iter().for_each(|id| self.crash(id));
    }

    /// Restarts every member in `zone`.
    #[track_caller]
    pub fn restart_zone(&mut self, zone: &str) {
        for id in self.zone(zone) {
            if let Err(error) = self.restart(id) {
                self.fail(format_args!("m{id} must start: {error}"));
            }
        }
    }

    /// A copy of what is durable on the member's disk.
    pub fn backup(&self, id: u64) -> Image {
        let running = self.member(id).embedded().filter(|_| self.settings.durable_state);
        let state = running.map(|process| process.machine.clone());
        Image { state: state.or(self.image(id).state.clone()), ..self.image(id).clone() }
    }

    /// Crashes the member and empties its disk.
    pub fn wipe(&mut self, id: u64) {
        self.roll_back(id, Image::default());
    }

    /// Crashes the member and replaces its disk.
    pub fn roll_back(&mut self, id: u64, image: Image) {
        self.crash(id);
        let last = image.last_index();
        self.note(format_args!("m{id} gets another disk, whose log ends at {last}"));
        assert!(
            !self.is_whole() || image == Image::default(),
            "a whole member's disk has no image"
        );
        self.member_mut(id).hardware = self.settings.hardware(id);
        self.member_mut(id).shelved = image;
        self.observe(id, Seen::DiskReplaced);
    }

    /// Lets a member that is down stand for another process with the same id, by giving it that
    /// one's disk. Unlike [`Self::roll_back`], this loses nothing: the caller keeps the other disk.
    pub fn swap_disk(&mut self, id: u64, image: Image) {
        self.note(format_args!("another m{id} takes the place of the first"));
        self.member_mut(id).shelved = image;
        self.observe(id, Seen::DiskSwapped);
    }

    /// Deletes the quarantine that a running member made on entering `epoch`.
    pub fn delete_quarantine(&mut self, id: u64, epoch: Epoch) {
        let disk = self.node_mut(id).mut_store();
        disk.edit(|image| image.quarantines.retain(|q| q.summary.epoch != epoch));
    }
}
