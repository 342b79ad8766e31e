//! A bare `RawNode` and a `Node` behind one trait, each with the same `Ready` loop and storage.

use raft_ext::raft::eraftpb::{ConfState, Entry, HardState, Message, Snapshot};
use raft_ext::raft::storage::MemStorage;
use raft_ext::raft::{self, GetEntriesContext, RaftState, RawNode, SnapshotStatus, StorageError};
use raft_ext::{Bytes, Checkpoint, Config, Envelope, MemberId, Node};

/// The index, term and data of an application entry.
pub type Applied = (u64, u64, Bytes);

#[derive(Clone, Default)]
pub struct Store {
    log: MemStorage,
    snapshot: Option<Snapshot>,
    /// The index and term before the log, which raft-rs asks a storage to keep.
    before: (u64, u64),
    local_record: Option<Bytes>,
}

impl Store {
    fn write(
        &mut self,
        snapshot: Option<&Snapshot>,
        entries: &[Entry],
        hard_state: Option<&HardState>,
    ) {
        let mut log = self.log.wl();
        if let Some(snapshot) = snapshot {
            log.apply_snapshot(snapshot.clone()).unwrap();
            self.snapshot = Some(snapshot.clone());
        }
        log.append(entries).unwrap();
        if let Some(hard_state) = hard_state {
            log.set_hardstate(hard_state.clone());
        }
    }

    /// Keeps the snapshot's own entry, since `MemStorage` cannot be left with none.
    fn compact(&mut self, snapshot: Snapshot) {
        let first = snapshot.get_metadata().index;
        self.before = (first - 1, raft::Storage::term(self, first - 1).unwrap());
        self.log.wl().compact(first).unwrap();
        self.snapshot = Some(snapshot);
    }

    /// The same log and hard state, for a bare `RawNode`.
    pub fn bare_copy(&self, members: ConfState) -> Self {
        use raft::Storage;
        let (end, context) = (self.last_index().unwrap() + 1, GetEntriesContext::empty(false));
        let mut copy = Self { log: MemStorage::new_with_conf_state(members), ..Self::default() };
        let entries = self.entries(1, end, None, context).unwrap();
        copy.write(None, &entries, Some(self.log.rl().hard_state()));
        copy
    }
}

impl raft::Storage for Store {
    fn initial_state(&self) -> raft::Result<RaftState> {
        self.log.initial_state()
    }

    fn entries(
        &self,
        low: u64,
        high: u64,
        max_size: impl Into<Option<u64>>,
        context: GetEntriesContext,
    ) -> raft::Result<Vec<Entry>> {
        self.log.entries(low, high, max_size, context)
    }

    fn term(&self, index: u64) -> raft::Result<u64> {
        if index == self.before.0 { Ok(self.before.1) } else { self.log.term(index) }
    }

    fn first_index(&self) -> raft::Result<u64> {
        self.log.first_index()
    }

    fn last_index(&self) -> raft::Result<u64> {
        self.log.last_index()
    }

    fn snapshot(&self, _: u64, _: u64) -> raft::Result<Snapshot> {
        self.snapshot.clone().ok_or(StorageError::SnapshotTemporarilyUnavailable.into())
    }
}

impl raft_ext::Storage for Store {
    fn local_record(&self) -> raft::Result<Option<Bytes>> {
        Ok(self.local_record.clone())
    }

    fn checkpoint(&self) -> raft::Result<Option<Checkpoint>> {
        Ok(self.snapshot.as_ref().map(|s| Checkpoint::from_snapshot(s).unwrap().0))
    }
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
        self.mut_store().compact(snapshot);
    }

    fn turn(&mut self) -> Option<Output<Message>> {
        let mut ready = self.has_ready().then(|| self.ready())?;
        let snapshot = Some(ready.snapshot()).filter(|snapshot| !snapshot.is_empty());
        let restored = snapshot.map(|snapshot| snapshot.get_metadata().index);
        self.mut_store().write(snapshot, ready.entries(), ready.hs());
        let mut packets = ready.take_messages();
        packets.extend(ready.take_persisted_messages());
        let mut committed = ready.take_committed_entries();
        let mut light = self.advance(ready);
        if let Some(commit) = light.commit_index() {
            self.store().log.wl().mut_hard_state().commit = commit;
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
        self.mut_store().compact(snapshot);
    }

    fn turn(&mut self) -> Option<Output<Envelope>> {
        let mut ready = self.has_ready().then(|| self.ready())?;
        let write = ready.take_write();
        assert!(write.rewind.is_none());
        let restored = write.snapshot.as_ref().map(|snapshot| snapshot.get_metadata().index);
        let store = self.mut_store();
        store.write(write.snapshot.as_ref(), &write.entries, write.hard_state.as_ref());
        store.local_record = write.local_record.or(store.local_record.take());
        let mut packets: Vec<_> = ready.take_messages().collect();
        packets.extend(ready.take_persisted_messages());
        let mut committed = ready.take_committed_entries();
        let mut light = self.advance(ready);
        if let Some(commit) = light.commit_index() {
            self.store().log.wl().mut_hard_state().commit = commit;
        }
        packets.extend(light.take_messages());
        committed.extend(light.take_committed_entries());
        self.advance_apply();
        Some(Output { packets, restored, committed })
    }
}
