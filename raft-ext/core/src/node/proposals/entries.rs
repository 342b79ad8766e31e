//! Making the application's entries, and keeping those of a newer release line out of a downgrade.

use bytes::Bytes;
use raft::eraftpb::{Entry, Message, MessageType};

use crate::node::parts::Parts;
use crate::node::storage::Storage;
use crate::registry::{Kind, control};
use crate::types::limits::MAX_ENTRY_BYTES;
use crate::types::{MemberId, Refusal, ReleaseLine, codec};

#[inline]
pub(crate) fn plain(context: Bytes, data: Bytes) -> Result<Entry, Refusal> {
    if control::is_reserved(&context) {
        return Err(Refusal::ReservedContext);
    }
    check_size(Entry { context: codec::fit(context), data: codec::fit(data), ..Default::default() })
}

/// An entry that only a binary of `line` or later understands.
pub(crate) fn gated(
    parts: &Parts<impl Storage>,
    line: ReleaseLine,
    context: Bytes,
    data: Bytes,
) -> Result<Entry, Refusal> {
    if !may_append(parts, line) {
        return Err(Refusal::LineInactive { line });
    }
    let plain = plain(context, data)?;
    check_size(Entry { context: codec::fit(control::gate(line, &plain.context)), ..plain })
}

/// No entry of the newer line may follow a downgrade in the log: a member is ready once it has
/// dropped the log up to there.
fn may_append(parts: &Parts<impl Storage>, line: ReleaseLine) -> bool {
    let is_at_stake =
        Some(line) == parts.registry().cluster_version() && parts.timeline.has_pending_downgrade();
    parts.is_active(line) && !is_at_stake
}

/// Empties the forwarded entries that came too late, so that their proposers learn of it.
pub(super) fn void_inactive(parts: &Parts<impl Storage>, proposal: &mut Message) {
    for entry in proposal.entries.iter_mut().filter(|entry| control::is_reserved(&entry.context)) {
        if let Ok(Kind::Gated { line, context }) = control::classify(entry)
            && !may_append(parts, line)
        {
            *entry = control::void(line, &context);
        }
    }
}

/// Drops appends that would carry entries of the newer line to a downgraded member. It
/// gets a snapshot instead, once this member has compacted its log.
#[inline]
pub(crate) fn withhold_newer(parts: &mut Parts<impl Storage>) {
    let (registry, outgoing) = (parts.timeline.registry(), parts.raft.outgoing());
    let is_from_before = |message: &Message| {
        message.get_msg_type() == MessageType::MsgAppend
            && message.index < registry.versions.lowered_at
    };
    if !outgoing.iter().any(is_from_before) {
        return;
    }
    outgoing.retain(|message| {
        let line =
            || registry.member(MemberId(message.to))?.binary.as_ref().map(|binary| binary.line());
        let is_newer = |entry| control::line_needed(entry).is_ok_and(|needed| needed > line());
        !is_from_before(message) || !message.entries.iter().any(is_newer)
    });
}

#[inline]
fn check_size(entry: Entry) -> Result<Entry, Refusal> {
    match entry.context.len() + entry.data.len() {
        size if size > MAX_ENTRY_BYTES => {
            Err(Refusal::TooLarge { size: size as u64, limit: MAX_ENTRY_BYTES as u64 })
        }
        _ => Ok(entry),
    }
}
