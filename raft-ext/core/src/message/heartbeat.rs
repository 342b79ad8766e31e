//! What the layer says in fields that raft-rs leaves empty in a heartbeat and its answer.

use bytes::Bytes;
use raft::eraftpb::Message;

use crate::types::codec;

/// What a leader adds to a heartbeat.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Beat {
    /// Its own commit index. raft-rs sends no more than the receiver has acknowledged.
    pub leaders_commit: u64,
    /// The term of the entry at the commit index that raft-rs sends, or 0 if that is not known.
    pub committed_term: u64,
    /// It gets no answers from the receiver.
    pub is_unheard: bool,
}

impl Beat {
    /// raft-rs returns the `context`, which holds the round of reads, in the answer.
    pub fn put_on(self, heartbeat: &mut Message, read_round: Option<u64>) {
        let context = read_round.map(|round| Bytes::copy_from_slice(&round.to_be_bytes()));
        heartbeat.context = codec::fit(context.unwrap_or_default());
        heartbeat.index = self.leaders_commit;
        heartbeat.log_term = self.committed_term;
        heartbeat.reject = self.is_unheard;
    }

    #[inline]
    pub fn read(heartbeat: &Message) -> Self {
        let Message { index, log_term, reject, .. } = *heartbeat;
        Self { leaders_commit: index, committed_term: log_term, is_unheard: reject }
    }
}

/// What a follower adds to its answer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct BeatAnswer {
    /// Its election priority, which raft-rs sends only in a campaign.
    pub priority: i64,
    /// On a bare member, a mark of its settings. A `RawNode` leaves it 0.
    pub bare_mark: u64,
}

impl BeatAnswer {
    pub fn put_on(self, answer: &mut Message) {
        (answer.priority, answer.log_term) = (self.priority, self.bare_mark);
    }

    #[inline]
    pub fn read(answer: &Message) -> Self {
        Self { priority: answer.priority, bare_mark: answer.log_term }
    }

    /// The round of reads that an answer confirms.
    pub fn read_round(answer: &Message) -> Option<u64> {
        answer.context[..].try_into().map(u64::from_be_bytes).ok()
    }
}
