//! Whether raft-rs may believe a message about what has committed.
//!
//! A layout takes effect when it is applied, so the commit index decides whose votes a candidate
//! counts. Raft is safe that way only while a candidate is at most one change behind its own log.
//! An append's commit index is therefore never lowered: the append is stepped as it is, or not at all.

use raft::eraftpb::{Message, MessageType};

use super::histories::Alarms;
use crate::message::{Beat, Header};
use crate::node::parts::{LeadersWord, Parts};
use crate::node::storage::Storage;
use crate::registry::Checkpoint;
use crate::types::{Rule, StepError};

/// What is to become of a raft-rs message that has passed its checks.
pub(crate) enum Next {
    /// Step it. If it comes from the leader, note what that says.
    Step(Option<LeadersWord>),
    /// It has been dealt with, or is to go unanswered.
    Nothing,
    /// It shows that this member's disk has gone back in time.
    DiskLost,
}

#[inline]
pub(crate) fn check_append(
    parts: &mut Parts<impl Storage>,
    alarms: &mut Alarms,
    header: &Header,
    append: &Message,
) -> Result<Next, StepError> {
    // raft-rs answers a deposed leader with the present term, and reads nothing of its message.
    if append.term < parts.raft.term() {
        return Ok(Next::Step(None));
    }
    alarms.check_sole_leader(parts, header, append.term)?;
    if append.index <= parts.timeline.index() {
        let entries = append.entries.iter().map(|entry| (entry.index, entry.term));
        let named = [(append.index, append.log_term)].into_iter().chain(entries);
        alarms.check_against_committed(parts, header, named)?;
    } else if append.log_term < parts.registry().term() {
        // Terms never fall along a log, so this one lacks what has committed here. raft-rs would
        // search back for that term, and panic at one that the storage has forgotten.
        alarms.shun(parts, header)?;
    }
    if is_early_commit(parts, append.term, append.commit) {
        return Ok(Next::Nothing);
    }
    Ok(Next::Step(Some(LeadersWord {
        commit: append.commit,
        is_unheard: None,
        is_heartbeat: false,
    })))
}

#[inline]
pub(crate) fn check_heartbeat(
    parts: &mut Parts<impl Storage>,
    alarms: &mut Alarms,
    header: &Header,
    heartbeat: &Message,
) -> Result<Next, StepError> {
    if heartbeat.term < parts.raft.term() {
        return Ok(Next::Step(None));
    }
    let (commit, beat) = (heartbeat.commit, Beat::read(heartbeat));
    alarms.check_sole_leader(parts, header, heartbeat.term)?;
    alarms.check_against_committed(parts, header, [(commit, beat.committed_term)])?;
    // A heartbeat's commit index is one that this member has acknowledged. If the entry there is
    // missing or another, raft-rs would panic or apply it.
    let raft = &parts.raft;
    let differs = || beat.committed_term != 0 && !raft.has_entry(commit, beat.committed_term);
    if commit > raft.committed() && (commit > raft.last_index() || differs()) {
        return Ok(Next::DiskLost);
    }
    let (commit, is_unheard) = (beat.leaders_commit, Some(beat.is_unheard));
    Ok(Next::Step(Some(LeadersWord { commit, is_unheard, is_heartbeat: true })))
}

/// False if the snapshot, from a member in `term`, is to be dropped for now.
pub(crate) fn check_snapshot(
    parts: &mut Parts<impl Storage>,
    alarms: &mut Alarms,
    header: &Header,
    term: u64,
    checkpoint: &Checkpoint,
) -> Result<bool, StepError> {
    let matches_log = check_snapshot_end(parts, checkpoint.index(), checkpoint.term())?;
    if term >= parts.raft.term() {
        alarms.check_replacement(parts, header, checkpoint)?;
    }
    // A member that has started over has only its epoch's record to tell the kept history by.
    let epoch = checkpoint.registry().epoch();
    if let Some(record) = &parts.promises().record
        && epoch != record.epoch()
        && !record.log.may_hold(checkpoint.index(), epoch.plan(), checkpoint.term())
        && Rule::EpochFence.holds()
    {
        return Err(StepError::Invalid("its snapshot is of a history that the emergency gave up"));
    }
    let is_early = if matches_log {
        // All that raft-rs takes from it is a commit index.
        is_early_commit(parts, term, checkpoint.index())
    } else {
        // It may be stored ahead of `term`, and a crash then leaves only its own term to go by.
        checkpoint.term() < term && lacks_term(parts, term)
    };
    Ok(!is_early)
}

/// Whether the log holds the entry that a snapshot ends with.
pub(crate) fn check_snapshot_end(
    parts: &Parts<impl Storage>,
    index: u64,
    term: u64,
) -> Result<bool, StepError> {
    match parts.raft.has_entry(index, term) {
        false if index == parts.raft.committed() => {
            Err(StepError::Invalid("its snapshot contradicts a committed entry"))
        }
        matches_log => Ok(matches_log),
    }
}

/// A follower that has committed more than its leader holds shows that the leader's disk went back.
#[inline]
pub(crate) fn check_acknowledgement(
    parts: &mut Parts<impl Storage>,
    alarms: &mut Alarms,
    header: &Header,
    answer: &Message,
) -> Result<Next, StepError> {
    let raft = &parts.raft;
    if answer.term == raft.term() && answer.index > raft.last_index() && parts.is_leader() {
        alarms.shun(parts, header)?;
        return Err(StepError::Invalid("it acknowledges an entry that was never sent"));
    }
    Ok(Next::Step(None))
}

/// Takes the commit index out of a message about a vote, if it comes too early.
///
/// Such a message cannot be dropped, as the vote may be needed. But its commit index is only a
/// hint that raft-rs adds to Raft. It brings no entry, so no rule rests on it.
#[cold]
pub(crate) fn drop_early_hint(parts: &Parts<impl Storage>, vote: &mut Message) {
    // A pre-vote names the term after its sender's, and raises nobody's.
    let is_pre_vote = vote.get_msg_type() == MessageType::MsgRequestPreVote;
    if is_early_commit(parts, vote.term - u64::from(is_pre_vote), vote.commit) {
        vote.commit = 0;
    }
}

/// Whether it is too soon to learn, from a member in `term`, that `commit` has committed.
///
/// A state machine on a disk of its own could apply a stored entry before `term` is durable. After
/// a crash, a leader of some term in between could replace that entry. If the node knew how far
/// the machine had got, it would take that leader for another history's instead. Entries that come
/// with the news are no such risk, since the same write holds the term.
///
/// The leader's heartbeats bring the term to the disk, and it then sends again what was dropped.
/// Their own commit index is never early: it is at most what was acknowledged in their term.
#[inline]
fn is_early_commit(parts: &Parts<impl Storage>, term: u64, commit: u64) -> bool {
    commit.min(parts.raft.last_index()) > parts.raft.committed() && lacks_term(parts, term)
}

/// Whether a crash could leave this member in an earlier term than `term`.
#[inline]
fn lacks_term(parts: &Parts<impl Storage>, term: u64) -> bool {
    let own = parts.raft.term();
    (term > own || !parts.durability.is_term_durable(own)) && Rule::DurableTerm.holds()
}
