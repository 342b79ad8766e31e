//! Checks a raft-rs message from a peer. raft-rs trusts its input, and panics on much of what is
//! turned away here.

use raft::eraftpb::{Entry, EntryType, Message, MessageType};

use crate::message::Header;
use crate::registry::{Checkpoint, Kind, control};
use crate::types::limits::{MAX_ENTRY_BYTES, MAX_INDEX};
use crate::types::{DecodeError, Refusal, ReleaseLine, Rule, StepError, codec};

#[inline]
fn require(holds: bool, fault: &'static str) -> Result<(), StepError> {
    if holds { Ok(()) } else { Err(StepError::Invalid(fault)) }
}

/// Why a message does not reach raft-rs.
pub(crate) enum Fault {
    Dropped(StepError),
    /// The entry or snapshot at this index cannot be read here. The leader would send it for ever.
    Unreadable(u64, DecodeError),
}

impl<T: Into<StepError>> From<T> for Fault {
    fn from(error: T) -> Self {
        Self::Dropped(error.into())
    }
}

/// `own` is this member's line. It must never store an entry that it could not apply.
#[inline]
pub(crate) fn message(message: &Message, header: &Header, own: ReleaseLine) -> Result<(), Fault> {
    use MessageType::*;
    if message.get_msg_type() == MsgPropose {
        return Ok(proposal(message)?);
    }
    let in_epoch = header.epoch.has_term(message.term) || !Rule::EpochTerms.holds();
    require(message.term != 0 && in_epoch, "its term is not one of its epoch's")?;
    require(
        (message.index | message.commit | message.reject_hint) < MAX_INDEX,
        "an index is out of range",
    )?;
    // In a request to hand over, `from` names the successor.
    require(
        message.from == header.from.0 || message.get_msg_type() == MsgTransferLeader,
        "it names another sender",
    )?;
    match message.get_msg_type() {
        MsgAppend => append(message, own),
        MsgAppendResponse | MsgHeartbeat | MsgHeartbeatResponse | MsgSnapshot
        | MsgTransferLeader | MsgTimeoutNow => Ok(()),
        MsgRequestVote | MsgRequestVoteResponse | MsgRequestPreVote | MsgRequestPreVoteResponse => {
            Ok(())
        }
        _ => Err(StepError::Invalid("members do not send that kind").into()),
    }
}

pub(crate) fn proposal(message: &Message) -> Result<(), StepError> {
    require(
        message.term == 0 && !message.entries.is_empty(),
        "a proposal has a term, or no entry",
    )?;
    message.entries.iter().try_for_each(|entry| {
        let is_data =
            matches!(control::classify(entry), Ok(Kind::Write | Kind::Blank | Kind::Gated { .. }));
        require(
            is_data && codec::has_type(entry, EntryType::EntryNormal),
            "a proposal is not the application's",
        )?;
        require(
            entry.data.len() + entry.context.len() <= MAX_ENTRY_BYTES,
            "a proposal is too large",
        )
    })
}

#[inline]
fn append(message: &Message, own: ReleaseLine) -> Result<(), Fault> {
    // raft-rs takes term 0 to match any index that it does not have.
    require((message.index == 0) == (message.log_term == 0), "an append follows no entry")?;
    let (mut index, mut term) = (message.index, message.log_term.max(1));
    for entry in message.entries.iter() {
        require(entry.index == index + 1 && entry.term >= term, "its entries are out of order")?;
        index = entry.index;
        term = entry.term;
        if control::is_reserved(&entry.context) {
            reserved(entry, own)?;
        }
    }
    Ok(require(term <= message.term, "an entry is of a later term than its message")?)
}

#[cold]
fn reserved(entry: &Entry, own: ReleaseLine) -> Result<(), Fault> {
    match control::line_needed(entry).map_err(|error| Fault::Unreadable(entry.index, error))? {
        Some(line) if line > own => Err(Refusal::LineInactive { line }.into()),
        _ => Ok(()),
    }
}

/// The checkpoint of the snapshot in `message`.
pub(crate) fn snapshot(message: &Message, own: ReleaseLine) -> Result<Checkpoint, Fault> {
    let snapshot = message.get_snapshot();
    let (checkpoint, _) =
        Checkpoint::from_snapshot(snapshot).map_err(|error| Fault::Unreadable(u64::MAX, error))?;
    let implied = checkpoint.snapshot_with(codec::bytes(&snapshot.data));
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
