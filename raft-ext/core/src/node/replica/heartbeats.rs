//! What the layer adds to raft-rs's heartbeats and their answers.

use raft::eraftpb::{Message, MessageType};

use crate::node::replica::Replica;
use crate::node::storage::Storage;
use crate::types::ids::mix;
use crate::types::{MemberId, Stamp, codec};

impl<S: Storage> Replica<S> {
    /// Fills in fields that raft-rs leaves empty in a heartbeat: the round of reads, the leader's
    /// own commit index, the term at the commit index that it sends, and whether answers are missing.
    pub fn stamp_heartbeats(&mut self, read_round: Option<u64>) {
        let context = read_round.map(|round| bytes::Bytes::copy_from_slice(&round.to_be_bytes()));
        let (term, commit) = (self.term(), self.raft.committed());
        // Twice the time after which the leader stops counting on a member, so that one which has
        // just come back is seldom told so before its first answer arrives.
        let patience = 2 * self.election_ticks();
        let is_heartbeat = |message: &&mut Message| {
            message.get_msg_type() == MessageType::MsgHeartbeat && message.term == term
        };
        for beat in self.raft.outgoing().iter_mut().filter(is_heartbeat) {
            let known_term = self.timeline.registry().term_at(beat.commit);
            let answered =
                self.contacts.get(MemberId(beat.to)).map_or(0, |contact| contact.answered);
            beat.index = commit;
            beat.log_term =
                known_term.filter(|_| beat.commit <= self.timeline.index()).unwrap_or(0);
            beat.context = codec::fit(context.clone().unwrap_or_default());
            beat.reject = self.now - answered.max(self.leadership.since) > patience;
        }
    }

    /// Lets the leader know this member's priority, which raft-rs sends only in a campaign.
    #[cold]
    pub fn stamp_priority(&mut self) {
        let priority = self.raft.priority();
        self.heartbeat_answers().for_each(|answer| answer.priority = priority);
    }

    /// What a bare member puts on its answers to heartbeats, and a `RawNode` does not. Members have
    /// the same one if they agree on all that they must for the founding to work.
    pub fn bare_mark(&self) -> u64 {
        let (founders, line) = (Stamp::number(self.registry().founders.0), self.local.line);
        let parts = [founders, line.major(), line.minor()].map(u64::from);
        parts.into_iter().fold(mix(self.local.cluster.0), |mark, part| mix(mark ^ part)) | 1
    }

    #[cold]
    pub fn mark_bare_answers(&mut self) {
        let mark = self.bare_mark();
        self.heartbeat_answers().for_each(|answer| answer.log_term = mark);
    }

    fn heartbeat_answers(&mut self) -> impl Iterator<Item = &mut Message> {
        let outgoing = self.raft.outgoing().iter_mut();
        outgoing.filter(|message| message.get_msg_type() == MessageType::MsgHeartbeatResponse)
    }

    /// A heartbeat's commit index is one that this member has acknowledged. If the entry there is
    /// missing or another, the disk has gone back in time, and raft-rs would panic or apply it.
    pub fn has_lost_acknowledged(&self, heartbeat: &Message) -> bool {
        let Message { commit, log_term, .. } = *heartbeat;
        let differs = || log_term != 0 && !self.raft.has_entry(commit, log_term);
        commit > self.raft.committed() && (commit > self.raft.last_index() || differs())
    }
}
