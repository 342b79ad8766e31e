//! raft-rs's own `Ready` loop.

use anyhow::Result;
use protobuf::Message as _;
use raft_ext::Bytes;
use raft_ext::raft::RawNode;
use raft_ext::raft::eraftpb::Message;
use raft_ext::raft::storage::MemStorage;

use super::group::{Member, Settings, count_proposals};

pub struct Bare(RawNode<MemStorage>);

impl Member for Bare {
    type Message = Message;

    fn new(id: u64, settings: Settings, logger: &slog::Logger) -> Result<Self> {
        let log = MemStorage::new_with_conf_state((vec![1, 2, 3], vec![]));
        Ok(Self(RawNode::new(&settings.raft(id), log, logger)?))
    }

    fn recipient(message: &Message) -> u64 {
        message.to
    }

    fn encode(message: &Message, buffer: &mut Vec<u8>) -> Result<()> {
        Ok(message.write_to_vec(buffer)?)
    }

    /// Entries share the buffer, as they do in an envelope.
    fn decode(bytes: Bytes) -> Result<Message> {
        Ok(Message::parse_from_carllerche_bytes(&bytes)?)
    }

    fn log(&self) -> &MemStorage {
        self.0.store()
    }

    fn campaign(&mut self) -> Result<()> {
        Ok(self.0.campaign()?)
    }

    fn tick(&mut self) {
        self.0.tick();
    }

    fn free_buffers(&mut self) {
        self.0.raft.maybe_free_inflight_buffers();
    }

    fn propose(&mut self, data: Vec<u8>) -> Result<()> {
        Ok(self.0.propose(Vec::new(), data)?)
    }

    fn step(&mut self, message: Message) -> Result<()> {
        Ok(self.0.step(message)?)
    }

    fn has_ready(&self) -> bool {
        self.0.has_ready()
    }

    fn handle_ready(&mut self, outbox: &mut Vec<Message>) -> Result<usize> {
        let mut ready = self.0.ready();
        outbox.extend(ready.take_messages());
        let applied = count_proposals(ready.take_committed_entries());
        if !ready.entries().is_empty() {
            self.log().wl().append(ready.entries())?;
        }
        if let Some(hard_state) = ready.hs() {
            self.log().wl().set_hardstate(hard_state.clone());
        }
        outbox.extend(ready.take_persisted_messages());
        let mut light = self.0.advance(ready);
        outbox.extend(light.take_messages());
        let applied = applied + count_proposals(light.take_committed_entries());
        self.0.advance_apply();
        Ok(applied)
    }
}
