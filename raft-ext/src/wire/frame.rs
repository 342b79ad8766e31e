//! The encoding of an envelope.

use bytes::{Buf, Bytes};
use prost::Message as _;
use prost::encoding::{DecodeContext, decode_key, skip_field};
use protobuf::ProtobufEnum;
use raft::eraftpb::{Entry, EntryType, Message, MessageType, Snapshot};
use raft_ext_proto as pb;

use super::{FORMAT, Wire, append, check_limit, parse, strip_format};
use crate::limits::{MAX_FRAME_BYTES, MAX_FRAME_ENTRIES, MAX_SIGNAL_BYTES};
use crate::mutants::Rule;
use crate::{Checkpoint, DecodeError, Envelope};

/// The field number of `RaftMessage.entries`.
const ENTRIES: u32 = 6;
/// More than the framing of one entry, and of the envelope, can take.
const ENTRY_FRAMING: usize = 48;
const ENVELOPE_FRAMING: usize = 1024;

pub(crate) fn encode(envelope: &Envelope, buffer: &mut Vec<u8>) {
    let is_signal = envelope.signal.is_some();
    let head = pb::Head { header: envelope.header.put(), to: envelope.message.to, is_signal };
    buffer.push(FORMAT);
    prost::encoding::encode_varint(head.encoded_len() as u64, buffer);
    append(&head, buffer);
    match envelope.signal.as_deref() {
        None => append(&put_message(&envelope.message), buffer),
        Some(signal) => append(&Wire::<pb::Signal>::put(signal), buffer),
    }
}

pub(crate) fn decode(bytes: Bytes) -> Result<Envelope, DecodeError> {
    check_limit(bytes.len(), MAX_FRAME_BYTES, "bytes")?;
    let mut rest = strip_format(bytes)?;
    let head = pb::Head::decode_length_delimited(&mut rest).map_err(DecodeError::malformed)?;
    let (message, signal) = if head.is_signal {
        check_limit(rest.len(), MAX_SIGNAL_BYTES, "bytes")?;
        (Message { to: head.to, ..Message::default() }, Some(Box::new(parse(rest)?)))
    } else {
        check_entry_count(&rest)?;
        let message = pb::RaftMessage::decode(rest).map_err(DecodeError::malformed)?;
        (take_message(message, head.to)?, None)
    };
    Ok(Envelope { message, header: Wire::take(head.header)?, signal })
}

/// An empty entry is two bytes here and about a hundred in memory, so count before decoding.
fn check_entry_count(mut bytes: &[u8]) -> Result<(), DecodeError> {
    let mut entries = 0;
    while bytes.remaining() > 2 * (MAX_FRAME_ENTRIES - entries) {
        let (tag, kind) = decode_key(&mut bytes).map_err(DecodeError::malformed)?;
        skip_field(kind, tag, &mut bytes, DecodeContext::default())
            .map_err(DecodeError::malformed)?;
        entries += usize::from(tag == ENTRIES);
        check_limit(entries, MAX_FRAME_ENTRIES, "entries")?;
    }
    Ok(())
}

/// How many of `entries`, from the first, one frame can carry.
pub(crate) fn fitting(entries: &[Entry]) -> usize {
    let mut size = ENVELOPE_FRAMING;
    let fits = |entry: &&Entry| {
        size += entry.data.len() + entry.context.len() + ENTRY_FRAMING;
        size <= MAX_FRAME_BYTES
    };
    entries.iter().take(MAX_FRAME_ENTRIES).take_while(fits).count()
}

fn put_message(message: &Message) -> pb::RaftMessage {
    // Any prefix of an append is a valid append. A proposal is never cut: one that does not fit is
    // refused before it is sent.
    let may_cut = message.msg_type == MessageType::MsgAppend || !Rule::WholeBatch.holds();
    let count = if may_cut { fitting(&message.entries) } else { message.entries.len() };
    let put_entry = |entry: &Entry| pb::RaftEntry {
        kind: entry.entry_type.value(),
        term: entry.term,
        index: entry.index,
        data: entry.data.clone(),
        context: entry.context.clone(),
    };
    pb::RaftMessage {
        kind: message.msg_type.value(),
        from: message.from,
        term: message.term,
        log_term: message.log_term,
        index: message.index,
        entries: message.entries.iter().take(count).map(put_entry).collect(),
        commit: message.commit,
        commit_term: message.commit_term,
        snapshot: message.snapshot.as_ref().map(|snapshot| snapshot.data.clone()),
        reject: message.reject,
        reject_hint: message.reject_hint,
        context: message.context.clone(),
        priority: message.priority,
    }
}

fn take_message(message: pb::RaftMessage, to: u64) -> Result<Message, DecodeError> {
    let unknown = || DecodeError::malformed("unknown raft-rs type");
    let mut entries = Vec::with_capacity(message.entries.len());
    for pb::RaftEntry { kind, term, index, data, context } in message.entries {
        let entry_type = EntryType::from_i32(kind).ok_or_else(unknown)?;
        entries.push(Entry { entry_type, term, index, data, context, ..Default::default() });
    }
    let take_snapshot = |data: Bytes| match Checkpoint::from_snapshot_data(data.clone()) {
        Ok((checkpoint, _)) => Ok(checkpoint.snapshot_with(data)),
        // The node has to see this one, so that it stops and says why.
        Err(DecodeError::NewerFormat { .. }) => Ok(Snapshot { data, ..Snapshot::default() }),
        Err(error) => Err(error),
    };
    Ok(Message {
        msg_type: MessageType::from_i32(message.kind).ok_or_else(unknown)?,
        to,
        from: message.from,
        term: message.term,
        log_term: message.log_term,
        index: message.index,
        entries: entries.into(),
        commit: message.commit,
        commit_term: message.commit_term,
        snapshot: message.snapshot.map(take_snapshot).transpose()?.into(),
        reject: message.reject,
        reject_hint: message.reject_hint,
        context: message.context,
        priority: message.priority,
        ..Default::default()
    })
}
