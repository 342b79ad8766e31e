//! `RawNode`'s lesser verbs: settings that change while it runs, and what a storage or a test needs.

use raft::GetEntriesContext;
use raft::eraftpb::Message;

use crate::message::{Activity, Envelope, Header, SharedHeader};
use crate::node::config::MAX_RAFT_COUNT;
use crate::node::parts::Act;
use crate::node::storage::Storage;
use crate::node::{Node, heartbeats};
use crate::types::{DiskId, MemberId};

/// Settings. Each lasts until the node is dropped, through any emergency.
impl<S: Storage> Node<S> {
    /// Replaces the `priority` of [`Config::raft`](crate::Config::raft).
    pub fn set_priority(&mut self, priority: i64) {
        self.tune(|raft| raft.priority = priority);
    }

    /// Replaces its `skip_bcast_commit`.
    pub fn skip_bcast_commit(&mut self, skip: bool) {
        self.tune(|raft| raft.skip_bcast_commit = skip);
    }

    /// Replaces its `batch_append`. A [bare](crate::Config::bare) member does not batch.
    pub fn set_batch_append(&mut self, batch_append: bool) {
        self.tune(|raft| raft.batch_append = batch_append);
    }

    /// Replaces its `max_committed_size_per_ready`.
    pub fn set_max_committed_size_per_ready(&mut self, size: u64) {
        self.tune(|raft| raft.max_committed_size_per_ready = size);
    }

    fn tune(&mut self, change: impl FnOnce(&mut raft::Config)) {
        let parts = &mut self.parts;
        change(&mut parts.settings.raft);
        parts.raft.tune(&parts.settings.raft);
        parts.review_batching();
    }
}

impl<S: Storage> Node<S> {
    /// Limits the appends in flight to one member, until this one next takes a snapshot or enters
    /// an epoch. As in raft-rs, the one append that probes a member's log ignores the limit.
    pub fn adjust_max_inflight_msgs(&mut self, member: MemberId, cap: usize) {
        self.parts.raft.adjust_max_inflight_msgs(member, cap.min(MAX_RAFT_COUNT));
    }

    /// Sends heartbeats now, if this member leads.
    pub fn ping(&mut self) {
        if self.is_leader() && self.parts.may(Act::Replicate).is_ok() {
            self.parts.raft.send_heartbeats();
            heartbeats::stamp(&mut self.parts, self.requests.open_read_round());
        }
    }

    /// Reports that the storage can now give the entries for which it answered
    /// `LogTemporarilyUnavailable`. A context from an earlier term or epoch does nothing.
    pub fn on_entries_fetched(&mut self, context: GetEntriesContext) {
        if context.can_async() && self.parts.may(Act::Replicate).is_ok() {
            self.parts.raft.on_entries_fetched(context);
        }
    }

    /// Stops the node as a crash would, and gives back its storage.
    pub fn into_store(mut self) -> S {
        self.parts.raft.storage_mut().take_store()
    }

    /// For tests: puts `message` in the envelope that member `message.from` would, if that stood
    /// where this one does. No promise holds in a cluster that is given a message which no node made.
    pub fn test_envelope(&self, message: Message) -> Envelope {
        let (from, mut header) = (MemberId(message.from), self.parts.header());
        if from != self.id() {
            let disk = self.registry().member(from).and_then(|member| member.disk);
            let (disk, vitals) = (disk.unwrap_or(DiskId(from.0)), Default::default());
            header = Header { from, disk, activity: Activity::Active, vitals, ..header };
        }
        Envelope { message, header: SharedHeader::new(header), signal: None }
    }
}
