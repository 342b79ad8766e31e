//! A bare `RawNode` and a `Node` behind one trait, each with the same `Ready` loop and storage.

pub use raft_ext::conformance::MemoryStorage as Store;
use raft_ext::raft::eraftpb::{Entry, Message, Snapshot};
use raft_ext::raft::{RawNode, SnapshotStatus};
use raft_ext::{Bytes, Config, Envelope, MemberId, Node, Write};

/// The index, term and data of an application entry.
pub type Applied = (u64, u64, Bytes);

/// Keeps the snapshot's own entry in the log.
fn compact(store: &mut Store, snapshot: Snapshot) {
    store.compact(snapshot.get_metadata().index - 1);
    store.snapshot = Some(snapshot);
}

/// What one turn of a `Ready` loop gives.
pub struct Output<P> {
    pub packets: Vec<P>,
    pub restored: Option<u64>,
    pub committed: Vec<Entry>,
}

pub trait Replica: Sized {
    type Packet: Clone;

    fn open(config: &Config, store: Store) -> Self;
    fn store(&self) -> &Store;
    /// The raft-rs message in a packet, unless it is one of the layer's own.
    fn message(packet: &Self::Packet) -> Option<&Message>;
    fn recipient(packet: &Self::Packet) -> u64;
    fn tick(&mut self);
    fn step(&mut self, packet: Self::Packet);
    fn propose(&mut self, data: Vec<u8>);
    fn report_snapshot(&mut self, to: u64, status: SnapshotStatus);
    fn compact(&mut self, index: u64);
    fn turn(&mut self) -> Option<Output<Self::Packet>>;
}

fn logger() -> slog::Logger {
    slog::Logger::root(slog::Discard, slog::o!())
}

impl Replica for RawNode<Store> {
    type Packet = Message;

    fn open(config: &Config, store: Store) -> Self {
        RawNode::new(&config.raft, store, &logger()).unwrap()
    }

    fn store(&self) -> &Store {
        self.store()
    }

    fn message(packet: &Message) -> Option<&Message> {
        Some(packet)
    }

    fn recipient(packet: &Message) -> u64 {
        packet.to
    }

    fn tick(&mut self) {
        self.tick();
    }

    fn step(&mut self, packet: Message) {
        self.step(packet).ok();
    }

    fn propose(&mut self, data: Vec<u8>) {
        self.propose(Vec::new(), data).ok();
    }

    fn report_snapshot(&mut self, to: u64, status: SnapshotStatus) {
        self.report_snapshot(to, status);
    }

    fn compact(&mut self, index: u64) {
        let mut snapshot = Snapshot::default();
        let metadata = snapshot.mut_metadata();
        (metadata.index, metadata.term) = (index, self.raft.raft_log.term(index).unwrap());
        metadata.set_conf_state(self.raft.prs().conf().to_conf_state());
        compact(self.mut_store(), snapshot);
    }

    fn turn(&mut self) -> Option<Output<Message>> {
        let mut ready = self.has_ready().then(|| self.ready())?;
        let mut write = Write::default();
        write.snapshot = Some(ready.snapshot().clone()).filter(|snapshot| !snapshot.is_empty());
        (write.entries, write.hard_state) = (ready.entries().clone(), ready.hs().cloned());
        let restored = write.snapshot.as_ref().map(|snapshot| snapshot.get_metadata().index);
        self.mut_store().write(write).unwrap();
        let mut packets = ready.take_messages();
        packets.extend(ready.take_persisted_messages());
        let mut committed = ready.take_committed_entries();
        let mut light = self.advance(ready);
        if let Some(commit) = light.commit_index() {
            self.mut_store().hard_state.commit = commit;
        }
        packets.extend(light.take_messages());
        committed.extend(light.take_committed_entries());
        self.advance_apply();
        Some(Output { packets, restored, committed })
    }
}

impl Replica for Node<Store> {
    type Packet = Envelope;

    fn open(config: &Config, store: Store) -> Self {
        Node::new(config, store, &logger()).unwrap()
    }

    fn store(&self) -> &Store {
        self.store()
    }

    fn message(packet: &Envelope) -> Option<&Message> {
        packet.raft_message()
    }

    fn recipient(packet: &Envelope) -> u64 {
        packet.to().0
    }

    fn tick(&mut self) {
        self.tick();
    }

    fn step(&mut self, packet: Envelope) {
        self.step(packet).ok();
    }

    fn propose(&mut self, data: Vec<u8>) {
        self.propose(Vec::new(), data).ok();
    }

    fn report_snapshot(&mut self, to: u64, status: SnapshotStatus) {
        self.report_snapshot(MemberId(to), status);
    }

    fn compact(&mut self, index: u64) {
        let snapshot = self.checkpoint(index).unwrap().to_snapshot(&[]);
        compact(self.mut_store(), snapshot);
    }

    fn turn(&mut self) -> Option<Output<Envelope>> {
        let mut ready = self.has_ready().then(|| self.ready())?;
        let write = ready.take_write();
        assert!(write.rewind.is_none());
        let restored = write.snapshot.as_ref().map(|snapshot| snapshot.get_metadata().index);
        self.mut_store().write(write).unwrap();
        let mut packets: Vec<_> = ready.take_messages().collect();
        packets.extend(ready.take_persisted_messages());
        let mut committed = ready.take_committed_entries();
        let mut light = self.advance(ready);
        if let Some(commit) = light.commit_index() {
            self.mut_store().hard_state.commit = commit;
        }
        packets.extend(light.take_messages());
        committed.extend(light.take_committed_entries());
        self.advance_apply();
        Some(Output { packets, restored, committed })
    }
}
