//! The passing of time.

use super::changes::quorum;
use crate::node::Node;
use crate::node::storage::Storage;

impl<S: Storage> Node<S> {
    /// Gives the node the time, in seconds since 1970. It goes into plans and the audit history,
    /// and decides nothing.
    #[inline]
    pub fn set_wall_clock(&mut self, seconds: u64) {
        self.replica.wall_clock = seconds;
    }

    /// Advances the logical clock by one tick.
    pub fn tick(&mut self) {
        self.replica.durability.tick();
        if self.replica.is_frozen() {
            return;
        }
        self.replica.now += 1;
        self.replica.raft.storage_mut().note_compaction();
        self.apply_registry();

        let Self { replica, elections, requests, .. } = self;
        if replica.is_leader() {
            elections.tick_leader(replica);
            replica.stamp_heartbeats(requests.open_read_round());
            quorum::watch_learners(replica);
        } else {
            elections.tick_follower(replica);
        }
        requests.follow_leadership(replica);
        replica.watch_progress();
        elections.tick_take_over(replica);
        requests.follow_leadership(replica);
        replica.seek_contact();
        if replica.is_every(replica.election_ticks()) {
            self.buffers.free_if_idle(replica);
            requests.proposals.expire_tickets(replica);
        }
        self.alarms.tick(replica);
        if !self.recovery.is_idle() {
            self.recovering().tick();
        }
        self.do_chores();
    }

    /// Follows up whatever has happened since the last time. It may append, so it runs only in
    /// `tick` and at the start of `ready`.
    pub(super) fn do_chores(&mut self) {
        if self.replica.local.promises.is_some() {
            self.recovering().review_promises();
        }
        let Self { replica, requests, .. } = self;
        if !replica.is_bare() {
            requests.changes.follow(replica);
            requests.changes.send_notice(replica);
        }
        if let Some(reads) = &mut requests.reads {
            reads.serve(replica);
        }
        replica.chores_due = false;
        // Each refusal takes one notice from the queue, so this ends.
        while self.is_leader()
            && let Err(refusal) = self.requests.changes.lead(&mut self.replica)
        {
            self.recovering().accept_refusal(refusal);
        }
    }
}
