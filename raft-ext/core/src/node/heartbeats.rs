//! Fills in what the layer adds to raft-rs's heartbeats and their answers.

use raft::eraftpb::MessageType;

use crate::message::{Beat, BeatAnswer};
use crate::node::parts::{Parts, Wait};
use crate::node::storage::Storage;
use crate::types::ids::mix;
use crate::types::{MemberId, Stamp};

pub(crate) fn stamp(parts: &mut Parts<impl Storage>, read_round: Option<u64>) {
    let Parts { raft, timeline, contacts, leadership, clock, .. } = parts;
    let (term, leaders_commit) = (raft.term(), raft.committed());
    for beat in raft.outgoing_of(MessageType::MsgHeartbeat).filter(|beat| beat.term == term) {
        let committed_term = timeline.term_at(beat.commit).unwrap_or(0);
        let answered = contacts.get(MemberId(beat.to)).map_or(0, |contact| contact.answered);
        let is_unheard = clock.is_past(answered.max(leadership.leader_since()), Wait::Unheard);
        Beat { leaders_commit, committed_term, is_unheard }.put_on(beat, read_round);
    }
}

#[inline]
pub(crate) fn stamp_answers(parts: &mut Parts<impl Storage>) {
    let bare_mark = if parts.local.is_bare() { bare_mark(parts) } else { 0 };
    let own = BeatAnswer { priority: parts.raft.priority(), bare_mark };
    if own != BeatAnswer::default() {
        parts.raft.outgoing_of(MessageType::MsgHeartbeatResponse).for_each(|m| own.put_on(m));
    }
}

/// Bare members have the same mark if they agree on all that they must for the founding to work.
#[cold]
pub(crate) fn bare_mark(parts: &Parts<impl Storage>) -> u64 {
    let (founders, line) = (Stamp::number(parts.registry().founders.0), parts.local.line);
    let settings = [founders, line.major(), line.minor()].map(u64::from);
    settings.into_iter().fold(mix(parts.local.cluster.0), |mark, next| mix(mark ^ next)) | 1
}
