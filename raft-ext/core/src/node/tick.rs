//! The passing of time.

use crate::node::parts::{Act, Wait};
use crate::node::storage::Storage;
use crate::node::{Node, greetings, health, heartbeats};

impl<S: Storage> Node<S> {
    /// Gives the node the time, in seconds since 1970. It goes into plans and the audit history,
    /// and tells when a [pause](crate::Status::paused_for) is over. Safety never rests on it.
    #[inline]
    pub fn set_wall_clock(&mut self, seconds: u64) {
        self.parts.clock.set_wall(seconds);
    }

    /// Advances the logical clock by one tick.
    pub fn tick(&mut self) {
        self.parts.durability.tick();
        if self.parts.may(Act::Listen).is_err() {
            return;
        }
        self.parts.clock.tick();
        self.buffers.tick(&mut self.parts);
        // Of all that an idle member does, asking its storage would cost the most.
        if !self.buffers.is_idle(&self.parts) || self.parts.clock.is_every(Wait::Timeout) {
            self.parts.raft.storage_mut().note_compaction();
        }
        self.apply_registry();

        let Self { parts, elections, requests, .. } = self;
        // Any step of the registry, or change of leader, since the last tick has ended the quiet.
        let is_quiet = requests.changes.is_quiet(parts);
        if parts.is_leader() {
            elections.tick_leader(parts);
            heartbeats::stamp(parts, requests.open_read_round());
            requests.changes.tick_leader(parts);
        } else {
            elections.tick_follower(parts);
        }
        requests.follow_leadership(parts);
        health::tick(parts, is_quiet);
        elections.tick_take_over(parts);
        requests.follow_leadership(parts);
        greetings::tick(parts);
        if parts.clock.is_every(Wait::Timeout) {
            requests.proposals.expire_tickets(parts);
        }
        self.alarms.tick(parts);
        if self.requests.wants_snapshot {
            self.tick_snapshot_request();
        }
        if !self.recovery.is_idle() {
            self.recovering().tick();
        }
        self.do_chores();
        self.requests.changes.note_quiet(&self.parts);
    }

    /// Follows up whatever has happened since the last time. It may append, so it runs only in
    /// `tick` and at the start of `ready`.
    pub(super) fn do_chores(&mut self) {
        if self.parts.local.promises.is_some() {
            self.recovering().review_promises();
        }
        let Self { parts, requests, .. } = self;
        let has_changes = !requests.changes.is_quiet(parts);
        if has_changes && !parts.local.is_bare() {
            requests.changes.follow(parts);
            requests.changes.send_notice(parts);
        }
        if let Some(reads) = &mut requests.reads {
            reads.serve(parts);
        }
        parts.outbox.end_chores();
        if !has_changes {
            return;
        }
        // Each refusal takes one notice from the queue, so this ends.
        while self.is_leader()
            && let Err(refusal) = self.requests.changes.lead(&mut self.parts)
        {
            self.recovering().accept_refusal(refusal);
        }
        self.requests.changes.end_quiet();
    }
}
