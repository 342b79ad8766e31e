//! The same loop on `Node`, with members in two zones.

use anyhow::Result;
use raft_ext::raft::eraftpb::{Entry, Snapshot};
use raft_ext::raft::storage::MemStorage;
use raft_ext::raft::{self, GetEntriesContext, RaftState};
use raft_ext::{Bytes, Checkpoint, Envelope, Node, Operator, SecretKey};

use super::group::{Member, Settings, count_proposals};

pub struct Layered(Node<Store>);

impl Member for Layered {
    type Message = Envelope;

    fn new(id: u64, settings: Settings, logger: &slog::Logger) -> Result<Self> {
        let mut config = crate::founder(id)?;
        config.raft = settings.raft(id);
        if settings.emergencies {
            let key = SecretKey::from_bytes([1; 32]).public_key();
            // The rule that the bare `RawNode` commits under.
            config.commit_rule = raft_ext::CommitRule::Majority;
            config.operators.push(Operator::new("operator", key));
        }
        Ok(Self(Node::new(&config, Store::default(), logger)?))
    }

    fn recipient(envelope: &Envelope) -> u64 {
        envelope.to().0
    }

    fn encode(envelope: &Envelope, buffer: &mut Vec<u8>) -> Result<()> {
        envelope.encode(buffer);
        Ok(())
    }

    fn decode(bytes: Bytes) -> Result<Envelope> {
        Ok(Envelope::decode(bytes)?)
    }

    fn log(&self) -> &MemStorage {
        &self.0.store().log
    }

    fn campaign(&mut self) -> Result<()> {
        Ok(self.0.campaign()?)
    }

    fn tick(&mut self) {
        self.0.tick();
    }

    fn propose(&mut self, data: Vec<u8>) -> Result<()> {
        Ok(self.0.propose(Vec::new(), data)?)
    }

    fn step(&mut self, envelope: Envelope) -> Result<()> {
        Ok(self.0.step(envelope)?)
    }

    fn has_ready(&self) -> bool {
        self.0.has_ready()
    }

    fn handle_ready(&mut self, outbox: &mut Vec<Envelope>) -> Result<usize> {
        let mut ready = self.0.ready();
        outbox.extend(ready.take_messages());
        let applied = count_proposals(ready.take_committed_entries());
        if !ready.entries().is_empty() {
            self.log().wl().append(ready.entries())?;
        }
        if let Some(hard_state) = ready.hs() {
            self.log().wl().set_hardstate(hard_state.clone());
        }
        if let Some(record) = ready.local_record() {
            self.0.mut_store().local_record = Some(record.clone());
        }
        outbox.extend(ready.take_persisted_messages());
        let mut light = self.0.advance(ready);
        outbox.extend(light.take_messages());
        let applied = applied + count_proposals(light.take_committed_entries());
        self.0.advance_apply();
        Ok(applied)
    }
}

/// `MemStorage` and the local record. No member lags here, so none needs a snapshot.
#[derive(Default)]
struct Store {
    log: MemStorage,
    local_record: Option<Bytes>,
}

impl raft_ext::Storage for Store {
    fn local_record(&self) -> raft::Result<Option<Bytes>> {
        Ok(self.local_record.clone())
    }

    fn checkpoint(&self) -> raft::Result<Option<Checkpoint>> {
        Ok(None)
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
        self.log.term(index)
    }

    fn first_index(&self) -> raft::Result<u64> {
        self.log.first_index()
    }

    fn last_index(&self) -> raft::Result<u64> {
        self.log.last_index()
    }

    fn snapshot(&self, _: u64, _: u64) -> raft::Result<Snapshot> {
        Err(raft::StorageError::SnapshotTemporarilyUnavailable.into())
    }
}
