//! Checks a raft-rs message from a peer. raft-rs trusts its input, and panics on much of what is
//! turned away here.

use raft::eraftpb::{Entry, EntryType, Message, MessageType};

use crate::control::{self, Kind};
use crate::envelope::Header;
use crate::limits::{MAX_ENTRY_BYTES, MAX_INDEX};
use crate::mutants::Rule;
use crate::{Checkpoint, Refusal, ReleaseLine, StepError};

#[inline]
fn require(holds: bool, fault: &'static str) -> Result<(), StepError> {
    if holds { Ok(()) } else { Err(StepError::Invalid(fault)) }
}

/// `line` is this binary's: it must never hold an entry that it could not apply.
#[inline]
pub(crate) fn message(
    message: &Message,
    header: &Header,
    line: ReleaseLine,
) -> Result<(), StepError> {
    use MessageType::*;
    if message.msg_type == MsgPropose {
        return proposal(message);
    }
    let in_epoch = header.epoch.has_term(message.term) || !Rule::EpochTerms.holds();
    require(message.term != 0 && in_epoch, "its term is not one of its epoch's")?;
    require(
        (message.index | message.commit | message.reject_hint) < MAX_INDEX,
        "an index is out of range",
    )?;
    // In a request to hand over, `from` names the successor.
    require(
        message.from == header.from.0 || message.msg_type == MsgTransferLeader,
        "it names another sender",
    )?;
    match message.msg_type {
        MsgAppend => append(message, line),
        MsgAppendResponse | MsgHeartbeat | MsgHeartbeatResponse | MsgSnapshot
        | MsgTransferLeader | MsgTimeoutNow => Ok(()),
        MsgRequestVote | MsgRequestVoteResponse | MsgRequestPreVote | MsgRequestPreVoteResponse => {
            Ok(())
        }
        _ => Err(StepError::Invalid("members do not send that kind")),
    }
}

fn proposal(message: &Message) -> Result<(), StepError> {
    require(
        message.term == 0 && !message.entries.is_empty(),
        "a proposal has a term, or no entry",
    )?;
    message.entries.iter().try_for_each(|entry| {
        let is_data =
            matches!(control::classify(entry), Ok(Kind::Write | Kind::Blank | Kind::Gated { .. }));
        require(
            is_data && entry.entry_type == EntryType::EntryNormal,
            "a proposal is not the application's",
        )?;
        require(
            entry.data.len() + entry.context.len() <= MAX_ENTRY_BYTES,
            "a proposal is too large",
        )
    })
}

#[inline]
fn append(message: &Message, line: ReleaseLine) -> Result<(), StepError> {
    // raft-rs takes term 0 to match any index that it does not have.
    require((message.index == 0) == (message.log_term == 0), "an append follows no entry")?;
    let (mut index, mut term) = (message.index, message.log_term.max(1));
    for entry in message.entries.iter() {
        require(entry.index == index + 1 && entry.term >= term, "its entries are out of order")?;
        (index, term) = (entry.index, entry.term);
        if control::is_reserved(&entry.context) {
            reserved(entry, line)?;
        }
    }
    require(term <= message.term, "an entry is of a later term than its message")
}

#[cold]
fn reserved(entry: &Entry, own: ReleaseLine) -> Result<(), StepError> {
    match control::line_needed(entry) {
        Ok(Some(line)) if line > own => Err(Refusal::LineInactive { line }.into()),
        Ok(_) => Ok(()),
        Err(_) => Err(StepError::Invalid("one of the layer's entries cannot be decoded")),
    }
}

/// The checkpoint of the snapshot in `message`.
pub(crate) fn snapshot(message: &Message, own: ReleaseLine) -> Result<Checkpoint, StepError> {
    let snapshot = message.get_snapshot();
    let (checkpoint, _) = Checkpoint::from_snapshot(snapshot)
        .map_err(|_| StepError::Invalid("its snapshot has no checkpoint"))?;
    let implied = checkpoint.snapshot_with(snapshot.data.clone());
    require(implied.metadata == snapshot.metadata, "its snapshot and checkpoint disagree")?;
    require(
        checkpoint.index() > 0 && checkpoint.term() <= message.term,
        "its snapshot is empty, or of a later term",
    )?;
    match checkpoint.line() {
        line if line > own => Err(Refusal::LineInactive { line }.into()),
        _ => Ok(checkpoint),
    }
}
