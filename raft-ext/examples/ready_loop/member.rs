//! The `Ready` loop. The replicated state is a string of bytes, and a command is added to its end.

use raft_ext::raft::SnapshotStatus;
use raft_ext::raft::eraftpb::Entry;
use raft_ext::{Checkpoint, Config, Envelope, Event, Node};

use super::storage::Memory;

pub type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

pub struct Member {
    pub node: Node<Memory>,
    pub state: Vec<u8>,
    pub applied: u64,
}

impl Member {
    /// The state is in memory, so it begins as the stored snapshot's, and the log brings the rest.
    pub fn start(mut config: Config, storage: Memory) -> Result<Self> {
        let (mut state, mut applied) = (Vec::new(), config.raft.applied);
        if let Some(snapshot) = &storage.snapshot {
            let (checkpoint, saved) = Checkpoint::from_snapshot(snapshot)?;
            (state, applied) = (saved.into(), checkpoint.index());
        }
        config.raft.applied = applied;
        config.applied_is_exact = true;
        let logger = slog::Logger::root(slog::Discard, slog::o!());
        Ok(Self { node: Node::new(&config, storage, &logger)?, state, applied })
    }

    /// The same steps, in the same order, as for a `RawNode`.
    fn handle_ready(&mut self, network: &mut Vec<Envelope>) -> Result<Vec<Event>> {
        let mut ready = self.node.ready();
        network.extend(ready.take_messages());
        let write = ready.take_write();
        if write.rewind.as_ref().is_some_and(|r| r.keep.is_none()) {
            (self.state, self.applied) = (Vec::new(), 0);
        }
        if let Some(snapshot) = &write.snapshot {
            let (checkpoint, state) = Checkpoint::from_snapshot(snapshot)?;
            (self.state, self.applied) = (state.into(), checkpoint.index());
        }
        self.apply(ready.take_committed_entries());
        self.node.mut_store().write(write);
        network.extend(ready.take_persisted_messages());
        let events = ready.take_events();

        let mut light = self.node.advance_append(ready);
        network.extend(light.take_messages());
        self.apply(light.take_committed_entries());
        self.node.advance_apply();
        Ok(events)
    }

    /// There are no conf changes to handle: the node applies its own entries, and hands them
    /// over empty.
    fn apply(&mut self, entries: Vec<Entry>) {
        for entry in entries {
            self.state.extend(entry.data);
            self.applied = entry.index;
        }
    }

    pub fn snapshot(&mut self) -> Result {
        let checkpoint = self.node.checkpoint(self.applied).ok_or("no checkpoint")?;
        let snapshot = checkpoint.to_snapshot(&self.state);
        self.node.mut_store().save_snapshot(snapshot, self.applied);
        Ok(())
    }

    /// Does all that the node has waiting, and returns what has happened.
    pub fn work(&mut self, network: &mut Vec<Envelope>) -> Result<Vec<Event>> {
        let mut events = Vec::new();
        while self.node.has_ready() {
            events.extend(self.handle_ready(network)?);
        }
        if self.node.snapshot_wanted().is_some_and(|wanted| wanted.index <= self.applied) {
            self.snapshot()?;
        }
        Ok(events)
    }

    fn tick(&mut self, network: &mut Vec<Envelope>) -> Result {
        self.node.tick();
        self.work(network)?.into_iter().try_for_each(|event| match event {
            Event::Excluded(why) => Err(why.to_string().into()),
            _ => Ok(()),
        })
    }
}

/// Ticks the members and carries their messages until `done` says so.
pub fn run_until(members: &mut [Member], mut done: impl FnMut(&mut [Member]) -> bool) -> Result {
    for _ in 0..1000 {
        if done(members) {
            return Ok(());
        }
        let mut network = Vec::new();
        members.iter_mut().try_for_each(|m| m.tick(&mut network))?;
        network.into_iter().for_each(|e| deliver(members, e));
    }
    Err("the cluster made no progress".into())
}

fn deliver(members: &mut [Member], envelope: Envelope) {
    let (from, to) = (envelope.from(), envelope.to());
    let is_snapshot = envelope.snapshot().is_some();
    let receiver = members.iter_mut().find(|member| member.node.id() == to);
    // An error only says why the envelope was dropped.
    let status = match receiver.map(|member| member.node.step(envelope)) {
        Some(Ok(())) => SnapshotStatus::Finish,
        _ => SnapshotStatus::Failure,
    };
    for sender in members.iter_mut().filter(|m| is_snapshot && m.node.id() == from) {
        sender.node.report_snapshot(to, status);
    }
}
