//! A store before it adopts the layer: a `RawNode` on the same disk, network and state machine.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use raft_ext::raft::eraftpb::{Entry, Message};
use raft_ext::raft::{self, RawNode, StateRole};
use raft_ext::simulation::bare_envelope;
use raft_ext::{Config, Epoch, Refusal, Write};

use super::clients::Waiting;
use super::{Body, Cluster};
use crate::check::Seen;
use crate::{Disk, ELECTION_TICKS, Machine};

/// What a member on the old binary holds in memory.
pub(super) struct OldProcess {
    pub raw: RawNode<Disk>,
    pub machine: Machine,
    pub waiting: Waiting,
    seed: u64,
}

impl OldProcess {
    pub fn new(
        config: &Config,
        mut disk: Disk,
        machine: Machine,
        logger: &slog::Logger,
    ) -> Box<Self> {
        // raft-rs panics if the state machine is ahead of a commit index that was never synced.
        disk.edit(|image| image.hard_state.commit = image.hard_state.commit.max(machine.applied));
        // With it, `RawNode`s alone can lose an acknowledged entry on a network that reorders.
        let settings = raft::Config { batch_append: false, ..config.raft.clone() };
        let raw = RawNode::new(&settings, disk, logger).expect("the old binary opens the disk");
        Box::new(Self { raw, machine, waiting: Waiting::default(), seed: config.seed })
    }

    /// raft-rs draws its time-outs from the thread's randomness, which no seed repeats.
    pub fn tick(&mut self, now: u64) {
        let round = now / (2 * ELECTION_TICKS);
        let drawn = BuildHasherDefault::<DefaultHasher>::default().hash_one((self.seed, round));
        let ticks = ELECTION_TICKS + drawn % ELECTION_TICKS;
        self.raw.raft.set_randomized_election_timeout(ticks as usize);
        self.raw.tick();
    }

    pub fn propose(&mut self, context: Vec<u8>, data: Vec<u8>) -> Result<(), Refusal> {
        self.raw.propose(context, data).map_err(|_| Refusal::NoLeader)
    }

    fn store(&mut self, ready: &mut raft::Ready) {
        let mut write = Write::default();
        write.snapshot = Some(ready.snapshot().clone()).filter(|snapshot| !snapshot.is_empty());
        write.entries = ready.entries().clone();
        write.hard_state = ready.hs().cloned();
        write.must_sync = ready.must_sync();
        self.raw.mut_store().submit(write);
        self.raw.mut_store().complete();
    }
}

impl Cluster {
    /// Whether the member is running the old binary. To all other methods it is down then, but for
    /// those of clients, the network and the power.
    pub fn runs_old_binary(&self, id: u64) -> bool {
        self.members.get(&id).is_some_and(|member| member.old_process.is_some())
    }

    /// The members that are running, on either binary.
    pub fn alive(&self) -> Vec<u64> {
        self.ids().into_iter().filter(|&id| self.is_alive(id)).collect()
    }

    pub(crate) fn is_alive(&self, id: u64) -> bool {
        self.is_up(id) || self.runs_old_binary(id)
    }

    /// The member that leads in the highest term, on either binary.
    pub fn leader_on_either_binary(&self) -> Option<u64> {
        let old = self.members.iter().filter_map(|(&id, member)| {
            let raft = &member.old_process.as_ref()?.raw.raft;
            (raft.state == StateRole::Leader).then_some((raft.term, id))
        });
        let new = self.leader().map(|id| (self.node(id).term(), id));
        old.chain(new).max().map(|(_, id)| id)
    }

    /// From its next start on, the member runs the layer.
    pub fn deploy_layer(&mut self, id: u64) {
        self.member_mut(id).has_old_binary = false;
    }

    /// From its next start on, the member is a `RawNode` again. False if it has left the bare phase.
    pub fn deploy_old_binary(&mut self, id: u64) -> bool {
        let may_go_back = !self.is_up(id) && self.image(id).local_record.is_none();
        self.member_mut(id).has_old_binary |= may_go_back;
        may_go_back
    }

    /// Ends the bare phase, through a member that runs the layer.
    pub fn found(&mut self, id: u64) -> Result<(), Refusal> {
        let result = self.node_mut(id).found();
        self.note(format_args!("operator tells m{id} to found the registry: {result:?}"));
        result
    }

    pub(super) fn old_process(&mut self, id: u64) -> Option<&mut OldProcess> {
        self.members.get_mut(&id)?.old_process.as_deref_mut()
    }

    /// One round of raft-rs's usual loop. False if there was nothing to do.
    pub(crate) fn take_old_ready(&mut self, id: u64) -> bool {
        let Some(process) = self.old_process(id).filter(|process| process.raw.has_ready()) else {
            return false;
        };
        let mut ready = process.raw.ready();
        process.store(&mut ready);
        let snapshot = Some(ready.snapshot().clone()).filter(|snapshot| !snapshot.is_empty());
        let mut messages = [ready.take_messages(), ready.take_persisted_messages()].concat();
        let (mut entries, reads) = (ready.take_committed_entries(), ready.take_read_states());
        let mut light = process.raw.advance(ready);
        messages.extend(light.take_messages());
        entries.extend(light.take_committed_entries());
        process.raw.advance_apply();

        if let Some(snapshot) = snapshot {
            let (machine, line) = Machine::from_snapshot(&snapshot);
            let digest = machine.digest;
            *self.store_of(id).0 = machine;
            self.observe(id, Seen::Restored { epoch: Epoch::FIRST, digest, line });
        }
        entries.iter().for_each(|entry| self.apply_on_old_binary(id, entry));
        reads.iter().for_each(|state| self.confirm_read(id, state));
        self.answer_clients(id, Epoch::FIRST);
        self.send(id, messages.into_iter().map(bare_envelope).collect());
        true
    }

    fn apply_on_old_binary(&mut self, id: u64, entry: &Entry) {
        let machine = self.store_of(id).0;
        let parent = machine.digest;
        let command = machine.apply(entry, None);
        let is_application = entry.data.is_empty() && entry.context.is_empty() || command.is_some();
        assert!(is_application, "m{id} was sent an entry of the layer's: {entry:?}");
        let (epoch, command, digest) = (Epoch::FIRST, command.as_ref(), machine.digest);
        self.observe(id, Seen::Applied { epoch, entry, command, registry: None, parent, digest });
    }

    pub(super) fn step_old_binary(&mut self, id: u64, message: Message) {
        // An error only says why the message was dropped.
        self.old_process(id).and_then(|process| process.raw.step(message).ok());
    }

    /// Stores a snapshot in the store's own form, as the old binary and a bare member do.
    pub(super) fn save_own_snapshot(&mut self, id: u64, compact: u64) -> bool {
        let member = self.member_mut(id);
        let body = member.process.as_mut().map(|process| &mut process.body);
        let (disk, machine) = match (body, &mut member.old_process) {
            (Some(Body::Embedded(new)), _) => (new.node.mut_store(), &new.machine),
            (_, Some(old)) => (old.raw.mut_store(), &old.machine),
            _ => return false,
        };
        let (image, index) = (disk.readable(), machine.applied);
        let is_due = index > image.snapshot_index() && !disk.is_replacing_log();
        let Some(term) = image.term(index).filter(|_| is_due) else { return false };
        disk.save_snapshot(&machine.to_own_snapshot(term, image.conf_state.clone()), compact);
        self.note(format_args!("m{id} snapshots at index {index}, compacting through {compact}"));
        true
    }
}
